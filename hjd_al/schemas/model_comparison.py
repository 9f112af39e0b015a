"""The result of `compare-models`."""

from hjd_al.schemas.base import IntervalEstimate, ResultModel

PREDICTOR_NAME = "predictor"  # among the compared models, and among a prediction's sources


class ModelScores(ResultModel):
    """One model's own scores on the votes of the `items` that it scored. Each item has the same weight.

    Attributes:
        accuracy: The share of votes for the model's most probable label.
        gives_plain_labels: Whether all its probabilities are 0 or 1. `log_loss` then depends on their floor of 0.0001.
        against_label_shares: By the name of each of the four scores, the model's minus that of the overall label
            shares, paired by item.
        against_best: The same, relative to the first model of the comparison. None for that model.
        worth: How many smoothed votes per item have the squared error of the calibrated model.
        passes: The verdict of the alternative annotator test. None, like its two rates, if nobody could be tested.
    """

    items: int
    log_loss: float
    accuracy: float
    calibrated_log_loss: float
    calibrated_accuracy: float
    gives_plain_labels: bool
    against_label_shares: dict[str, IntervalEstimate]
    against_best: dict[str, IntervalEstimate] | None = None
    worth: IntervalEstimate | None = None
    tested_annotators: int = 0
    winning_rate: float | None = None
    advantage_probability: float | None = None
    passes: bool | None = None


class ReferenceScores(ResultModel):
    """The scores of a reference that uses no model."""

    items: int
    log_loss: float
    accuracy: float


class ModelComparison(ResultModel):
    """The result of `compare-models`. `other_votes` and `ceiling` are None unless items have several votes."""

    models: dict[str, ModelScores]  # by name, with the best after calibration first
    items: int
    votes: int
    epsilon: float
    label_shares: ReferenceScores
    other_votes: ReferenceScores | None  # each vote is predicted from its item's other votes, smoothed
    ceiling: ReferenceScores | None  # the estimated scores of each item's true distribution
    notes: list[str] = []
