"""Messages for the terminal, the report and the data set card. This module formats numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from hjd_al.schemas import IntervalEstimate

_MAX_LISTED_IDS = 5


class CaptionedTable(NamedTuple):
    caption: str
    rows: list[list[str]]  # the first is the header
    legend: str = ""


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_annotator_count(number: int) -> str:
    return "1 person" if number == 1 else f"{number:,} people"


def format_estimate(estimate: IntervalEstimate, sign: str = "") -> str:
    return f"{estimate.value:{sign}z.3f} ({estimate.low:z.3f} to {estimate.high:z.3f})"


def format_percent_estimate(estimate: IntervalEstimate | None, digits: str = ".0") -> str:
    return f"{estimate.value:{digits}%} ({estimate.low:{digits}%} to {estimate.high:{digits}%})" if estimate else "-"


def format_percentage_points(difference: float) -> str:
    """Format a `difference` of two shares as percentage points, without a unit."""
    return f"{100 * difference:.1f}"


def format_cost(cost: float) -> str:
    """Format `cost` with two decimals, or with two significant digits if it is small."""
    decimals = next((digits for digits in range(2, 9) if cost >= 10 ** (1 - digits)), 2)
    return f"{cost:,.{decimals}f}"


def describe_gain(metric_name: str, gain: IntervalEstimate) -> str:
    """Describe a positive `gain` as lowering `metric_name`, and a negative one as raising it."""
    if round(gain.value, 3) >= 0:
        return f"lowers {metric_name} by {format_estimate(gain)}"
    return (
        f"raises {metric_name} by "
        f"{format_estimate(IntervalEstimate(value=-gain.value, low=-gain.high, high=-gain.low))}"
    )


def format_id_list(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_MAX_LISTED_IDS]) + (", …" if len(ids) > _MAX_LISTED_IDS else "")
