"""The difference between the votes under two versions of the guidelines, and its conversion to logit offsets."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, stdtrit

from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.metrics import Z_95
from hjd_al.stats.vote_arrays import VoteArrays, build_membership_matrix
from hjd_al.util.arrays import Floats, Ints, Mask

MIN_ITEMS = 10  # under each version
_PSEUDO_VOTES = 0.5  # keeps the variance positive if no vote differs
_PRIOR_DEGREES_OF_FREEDOM = 10  # of the assumption that half of the votes' variance is within items
_EFFECT_SD_GRID = np.array([0, 0.25, 0.5, 1, 2, 4])  # in logits
_EFFECT_SD_LOG_PRIOR = np.log([5, 1, 1, 1, 1, 1])  # half of all changes have no effect


class VersionContrast(NamedTuple):
    """The new version's mean minus the old one's. Both arrays have shape (n_columns,)."""

    differences: Floats
    standard_errors: Floats
    item_count: int  # under the version that has fewer

    def compute_margins(self, error_rate: float) -> Floats:
        """Return the half-widths of Student's intervals, each of which misses with probability `error_rate`."""
        return np.asarray(self.standard_errors * stdtrit(self.item_count - 1, 1 - error_rate / 2))


def select_common_items(item_keys: Ints, is_new: Mask) -> Mask:
    """Return a mask of the votes whose item has votes under both versions. Each shape is (n_votes,)."""
    return np.isin(item_keys, np.intersect1d(item_keys[is_new], item_keys[~is_new]))


def estimate_contrast(votes: VoteArrays, is_new: Mask) -> VersionContrast | None:
    """Compare the means of the columns of `votes.indicators`, which lie in [0, 1], with equal weight for each item.

    The variance is clustered by item, so an item with votes under both versions is compared with itself. Where the
    versions differ in their annotators, `LabelBiasModel` subtracts the label biases and adds their uncertainty.

    Args:
        is_new: Shape (n_votes,). Whether a vote was cast under the newer version.

    Returns:
        None if a version has fewer than `MIN_ITEMS` items.
    """
    cell_keys = 2 * votes.item_keys + is_new  # a cell is one item under one version
    cells, by_cell = build_membership_matrix(cell_keys)
    cell_versions = cells % 2
    item_counts = np.bincount(cell_versions, minlength=2)
    if item_counts.min() < MIN_ITEMS:
        return None
    cell_sizes = by_cell.sum(1)
    cell_means = by_cell @ votes.indicators / cell_sizes[:, None]
    version_means = np.stack([cell_means[cell_versions == version].mean(0) for version in (0, 1)])
    residuals = cell_means - version_means[cell_versions]
    cell_weights = (2 * cell_versions - 1) / item_counts[cell_versions]
    items, by_item = build_membership_matrix(cells // 2)
    variances = np.square(by_item @ (cell_weights[:, None] * residuals)).sum(0) / (1 - 1 / item_counts.min())
    if len(items) > item_counts.max():
        # A small round often has no vote for a rare label, and then shows no variance of its own.
        unpaired_weights = by_item @ cell_weights
        variances = np.maximum(variances, np.square(residuals).mean(0) * (unpaired_weights @ unpaired_weights))
    vote_weights = by_cell.T @ (cell_weights / cell_sizes)
    variances += _PSEUDO_VOTES * np.square(vote_weights).max()

    differences = version_means[1] - version_means[0]
    annotators, by_annotator = build_membership_matrix(votes.annotator_keys)
    annotator_weights = by_annotator @ vote_weights
    if np.allclose(annotator_weights, 0):  # each person has an equal share of both versions, so their biases cancel
        return VersionContrast(differences, np.sqrt(variances), int(item_counts.min()))
    model = LabelBiasModel(VoteArrays(cell_keys, votes.annotator_keys, votes.indicators), same_items=True)
    is_modelled = np.isin(annotators, model.annotators)
    biases, margins = model.estimate_posterior(
        annotator_weights[None, is_modelled],
        variances[None],
        new_effect_weight=float(np.square(annotator_weights[~is_modelled]).sum()),
    )
    return VersionContrast(differences - biases[0], margins[0] / Z_95, int(item_counts.min()))


def estimate_logit_effect(
    votes: VoteArrays, is_new: Mask, contrast: VersionContrast, trend: Floats | None = None
) -> Floats:
    """Return the posterior mean of the logits, shape (n_labels,), that the newer version adds to every item.

    To first order, logits d change the label shares by J @ d, where J is the covariance of the votes within an item.
    d has a normal prior, whose standard deviation is integrated out on a grid that includes 0. An effect that is within
    its error is therefore shrunk to about 0.

    Args:
        votes: The votes that `contrast` was estimated from. `indicators` is one-hot, or a single binary column.
        is_new: Shape (n_votes,).
        trend: Shape (n_labels,). For ratings, the direction of a shift along the scale, which gets more prior variance.
    """
    indicators = votes.indicators
    label_count = indicators.shape[1]
    cells, by_cell = build_membership_matrix(2 * votes.item_keys + is_new)
    deviations = indicators - by_cell.T @ (by_cell @ indicators / by_cell.sum(1)[:, None])
    shares = (indicators.sum(0) + _PSEUDO_VOTES) / (len(votes) + _PSEUDO_VOTES * max(2, label_count))
    total_covariance = np.diag(shares) - np.outer(shares, shares)
    jacobian = (deviations.T @ deviations + _PRIOR_DEGREES_OF_FREEDOM * total_covariance / 2) / (
        len(votes) - len(cells) + _PRIOR_DEGREES_OF_FREEDOM
    )
    scales = contrast.standard_errors / np.sqrt(np.diag(total_covariance))
    prior_covariance = np.eye(label_count) if trend is None else np.eye(label_count) / 4 + np.outer(trend, trend)
    # The differences of one-hot columns sum to 0, so the commonest label's is redundant.
    rows = np.arange(1) if label_count == 1 else np.delete(np.arange(label_count), shares.argmax())
    error_covariance = (total_covariance * np.outer(scales, scales))[np.ix_(rows, rows)]
    cross_covariances = np.square(_EFFECT_SD_GRID)[:, None, None] * (prior_covariance @ jacobian[:, rows])
    covariances = jacobian[rows] @ cross_covariances + error_covariance
    weighted_differences = np.linalg.solve(covariances, contrast.differences[rows])
    log_evidence = -(weighted_differences @ contrast.differences[rows] + np.linalg.slogdet(covariances)[1]) / 2
    return np.asarray(softmax(log_evidence + _EFFECT_SD_LOG_PRIOR) @ np.matvec(cross_covariances, weighted_differences))
