"""The likelihood family of a scale with off-scale labels: nominal for the response type, ordinal for the rating."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hjd_al.estimation.latent_position import LatentPositionParameters
from hjd_al.estimation.nominal import NominalFamily
from hjd_al.estimation.ordinal import OrdinalFamily
from hjd_al.estimation.prior import LikelihoodFamily, PriorParameters
from hjd_al.estimation.sufficient_statistics import SufficientStatistics
from hjd_al.stats.off_scale import FactorizedPosterior, LabelPartition, get_scale_smoother
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import DirichletSmoother
from hjd_al.util.arrays import Floats, Ints


def create_family(label_shares: Floats, scale: Floats | None) -> LikelihoodFamily:
    """Return the family for `scale`, which is None for nominal labels and has NaN for an off-scale label."""
    if scale is None:
        return NominalFamily(label_shares)
    is_on_scale = np.isfinite(scale)
    return (
        OrdinalFamily(label_shares)
        if is_on_scale.all()
        else FactorizedFamily(label_shares, LabelPartition(is_on_scale))
    )


@dataclass(frozen=True)
class FactorizedFamily(LikelihoodFamily):
    partition: LabelPartition

    @property
    def smoother_class(self) -> type[DirichletSmoother]:  # type: ignore[override]
        return get_scale_smoother(self.partition.is_on_scale)

    @cached_property
    def type_family(self) -> NominalFamily:
        return NominalFamily(self.label_shares @ self.partition.type_indicators)

    @cached_property
    def rating_family(self) -> OrdinalFamily:
        return OrdinalFamily(normalize_rows(self.label_shares[self.partition.is_on_scale]))

    def maximize_posterior(
        self,
        statistics: SufficientStatistics,
        scores: Floats,
        warm_start: PriorParameters | None,
        *,
        fix_dispersion: bool,
    ) -> PriorParameters:
        type_start = rating_start = None
        if isinstance(warm_start, FactorizedParameters):  # its weights may cover a subset of the scores
            type_start = replace(warm_start.type_parameters, weights=np.zeros_like(warm_start.weights))
            rating_start = replace(warm_start.rating_parameters, weights=warm_start.weights)
        (type_statistics, rating_statistics) = self.split_statistics(statistics)
        (type_scores, rating_scores) = self.split_scores(scores)
        is_rated = rating_statistics.counts.any(1)
        type_parameters = self.type_family.maximize_posterior(
            type_statistics, type_scores, type_start, fix_dispersion=fix_dispersion
        )
        rating_parameters = self.rating_family.maximize_posterior(
            rating_statistics[is_rated], rating_scores[is_rated], rating_start, fix_dispersion=fix_dispersion
        )
        return self._combine_parameters(type_parameters, rating_parameters)

    def build_effect_basis(self) -> Floats:
        return np.column_stack(
            [
                self._embed_rating_logits(self.rating_family.build_effect_basis().T).T,
                self.partition.type_indicators @ self.type_family.build_effect_basis(),
            ]
        )

    def compute_head_targets(self, item_shares: Floats) -> Floats:
        rating_targets = self.rating_family.compute_head_targets(item_shares[:, self.partition.is_on_scale])
        return np.column_stack(
            [self.type_family.compute_head_targets(item_shares @ self.partition.type_indicators), rating_targets]
        )

    def to_head_score(self, centered_predictions: Floats, overall_shares: Floats) -> Floats:
        indicators = self.partition.type_indicators
        type_predictions, rating_predictions = np.split(centered_predictions, [indicators.shape[1]], axis=1)
        rating_score = self.rating_family.to_head_score(
            rating_predictions, normalize_rows(overall_shares[self.partition.is_on_scale])
        )
        type_score = self.type_family.to_head_score(type_predictions, overall_shares @ indicators)
        return np.asarray(type_score @ indicators.T + self._embed_rating_logits(rating_score))

    def fit_smoothing_prior(self, statistics: SufficientStatistics, offered_counts: Ints) -> PriorParameters:
        (type_statistics, rating_statistics) = self.split_statistics(statistics)
        is_on_scale = self.partition.is_on_scale
        type_parameters = self.type_family.fit_smoothing_prior(
            type_statistics, np.append(offered_counts[~is_on_scale], offered_counts[is_on_scale].max())
        )
        rating_parameters = self.rating_family.fit_smoothing_prior(
            rating_statistics[rating_statistics.counts.any(1)], offered_counts[is_on_scale]
        )
        return self._combine_parameters(type_parameters, rating_parameters)

    def split_statistics(self, statistics: SufficientStatistics) -> tuple[SufficientStatistics, SufficientStatistics]:
        """Return the statistics of the response types, and those of the votes on the scale."""
        indicators = self.partition.type_indicators
        is_on_scale = self.partition.is_on_scale
        item_shares = statistics.mean_probabilities / statistics.exposure
        type_probabilities = statistics.mean_probabilities @ indicators
        off_scale_sum_of_squares = statistics.sum_of_squares[:, ~is_on_scale]
        type_statistics = replace(
            SufficientStatistics.from_counts(statistics.counts @ indicators),
            exposure=type_probabilities / (item_shares @ indicators),
            mean_probabilities=type_probabilities,
            sum_of_squares=np.column_stack([off_scale_sum_of_squares, off_scale_sum_of_squares.sum(1)]),
        )
        # Condition on giving a rating: divide by the probability of that, and weight each group by it.
        counts = statistics.counts[:, is_on_scale]
        rating_probability = type_probabilities[:, -1:]
        group_exposures = statistics.group_exposures[..., is_on_scale]
        group_probabilities = group_exposures @ item_shares[:, is_on_scale, None]
        scale_share = item_shares[:, is_on_scale].sum(1, keepdims=True)
        group_weights = normalize_rows(statistics.group_sizes * group_probabilities[..., 0] + 1e-12)
        return type_statistics, SufficientStatistics(
            counts,
            statistics.exposure[:, is_on_scale] * scale_share / rating_probability,
            statistics.mean_probabilities[:, is_on_scale] / rating_probability,
            statistics.sum_of_squares[:, is_on_scale],
            group_weights * np.minimum(counts.sum(1), statistics.group_sizes.sum(1))[:, None],
            group_exposures * scale_share[..., None] / group_probabilities,
        )

    def split_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        """Split `scores` along the label axis, 1.

        The type "a rating" gets the weighted mean score of the scale's points.
        """
        is_on_scale = self.partition.is_on_scale
        mean_score = np.average(scores[:, is_on_scale], axis=1, weights=self.rating_family.label_shares, keepdims=True)
        return np.concatenate([scores[:, ~is_on_scale], mean_score], axis=1), scores[:, is_on_scale]

    def _embed_rating_logits(self, logits: Floats) -> Floats:
        """Map (n_rows, n_points) to (n_rows, n_labels), centered so that the response type's score is unchanged."""
        embedded = np.zeros((len(logits), len(self.label_shares)))
        embedded[:, self.partition.is_on_scale] = logits - logits @ self.rating_family.label_shares[:, None]
        return embedded

    def _combine_parameters(
        self, type_parameters: PriorParameters, rating_parameters: PriorParameters
    ) -> PriorParameters:
        label_shares = self.partition.combine_shares(
            normalize_rows(np.exp(type_parameters.bias)), normalize_rows(np.exp(rating_parameters.bias))
        )
        return FactorizedParameters(
            np.log(label_shares),
            rating_parameters.weights,
            rating_parameters.log_concentration,
            family=self,
            type_parameters=type_parameters,
            rating_parameters=rating_parameters,
            is_dispersion_fixed=rating_parameters.is_dispersion_fixed,
        )


