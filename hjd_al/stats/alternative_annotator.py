"""The alternative annotator test of Calderon, Reichart and Dror (2025)."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr
lazy from scipy.stats import false_discovery_control

from hjd_al.util.arrays import Floats, Ints

MIN_ITEMS_PER_ANNOTATOR = 30
PASSING_RATE = 0.5
_FALSE_DISCOVERY_RATE = 0.05
_TIE_TOLERANCE = 1e-9


class AlternativeAnnotatorResult(NamedTuple):
    annotator_count: int  # those who were tested
    winning_rate: float
    advantage_probability: float


def build_distance_matrix(label_count: int, scale: Floats | None) -> Floats:
    """Return the loss between two labels, shape (n_labels, n_labels): 0-1 loss, or the squared distance on `scale`.

    An off-scale label has NaN in `scale`. It is as far from every other label as the ends of the scale are apart.
    """
    is_different = 1 - np.eye(label_count)
    if scale is None:
        return is_different
    distances = np.subtract.outer(scale, scale) ** 2
    return np.asarray(np.where(np.isnan(distances), is_different * np.nanmax(distances), distances))


def run_alternative_annotator_test(
    item_indices: Ints, annotator_keys: Ints, vote_labels: Ints, model_labels: Ints, distances: Floats, epsilon: float
) -> AlternativeAnnotatorResult | None:
    """Test, for each annotator, whether the model agrees with the item's other annotators nearly as well as they do.

    Each annotator gets a one-sided t-test of (their win - the model's win) < `epsilon`, where a tie is a win for both,
    with the Benjamini-Yekutieli correction. Returns None if nobody shares enough items with another annotator.

    Args:
        item_indices: Shape (n_votes,).
        annotator_keys: Shape (n_votes,).
        vote_labels: Shape (n_subtasks, n_votes). Label indices. The losses of the subtasks are summed.
        model_labels: Shape (n_subtasks, n_items).
        distances: Shape (n_labels, n_labels), from `build_distance_matrix`.
    """
    loss_differences = np.zeros(len(item_indices))  # the model's loss minus the annotator's
    for labels, item_labels in zip(vote_labels, model_labels, strict=True):
        counts = np.zeros((len(item_labels), len(distances)))
        np.add.at(counts, (item_indices, labels), 1)
        losses = counts @ distances  # against all votes; an annotator's own vote adds 0 to their loss
        answers = item_labels[item_indices]
        loss_differences += losses[item_indices, answers] - distances[labels, answers] - losses[item_indices, labels]
    is_shared = np.bincount(item_indices)[item_indices] > 1
    model_wins = 1.0 * (loss_differences[is_shared] <= _TIE_TOLERANCE)
    win_differences = (loss_differences[is_shared] >= -_TIE_TOLERANCE) - model_wins

    _, annotator_indices, sizes = np.unique(annotator_keys[is_shared], return_inverse=True, return_counts=True)
    if not (is_tested := sizes >= MIN_ITEMS_PER_ANNOTATOR).any():
        return None
    win_rates, means, mean_squares = (
        (np.bincount(annotator_indices, values) / sizes)[is_tested]
        for values in (model_wins, win_differences, win_differences**2)
    )
    degrees_of_freedom = sizes[is_tested] - 1
    standard_errors = np.sqrt(np.maximum(mean_squares - means**2, _TIE_TOLERANCE**2) / degrees_of_freedom)
    p_values = stdtr(degrees_of_freedom, (means - epsilon) / standard_errors)
    is_rejected = false_discovery_control(p_values, method="by") <= _FALSE_DISCOVERY_RATE
    return AlternativeAnnotatorResult(len(p_values), float(is_rejected.mean()), float(win_rates.mean()))
