"""Sufficient statistics of votes by annotators with different effects: counts, and one exposure per item.

An annotator with multipliers m chooses label k with probability s[k] * m[k] / (s @ m), where s holds the item's
strengths (Luce's choice model). The posteriors replace an item's annotators by their mean multipliers, the exposure.
That is exact at one value of s, the expansion point. The other fields of `SufficientStatistics` let the likelihood
correct the approximation elsewhere.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from hjd_al.estimation.data import EncodedVotes, Evidence, build_indicator_matrix
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import compute_label_shares
from hjd_al.util.arrays import Floats, Ints, Mask

NOT_OFFERED_MULTIPLIER = 1e-3  # for a label that the annotator could not choose
_EXPANSION_CONCENTRATION = 2.0
_EXPANSION_ITERATIONS = 4
_GROUP_COUNT = 3


@dataclass(frozen=True)
class SufficientStatistics:
    """Statistics of one set of votes per row.

    Attributes:
        counts: Shape (n_rows, n_labels). Vote counts.
        exposure: Shape (n_rows, n_labels). The annotators' mean multipliers.
        mean_probabilities: Shape (n_rows, n_labels). The annotators' mean label probabilities at the expansion point.
        sum_of_squares: Shape (n_rows, n_labels). Their summed squared deviations from `mean_probabilities`.
        group_sizes: Shape (n_rows, n_groups). Numbers of annotators, binned by their expected label rank.
        group_exposures: Shape (n_rows, n_groups, n_labels). The mean multipliers in each bin.
    """

    counts: Ints
    exposure: Floats
    mean_probabilities: Floats
    sum_of_squares: Floats
    group_sizes: Floats
    group_exposures: Floats

    @classmethod
    def from_counts(cls, counts: Ints) -> Self:
        """Build the statistics of `counts`, shape (n_rows, n_labels), for annotators with zero effects."""
        ones = np.ones(counts.shape)
        return cls(counts, ones, normalize_rows(ones), 0 * ones, counts.sum(1, keepdims=True) * 1.0, ones[:, None])

    def __getitem__(self, rows: Ints | Mask) -> SufficientStatistics:
        return SufficientStatistics(*(getattr(self, field.name)[rows] for field in fields(self)))


def compute_sufficient_statistics(
    evidence: Evidence, effects: Floats, neutral_shares: Floats
) -> tuple[SufficientStatistics, SufficientStatistics]:
    """Return the statistics of each item, and for each vote those of the other votes on its item.

    `effects`, shape (n_votes, n_labels), is the effect of each vote's annotator. `neutral_shares` is the result of
    `fit_neutral_shares`.
    """
    votes = evidence.votes
    counts = evidence.counts
    multipliers = _compute_multipliers(votes, effects)
    expansion_points = _find_expansion_points(counts, neutral_shares, votes.item_indices, multipliers)
    scaled_multipliers = _scale_multipliers(multipliers, expansion_points[votes.item_indices])
    exposure = _compute_mean_multipliers(evidence.sum_by_item(scaled_multipliers), counts.sum(1))
    deviations = expansion_points[votes.item_indices] * (scaled_multipliers - exposure[votes.item_indices])
    sum_of_squares = evidence.sum_by_item(deviations**2)

    groups = _assign_groups(votes.item_indices, deviations @ evidence.label_ranks, len(counts))
    memberships = np.eye(_GROUP_COUNT)[groups]
    contributions = memberships[:, :, None] * scaled_multipliers[:, None]
    group_sizes = evidence.sum_by_item(memberships)
    group_totals = evidence.sum_by_item(contributions)
    item_statistics = SufficientStatistics(
        counts,
        exposure,
        expansion_points * exposure,
        sum_of_squares,
        group_sizes,
        _compute_mean_multipliers(group_totals, group_sizes),
    )

    other_counts, other_exposure, other_points = _compute_leave_one_out_statistics(
        evidence, multipliers, neutral_shares
    )
    group_sizes = group_sizes[votes.item_indices] - memberships
    group_exposures = _compute_mean_multipliers(group_totals[votes.item_indices] - contributions, group_sizes)
    return item_statistics, SufficientStatistics(
        other_counts,
        other_exposure,
        other_points * other_exposure,
        0 * scaled_multipliers,
        group_sizes,
        group_exposures,
    )


def _compute_leave_one_out_statistics(
    evidence: Evidence, multipliers: Floats, neutral_shares: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return, for each vote, the counts, exposure and expansion point of the other votes on its item."""
    votes = evidence.votes
    counts = evidence.counts
    # The expansion point must not depend on the vote that is left out, so each (item, label) cell has its own.
    items, labels = np.nonzero(counts)
    cell_indices = np.repeat(np.arange(len(items)), counts[items, labels])
    other_counts = counts[items] - np.eye(counts.shape[1], dtype=int)[labels]
    lengths = counts.sum(1)[items]
    starts = lengths.cumsum() - lengths
    cells = np.repeat(np.arange(len(items)), lengths)
    cell_multipliers = multipliers[np.arange(len(cells)) + (np.searchsorted(votes.item_indices, items) - starts)[cells]]
    expansion_points = _find_expansion_points(other_counts, neutral_shares, cells, cell_multipliers)
    totals = np.add.reduceat(_scale_multipliers(cell_multipliers, expansion_points[cells]), starts)[cell_indices]
    totals -= _scale_multipliers(multipliers, expansion_points[cell_indices])
    return (
        other_counts[cell_indices],
        _compute_mean_multipliers(totals, lengths[cell_indices] - 1),
        expansion_points[cell_indices],
    )


