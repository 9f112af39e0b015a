"""Posterior summaries of each item: its MJD, credible intervals, and the error reduction of one more vote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hjd_al.estimation.data import Evidence
from hjd_al.estimation.hierarchical_model import DesignData, PriorFit
from hjd_al.estimation.population import POSTERIOR_DRAW_COUNT, AnnotatorMixture
from hjd_al.estimation.prior import PriorParameters, sample_prior_parameters
from hjd_al.stats.ordinal_basis import compute_mean_rating
from hjd_al.stats.posterior import compute_squared_error_reduction, compute_vote_updates
from hjd_al.util.arrays import Floats, Ints

INTERVAL_LEVEL = 0.9
_MAX_DRAWN_CELLS = 10_000_000
_MIN_DRAWS = 200

# Maps item indices and a draw count to means, (n_items, n_labels), and draws, (n_draws, n_items, n_labels).
DrawSplits = Callable[[Ints, int], tuple[Floats, Floats]]


class PosteriorSummary(NamedTuple):
    """The per-item fields of `Estimates`, which describes them."""

    mjds: Floats
    intervals: Floats
    next_vote_gains: Floats
    mean_ratings: Floats | None
    expected_errors: Floats

    def select_rows(self, rows: Ints) -> PosteriorSummary:
        arrays: list[Any] = [None if values is None else values[rows] for values in self]
        return PosteriorSummary(*arrays)


@dataclass(frozen=True)
class PosteriorPredictive:
    """The distribution of each item's true MJD, marginalized over the concentrations in `prior_samples`."""

    design: DesignData
    fit: PriorFit
    population: AnnotatorMixture
    prior_samples: Sequence[PriorParameters]
    interval_draw_count: int  # lower in a large project, to bound the run time

    @classmethod
    def from_fit(cls, design: DesignData, fit: PriorFit, population: AnnotatorMixture) -> PosteriorPredictive:
        items = design.truncate_items(np.flatnonzero(design.evidence.train))
        prior_samples = sample_prior_parameters(
            fit.parameters, design.item_statistics[items], design.stack_scores(items, fit.score_names)
        )
        train_cell_count = max(1, design.evidence.counts[design.evidence.train].size)
        draw_count = int(np.clip(_MAX_DRAWN_CELLS // train_cell_count, _MIN_DRAWS, POSTERIOR_DRAW_COUNT))
        return cls(design, fit, population, prior_samples, draw_count)

    @property
    def evidence(self) -> Evidence:
        return self.design.evidence

    def compute_mjds(self, items: Ints) -> Floats:
        """Return the posterior mean MJDs of `items`, shape (n_items, n_labels)."""
        return self.population.compute_mean(self.fit.compute_posterior(self.design, items))

    def draw_mjds(self, items: Ints, draw_count: int = POSTERIOR_DRAW_COUNT) -> Floats:
        """Draw the true MJDs of `items`, shape (n_prior_samples, draw_count // n_prior_samples, n_items, n_labels)."""
        rng = np.random.default_rng(1)
        draws_per_sample = draw_count // len(self.prior_samples)
        return np.stack(
            [
                self.population.scale_effects(parameters.effect_scale).draw_mjds(
                    posterior, rng, slice(index * draws_per_sample, (index + 1) * draws_per_sample)
                )
                for index, parameters in enumerate(self.prior_samples)
                for posterior in [replace(self.fit, parameters=parameters).compute_posterior(self.design, items)]
            ]
        )


def summarize_posterior(
    predictive: PosteriorPredictive, draw_team_splits: DrawSplits | None = None, *, include_unvoted: bool = False
) -> PosteriorSummary:
    """Summarize the posterior of every item.

    An item without votes has NaN for its intervals and errors, unless `include_unvoted` is set. With
    `draw_team_splits`, the results describe a finite team instead of `predictive.population`.
    """
    design = predictive.design
    train = predictive.evidence.train
    counts = predictive.evidence.counts
    mjds = np.empty(counts.shape)
    intervals = np.full((*counts.shape, 2), np.nan)
    gains = np.zeros(len(counts))
    scale = design.evidence.scale
    mean_intervals = np.full((len(counts), 2), np.nan)
    expected_errors = np.full(counts.shape, np.nan)
    draw_count = predictive.interval_draw_count
    dtype = np.float64 if draw_team_splits else np.float32  # float32 sorts faster, but a team's shares are exact
    # Separate batches, so that held-out votes do not affect the random numbers of the training items.
    for item_mask in (train, ~train & counts.any(1), ~train & ~counts.any(1)):
        for items in design.iter_batches(np.flatnonzero(item_mask)):
            if draw_team_splits:
                mjds[items], mjd_draws = draw_team_splits(items, draw_count)
            else:
                mjds[items] = predictive.compute_mjds(items)
            if include_unvoted or counts[items].any():
                if not draw_team_splits:
                    mjd_draws = predictive.draw_mjds(items, draw_count).reshape(-1, *mjds[items].shape)
                gains[items] = compute_squared_error_reduction(*compute_vote_updates(mjd_draws))
                intervals[items] = _compute_credible_interval(mjd_draws, dtype)
                expected_errors[items] = np.abs(mjd_draws - mjds[items]).mean(0)
                if scale is not None:
                    mean_intervals[items] = _compute_credible_interval(compute_mean_rating(mjd_draws, scale), dtype)
    low, high = _extend_intervals(mjds, intervals)
    if not draw_team_splits:
        # Round outward to whole percents, so that an interval can cover a share of exactly 0.
        low = np.floor(low * 100) / 100
        high = np.ceil(np.minimum(high, 1) * 100) / 100
    rating_summaries = None
    if scale is not None:
        mean_ratings = compute_mean_rating(mjds, scale)
        rating_summaries = np.column_stack([mean_ratings, *_extend_intervals(mean_ratings, mean_intervals)])
    return PosteriorSummary(mjds, np.stack([low, high], axis=-1), gains, rating_summaries, expected_errors)


def _compute_credible_interval(draws: Floats, dtype: type[np.floating]) -> Floats:
    """Return equal-tailed intervals, shape (..., 2), from `draws`, shape (n_draws, ...). NaN draws are ignored."""
    sorted_draws = np.sort(np.moveaxis(draws, 0, -1).astype(dtype, order="C"))  # NaN sorts last
    draw_counts = np.isfinite(sorted_draws).sum(-1)
    tail_counts = np.rint(draw_counts * (1 - INTERVAL_LEVEL) / 2).astype(int)
    return np.take_along_axis(sorted_draws, np.stack([tail_counts, draw_counts - 1 - tail_counts], axis=-1), -1).astype(
        float
    )


def _extend_intervals(values: Floats, intervals: Floats) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds, extended to include `values` where a skewed interval excludes them."""
    return np.minimum(intervals[..., 0], values), np.maximum(intervals[..., 1], values)
