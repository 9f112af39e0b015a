"""The result of `shares`."""

from hjd_al.schemas.base import IntervalEstimate, PopulationKind, ResultModel


class GroupPrevalence(ResultModel):
    """The estimated label shares of the pool for one group of annotators."""

    annotators: int
    votes: int
    shares: dict[str, IntervalEstimate] | None  # None if the group voted on too few items
    mean: IntervalEstimate | None = None  # the mean rating; None for other kinds of question


class PrevalenceReport(ResultModel):
    """The result of `shares`: how often each label would be chosen if the population voted on all items."""

    shares: dict[str, IntervalEstimate]
    from_votes_alone: dict[str, IntervalEstimate]  # the same estimate without the predictor
    mean: IntervalEstimate | None = None  # the mean rating; None for other kinds of question
    items: int  # the number of items that the shares refer to
    sampled_items: int
    votes: int
    annotators: int
    population: PopulationKind
    groups: dict[str, GroupPrevalence]
    notes: list[str]
