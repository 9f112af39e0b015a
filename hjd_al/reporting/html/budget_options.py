"""Compare three ways to spend the same number of additional votes, using the forecasts of `plan`."""

from dataclasses import dataclass

from hjd_al.analysis.planning import build_plan
from hjd_al.config.settings import Settings
from hjd_al.messages import advice, format_count
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.schemas import UpdateSummary, VoteAllocation
from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST

_DEFAULT_VOTE_COUNT = 100


@dataclass(frozen=True)
class BudgetOptionRow:
    name: str
    description: str
    items: int
    error: float


@dataclass(frozen=True)
class BudgetComparison:
    votes: int
    options: list[BudgetOptionRow]
    current_error: float
    current_item_count: int


def compare_budget_options(
    settings: Settings, results: QuestionResults, summary: UpdateSummary
) -> BudgetComparison | None:
    """Forecast the error after more annotators, votes per item or items. Return None if no forecast exists."""
    if not (summary.proof and summary.precision and summary.kl_by_votes):
        return None
    guests = summary.team.guests if summary.team else None
    # Guests vote on the team's items, so `plan` limits their votes to the number of existing votes.
    vote_count = min(guests.people * guests.votes_each if guests else _DEFAULT_VOTE_COUNT, summary.votes)
    if summary.team_split:
        vote_count = min(vote_count, summary.team_split.missing_votes)
    if not (vote_count := vote_count - vote_count % VOTES_PER_GUEST):
        return None
    # With items=1 the target size is already met, so only the "more items" option adds items.
    budget_plan = build_plan(settings, results.store, results.name, vote_count, items=1)
    if (budget_options := budget_plan.purchases) is None:
        return None
    more_annotators = budget_options.more_people
    more_votes = budget_options.more_votes
    more_items = budget_options.more_items
    team_size_note = f", which takes {more_votes.people} people" if more_votes.people > budget_plan.people else ""
    noun = "guest" if advice.can_invite_guests(budget_plan.vote_sources) else "new annotator"
    candidates = [
        (
            "More people",
            more_annotators,
            more_annotators and f"{format_count(more_annotators.guests, noun)} with {VOTES_PER_GUEST} votes each",
        ),
        ("More votes", more_votes, _format_votes_per_item(more_votes) + team_size_note),
        (
            "More items",
            more_items,
            more_items
            and f"{format_count(more_items.new_items, 'new item')}, and {_format_votes_per_item(more_items)}",
        ),
    ]
    options = [
        BudgetOptionRow(name, description, allocation.items, allocation.error)
        for name, allocation, description in candidates
        if allocation and description
    ]
    return BudgetComparison(vote_count, options, summary.precision.error, summary.items)


def _format_votes_per_item(allocation: VoteAllocation) -> str:
    return f"about {allocation.votes_per_item:.2g} votes on each item"
