"""Distances between distributions, and interval estimates.

Unless a function says otherwise, `reference` and `estimate` have shape (n_items, n_labels), and the result of comparing
them has shape (n_items,).
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import betaincinv, ndtri, rel_entr, stdtrit
lazy from scipy.spatial.distance import cdist, jensenshannon

from hjd_al.schemas import CalibrationBin, IntervalEstimate
from hjd_al.util.arrays import Floats

PROBABILITY_FLOOR = 1e-10  # Chen et al. substitute this for 0, which would make KL infinite
_BLOCK_SIZE = 512
_MIN_BIN_SIZE = 15
Z_95 = float(ndtri(0.975))
_EPSILON = 1e-9
_MAX_TRIALS = 1e9  # `betaincinv` loses accuracy at about 1e15 trials, and can return NaN at 1e17
_MAX_LOG_MARGIN = 10


def compute_subtask_mean(metric: Callable[[Floats, Floats], Floats], reference: Floats, estimate: Floats) -> Floats:
    """Return the mean of `metric` over the subtasks. Both arrays have shape (n_subtasks, n_items, n_labels)."""
    return np.asarray(np.mean(list(map(metric, reference, estimate, strict=True)), axis=0))


def compute_kl_divergence(reference: Floats, estimate: Floats) -> Floats:
    return np.asarray(rel_entr(reference, np.maximum(estimate, PROBABILITY_FLOOR)).sum(1))


def compute_cross_entropy(reference: Floats, estimate: Floats) -> Floats:
    return np.asarray(-(reference * np.log(np.maximum(estimate, PROBABILITY_FLOOR))).sum(1))


def compute_js_distance(reference: Floats, estimate: Floats) -> Floats:
    """Return the Jensen-Shannon distance: the square root of the divergence in nats."""
    with np.errstate(invalid="ignore"):  # rounding can make the divergence of nearly equal rows negative
        return np.asarray(np.fmax(jensenshannon(reference, estimate, axis=1), 0))


def compute_total_variation(reference: Floats, estimate: Floats) -> Floats:
    return np.asarray(np.abs(reference - estimate).sum(1) / 2)


def compute_wasserstein_distance(reference: Floats, estimate: Floats, scale: Floats) -> Floats:
    """Return the 1-Wasserstein distance in the units of `scale`, which is monotonic and has shape (n_labels,)."""
    return np.asarray(np.abs((reference - estimate).cumsum(1)[:, :-1]) @ np.abs(np.diff(scale)))


def compute_item_accuracy(reference: Floats, estimate: Floats) -> Floats:
    """Return 1 for each item whose top label in `estimate` is a mode of `reference`, and otherwise 0."""
    return np.asarray(reference[np.arange(len(reference)), estimate.argmax(1)] == reference.max(1), dtype=float)


def compute_weighted_f1(reference: Floats, estimate: Floats, weights: Floats) -> Floats:
    """Return the support-weighted F1 of the top label, for each row of the (n_resamples, n_items) `weights`."""
    identity = np.eye(reference.shape[1])
    actual = identity[reference.argmax(1)]
    predicted = identity[estimate.argmax(1)]
    support = weights @ actual
    true_positives = weights @ (actual * predicted)
    f1 = 2 * true_positives / np.maximum(support + weights @ predicted, PROBABILITY_FLOOR)
    return np.asarray((support * f1).sum(1) / support.sum(1))


def compute_distance_correlation(reference: Floats, estimate: Floats, weights: Floats) -> Floats:
    """Return Székely's distance correlation for each row of the (n_resamples, n_items) `weights`.

    Distances are computed in blocks, so memory is linear in n_items.
    """
    item_weights = (weights / weights.sum(1, keepdims=True)).T  # (n_items, n_resamples)
    products = np.zeros((3, item_weights.shape[1]))
    row_means = np.empty((2, *item_weights.shape))
    pairs = ((0, 1), (0, 0), (1, 1))
    for start in range(0, len(reference), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        distances = [cdist(points[block], points) for points in (reference, estimate)]
        row_means[:, block] = [distance @ item_weights for distance in distances]
        products += [(item_weights[block] * ((distances[a] * distances[b]) @ item_weights)).sum(0) for a, b in pairs]
    means = (row_means * item_weights).sum(1)
    covariance, *variances = (
        product - 2 * (item_weights * row_means[a] * row_means[b]).sum(0) + means[a] * means[b]
        for product, (a, b) in zip(products, pairs, strict=True)
    )
    scale = np.sqrt(np.maximum(variances[0] * variances[1], 0))
    return np.asarray(np.sqrt(np.maximum(covariance, 0) / np.where(scale > 1e-12, scale, np.inf)))


def estimate_mean(values: Floats) -> IntervalEstimate:
    """Return the mean of two or more unbounded `values`, such as differences, with Student's 95% interval."""
    mean = float(values.mean())
    margin = float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values)))
    return IntervalEstimate(value=mean, low=mean - margin, high=mean + margin)


