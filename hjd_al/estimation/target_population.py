"""Marginalization of the fitted annotator effects over the target population."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax
lazy from scipy.stats.contingency import chi2_contingency, crosstab

from hjd_al.estimation.data import Evidence, TargetPopulation
from hjd_al.estimation.hierarchical_model import HierarchicalModel
from hjd_al.estimation.judge_level import LevelPosterior, OffsetPrior, fit_level_posterior
from hjd_al.estimation.level_summary import LevelEffect
from hjd_al.estimation.population import POSTERIOR_DRAW_COUNT, AnnotatorMixture, fit_logit_shift
from hjd_al.estimation.source_level import measure_source_levels
from hjd_al.schemas import TeamSamplingError
from hjd_al.stats.annotator_sampling_error import AnnotatorVariance
from hjd_al.stats.posterior import Posterior, compute_mutual_information, normalize_rows
from hjd_al.util.arrays import Floats, Ints

_PSEUDO_ANNOTATOR_WEIGHT = 4
_SAMPLE_CELLS = 900
# The log-normal prior on the standard deviation of annotator effects, if the annotator names are only table columns.
_MEDIAN_EFFECT_SD = 0.65
_LOG_EFFECT_SD_SCALE = 0.7
_MIN_VOTES_PER_COLUMN = 200  # with fewer, real annotators often show no significant difference either
_SIGNIFICANCE_LEVEL = 0.01


@dataclass(frozen=True)
class AnnotatorSample:
    """The observed annotators, treated as a sample from the target population.

    Attributes:
        level: The population's offset from the annotators. None if only the votes inform it.
    """

    model: HierarchicalModel
    level: LevelPosterior | None = None

    def with_judge_level(self) -> AnnotatorSample:
        """Return a copy whose population is also informed by the evidence's `level_sources`, if any fits the votes."""
        if not (sources := measure_source_levels(self.model, self._population_from_votes)):
            return self
        effects = self.model.annotator_effects
        design_effect = self._compute_design_effect(self.weights)
        variance = AnnotatorVariance(1, effects.compute_half_reliability_votes(int(self.vote_counts.sum())))
        prior = OffsetPrior(
            effects.sd_posterior,
            design_effect * effects.compute_sampling_covariances(),
            self._population_from_votes.estimation_errors,
            variance.compute_effective_size(self.vote_counts.tolist()) / design_effect,
        )
        level = fit_level_posterior(sources, prior, self.model.evidence.level_sources.mirrored_labels)
        return replace(self, level=level)

    def measure_level_effect(self) -> LevelEffect | None:
        if not (level := self.level):
            return None
        model = self.model
        items = model.design.truncate_items(np.flatnonzero(model.evidence.train))
        posterior = model.adjust_for_population(model.fit).compute_posterior(model.design, items)
        source_level = replace(level, shift=level.source_offset, errors=0 * level.errors)
        populations = (
            self._population_from_votes,
            source_level.update_population(self._population_from_votes),
            self.population,
        )
        shares = np.column_stack([population.compute_mean(posterior).mean(0) for population in populations])
        return LevelEffect([source.name for source in level.sources], shares, level.p_value)

    @cached_property
    def vote_counts(self) -> Ints:
        """Number of votes on training items, shape (n_annotators,)."""
        evidence = self.model.evidence
        return np.bincount(evidence.votes.annotator_indices, evidence.train[evidence.votes.item_indices]).astype(int)

    @cached_property
    def weights(self) -> Floats:
        """Normalized weights, shape (n_annotators,), independent of how many votes an annotator cast."""
        weights = self._target.weights
        if weights is None:
            weights = (self.vote_counts > 0) | (not self.vote_counts.any())
        return normalize_rows(weights * 1.0)

    @cached_property
    def population(self) -> AnnotatorMixture:
        return self.level.update_population(self._population_from_votes) if self.level else self._population_from_votes

    @cached_property
    def _population_from_votes(self) -> AnnotatorMixture:
        """Annotators with equal raking weights form a stratum that shares a mean effect."""
        weights = self._target.weights
        effects = self.model.annotator_effects
        strata = None if weights is None else np.unique(weights, return_inverse=True)[1]
        return self._build_population(
            effects.effects if strata is None else effects.estimate_with_groups(strata), self.weights
        )

    def get_left_out_annotators(self, vote_indices: Ints) -> tuple[Floats, Floats] | None:
        """Return the `left_out` argument of `AnnotatorMixture.compute_mean` for the annotators of `vote_indices`.

        Returns:
            Multipliers of shape (n_votes, n_labels) and weights of shape (n_votes, 1). None if there is only one
                annotator, or if the annotators are the whole population.
        """
        if self._target.is_team or self.weights.max() == 1:
            return None
        annotator_indices = self.model.evidence.votes.annotator_indices[vote_indices]
        return np.exp(self.model.annotator_effects.effects[annotator_indices]), self.weights[annotator_indices, None]

    def estimate_sampling_error(self, total_kl: float) -> TeamSamplingError | None:
        """Return the part of `total_kl`, the expected KL from a large crowd, due to sampling few annotators."""
        if self._target.is_team:
            return None
        vote_counts = self.vote_counts[self.vote_counts > 0].tolist()
        if column_count := self._target.column_count:
            vote_counts = [sum(vote_counts) // column_count] * column_count
        strengths = self._subsample_posterior.draw_samples(np.random.default_rng(0), 1)[0]

        def compute_error_kl(population: AnnotatorMixture) -> float:
            logit_errors = population.sampling_errors + population.estimation_errors
            mjd_draws = population.average_over_types(strengths * np.exp(logit_errors[:, None]))
            return float(compute_mutual_information(mjd_draws).mean())

        variance = AnnotatorVariance(1, self.model.annotator_effects.compute_half_reliability_votes(sum(vote_counts)))
        effective_size = variance.compute_effective_size(vote_counts)
        error_kl = compute_error_kl(self.population)
        # A level that conflicts with the votes adds uncertainty, and then counts as no annotator.
        kl_ratio = max(1, compute_error_kl(self._population_from_votes) / error_kl) if self.level else 1
        variance = replace(
            variance, annotator_kl=kl_ratio * error_kl * effective_size, prior_size=(kl_ratio - 1) * effective_size
        )
        sampling_kl = min(total_kl, max(0, variance.compute_sampling_kl(vote_counts)))
        return TeamSamplingError(
            people=len(vote_counts),
            kl=sampling_kl,
            error_share=sampling_kl / total_kl,
            guests=None if column_count else variance.plan_guests(vote_counts, total_kl - sampling_kl),
            person_kl=variance.annotator_kl,
            half_known_after=variance.half_reliability_votes,
            level_people=variance.prior_size,
            people_by_votes=Counter(vote_counts),
        )

    @cached_property
    def group_populations(self) -> dict[str, dict[str, AnnotatorMixture]]:
        """By attribute and group, the population of which the group's annotators are a sample."""
        populations = {}
        shift = self.level.shift if self.level else 0 * self.model.annotator_effects.mean_effect
        for attribute, groups in self._target.groups.items():
            group_names, group_indices = np.unique([group or "" for group in groups], return_inverse=True)
            effects = self.model.annotator_effects.estimate_with_groups(group_indices)
            populations[attribute] = {
                name: self._build_population(effects, weights).shift_effects(shift)
                for group_index, name in enumerate(group_names.tolist())
                if name and (weights := (group_indices == group_index) * (self.vote_counts > 0) * 1.0).any()
            }
        return populations

    def compute_group_shifts(self, mjds: Floats) -> dict[str, dict[str, Floats]]:
        """Return, by attribute and group, the logit shift of shape (n_labels,) from an MJD to that group's MJD."""

        def fit_group_shift(population: AnnotatorMixture) -> Floats:
            group_shares = population.compute_mean(self._subsample_posterior).mean(0)
            sample = mjds[self._subsample_items]
            return fit_logit_shift(lambda shift: normalize_rows(sample * np.exp(shift)).mean(0), group_shares)

        return {
            attribute: {name: fit_group_shift(population) for name, population in populations.items()}
            for attribute, populations in self.group_populations.items()
        }

    @property
    def _target(self) -> TargetPopulation:
        return self.model.evidence.target_population

    def _compute_design_effect(self, weights: Floats) -> float:
        """Return the factor by which normalized `weights`, shape (n_annotators,), raise the mean effect's variance."""
        return float(max(1, (self.vote_counts > 0).sum()) * (weights**2).sum())

    def _build_population(self, effects: Floats, weights: Floats) -> AnnotatorMixture:
        """Build a population from `effects`, shape (n_annotators, n_labels), and `weights`, shape (n_annotators,)."""
        label_shares = softmax(self.model.fit.parameters.bias)
        (sampling_errors, estimation_errors) = self._mean_effect_errors
        if self._target.is_team:
            return AnnotatorMixture.from_effects(effects, weights, label_shares, 0 * sampling_errors, estimation_errors)
        weights = normalize_rows(weights)
        effective_size = 1 / (weights**2).sum()  # Kish's effective sample size
        inflation_factor = np.sqrt(self._compute_design_effect(weights))
        # A small sample understates the variance between annotators, so pseudo-annotators are added.
        pseudo_effects = weights @ effects + self.model.annotator_effects.compute_sigma_points()
        weights = np.concatenate(
            [effective_size * weights, np.full(len(pseudo_effects), _PSEUDO_ANNOTATOR_WEIGHT / len(pseudo_effects))]
        )
        return AnnotatorMixture.from_effects(
            np.concatenate([effects, pseudo_effects]),
            weights,
            label_shares,
            inflation_factor * sampling_errors,
            inflation_factor * estimation_errors,
        )

    @cached_property
    def _subsample_items(self) -> Ints:
        return np.flatnonzero(self.model.evidence.train)[
            : max(30, _SAMPLE_CELLS // len(self.model.annotator_effects.mean_effect))
        ]

    @cached_property
    def _subsample_posterior(self) -> Posterior:
        return self.model.adjust_for_population(self.model.fit).compute_posterior(
            self.model.design, self._subsample_items
        )

    @cached_property
    def _mean_effect_errors(self) -> tuple[Floats, Floats]:
        sampling_errors, estimation_errors = self.model.annotator_effects.draw_mean_errors(
            np.random.default_rng(0), POSTERIOR_DRAW_COUNT
        )
        return sampling_errors, estimation_errors + _draw_unnamed_offsets(self.model)


def _draw_unnamed_offsets(model: HierarchicalModel) -> Floats:
    """Draw the logit offsets of the unidentified annotators from a crowd, shape (n_draws, n_labels).

    There may be as few annotators as columns, so their effects are not assumed to average out. The offsets are 0 if the
    names identify annotators.
    """
    basis = model.design.family.build_effect_basis()
    column_count = _count_columns(model.evidence)
    if not column_count:
        return np.zeros((POSTERIOR_DRAW_COUNT, len(basis)))
    rng = np.random.default_rng(2)
    effect_sds = rng.lognormal(np.log(_MEDIAN_EFFECT_SD), _LOG_EFFECT_SD_SCALE, (POSTERIOR_DRAW_COUNT, 1))
    return np.asarray(
        effect_sds * rng.standard_normal((POSTERIOR_DRAW_COUNT, basis.shape[1])) @ basis.T / np.sqrt(column_count)
    )


def _count_columns(evidence: Evidence) -> int | None:
    """Return the number of columns, or None if the names identify annotators.

    Names count as unsorted columns if their number equals the largest vote count of an item, and a chi-squared test of
    homogeneity finds no difference between their label counts.
    """
    votes = evidence.votes
    name_count = int(evidence.votes.annotator_indices.max()) + 1
    if evidence.target_population.is_team or name_count != evidence.counts.sum(1).max() or name_count == 1:
        return evidence.target_population.column_count
    is_train = evidence.train[votes.item_indices]
    if is_train.sum() < _MIN_VOTES_PER_COLUMN * name_count:
        return None
    label_counts = crosstab(votes.annotator_indices[is_train], votes.label_indices[is_train]).count
    return name_count if chi2_contingency(label_counts).pvalue > _SIGNIFICANCE_LEVEL else None
