"""Krippendorff's alpha, on arrays of label counts."""

import numpy as np
from scipy.special import gammaincinv

from hjd_al.schemas import IntervalEstimate
from hjd_al.util.arrays import Floats, Ints

_BOOTSTRAP_RESAMPLES = 200


def compute_krippendorff_alpha(counts: Ints, *, ordinal: bool = False) -> IntervalEstimate | None:
    """Return Krippendorff's alpha of (n_items, n_labels) `counts`, with a 95% interval from an item bootstrap.

    The result is None with fewer than 10 items that have several votes, or with only one label in use.
    """
    counts = counts[counts.sum(1) > 1]
    if len(counts) < 10 or np.count_nonzero(counts.sum(0)) < 2:
        return None
    vote_counts = counts.sum(1)
    rng = np.random.default_rng(0)
    distances = _compute_rank_distances(counts.sum(0)) if ordinal else 1 - np.eye(counts.shape[1])
    item_disagreement = (counts @ distances * counts).sum(1) / (vote_counts - 1)
    columns = np.column_stack([counts, item_disagreement])
    resampled_totals = [
        np.bincount(rng.integers(len(counts), size=len(counts)), minlength=len(counts)) @ columns
        for _ in range(_BOOTSTRAP_RESAMPLES)
    ]
    totals = np.array([columns.sum(0), *resampled_totals])  # the sample first
    label_totals = totals[:, :-1]
    expected = (label_totals @ distances * label_totals).sum(1) / (label_totals.sum(1) - 1)
    ratio, *resampled_ratios = (totals[:, -1] / np.where(expected > 0, expected, np.inf)).tolist()
    # One dissenting vote adds about 2 to `item_disagreement`, however many votes its item has.
    low, high = _compute_gamma_interval(ratio, float(np.var(resampled_ratios)), event_weight=2 / expected[0])
    return IntervalEstimate(value=1 - ratio, low=max(-1, 1 - high), high=1 - low)


def _compute_rank_distances(totals: Ints) -> Floats:
    """Return the (n_labels, n_labels) squared distances between the midranks of labels with these `totals`.

    Like nominal distances, they average 1 over the pairs of differing votes.
    """
    ranks = totals.cumsum() - totals / 2
    squares = (ranks[:, None] - ranks) ** 2
    return np.asarray(squares * (totals.sum() ** 2 - totals @ totals) / (totals @ squares @ totals))


def _compute_gamma_interval(rate: float, variance: float, event_weight: float) -> tuple[float, float]:
    """Return Fay and Feuer's 95% gamma interval for `rate`.

    The upper limit allows for one more event of `event_weight`, so the width is positive even at a rate of 0.
    """

    def compute_quantile(mean: float, variance: float, level: float) -> float:
        return float(gammaincinv(mean**2 / variance, level) * variance / mean) if mean and variance else mean

    return min(rate, compute_quantile(rate, variance, 0.025)), compute_quantile(
        rate + event_weight, variance + event_weight**2, 0.975
    )
