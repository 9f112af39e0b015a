"""A latent position model for ordinal labels.

Each item has a discrete latent position on the scale, and its label probabilities are Dirichlet-distributed around that
position's profile. The scores set the prior probabilities of the positions, and tilt the profiles.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import log_softmax, softmax

from hjd_al.estimation.optimizer import ParameterBlock, create_bias_block, create_weight_block, find_posterior_mode
from hjd_al.estimation.prior import PriorParameters
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.mixture import DirichletMixture
from hjd_al.stats.ordinal_basis import OrdinalBasis
from hjd_al.util.arrays import Floats

_CONDITIONAL_CONCENTRATION_FACTOR = 3.0  # the concentration is this much higher, given the position
_PROFILE_SCORE_WEIGHT = 0.7  # coefficient of the summed score in the profiles' logits
_PROFILE_FLOOR = 1e-7  # added to every probability of a profile


@dataclass(frozen=True)
class LatentPositionParameters(PriorParameters):
    """Parameters of the latent position model.

    The joint probability of a vote's label and its item's position is softmax(bias) * kernel. The marginal label shares
    therefore do not depend on the kernel, and a common label has a raised probability in every profile.

    Attributes:
        kernel_residuals: Shape (n_labels, n_positions). Deviations from the distance decay, which allow bimodal
            profiles.
        offsets: Added to a score's trend coefficients, so that scores which separate the items preserve their mean.
    """

    LOG_CONCENTRATION_HYPERPRIOR = (2.1, 1.4)

    basis: OrdinalBasis
    log_sharpness: float
    kernel_residuals: Floats
    offsets: Floats

    @cached_property
    def distance_penalty(self) -> Floats:
        """Shape (n_labels, n_positions).

        It falls as the concentration rises, so one parameter controls the dispersion.
        """
        return np.asarray(np.exp(self.log_sharpness - self.log_concentration / 2) * self.basis.distances)

    @cached_property
    def log_kernel(self) -> Floats:
        """Log-probability of each position given a vote's label, shape (n_labels, n_positions)."""
        return np.asarray(log_softmax(self.kernel_residuals - self.distance_penalty, axis=1))

    @cached_property
    def profiles(self) -> Floats:
        """Mean label probabilities at each position, shape (n_labels, n_positions)."""
        return np.asarray(softmax(self.bias[:, None] + self.log_kernel, axis=0))

    @property
    def concentration(self) -> float:
        return float(_CONDITIONAL_CONCENTRATION_FACTOR * np.exp(self.log_concentration))

    def compute_components(self, score: Floats) -> tuple[Floats, Floats]:
        """Return the mixture components for the summed `score`, shape (n_items, n_labels).

        Returns:
            The positions' log-probabilities, shape (n_items, n_positions), and profiles, (n_items, n_labels,
                n_positions).
        """
        log_marginals = np.logaddexp.reduce(self.bias[:, None] + self.log_kernel)
        logits = (
            log_marginals + (score @ self.basis.polynomial_trend_projection + self.offsets) @ self.basis.trend_basis
        )
        multipliers = softmax(_PROFILE_SCORE_WEIGHT * score, axis=1) + 1e-30
        profiles = self.profiles + _PROFILE_FLOOR
        return log_softmax(logits, axis=1), multipliers[:, :, None] * profiles / (multipliers @ profiles)[:, None, :]

    def compute_posterior(
        self, statistics: SufficientStatistics, scores: Floats, shift: Floats | float = 0.0
    ) -> DirichletMixture:
        log_position_priors, means = self.compute_components(scores @ self.weights + shift)
        log_weights = log_position_priors + _compute_heterogeneity_correction(statistics, means, self.concentration)[0]
        return DirichletMixture(statistics.counts, log_weights, means, self.concentration, statistics.exposure)


