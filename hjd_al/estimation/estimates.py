"""The results of an estimator."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.level_summary import LevelEffect
from hjd_al.schemas import CrossValidation, MJDPrecision, PopulationKind, TeamCoverage, TeamSamplingError
from hjd_al.util.arrays import Floats, Ints


@dataclass(frozen=True)
class Estimates:
    """An estimator's results for one question or subtask.

    Attributes:
        mjds: Shape (n_items, n_labels). Estimated label probabilities.
        intervals: Shape (n_items, n_labels, 2). Credible intervals; NaN for an item without votes.
        next_vote_gains: Shape (n_items,). The expected reduction in the MJD's squared error from one more vote.
        mean_ratings: Shape (n_items, 3), for ordinal labels. The mean rating and its interval, which is NaN without
            votes.
        expected_errors: Shape (n_items, n_labels). Posterior mean absolute error of `mjds`; NaN without votes.
        score_weights: Fitted weight of each score source, by name.
        kl_by_votes: Forecast of the mean KL divergence, by votes per item.
        group_shifts: By attribute and group, the logit shift of shape (n_labels,) from an MJD to that group's.
        models: The fitted model of each subtask. Only the calibrated estimator has them.
        level_effects: For each of `models`, the effect of the sources' level, or None if it uses none.
    """

    mjds: Floats
    intervals: Floats | None = None
    next_vote_gains: Floats | None = None
    mean_ratings: Floats | None = None
    expected_errors: Floats | None = None
    score_weights: dict[str, float] = field(default_factory=dict)
    population: PopulationKind = "crowd"
    cross_validation: CrossValidation | None = None
    kl_by_votes: dict[int, float] = field(default_factory=dict)
    team: TeamSamplingError | None = None
    group_shifts: dict[str, dict[str, Floats]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    team_split: TeamCoverage | None = None
    models: list[FittedModel] = field(default_factory=list)
    level_effects: list[LevelEffect | None] = field(default_factory=list)

    def select_rows(self, rows: Ints) -> Estimates:
        """Return a copy in which every per-item array is indexed by `rows`."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


def compute_mjd_precision(estimates: Estimates) -> MJDPrecision | None:
    """Return the mean expected error and interval width of each item's most probable label.

    A mean over all labels would decrease with every label that no annotator chooses.
    """
    if estimates.expected_errors is None or estimates.intervals is None:
        return None
    voted_items = np.flatnonzero(np.isfinite(estimates.expected_errors).all(1))
    if not len(voted_items):
        return None
    top_labels = estimates.mjds[voted_items].argmax(1)
    mean_widths = np.empty(0) if estimates.mean_ratings is None else np.diff(estimates.mean_ratings[voted_items, 1:])
    mean_widths = mean_widths[np.isfinite(mean_widths)]  # NaN for an item without an on-scale rating
    return MJDPrecision(
        error=estimates.expected_errors[voted_items, top_labels].mean(),
        interval_width=np.diff(estimates.intervals[voted_items, top_labels]).mean(),
        mean_interval_width=mean_widths.mean() if mean_widths.size else None,
    )
