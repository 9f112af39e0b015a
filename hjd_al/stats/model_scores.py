"""Scores of predictions against votes, with cluster-robust intervals, and the number of votes that they are worth.

`counts` and `probabilities` have shape (n_subtasks, n_items, n_labels). `clusters` has shape (n_items,), and is equal
for items that are not independent. Each item has the same weight.
"""

import numpy as np
from scipy.special import entr, stdtrit

from hjd_al.schemas import IntervalEstimate
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import DirichletSmoother
from hjd_al.util.arrays import Floats, Ints

MAX_EQUIVALENT_VOTES = 50
_DRAW_COUNT = 4000
_CEILING_DRAW_CELLS = 500_000


def compute_item_scores(counts: Ints, probabilities: Floats) -> Floats:
    """Return each item's log-loss and accuracy on its votes, shape (2, n_items), averaged over the subtasks.

    The accuracy is the share of votes for the most probable label. Tied labels are averaged.
    """
    shares = normalize_rows(counts)
    log_losses = -(shares * np.log(probabilities)).sum(-1)
    return np.stack([log_losses.mean(0), (shares * _mark_top_labels(probabilities)).sum(-1).mean(0)])


def compute_peer_scores(counts: Ints, smoother_class: type[DirichletSmoother]) -> Floats:
    """Return the mean log-loss and accuracy, shape (2,), of predicting each vote from its item's other votes."""
    scores = []
    for subtask_counts in counts:
        items, labels = np.nonzero(subtask_counts)
        one_hot = np.eye(counts.shape[2], dtype=int)[labels]
        probabilities = smoother_class(subtask_counts).smooth_votes(subtask_counts[items] - one_hot)
        weights = normalize_rows(subtask_counts)[items, labels] / len(subtask_counts)
        scores.append(compute_item_scores(one_hot[None], probabilities[None]) @ weights)
    return np.asarray(np.mean(scores, axis=0))


def estimate_ceiling(counts: Ints) -> Floats:
    """Return the mean log-loss and accuracy, shape (2,), that each item's true distribution would have.

    They are the posterior means of its entropy and of its largest probability, in a Dirichlet-multinomial model.
    """
    rng = np.random.default_rng(0)
    scores = []
    for subtask_counts in counts:
        posterior = DirichletSmoother(subtask_counts).compute_posterior(subtask_counts)
        draws = posterior.draw_samples(rng, max(1, _CEILING_DRAW_CELLS // counts.size))
        scores.append([entr(draws).sum(-1).mean(), draws.max(-1).mean()])
    return np.asarray(np.mean(scores, axis=0))


def estimate_clustered_mean(values: Floats, clusters: Ints) -> IntervalEstimate:
    """Return the mean of (n_items,) `values`, with a cluster-robust 95% interval. It needs two or more clusters."""
    covariance, degrees_of_freedom = _compute_covariance_of_means(values[None], clusters)
    mean = float(values.mean())
    margin = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(covariance[0, 0]))
    return IntervalEstimate(value=mean, low=mean - margin, high=mean + margin)


def estimate_equivalent_votes(
    counts: Ints, probabilities: Floats, baseline: Floats, clusters: Ints, scale: Floats | None
) -> IntervalEstimate:
    """Return how many votes per item, shrunk toward `baseline`, have the squared error of `probabilities`.

    With the variance W of a vote around its item's true distribution, and the squared error B of `baseline`, n votes
    with the best linear shrinkage have the error 1 / (1 / B + n / W). An error E is therefore worth W (1 / E - 1 / B).
    B and E are Brier scores minus W, which needs two or more votes on every item. On a `scale`, the distributions are
    cumulative, as in the ranked probability score. The 95% interval is from a parametric bootstrap of the three means.
    """
    encoding = _build_label_encoding(counts.shape[2], scale)
    shares = normalize_rows(counts) @ encoding
    vote_counts = counts.sum(-1)
    variances = (shares * (1 - shares)).sum(-1) * vote_counts / (vote_counts - 1)
    errors = [
        ((predictions @ encoding - shares) ** 2).sum(-1) - variances / vote_counts
        for predictions in (baseline, probabilities)
    ]
    item_terms = np.stack([variances, *errors]).sum(1)
    means = item_terms.mean(1)
    draws = np.random.default_rng(0).multivariate_normal(
        means, _compute_covariance_of_means(item_terms, clusters)[0], _DRAW_COUNT, check_valid="ignore"
    )
    variance, baseline_error, error = np.maximum(np.vstack([means, draws]), 1e-12).T
    worth = np.clip(variance * (1 / error - 1 / baseline_error), 0, MAX_EQUIVALENT_VOTES)
    low, high = np.quantile(worth[1:], [0.025, 0.975])
    return IntervalEstimate(value=worth[0], low=min(low, worth[0]), high=max(high, worth[0]))


def _mark_top_labels(probabilities: Floats) -> Floats:
    return normalize_rows(1.0 * (probabilities == probabilities.max(-1, keepdims=True)))


def _build_label_encoding(label_count: int, scale: Floats | None) -> Floats:
    """Return the (n_labels, n_labels) indicators of each label: one-hot, or cumulative for the labels on `scale`."""
    if scale is None:
        return np.eye(label_count)
    return np.asarray(np.maximum(np.less_equal.outer(scale, scale), np.eye(label_count)))


def _compute_covariance_of_means(values: Floats, clusters: Ints) -> tuple[Floats, int]:
    """Return the cluster-robust covariance of the row means of (n_rows, n_items) `values`, and its df."""
    cluster_indices = np.unique(clusters, return_inverse=True)[1]
    sums = np.stack([np.bincount(cluster_indices, row - row.mean()) for row in values])
    cluster_count = sums.shape[1]
    return sums @ sums.T * cluster_count / (cluster_count - 1) / values.shape[1] ** 2, cluster_count - 1
