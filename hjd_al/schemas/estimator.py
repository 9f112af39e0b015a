"""The estimator's part of an update's summary: its cross-validation, its precision and the team's error."""

from hjd_al.schemas.base import CalibrationBin, IntervalEstimate, ResultModel


class MethodScores(ResultModel):
    """The scores of one estimation method at predicting a left-out vote."""

    name: str
    log_loss: float | None  # None for raw votes, which assign probability 0 to some left-out votes
    brier: float
    log_loss_gain: IntervalEstimate | None  # reduction relative to smoothed votes, paired by item
    brier_gain: IntervalEstimate


class CrossValidation(ResultModel):
    """Cross-validation of the calibrated estimator on the project's own votes.

    Attributes:
        items: The number of items scored.
        worth: The equivalent vote count: how many smoothed votes per item, each by a new annotator, would be as
            accurate as the MJDs.
        worth_range: `worth` with its interval.
    """

    items: int
    votes_per_item: float  # without items that have far more votes than the median
    methods: list[MethodScores]
    models_gain: IntervalEstimate  # log-loss reduction relative to the same estimator without any model
    model_gains: dict[str, IntervalEstimate] = {}  # by model: relative to the estimator without that model
    calibration: list[CalibrationBin] = []
    explanations_gain: IntervalEstimate | None  # relative to the same estimator without explanations
    worth: float | None = None  # None if the dispersion is assumed instead of fitted
    worth_range: IntervalEstimate | None = None


class GuestRecommendation(ResultModel):
    """The recommended guests: `people` annotators from outside the team, who cast `votes_each` votes each."""

    people: int
    votes_each: int
    error_cut: float  # the fraction of the expected KL that their votes would remove


class TeamSamplingError(ResultModel):
    """The error from collecting votes from a small team instead of a new annotator for each vote."""

    people: int
    kl: float  # the team's contribution to the expected KL from a large crowd
    error_share: float  # `kl` as a fraction of the total expected KL
    guests: GuestRecommendation | None  # None if guests would not reduce the error enough
    person_kl: float  # KL between the crowd and one annotator, due to that annotator's effect
    half_known_after: float  # the vote count at which an annotator's estimated effect is shrunk by half
    level_people: float = 0.0  # the number of annotators that the judge's level counts as
    people_by_votes: dict[int, int] = {}  # the number of annotators, by their votes on training items


class VoteComparison(ResultModel):
    """The expected error after the same `votes` by the team or by guests, on items that have votes."""

    votes: int
    guests: int
    new_members: int  # that the team needs to cast them, since nobody votes twice on an item
    error: float  # without these votes; like `MJDPrecision.error`, it is a fraction
    team_error: float
    guest_error: float
    guest_vote_worth: float | None  # the guests' error reduction over the team's; None if the team's is 0


class LevelShares(ResultModel):
    """One label's mean share over the training items."""

    votes: float  # in the MJDs without the level
    sources: float  # at the level of the judges and added scores
    estimate: float  # in the MJDs


class JudgeLevel(ResultModel):
    """How the overall label shares of the judges and added scores inform the crowd's."""

    sources: list[str]  # empty if none qualifies
    shares: dict[str, LevelShares]  # by label, for the labels that have a source
    p_value: float | None  # of the difference between the votes' and the sources' shares
    differs: bool  # whether that difference is more than chance


class TeamCoverage(ResultModel):
    """How completely the team's label distribution is observed, under `population = "team"`."""

    members: int
    missing_votes: int  # (member, text) pairs without a vote, over the texts that have votes
    error_by_votes: dict[int, float]  # by votes per item: the forecast error of the likeliest label's share


class MJDPrecision(ResultModel):
    """The precision of the MJDs under the fitted model, averaged over the items with votes.

    `error` and `interval_width` refer to each item's most probable label.
    """

    error: float  # expected absolute difference between the estimated share and the crowd's
    interval_width: float
    mean_interval_width: float | None  # interval width of the mean rating, in scale units; None for other kinds
