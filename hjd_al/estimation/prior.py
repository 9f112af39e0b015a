"""Parameters of the item prior, and the posterior distribution of its concentration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import softmax
lazy from scipy.interpolate import PchipInterpolator
lazy from scipy.ndimage import gaussian_filter1d

from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.stats.smoothing import DirichletSmoother, has_unanimity_deficit
from hjd_al.util.arrays import Floats, Ints

_LOG_CONCENTRATION_OFFSETS = 0.3 * np.sinh(np.linspace(-3.6, 3.6, 11))
_NEGLIGIBLE_LOG_RATIO = 40
PRIOR_SAMPLE_COUNT = 8
_ATTENUATION_ITEM_COUNT = 50
_MAX_EFFECT_SCALE = 3.0  # the attenuation factor tends to 0 with the concentration


@dataclass(frozen=True)
class PriorParameters(ABC):
    """Parameters of the prior on an item's label probabilities, given its scores.

    Attributes:
        bias: Shape (n_labels,). Intercepts, approximately the logarithms of the overall label shares.
        weights: Shape (n_sources,). Score weights. They are non-negative, so a misleading score is ignored, not
            reversed.
        log_concentration: The higher it is, the less items vary around their prior means.
        is_dispersion_fixed: Whether the dispersion parameters were held at their defaults instead of being fitted.
        concentration_error: Standard deviation of the annotators' log-concentration around the population's.
        effect_scale: Factor for annotator effects that were fitted under a different concentration.
    """

    # Normal (mean, sd), used for intervals. It is wide, so that they cover every value that the votes allow.
    LOG_CONCENTRATION_HYPERPRIOR: ClassVar[tuple[float, float]]

    bias: Floats
    weights: Floats
    log_concentration: float
    _: KW_ONLY
    is_dispersion_fixed: bool = False
    concentration_error: float = 0.0
    effect_scale: float = 1.0

    @abstractmethod
    def compute_posterior(
        self, statistics: SufficientStatistics, scores: Floats, shift: Floats | float = 0.0
    ) -> Posterior:
        """Return each item's posterior, given the votes in `statistics`.

        Args:
            scores: Shape (n_items, n_labels, n_sources).
            shift: Shape (n_items, n_labels), or a scalar. Added to the weighted sum of `scores`.
        """

    def compute_log_likelihood(self, statistics: SufficientStatistics, scores: Floats) -> float:
        """Return the marginal log-likelihood of the votes, summed over the items."""
        return float(self.compute_posterior(statistics, scores).compute_log_likelihood().sum())

    def compute_prior(self, statistics: SufficientStatistics, scores: Floats) -> Posterior:
        """Return each item's distribution with the same exposure and no votes."""
        return self.compute_posterior(
            replace(statistics, counts=0 * statistics.counts, group_sizes=0 * statistics.group_sizes), scores
        )


def sample_prior_parameters(
    parameters: PriorParameters, statistics: SufficientStatistics, scores: Floats
) -> list[PriorParameters]:
    """Return copies of `parameters` at evenly spaced quantiles of the posterior of the log-concentration.

    The posterior is evaluated on a grid. Only items with more than one vote contribute to the likelihood.
    `scores` has shape (n_items, n_labels, n_sources).
    """
    if parameters.is_dispersion_fixed:
        return [parameters] * PRIOR_SAMPLE_COUNT
    has_multiple_votes = statistics.counts.sum(1) > 1
    informative_statistics = statistics[has_multiple_votes]
    informative_scores = scores[has_multiple_votes]
    knots = parameters.log_concentration + _LOG_CONCENTRATION_OFFSETS

    def compute_conditional_log_likelihood(log_concentration: float) -> float:
        """Condition on each item's first vote, which would seem informative with the other parameters fixed."""
        candidate = replace(parameters, log_concentration=log_concentration)
        first_vote_terms = normalize_rows(1.0 * informative_statistics.counts) * np.log(
            candidate.compute_prior(informative_statistics, informative_scores).compute_mean()
        )
        return candidate.compute_log_likelihood(informative_statistics, informative_scores) - float(
            first_vote_terms.sum()
        )

    grid = np.linspace(knots[0], knots[-1], 1001)
    (mean, sd) = parameters.LOG_CONCENTRATION_HYPERPRIOR
    log_likelihoods = (
        _interpolate_log_likelihood(compute_conditional_log_likelihood, knots, grid)
        if has_multiple_votes.any()
        else 0 * grid
    )
    likelihood = softmax(log_likelihoods)
    if parameters.concentration_error:
        kernel_sd = parameters.concentration_error / (grid[1] - grid[0])
        likelihood = gaussian_filter1d(likelihood, kernel_sd, mode="nearest")
    cdf = normalize_rows(likelihood * np.exp(-(((grid - mean) / sd) ** 2) / 2)).cumsum()
    quantiles = grid[np.searchsorted(cdf, (np.arange(PRIOR_SAMPLE_COUNT) + 0.5) / PRIOR_SAMPLE_COUNT)]

    samples = [replace(parameters, log_concentration=float(quantile)) for quantile in quantiles]
    return _rescale_effects(parameters, samples, scores[:_ATTENUATION_ITEM_COUNT]) if len(scores) else samples


