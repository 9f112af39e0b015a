"""Annotator random effects, and the sampling error of their mean.

An annotator's effect, `basis @ z`, is added to the label logits of every item. The vectors z are isotropic normal
around a population mean. That mean and the standard deviation are integrated out, under a Laplace approximation to each
annotator's likelihood.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from hjd_al.estimation.data import build_indicator_matrix
from hjd_al.util.arrays import Floats, Ints, Mask

EFFECT_SD_GRID = np.geomspace(0.03, 3, 25)
_EFFECT_SD_LOG_PRIOR = -(((np.log(EFFECT_SD_GRID / 0.65)) / 0.7) ** 2) / 2
_MEAN_PRIOR_SD = 2.0
_GROUP_PRIOR_SD = 0.5
_NEWTON_ITERATIONS = 5
_MAX_NEWTON_STEP_SIZE = 1.5
_MAX_DIRECTIONS = 12
_MAX_BATCH_CELLS = 20_000  # batches only save call overhead, and larger ones are slower
_MAX_COMPARED_COLUMNS = 5
_MIN_REPEATS_IF_SORTED = 30


@dataclass(frozen=True)
class VotePredictions:
    """Leave-one-out predictions of votes: softmax(logits + attenuation * annotator effect).

    Attributes:
        label_indices: Shape (n_votes,). The observed labels.
        annotator_indices: Shape (n_votes,). Consecutive integers from 0.
        logits: Shape (n_votes, n_labels). Predicted from the other votes on the item.
        attenuation: Shape (n_votes, 1). Factor in (0, 1] on the effect, due to the posterior variance of the item.
    """

    label_indices: Ints
    annotator_indices: Ints
    logits: Floats
    attenuation: Floats

    def compute_log_probabilities(self, effects: Floats) -> Floats:
        """Return the label log-probabilities, shape (n_votes, n_labels), for annotators with `effects`."""
        return np.asarray(log_softmax(self.logits + self.attenuation * effects, axis=1))


@dataclass(frozen=True)
class AnnotatorEffects:
    """Fitted annotator random effects, in logits.

    Attributes:
        basis: Shape (n_labels, n_directions).
        mean_effect: Shape (n_labels,). The estimated population mean.
        vote_effects: Shape (n_votes, n_labels). The annotator's effect, estimated without that vote.
        effects: Shape (n_annotators, n_labels). The mean of `vote_effects`, which is `mean_effect` with a single vote.
        new_vote_effects: Shape (n_annotators, n_labels). The effect for a vote that the fit did not use.
        covariances: Shape (n_annotators, n_directions, n_directions). Posterior covariance of each annotator's z.
        sd_posterior: Posterior probability of each standard deviation in `EFFECT_SD_GRID`.
    """

    basis: Floats
    mean_effect: Floats
    vote_effects: Floats
    effects: Floats
    new_vote_effects: Floats
    covariances: Floats
    sd_posterior: Floats
    _likelihoods: _AnnotatorLikelihoods

    @property
    def variance(self) -> float:
        """Posterior mean of the between-annotator variance of z."""
        return float(self.sd_posterior @ EFFECT_SD_GRID**2)

    def compute_half_reliability_votes(self, train_vote_count: int) -> float:
        """Return the number of votes at which the estimate of an annotator's effect has a reliability of 1/2."""
        information_per_vote = self._likelihoods.total_precision / train_vote_count
        return float(np.trace(information_per_vote) / (information_per_vote**2).sum() / self.variance)

    def compute_sigma_points(self) -> Floats:
        """Return effects of shape (2 * n_directions, n_labels), with mean 0 and the between-annotator covariance."""
        offsets = np.sqrt(self.variance * self.basis.shape[1]) * self.basis.T
        return np.concatenate([offsets, -offsets])

    def compute_sampling_covariances(self) -> Floats:
        """Return the covariance of the first error of `draw_mean_errors` for each entry of `sd_posterior`.

        The shape is (n_sds, n_labels, n_labels).
        """
        covariances = np.array([self._likelihoods.compute_mean_covariance(sd) for sd in EFFECT_SD_GRID])
        return np.asarray(self.basis @ (covariances - self._likelihoods.compute_mean_covariance(0)) @ self.basis.T)

    def draw_mean_errors(self, rng: np.random.Generator, draw_count: int) -> tuple[Floats, Floats]:
        """Draw errors of `mean_effect`, as two arrays of shape (n_draws, n_labels).

        The first is due to the finite number of annotators, and the second to the finite number of votes.
        """
        sd_indices = rng.choice(len(EFFECT_SD_GRID), draw_count // 2, p=self.sd_posterior)
        sampling_errors, estimation_errors = rng.standard_normal((2, draw_count // 2, self.basis.shape[1]))
        homogeneous_covariance = self._likelihoods.compute_mean_covariance(0)
        for sd_index in np.unique(sd_indices):
            sampling_errors[sd_indices == sd_index] @= compute_matrix_sqrt(
                self._likelihoods.compute_mean_covariance(EFFECT_SD_GRID[sd_index]) - homogeneous_covariance
            )

        estimation_errors @= compute_matrix_sqrt(homogeneous_covariance)
        return add_antithetic_draws(sampling_errors) @ self.basis.T, add_antithetic_draws(
            estimation_errors
        ) @ self.basis.T

    def estimate_with_groups(self, groups: Ints) -> Floats:
        """Return `effects` shrunk toward each annotator's group mean instead of the population mean.

        `groups` has shape (n_annotators,), and the result has shape (n_annotators, n_labels).
        """
        variance = self.variance
        identity = np.eye(self.basis.shape[1])
        precisions, information_vectors = self._likelihoods.compute_marginal_terms(np.sqrt(variance))
        information_vectors = information_vectors - precisions @ np.linalg.lstsq(self.basis, self.mean_effect)[0]
        effects = self.effects.copy()
        for group in np.unique(groups):
            is_member = groups == group
            group_effect = np.linalg.solve(
                precisions[is_member].sum(0) + identity / _GROUP_PRIOR_SD**2, information_vectors[is_member].sum(0)
            )
            variances = variance * self._likelihoods.variance_factors[is_member, None]
            effects[is_member] += (identity - variances * precisions[is_member]) @ group_effect @ self.basis.T
        return effects


def add_antithetic_draws(draws: Floats) -> Floats:
    """Interleave the rows of `draws` with their negatives, so that the mean is exactly 0."""
    return np.stack([draws, -draws], axis=1).reshape(2 * len(draws), -1)


def build_label_basis(label_shares: Floats) -> Floats:
    """Return an effect basis, (n_labels, n_directions), with a direction for each of the most common labels.

    Rarer labels get larger scales, because annotators differ more on them.
    """
    common_labels = np.argsort(-label_shares, kind="stable")[:_MAX_DIRECTIONS]
    return np.diag(np.clip((len(label_shares) * label_shares) ** -0.25, 0.7, 1.8))[:, np.sort(common_labels)]


def fit_annotator_effects(predictions: VotePredictions, train_mask: Mask, basis: Floats) -> AnnotatorEffects:
    """Fit the annotator effects by Newton's method, integrating over a grid of their standard deviation.

    Args:
        train_mask: Shape (n_votes,). The votes to fit to.
        basis: Shape (n_labels, n_directions).
    """
    annotator_indices = predictions.annotator_indices
    (label_count, direction_count) = basis.shape
    sum_by_annotator = build_indicator_matrix(annotator_indices, annotator_indices.max() + 1)
    observed_features = np.eye(label_count)[predictions.label_indices] @ basis
    z = np.zeros((sum_by_annotator.shape[0], direction_count))
    outer_products = (basis[:, :, None] * basis[:, None, :]).reshape(label_count, -1)
    attenuation = predictions.attenuation * train_mask[:, None]
    vote_counts = sum_by_annotator @ train_mask
    for _ in range(_NEWTON_ITERATIONS):
        probabilities = softmax(predictions.logits + predictions.attenuation * (z @ basis.T)[annotator_indices], axis=1)
        expected_features = probabilities @ basis
        vote_precisions = (probabilities @ outer_products).reshape(
            -1, direction_count, direction_count
        ) - expected_features[:, :, None] * expected_features[:, None, :]
        vote_precisions *= attenuation[:, :, None] ** 2
        vote_information = attenuation * (observed_features - expected_features) + np.einsum(
            "vde,ve->vd", vote_precisions, z[annotator_indices]
        )
        precisions = (sum_by_annotator @ vote_precisions.reshape(len(annotator_indices), -1)).reshape(
            -1, direction_count, direction_count
        )
        information = sum_by_annotator @ vote_information
        likelihoods = _AnnotatorLikelihoods(precisions, information, vote_counts)
        sd_posterior = softmax(likelihoods.compute_log_evidence(EFFECT_SD_GRID) + _EFFECT_SD_LOG_PRIOR)
        effect_sd = np.exp(sd_posterior @ np.log(EFFECT_SD_GRID))
        mean_z = likelihoods.estimate_mean(effect_sd)
        z += np.clip(likelihoods.compute_modes(effect_sd) - z, -_MAX_NEWTON_STEP_SIZE, _MAX_NEWTON_STEP_SIZE)
    prior_precision = np.eye(direction_count) / effect_sd**2
    vote_effects = (
        _solve_batched(
            precisions[annotator_indices] - vote_precisions + prior_precision,
            information[annotator_indices] - vote_information + prior_precision @ mean_z,
        )
        @ basis.T
    )
    weights = np.where(vote_counts[annotator_indices] > 0, train_mask, 1.0)[:, None]
    effects = sum_by_annotator @ (weights * vote_effects) / (sum_by_annotator @ weights)
    covariances = np.linalg.inv(precisions + prior_precision)
    new_vote_effects = np.matvec(covariances, information + prior_precision @ mean_z) @ basis.T
    return AnnotatorEffects(
        basis, basis @ mean_z, vote_effects, effects, new_vote_effects, covariances, sd_posterior, likelihoods
    )


def has_sorted_columns(item_indices: Ints, annotator_indices: Ints, label_indices: Ints) -> bool:
    """Return whether the annotators are only table columns into which each item's votes were sorted by label.

    Two real annotators who often disagree do so in both directions, unless one of them always gives the same label.
    Each argument has shape (n_votes,).
    """
    item_indices, annotator_indices, label_indices = np.stack([item_indices, annotator_indices, label_indices])[
        :, np.lexsort((annotator_indices, item_indices))
    ]
    label_count = label_indices.max(initial=0) + 1
    annotator_count = annotator_indices.max(initial=0) + 1
    disagreements = np.empty(0, int)  # each encodes two annotators and their different labels on one item
    for lag in range(1, _MAX_COMPARED_COLUMNS):
        rows = np.flatnonzero(
            (item_indices[lag:] == item_indices[:-lag]) & (label_indices[lag:] != label_indices[:-lag])
        )
        pair_keys = (annotator_indices[rows] * annotator_count + annotator_indices[rows + lag]) * label_count**2
        labels, other_labels = label_indices[rows], label_indices[rows + lag]
        disagreements = np.append(disagreements, pair_keys + labels * label_count + other_labels)
        if np.isin(pair_keys + other_labels * label_count + labels, disagreements).any():
            return False
    distinct_label_counts = np.bincount(np.unique(annotator_indices * label_count + label_indices) // label_count)
    repeat_count = len(disagreements) - len(np.unique(disagreements))
    return bool(repeat_count >= _MIN_REPEATS_IF_SORTED and distinct_label_counts.min() > 1)


class _AnnotatorLikelihoods:
    """Quadratic approximations to each annotator's log-likelihood: z · information - z · precision · z / 2.

    The items' logits are fitted to the votes, so they already include the part of z that only adds noise to a single
    vote. The remainder is identified by pairs of one annotator's votes, and has (n - 1) / n of the variance for n
    votes. Without that factor, every annotator with one vote would count as evidence that annotators do not differ.
    """

    def __init__(self, precisions: Floats, information: Floats, vote_counts: Floats) -> None:
        eigenvalues, self.eigenvectors = np.linalg.eigh(precisions)
        self.total_precision = precisions.sum(0)
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.rotated_information = np.einsum("pde,pd->pe", self.eigenvectors, information)
        self.variance_factors = (1 - 1 / np.maximum(vote_counts, 1))[:, None]
        # Flat arrays with one column for each annotator and eigenvector, since NumPy is slow along a short axis.
        self._directions = self.eigenvectors.mT.reshape(self.eigenvalues.size, -1).T.copy()
        self._direction_terms = np.vstack(
            [self._directions * self.eigenvalues.ravel(), self.rotated_information.ravel()]
        )
        self._inflation_slopes = (self.variance_factors * self.eigenvalues).ravel()
        self._squared_information = (self.variance_factors * self.rotated_information**2).ravel()

    def compute_marginal_terms(self, effect_sd: float) -> tuple[Floats, Floats]:
        """Return each annotator's precision and information vector for the population mean, with z integrated out."""
        inflation = self._compute_inflation(effect_sd).reshape(self.eigenvalues.shape)
        scaled_eigenvectors = self.eigenvectors / inflation[:, None, :]
        return scaled_eigenvectors * self.eigenvalues[:, None, :] @ self.eigenvectors.mT, np.einsum(
            "pde,pe->pd", scaled_eigenvectors, self.rotated_information
        )

    def compute_modes(self, effect_sd: float) -> Floats:
        """Return each annotator's posterior mode of z, shape (n_annotators, n_directions)."""
        mean_z = self.estimate_mean(effect_sd)
        precisions, information = self.compute_marginal_terms(effect_sd)
        return np.asarray(mean_z + effect_sd**2 * self.variance_factors * (information - precisions @ mean_z))

    def compute_mean_covariance(self, effect_sd: float) -> Floats:
        return np.linalg.inv(self._compute_natural_parameters(effect_sd)[0])

    def estimate_mean(self, effect_sd: float) -> Floats:
        return np.linalg.solve(*self._compute_natural_parameters(effect_sd))

    def compute_log_evidence(self, effect_sds: Floats) -> Floats:
        """Return the log marginal likelihood of each of `effect_sds`, shape (n_sds,), up to a constant."""
        if len(effect_sds) > 1 and len(effect_sds) * self.eigenvectors.size > _MAX_BATCH_CELLS:
            return np.concatenate([self.compute_log_evidence(half) for half in np.array_split(effect_sds, 2)])
        sds = effect_sds[:, None, None]
        precisions, information = self._compute_natural_parameters(sds)
        inflation = self._compute_inflation(sds[:, 0])
        annotator_terms = effect_sds**2 * (1 / inflation @ self._squared_information) - np.log(inflation).sum(1)
        mean_terms = np.vecdot(information, _solve_batched(precisions, information)) - np.linalg.slogdet(precisions)[1]
        return np.asarray((annotator_terms + mean_terms) / 2)

    def _compute_inflation(self, effect_sd: Floats | float) -> Floats:
        return np.asarray(1 + effect_sd**2 * self._inflation_slopes)

    def _compute_natural_parameters(self, effect_sd: Floats | float) -> tuple[Floats, Floats]:
        """Return the posterior precision and information vector of the population mean.

        An `effect_sd` of shape (n_sds, 1, 1) gives both a leading axis of that length.
        """
        terms = self._directions * (1 / self._compute_inflation(effect_sd)) @ self._direction_terms.T
        return terms[..., :-1] + np.eye(len(self._directions)) / _MEAN_PRIOR_SD**2, terms[..., -1]


def compute_matrix_sqrt(covariance: Floats) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :] @ eigenvectors.mT)


def _solve_batched(matrices: Floats, vectors: Floats) -> Floats:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]
