"""The likelihood family of nominal labels: a scaled Dirichlet prior whose mean is log-linear in the scores."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from hjd_al.estimation.annotator_effects import build_label_basis
from hjd_al.estimation.optimizer import ParameterBlock, create_bias_block, create_weight_block, find_posterior_mode
from hjd_al.estimation.prior import LikelihoodFamily, PriorParameters
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.scaled_dirichlet import ScaledDirichlet
from hjd_al.stats.smoothing import DEFAULT_CONCENTRATION, DirichletSmoother
from hjd_al.util.arrays import Floats, Ints

_LOG_CONCENTRATION_PRIOR = (float(np.log(DEFAULT_CONCENTRATION)), 0.6)
_HEAD_FLOOR = 0.15  # relative to a label's overall share, since a linear head can predict a negative share


class NominalFamily(LikelihoodFamily):
    smoother_class = DirichletSmoother

    def maximize_posterior(
        self,
        statistics: SufficientStatistics,
        scores: Floats,
        warm_start: PriorParameters | None,
        *,
        fix_dispersion: bool,
    ) -> PriorParameters:
        label_count, source_count = scores.shape[1:]
        dispersion_block = partial(ParameterBlock, is_dispersion=True)
        blocks = [
            create_bias_block(label_count, curvature=0.3),
            create_weight_block(source_count, curvature=1),
            dispersion_block("log_shape_factors", (label_count,), prior=(0, 0.5), bounds=(-4, 4), curvature=0.02),
            # This prior is Student's t, so that a few unanimous items can override it.
            dispersion_block(
                "log_concentration", (), _LOG_CONCENTRATION_PRIOR, bounds=(-3, 7), curvature=0.05, degrees_of_freedom=6
            ),
            dispersion_block("power", (), prior=(0.3, 0.4), bounds=(0, 1), curvature=0.02),
        ]
        return find_posterior_mode(
            blocks,
            NominalParameters,
            lambda parameters: _compute_log_likelihood_and_gradient(parameters, statistics, scores),
            item_count=len(scores),
            warm_start=warm_start,
            fix_dispersion=fix_dispersion,
            tolerances={"ftol": 1e-9, "gtol": 0.01},
        )

    def build_effect_basis(self) -> Floats:
        return build_label_basis(self.label_shares)

    def compute_head_targets(self, item_shares: Floats) -> Floats:
        return item_shares

    def to_head_score(self, centered_predictions: Floats, overall_shares: Floats) -> Floats:
        """Return the log-ratio of the predicted shares to `overall_shares`."""
        ratio = np.maximum(1 + centered_predictions / overall_shares, 0)
        return np.asarray(np.log((ratio + _HEAD_FLOOR) / (1 + _HEAD_FLOOR)))

    def fit_smoothing_prior(self, statistics: SufficientStatistics, offered_counts: Ints) -> PriorParameters:
        """Return a plain Dirichlet prior without scores, whose posterior mean is the smoothed votes."""
        bias = np.log(self.label_shares / (offered_counts + 1))
        concentration = DirichletSmoother(statistics.counts).concentration
        return NominalParameters(bias, np.zeros(0), np.log(concentration), log_shape_factors=0 * bias, power=1)


@dataclass(frozen=True)
class NominalParameters(PriorParameters):
    """Parameters of the scaled Dirichlet prior for K labels.

    means = softmax(bias + scores @ weights)
    shapes = concentration / K * exp(log_shape_factors) * (K * means) ** power
    """

    LOG_CONCENTRATION_HYPERPRIOR = (1.0, 1.6)

    log_shape_factors: Floats  # (n_labels,)
    power: float  # 1 with equal shape factors is the Dirichlet; at 0 a label's sd is proportional to its mean

    def compute_posterior(
        self, statistics: SufficientStatistics, scores: Floats, shift: Floats | float = 0.0
    ) -> ScaledDirichlet:
        log_prior = log_softmax(self.bias + scores @ self.weights + shift, axis=1)
        log_label_count = np.log(len(self.bias))
        log_shapes = (
            self.log_concentration
            - log_label_count
            + self.log_shape_factors
            + self.power * (log_prior + log_label_count)
        )
        return ScaledDirichlet(statistics.counts, log_prior, np.exp(np.maximum(log_shapes, -12)), statistics.exposure)

    def compute_log_likelihood(self, statistics: SufficientStatistics, scores: Floats) -> float:
        return _compute_corrected_log_likelihood(self.compute_posterior(statistics, scores), statistics)[0]


def _compute_corrected_log_likelihood(
    posterior: ScaledDirichlet, statistics: SufficientStatistics
) -> tuple[float, Floats]:
    """Return the log-likelihood with a second-order correction for annotator heterogeneity.

    The second result, shape (n_items, n_labels), is the gradient of the correction with respect to the log-shapes.
    """
    effective_shapes = posterior.posterior_shapes + statistics.mean_probabilities
    correction = statistics.sum_of_squares / effective_shapes / 2
    log_likelihood = posterior.compute_log_likelihood().sum() + correction.sum()
    return float(log_likelihood), -correction * posterior.shapes / effective_shapes


def _compute_log_likelihood_and_gradient(
    parameters: NominalParameters, statistics: SufficientStatistics, scores: Floats
) -> tuple[float, Floats]:
    """Return the marginal log-likelihood, and its gradient in the block order of `maximize_posterior`."""
    posterior = parameters.compute_posterior(statistics, scores)
    grad_means, grad_shapes = posterior.compute_gradients()
    log_likelihood, correction_grad_shapes = _compute_corrected_log_likelihood(posterior, statistics)
    grad_shapes += correction_grad_shapes
    grad_log_prior = grad_means + parameters.power * grad_shapes
    grad_logits = grad_log_prior - np.exp(posterior.log_means) * grad_log_prior.sum(1, keepdims=True)
    grad_power = (grad_shapes * (posterior.log_means + np.log(len(parameters.bias)))).sum()
    grad_weights = np.tensordot(grad_logits, scores)
    gradient = [grad_logits.sum(0), grad_weights, grad_shapes.sum(0), [grad_shapes.sum(), grad_power]]
    return log_likelihood, np.concatenate(gradient)