def _interpolate_log_likelihood(compute_value: Callable[[float], float], knots: Floats, grid: Floats) -> Floats:
    """Return a unimodal log-likelihood on `grid`. It is evaluated outward from the middle knot, until negligible."""
    middle = len(knots) // 2
    values = {knots[middle]: compute_value(knots[middle])}
    for side in (knots[middle - 1 :: -1], knots[middle + 1 :]):
        for index, knot in enumerate(side):
            values[knot] = compute_value(knot)
            if index and values[knot] < max(values.values()) - _NEGLIGIBLE_LOG_RATIO:
                break
    interpolated = PchipInterpolator(*zip(*sorted(values.items()), strict=True), extrapolate=False)(grid)
    return np.asarray(np.nan_to_num(interpolated, nan=-np.inf))


def _rescale_effects(fitted: PriorParameters, samples: list[PriorParameters], scores: Floats) -> list[PriorParameters]:
    """Return `samples`, each with the `effect_scale` that preserves the annotators' label shares under `fitted`.

    The lower the concentration, the larger an effect must be to move those shares by the same amount.
    """
    no_votes = SufficientStatistics.from_counts(np.zeros(scores.shape[:2], int))
    fitted_attenuation, *attenuations = (
        float(parameters.compute_posterior(no_votes, scores).compute_attenuation().mean())
        for parameters in (fitted, *samples)
    )
    return [
        replace(sample, effect_scale=min(fitted_attenuation / attenuation, _MAX_EFFECT_SCALE))
        for sample, attenuation in zip(samples, attenuations, strict=True)
    ]


@dataclass(frozen=True)
class LikelihoodFamily(ABC):
    smoother_class: ClassVar[type[DirichletSmoother]]  # the baseline estimator

    label_shares: Floats  # (n_labels,): among the votes on training items

    def fit_parameters(
        self,
        statistics: SufficientStatistics,
        scores: Floats,
        warm_start: PriorParameters | None = None,
        first_statistics: SufficientStatistics | None = None,
    ) -> PriorParameters:
        """Return the maximum a posteriori parameters. `scores` has shape (n_items, n_labels, n_sources).

        The dispersion is fixed if it is fixed in `warm_start` or, without a `warm_start`, if too few items are
        unanimous. The marginal likelihood remains valid under a stopping rule that depends on earlier votes, such as
        requesting a third vote only if the first two disagree. The count of unanimous items does not, so it uses
        `first_statistics`, those of the same items without top-up votes.
        """
        parameters = self.maximize_posterior(
            statistics, scores, warm_start, fix_dispersion=bool(warm_start and warm_start.is_dispersion_fixed)
        )
        if warm_start or not len(scores):
            return parameters
        checked = first_statistics or statistics
        heterogeneity_factors = np.exp(-checked.sum_of_squares / (2 * checked.mean_probabilities**2))
        if has_unanimity_deficit(checked.counts, parameters.compute_prior(checked, scores), heterogeneity_factors):
            return self.maximize_posterior(statistics, scores, None, fix_dispersion=True)
        return parameters

    @abstractmethod
    def maximize_posterior(
        self,
        statistics: SufficientStatistics,
        scores: Floats,
        warm_start: PriorParameters | None,
        *,
        fix_dispersion: bool,
    ) -> PriorParameters:
        """Maximize the posterior density of the parameters. `warm_start` is an earlier result of this family."""

    @abstractmethod
    def build_effect_basis(self) -> Floats:
        """Return the basis of the annotator effects, shape (n_labels, n_directions).

        Each column is scaled by the typical standard deviation of annotators in that direction.
        """

    @abstractmethod
    def compute_head_targets(self, item_shares: Floats) -> Floats:
        """Map `item_shares`, shape (n_items, n_labels), to a head's regression targets, shape (n_items, n_targets)."""

    @abstractmethod
    def to_head_score(self, centered_predictions: Floats, overall_shares: Floats) -> Floats:
        """Map a head's predictions to a score of shape (n_items, n_labels).

        Args:
            centered_predictions: Shape (n_items, n_targets). Predicted targets minus their mean.
            overall_shares: Shape (n_labels,). Label shares among the head's training votes.
        """

    @abstractmethod
    def fit_smoothing_prior(self, statistics: SufficientStatistics, offered_counts: Ints) -> PriorParameters:
        """Return parameters whose posterior mean is the smoothed votes, which gives that baseline intervals.

        `offered_counts`, shape (n_labels,), is the number of votes in which each label was offered.
        """
