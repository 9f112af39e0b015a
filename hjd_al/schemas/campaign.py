"""The results of the commands that request votes."""

from hjd_al.schemas.base import ResultModel
from hjd_al.schemas.status import ProjectStatus, ReviewRates
from hjd_al.schemas.update import LLMUsage


class RoundReport(ResultModel):
    """The result of `round`. With `dry_run`, it describes what the round would do.

    Attributes:
        reopened: The number of items that were offered again because they lacked valid votes.
        forecast: The expected LLM usage of the update and of the selection, in a dry run.
        held_out: How many of the `sent` items are held out.
        top_ups: The number of earlier items for which further votes were requested.
        top_up_votes: The number of those votes.
    """

    dry_run: bool = False
    pulled: dict[str, int] = {}  # new or changed responses, by kind
    corrected: int = 0  # pulled votes that changed an earlier vote
    reopened: int = 0
    notes: list[str] = []
    updated: bool = False
    forecast: list[LLMUsage] = []
    sent: int = 0
    held_out: int = 0
    top_ups: int = 0
    top_up_votes: int = 0
    seconds: dict[str, float] = {}
    status: ProjectStatus

    @property
    def has_requests(self) -> bool:
        """Whether the round requested votes, on new items or on earlier ones."""
        return bool(self.sent or self.top_ups)


class ReplacementVotes(ResultModel):
    """The votes that replace an excluded annotator's: those requested, and those that exceed the budget."""

    asked: int = 0
    beyond_budget: int = 0


class ReannotationResult(ResultModel):
    """The result of `reannotate`. The new `round`, if there is one, requests `votes` on `items` items."""

    round: int | None
    guideline_version: int | None
    items: int
    votes: int
    already_sent: int  # items that an earlier call sent under the same guidelines
    beyond_budget: int  # items
    notes: list[str] = []
    status: ProjectStatus


class ReviewReport(ResultModel):
    """The result of `review`: how many explanations were sent, the link to them, and the reviews so far."""

    sent: int
    link: str | None
    rates: ReviewRates | None


class Invitation(ResultModel):
    """The result of `invite`. `votes` is the most votes that the link allows."""

    name: str | None  # None for the paid study
    link: str | None  # None once the invitation is revoked
    votes: int | None
    guest: bool
