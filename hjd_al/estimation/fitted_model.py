"""The result of fitting the hierarchical model, which gives the posterior of any item without a new fit."""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hjd_al.estimation.annotator_effects import add_antithetic_draws
from hjd_al.estimation.copies import PooledCopies, thin_repeats
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.hierarchical_model import DesignData, PriorFit
from hjd_al.estimation.population import POSTERIOR_DRAW_COUNT, AnnotatorMixture
from hjd_al.estimation.posterior_summary import PosteriorPredictive, PosteriorSummary, summarize_posterior
from hjd_al.estimation.prior import PriorParameters
from hjd_al.estimation.scores import ScoreTransform
from hjd_al.estimation.source_subsets import CalibrationSample
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.estimation.team_split import TeamPosterior
from hjd_al.schemas import PopulationKind
from hjd_al.stats.common_random_numbers import use_common_random_numbers
from hjd_al.stats.posterior import compute_squared_error_reduction, compute_vote_updates
from hjd_al.util.arrays import Floats, Ints

_ERROR_REDUCTION_DRAWS = 128  # per concentration sample; the Monte Carlo error is about 10% of the reduction


@dataclass(frozen=True)
class FittedAnnotators:
    """The part of `AnnotatorEffects` that has no row per vote. That class describes the arrays."""

    keys: tuple[int, ...]  # the database key of each row; empty if the annotators were not identified
    training_members: Ints  # the rows of those with a training vote, or all rows if there is none
    effects: Floats
    new_vote_effects: Floats
    mean_effect: Floats
    basis: Floats
    covariances: Floats

    def reindex_votes(self, evidence: Evidence) -> EncodedVotes:
        """Return the votes with this object's rows as annotator indices. Unknown annotators follow the last row."""
        votes = evidence.votes
        if self.keys and evidence.annotator_keys:
            index_by_key = {key: index for index, key in enumerate(self.keys)}
            keys = np.array(evidence.annotator_keys)[votes.annotator_indices].tolist()
            indices = np.array([index_by_key.setdefault(key, len(index_by_key)) for key in keys], dtype=int)
        else:
            indices = len(self.effects) + np.arange(len(votes.annotator_indices))
        return replace(votes, annotator_indices=indices).sort_rows()

    def append_unknown(self, effects: Floats, votes: EncodedVotes) -> Floats:
        """Return `effects` with a row of `mean_effect` for each annotator in `votes` who has none."""
        unknown_count = max(0, votes.annotator_indices.max(initial=0) + 1 - len(effects))
        return np.vstack([effects, np.tile(self.mean_effect, (unknown_count, 1))])

    def build_population(self, annotator_key: int, estimation_errors: Floats) -> AnnotatorMixture:
        """Return the population that consists of one annotator, with draws of the error in their effect."""
        if annotator_key not in self.keys:
            raise ValueError(f"annotator_key={annotator_key} is not one of the model's annotators.")
        index = self.keys.index(annotator_key)
        z_errors = np.random.default_rng(0).multivariate_normal(
            np.zeros(self.basis.shape[1]), self.covariances[index], POSTERIOR_DRAW_COUNT // 2, method="cholesky"
        )
        effect_errors = add_antithetic_draws(z_errors) @ self.basis.T
        return AnnotatorMixture(np.exp(self.new_vote_effects[[index]]), np.ones(1), effect_errors, estimation_errors)


