"""Format a budget plan as tables and recommendations."""

from hjd_al.cli.output.tables import format_table
from hjd_al.messages import advice, format_cost, format_count, format_percentage_points
from hjd_al.messages.forecasts import describe_vote_comparison
from hjd_al.schemas import BudgetOptions, BudgetPlan, TargetPlan, VoteAllocation, VoteSources
from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST

_PLAN_COLUMNS = [
    "votes each",
    "items",
    "people",
    "votes spent",
    "MJDs' KL",
    "error",
    "value to the predictor",
    "annotator hours",
    "vote cost",
    "LLM minutes",
    "LLM cost",
]
_LEGEND = (
    "KL is how far the MJDs would be from {population}'s split, so lower is better. The error is the expected "
    "one of `status`, in percentage points. The value to the predictor is "
    "how much a row would teach it, as a share of what the best use of these votes would."
)


def format_plan(result: BudgetPlan) -> str:
    objectives = {"the data set": result.for_data_set, "the best predictor": result.for_predictor}
    recommended = [allocation for allocation in objectives.values() if allocation]
    allocations = {
        (allocation.votes_per_item, allocation.items): allocation for allocation in result.choices + recommended
    }
    rows = [
        _PLAN_COLUMNS,
        *(_format_allocation_row(allocation, result.for_predictor) for _, allocation in sorted(allocations.items())),
    ]
    voted_note = (
        f", counting the {format_count(result.voted_items, 'item')} with votes so far" if result.voted_items else ""
    )
    legend = _LEGEND.format(population="the whole team" if result.team_size else "a large crowd")
    lines = [f"Ways to spend {format_count(result.votes, 'vote')}{voted_note}:", *format_table(rows), legend, ""]
    lines += [
        _format_recommendation(objective, allocation) for objective, allocation in objectives.items() if allocation
    ]
    if (missing_item_count := max(allocation.new_items for allocation in recommended) - result.pool) > 0:
        lines.append(
            f"The pool has {format_count(result.pool, 'item')} left, "
            f"so add {format_count(missing_item_count, 'item')} for this plan."
        )
    elif result.pool < result.votes:
        lines.append(
            f"The pool has {format_count(result.pool, 'item')} left. More items would teach the predictor more."
        )
    if topped := next((allocation for allocation in recommended if allocation.top_up_votes), None):
        new_item_votes = topped.votes - topped.top_up_votes
        lines.append(advice.describe_vote_command(result.vote_sources, topped.top_up_votes, new_item_votes))
    if any(allocation.votes < result.votes for allocation in recommended):
        reason = "still more votes on each item would add little"
        if result.team_size:
            reason = f"an item needs only one from each of the team's {format_count(result.team_size, 'member')}"
        lines.append(f"Some votes are left over, because {reason}.")
    if any(allocation.people > result.people for allocation in allocations.values()):
        lines.append(f"Nobody votes twice on an item, so some rows take more people than your {result.people:,}.")
    if result.for_data_set is None:
        lines.append("For a data set of a given size, pass --items.")
    if result.purchases:
        lines += ["", *_format_budget_options(result.purchases, result.for_predictor, result.vote_sources), ""]
    if result.target:
        lines += [*_describe_target(result.target, result), ""]
    if result.pilot_items:
        lines.append(
            f"The forecasts are rough. They rest on the votes on {format_count(result.pilot_items, 'item')} here."
        )
    return "\n".join([*lines, *(f"Assumed: {assumption}." for assumption in result.assumed)])


def _format_allocation_row(allocation: VoteAllocation, best_allocation: VoteAllocation) -> list[str]:
    return [
        f"{allocation.votes_per_item:.3g}",
        f"{allocation.items:,}",
        f"{allocation.people:,}",
        f"{allocation.votes:,}",
        f"{allocation.mjd_kl:.3f}",
        format_percentage_points(allocation.error),
        f"{allocation.predictor_worth / best_allocation.predictor_worth:.0%}",
        f"{allocation.annotator_hours:,.1f}",
        "-" if allocation.vote_cost is None else format_cost(allocation.vote_cost),
        f"{allocation.llm_minutes:,.0f}",
        "-" if allocation.llm_cost is None else format_cost(allocation.llm_cost),
    ]


