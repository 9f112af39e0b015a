"""The value types that the results of several commands share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

PopulationKind = Literal["crowd", "team", "weighted"]
SMOOTHED_VOTES = "smoothed votes"  # the name of the baseline method, to which gains are relative


class ResultModel(BaseModel):
    """The base class of all results. Its validator is built on first use, since a command uses few of them."""

    model_config = ConfigDict(defer_build=True)


class IntervalEstimate(ResultModel):
    """A point estimate with the bounds of its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def margin_ratio(self) -> float:
        """The distance from 0, in half-widths of the interval."""
        return 2 * abs(self.value) / max(self.high - self.low, 1e-9)


class CalibrationBin(ResultModel):
    """One bin of a reliability diagram: a predicted label probability and the observed share of votes."""

    predicted: float
    observed: IntervalEstimate
