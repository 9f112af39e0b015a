"""A source's level, its mean label probabilities, as a logit offset from the annotators' level."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from hjd_al.estimation.hierarchical_model import HierarchicalModel
from hjd_al.estimation.population import AnnotatorMixture, fit_logit_shift
from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats, Ints

MIN_LEVEL_ITEMS = 30
_MIN_Z_SCORE = 3.0
_MIN_CORRELATION = 0.45  # with a team's noisy MJDs; a source that has 0.7 with the crowd's rarely falls below it
_CORRELATION_TOLERANCE = 0.1  # below the best source's, so that a weak source does not dilute a good one
_MAX_SLOPE = 2.5  # flatter scores, such as cosine similarities, are not probabilities
_MIN_SHARE = 1e-3
_DRAWN_CELLS = 12_000
_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True)
class SourceLevel:
    """The level of one source, on the training items that it scored.

    Attributes:
        correlation: Between its probabilities and posterior draws of the items' MJDs.
        shares: Shape (n_labels,). Its level.
        annotator_shares: Shape (n_labels,). The level of the MJDs without it.
        offset: Shape (n_labels,). Added to every annotator effect, it turns `annotator_shares` into `shares`.
        vote_covariance: Shape (n_labels, n_labels). The covariance that `offset` would have if `shares` were as
            uncertain as one vote (delta method). It is larger for the labels that the source finds rare.
    """

    name: str
    correlation: float
    shares: Floats
    annotator_shares: Floats
    offset: Floats
    vote_covariance: Floats

    def interpolate_log_shares(self, offsets: Floats) -> Floats:
        """Return the logarithms of the level at `offsets`, by a secant. Both have shape (..., n_labels)."""
        attenuation = np.log(self.shares / self.annotator_shares).std() / max(self.offset.std(), 1e-9)
        return np.asarray(log_softmax(np.log(self.annotator_shares) + min(attenuation, 1) * offsets, axis=-1))


def measure_source_levels(model: HierarchicalModel, population: AnnotatorMixture) -> list[SourceLevel]:
    """Return the levels of those of the evidence's `level_sources` that follow the votes best across items."""
    names = model.evidence.level_sources.names
    levels = [level for name in names if (level := _measure_source_level(model, population, name))]
    best_correlation = max((level.correlation for level in levels), default=0)
    return [level for level in levels if level.correlation >= best_correlation - _CORRELATION_TOLERANCE]


def _measure_source_level(model: HierarchicalModel, population: AnnotatorMixture, name: str) -> SourceLevel | None:
    """Return the level of the source `name`, or None if it does not fit the votes."""
    scores = model.evidence.scores[name]
    items = model.design.truncate_items(np.flatnonzero(model.evidence.train & np.isfinite(scores).all(1)))
    if len(items) < MIN_LEVEL_ITEMS:
        return None
    probabilities = softmax(scores[items], axis=1)
    deviations = probabilities - probabilities.mean(0)
    if not _has_positive_covariance(model, items, deviations):
        return None
    draw_count = max(1, _DRAWN_CELLS // probabilities.size)
    strengths = model.fit.compute_posterior(model.design, items).draw_samples(np.random.default_rng(0), draw_count)

    def compute_shares(offset: Floats) -> Floats:
        return np.asarray(population.average_over_types(strengths * np.exp(offset)).mean((0, 1)))

    shares = normalize_rows(np.maximum(probabilities.mean(0), _MIN_SHARE))
    offset = fit_logit_shift(compute_shares, shares)
    # The fit is measured at the source's level, so that it does not depend on the annotators' offset.
    mjd_draws = population.average_over_types(strengths * np.exp(offset))
    mjd_deviations = mjd_draws - mjd_draws.mean((0, 1))
    slope = (deviations * mjd_deviations).mean() / deviations.var()
    correlation = float(slope * deviations.std() / mjd_deviations.std())
    if correlation < _MIN_CORRELATION or slope > _MAX_SLOPE:
        return None
    steps = _DIFFERENCE_STEP * np.eye(len(shares))
    jacobian = (np.array([compute_shares(offset + step) for step in steps]) - compute_shares(offset)) / _DIFFERENCE_STEP
    inverse = np.linalg.inv(jacobian + 1 / len(shares))  # the constant fills the null space, and contrasts remove it
    vote_covariance = inverse.T @ (np.diag(shares) - np.outer(shares, shares)) @ inverse
    return SourceLevel(name, correlation, shares, compute_shares(0 * offset), offset, vote_covariance)


def _has_positive_covariance(model: HierarchicalModel, items: Ints, deviations: Floats) -> bool:
    """Test whether the centered probabilities `deviations`, (n_items, n_labels), covary with the votes on `items`.

    This one-sided z-test uses no fitted weight, which could make a source agree with the MJDs by chance.
    """
    evidence = model.evidence.drop_top_up_votes()
    vote_counts = evidence.counts[items].sum(1, keepdims=True)
    vote_totals = evidence.sum_by_item(model.debiased_votes[~model.evidence.votes.is_top_up])[items]
    vote_shares = vote_totals / np.maximum(vote_counts, 1)
    products = (deviations * (vote_counts > 0) * (vote_shares - vote_shares.mean(0))).sum(1)
    return bool(products.mean() * np.sqrt(len(items)) > _MIN_Z_SCORE * products.std() + 1e-9)
