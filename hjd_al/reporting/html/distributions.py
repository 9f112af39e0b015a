"""Geometry of the plots of label distributions. The browser draws them, so that labels wrap in any script."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hjd_al.reporting.question_results import QuestionResults
from hjd_al.stats.ordinal_basis import compute_mean_rating
from hjd_al.util.arrays import Floats

MIN_PLOTTED_ITEMS = 10
MAX_STRIPS = 20
_TRIANGLE_CORNERS = np.array([[0, 87], [50, 0], [100, 87]])
_MAX_RADIUS = 7.0
_MIN_RADIUS = 1.3


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    item_count: int


@dataclass
class DistributionPlot:
    """The data of each plot kind that the question uses. All are empty below `MIN_PLOTTED_ITEMS` items."""

    items: int
    bars: dict[str, int] = field(default_factory=dict)  # item count by bin centre
    bar_axis_label: str = ""
    triangle: list[Dot] = field(default_factory=list)
    strips: dict[str, list[Dot]] = field(default_factory=dict)  # by label


def build_distribution_plot(results: QuestionResults, probabilities: Floats) -> DistributionPlot:
    """Build the plots of `probabilities`, of shape (n_items, n_labels). Rows with NaN are omitted."""
    question = results.question
    probabilities = probabilities[np.isfinite(probabilities).all(1)]
    plot = DistributionPlot(len(probabilities))
    if len(probabilities) < MIN_PLOTTED_ITEMS:
        return plot
    if "histogram" in question.plot_kinds:
        plot.bar_axis_label = f"Percent who choose “{question.labels[0]}”"
        plot.bars = _compute_histogram(100 * probabilities[:, 0], np.linspace(0, 100, 11))
    if "means" in question.plot_kinds and (scale := question.scale):
        plot.bar_axis_label = "Mean rating"
        means = compute_mean_rating(probabilities, np.array(scale))
        scale_values = np.array(scale)[np.isfinite(scale)]
        bin_centers = np.linspace(scale_values.min(), scale_values.max(), min(11, 2 * len(scale_values) - 1))
        plot.bars = _compute_histogram(means[np.isfinite(means)], bin_centers)
    if "triangle" in question.plot_kinds:
        plot.triangle = _aggregate_dots(probabilities @ _TRIANGLE_CORNERS)
    if "strips" in question.plot_kinds:
        plot.strips = _build_strips(results, probabilities)
    return plot


def _compute_histogram(values: Floats, bin_centers: Floats) -> dict[str, int]:
    """Count `values` in bins centred on round numbers, since a share such as 3 of 10 would otherwise lie on an edge."""
    edges = (bin_centers[1:] + bin_centers[:-1]) / 2
    counts = np.bincount(np.digitize(values.round(9), edges.round(9)), minlength=len(bin_centers))
    return {f"{center:z.4g}": count for center, count in zip(bin_centers.tolist(), counts.tolist(), strict=True)}


def _build_strips(results: QuestionResults, probabilities: Floats) -> dict[str, list[Dot]]:
    """Return the dots of each label: all labels of a scale in order, and otherwise the most frequent ones."""
    labels = results.task.labels
    most_frequent = np.argsort(-results.counts.sum(0), kind="stable")[:MAX_STRIPS].tolist()
    percentages = np.rint(probabilities * 20) * 5
    return {
        labels[label_index]: _aggregate_dots(
            np.column_stack([percentages[:, label_index], np.zeros(len(probabilities))]),
            reference_count=len(probabilities),
        )
        for label_index in (range(len(labels)) if results.question.scale else most_frequent)
    }


def _aggregate_dots(coordinates: Floats, reference_count: int | None = None) -> list[Dot]:
    """Merge items with equal rounded `coordinates`, of shape (n_items, 2), into dots.

    A dot's area is proportional to its item count, and `reference_count` items give `_MAX_RADIUS`.
    """
    unique_coordinates, item_counts = np.unique(np.rint(coordinates), axis=0, return_counts=True)
    radii = np.clip(
        _MAX_RADIUS * np.sqrt(item_counts / (reference_count or max(30, int(item_counts.max())))), _MIN_RADIUS, None
    )
    rows = zip(unique_coordinates.tolist(), radii.round(1).tolist(), item_counts.tolist(), strict=True)
    return [Dot(x, y, radius, item_count) for (x, y), radius, item_count in rows]
