"""Significance rules for a measured gain in log-loss."""

from typing import Literal

from hjd_al.schemas import HeldOutQuality, IntervalEstimate

_MIN_GAIN = 0.001  # a smaller gain may be significant, but is below the displayed precision
_MIN_DOUBLING_GAIN = 0.01
_MIN_ITEMS_TO_ADVISE = 30


def classify_gain(gain: IntervalEstimate) -> Literal["better", "worse", "unclear"]:
    if abs(gain.value) < _MIN_GAIN:
        return "unclear"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear"


def is_significant_loss(gain: IntervalEstimate) -> bool:
    """Return whether even the upper limit of `gain` is a loss above the displayed precision."""
    return gain.high < -_MIN_GAIN


def get_last_doubling_gain(quality: HeldOutQuality) -> IntervalEstimate | None:
    """Return the predictor's gain from the last doubling of the votes, or None with too few held-out items."""
    return quality.curve[-1].step if quality.curve and quality.items >= _MIN_ITEMS_TO_ADVISE else None


def should_collect_more_votes(doubling_gain: IntervalEstimate) -> bool | None:
    """Return whether `doubling_gain` justifies more votes, or None if its interval is inconclusive."""
    if doubling_gain.high < _MIN_DOUBLING_GAIN:
        return False
    return True if doubling_gain.low > 0 and doubling_gain.value >= _MIN_DOUBLING_GAIN else None