def fit_latent_positions(
    basis: OrdinalBasis,
    statistics: SufficientStatistics,
    scores: Floats,
    warm_start: PriorParameters | None,
    *,
    fix_dispersion: bool,
) -> LatentPositionParameters:
    """Return the maximum a posteriori parameters. `scores` has shape (n_items, n_labels, n_sources)."""
    label_count, source_count = scores.shape[1:]
    log_shares = np.log(basis.label_shares)
    dispersion_block = partial(ParameterBlock, is_dispersion=True)
    blocks = [
        create_bias_block(label_count, curvature=basis.label_shares, initial_value=log_shares - log_shares.mean()),
        create_weight_block(source_count, curvature=0.5),
        ParameterBlock("offsets", (len(basis.trend_basis),), prior=(0, 0.3), bounds=(-5, 5), curvature=2),
        dispersion_block("log_concentration", (), prior=(2.1, 0.8), bounds=(-3, 7), curvature=0.1),
        dispersion_block("log_sharpness", (), prior=(1.7, 0.8), bounds=(-3, 6), curvature=0.1),
        dispersion_block("kernel_residuals", basis.distances.shape, prior=(0, 0.5), bounds=(-6, 6), curvature=0.003),
    ]
    return find_posterior_mode(
        blocks,
        partial(LatentPositionParameters, basis=basis),
        lambda parameters: compute_log_likelihood_and_gradient(parameters, statistics, scores),
        item_count=len(scores),
        warm_start=warm_start,
        fix_dispersion=fix_dispersion,
        tolerances={"ftol": 1e-6, "gtol": 0.03},
    )


def compute_log_likelihood_and_gradient(
    parameters: LatentPositionParameters, statistics: SufficientStatistics, scores: Floats
) -> tuple[float, Floats]:
    """Return the marginal log-likelihood, and its gradient in the block order of `fit_latent_positions`."""
    basis = parameters.basis
    profiles = parameters.profiles
    log_position_priors, means = parameters.compute_components(scores @ parameters.weights)
    correction, correction_grad_shapes, correction_grad_rates = _compute_heterogeneity_correction(
        statistics, means, parameters.concentration
    )
    posterior = DirichletMixture(
        statistics.counts, log_position_priors + correction, means, parameters.concentration, statistics.exposure
    )
    grad_positions = posterior.weights - np.exp(log_position_priors)
    grad_shapes = posterior.compute_gradient() + posterior.weights[:, None, :] * correction_grad_shapes
    grad_logits = grad_shapes - means * grad_shapes.sum(1, keepdims=True)
    grad_offsets = grad_positions @ basis.trend_basis.T
    grad_weights = np.tensordot(
        grad_offsets @ basis.polynomial_trend_projection.T + _PROFILE_SCORE_WEIGHT * grad_logits.sum(2), scores
    )
    grad_profiles = grad_logits.sum(0) * profiles / (profiles + _PROFILE_FLOOR)
    grad_joint = grad_profiles + profiles * (grad_positions.sum(0) - grad_profiles.sum(0))
    grad_residuals = grad_joint - np.exp(parameters.log_kernel) * grad_joint.sum(1, keepdims=True)
    grad_sharpness = -(grad_residuals * parameters.distance_penalty).sum()
    grad_dispersion = [
        grad_shapes.sum() + (posterior.weights * correction_grad_rates).sum() - grad_sharpness / 2,
        grad_sharpness,
    ]
    gradient = [grad_joint.sum(1), grad_weights, grad_offsets.sum(0), grad_dispersion, grad_residuals.ravel()]
    return float(posterior.compute_log_likelihood().sum()), np.concatenate(gradient)


def _compute_heterogeneity_correction(
    statistics: SufficientStatistics, means: Floats, concentration: float
) -> tuple[Floats, Floats, Floats]:
    """Return the change in each position's log-likelihood from giving each annotator group its own exposure.

    Annotators who rate high and low disagree even on an item with a narrow profile. The correction is evaluated near
    the posterior mean of the strengths. `means` has shape (n_items, n_labels, n_positions).

    Returns:
        The correction, shape (n_items, n_positions); its gradient with respect to log(concentration * means); and its
            gradient with respect to log(concentration) through the rates.
    """
    group_sizes = statistics.group_sizes[:, :, None]
    vote_counts = statistics.counts.sum(1)[:, None, None]
    exposure = statistics.exposure[:, :, None]
    shapes = concentration * means
    rates = concentration + vote_counts * exposure
    strengths = (shapes + statistics.counts[:, :, None]) / rates
    pooled_totals = exposure.mT @ strengths
    group_totals = statistics.group_exposures @ strengths
    gradient = (
        exposure * (vote_counts / pooled_totals) - statistics.group_exposures.mT @ (group_sizes / group_totals)
    ) / rates
    correction = (group_sizes.mT @ np.log(pooled_totals / group_totals))[:, 0]
    return correction, gradient * shapes, -concentration * np.einsum("ilp,ilp->ip", gradient, strengths)
