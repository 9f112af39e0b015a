"""The predictor's part of an update's summary, and the result of `export-model`."""

from typing import Literal

from hjd_al.schemas.base import CalibrationBin, IntervalEstimate, ResultModel
from hjd_al.schemas.estimator import MJDPrecision

PredictionBasis = Literal["text", "scores", "judge"]  # the text alone, or also the added scores, or also the judges


class LearningCurvePoint(ResultModel):
    """The held-out scores of a head that was trained on only the first `votes` votes."""

    votes: int
    log_loss: float
    gain: IntervalEstimate  # log-loss reduction relative to the overall label shares
    step: IntervalEstimate | None  # log-loss reduction relative to the previous point, with half the items


class DoublingGain(ResultModel):
    """The log-loss reduction of a head from twice the items, by cross-validation on `items` training items."""

    items: int
    gain: IntervalEstimate


class HeldOutQuality(ResultModel):
    """The predictor's scores on the votes of held-out items. `curve` is the learning curve."""

    items: int
    log_loss: float
    baseline_log_loss: float  # log-loss of predicting the overall label shares
    gain: IntervalEstimate | None  # log-loss reduction relative to the baseline; None with too few items
    calibration: list[CalibrationBin] = []
    curve: list[LearningCurvePoint] = []


class PredictionPrecision(MJDPrecision):
    """The precision of the predictions for items without votes that `sources` scored.

    `held_out` scores them on the held-out items. For the basis "text", that is `UpdateSummary.held_out` instead.
    """

    basis: PredictionBasis
    sources: list[str]
    held_out: HeldOutQuality | None = None


class ModelExportResult(ResultModel):
    """The result of `export-model`. Every figure is measured on the written files.

    The differences are those from the project's own probabilities, on `compared_items` items.
    """

    path: str
    predictor: str
    base_model: str
    library: Literal["sentence-transformers", "transformers"]
    held_out: HeldOutQuality | None
    compared_items: int
    mean_difference: float
    max_difference: float
