"""A prior on the mean annotator effect, from the level of the judges and the added scores.

A source's level is a noisy observation of the crowd's logit offset from the annotators. The offset is normal for each
standard deviation of the effects, and the source's error is a Cauchy variable. Both are scale mixtures of normal
distributions, so the posterior is a mixture of Kalman updates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, chdtri, softmax
lazy from scipy.linalg import null_space

from hjd_al.estimation.annotator_effects import EFFECT_SD_GRID, add_antithetic_draws, compute_matrix_sqrt
from hjd_al.estimation.population import POSTERIOR_DRAW_COUNT, AnnotatorMixture
from hjd_al.estimation.source_level import SourceLevel
from hjd_al.util.arrays import Floats, Ints

# A good source's error in a share of 1/2. It is fixed, because the fit across items cannot reveal a shift.
_LEVEL_SD = 0.07  # for the test of a discrepancy
_LEVEL_SCALE = 0.05  # of the Cauchy distribution, which then has the median absolute error of that normal one
_VARIANCE_FACTORS = 1 / chdtri(1, (np.arange(8) + 0.5) / 8)  # quantiles of the Cauchy distribution's mixing variable
# The rest was chosen on the development data, for the most gain within the limits on the harm from shifted scores.
# With two labels the MJDs' own error is smallest, so a shift does the most harm in proportion.
_BINARY_LEVEL_SCALE = 0.09
# A larger team has less to gain and as much to lose, so the scale grows with its size.
_SMALL_TEAM_SIZE = 3
_TEAM_SIZE_EXPONENT = 0.75
# The prior of the effects' standard deviation is wide for the sake of intervals. The shift tilts it to lower values.
_EFFECT_SD_TILT = 1.5
# A Dirichlet prior on the crowd's level. Of two conflicting levels, it makes the more extreme one the outlier.
_LABEL_CONCENTRATION = 2.0
_MAX_TOTAL_CONCENTRATION = 6.0
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class OffsetPrior:
    """What the votes alone say about the crowd's logit offset from the annotators. Its mean is 0.

    Attributes:
        weights: Shape (n_sds,). The probability of each standard deviation in `EFFECT_SD_GRID`.
        covariances: Shape (n_sds, n_labels, n_labels). The offset's covariance under each.
        estimation_errors: Shape (n_draws, n_labels). Draws of the error in the annotators' own level.
        team_size: The effective number of annotators.
    """

    weights: Floats
    covariances: Floats
    estimation_errors: Floats
    team_size: float


@dataclass(frozen=True)
class LevelPosterior:
    """The crowd's logit offset from the annotators, given the levels of `sources`.

    Attributes:
        source_offset: Shape (n_labels,). The offset according to the sources alone.
        shift: Shape (n_labels,). The estimate of the offset.
        errors: Shape (n_draws, n_labels). Centered posterior draws of the offset.
        p_value: Of the hypothesis that the annotators are a random sample of the crowd, and that the sources have only
            a good source's error.
    """

    sources: Sequence[SourceLevel]
    source_offset: Floats
    shift: Floats
    errors: Floats
    p_value: float

    def update_population(self, population: AnnotatorMixture) -> AnnotatorMixture:
        return replace(population.shift_effects(self.shift), sampling_errors=self.errors)


def fit_level_posterior(
    sources: Sequence[SourceLevel], prior: OffsetPrior, mirrored_labels: Ints | None
) -> LevelPosterior | None:
    """Update `prior` with the levels of `sources`. Returns None for a pair without a tie, which has no level.

    Models share their errors, so the sources count as one observation, whose variance grows with their disagreement.
    `LevelSources` describes `mirrored_labels`.
    """
    label_count = prior.estimation_errors.shape[1]
    if not (contrasts := _build_contrasts(label_count, mirrored_labels)).size:
        return None
    offsets = np.array([source.offset for source in sources]) @ contrasts
    offset = offsets.mean(0)
    # One vote has a variance of 1/4 at a share of 1/2.
    unit_covariance = 4 * contrasts.T @ np.mean([source.vote_covariance for source in sources], axis=0) @ contrasts
    other_covariances = (
        contrasts.T @ prior.covariances @ contrasts
        + _compute_second_moments(prior.estimation_errors @ contrasts)
        + _compute_second_moments(offsets - offset)
    )
    squared_distances = np.linalg.solve(other_covariances + _LEVEL_SD**2 * unit_covariance, offset) @ offset
    p_value = float(prior.weights @ chdtrc(len(offset), squared_distances))

    # The components have shape (n_variance_factors, n_sds).
    scale = _LEVEL_SCALE if len(offset) > 1 else _BINARY_LEVEL_SCALE
    scale *= max(1, prior.team_size / _SMALL_TEAM_SIZE) ** _TEAM_SIZE_EXPONENT
    precisions = np.linalg.inv(other_covariances + np.multiply.outer(scale**2 * _VARIANCE_FACTORS, [unit_covariance]))
    gains = prior.covariances @ contrasts @ precisions
    means = gains @ offset
    covariances = prior.covariances - gains @ contrasts.T @ prior.covariances
    log_shares = np.mean([source.interpolate_log_shares(means) for source in sources], axis=0)
    log_likelihoods = (np.linalg.slogdet(precisions)[1] - precisions @ offset @ offset) / 2
    log_priors = min(_LABEL_CONCENTRATION, _MAX_TOTAL_CONCENTRATION / label_count) * log_shares.sum(-1)
    log_weights = log_likelihoods + log_priors + np.log(np.maximum(prior.weights, 1e-300))
    shift = np.tensordot(softmax(log_weights - _EFFECT_SD_TILT * np.log(EFFECT_SD_GRID)), means)
    errors = _draw_centered_mixture(softmax(log_weights).ravel(), np.concatenate(means), np.concatenate(covariances))
    return LevelPosterior(sources, contrasts @ offset, shift, errors, p_value)


def _build_contrasts(label_count: int, mirrored_labels: Ints | None) -> Floats:
    """Return an orthonormal basis, (n_labels, n_contrasts), of the logit offsets that a level can show.

    A constant changes no probability, and an offset toward one side of a pair has no meaning in canonical order.
    """
    identity = np.eye(label_count)
    asymmetries = 0 * identity if mirrored_labels is None else identity - identity[mirrored_labels]
    return np.asarray(null_space(np.vstack([np.ones(label_count), asymmetries])))


def _compute_second_moments(rows: Floats) -> Floats:
    return np.asarray(rows.T @ rows / len(rows))


def _draw_centered_mixture(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """Draw from a mixture of normal distributions, minus its mean. The result has shape (n_draws, n_labels).

    The components follow a low-discrepancy sequence, because consumers take short slices of the draws. The arguments
    have shapes (n_components,), (n_components, n_labels) and (n_components, n_labels, n_labels).
    """
    mean = weights @ means
    order = np.argsort(means @ mean)
    quantiles = (0.5 + _GOLDEN_RATIO * np.arange(POSTERIOR_DRAW_COUNT // 2)) % 1
    components = order[np.searchsorted(weights[order].cumsum(), quantiles)]
    deviations = np.random.default_rng(0).standard_normal((len(components), len(mean)))
    deviations = np.matvec(compute_matrix_sqrt(covariances)[components], deviations)
    return np.asarray(np.repeat(means[components] - mean, 2, axis=0) + add_antithetic_draws(deviations))
