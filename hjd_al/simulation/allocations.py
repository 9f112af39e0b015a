"""Compare uniform and adaptive vote allocation in simulated campaigns with the same items and budget."""

from collections.abc import Mapping, Sequence

import numpy as np

from hjd_al.campaign.round import run_round
from hjd_al.campaign.scheduler import Scheduler
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.importers.votes.reference import CrowdItem
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import AllocationResult
from hjd_al.simulation.trial import RoundScores, TrialDesign, open_trial, score_round
from hjd_al.stats.metrics import estimate_mean, estimate_positive_mean
from hjd_al.util.arrays import Floats

UNIFORM_ALLOCATION = "uniform"


def list_allocations(settings: Settings) -> dict[str, Settings]:
    """Return the settings of each allocation by name. All have `round.votes` rounded up, and random items."""
    votes = settings.round.fixed_votes
    if settings.estimator.kind == "paper":
        raise InputError('The "paper" estimator cannot tell where a vote helps. Set estimator.kind = "calibrated".')
    if votes < 2:
        raise InputError("With round.votes = 1, no vote is left to allocate. Raise that setting.")
    settings = settings.with_section_values("selector", kind="random").with_section_values("round", votes=votes)
    min_vote_counts = sorted(count for count in {1, 2, settings.round.min_votes or 1} if count < votes)
    return {UNIFORM_ALLOCATION: settings.with_section_values("round", top_up=0)} | {
        f"auto, min_votes = {count}": settings.with_section_values("round", top_up="auto", min_votes=count)
        for count in min_vote_counts
    }


def run_allocation_trial(
    project_context: ProjectContext, crowd: Sequence[CrowdItem], design: TrialDesign, allocation: str, trial_index: int
) -> list[RoundScores]:
    """Run one campaign until its votes are spent, and return a list with its final scores."""
    settings = list_allocations(project_context.settings)[allocation]
    with open_trial(project_context, settings, crowd, design, trial_index) as (context, backend, test_items):
        backend.keeps_reference = True
        budget = design.round_count * design.round_size * settings.round.fixed_votes
        context.settings = context.settings.with_section_values("budget", votes=budget)
        while run_round(context, backend, Scheduler("now"), cross_validate=False).status.due != "complete":
            pass
        run_round(context, backend, Scheduler(), cross_validate=False)  # the update after the last round
        return [score_round(context, backend, test_items)]


def summarize_allocations(scores_by_name: Mapping[str, Floats]) -> dict[str, AllocationResult]:
    """Compare each allocation's scores, shape (n_trials, 1, n_scores), with the uniform one's, paired by trial."""
    uniform_kl = scores_by_name[UNIFORM_ALLOCATION][:, 0, -1]
    if np.isnan(uniform_kl).any():
        raise InputError("No recorded vote is left to score the MJDs. Give a larger crowd, or take a smaller team.")
    results = {}
    for name, scores in scores_by_name.items():
        votes, predictor_kl, _, mjd_kl = scores[:, 0].T
        changes = (mjd_kl - uniform_kl) / uniform_kl.mean()
        results[name] = AllocationResult(
            votes=votes.mean(),
            mjd_kl=estimate_positive_mean(mjd_kl),
            mjd_kl_over_uniform=None if name == UNIFORM_ALLOCATION else estimate_mean(changes),
            predictor_kl=estimate_positive_mean(predictor_kl),
        )
    return results
