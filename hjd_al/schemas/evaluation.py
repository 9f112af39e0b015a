"""The result of `evaluate`."""

from hjd_al.schemas.base import IntervalEstimate, ResultModel


class LabelScores(ResultModel):
    """How well an estimate's likeliest answer finds one label, on the items where the reference crowd has no tie."""

    items: int  # on which it is the crowd's most common answer
    predicted: int  # on which it is the estimate's likeliest answer
    correct: int  # on which it is both
    precision: IntervalEstimate | None  # None if `predicted` is 0
    recall: IntervalEstimate | None  # None if `items` is 0


class PredictorEvaluation(ResultModel):
    """The predictor's scores on the items of a reference crowd that have no votes in the project."""

    items: int
    methods: dict[str, dict[str, IntervalEstimate]]  # by method, then by metric
    accuracy: IntervalEstimate
    kl_gain: IntervalEstimate  # KL reduction relative to the overall label shares, paired by item
    coverage: float | None = None  # of the 90% intervals
    items_by_source: dict[str, int] = {}  # how many of the items each source scored
    labels: dict[str, LabelScores] = {}


class EvaluationResult(ResultModel):
    """The result of `evaluate`: scores against a reference crowd.

    The fields up to `coverage` describe the MJDs. They are empty if no reference item has votes in the project.

    Attributes:
        worth: The equivalent vote count: how many smoothed votes per item, drawn from the reference crowd, would be as
            accurate as the MJDs.
    """

    items: int
    votes_per_item: float
    methods: dict[str, dict[str, IntervalEstimate]]  # by method, then by metric
    kl_gain: IntervalEstimate | None  # KL reduction of the MJD relative to smoothed votes, paired by item
    worth: float | None
    coverage: float | None  # fraction of item-label pairs whose reference share lies in the interval
    labels: dict[str, LabelScores] = {}  # of the MJDs
    predictor: PredictorEvaluation | None = None
    own_votes: int = 0  # reference votes omitted because the project has that annotator's vote on the item
    unscored: int = 0  # reference items that could not be scored
    reading: str = ""  # a note on how to interpret the scores for this kind of question
