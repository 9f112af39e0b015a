"""The likelihood family of ordinal labels, where a vote is also evidence for the adjacent labels."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from hjd_al.estimation.annotator_effects import build_label_basis
from hjd_al.estimation.latent_position import LatentPositionParameters, fit_latent_positions
from hjd_al.estimation.prior import LikelihoodFamily, PriorParameters
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.mixture import DirichletMixture
from hjd_al.stats.ordinal_basis import OrdinalBasis
from hjd_al.stats.smoothing import DirichletSmoother, OrdinalSmoother
from hjd_al.util.arrays import Floats, Ints

_EFFECT_SCALES = (1.3, 0.8, 0.55)  # relative sd of the location, extreme-response and per-label effects


class OrdinalFamily(LikelihoodFamily):
    smoother_class = OrdinalSmoother

    @cached_property
    def basis(self) -> OrdinalBasis:
        return OrdinalBasis(self.label_shares)

    def maximize_posterior(
        self,
        statistics: SufficientStatistics,
        scores: Floats,
        warm_start: PriorParameters | None,
        *,
        fix_dispersion: bool,
    ) -> PriorParameters:
        return fit_latent_positions(self.basis, statistics, scores, warm_start, fix_dispersion=fix_dispersion)

    def build_effect_basis(self) -> Floats:
        """Return directions for a location shift, an extreme response style, and preferences for single labels."""
        location_sd, extremeness_sd, label_sd = _EFFECT_SCALES
        distance_from_middle = np.abs(self.basis.polynomials[:, 0] - self.basis.polynomials[:, 0].mean())
        return np.column_stack(
            [
                location_sd * self.basis.polynomials[:, 0],
                extremeness_sd * distance_from_middle,
                label_sd * build_label_basis(self.label_shares),
            ]
        )

    def compute_head_targets(self, item_shares: Floats) -> Floats:
        """Return the orthogonal polynomial moments.

        Each has its own ridge penalty, which suppresses the noisy ones.
        """
        return np.asarray(item_shares @ self.basis.polynomials)

    def to_head_score(self, centered_predictions: Floats, overall_shares: Floats) -> Floats:
        return np.asarray(centered_predictions @ self.basis.polynomials.T)

    def fit_smoothing_prior(self, statistics: SufficientStatistics, offered_counts: Ints) -> PriorParameters:
        parameters = self.fit_parameters(statistics, np.zeros((*statistics.counts.shape, 0)))
        field_values = {field.name: getattr(parameters, field.name) for field in fields(parameters)}
        return _SmoothedParameters(**field_values, smoother=self.smoother_class(statistics.counts))


@dataclass(frozen=True)
class _SmoothedParameters(LatentPositionParameters):
    """Kernel smoothing has no posterior, so its intervals come from the Dirichlet mixture without model scores."""

    smoother: DirichletSmoother

    def compute_posterior(
        self, statistics: SufficientStatistics, scores: Floats, shift: Floats | float = 0.0
    ) -> DirichletMixture:
        components = self.compute_components(np.zeros(statistics.counts.shape))
        posterior = _SmoothedMixture(statistics.counts, *components, self.concentration, statistics.exposure)
        posterior.smoother = self.smoother
        return posterior


class _SmoothedMixture(DirichletMixture):
    smoother: DirichletSmoother

    def compute_mean(self) -> Floats:
        return self.smoother.smooth_votes(self.counts)
