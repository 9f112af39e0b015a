"""Rating labels that are off the scale, such as "N/A".

A vote is factorized into a nominal response type (each off-scale label, or "a rating") and, given the last, a rating.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.stats.smoothing import DirichletSmoother, OrdinalSmoother
from hjd_al.util.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class LabelPartition:
    is_on_scale: Mask  # (n_labels,)

    @cached_property
    def type_indicators(self) -> Ints:
        """Shape (n_labels, n_types): 1 where the label has that response type. The last type is "a rating"."""
        identity = np.eye(len(self.is_on_scale), dtype=int)
        return np.column_stack([identity[:, ~self.is_on_scale], self.is_on_scale])

    def combine_shares(self, type_shares: Floats, rating_shares: Floats) -> Floats:
        """Return label shares, (..., n_labels), from the type shares and the conditional rating shares."""
        shares = type_shares @ self.type_indicators.T
        shares[..., self.is_on_scale] *= rating_shares
        return np.asarray(shares)


@dataclass
class FactorizedPosterior:
    """A `Posterior` that is the product of one over response types and one over the points of the scale."""

    partition: LabelPartition
    type_posterior: Posterior
    rating_posterior: Posterior
    exposure: Floats

    def compute_mean(self) -> Floats:
        return self.partition.combine_shares(self.type_posterior.compute_mean(), self.rating_posterior.compute_mean())

    def compute_attenuation(self) -> Floats:
        return self.rating_posterior.compute_attenuation()

    def compute_log_likelihood(self) -> Floats:
        return self.type_posterior.compute_log_likelihood() + self.rating_posterior.compute_log_likelihood()

    def draw_samples(self, rng: np.random.Generator, draw_count: int) -> Floats:
        return self.partition.combine_shares(
            self.type_posterior.draw_samples(rng, draw_count), self.rating_posterior.draw_samples(rng, draw_count)
        )


def get_scale_smoother(is_on_scale: Mask) -> type[DirichletSmoother]:
    """Return the smoother class for a scale. Its kernel gives no weight to or from an off-scale label."""
    if is_on_scale.all():
        return OrdinalSmoother
    partition = LabelPartition(is_on_scale)
    indicators = partition.type_indicators

    class FactorizedSmoother(DirichletSmoother):
        def __init__(self, counts: Ints) -> None:
            super().__init__(counts)
            self.type_smoother = DirichletSmoother(counts @ indicators)
            self.rating_smoother = OrdinalSmoother(counts[:, is_on_scale])

        def smooth_votes(self, counts: Ints, prior_shares: Floats | None = None) -> Floats:
            prior_shares = self.label_shares if prior_shares is None else prior_shares
            return partition.combine_shares(
                self.type_smoother.smooth_votes(counts @ indicators, prior_shares @ indicators),
                self.rating_smoother.smooth_votes(
                    counts[:, is_on_scale], normalize_rows(prior_shares[..., is_on_scale])
                ),
            )

        @staticmethod
        def smooth_with_oracle(counts: Ints, reference: Floats, first_counts: Ints | None = None) -> Floats:
            first_counts = counts if first_counts is None else first_counts
            return partition.combine_shares(
                DirichletSmoother.smooth_with_oracle(
                    counts @ indicators, reference @ indicators, first_counts @ indicators
                ),
                OrdinalSmoother.smooth_with_oracle(
                    counts[:, is_on_scale], reference[:, is_on_scale], first_counts[:, is_on_scale]
                ),
            )

    return FactorizedSmoother
