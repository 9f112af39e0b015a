"""The number of items of each label, and the labels that have too few to learn from."""

from collections.abc import Collection, Iterable

import numpy as np

from hjd_al.questions import Question
from hjd_al.storage.results import ItemEstimate

_MIN_ITEMS = 30  # with fewer, a label can be missing by chance
_MAX_RARE_ITEMS = 50
_MAX_RARE_SHARE = 0.1
_MAX_RATIO_TO_UNIFORM = 1 / 3  # with many labels, each has a small share
# A label whose votes would fill this many items, and which is the likeliest on few of them, is a minority answer.
_MIN_MINORITY_SHARE_SUM = 3
_MAX_MINORITY_ITEM_RATIO = 0.1


def count_items_by_label(question: Question, estimates: Iterable[ItemEstimate]) -> dict[str, int]:
    """Count each item for its MJD's likeliest label or, in a "multi" question, for each label above one half."""
    labels = question.labels
    mjds = np.array([[estimate.mjd[label] for label in labels] for estimate in estimates if estimate.mjd])
    subtask_mjds = question.split_by_subtask(mjds.reshape(-1, len(labels)))
    indicators = question.merge_subtasks(np.eye(subtask_mjds.shape[-1])[subtask_mjds.argmax(-1)])
    return dict(zip(labels, indicators.sum(0).astype(int).tolist(), strict=True))


def find_rare_labels(question: Question, estimates: Collection[ItemEstimate]) -> list[str]:
    """Return the labels that are the likeliest on too few items, rarest first.

    An option's position and a side of a pair are not classes of items. Nor is a minority answer, such as "unsure",
    whose votes are spread over many items, so that a search would find no item of it.
    """
    if len(estimates) < _MIN_ITEMS or question.task.options:
        return []
    items_by_label = count_items_by_label(question, estimates)
    max_share = min(_MAX_RARE_SHARE, _MAX_RATIO_TO_UNIFORM / len(question.subtasks[0].labels))
    threshold = min(_MAX_RARE_ITEMS, max_share * len(estimates))

    def is_minority_answer(label: str) -> bool:
        # One vote rarely makes a rare label the likeliest, so only items with several are evidence.
        share_sum = sum(estimate.mjd[label] for estimate in estimates if estimate.mjd and estimate.vote_count > 1)
        return share_sum >= _MIN_MINORITY_SHARE_SUM and items_by_label[label] <= _MAX_MINORITY_ITEM_RATIO * share_sum

    labels = [label for label in question.labels if question.swap_label(label) == label]
    rare_labels = (label for label in labels if items_by_label[label] < threshold and not is_minority_answer(label))
    return sorted(rare_labels, key=items_by_label.__getitem__)
