"""The result of `status`."""

from typing import Literal

from hjd_al.schemas.base import ResultModel
from hjd_al.schemas.guidelines import GuidelineChange
from hjd_al.schemas.update import UpdateSummary

NextAction = Literal["add", "first", "send", "wait", "cycle", "collect", "complete"]


class LLMSpend(ResultModel):
    """Token and cost totals over all stored replies of one LLM."""

    role: str
    model: str
    replies: int
    tokens_in: int
    tokens_out: int
    cost: float | None


class ReviewRates(ResultModel):
    """Counts of the annotators' reviews of generated explanations."""

    sent: int
    answered: int
    faithful: int
    support_their_label: int  # counted among the faithful explanations
    support_another_label: int


class IncludedCounts(ResultModel):
    """Counts that omit excluded annotators and withdrawn items."""

    votes: int
    items: int  # items that have votes
    annotators: int


class StudyProgress(ResultModel):
    """The progress of a paid study. `places` is its capacity, and `finished` counts the completed participants."""

    places: int
    finished: int
    failed_checks: int  # participants who failed at least one attention check
    items: int = 0  # for each participant
    places_filled: int = 0  # by finished submissions that were not returned, rejected or excluded
    working: int = 0
    withdrawn: int = 0  # people who withdrew, and whose votes are left out
    excluded: int = 0  # other people who are excluded or erased
    unknown_status: int = 0  # people whose votes count, who did not finish and may have returned the study
    blocked: bool = False  # places are free, but too few items are left for one participant


class ProjectStatus(ResultModel):
    """The state of a project, as `status` reports it.

    Attributes:
        counted: The counts without excluded annotators and withdrawn items.
        deleted_tasks: The number of tasks that were deleted on the backend while they still lacked votes.
        board: The kind of annotation backend.
        due: The next action. "add": add items. "first": start the first round. "send": push items that were selected
            but not sent. "wait": wait for votes. "cycle": update and start the next round. "collect": collect the
            outstanding votes, as no further round is possible. "complete": nothing is left to do.
        up_to_date: Whether the stored estimates reflect the current votes and settings.
        summary: The result of the latest update.
    """

    items: int
    votes: int  # all stored votes; `voted_items` and `annotators` are counted over these
    voted_items: int
    annotators: int
    counted: IncludedCounts
    guest_votes: int
    guest_votes_out: int = 0  # the part of `votes_out` that guests are to cast
    study: StudyProgress | None
    pool: int  # distinct texts that can still be selected
    round: int
    round_votes: int  # votes received for the newest round; `round_votes_wanted` adds the outstanding ones
    round_votes_wanted: int
    votes_out: int  # outstanding votes of all rounds: requested and not yet received
    budget: int | None
    budget_left: int | None
    is_target_reached: bool = False  # whether the expected error is at most `budget.target_error`
    reserved_votes: int = 0  # not yet requested, and needed for a mean of `round.votes` under adaptive allocation
    lacks_annotators: bool = False  # further votes are due, but no available annotator can cast one
    deferred_votes: int = 0  # the part of `votes_out` that a team smaller than `round.min_votes` cannot cast
    deleted_tasks: int
    cannot_judge: list[str]  # ids of the items that were retired because annotators skipped them
    withdrawn: int
    excluded_annotators: int
    active_annotators: int  # annotators who answered in the last two rounds
    stalled: list[str]  # ids of open items that no active annotator can answer
    overdue: list[str]  # ids of other items that have been open for over an hour
    review: ReviewRates | None
    target_label: str | None = None  # `selector.label`, if the "target-label" selector is in use
    board: str = "studio"
    link: str | None  # the labelling link, or the file of the newest open round
    due: NextAction
    up_to_date: bool
    spend: list[LLMSpend]
    guideline_changes: dict[str, list[GuidelineChange]] = {}  # by question, where "task" is the one in [task]
    summary: UpdateSummary | None
