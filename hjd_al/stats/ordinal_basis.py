"""Distances and orthogonal polynomial contrasts for ordinal labels. They depend on ranks, not on values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hjd_al.util.arrays import Floats

_MAX_POSITIONS = 21
_DISTANCE_EXPONENT = 1.5  # between an exponential (1) and a Gaussian (2) kernel
_TREND_GAINS = (4.0, 2.0)  # from a score's linear and quadratic trends over labels to those over positions
_MAX_DEGREE = 8
_UNIFORM_WEIGHT = 0.1  # mixed into the label weights, in case nearly all votes are for one label


def compute_mean_rating(shares: Floats, scale: Floats) -> Floats:
    """Return the mean of `scale` under the last axis of `shares`.

    Labels whose value in `scale` is NaN are off the scale and are ignored. The mean is NaN if no other has a share.
    """
    is_on_scale = np.isfinite(scale)
    totals = shares @ is_on_scale.astype(float)
    return np.asarray(shares @ np.nan_to_num(scale) / np.where(totals > 0, totals, np.nan))


@dataclass(frozen=True)
class OrdinalBasis:
    """The latent positions of an ordinal scale. A profile is the mean label distribution at one position."""

    label_shares: Floats  # (n_labels,): among all votes

    @cached_property
    def distances(self) -> Floats:
        """Scaled distances, raised to `_DISTANCE_EXPONENT`, shape (n_labels, n_positions).

        They lower a profile's logits.
        """
        ranks = np.arange(len(self.label_shares))
        return np.asarray((np.abs(ranks[:, None] - self._positions) / np.sqrt(ranks[-1])) ** _DISTANCE_EXPONENT)

    @cached_property
    def polynomial_trend_projection(self) -> Floats:
        """Shape (n_labels, 2). Projects a score onto its linear and quadratic trend coefficients."""
        return self._weights[:, None] * self.polynomials[:, : len(_TREND_GAINS)]

    @cached_property
    def trend_basis(self) -> Floats:
        """Shape (2, n_positions). Maps the linear and quadratic trend coefficients to the logits of the positions."""
        ranks = np.arange(len(self.label_shares))
        gains = zip(_TREND_GAINS, self.polynomials.T, strict=False)
        return np.array([gain * np.interp(self._positions, ranks, polynomial) for gain, polynomial in gains])

    @cached_property
    def _positions(self) -> Floats:
        """Evenly spaced positions: on the labels and halfway between them, up to `_MAX_POSITIONS`."""
        return np.linspace(0, len(self.label_shares) - 1, min(2 * len(self.label_shares) - 1, _MAX_POSITIONS))

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray((1 - _UNIFORM_WEIGHT) * self.label_shares + _UNIFORM_WEIGHT / len(self.label_shares))

    @cached_property
    def polynomials(self) -> Floats:
        """Polynomial contrasts from degree 1, shape (n_labels, n_degrees), orthonormal under the label weights."""
        sqrt_weights = np.sqrt(self._weights)[:, None]
        q, r = np.linalg.qr(
            sqrt_weights * np.vander(np.linspace(-1, 1, len(sqrt_weights)), _MAX_DEGREE + 1, increasing=True)
        )
        return np.asarray((q * np.sign(np.diag(r)) / sqrt_weights)[:, 1:])
