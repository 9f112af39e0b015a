"""Evaluate the predictor on the votes of held-out items, and compute its learning curve.

Counts and predictions have shape (n_subtasks, n_items, n_labels), and `train_mask` has shape (n_items,).
"""

import numpy as np

from hjd_al.predictors.ridge_head import fit_vote_heads, predict_subtasks
from hjd_al.questions import Question
from hjd_al.schemas import HeldOutQuality, JudgeLevel, LearningCurvePoint
from hjd_al.stats.metrics import compute_calibration_bins, compute_cross_entropy, estimate_mean
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import compute_label_shares
from hjd_al.util.arrays import Floats, Ints, Mask

MIN_HELD_OUT_ITEMS = 10
_CURVE_POINTS = 5
_MIN_CURVE_ITEMS = 10


def build_level_shares(question: Question, level: JudgeLevel | None) -> Floats:
    """Return the MJDs' mean label shares, shape (n_subtasks, 1, n_labels). NaN for a subtask that used no level."""
    estimates = {label: shares.estimate for label, shares in level.shares.items()} if level else {}
    return question.split_by_subtask(np.array([[estimates.get(label, np.nan) for label in question.labels]]))


def evaluate_on_held_out(
    predictions: Floats, counts: Ints, train_mask: Mask, level_shares: Floats | float = np.nan
) -> HeldOutQuality:
    """Compare the log-loss of `predictions` for the held-out items with that of the overall label shares.

    The annotators' votes cannot test the crowd's offset from them, so the baseline has it too: `level_shares` replaces
    the training votes' shares, except where it is NaN.
    """
    held_out_counts = counts[:, ~train_mask]
    loss = _compute_log_loss(held_out_counts, predictions)
    baseline_loss = _compute_baseline_loss(counts, train_mask, level_shares)
    has_votes = held_out_counts.any(-1)
    return HeldOutQuality(
        items=len(loss),
        log_loss=float(loss.mean()),
        baseline_log_loss=float(baseline_loss.mean()),
        gain=estimate_mean(baseline_loss - loss) if len(loss) >= MIN_HELD_OUT_ITEMS else None,
        calibration=compute_calibration_bins(predictions[has_votes], normalize_rows(held_out_counts[has_votes])),
    )


def compute_learning_curve(
    features: Floats, counts: Ints, text_hashes: Ints, train_mask: Mask, order: Ints, *, by_option: bool
) -> list[LearningCurvePoint]:
    """Evaluate heads fitted to all training items, to the first half of them in `order`, the first quarter, and so on.

    The heads are fitted to smoothed votes: an MJD depends on other items' votes, which would flatten the curve.
    """
    if (~train_mask).sum() < MIN_HELD_OUT_ITEMS:
        return []
    train_indices = order[train_mask[order]]
    baseline_loss = _compute_baseline_loss(counts, train_mask)
    points = []
    previous_loss = None
    for halvings in reversed(range(_CURVE_POINTS)):
        if len(rows := train_indices[: len(train_indices) >> halvings]) < _MIN_CURVE_ITEMS:
            continue
        heads = fit_vote_heads(features[rows], counts[:, rows], text_hashes[rows], by_option=by_option)
        loss = _compute_log_loss(counts[:, ~train_mask], predict_subtasks(heads, features[~train_mask]))
        points.append(
            LearningCurvePoint(
                votes=int(counts[:, rows].sum((1, 2)).max()),
                log_loss=float(loss.mean()),
                gain=estimate_mean(baseline_loss - loss),
                step=None if previous_loss is None else estimate_mean(previous_loss - loss),
            )
        )
        previous_loss = loss
    return points


def _compute_baseline_loss(counts: Ints, train_mask: Mask, level_shares: Floats | float = np.nan) -> Floats:
    shares = np.array([compute_label_shares(subtask_counts[train_mask])[None] for subtask_counts in counts])
    return _compute_log_loss(counts[:, ~train_mask], np.where(np.isnan(level_shares), shares, level_shares))


def _compute_log_loss(counts: Ints, predictions: Floats) -> Floats:
    """Return each item's log-loss, of shape (n_items,), averaged over the subtasks on which it has votes."""
    vote_shares = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
    return np.asarray(sum(map(compute_cross_entropy, vote_shares, predictions, strict=True)) / counts.any(-1).sum(0))
