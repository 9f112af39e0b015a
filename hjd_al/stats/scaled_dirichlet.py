"""The posterior of an item's label probabilities under a scaled Dirichlet prior.

Label k has a gamma-distributed strength with mean `exp(log_means[k])` and shape `shapes[k]`, and the probabilities are
the normalized strengths. With shapes = c * means this is the Dirichlet distribution, whose posterior mean is (counts +
c * means) / (n + c). Free shapes let a label such as "unsure" vary less between items than the others.

Writing 1 / sum^n as an integral over an auxiliary variable t makes the strengths independent. Every quantity is
therefore a one-dimensional quadrature, for any number of labels or votes.
"""

from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln

from hjd_al.stats.posterior import normalize_rows
from hjd_al.util.arrays import Floats, Ints

_QUADRATURE_GRID = np.linspace(-3.6, 3.6, 31)[:, None]
_NODE_OFFSETS = np.sinh(_QUADRATURE_GRID)  # the spacing grows, for the integrand's heavy tails
_LOG_NODE_WIDTHS = np.log(np.cosh(_QUADRATURE_GRID) * (_QUADRATURE_GRID[1] - _QUADRATURE_GRID[0]))
_MAX_NEWTON_ITERATIONS = 12
_NEWTON_TOLERANCE = 1e-7
_MAX_EXPONENT = 350  # the product of two such exponentials is finite


class ScaledDirichlet:
    """A `Posterior` under a scaled Dirichlet prior. All arguments have shape (n_items, n_labels).

    The private arrays have the items on their last axis, because NumPy is several times slower along a short one.
    """

    def __init__(self, counts: Ints, log_means: Floats, shapes: Floats, exposure: Floats | None = None) -> None:
        self.counts = counts
        self.log_means = log_means
        self.shapes = shapes
        self.exposure = np.ones(counts.shape) if exposure is None else exposure
        self.posterior_shapes = shapes + counts
        self._counts = counts.T.astype(float, order="C")
        self._vote_counts = self._counts.sum(0)
        self._posterior_shapes = self.posterior_shapes.T.copy()
        self._log_rates = (np.log(shapes / self.exposure) - log_means).T.copy()
        self._scales = _compute_bounded_exp(-self._log_rates)
        mode, self._width = self._find_mode()
        nodes = mode + self._width * _NODE_OFFSETS
        # An outer product needs no exponential per cell. Shape (n_labels, n_nodes, n_items).
        odds = self._scales[:, None] * _compute_bounded_exp(nodes)
        denominators = odds + 1
        self._sigmoid = np.divide(odds, denominators, out=odds)
        self._softplus = np.log(denominators, out=denominators)  # log1p is slower, and only absolute errors matter
        log_density = self._vote_counts * nodes + _LOG_NODE_WIDTHS
        log_density -= np.einsum("ki,kni->ni", self._posterior_shapes, self._softplus)
        self._max_log_density = log_density.max(0)
        self._density = np.exp(log_density - self._max_log_density)
        self._total_density = self._density.sum(0)

    def compute_mean(self) -> Floats:
        return normalize_rows(self._expected_counts)

    def compute_attenuation(self) -> Floats:
        concentration = self._posterior_shapes.sum(0)[:, None]
        return np.asarray(concentration / (concentration + 1))

    def compute_log_likelihood(self) -> Floats:
        log_integral = self._max_log_density + np.log(self._total_density * self._width)
        label_terms = self._compute_increments(gammaln) - self._counts * self._log_rates
        return np.asarray(log_integral + label_terms.sum(0) - gammaln(self._vote_counts))

    def compute_gradients(self) -> tuple[Floats, Floats]:
        """Return the log-likelihood's gradients in the log-means and the log-shapes, each (n_items, n_labels)."""
        grad_log_rates = self._expected_counts - self.counts
        grad_shapes = self._compute_increments(digamma) - self._compute_expectation(self._softplus)
        return -grad_log_rates, grad_log_rates + self.shapes * grad_shapes.T

    def draw_samples(self, rng: np.random.Generator, draw_count: int) -> Floats:
        item_count, label_count = self.counts.shape
        thresholds = rng.random((item_count, draw_count)).T.astype(np.float32, order="C")
        cdfs = (self._density.cumsum(0)[:-1] / self._total_density).astype(np.float32)
        node_indices = (thresholds > cdfs[:, None]).sum(0, np.uint8)
        node_indices *= self._vote_counts > 0  # without votes, t is 0
        cells = node_indices * np.intp(item_count) + np.arange(item_count)
        strengths = self._sigmoid.reshape(label_count, -1).take(cells, axis=1)
        strengths /= self.exposure.T.copy()[:, None]
        gamma_draws = rng.standard_gamma(self.posterior_shapes, (draw_count, item_count, label_count))
        gamma_draws += 1e-200
        strengths *= np.moveaxis(gamma_draws, -1, 0)
        return normalize_rows(np.moveaxis(strengths, 0, -1))

    @cached_property
    def _expected_counts(self) -> Floats:
        return np.asarray(self._posterior_shapes * self._compute_expectation(self._sigmoid)).T

    def _compute_expectation(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("kni,ni->ki", values, self._density) / self._total_density)

    def _compute_increments(self, function: np.ufunc) -> Floats:
        """Return function(shapes + counts) - function(shapes), evaluated only where the count is positive."""
        has_votes = self._counts > 0
        increments = np.zeros(has_votes.shape)
        increments[has_votes] = function(self._posterior_shapes[has_votes]) - function(self.shapes.T[has_votes])
        return increments

    def _find_mode(self) -> tuple[Floats, Floats]:
        """Return the mode and the width of the integrand in log t, each of shape (n_items,), by Newton's method."""
        shapes = self._posterior_shapes
        total = shapes.sum(0)
        has_votes = self._vote_counts > 0
        target = np.where(has_votes, self._vote_counts, total / (total + 1))
        remainder = np.maximum(total - target, 1e-12 * total)
        mode = np.log(target / (shapes * self._scales).sum(0) * total / remainder)  # exact for equal scales
        for _ in range(_MAX_NEWTON_ITERATIONS):
            odds = self._scales * _compute_bounded_exp(mode)
            complements = 1 / (odds + 1)
            expected_counts = shapes * (odds * complements)
            curvature = (expected_counts * complements).sum(0) + 1e-12
            step = (target - expected_counts.sum(0)) / curvature
            mode += np.minimum(np.maximum(step, -3), 3)
            if np.abs(step).max(initial=0) < _NEWTON_TOLERANCE:
                break
        return mode, np.minimum(1 / np.sqrt(curvature), 3) * np.where(has_votes, 1, 1.5)


def _compute_bounded_exp(exponents: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(exponents, _MAX_EXPONENT)))
