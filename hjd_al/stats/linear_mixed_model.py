"""A linear mixed model of label bias: how much more often than others each annotator chooses each label.

For each label, a vote's indicator is the sum of an item effect, an annotator's bias and noise. Biases are normal with
mean 0. A few annotators say little about their standard deviation, so every estimate is marginalized over it.

`estimation.annotator_effects` also models differences between annotators, and its numbers are not comparable with
these. Its effects are logit offsets, which the calibrated estimator fits to keep each MJD a distribution. A label bias
is a difference of vote shares that depends on the votes alone. So `annotators` can report it before any update and with
any estimator, and `shares` can subtract it from a mean of votes.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, softmax
lazy from scipy.optimize.elementwise import find_root

from hjd_al.stats.vote_arrays import VoteArrays, build_membership_matrix
from hjd_al.util.arrays import Floats, Ints

_MAX_ANNOTATORS = 2500  # time is cubic in this; the biases of less active annotators count as noise
_BIAS_SD_GRID = ((np.arange(40) + 0.5) / 40) ** 1.5  # equal prior mass, as fractions of the maximum SD
_TOLERANCE = 1e-8


class LabelBiasModel:
    """Estimates linear combinations of the label biases.

    With `same_items`, annotators are compared only on items that they share. Otherwise items are assumed to be assigned
    at random, so that votes on different items can be compared too.
    """

    def __init__(self, votes: VoteArrays, *, same_items: bool) -> None:
        _, by_item = build_membership_matrix(votes.item_keys)
        annotators, by_annotator = build_membership_matrix(votes.annotator_keys)
        sizes = by_item.sum(1)
        comparable_counts = by_annotator @ (by_item.T @ sizes > 1 if same_items else np.ones(len(votes)))
        most_active = np.argsort(-comparable_counts, kind="stable")[:_MAX_ANNOTATORS]
        rows = np.sort(most_active[comparable_counts[most_active] > 1])
        self.annotators = annotators[rows]
        by_annotator = by_annotator[rows]
        self.by_annotator = by_annotator  # (n_annotators, n_votes)

        # Generalized least squares: remove from each vote the component that it shares with its item.
        correlation = 1.0 if same_items else _estimate_intraclass_correlation(votes.indicators, by_item)
        shrinkage = correlation / (1 - correlation + sizes * correlation)
        precision = 1 - by_item.T @ (shrinkage * sizes)
        indicators = (
            votes.indicators if same_items else votes.indicators - precision @ votes.indicators / precision.sum()
        )
        residuals = indicators - by_item.T @ (shrinkage[:, None] * (by_item @ indicators))
        incidence = by_annotator @ by_item.T
        information = np.diag(by_annotator.sum(1)) - ((incidence * shrinkage) @ incidence.T).toarray()
        if not same_items:
            information -= np.outer(by_annotator @ precision, by_annotator @ precision) / precision.sum()

        # In the eigenbasis, the estimates of the biases are independent.
        eigenvalues, self._eigenvectors = np.linalg.eigh(information)
        self._is_identified = eigenvalues > _TOLERANCE
        self._eigenvalues = np.where(self._is_identified, eigenvalues, 0)
        self._scores = self._eigenvectors.T @ (by_annotator @ residuals) * self._is_identified[:, None]
        self._least_squares = self._scores / np.where(self._is_identified, eigenvalues, 1)[:, None]

        # Half a pseudo-annotator for and against each label keeps the SD positive if everyone agrees.
        share = (len(annotators) * votes.indicators.mean(0) + 0.5) / (len(annotators) + 1)
        self._max_sd = np.sqrt(share * (1 - share))
        residual_squares = (indicators * residuals).sum(0) - (self._scores * self._least_squares).sum(0)
        degrees_of_freedom = len(votes) - (len(sizes) if same_items else 1) - self._is_identified.sum()
        self._noise_variance = (np.maximum(residual_squares, 0) + self._max_sd**2) / (max(0, degrees_of_freedom) + 1)

    def estimate_posterior(
        self, combinations: Floats, other_variance: Floats | float = 0.0, *, new_effect_weight: float = 0.0
    ) -> tuple[Floats, Floats]:
        """Return the posterior means and 95% margins of `combinations`, each with shape (n_combinations, n_labels).

        Args:
            combinations: Shape (n_combinations, n_annotators). Coefficients of the label biases.
            other_variance: Variance of an independent error, which is added to the posterior's.
            new_effect_weight: Adds this multiple of the variance of an unobserved annotator's bias.
        """
        rotated = combinations @ self._eigenvectors
        squares = np.square(rotated)
        shape = (len(combinations), len(self._noise_variance))
        means = np.empty(shape)
        margins = np.empty(shape)
        extra_variance = np.broadcast_to(other_variance, shape)
        for label, (noise, scores) in enumerate(zip(self._noise_variance, self._scores.T, strict=True)):
            ratios = np.square(_BIAS_SD_GRID * self._max_sd[label]) / noise
            gains = ratios / (1 + np.outer(self._eigenvalues, ratios))  # (n_annotators, n_grid)
            weights = softmax((np.square(scores) @ gains / noise + np.log(gains / ratios).sum(0)) / 2)
            centers = rotated @ (gains * scores[:, None])
            means[:, label] = centers @ weights
            sds = np.sqrt(
                noise * (squares @ gains + new_effect_weight * ratios) + extra_variance[:, [label]] + _TOLERANCE**2
            )
            margins[:, label] = _compute_mixture_margin(centers - means[:, [label]], sds, weights)
        return means, margins

    def estimate_least_squares(self) -> Floats:
        """Return the unshrunk biases, with shape (n_annotators, n_labels)."""
        return np.asarray(self._eigenvectors @ self._least_squares)

    def compute_noise_variance(self, combination: Floats) -> Floats | None:
        """Return the (n_labels,) noise variance of an (n_annotators,) `combination` of the least-squares biases.

        The result is None if the votes do not identify the combination.
        """
        squares = np.square(combination @ self._eigenvectors)
        if squares[~self._is_identified].sum() > _TOLERANCE:
            return None
        return np.asarray(
            self._noise_variance * (squares[self._is_identified] / self._eigenvalues[self._is_identified]).sum()
        )


def _estimate_intraclass_correlation(indicators: Floats, by_item: csr_array) -> float:
    """Return the correlation between two votes on one item, from (n_votes, n_labels) `indicators`."""
    centered = indicators - indicators.mean(0)
    sizes = by_item.sum(1)
    squares = np.square(centered).sum()
    pair_count = (sizes * (sizes - 1)).sum()
    if not (pair_count and squares):
        return 0.0
    covariance = (np.square(by_item @ centered).sum() - squares) / pair_count
    return float(np.clip(covariance / (squares / len(indicators)), 0, 0.99))


def _compute_mixture_margin(centers: Floats, sds: Floats, weights: Floats) -> Floats:
    """Return the distance from 0 that contains 95% of each row's mixture of normals.

    `centers` and `sds` have shape (n_rows, n_components), and `weights` has shape (n_components,).
    """

    def compute_excess_mass(margins: Floats, rows: Ints) -> Floats:
        upper, lower = (ndtr((bound[:, None] - centers[rows]) / sds[rows]) for bound in (margins, -margins))
        return np.asarray((upper - lower) @ weights - 0.95)

    max_margins = (np.abs(centers) + 2 * sds).max(1)
    return np.asarray(find_root(compute_excess_mass, (0, max_margins), args=(np.arange(len(centers)),)).x)
