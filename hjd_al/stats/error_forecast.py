"""Conversion of KL forecasts to the expected absolute error of a label's share.

KL divergence is locally quadratic in the error, so the error is scaled by the square root of the ratio of KLs.
"""

from collections.abc import Mapping
from math import sqrt

import numpy as np

from hjd_al.schemas import MJDPrecision, UpdateSummary, VoteComparison
from hjd_al.stats.annotator_sampling_error import DEFAULT_GUEST_COUNT, VOTES_PER_GUEST
from hjd_al.stats.team_workload import TeamWorkload
from hjd_al.util.arrays import Floats


def estimate_kl_at(kl_by_votes: Mapping[int, float], votes_per_item: Floats | float) -> Floats:
    """Interpolate `kl_by_votes` at `votes_per_item`, linearly in 1 / KL."""
    if not all(kl_by_votes.values()):  # a team's KL falls to 0 once every member has voted
        return np.asarray(np.interp(votes_per_item, list(kl_by_votes), list(kl_by_votes.values())))
    return np.asarray(1 / np.interp(votes_per_item, list(kl_by_votes), 1 / np.array(list(kl_by_votes.values()))))


def forecast_kl(summary: UpdateSummary, votes_per_item: float, guest_count: int = 0) -> float:
    """Return the expected KL at `votes_per_item`, if `guest_count` guests and the team cast the further votes."""
    kl = float(estimate_kl_at(summary.kl_by_votes, votes_per_item))
    if not summary.team:
        return kl
    workload = TeamWorkload.from_sampling_error(summary.team, summary.votes)
    annotator_count = workload.count_annotators(votes_per_item, summary.items, guest_count)
    new_votes = (votes_per_item - summary.votes_per_item) * summary.items
    return kl + workload.forecast_sampling_kl(annotator_count, new_votes, guest_count)


def forecast_kl_with_guests(summary: UpdateSummary, guest_count: int) -> float:
    """Return the expected KL after `guest_count` guests reduce the annotator sampling error and add votes to items."""
    return forecast_kl(summary, summary.votes_per_item + guest_count * VOTES_PER_GUEST / summary.items, guest_count)


def compare_next_votes(summary: UpdateSummary) -> VoteComparison | None:
    """Compare the recommended guests with as many votes by the team. Return None without a team and a forecast."""
    if not (summary.team and summary.precision and summary.kl_by_votes):
        return None
    workload = TeamWorkload.from_sampling_error(summary.team, summary.votes)
    guest_count = summary.team.guests.people if summary.team.guests else DEFAULT_GUEST_COUNT
    votes_per_item = summary.votes_per_item + guest_count * VOTES_PER_GUEST / summary.items
    if not workload.has_members or votes_per_item > max(summary.kl_by_votes):
        return None
    return build_vote_comparison(
        guest_count,
        workload.count_annotators(votes_per_item, summary.items) - workload.size,
        summary.precision.error,
        forecast_error_from_kl(summary, forecast_kl(summary, votes_per_item)),
        forecast_error_from_kl(summary, forecast_kl_with_guests(summary, guest_count)),
    )


def build_vote_comparison(
    guest_count: int, new_member_count: int, error: float, team_error: float, guest_error: float
) -> VoteComparison:
    return VoteComparison(
        votes=guest_count * VOTES_PER_GUEST,
        guests=guest_count,
        new_members=new_member_count,
        error=error,
        team_error=team_error,
        guest_error=guest_error,
        guest_vote_worth=(error - guest_error) / (error - team_error) if error - team_error > 1e-6 else None,
    )


def forecast_error_from_reduction(precision: MJDPrecision, kl_reduction: float) -> float:
    """Return the expected error after the KL falls by the fraction `kl_reduction`."""
    return precision.error * sqrt(max(0, 1 - kl_reduction))


def forecast_error_from_kl(summary: UpdateSummary, kl: float, current_kl: float | None = None) -> float:
    """Return the expected error that corresponds to `kl`. `summary` must have a precision and a KL forecast.

    `current_kl` corresponds to the present error. The default is the forecast for equal votes on every item.
    """
    assert summary.precision
    if current_kl is None:
        current_kl = forecast_kl(summary, summary.votes_per_item)
    if not summary.team_split:
        return forecast_error_from_reduction(summary.precision, 1 - kl / current_kl)
    # A team's shares can be 0, where KL is not quadratic in the error, so the error has its own forecast.
    error_by_votes = summary.team_split.error_by_votes
    points = sorted((summary.kl_by_votes[vote_count], error) for vote_count, error in error_by_votes.items())
    error, current_error = np.interp([kl, current_kl], *np.transpose(points))
    return float(summary.precision.error * error / current_error if current_error else error)
