"""Run the explainer and the sources of evidence on the items of one update, and collect their outputs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.config.settings import Settings
from hjd_al.estimation.data import JUDGE, Evidence
from hjd_al.estimation.estimators import create_estimator
from hjd_al.estimation.guideline_effects import add_version_offsets
from hjd_al.estimation.vote_encoding import encode_evidence
from hjd_al.evidence.base import ItemExplanations, LLMSource
from hjd_al.evidence.pair_order import sort_canonical_voted_items, to_canonical_item
from hjd_al.evidence.sources import SOURCE_STEPS, create_enabled_sources
from hjd_al.explanations import judges_generated_explanations
from hjd_al.llm.cached_client import CachedLLMClient, use_shared_model
from hjd_al.pipeline.cv_splits import get_training_pool, select_cross_validation_groups
from hjd_al.pipeline.explanation_collection import ExplanationCollector
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.selection.pool import ExplanationsByItem
from hjd_al.selection.sampling import sample_stable_keys
from hjd_al.storage.results import ResultRepository
from hjd_al.task import MAIN_QUESTION, Item, VotedItem
from hjd_al.util.arrays import Mask
from hjd_al.util.timing import Stopwatch

_ITEMS_PER_STOP_CHECK = 100
_MIN_PROMPTS_BEFORE_STOP = 100
# Under 2 GB each, so they may stay loaded beside the other models.
_SMALL_EXPLAINERS = {models["explainer"] for models in MODEL_SETS.values()}


@dataclass(frozen=True)
class ModelOutputs:
    """The models' outputs for one question.

    The rows are the voted items, followed by the unvoted items on which the head is distilled from the judge. All pairs
    are in canonical order.
    """

    voted_items: list[VotedItem]
    items: list[Item]
    explanations: ItemExplanations
    subtasks: list[Evidence]  # one per subtask of the question
    llm_clients: Sequence[CachedLLMClient]
    notes: list[str]
    swapped_keys: set[int]  # items whose stored pair is not in canonical order
    explanations_pending: bool  # whether the explainer has yet to run on some items

    @property
    def evidence(self) -> Evidence:
        """The first subtask's evidence, for what all subtasks share: the items, their split and their annotators."""
        return self.subtasks[0]

    @property
    def held_out_mask(self) -> Mask:
        return self.evidence.counts.any(1) & ~self.evidence.train


@dataclass(frozen=True)
class ExplanationProgress:
    """One question's explanations so far, for each pair in its stored order."""

    explanations_by_item: ExplanationsByItem
    is_pending: bool  # whether the explainer has yet to run on some items
    llm_clients: Sequence[CachedLLMClient]


def has_explanation_weight(results: ResultRepository) -> bool:
    """Return whether the latest update gave explanations any weight, which is the best predictor of the next."""
    summary = results.get_summary()
    return bool(summary and summary.weights.get("explanations"))


class EvidenceCollector:
    """Reads the votes when it is created, and then runs each model on all questions before it loads the next.

    A `dry_run` runs no model.
    """

    def __init__(self, context: ProjectContext, stopwatch: Stopwatch, *, dry_run: bool = False) -> None:
        self._encoders = context.models.encoders
        self._settings = context.settings
        self._dry_run = dry_run
        self._stopwatch = stopwatch
        self._builders = {
            name: _EvidenceBuilder(question_context, voted_items, stopwatch, dry_run=dry_run)
            for name in context.settings.question_names
            if (voted_items := (question_context := context.for_question(name)).store.ledger.list_voted_items())
        }

    def explain_sample(self, min_explanations: float) -> ExplanationsByItem:
        """Return the main question's explanations, after generating more if there are under `min_explanations`."""
        if not (builder := self._builders.get(MAIN_QUESTION)):
            return {}
        sample = builder.explanations.sample_pending_items(min_explanations)
        is_needed_later = len(sample) < len(builder.explanations.pending_items)
        stays_loaded = is_needed_later and self._settings.explainer.model in _SMALL_EXPLAINERS
        with nullcontext() if stays_loaded else self._share_llm("explainer"):
            builder.explain_items(sample)
        return builder.explanations.get_explanations_by_item()

    def explain_remaining_items(self, should_stop: Callable[[], bool] | None = None) -> dict[str, ExplanationProgress]:
        """Run the explainer on the pending items of all questions, until `should_stop` returns true.

        Items with stored replies are pending too, so each question first sends `_MIN_PROMPTS_BEFORE_STOP` new prompts.
        Otherwise consecutive interrupted updates would never get past the first batch.
        """
        with self._share_llm("explainer"):
            for builder in self._builders.values():
                items = builder.explanations.pending_items
                usage = builder.clients.llms["explainer"].usage
                for batch in batched(items, _ITEMS_PER_STOP_CHECK, strict=False) if should_stop else [items]:
                    builder.explain_items(batch)
                    if should_stop and usage.new_prompts >= _MIN_PROMPTS_BEFORE_STOP and should_stop():
                        break
        return {
            name: ExplanationProgress(
                builder.explanations.get_explanations_by_item(),
                bool(builder.explanations.pending_items),
                list(builder.clients.llms.values()),
            )
            for name, builder in self._builders.items()
        }

    def collect_outputs(self, *, upper_bound: bool = False) -> dict[str, ModelOutputs]:
        """Return the models' outputs for each question that has votes.

        With `upper_bound`, a dry run assumes that the judge scores every explanation.
        """
        if self._dry_run or _requires_generated_explanations(self._settings):
            self.explain_remaining_items()
        for step in SOURCE_STEPS:
            with self._share_llm(step):
                for builder in self._builders.values():
                    builder.run_sources(step, upper_bound=upper_bound)
            self._encoders.release_models()
        if self._builders:
            for step in ("explain", JUDGE):  # `--json` lists these steps even if they run no model
                self._stopwatch.seconds.setdefault(step, 0.0)
        return {name: builder.build_outputs() for name, builder in self._builders.items()}

    def _share_llm(self, role: str) -> AbstractContextManager[None]:
        """Return a context in which all questions share the LLM of `role`, if there is one."""
        llms_by_question = [builder.clients.llms for builder in self._builders.values()]
        return use_shared_model([llms[role] for llms in llms_by_question if role in llms])


