"""Prediction-powered inference of each label's prevalence in a pool, from the votes on a sample.

The votes alone define the estimand. Predictions only correct for how the sample differs from the pool, with the
coefficient that minimizes the interval's width (Angelopoulos, Duchi and Zrnic's PPI++).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from hjd_al.schemas import IntervalEstimate
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.metrics import Z_95, build_proportion_interval
from hjd_al.stats.vote_arrays import VoteArrays, build_membership_matrix
from hjd_al.util.arrays import Floats, Ints


@dataclass(frozen=True)
class PoolSample:
    """A weighted sample with one row per voted text. The item numbers of the votes are its row indices."""

    pool_size: int  # number of items, including duplicates
    weights: Floats  # (n_texts,): number of texts that each represents, up to a common factor
    copy_counts: Floats  # (n_texts,): number of items with this text
    centered_predictions: Floats  # (n_texts, n_labels): out-of-fold prediction minus the pool's mean prediction
    mean_variance: Floats  # (n_labels,): variance of that mean, if only part of the pool was predicted
    squared_copies: float = 0.0  # sum of (copy count - 1) ** 2 over all texts in the pool
    clusters: Ints | None = None  # (n_texts,): set if whole clusters were sampled instead of single texts


def estimate_pool_shares(
    votes: VoteArrays,
    sample: PoolSample,
    *,
    team_is_population: bool = False,
    annotator_weights: Floats | None = None,
    simplex_size: int | None = None,
) -> tuple[list[IntervalEstimate], list[IntervalEstimate]]:
    """Estimate each label's share of the pool by PPI++, with 95% intervals.

    Args:
        votes: Votes on at least two texts. Their indicators may be fractions in [0, 1].
        sample: The voted texts, with their weights and predictions.
        team_is_population: Whether the target population is exactly the annotators who voted.
        annotator_weights: Shape (n_annotators,). Target weights, sorted by annotator key; positive, with a sum of 1.
        simplex_size: The shares of this many leading labels sum to 1. By default, those of all labels do.

    Returns:
        The estimates that use the predictions, and those from the votes alone. Each list has one entry per label.
    """
    texts, by_text = build_membership_matrix(votes.item_keys)
    vote_counts = by_text.sum(1)[:, None]
    expansion = sample.weights[texts] * sample.pool_size / (sample.weights[texts] @ sample.copy_counts[texts])
    vote_weights = by_text.T @ (expansion * sample.copy_counts[texts] / sample.pool_size / vote_counts[:, 0])
    if annotator_weights is not None:
        by_annotator = build_membership_matrix(votes.annotator_keys)[1]
        vote_weights *= by_annotator.T @ (annotator_weights / (by_annotator @ vote_weights))
    weights = by_text @ vote_weights
    means = by_text @ (vote_weights[:, None] * votes.indicators) / weights[:, None]
    squares = by_text @ (vote_weights[:, None] * votes.indicators**2) / weights[:, None]
    by_unit = build_membership_matrix(texts if sample.clusters is None else sample.clusters[texts])[1]
    effective_size = 1 / np.square(by_unit @ weights).sum()

    # Finite population correction: as the sampling fraction grows, the variance within texts replaces that
    # between texts. A single vote cannot separate the two, nor can votes of unequal weight.
    sampling_fraction = np.minimum(1, 1 / expansion)[:, None] * (vote_counts > 1) * (annotator_weights is None)
    between_weights = np.square(weights)[:, None] * (1 - sampling_fraction)
    within_variance = np.square(weights) @ (
        sampling_fraction * np.maximum(squares - means**2, 0) / np.maximum(vote_counts - 1, 1)
    )
    # Allow for heavily duplicated texts without votes, on which the sample has no information.
    unsampled_copies = (
        max(0, sample.squared_copies - np.square(sample.copy_counts[texts] - 1).sum()) / sample.pool_size**2
    )
    within_variance += unsampled_copies * np.maximum(weights @ squares - (weights @ means) ** 2, 0)
    degrees_of_freedom = max(effective_size - 1, 1)
    small_sample_factor = (
        (degrees_of_freedom + 1) / degrees_of_freedom * (stdtrit(degrees_of_freedom, 0.975) / Z_95) ** 2
    )

    predictions = sample.centered_predictions[texts]
    offset = weights @ sample.centered_predictions[texts]
    prediction_variance = (between_weights * np.square(predictions - offset)).sum(0) + sample.mean_variance
    covariance = (between_weights * (predictions - offset) * (means - weights @ means)).sum(0)
    best_lambda = np.clip(covariance / np.maximum(prediction_variance, 1e-18), 0, 1)
    values = []
    variances = []
    for tuning_lambda in (best_lambda, np.zeros_like(best_lambda)):
        residuals = means - tuning_lambda * predictions
        values.append(weights @ residuals)
        errors = by_unit @ (np.sqrt(between_weights) * (residuals - values[-1]))
        sampling_variance = np.square(errors).sum(0) + tuning_lambda**2 * sample.mean_variance
        variances.append(small_sample_factor * (sampling_variance + within_variance))

    # An annotator's label bias is in all of their votes, so more items do not average it out.
    model = LabelBiasModel(votes, same_items=False)
    workloads = model.by_annotator @ vote_weights
    new_effect_weight = 0.0
    if annotator_weights is not None:  # a bias correction would undo the weights, so only variance is added
        workloads, new_effect_weight = np.zeros_like(workloads), float(np.square(workloads).sum())
    elif team_is_population and len(workloads):
        workloads -= workloads.mean()  # only unequal weights of the members are an error
    biases, margins = model.estimate_posterior(
        np.stack([workloads] * 2), np.stack(variances), new_effect_weight=new_effect_weight
    )
    assisted, votes_only = (
        [build_proportion_interval(share, margin, effective_size) for share, margin in zip(*row, strict=True)]
        for row in zip(np.stack(values) - biases, margins, strict=True)
    )
    narrower = [
        min(pair, key=lambda estimate: estimate.high - estimate.low) for pair in zip(assisted, votes_only, strict=True)
    ]
    for estimates in (narrower, votes_only):
        estimates[:simplex_size] = _normalize_estimates(estimates[:simplex_size])
    return narrower, votes_only


def _normalize_estimates(estimates: list[IntervalEstimate]) -> list[IntervalEstimate]:
    """Adjust separately estimated shares toward a sum of 1, each in proportion to the slack in its interval."""
    values, lows, highs = (
        np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates]).reshape(-1, 3).T
    )
    deficit = 1 - values.sum()
    slack = highs - values if deficit > 0 else values - lows
    values = np.clip(values + deficit * slack / max(slack.sum(), 1e-18), lows, highs)
    return [
        estimate.model_copy(update={"value": float(value)}) for estimate, value in zip(estimates, values, strict=True)
    ]


def compute_cumulative_inclusion(probabilities: Floats) -> Floats:
    """Return the probability of being drawn in each round or a later one, from (n_rounds,) `probabilities`.

    The result has shape (n_rounds + 1,). Its last entry is 0, for an item added after the last round.
    """
    return np.append(1 - np.cumprod(1 - probabilities[::-1])[::-1], 0)