def _compute_mean_multipliers(totals: Floats, annotator_counts: Floats | Ints) -> Floats:
    """Divide `totals` by `annotator_counts`, which lacks their last axis.

    Without annotators, the multipliers are 1.
    """
    divisors = annotator_counts[..., None]
    return np.asarray(np.where(divisors > 0, np.maximum(totals, 1e-9) / np.maximum(divisors, 1), 1))


def _scale_multipliers(multipliers: Floats, strengths: Floats) -> Floats:
    """Scale each annotator's multipliers so that strengths @ multipliers is 1, which weights all votes equally."""
    return np.asarray(multipliers / np.einsum("vk,vk->v", multipliers, strengths)[:, None])


def _compute_multipliers(votes: EncodedVotes, effects: Floats) -> Floats:
    return np.asarray(np.exp(effects + votes.logit_offsets) * np.where(votes.is_offered, 1, NOT_OFFERED_MULTIPLIER))


def fit_neutral_shares(evidence: Evidence, effects: Floats) -> Floats:
    """Return the overall label shares that the training items would have with multipliers of 1."""
    observed_shares = shares = compute_label_shares(evidence.counts[evidence.train])
    multipliers = _compute_multipliers(evidence.votes, effects)[evidence.train[evidence.votes.item_indices]]
    for _ in range(_EXPANSION_ITERATIONS):
        shares = normalize_rows(observed_shares / (1 + (1 / (multipliers @ shares)) @ multipliers))
    return shares


def _find_expansion_points(counts: Ints, neutral_shares: Floats, rows: Ints, multipliers: Floats) -> Floats:
    """Approximate the posterior mean strengths, shape (n_rows, n_labels), by fixed-point iteration.

    `rows` has the row index of each annotator in `multipliers`.
    """
    sum_by_row = build_indicator_matrix(rows, len(counts))
    votes_per_annotator = (counts.sum(1) / np.maximum(np.bincount(rows, minlength=len(counts)), 1))[:, None]
    shapes = counts + _EXPANSION_CONCENTRATION * neutral_shares
    expansion_points = np.tile(neutral_shares, (len(counts), 1))
    for _ in range(_EXPANSION_ITERATIONS):
        rates = votes_per_annotator * (sum_by_row @ _scale_multipliers(multipliers, expansion_points[rows]))
        expansion_points = normalize_rows(shapes / (_EXPANSION_CONCENTRATION + rates))
    return expansion_points


def _assign_groups(items: Ints, positions: Floats, item_count: int) -> Ints:
    """Return each vote's bin index. The `positions` on an item have a mean of 0, and their bins have equal widths."""
    minima, maxima = np.zeros((2, item_count))
    np.minimum.at(minima, items, positions)
    np.maximum.at(maxima, items, positions)
    return np.asarray(_GROUP_COUNT * (positions - minima[items]) / (maxima - minima + 1e-9)[items], dtype=int)
