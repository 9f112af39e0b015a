"""The expected error reductions by which top-ups are ranked."""

from dataclasses import replace

from hjd_al.estimation.data import Evidence
from hjd_al.estimation.estimates import Estimates


def refine_vote_gains(estimates: Estimates, evidence: Evidence) -> Estimates:
    """Replace one subtask's `next_vote_gains` with those of its fitted model, if it has one.

    The estimator's gains come from the draws of the intervals, which include the error that all items share. The
    model's omit it and take further draws, so they are computed only for a project with top-ups.
    """
    if not estimates.models:
        return estimates
    return replace(estimates, next_vote_gains=estimates.models[0].compute_error_reduction(evidence))
