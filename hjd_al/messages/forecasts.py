"""Messages on what further votes would achieve, shared by `status` and `plan`."""

from collections.abc import Iterator

from hjd_al.messages import advice, describe_gain, format_annotator_count, format_count, format_percentage_points
from hjd_al.schemas import IntervalEstimate, UpdateSummary, VoteComparison
from hjd_al.stats import significance


def describe_vote_comparison(comparison: VoteComparison) -> str:
    guest_reduction, team_reduction = (
        f"{100 * (comparison.error - error):z.2f}" for error in (comparison.guest_error, comparison.team_error)
    )
    team_clause = "the team casts them"
    if comparison.new_members:
        team_clause = f"the team and {format_count(comparison.new_members, 'new member')} cast them"
    line = (
        f"Who votes: {format_count(comparison.votes, 'vote')} lower the expected error of "
        f"{format_percentage_points(comparison.error)} points by {team_reduction} if {team_clause}, "
        f"and by {guest_reduction} if {format_annotator_count(comparison.guests)} from outside "
        f"{'does' if comparison.guests == 1 else 'do'}."
    )
    if comparison.guest_vote_worth is None:
        return line
    return f"{line} An outsider's vote is worth about {comparison.guest_vote_worth:.1f} of a member's."


def describe_more_items(summary: UpdateSummary) -> Iterator[str]:
    """Yield whether more items still improve the predictor, based on the gain from the last doubling."""
    held_out = summary.held_out
    gain: IntervalEstimate | None
    if summary.doubling:
        gain = summary.doubling.gain
    elif held_out:
        gain = significance.get_last_doubling_gain(held_out)
    else:
        return
    verdict = {
        True: "They still improve the predictor.",
        False: "They no longer pay for the predictor, though a much larger number may.",
        None: "They improve the predictor little, if at all: the last doubling had a small or unclear effect."
        if summary.doubling
        else "The sample is still too small to tell if they improve the predictor.",
    }[significance.should_collect_more_votes(gain) if gain else None]
    yield f"More items: they make the data set larger. {verdict} {advice.describe_item_command(summary.vote_sources)}"


def describe_doubling_gain(summary: UpdateSummary) -> Iterator[str]:
    if doubling := summary.doubling:
        effect = describe_gain("a simple predictor's log-loss", doubling.gain)
        yield f"In cross-validation on {format_count(doubling.items, 'training item')}, doubling them {effect}."
