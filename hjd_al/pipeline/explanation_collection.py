"""One question's explanations during an update. They are generated item by item, as late as their readers allow."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from hjd_al.evidence.base import ItemExplanations
from hjd_al.evidence.pair_order import swap_explanation_sides
from hjd_al.explanations import count_missing_explanations, generate_explanations, merge_explanations
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.pipeline.explanation_reuse import MIN_ITEMS_FOR_REUSE, ReusingExplainer
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.selection.pool import ExplanationsByItem
from hjd_al.storage.reviews import Review
from hjd_al.task import Explanation, VotedItem
from hjd_al.util.hashing import derive_seed


class ExplanationCollector:
    """Holds the explanations of `voted_items`, whose pairs are in canonical order.

    An item is pending until the explainer has run on it. Meanwhile it shows the generated explanations of the previous
    update, which no estimate reads.
    """

    def __init__(
        self,
        context: ProjectContext,
        voted_items: Sequence[VotedItem],
        swapped_keys: Set[int],
        explainer: CachedLLMClient,
    ) -> None:
        self._settings = context.settings
        self._voted_items = voted_items
        self._swapped_keys = swapped_keys
        self._explainer = explainer
        self._pending_items = {
            voted_item.item.key: voted_item
            for voted_item in voted_items
            if count_missing_explanations(voted_item, self._settings)
        }
        self._reviews_by_item = defaultdict[int, list[Review]](list)
        for review in context.store.reviews.list_all():
            [explanation] = self._convert_pair_order(review.item, [review.explanation])
            self._reviews_by_item[review.item].append(replace(review, explanation=explanation))
        self._merged_by_item: dict[int, list[Explanation]] = {}  # caches `_merge` with generated explanations
        previous_estimates = context.store.results.get_estimates() if self._pending_items else {}
        self._generated_by_item = {
            key: self._convert_pair_order(key, [e for e in previous_estimates[key].explanations if e.source == "model"])
            for key in self._pending_items.keys() & previous_estimates.keys()
        }

    @property
    def pending_items(self) -> list[VotedItem]:
        return list(self._pending_items.values())

    def explain_items(self, pending_items: Sequence[VotedItem]) -> None:
        """Generate the explanations of `pending_items`, or read them from the stored replies."""
        # `erase` keeps the replies that a dry run requests, so that run reuses nothing.
        if len(self._voted_items) < MIN_ITEMS_FOR_REUSE or self._explainer.dry_run:
            generated = generate_explanations(pending_items, self._settings, self._explainer)
        else:
            reusable = {key: row for key, row in self._generated_by_item.items() if key not in self._reviews_by_item}
            generated = ReusingExplainer(self._settings, self._explainer).explain_items(pending_items, reusable)
        for voted_item, explanations in zip(pending_items, generated, strict=True):
            if explanations is not self._generated_by_item.get(voted_item.item.key):
                self._generated_by_item[voted_item.item.key] = explanations
                self._merged_by_item.pop(voted_item.item.key, None)
            del self._pending_items[voted_item.item.key]

    def sample_pending_items(self, min_explanations: float) -> list[VotedItem]:
        """Return the pending items to explain so that the training items have about `min_explanations` in total.

        They are a seeded sample, which does not depend on the replies that an interrupted run has stored.
        """
        train_items = [voted_item for voted_item in self._voted_items if voted_item.split == "train"]
        explanation_counts = {voted_item.item.key: len(self._merge(voted_item)) for voted_item in train_items}
        total_count = sum(explanation_counts.values())
        sample = []
        for voted_item in sorted(train_items, key=lambda v: derive_seed(self._settings.seed, v.item.text_hash)):
            if total_count < min_explanations and voted_item.item.key in self._pending_items:
                sample.append(voted_item)
                total_count += len(voted_item.votes) - explanation_counts[voted_item.item.key]
        return sample

    def list_explanations(self, *, include_generated: bool = True) -> ItemExplanations:
        """Return each voted item's explanations. Without `include_generated`, only those that came with a vote."""
        return [self._merge(voted_item, include_generated=include_generated) for voted_item in self._voted_items]

    def get_explanations_by_item(self) -> ExplanationsByItem:
        """Return the explanations by item key, for each pair in its stored order."""
        return {
            voted_item.item.key: self._convert_pair_order(voted_item.item.key, self._merge(voted_item))
            for voted_item in self._voted_items
        }

    def _merge(self, voted_item: VotedItem, *, include_generated: bool = True) -> list[Explanation]:
        key = voted_item.item.key
        reviews = self._reviews_by_item.get(key, [])
        if not include_generated:
            return merge_explanations(voted_item, None, reviews, self._settings)
        if key not in self._merged_by_item:
            generated = self._generated_by_item.get(key, [])
            self._merged_by_item[key] = merge_explanations(voted_item, generated, reviews, self._settings)
        return self._merged_by_item[key]

    def _convert_pair_order(self, item_key: int, explanations: list[Explanation]) -> list[Explanation]:
        """Convert `explanations` from the item's stored order to canonical order, or back."""
        if item_key not in self._swapped_keys:
            return explanations
        question = get_question(self._settings.task)
        return [swap_explanation_sides(question, explanation) for explanation in explanations]
