"""Matplotlib charts for the report and for simulations. No meaning is conveyed by colour alone."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hjd_al.schemas import CalibrationBin, IntervalEstimate, LearningCurvePoint, SimulationResult

# Okabe and Ito's palette, which colour-blind readers can tell apart.
VOTES_COLOR, ESTIMATE_COLOR, MODEL_COLOR, GUIDE_COLOR = "#0072B2", "#009E73", "#D55E00", "#6b7280"
_SERIES_STYLES = [
    ("#000000", "o"),
    (VOTES_COLOR, "s"),
    (MODEL_COLOR, "^"),
    (ESTIMATE_COLOR, "D"),
    ("#CC79A7", "v"),
    ("#E69F00", "P"),
]
_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "hjd-al",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GUIDE_COLOR,
    "legend.frameon": False,
}


def plot_learning_curve(points: Sequence[LearningCurvePoint]) -> str:
    """Return an SVG of the predictor's held-out log-loss reduction by the number of training votes."""
    with _create_axes(4.8, 2.8) as axes:
        _plot_with_interval(axes, [point.votes for point in points], [point.gain for point in points], MODEL_COLOR, "o")
        axes.axhline(0, color=GUIDE_COLOR, linewidth=0.8, linestyle="--")
        axes.set(xlabel="votes learnt from", ylabel="log-loss saved over the label shares", xlim=(0, None))
        return _render_svg(axes)


def plot_calibration(series: Mapping[str, Sequence[CalibrationBin]]) -> str:
    """Return an SVG reliability diagram. `series` has two entries: the bins of the MJDs, then the predictor's."""
    with _create_axes(4.8, 2.8) as axes:
        axes.plot([0, 1], [0, 1], color=GUIDE_COLOR, linewidth=0.8, linestyle="--")
        for (name, bins), (color, marker) in zip(
            series.items(), [(ESTIMATE_COLOR, "o"), (MODEL_COLOR, "^")], strict=True
        ):
            if len(bins) > 1:
                _plot_with_interval(axes, [b.predicted for b in bins], [b.observed for b in bins], color, marker, name)
        axes.set(xlabel="estimated share", ylabel="share of votes", xlim=(0, 1), ylim=(0, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left")
        return _render_svg(axes)


def plot_model_gains(gains_by_name: Mapping[str, IntervalEstimate]) -> str:
    """Return an SVG of each log-loss reduction with its 95% interval."""
    with _create_axes(4.8, 0.8 + 0.36 * len(gains_by_name)) as axes:
        values, low, high = np.array([(gain.value, gain.low, gain.high) for gain in gains_by_name.values()]).T
        axes.errorbar(
            values,
            range(len(gains_by_name)),
            xerr=[values - low, high - values],
            fmt="o",
            color=ESTIMATE_COLOR,
            capsize=3,
        )
        axes.axvline(0, color=GUIDE_COLOR, linewidth=0.8, linestyle="--")
        axes.set_yticks(range(len(gains_by_name)), list(gains_by_name))
        axes.set(xlabel="log-loss saved on left-out votes", ylim=(len(gains_by_name) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        return _render_svg(axes)


def save_selector_curves(result: SimulationResult, path: Path) -> None:
    with rc_context(_RC_PARAMS):
        figure = Figure((10, 3.8), layout="constrained")
        kl_axes, difference_axes = figure.subplots(1, 2)
        for (name, selector), (color, marker) in zip(result.selectors.items(), cycle(_SERIES_STYLES)):
            votes = [point.votes for point in selector.curve]
            kl_axes.plot(votes, [point.kl.value for point in selector.curve], color=color, marker=marker, label=name)
            if differences := [point.kl_over_random for point in selector.curve if point.kl_over_random]:
                _plot_with_interval(difference_axes, votes, differences, color, marker)
        kl_axes.set(xlabel="votes spent", ylabel="the predictor's KL from the crowd")
        kl_axes.legend()
        difference_axes.axhline(0, color="black", linewidth=0.8)
        difference_axes.set(xlabel="votes spent", ylabel="KL against random, with 95% intervals")
        difference_axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.savefig(path, dpi=150)


def _plot_with_interval(
    axes: Any, x: Sequence[float], y: Sequence[IntervalEstimate], color: str, marker: str, name: str = ""
) -> None:
    axes.fill_between(
        x, [estimate.low for estimate in y], [estimate.high for estimate in y], color=color, alpha=0.15, linewidth=0
    )
    axes.plot(x, [estimate.value for estimate in y], color=color, marker=marker, markersize=4, label=name)


@contextmanager
def _create_axes(width: float, height: float) -> Iterator[Any]:
    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        # Matplotlib's font is used only for layout, so a missing glyph is harmless.
        warnings.filterwarnings("ignore", "Glyph|.*currently does not support")
        yield Figure((width, height), layout="constrained").subplots()


def _render_svg(axes: Any) -> str:
    """Return the figure as inline SVG, without the XML prologue and without the font, which the page sets."""
    axes.figure.savefig(
        buffer := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    svg = buffer.getvalue()
    return re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
