"""The data that a selector may read. It has no gold labels, no held-out items and no duplicate texts."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from hjd_al.predictors.base import PredictFunction
from hjd_al.predictors.registry import compute_head_features, load_predictor
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.selection.embedding_cache import PoolEmbeddingCache
from hjd_al.task import Explanation, Item, VotedItem
from hjd_al.util.arrays import Floats, Ints

ExplanationsByItem = Mapping[int, Sequence[Explanation]]  # by item key


class Selector(Protocol):
    def __call__(self, pool: Pool, count: int, rng: np.random.Generator) -> Sequence[int] | Ints:
        """Return the indices of `count` distinct candidates in `pool`."""


class Pool:
    """The candidates of one round. Each attribute is computed when it is first read."""

    def __init__(
        self, context: ProjectContext, keys: Ints, explanations_by_item: ExplanationsByItem | None = None
    ) -> None:
        """Without `explanations_by_item`, the explanations are those of the latest update."""
        self._context = context
        self._keys = keys
        self._explanations_by_item = explanations_by_item

    def __len__(self) -> int:
        return len(self._keys)

    @cached_property
    def items(self) -> list[Item]:
        return self._context.store.items.get_items(self._keys.tolist())

    @cached_property
    def embeddings(self) -> Floats:
        """Unit vectors from selector.model, of shape (n_candidates, n_dimensions)."""
        return self._embedding_cache.read_embeddings()

    @cached_property
    def voted(self) -> list[VotedItem]:
        """The items that have votes and are not held out."""
        voted_items = self._context.store.ledger.list_voted_items()
        return [voted_item for voted_item in voted_items if voted_item.split == "train"]

    @cached_property
    def explanations(self) -> list[str]:
        """The explanation texts of the voted items."""
        explanations_by_item = self._explanations_by_item or {
            key: estimate.explanations for key, estimate in self._context.store.results.get_estimates().items()
        }
        return sorted(
            explanation.text
            for voted_item in self.voted
            for explanation in explanations_by_item.get(voted_item.item.key, ())
        )

    def similarity_to(self, texts: Sequence[str]) -> Floats:
        """Return each candidate's mean cosine similarity to `texts`, or to all candidates if `texts` is empty."""
        cache = self._embedding_cache
        centroid = (
            self._context.models.encoders.embed_texts(cache.model, texts, role="selector").mean(0)
            if texts
            else cache.compute_centroid()
        )
        return cache.compute_dot_products(centroid)

    def features(self, items: Sequence[Item]) -> Floats:
        """Return the head's input features, of shape (n_items, n_features)."""
        return compute_head_features(self._context, self._replace_empty(items))[: len(items)]

    @property
    def has_predictor(self) -> bool:
        return self._predictor is not None

    def predict(self, items: Sequence[Item]) -> Floats | None:
        """Return label probabilities of shape (n_items, n_labels), or None if no predictor is trained yet."""
        return self._predictor(self._replace_empty(items)).probabilities[: len(items)] if self._predictor else None

    def predict_parts(self, items: Sequence[Item]) -> Floats | None:
        """Return the predictions as distributions of shape (n_subtasks, n_items, n_answers), or None.

        A "multi" question has one subtask per label.
        """
        if (probabilities := self.predict(items)) is None:
            return None
        return get_question(self._context.settings.task).split_by_subtask(probabilities)

    def _replace_empty(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return `items`, or one candidate if there are none: only a model's output shows its width."""
        return items if len(items) else self._context.store.items.get_items(self._keys[:1].tolist())

    @cached_property
    def _predictor(self) -> PredictFunction | None:
        return load_predictor(self._context)

    @cached_property
    def _embedding_cache(self) -> PoolEmbeddingCache:
        context = self._context
        model = context.settings.selector.model
        return PoolEmbeddingCache(
            self._keys, context.store.items, context.models.encoders, model, context.directory / "cache"
        )