def _format_recommendation(objective: str, allocation: VoteAllocation) -> str:
    new_items_text = f", {allocation.new_items:,} of them new," if allocation.new_items < allocation.items else ""
    votes_text = "1 vote" if allocation.votes_per_item == 1 else f"{allocation.votes_per_item:.3g} votes"
    return (
        f"For {objective}: bring {format_count(allocation.items, 'item')}{new_items_text} up to {votes_text} each, "
        f"for MJDs with a KL of about {allocation.mjd_kl:.3f}."
    )


def _describe_target(target: TargetPlan, plan: BudgetPlan) -> list[str]:
    subject = f"budget.target_error, {100 * target.error:g} points on {format_count(target.items, 'item')},"
    if (allocation := target.without_guests) is None:
        lowest_error = format_percentage_points(target.lowest_error)
        lines = [f"{subject} is out of reach for the team: the forecast for more votes ends at {lowest_error} points."]
    elif allocation.votes:
        team_note = f", from {allocation.people:,} people" if allocation.people > plan.people else ""
        lines = [f"{subject} takes about {_format_target_votes(allocation)}{team_note}."]
    else:
        lines = [f"{subject} needs no votes beyond those cast and requested."]
    if allocation := target.with_guests:
        as_guests = advice.can_invite_guests(plan.vote_sources, allocation.new_items)
        action = advice.describe_new_annotators(allocation.guests, VOTES_PER_GUEST, as_guests=as_guests)
        team_note = f", and a team of {allocation.people:,}" if allocation.people > plan.people else ""
        lines.append(f"If you {action}, it takes about {_format_target_votes(allocation)} with theirs{team_note}.")
    return lines


def _format_target_votes(allocation: VoteAllocation) -> str:
    return f"{format_count(allocation.votes, 'more vote')}, for {allocation.votes_per_item:.1f} an item"


def _format_budget_options(
    budget_options: BudgetOptions, best_allocation: VoteAllocation, sources: VoteSources
) -> list[str]:
    new_item_count = budget_options.more_people.new_items if budget_options.more_people else 0
    as_guests = advice.can_invite_guests(sources, new_item_count)
    options = {
        "more people": budget_options.more_people,
        "more votes an item": budget_options.more_votes,
        "more items": budget_options.more_items,
    }
    rows = [["", "guests" if as_guests else "new people", *_PLAN_COLUMNS]]
    rows += [
        [name, f"{option.guests}", *_format_allocation_row(option, best_allocation)]
        for name, option in options.items()
        if option
    ]
    column_count = rows[0].index("annotator hours")  # the options cost about the same
    return [
        f"What the last {budget_options.votes:,} votes buy, if they are spent on:",
        *format_table([row[:column_count] for row in rows]),
        _describe_best_option(budget_options, as_guests=as_guests),
        *([describe_vote_comparison(budget_options.comparison)] if budget_options.comparison else []),
    ]


def _describe_best_option(budget_options: BudgetOptions, *, as_guests: bool) -> str:
    more_annotators = budget_options.more_people
    more_votes = budget_options.more_votes
    general_advice = "More votes an item bring the MJDs closer, and more items teach the predictor more."
    if more_annotators is None:
        return general_advice
    if not budget_options.guests_pay:
        team_error_fraction = more_votes.team_kl / more_votes.mjd_kl
        optional_text = "guests are optional" if as_guests else "new people are optional"
        return (
            f"The team is large enough: its size causes {team_error_fraction:.0%} of the error, so {optional_text}. "
            f"{general_advice}"
        )
    votes_per_guest = budget_options.votes // more_annotators.guests
    action = advice.describe_new_annotators(more_annotators.guests, votes_per_guest, as_guests=as_guests)
    return (
        f"More people help most. {action.capitalize()}: "
        f"the KL is then {more_annotators.mjd_kl:.3f}, against {more_votes.mjd_kl:.3f} if the team casts those votes. "
        + advice.describe_annotator_command(votes_per_guest, as_guests=as_guests)
    )