@dataclass(frozen=True)
class FittedModel:
    """The calibrated estimator's model of one subtask. It holds annotator effects, so it must not be exported.

    Of the training data it keeps `calibration_sample`, and the heads' text hashes and left-out predictions.

    Attributes:
        prior: Adjusted for the target population.
        prior_samples: The prior's parameters at quantiles of the concentration's posterior.
        neutral_shares: Shape (n_labels,). The training items' label shares for annotators with zero effects.
        repeat_correlation: Between one annotator's votes on copies of a text.
        group_populations: By attribute and group.
        level_source_names: The sources whose uncalibrated probabilities inform `population`.
    """

    prior: PriorFit
    prior_samples: tuple[PriorParameters, ...]
    interval_draw_count: int
    transform: ScoreTransform
    scale: Floats | None
    neutral_shares: Floats
    repeat_correlation: float
    annotators: FittedAnnotators
    population_kind: PopulationKind
    population: AnnotatorMixture
    group_populations: dict[str, dict[str, AnnotatorMixture]]
    calibration_sample: CalibrationSample
    level_source_names: tuple[str, ...]

    @classmethod
    def from_sample(cls, sample: AnnotatorSample, repeat_correlation: float) -> Self:
        training = sample.model
        evidence = training.evidence
        effects = training.annotator_effects
        prior = training.adjust_for_population(training.fit)
        predictive = PosteriorPredictive.from_fit(training.design, prior, sample.population)
        annotators = FittedAnnotators(
            evidence.annotator_keys,
            np.flatnonzero((sample.vote_counts > 0) | (not sample.vote_counts.any())),
            effects.effects,
            effects.new_vote_effects,
            effects.mean_effect,
            effects.basis,
            effects.covariances,
        )
        return cls(
            prior=prior,
            prior_samples=tuple(predictive.prior_samples),
            interval_draw_count=predictive.interval_draw_count,
            transform=training.design.transform,
            scale=evidence.scale,
            neutral_shares=training.design.neutral_shares,
            repeat_correlation=repeat_correlation,
            annotators=annotators,
            population_kind=evidence.target_population.kind,
            population=sample.population,
            group_populations=sample.group_populations,
            calibration_sample=CalibrationSample.from_model(training),
            level_source_names=tuple(source.name for source in sample.level.sources) if sample.level else (),
        )

    def restrict_to_sources(self, sources: Set[str]) -> Self:
        """Return the model for items without votes that exactly `sources` scored. The annotator effects are kept."""
        prior, prior_samples = self.calibration_sample.refit_prior(self.prior, self.transform.family, sources)
        weight_errors = self.calibration_sample.draw_weight_errors(len(prior.score_names))

        def add_weight_errors(population: AnnotatorMixture) -> AnnotatorMixture:
            return replace(population, estimation_errors=population.estimation_errors + weight_errors)

        return replace(
            self,
            prior=prior,
            prior_samples=prior_samples,
            population=add_weight_errors(self.population),
            group_populations={
                attribute: {name: add_weight_errors(population) for name, population in populations.items()}
                for attribute, populations in self.group_populations.items()
            },
        )

    def predict_mjds(
        self, evidence: Evidence, *, group: tuple[str, str] | None = None, annotator_key: int | None = None
    ) -> PosteriorSummary:
        """Return the posterior of each item in `evidence`, with or without votes, for the target population.

        For the update's held-out items, and for its items without votes, this is the update's result if each set is
        passed whole and in the same order. Otherwise it differs by Monte Carlo error. A training item also differs
        slightly because the update estimates an annotator's effect without the vote to which it is applied.

        Args:
            evidence: Its `train` marks the items that were in the fit, which get the heads' left-out scores. A missing
                source counts as uninformative (but see `restrict_to_sources`), and an unknown annotator has the mean
                effect. Its target population, scale and clusters are ignored.
            group: An attribute and one of its groups, to predict for that group instead.
            annotator_key: To predict for that annotator instead.
        """
        population = self._get_population(group, annotator_key)
        predictive, team_posterior, text_indices = self._infer_posteriors(evidence)
        if population is not self.population:
            predictive = replace(predictive, population=population)
            team_posterior = None
        draw_splits = team_posterior.draw_splits if team_posterior else None
        return summarize_posterior(predictive, draw_splits, include_unvoted=True).select_rows(text_indices)

    def compute_item_means(self, evidence: Evidence, *, batch_invariant: bool) -> Floats:
        """Return the population's posterior mean label probabilities, shape (n_items, n_labels).

        With `batch_invariant`, all items get the same random numbers. Otherwise an item's Monte Carlo error of about
        0.002 depends on the other items.
        """
        predictive, _, text_indices = self._infer_posteriors(evidence)
        batches = predictive.design.iter_batches(np.arange(len(predictive.evidence.text_hashes)))
        posteriors = (self.prior.compute_posterior(predictive.design, items) for items in batches)
        means = [
            self.population.compute_mean(use_common_random_numbers(p) if batch_invariant else p) for p in posteriors
        ]
        return np.asarray(np.concatenate(means)[text_indices])

    def compute_error_reduction(self, evidence: Evidence) -> Floats:
        """Return how much one more vote is expected to reduce each MJD's squared error, shape (n_items,).

        It is the sum over labels y of P(y) * |mean after y - mean now|^2, for a vote by a random member of the target
        population. In a team that member has not yet voted on the item. `evidence` is as for `predict_mjds`.
        """
        predictive, team_posterior, text_indices = self._infer_posteriors(evidence)
        design = predictive.design
        member_counts = team_posterior.count_members() if team_posterior else None
        reductions = np.zeros(len(design.evidence.counts))
        for items in design.iter_batches(np.arange(len(reductions))):
            means, updates = self._compute_vote_updates(design, items)
            if (
                member_counts
            ):  # the vote enters the split as it is, and updates the prediction of the other missing votes
                team_sizes, missing_counts = (counts[items, None, None] for counts in member_counts)
                surprises = np.eye(means.shape[1]) - means[:, None]
                updates = (missing_counts > 0) * (surprises + (missing_counts - 1) * updates) / team_sizes
            reductions[items] = compute_squared_error_reduction(means, updates)
        return reductions[text_indices]

    def build_posteriors(
        self, design: DesignData, votes: EncodedVotes
    ) -> tuple[PosteriorPredictive, TeamPosterior | None]:
        """Return the posterior of the items in `design`, and that of their split if the target population is a team.

        `votes` includes the repeats on copies of a text, which `design` has thinned.
        """
        predictive = PosteriorPredictive(
            design, self.prior, self.population, self.prior_samples, self.interval_draw_count
        )
        if self.population_kind != "team":
            return predictive, None
        effects = self.annotators.append_unknown(self.annotators.effects, votes)
        return predictive, TeamPosterior(predictive, votes, effects, self.annotators.training_members)

    def _infer_posteriors(self, evidence: Evidence) -> tuple[PosteriorPredictive, TeamPosterior | None, Ints]:
        """Return the posteriors with one row per text in `evidence`, and the row of each of its items."""
        label_count = evidence.counts.shape[1]
        if label_count != len(self.neutral_shares):
            raise ValueError(f"evidence has {label_count} labels, but the model has {len(self.neutral_shares)}.")
        evidence = replace(evidence, votes=self.annotators.reindex_votes(evidence), scale=self.scale)
        copies = PooledCopies.from_evidence(evidence)
        thinned = thin_repeats(copies.evidence, self.repeat_correlation)
        effects = self.annotators.append_unknown(self.annotators.new_vote_effects, thinned.votes)
        vote_effects = effects[thinned.votes.annotator_indices]
        design = DesignData.from_transform(thinned, self.transform, self.neutral_shares, vote_effects)
        return *self.build_posteriors(design, copies.evidence.votes), copies.text_indices

    def _get_population(self, group: tuple[str, str] | None, annotator_key: int | None) -> AnnotatorMixture:
        if group and annotator_key is not None:
            raise ValueError(f"Pass either group={group} or annotator_key={annotator_key}, not both.")
        if annotator_key is not None and self.annotators.keys:  # unidentified annotators all have the mean effect
            return self.annotators.build_population(annotator_key, self.population.estimation_errors)
        if group is None:
            return self.population
        attribute, name = group
        if name not in self.group_populations.get(attribute, {}):
            raise ValueError(f"group={group} is not one of the model's groups.")
        return self.group_populations[attribute][name]

    def _compute_vote_updates(self, design: DesignData, items: Ints) -> tuple[Floats, Floats]:
        """Apply `compute_vote_updates` to draws without the error that all items share, which a vote hardly reduces."""
        rng = np.random.default_rng(0)
        draws = []
        for parameters in self.prior_samples:
            posterior = replace(self.prior, parameters=parameters).compute_posterior(design, items)
            population = self.population.scale_effects(parameters.effect_scale)
            draws.append(population.average_over_types(posterior.draw_samples(rng, _ERROR_REDUCTION_DRAWS)))
        return compute_vote_updates(np.concatenate(draws))
