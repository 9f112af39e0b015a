"""Advice on getting more votes, limited to the commands that can reach the project's items."""

import math
from collections.abc import Iterator

from hjd_al.messages import format_annotator_count, format_count, format_percentage_points
from hjd_al.schemas import ProjectStatus, TeamCoverage, UpdateSummary, VoteSources
from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST
from hjd_al.stats.error_forecast import forecast_error_from_kl, forecast_kl

_ADD_VOTES_COMMAND = "`hjd-al add-votes FILE`"


def can_invite_guests(sources: VoteSources, new_items: int = 0) -> bool:
    """Return whether the private server has enough items for one guest after `new_items` more are sent."""
    return sources.has_guest_links and sources.sent_items + sources.imported_items + new_items >= VOTES_PER_GUEST


def describe_new_annotators(annotator_count: int, votes_each: int, *, as_guests: bool) -> str:
    """Return an imperative clause, in lower case."""
    if as_guests:
        return f"invite {format_count(annotator_count, 'guest')} from outside the team, for {votes_each} votes each"
    return (
        f"have {format_annotator_count(annotator_count)} from outside the team each vote "
        f"on {votes_each} items that have votes"
    )


def describe_annotator_command(votes_each: int, *, as_guests: bool) -> str:
    if as_guests:
        return f"Give each a link with `hjd-al invite NAME --guest --votes {votes_each}`."
    return f"Add their votes with {_ADD_VOTES_COMMAND}."


def describe_vote_command(sources: VoteSources, added_votes: int, new_item_votes: int = 0) -> str:
    """Describe how to collect `added_votes` on the items that have votes, and `new_item_votes` on others."""
    if not sources.top_up_items:
        return f"Add further votes on items that have some with {_ADD_VOTES_COMMAND}."
    mean_votes = math.ceil(10 * (sources.training_votes + added_votes) / sources.top_up_items) / 10
    budget = sources.committed_votes + added_votes + new_item_votes
    assignments = [f"`round.votes = {mean_votes:g}`"]
    if sources.budget_votes is None or sources.budget_votes < budget:
        assignments.append(f"`budget.votes = {budget}`")
    if not sources.is_adaptive:
        assignments.insert(0, '`round.top_up = "auto"`')
    target_clause = "remove budget.target_error, " if sources.is_target_reached else ""
    return (
        f"To ask for them where they reduce the error most, {target_clause}"
        f"set {', '.join(assignments)}, "
        f"and run `hjd-al round`. Votes from elsewhere go in with {_ADD_VOTES_COMMAND}."
    )


def describe_item_command(sources: VoteSources) -> str:
    """Describe how to collect votes on new items."""
    if sources.has_pool:
        return "`hjd-al round` sends out new ones, as far as the settings under [budget] allow."
    return "Add some with `hjd-al add FILE`, and send them out with `hjd-al round`."


def describe_campaign_end(status: ProjectStatus) -> tuple[str, str]:
    """Return why no further round is possible, as a clause, and the remedy, as an imperative clause in lower case."""
    if status.is_target_reached:
        return "The expected error has reached budget.target_error", "lower that setting"
    if status.lacks_annotators:
        return "The active annotators can cast no further vote", _describe_adding_annotator(status)
    if status.due == "collect" and status.reserved_votes and status.budget_left != 0:
        return "The next round depends on the open votes", ""
    if status.pool or (status.reserved_votes and status.budget_left == 0):
        return "The budget is used up", "raise the setting budget.votes"
    return "No item is left to send out", "add items"


def describe_deferred_votes(status: ProjectStatus) -> str:
    return (
        f"Fewer people are voting than round.min_votes, so {format_count(status.deferred_votes, 'vote')} must wait for "
        f"another annotator. Rounds go on meanwhile. To complete those items, {_describe_adding_annotator(status)}. "
        "To accept fewer votes, lower round.min_votes."
    )


def _describe_adding_annotator(status: ProjectStatus) -> str:
    if status.board == "files":
        return f"add other people's votes with {_ADD_VOTES_COMMAND}"
    return "give another person a link with `hjd-al invite NAME`"


def describe_team_error_source(team: TeamCoverage) -> str:
    if not team.missing_votes:
        return "Every member of the team has voted on every item that has an MJD, so no vote is estimated."
    return (
        f"The team has {format_count(team.members, 'member')}. Their votes count as they are, and the error comes from "
        f"estimating the {format_count(team.missing_votes, 'vote')} that they have not cast."
    )


def describe_team_budget_options(
    summary: UpdateSummary, team: TeamCoverage, added_votes_per_item: int
) -> Iterator[str]:
    """Yield advice on collecting the team's missing votes.

    Only those votes can lower the error, so the advice ends at one vote per member and item.
    """
    if not team.missing_votes:
        return
    line = f"More votes: the members' {format_count(team.missing_votes, 'missing vote')} would make the MJDs exact."
    if (added_votes := added_votes_per_item * summary.items) < team.missing_votes:
        error = forecast_error_from_kl(summary, forecast_kl(summary, summary.votes_per_item + added_votes_per_item))
        line += (
            f" With {added_votes_per_item} more an item, {added_votes:,} in all, "
            f"the expected error should be about {format_percentage_points(error)} points."
        )
    yield f"{line} {describe_vote_command(summary.vote_sources, min(added_votes, team.missing_votes))}"
