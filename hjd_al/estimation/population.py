"""The annotator population. An item's MJD is the mean of its members' label probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.util.arrays import Floats, Ints

POSTERIOR_DRAW_COUNT = 640
MEAN_DRAW_COUNT = 64
_MAX_TYPES = 12
_SHIFT_ITERATIONS = 30
_CHUNK_SIZE = 4096  # keeps an array with a row for each type in the CPU cache


def split_into_types(annotator_shares: Floats, weights: Floats) -> list[Ints]:
    """Return the row indices of each type: equal bins along the first principal component of `annotator_shares`."""
    centered = annotator_shares - weights @ annotator_shares
    principal_axis = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return np.array_split(np.argsort(centered @ principal_axis), min(len(centered), _MAX_TYPES))


def fit_logit_shift(compute_shares: Callable[[Floats], Floats], target_shares: Floats) -> Floats:
    """Return the logit shift at which `compute_shares` gives `target_shares`, by iterative proportional fitting.

    Every array has shape (n_labels,).
    """
    shift = np.zeros(len(target_shares))
    for _ in range(_SHIFT_ITERATIONS):
        shift += np.log(target_shares / compute_shares(shift))
    return shift


@dataclass(frozen=True)
class AnnotatorMixture:
    """A finite mixture of annotator types, with draws of the error in their mean effect.

    Attributes:
        multipliers: Shape (n_types, n_labels). The exponentiated effect of each type.
        weights: Shape (n_types,). The proportion of each type.
        sampling_errors: Shape (n_draws, n_labels). Logit offsets of the population from the observed annotators.
        estimation_errors: Shape (n_draws, n_labels). Logit errors in the observed annotators' overall label shares.
    """

    multipliers: Floats
    weights: Floats
    sampling_errors: Floats
    estimation_errors: Floats

    @classmethod
    def create_homogeneous(cls, label_count: int) -> Self:
        """Return a population of one type, with zero effects and zero errors."""
        return cls(np.ones((1, label_count)), np.ones(1), *np.zeros((2, POSTERIOR_DRAW_COUNT, label_count)))

    @classmethod
    def from_effects(
        cls, effects: Floats, weights: Floats, label_shares: Floats, sampling_errors: Floats, estimation_errors: Floats
    ) -> Self:
        """Merge similar annotators into types, preserving their mean probabilities on an item with `label_shares`.

        Args:
            effects: Shape (n_annotators, n_labels), in logits.
            weights: Shape (n_annotators,).
            label_shares: Shape (n_labels,).
        """
        annotator_shares = normalize_rows(label_shares * np.exp(effects[weights > 0]))
        weights = normalize_rows(weights[weights > 0])
        types = split_into_types(annotator_shares, weights)
        type_shares = [np.average(annotator_shares[members], axis=0, weights=weights[members]) for members in types]
        multipliers = np.array(type_shares) / label_shares
        return cls(
            multipliers, np.array([weights[members].sum() for members in types]), sampling_errors, estimation_errors
        )

    def scale_effects(self, factor: float) -> Self:
        """Multiply the annotator effects and their errors, which are logits, by `factor`."""
        sampling_errors = factor * self.sampling_errors
        estimation_errors = factor * self.estimation_errors
        return replace(
            self,
            multipliers=self.multipliers**factor,
            sampling_errors=sampling_errors,
            estimation_errors=estimation_errors,
        )

    def shift_effects(self, shift: Floats) -> Self:
        """Add the logits `shift`, shape (n_labels,), to the effect of every type."""
        return replace(self, multipliers=self.multipliers * np.exp(shift))

    def average_over_types(self, strengths: Floats) -> Floats:
        """Return the population's label probabilities for items with `strengths`. Both have shape (..., n_labels)."""
        by_label = np.moveaxis(strengths, -1, 0)  # NumPy is several times slower along a short last axis
        columns = by_label.reshape(len(by_label), -1)
        mixture = np.empty(columns.shape)
        weighted_multipliers = self.multipliers.T * self.weights
        for start in range(0, columns.shape[1], _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            np.matmul(weighted_multipliers, 1 / (self.multipliers @ columns[:, chunk]), out=mixture[:, chunk])
        mixture *= columns
        mixture /= mixture.sum(0)
        return np.moveaxis(mixture.reshape(by_label.shape), 0, -1)

    def draw_mjds(self, posterior: Posterior, rng: np.random.Generator, draw_slice: slice) -> Floats:
        """Draw MJDs of shape (n_draws, n_items, n_labels). All items in a draw share the errors of that draw."""
        error_multipliers = np.exp(self.sampling_errors[draw_slice, None] + self.estimation_errors[draw_slice, None])
        return self.average_over_types(posterior.draw_samples(rng, len(error_multipliers)) * error_multipliers)

    def compute_mean(
        self, posterior: Posterior, left_out: tuple[Floats, Floats] | None = None, draw_count: int = MEAN_DRAW_COUNT
    ) -> Floats:
        """Return the posterior mean MJDs, shape (n_items, n_labels), by Monte Carlo.

        Args:
            left_out: The multipliers, (n_items, n_labels), and weights, (n_items, 1), of one annotator to exclude per
                item.
        """
        strengths = posterior.draw_samples(np.random.default_rng(0), draw_count)
        shifted_strengths = strengths * np.exp(self.sampling_errors[:draw_count, None])
        sample_mean = self.average_over_types(shifted_strengths).mean(0)
        if left_out:
            multipliers, weights = left_out
            sample_mean = (sample_mean - weights * normalize_rows(shifted_strengths * multipliers).mean(0)) / (
                1 - weights
            )
        # The observed annotators' mean is known exactly, so it serves as a control variate.
        exact_mean = posterior.compute_mean()
        return normalize_rows(
            np.maximum(
                exact_mean + sample_mean - normalize_rows(strengths * posterior.exposure).mean(0), exact_mean / 10
            )
        )
