"""The result of `plan`."""

from hjd_al.schemas.base import ResultModel
from hjd_al.schemas.estimator import VoteComparison
from hjd_al.schemas.update import VoteSources


class VoteAllocation(ResultModel):
    """One allocation of a vote budget to items and annotators, with its forecast error and cost."""

    items: int  # includes the items that already have votes
    new_items: int
    votes_per_item: float  # the vote count that every item is brought up to
    votes: int  # the votes that this allocation spends
    top_up_votes: int  # the part of `votes` on items that already have votes
    people: int  # the annotators who cast the votes, excluding guests
    guests: int  # the number of guests, who cast 10 of the votes each
    mjd_kl: float  # forecast KL between the MJDs and a crowd of 100
    team_kl: float  # the part of `mjd_kl` that is due to the small number of annotators
    error: float  # forecast of `MJDPrecision.error`
    predictor_worth: float  # effective training set size, in items with one vote each
    annotator_hours: float
    vote_cost: float | None
    llm_minutes: float
    llm_cost: float | None


class BudgetOptions(ResultModel):
    """Three allocations that differ only in their last votes: more annotators, more votes per item, or more items."""

    votes: int  # the number of votes in which the allocations differ
    more_people: VoteAllocation | None  # None if the MJDs target only the team, or ignore who voted
    more_votes: VoteAllocation
    more_items: VoteAllocation | None  # None if the pool is exhausted
    guests_pay: bool  # true if the team's size causes enough of the error to justify guests
    comparison: VoteComparison | None = None  # of `more_votes` and `more_people`


class TargetPlan(ResultModel):
    """The fewest further votes that are forecast to bring `items` items to `budget.target_error`."""

    error: float  # the target, as a fraction
    items: int
    lowest_error: float  # at the most votes per item that are forecast, without guests
    without_guests: VoteAllocation | None  # None if no forecast reaches the target
    with_guests: VoteAllocation | None  # None unless guests save votes


class BudgetPlan(ResultModel):
    """The result of `plan`: ways to spend a budget of `votes`.

    Attributes:
        assumed: A description of each default that was used for lack of a measurement.
        choices: The allocations that were compared.
        for_data_set: The recommended allocation for a data set of the requested size, if there is one.
        for_predictor: The recommended allocation for the best predictor.
        purchases: The alternative uses of the last votes.
    """

    votes: int
    voted_items: int  # includes the items whose votes are outstanding
    pilot_items: int  # the voted items that the forecasts are based on
    pool: int  # the items that are left to vote on
    people: int  # the number of annotators in the team
    seconds_per_vote: float
    assumed: list[str]
    choices: list[VoteAllocation]
    for_data_set: VoteAllocation | None
    for_predictor: VoteAllocation
    purchases: BudgetOptions | None  # None if the budget is too small for one guest
    target: TargetPlan | None = None  # set if `budget.target_error` is
    vote_sources: VoteSources = VoteSources()
    team_size: int | None = None  # under `population = "team"`: the upper limit of votes per item
