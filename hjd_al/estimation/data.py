"""The inputs of an estimator, as arrays."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod

import numpy as np
lazy from scipy.sparse import csc_array

from hjd_al.schemas import PopulationKind
from hjd_al.util.arrays import Floats, Ints, Mask
lazy from hjd_al.stats.ridge import RidgeDesignCache

JUDGE = "judge"


@dataclass(frozen=True)
class EncodedVotes:
    """Parallel arrays with one row per vote, sorted by item and then by label.

    Attributes:
        annotator_indices: Shape (n_votes,). Consecutive integers from 0.
        is_offered: Shape (n_votes, n_labels). Whether the annotator could choose the label.
        has_human_explanation: Shape (n_votes,). Whether a human wrote the vote's explanation.
        explanation_shifts: Shape (n_votes, n_labels). The explanation's shift of the judge's scores; NaN without one.
        is_top_up: Shape (n_votes,). Whether the vote was requested because of its item's earlier votes.
        logit_offsets: Shape (n_votes, n_labels). Known offsets, added to the annotator's effect for this vote only.
    """

    item_indices: Ints
    label_indices: Ints
    annotator_indices: Ints
    is_offered: Mask
    has_human_explanation: Mask
    explanation_shifts: Floats
    is_top_up: Mask
    logit_offsets: Floats

    @classmethod
    def from_indices(
        cls,
        item_indices: Ints,
        label_indices: Ints,
        annotator_indices: Ints,
        is_offered: Mask,
        is_top_up: Mask | None = None,
    ) -> EncodedVotes:
        """Build votes without explanations from arrays in any row order."""
        no_explanations = np.zeros(len(item_indices), bool), np.full(is_offered.shape, np.nan)
        is_top_up = np.zeros(len(item_indices), bool) if is_top_up is None else is_top_up
        no_offsets = np.zeros(is_offered.shape)
        return cls(
            item_indices, label_indices, annotator_indices, is_offered, *no_explanations, is_top_up, no_offsets
        ).sort_rows()

    @classmethod
    def from_counts(cls, counts: Ints) -> EncodedVotes:
        """Expand `counts`, shape (n_items, n_labels), into votes that each have a distinct annotator."""
        item_indices, label_indices = np.unravel_index(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape)
        return cls.from_indices(
            item_indices,
            label_indices,
            np.arange(len(item_indices)),
            np.ones((len(item_indices), counts.shape[1]), bool),
        )

    def select_rows(self, rows: Ints) -> EncodedVotes:
        return EncodedVotes(*(getattr(self, column.name)[rows] for column in fields(self)))

    def sort_rows(self) -> EncodedVotes:
        """Restore the row order, after the item or annotator indices were replaced."""
        return self.select_rows(np.lexsort((self.annotator_indices, self.label_indices, self.item_indices)))


@dataclass(frozen=True)
class TargetPopulation:
    """The population whose label distribution is estimated. The default is a large crowd of similar annotators.

    Attributes:
        is_team: Whether the annotators are the whole population.
        weights: Shape (n_annotators,). Raking weights, if the groups have target shares.
        groups: By attribute, the group of each annotator.
        column_count: If the annotator names were only table columns, their number: a lower bound on the annotators.
    """

    is_team: bool = False
    weights: Floats | None = None
    groups: dict[str, list[str | None]] = field(default_factory=dict)
    column_count: int | None = None

    @property
    def kind(self) -> PopulationKind:
        return "team" if self.is_team else "crowd" if self.weights is None else "weighted"


@dataclass(frozen=True)
class LevelSources:
    """The sources whose level, their mean label probabilities, may inform the crowd's if they fit the votes.

    Attributes:
        names: Keys of `Evidence.scores`.
        mirrored_labels: Shape (n_labels,). For a pair, the index of each label after the two texts are swapped.
    """

    names: tuple[str, ...] = ()
    mirrored_labels: Ints | None = None


@dataclass(frozen=True)
class Evidence:
    """Votes, model scores and text features for one question or subtask.

    Attributes:
        text_hashes: Shape (n_items,). Equal for copies of a text.
        train: Shape (n_items,). Boolean mask of the items that may be used for fitting.
        scores: By model, shape (n_items, n_labels). NaN where the model failed.
        features: By model, shape (n_items, n_features). NaN where the model failed.
        scale: Shape (n_labels,). Each label's value, or NaN for an off-scale label. None for nominal labels.
        clusters: Shape (n_items,). Equal for items that are left out together. None if only copies are.
        annotator_keys: The database key of each annotator index. Empty if the annotators are not identified.
        option_sources: The sources whose head is one regression for all options, each with its block of the features.
        ridge_cache: Shared by the subtasks of a question, whose heads have the same features.
    """

    votes: EncodedVotes
    text_hashes: Ints
    train: Mask
    scores: dict[str, Floats] = field(default_factory=dict)
    features: dict[str, Floats] = field(default_factory=dict)
    target_population: TargetPopulation = TargetPopulation()
    scale: Floats | None = None
    clusters: Ints | None = None
    annotator_keys: tuple[int, ...] = ()
    level_sources: LevelSources = LevelSources()
    option_sources: tuple[str, ...] = ()
    ridge_cache: RidgeDesignCache | None = None

    @cached_property
    def counts(self) -> Ints:
        """Vote counts, shape (n_items, n_labels).

        An item without votes has a row of zeros, so its posterior is its prior.
        """
        shape = len(self.text_hashes), self.votes.is_offered.shape[1]
        flat_indices = np.ravel_multi_index((self.votes.item_indices, self.votes.label_indices), shape)
        return np.bincount(flat_indices, minlength=shape[0] * shape[1]).reshape(shape)

    def drop_top_up_votes(self) -> Evidence:
        """Return the same items without top-up votes, for the statistics that `task.drop_top_up_votes` names."""
        if not self.votes.is_top_up.any():
            return self
        return replace(self, votes=self.votes.select_rows(np.flatnonzero(~self.votes.is_top_up)))

    def select_items(self, items: Ints) -> Evidence:
        """Return the rows `items`, which are sorted. The annotators are renumbered, and the population is a crowd."""
        votes = self.votes.select_rows(np.flatnonzero(np.isin(self.votes.item_indices, items)))
        annotator_indices = np.unique(votes.annotator_indices, return_inverse=True)[1]
        return Evidence(
            replace(
                votes, item_indices=np.searchsorted(items, votes.item_indices), annotator_indices=annotator_indices
            ),
            self.text_hashes[items],
            self.train[items],
            {name: values[items] for name, values in self.scores.items()},
            {name: values[items] for name, values in self.features.items()},
            scale=self.scale,
            clusters=None if self.clusters is None else self.clusters[items],
            option_sources=self.option_sources,
        )

    @cached_property
    def label_ranks(self) -> Floats:
        """Each label's rank on the scale, shape (n_labels,). An off-scale label gets the middle rank."""
        is_on_scale = np.ones(self.counts.shape[1], bool) if self.scale is None else np.isfinite(self.scale)
        return np.where(is_on_scale, is_on_scale.cumsum() - 1, (is_on_scale.sum() - 1) / 2)

    def sum_by_item(self, values: Floats) -> Floats:
        """Sum `values`, shape (n_votes, ...), over each item's votes. The result has shape (n_items, ...)."""
        sums = self._item_membership @ values.reshape(len(values), prod(values.shape[1:]))
        return np.asarray(sums.reshape(len(self.text_hashes), *values.shape[1:]))

    @cached_property
    def _item_membership(self) -> csc_array:
        return build_indicator_matrix(self.votes.item_indices, len(self.text_hashes))


def build_indicator_matrix(row_indices: Ints, row_count: int) -> csc_array:
    """Return the matrix with a 1 in row `row_indices[j]` of each column j. A product with it sums values by row."""
    column_count = len(row_indices)
    return csc_array((np.ones(column_count), row_indices, np.arange(column_count + 1)), (row_count, column_count))
