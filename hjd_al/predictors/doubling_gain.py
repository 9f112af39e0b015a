"""Whether more items improve the predictor, by cross-validation over the training items."""

from itertools import combinations

import numpy as np

from hjd_al.predictors.ridge_head import fit_vote_heads, predict_subtasks
from hjd_al.schemas import DoublingGain
from hjd_al.stats.metrics import compute_cross_entropy, estimate_mean
from hjd_al.util.arrays import Floats, Ints

MIN_DOUBLING_ITEMS = 100  # with fewer, a head on two fifths of the items has rarely begun to learn
# The test takes 15 fits, in time cubic in the number of items. A larger project has enough held-out items.
_MAX_ITEMS = 1200
_MAX_SUBTASK_ITEMS = 6000


def estimate_doubling_gain(
    features: Floats, counts: Ints, test_counts: Ints, text_hashes: Ints, folds: Ints, *, by_option: bool = False
) -> DoublingGain | None:
    """Return by how much twice the items lower a head's log-loss, or None for too few or too many items.

    Each fold is predicted by a head on all other folds, and by a head on each half of those folds. The mean over the
    halves removes most of the variance that the choice of training items causes. The interval is paired by text.

    Args:
        features: Shape (n_items, n_features), for the training items.
        counts: Shape (n_subtasks, n_items, n_labels). The votes that the heads are fitted to.
        test_counts: The same shape. The votes that they are scored on, which must not include top-ups.
        text_hashes: Shape (n_items,).
        folds: Shape (n_items,). An odd number of folds, each with all copies of its texts.
    """
    is_tested = test_counts.any((0, 2))
    _, text_indices = np.unique(text_hashes[is_tested], return_inverse=True)
    text_count = text_indices.max(initial=-1) + 1
    fold_ids = np.unique(folds).tolist()
    max_items = min(_MAX_ITEMS, _MAX_SUBTASK_ITEMS // len(counts))
    if not MIN_DOUBLING_ITEMS <= text_count <= max_items or len(fold_ids) < 3:
        return None
    vote_shares = test_counts / np.maximum(test_counts.sum(-1, keepdims=True), 1)

    def compute_losses(train_fold_count: int) -> Floats:
        """Return each item's log-loss, averaged over all heads on `train_fold_count` folds other than its own."""
        totals, fit_counts = np.zeros((2, len(folds)))
        for train_folds in combinations(fold_ids, train_fold_count):
            is_train = np.isin(folds, train_folds)
            heads = fit_vote_heads(features[is_train], counts[:, is_train], text_hashes[is_train], by_option=by_option)
            for shares, predictions in zip(vote_shares, predict_subtasks(heads, features[~is_train]), strict=True):
                totals[~is_train] += compute_cross_entropy(shares[~is_train], predictions)
                fit_counts[~is_train] += 1
        return np.asarray(totals / fit_counts)

    half_count = (len(fold_ids) - 1) // 2
    gains = (compute_losses(half_count) - compute_losses(2 * half_count))[is_tested]
    return DoublingGain(
        items=text_count, gain=estimate_mean(np.bincount(text_indices, gains) / np.bincount(text_indices))
    )