@dataclass(frozen=True)
class FactorizedParameters(PriorParameters):
    """Parameters of both factors.

    `weights` and `log_concentration` override those of `rating_parameters`. A change in `log_concentration` also
    applies to `type_parameters`.
    """

    LOG_CONCENTRATION_HYPERPRIOR = LatentPositionParameters.LOG_CONCENTRATION_HYPERPRIOR

    family: FactorizedFamily
    type_parameters: PriorParameters
    rating_parameters: PriorParameters

    def compute_posterior(
        self, statistics: SufficientStatistics, scores: Floats, shift: Floats | float = 0.0
    ) -> FactorizedPosterior:
        log_concentration_change = self.log_concentration - self.rating_parameters.log_concentration
        factors = (
            replace(
                self.type_parameters,
                log_concentration=self.type_parameters.log_concentration + log_concentration_change,
            ),
            replace(self.rating_parameters, weights=self.weights, log_concentration=self.log_concentration),
        )
        shifts = self.family.split_scores(np.broadcast_to(shift, statistics.counts.shape))
        inputs = zip(self.family.split_statistics(statistics), self.family.split_scores(scores), shifts, strict=True)
        type_posterior, rating_posterior = (
            factor.compute_posterior(*arguments) for factor, arguments in zip(factors, inputs, strict=True)
        )
        return FactorizedPosterior(self.family.partition, type_posterior, rating_posterior, statistics.exposure)
