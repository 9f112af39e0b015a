"""The posterior of an item's label probabilities under a mixture of Dirichlet priors.

With equal exposures, all results are exact. Otherwise the denominator of a vote's probability is the exposure-weighted
sum of the label strengths. An auxiliary variable t, integrated out, makes the strengths independent. The integral is
approximated by its integrand at the mode, relative to the same value with equal exposures.
"""

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats, Ints

_NEWTON_ITERATIONS = 2


class DirichletMixture:
    """A `Posterior` under a Dirichlet mixture prior.

    Args:
        counts: Shape (n_items, n_labels).
        log_weights: Shape (n_items, n_components). Prior log-weights of the components.
        means: Shape (n_items, n_labels, n_components). Prior means of the components.
        exposure: Shape (n_items, n_labels).
    """

    def __init__(
        self, counts: Ints, log_weights: Floats, means: Floats, concentration: float, exposure: Floats
    ) -> None:
        self.counts = counts
        self.concentration = concentration
        self.exposure = exposure
        self._vote_counts = counts.sum(1, keepdims=True)
        self._shapes = concentration * means
        self._posterior_shapes = self._shapes + counts[:, :, None]
        t = self._find_mode()
        self._rates = 1 + t[:, None, :] * exposure[:, :, None]
        self._log_rates = np.log(self._rates)
        self._uniform_log_rate = np.log1p(self._vote_counts / concentration)
        log_joint = (
            log_weights
            + self._compute_increments(gammaln).sum(1)
            - gammaln(concentration + self._vote_counts)
            + gammaln(concentration)
        )
        log_joint += xlogy(self._vote_counts, t * concentration / np.maximum(self._vote_counts, 1))
        log_joint += (concentration + self._vote_counts) * self._uniform_log_rate - _compute_label_dot_products(
            self._posterior_shapes, self._log_rates
        )
        max_log_joint = log_joint.max(1, keepdims=True)
        self._log_evidence = max_log_joint + np.log(np.exp(log_joint - max_log_joint).sum(1, keepdims=True))
        self.weights = np.exp(log_joint - self._log_evidence)  # posterior weights of the components

    def compute_mean(self) -> Floats:
        return np.asarray((self._compute_posterior_component_means() @ self.weights[:, :, None])[..., 0])

    def compute_attenuation(self) -> Floats:
        """Return the attenuation of a shift along the scale: the within-item fraction of a vote's variance."""
        means = self._compute_posterior_component_means()
        ranks = np.arange(self.counts.shape[1])
        concentrations = self.concentration + self._vote_counts
        first_moments = ranks @ means
        second_moments = ranks**2 @ means
        within_variance = (
            self.weights * (second_moments - first_moments**2) * concentrations / (concentrations + 1)
        ).sum(1)
        total_variance = (self.weights * second_moments).sum(1) - (self.weights * first_moments).sum(1) ** 2
        return np.asarray((within_variance / total_variance)[:, None])

    def compute_log_likelihood(self) -> Floats:
        return np.asarray(self._log_evidence[:, 0] + (self.counts * np.log(self.exposure)).sum(1))

    def compute_gradient(self) -> Floats:
        """Return the gradient of the log-likelihood with respect to log(concentration * means).

        The shape is (n_items, n_labels, n_components). The gradient with respect to the log-weights is `weights`.
        """
        grad_concentration = (
            self._uniform_log_rate + digamma(self.concentration) - digamma(self.concentration + self._vote_counts)
        )
        grad_shapes = self._compute_increments(digamma) - self._log_rates + grad_concentration[:, :, None]
        return np.asarray(self.weights[:, None, :] * self._shapes * grad_shapes)

    def draw_samples(self, rng: np.random.Generator, draw_count: int) -> Floats:
        rows = np.arange(len(self.counts))
        cdf = self.weights.cumsum(1)[:, :-1]
        components = (rng.random((draw_count, len(rows), 1)) > cdf).sum(2)
        return normalize_rows(
            (rng.standard_gamma(self._posterior_shapes[rows, :, components]) + 1e-200)
            / self._rates[rows, :, components]
        )

    def _compute_posterior_component_means(self) -> Floats:
        strengths = self._posterior_shapes * self.exposure[:, :, None] / self._rates
        return np.asarray(strengths / strengths.sum(1, keepdims=True))

    def _find_mode(self) -> Floats:
        """Return the t at which the expected strengths sum to their prior sum, shape (n_items, n_components)."""
        exposure = self.exposure[:, :, None]
        exposed_shapes = self._posterior_shapes * exposure
        t = (
            self._vote_counts * (1 + self._vote_counts / self.concentration) / exposed_shapes.sum(1)
        )  # exact for equal exposures
        for _ in range(_NEWTON_ITERATIONS):  # Newton's method on the reciprocal of the sum, which is nearly linear
            inverse_rates = 1 / (1 + t[:, None, :] * exposure)
            total = _compute_label_dot_products(self._posterior_shapes, inverse_rates)
            t += (
                total * (total / self.concentration - 1) / _compute_label_dot_products(exposed_shapes, inverse_rates**2)
            )
        return np.asarray(np.maximum(t, 0))

    def _compute_increments(self, function: np.ufunc) -> Floats:
        """Return function(shapes + counts) - function(shapes), evaluated only where the count is positive."""
        increments = np.zeros(self._shapes.shape)
        has_votes = self.counts > 0
        increments[has_votes] = function(self._posterior_shapes[has_votes]) - function(self._shapes[has_votes])
        return increments


def _compute_label_dot_products(left_factors: Floats, right_factors: Floats) -> Floats:
    return np.asarray(np.einsum("ilc,ilc->ic", left_factors, right_factors))
