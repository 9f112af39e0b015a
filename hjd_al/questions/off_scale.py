"""Detect the labels of a rating question that are not points on its scale, such as "N/A"."""

import re
from collections.abc import Sequence

from hjd_al.task import normalize_name

_MIN_POINTS = 2
_NON_RESPONSE = re.compile(
    r"n ?[./]? ?a\.?|dk|(not |in|non-?)applicable|does(n'?t| not) apply|(i )?do(n'?t| not) know"
    r"|(i )?can(not|'?t| not) (tell|say|judge|rate|assess)|no (answer|opinion|response)|prefer not to (say|answer)"
    r"|unsure|not sure|unclear|unknown|skip|other"
)
# Words that extend a scale of numbers, as in "never, 1, 2" and "1, 2, more".
_QUANTITY = re.compile(r".*\d.*|none|never|zero|no|not at all|less|fewer|more|many|all|always")


def find_off_scale_labels(labels: Sequence[str], is_number: Sequence[bool]) -> set[str]:
    """Return the labels that are off the scale. `is_number` says for each label whether it is a number.

    Those are non-responses at either end of any scale or among numbers, and other words at one end of numbers.
    Words at both ends of numbers are anchors, as in "poor, 2, 3, 4, excellent".
    """
    normalized = {label: normalize_name(label).replace("\u2019", "'") for label in labels}
    numeric_labels = {label for label, is_numeric in zip(labels, is_number, strict=True) if is_numeric}
    points = [label for label in labels if not _NON_RESPONSE.fullmatch(normalized[label])]
    if len(points) < _MIN_POINTS:
        return set()
    if not numeric_labels.issuperset(points):  # between two words, as in "no, unsure, yes", it is the midpoint
        points = list(labels[labels.index(points[0]) : labels.index(points[-1]) + 1])
    word_labels = [
        label for label in points if label not in numeric_labels and not _QUANTITY.fullmatch(normalized[label])
    ]
    if len(numeric_labels) >= _MIN_POINTS and word_labels in (
        points[: len(word_labels)],
        points[len(points) - len(word_labels) :],
    ):
        points = [label for label in points if label not in word_labels]
    return set(labels) - set(points)
