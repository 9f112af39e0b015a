"""Cross-fitted calibration of one model's label probabilities to the votes."""

import numpy as np
from scipy.special import log_softmax, softmax
lazy from scipy.optimize import minimize

from hjd_al.util.arrays import Floats, Ints

_WEIGHT_SD = 1.0  # of the normal prior, for standardized features
_BIAS_SD = 3.0
_MAX_FITTED_ITEMS = 5000  # enough for a bias per label and four weights


def build_calibration_features(log_probabilities: Floats, scale: Floats | None) -> Floats:
    """Return standardized features of shape (n_items, n_labels, n_features), from (n_items, n_labels) scores.

    They are the log-probability, and the probability, which suits an overconfident model. On a `scale`, the negated
    expected absolute and squared distances from the model's rating are added, so that a near miss counts.
    """
    probabilities = np.exp(log_probabilities)
    columns = [log_probabilities, probabilities]
    if scale is not None:
        distances = np.nan_to_num(np.abs(np.subtract.outer(scale, scale)))  # 0 for an off-scale label
        columns += [-probabilities @ distances, -probabilities @ distances**2]
    features = np.stack(columns, axis=-1)
    features -= features.mean(1, keepdims=True)
    features -= features.mean(0)
    return np.asarray(features / np.maximum(features.std((0, 1)), 1e-3))


def calibrate_out_of_fold(features: Floats, shares: Floats, folds: Ints) -> Floats:
    """Return (n_items, n_labels) probabilities, each from a conditional logit model that is fitted to the other folds.

    The model has a bias for each label and a non-negative weight for each feature, so misleading scores are ignored
    and not reversed. Without features, it predicts the overall label shares.

    Args:
        features: Shape (n_items, n_labels, n_features).
        shares: Shape (n_items, n_labels). Each item's vote shares, or zeros for an item that must not be fitted.
        folds: Shape (n_items,).
    """
    label_count = shares.shape[1]
    probabilities = np.empty(shares.shape)
    for fold in np.unique(folds):
        rows = np.flatnonzero((folds != fold) & shares.any(1))[:_MAX_FITTED_ITEMS]
        bias, weights = np.split(_fit_conditional_logit(features[rows], shares[rows]), [label_count])
        probabilities[folds == fold] = softmax(features[folds == fold] @ weights + bias, axis=1)
    return probabilities


def _fit_conditional_logit(features: Floats, shares: Floats) -> Floats:
    """Return the maximum a posteriori biases, followed by the weights."""
    item_count, label_count, feature_count = features.shape
    precisions = np.repeat([_BIAS_SD**-2, _WEIGHT_SD**-2], [label_count, feature_count])
    # With the labels first, sums over them are vectorized over the items.
    design = features.transpose(1, 0, 2).reshape(shares.size, feature_count)
    targets = np.ascontiguousarray(shares.T)

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = (design @ parameters[label_count:]).reshape(targets.shape) + parameters[:label_count, None]
        log_probabilities = log_softmax(logits, axis=0)
        residuals = np.exp(log_probabilities) - targets
        loss = precisions @ parameters**2 / 2 - (targets * log_probabilities).sum()
        gradient = precisions * parameters + np.concatenate([residuals.sum(1), residuals.ravel() @ design])
        return float(loss) / (item_count + 1), gradient / (item_count + 1)

    bounds = [(None, None)] * label_count + [(0, None)] * feature_count
    return np.asarray(minimize(compute_loss_and_gradient, np.zeros(len(precisions)), jac=True, bounds=bounds).x)
