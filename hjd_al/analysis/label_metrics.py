"""Precision and recall of each label, which show the failures on a rare label that accuracy hides."""

import numpy as np

from hjd_al.questions import Question
from hjd_al.schemas import IntervalEstimate, LabelScores
from hjd_al.stats.metrics import build_proportion_interval
from hjd_al.util.arrays import Floats


def score_labels(question: Question, reference: Floats, estimate: Floats) -> dict[str, LabelScores]:
    """Compare the likeliest answers of `estimate` and `reference`, by label, with Clopper-Pearson 95% intervals.

    Both arrays have shape (n_subtasks, n_items, n_subtask_labels). An item on which the reference ties has no true
    answer, so it is omitted.
    """
    is_mode = reference == reference.max(-1, keepdims=True)
    is_scored = is_mode.sum(-1, keepdims=True) == 1
    is_actual = question.merge_subtasks(1.0 * (is_mode & is_scored))
    is_predicted = question.merge_subtasks(np.eye(estimate.shape[-1])[estimate.argmax(-1)] * is_scored)
    counts = np.stack([is_actual, is_predicted, is_actual * is_predicted]).sum(1).astype(int)
    return {
        label: LabelScores(
            items=item_count,
            predicted=predicted_count,
            correct=correct_count,
            precision=_estimate_rate(correct_count, predicted_count),
            recall=_estimate_rate(correct_count, item_count),
        )
        for label, (item_count, predicted_count, correct_count) in zip(question.labels, counts.T.tolist(), strict=True)
    }


def _estimate_rate(success_count: int, trial_count: int) -> IntervalEstimate | None:
    return build_proportion_interval(success_count / trial_count, 0, trial_count) if trial_count else None
