"""The team that a plan assumes."""

from collections import Counter
from dataclasses import replace

from hjd_al.config.settings import Settings
from hjd_al.schemas import GuestRecommendation, UpdateSummary
from hjd_al.stats.annotator_sampling_error import VOTES_PER_GUEST, AnnotatorVariance
from hjd_al.stats.team_workload import TeamWorkload
from hjd_al.storage.ledger import Ledger

_DEFAULT_TEAM_SIZE = 3


def build_planned_workload(
    settings: Settings, ledger: Ledger, summary: UpdateSummary | None, size: int | None, assumptions: list[str]
) -> tuple[TeamWorkload, GuestRecommendation | None]:
    """Return the workload of a team of `size` and, unless the team grows, the guests that `status` recommends."""
    team = summary.team if summary else None
    if summary and team:
        current = TeamWorkload.from_sampling_error(team, summary.votes)
    else:
        votes_by_annotator = Counter(
            vote.annotator for item in ledger.list_voted_items() if item.split == "train" for vote in item.votes
        )
        current = TeamWorkload.from_vote_counts(votes_by_annotator.values(), AnnotatorVariance())
    workload = replace(current, size=size or current.size or max(_DEFAULT_TEAM_SIZE, settings.round.fixed_votes))
    if not (size or current.size):
        assumptions.append(f"a team of {workload.size} people; --people changes that")
    if settings.population == "team":
        workload = replace(workload, variance=AnnotatorVariance(annotator_kl=0))
    elif not team or sum(votes >= VOTES_PER_GUEST for votes in current.vote_counts) < 2:
        assumptions.append(
            f"people who differ as much as usual, until two of yours have {VOTES_PER_GUEST} votes in a fit"
        )
        if size:  # for the present team, the estimator's prior keeps the forecast equal to that of `status`
            workload = replace(workload, variance=AnnotatorVariance())
    return workload, team.guests if team and workload.size <= current.size else None
