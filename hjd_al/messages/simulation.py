"""A simulation's result as a table, for the terminal and the output directory."""

from hjd_al.messages import format_estimate, format_percent_estimate
from hjd_al.schemas import AllocationResult, SimulationResult


def build_simulation_table(result: SimulationResult) -> list[list[str]]:
    """Return a header row and one row for each selector or allocation."""
    if result.allocations:
        return _build_allocation_table(result.allocations)
    rows = [
        [
            "selector",
            "final KL",
            "accuracy",
            "final KL against random",
            "all rounds against random",
            "votes to match random",
        ]
    ]
    for name, selector_result in result.selectors.items():
        final = selector_result.curve[-1]
        votes = selector_result.votes_to_match_random
        differences = [
            format_percent_estimate(estimate, "+.1")
            for estimate in (final.kl_over_random, selector_result.mean_kl_over_random)
        ]
        votes_cell = f"{votes:,.0f} of {final.votes:,.0f}" if votes else "-"
        rows.append([name, format_estimate(final.kl), f"{final.accuracy.value:.1%}", *differences, votes_cell])
    return rows


def _build_allocation_table(allocations: dict[str, AllocationResult]) -> list[list[str]]:
    return [
        ["allocation", "votes", "MJDs' KL", "MJDs' KL against uniform", "predictor's KL"],
        *(
            [
                name,
                f"{allocation.votes:,.0f}",
                format_estimate(allocation.mjd_kl),
                format_percent_estimate(allocation.mjd_kl_over_uniform, "+.1"),
                format_estimate(allocation.predictor_kl),
            ]
            for name, allocation in allocations.items()
        ),
    ]