def combine_estimates(estimates: Sequence[IntervalEstimate]) -> IntervalEstimate:
    """Return the mean of `estimates`, with an interval that is valid even if their errors are fully correlated."""
    value, low, high = np.mean([(estimate.value, estimate.low, estimate.high) for estimate in estimates], axis=0)
    return IntervalEstimate(value=value, low=low, high=high)


def estimate_positive_mean(values: Floats) -> IntervalEstimate:
    """Return the mean of non-negative `values`, such as KLs, with a 95% interval computed on the log scale."""
    symmetric = estimate_mean(values)
    mean = max(symmetric.value, 0)
    factor = np.exp(min((symmetric.high - symmetric.value) / max(mean, PROBABILITY_FLOOR), _MAX_LOG_MARGIN))
    return IntervalEstimate(value=mean, low=mean / factor, high=mean * factor)


def estimate_proportion(values: Floats) -> IntervalEstimate:
    """Return the mean of two or more `values` in [0, 1], with a 95% interval within those bounds."""
    symmetric = estimate_mean(values)
    return build_proportion_interval(symmetric.value, symmetric.high - symmetric.value, len(values))


def estimate_wilson_proportion(successes: int, trials: int) -> IntervalEstimate:
    """Return a binomial proportion with Wilson's 95% score interval. SciPy's `binomtest` takes milliseconds a call."""
    center = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    margin = Z_95 * (successes * (trials - successes) / trials + Z_95**2 / 4) ** 0.5 / (trials + Z_95**2)
    low = center - margin if successes else 0.0
    return IntervalEstimate(value=successes / trials, low=low, high=center + margin if successes < trials else 1.0)


def build_proportion_interval(proportion: float, margin: float, sample_size: float) -> IntervalEstimate:
    """Convert a `proportion` and its symmetric 95% `margin` to an interval in [0, 1] (Korn and Graubard, 1998).

    This is the Clopper-Pearson interval for the effective number of trials that gives `margin`. If the observations do
    not vary, `margin` is uninformative and `sample_size` is the number of trials.
    """
    proportion = min(max(proportion, 0.0), 1.0)
    variance = proportion * (1 - proportion)
    trials = variance * (Z_95 / margin) ** 2 if min(variance, margin) > _EPSILON else sample_size
    trials = min(trials, _MAX_TRIALS)
    successes = trials * proportion
    failures = trials * (1 - proportion)
    low = betaincinv(successes, failures + 1, 0.025) if successes else 0.0
    high = betaincinv(successes + 1, failures, 0.975) if failures else 1.0
    return IntervalEstimate(value=proportion, low=min(low, proportion), high=max(high, proportion))


def build_correlation_interval(values: Floats) -> IntervalEstimate:
    """Return a distance correlation with a 95% interval. `values` has the estimate, then its bootstrap replicates.

    The squared correlation is biased upward in a sample, and again in a resample. The lower limit subtracts that bias,
    and the upper limit uses only the dispersion of the replicates. Fisher's transformation stabilizes it near 1.
    """
    squares = np.arctanh(np.minimum(values**2, 1 - _EPSILON))
    square = squares[0]
    lower, median, upper = np.quantile(squares[1:], [0.025, 0.5, 0.975])
    limits = [square - max(median - lower, upper - square), square, square + upper - median]
    low, value, high = np.sqrt(np.tanh(np.maximum(limits, 0)))
    return IntervalEstimate(value=value, low=low, high=high)


def compute_calibration_bins(predicted: Floats, observed: Floats) -> list[CalibrationBin]:
    """Return a reliability diagram: the mean `observed` frequency in ten equal-width bins of `predicted`.

    Both arrays have the same shape. Bins with too few entries are omitted.
    """
    bin_indices = np.minimum(predicted * 10, 9).astype(int)
    return [
        CalibrationBin(predicted=float(predicted[in_bin].mean()), observed=estimate_proportion(observed[in_bin]))
        for bin_index in range(10)
        if (in_bin := bin_indices == bin_index).sum() >= _MIN_BIN_SIZE
    ]


def compute_equivalent_votes(kl: float, smoothed_kl: dict[int, float]) -> float | None:
    """Return the number of smoothed votes that reach `kl`, or None if it exceeds the range of `smoothed_kl`.

    `smoothed_kl` maps a vote count to its KL. The interpolation is in 1 / KL, which is about linear in the count.
    """
    vote_counts = sorted(smoothed_kl)
    precision = np.maximum.accumulate([1 / max(smoothed_kl[count], PROBABILITY_FLOOR) for count in vote_counts])
    equivalent_votes = float(np.interp(1 / max(kl, PROBABILITY_FLOOR), precision, vote_counts, right=np.nan))
    return None if np.isnan(equivalent_votes) else equivalent_votes
