"""The rating question, whose answer is one point on an ordinal scale."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from math import nan

import numpy as np

from hjd_al.questions.choice import Question
from hjd_al.questions.off_scale import find_off_scale_labels
from hjd_al.schemas import IntervalEstimate
from hjd_al.util.arrays import Floats, Ints, Mask
lazy from hjd_al.stats.agreement import compute_krippendorff_alpha
lazy from hjd_al.stats.metrics import compute_wasserstein_distance
lazy from hjd_al.stats.off_scale import get_scale_smoother
lazy from hjd_al.stats.posterior import normalize_rows
lazy from hjd_al.stats.smoothing import DirichletSmoother

_NUMBER = re.compile(r"[-+]?\d{1,9}(\.\d{1,9})?")
_MIN_POINTS_TO_INFER_SCALE = 4  # fewer numbers are often class codes, such as 0 and 1


class RatingQuestion(Question):
    alpha_kind = "ordinal"
    disagreement_description = "the expected distance on the scale between the ratings of two people from the crowd"
    extra_export_keys = ("mean", "mean_interval")
    control_style = "scale"

    def find_settings_error(self) -> str | None:
        if self.task.options or self.task.preset:
            return "a rating has the same labels on every item: remove options and preset"
        if not _is_strictly_monotonic(_parse_numbers(self.labels)):
            return f"a rating's labels must be in the order of their numbers, but they are {list(self.labels)}"
        return None

    @property
    def scale(self) -> tuple[float, ...]:
        """The value of each label. Non-numeric labels are numbered from 1, and an off-scale label has NaN."""
        numbers = _parse_numbers(self._scale_labels)
        values = (
            numbers
            if numbers and _is_strictly_monotonic(numbers)
            else map(float, range(1, len(self._scale_labels) + 1))
        )
        value_by_label = dict(zip(self._scale_labels, values, strict=True))
        return tuple(value_by_label.get(label, nan) for label in self.labels)

    @cached_property
    def _scale_labels(self) -> list[str]:
        """The labels that are on the scale."""
        off_scale = find_off_scale_labels(self.labels, [bool(_parse_numbers([label])) for label in self.labels])
        return [label for label in self.labels if label not in off_scale]

    @property
    def _is_on_scale(self) -> Mask:
        return np.asarray(np.isfinite(self.scale))

    def find_label_by_value(self, spelling: str) -> str | None:
        label_by_value = dict(zip(_parse_numbers(self._scale_labels), self._scale_labels, strict=False))
        return next((label_by_value[number] for number in _parse_numbers([spelling]) if number in label_by_value), None)

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        return "means", "strips"

    def compute_disagreement(self, probabilities: Floats) -> Floats:
        """Return each item's expected absolute difference between two on-scale ratings, or 0 if it has none.

        `probabilities` has shape (n_items, n_labels), and the result has shape (n_items,).
        """
        scale = np.array(self.scale)[self._is_on_scale]
        probabilities = probabilities[:, self._is_on_scale]
        totals = np.where(probabilities.any(1), probabilities.sum(1), 1)
        return np.asarray((probabilities @ np.abs(np.subtract.outer(scale, scale)) * probabilities).sum(1) / totals**2)

    def compute_alpha(self, counts: Ints) -> IntervalEstimate | None:
        """Return the ordinal Krippendorff's alpha. An off-scale vote counts as a missing value."""
        return compute_krippendorff_alpha(counts[:, self._is_on_scale], ordinal=True)

    @property
    def smoother_class(self) -> type[DirichletSmoother]:
        return get_scale_smoother(self._is_on_scale)

    def compute_extra_metrics(self, reference: Floats, estimate: Floats) -> dict[str, Floats]:
        """Return the Wasserstein distance and the absolute error of the mean, for each item with on-scale reference
        votes.

        `reference` and `estimate` have shape (n_items, n_labels). If there is an off-scale label and fewer than two
        such items, the result is empty.
        """
        is_on_scale = self._is_on_scale
        scale = np.array(self.scale)[is_on_scale]
        is_rated = reference[:, is_on_scale].any(1)
        if not is_on_scale.all():
            if is_rated.sum() < 2:
                return {}
            reference, estimate = (probabilities[is_rated][:, is_on_scale] for probabilities in (reference, estimate))
            # An item's raw votes may all be off the scale. Use the mean over the items in that case.
            estimate = np.where(estimate.any(1, keepdims=True), estimate, estimate.mean(0) + 1e-12)
            reference = normalize_rows(reference)
            estimate = normalize_rows(estimate)
        return {
            "wasserstein": compute_wasserstein_distance(reference, estimate, scale),
            "mean_error": np.abs((reference - estimate) @ scale),
        }


def is_numeric_scale(labels: Sequence[str]) -> bool:
    """Return whether `labels` are distinct numbers, and enough of them to be assumed to form a rating scale."""
    return len(labels) >= _MIN_POINTS_TO_INFER_SCALE and len(set(_parse_numbers(labels))) == len(labels)


def sort_numeric_labels(labels: Sequence[str]) -> list[str]:
    """Sort numeric labels in ascending order, unless they are already in descending order."""
    numbers = _parse_numbers(labels)
    return (
        list(labels)
        if _is_strictly_monotonic(numbers)
        else [label for _, label in sorted(zip(numbers, labels, strict=True))]
    )


def _parse_numbers(labels: Sequence[str]) -> tuple[float, ...]:
    """Return the numeric value of each label, or an empty tuple if any label is not a number."""
    texts = [label.strip().replace("\u2212", "-") for label in labels]
    return tuple(map(float, texts)) if all(map(_NUMBER.fullmatch, texts)) else ()


def _is_strictly_monotonic(numbers: Sequence[float]) -> bool:
    return all(a < b for a, b in pairwise(numbers)) or all(a > b for a, b in pairwise(numbers))
