"""The interface of a posterior distribution over an item's label probabilities."""

from typing import Protocol

import numpy as np
lazy from scipy.special import entr

from hjd_al.util.arrays import Floats


def normalize_rows(strengths: Floats) -> Floats:
    """Divide `strengths` by their sum along the last axis."""
    # A matrix product is faster than sum() along a short axis that is contiguous in memory.
    sums = strengths @ np.ones(strengths.shape[-1]) if strengths.flags.c_contiguous else strengths.sum(-1)
    return np.asarray(strengths / sums[..., None])


def compute_mutual_information(draws: Floats) -> Floats:
    """Return the mutual information between one vote and each item's label probabilities, shape (n_items,).

    `draws` of those probabilities have shape (n_draws, n_items, n_labels).
    """
    return np.asarray((entr(draws.mean(0)) - entr(draws).mean(0)).sum(1))


def compute_vote_updates(draws: Floats) -> tuple[Floats, Floats]:
    """Return the posterior means, (n_items, n_labels), and their change after each vote, (n_items, n_labels, n_labels).

    By Bayes' rule, a vote y changes the mean of the label probabilities p by Cov(p[y], p) / E[p[y]]. `draws` of p have
    shape (n_draws, n_items, n_labels).
    """
    item_draws = draws.swapaxes(0, 1)
    means = draws.mean(0)
    second_moments = item_draws.mT @ item_draws / len(draws)
    return means, second_moments / np.maximum(means, 1e-300)[:, :, None] - means[:, None]


def compute_squared_error_reduction(means: Floats, updates: Floats) -> Floats:
    """Return the expected reduction in each item's squared error from the result of `compute_vote_updates`."""
    return np.asarray((means * np.square(updates).sum(2)).sum(1))


class Posterior(Protocol):
    """A posterior for each item, whose label probabilities are positive strengths divided by their sum.

    Attributes:
        exposure: Shape (n_items, n_labels). Multiplies the strengths for the item's annotators, to account for their
            effects and for labels that were not offered.
    """

    exposure: Floats

    def compute_mean(self) -> Floats:
        """Return the posterior mean label probabilities of each item's annotators, shape (n_items, n_labels)."""

    def compute_attenuation(self) -> Floats:
        """Return the factor by which posterior variance attenuates a logit shift in the mean, shape (n_items, 1)."""

    def compute_log_likelihood(self) -> Floats:
        """Return the marginal log-likelihood of each item's vote sequence, shape (n_items,).

        Every item needs a vote.
        """

    def draw_samples(self, rng: np.random.Generator, draw_count: int) -> Floats:
        """Draw probabilities, (n_draws, n_items, n_labels), for zero annotator effect and all labels offered."""