def _requires_generated_explanations(settings: Settings) -> bool:
    """Return whether the judge or the predictor reads generated explanations."""
    return judges_generated_explanations(settings) or settings.predictor.kind == "explain-then-predict"


class _EvidenceBuilder:
    """Holds one question's items and votes, and adds each source's evidence to them in sequence."""

    def __init__(
        self, context: ProjectContext, stored_items: Sequence[VotedItem], stopwatch: Stopwatch, *, dry_run: bool
    ) -> None:
        settings = context.settings
        store = context.store
        self.context = context
        self.stopwatch = stopwatch
        self.dry_run = dry_run
        self.question = question = get_question(settings.task)
        self.sources = create_enabled_sources(settings, store)
        self.clients = context.models.create_clients(settings.llms, dry_run=dry_run)
        self.voted_items = sort_canonical_voted_items(question, stored_items)
        unvoted_items = self._sample_items_to_distill()
        self.items = [voted_item.item for voted_item in self.voted_items]
        self.items += [to_canonical_item(question, item) for item in unvoted_items]
        items_in_stored_order = [voted_item.item for voted_item in stored_items] + unvoted_items
        self.swapped_keys = {item.key for item in items_in_stored_order if question.is_order_reversed(item)}
        text_hashes = np.array([item.text_hash for item in self.items])
        subtasks, notes = encode_evidence(
            self.question, self.voted_items, text_hashes, settings.population, store.attributes.get_all()
        )
        if create_estimator(settings).uses_annotator_effects:
            subtasks = add_version_offsets(subtasks, question, self.voted_items, self.swapped_keys, store)
        clusters, cluster_notes = select_cross_validation_groups(store, self.items, subtasks[0].train)
        self.subtasks = [replace(subtask, clusters=clusters) for subtask in subtasks]
        self.notes = notes + cluster_notes
        self.explanations = ExplanationCollector(
            context, self.voted_items, self.swapped_keys, self.clients.llms["explainer"]
        )

    def explain_items(self, pending_items: Sequence[VotedItem]) -> None:
        with self.stopwatch("explain"):
            self.explanations.explain_items(pending_items)

    def run_sources(self, step: str, *, upper_bound: bool) -> None:
        """Add the evidence of the sources of `step`. A dry run skips those that send no prompts."""
        explanations = self._list_item_explanations(
            include_generated=judges_generated_explanations(self.context.settings)
        )
        # A dry run has no scores to test, so it assumes the outcome of the score test.
        use_explanations = (upper_bound or has_explanation_weight(self.context.store.results)) if self.dry_run else None
        for source in self.sources:
            if source.step == step and (isinstance(source, LLMSource) or not self.dry_run):
                with self.stopwatch(step):
                    self.subtasks = source.add_evidence(
                        self.subtasks, self.items, explanations, self.clients, use_explanations=use_explanations
                    )

    def build_outputs(self) -> ModelOutputs:
        return ModelOutputs(
            self.voted_items,
            self.items,
            self._list_item_explanations(include_generated=True),
            self.subtasks,
            list(self.clients.llms.values()),
            self.notes,
            self.swapped_keys,
            bool(self.explanations.pending_items),
        )

    def _sample_items_to_distill(self) -> list[Item]:
        train_item_count = sum(voted_item.split == "train" for voted_item in self.voted_items)
        item_count = max(source.count_items_to_distill(train_item_count) for source in self.sources)
        if not item_count:
            return []
        store = self.context.store
        keys = sample_stable_keys(get_training_pool(store), item_count, self.context.settings.seed)
        return store.items.get_items(keys.tolist())

    def _list_item_explanations(self, *, include_generated: bool) -> ItemExplanations:
        explanations = self.explanations.list_explanations(include_generated=include_generated)
        return [*explanations, *([] for _ in self.items[len(explanations) :])]
