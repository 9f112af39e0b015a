"""Sampling algorithms for item selection, on arrays."""

import numpy as np

from hjd_al.util.arrays import Floats, Ints, hash_keys


def sample_systematically(scores: Floats, sample_size: int, rng: np.random.Generator) -> Ints:
    """Rank by `scores`, of shape (n_candidates,), and sample indices at equal intervals from a random offset.

    This is the systematic sampling of Yao et al. The result has shape (sample_size,).
    """
    ranking = np.argsort(-scores)
    return np.asarray(ranking[(rng.integers(len(scores)) + np.arange(sample_size) * len(scores)) // sample_size])


def compute_held_out_target(holdout_share: float, sent_count: int, horizon: int) -> int:
    """Return how many of the first `sent_count` items to hold out.

    The rate falls linearly from twice `holdout_share` to zero at `horizon`, so that early rounds can be evaluated and
    the overall fraction is still `holdout_share`.
    """
    return int(holdout_share * sent_count * max(1, 2 - sent_count / horizon) + 0.5)


def sample_stable_keys(keys: Ints, sample_size: int, seed: int) -> Ints:
    """Return the `sample_size` keys with the lowest hashes, sorted.

    The sample is the same in every round, except that keys which were removed from `keys` are replaced.
    """
    if sample_size >= len(keys):
        return keys
    return np.sort(keys[np.argpartition(hash_keys(keys, seed), sample_size)[:sample_size]])


def select_by_variance_reduction(
    labeled_features: Floats, candidate_features: Floats, uncertainty: Floats, sample_size: int
) -> Ints:
    """Greedily select the candidates that most reduce a Gaussian process's total variance over all candidates.

    Args:
        labeled_features: Shape (n_labeled, n_features).
        candidate_features: Shape (n_candidates, n_features).
        uncertainty: Shape (n_labeled + n_candidates,). A high value lowers the item's observation noise and raises the
            weight of its variance.
        sample_size: The number of candidate indices to return.
    """
    points = np.nan_to_num(np.vstack([labeled_features, candidate_features])).astype(np.float64)
    feature_sd = points.std(0)
    points = (points - points.mean(0)) / (feature_sd + 0.1 * feature_sd.mean() + 1e-9)
    squared_norms = np.square(points).sum(1)
    squared_distances = np.maximum(squared_norms[:, None] + squared_norms - 2 * points @ points.T, 0)
    kernel = np.exp(-squared_distances / (np.median(squared_distances) + 1e-9))
    noise = uncertainty.mean() / uncertainty
    n = len(labeled_features)
    explained_covariance = kernel[n:, :n] @ np.linalg.solve(kernel[:n, :n] + np.diag(noise[:n]), kernel[:n, n:])
    covariance = kernel[n:, n:] - explained_covariance
    noise = noise[n:]
    selected: list[int] = []
    for _ in range(sample_size):
        gains = uncertainty[n:] @ np.square(covariance) / (covariance.diagonal() + noise)
        gains[selected] = -np.inf
        selected.append(best_index := int(gains.argmax()))
        covariance -= np.outer(covariance[best_index], covariance[best_index]) / (
            covariance[best_index, best_index] + noise[best_index]
        )
    return np.array(selected)
