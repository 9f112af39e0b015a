"""The result of `simulate`."""

from hjd_al.schemas.base import IntervalEstimate, ResultModel


class SimulatedPoint(ResultModel):
    """The scores after one simulated round, averaged over the trials."""

    votes: float
    kl: IntervalEstimate  # the predictor's KL on the test items
    accuracy: IntervalEstimate
    mjd_kl: IntervalEstimate | None  # on the voted items, from their votes that were not drawn; None if all were
    kl_over_random: IntervalEstimate | None  # relative KL difference from random, paired by trial; < 0 is better


class SelectorResult(ResultModel):
    """The simulated learning curve of one selector, compared with random selection."""

    curve: list[SimulatedPoint]
    mean_kl_over_random: IntervalEstimate | None  # `kl_over_random` for the mean of all rounds
    votes_to_match_random: float | None  # the vote count at which the mean curve first reaches random's final KL


class AllocationResult(ResultModel):
    """The scores at the end of the simulated campaigns with one vote allocation."""

    votes: float
    mjd_kl: IntervalEstimate  # from the recorded votes that no allocation could draw
    mjd_kl_over_uniform: IntervalEstimate | None  # relative difference, paired by trial; < 0 is better
    predictor_kl: IntervalEstimate


class SimulationResult(ResultModel):
    """The result of `simulate`."""

    trials: int
    rounds: int
    round_size: int
    pool_items: int
    test_items: int
    team: int | None  # the number of annotators who cast all the votes of a trial
    has_annotators: bool  # if false, each vote counts as a new annotator's
    selectors: dict[str, SelectorResult]
    allocations: dict[str, AllocationResult] = {}  # with `--allocations`, which leaves `selectors` empty
    reading: str = ""  # a note on how to interpret the scores for this kind of question
