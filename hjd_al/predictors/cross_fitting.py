"""Cross-fitted predictions for voted items, each independent of the item's own votes."""

import numpy as np

from hjd_al.predictors.ridge_head import fit_vote_heads, predict_subtasks
from hjd_al.util.arrays import Floats, Ints, Mask

# The predictions are unbiased with any number of folds. A large sample has fewer, since its heads improve slowly.
_MIN_FOLD_COUNT = 2
_MAX_FOLD_COUNT = 10
_MAX_FITTED_TEXTS = 20_000  # summed over the folds
MIN_TRAINING_TEXTS = 20


def predict_centered_out_of_fold(
    features: Floats, counts: Ints, train_mask: Mask, pool_features: Floats, *, by_option: bool = False
) -> tuple[Floats, Floats]:
    """Return out-of-fold predictions for the voted texts and for the pool, both centered on the pool's mean.

    Each row is a distinct text, predicted by a head that was fitted without its fold. The heads are fitted to smoothed
    votes, because an MJD depends on other items' votes.

    Args:
        features: Shape (n_items, n_features).
        counts: Shape (n_subtasks, n_items, n_labels).
        train_mask: Shape (n_items,).
        pool_features: Shape (n_pool_items, n_features).

    Returns:
        Arrays of shape (n_subtasks, n_items, n_labels) and (n_subtasks, n_pool_items, n_labels).
    """
    fold_count = int(np.clip(_MAX_FITTED_TEXTS // train_mask.sum(), _MIN_FOLD_COUNT, _MAX_FOLD_COUNT))
    folds = np.arange(len(features)) % fold_count
    centered_predictions = np.zeros(counts.shape)
    pool_predictions = np.zeros((len(counts), len(pool_features), counts.shape[2]))
    for fold in range(fold_count):
        rows = np.flatnonzero(train_mask & (folds != fold))
        heads = fit_vote_heads(features[rows], counts[:, rows], rows, by_option=by_option)
        centered_predictions[:, folds == fold] = predict_subtasks(heads, features[folds == fold])
        fold_predictions = predict_subtasks(heads, pool_features)
        centered_predictions[:, folds == fold] -= fold_predictions.mean(1, keepdims=True)
        pool_predictions += fold_predictions / fold_count
    return centered_predictions, pool_predictions - pool_predictions.mean(1, keepdims=True)
