"""The hierarchical model behind the calibrated estimator.

Model scores and explanation scores set each item's prior, and the item's votes update it. The score weights, the
dispersion and the annotator effects are fitted to the project's votes (empirical Bayes).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax
lazy from scipy.optimize import minimize_scalar

from hjd_al.estimation.annotator_effects import AnnotatorEffects, VotePredictions, fit_annotator_effects
from hjd_al.estimation.data import Evidence
from hjd_al.estimation.off_scale import create_family
from hjd_al.estimation.prior import LikelihoodFamily, PriorParameters
from hjd_al.estimation.scores import ScoreTransform
from hjd_al.estimation.sufficient_statistics import (
    NOT_OFFERED_MULTIPLIER,
    SufficientStatistics,
    compute_sufficient_statistics,
    fit_neutral_shares,
)
from hjd_al.schemas import HEAD_PREFIX
from hjd_al.stats.annotator_sampling_error import compute_concentration_error
from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.stats.smoothing import compute_label_shares
from hjd_al.util.arrays import Floats, Ints, Mask

_EXPLANATION_WEIGHT_SD = 0.1
_MAX_FITTED_CELLS = 12_000  # n_items * n_labels; enough for a dozen parameters, and bounds the run time
_MAX_PRELIMINARY_CELLS = 3000  # for the fits that only serve to update the annotator effects
_MIN_FITTED_ITEMS = 300
_MAX_BATCH_CELLS = 10_000  # bounds the memory of the quadrature and of the draws
_INTERACTION_VARIANCE_RATIO = 0.4  # annotator-by-text variance, relative to the variance of annotator effects
_RELAXATION_FACTOR = 0.75  # effects are estimated relative to each other, so full steps would oscillate


@dataclass(frozen=True)
class DesignData:
    """The evidence as standardized scores and sufficient statistics.

    Attributes:
        neutral_shares: Shape (n_labels,). The training items' label shares for annotators with zero effects.
        scores: Standardized scores by source name, each of shape (n_items, n_labels).
        explanation_scores: Shape (n_votes, n_labels). The score of each vote's explanation.
        explanation_totals: Shape (n_items, n_labels). `explanation_scores` summed by item.
        vote_effects: Shape (n_votes, n_labels). The effect of each vote's annotator, in logits.
        item_statistics: One row per item.
        leave_one_out_statistics: One row per vote, for the other votes on its item.
    """

    evidence: Evidence
    transform: ScoreTransform
    neutral_shares: Floats
    scores: dict[str, Floats]
    explanation_scores: Floats
    explanation_totals: Floats
    vote_effects: Floats
    item_statistics: SufficientStatistics
    leave_one_out_statistics: SufficientStatistics

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        """Fit the scalers to `evidence`, and build the design data with zero annotator effects and no head scores."""
        label_shares = compute_label_shares(evidence.drop_top_up_votes().counts[evidence.train])
        family = create_family(label_shares, evidence.scale)
        zero_effects = np.zeros(evidence.votes.is_offered.shape)
        neutral_shares = fit_neutral_shares(evidence, zero_effects)
        return cls.from_transform(evidence, ScoreTransform.fit(evidence, family), neutral_shares, zero_effects)

    @classmethod
    def from_transform(
        cls, evidence: Evidence, transform: ScoreTransform, neutral_shares: Floats, vote_effects: Floats
    ) -> Self:
        """Build the design data without fitting anything to `evidence`."""
        head_scores = transform.compute_head_scores(evidence, evidence.train, ~evidence.train)
        explanation_scores = transform.compute_explanation_scores(evidence.votes)
        return cls(
            evidence,
            transform,
            neutral_shares,
            transform.compute_model_scores(evidence) | head_scores,
            explanation_scores,
            evidence.sum_by_item(explanation_scores),
            vote_effects,
            *compute_sufficient_statistics(evidence, vote_effects, neutral_shares),
        )

    @property
    def family(self) -> LikelihoodFamily:
        return self.transform.family

    def drop_top_up_votes(self) -> DesignData:
        """Return the same items and scores without top-up votes, for checks and tests on left-out votes."""
        if (evidence := self.evidence.drop_top_up_votes()) is self.evidence:
            return self
        is_first = ~self.evidence.votes.is_top_up
        explanation_scores = self.explanation_scores[is_first]
        return replace(
            self,
            evidence=evidence,
            explanation_scores=explanation_scores,
            explanation_totals=evidence.sum_by_item(explanation_scores),
        ).with_effects(self.vote_effects[is_first])

    def with_effects(self, effects: Floats) -> DesignData:
        """Return a copy with the statistics recomputed for `effects`, shape (n_votes, n_labels)."""
        neutral_shares = fit_neutral_shares(self.evidence, effects)
        item_statistics, leave_one_out_statistics = compute_sufficient_statistics(
            self.evidence, effects, neutral_shares
        )
        return replace(
            self,
            neutral_shares=neutral_shares,
            vote_effects=effects,
            item_statistics=item_statistics,
            leave_one_out_statistics=leave_one_out_statistics,
        )

    def with_heads(self, votes: Floats, train_mask: Mask, target_mask: Mask) -> DesignData:
        """Return a copy with heads fitted to `votes` on the items in `train_mask`, and scores for both masks."""
        transform = self.transform.fit_heads(self.evidence, votes, train_mask)
        head_scores = transform.compute_head_scores(self.evidence, train_mask, target_mask)
        return replace(self, transform=transform, scores=self.scores | head_scores)

    def stack_scores(self, items: Ints, score_names: Sequence[str]) -> Floats:
        """Return the named scores of `items`, shape (n_items, n_labels, n_sources)."""
        shape = len(score_names), len(items), self.explanation_totals.shape[1]
        return np.moveaxis(np.array([self.scores[name][items] for name in score_names]).reshape(shape), 0, -1)

    def get_vote_indices(self, items: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.evidence.votes.item_indices, items))

    def iter_batches(self, rows: Ints) -> Iterator[Ints]:
        batch_size = max(1, _MAX_BATCH_CELLS // self.explanation_totals.shape[1])
        return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))

    def truncate_items(self, items: Ints, max_cells: int = _MAX_FITTED_CELLS) -> Ints:
        """Return a prefix of `items` of bounded length. It is a random sample, because items are ordered by hash."""
        return items[: max(_MIN_FITTED_ITEMS, max_cells // self.explanation_totals.shape[1])]


@dataclass(frozen=True)
class PriorFit:
    """A fitted prior: its parameters, the score sources that it uses, and the weight of the explanation scores."""

    parameters: PriorParameters
    score_names: tuple[str, ...] = ()  # in the order of `parameters.weights`
    explanation_weight: float = 0.0

    def compute_posterior(self, design: DesignData, items: Ints) -> Posterior:
        """Return the posterior of `items`, given their votes and explanations."""
        return self._build_posterior(design, items, design.item_statistics[items], design.explanation_totals[items])

    def compute_posterior_from_counts(self, design: DesignData, items: Ints, counts: Ints) -> Posterior:
        """Return the posterior of `items` given `counts`, (n_items, n_labels), instead of their observed votes.

        The annotator effects are zero, and explanations are ignored.
        """
        return self._build_posterior(design, items, SufficientStatistics.from_counts(counts), np.zeros(counts.shape))

    def compute_leave_one_out_posterior(self, design: DesignData, vote_indices: Ints) -> Posterior:
        """Return, for each vote, the posterior of its item without that vote and its explanation."""
        items = design.evidence.votes.item_indices[vote_indices]
        return self._build_posterior(
            design,
            items,
            design.leave_one_out_statistics[vote_indices],
            design.explanation_totals[items] - design.explanation_scores[vote_indices],
        )

    def predict_votes(self, design: DesignData, vote_indices: Ints) -> VotePredictions:
        """Return the leave-one-out prediction of each vote, as a function of its annotator's effect."""
        votes = design.evidence.votes
        logits = []
        attenuation = []
        for batch in design.iter_batches(vote_indices):
            posterior = self.compute_leave_one_out_posterior(design, batch)
            attenuation.append(posterior.compute_attenuation())
            exposure = np.where(votes.is_offered[batch], 1, NOT_OFFERED_MULTIPLIER) / posterior.exposure
            logits.append(
                np.log(posterior.compute_mean()) + attenuation[-1] * (np.log(exposure) + votes.logit_offsets[batch])
            )
        return VotePredictions(
            votes.label_indices[vote_indices],
            votes.annotator_indices[vote_indices],
            np.concatenate(logits),
            np.concatenate(attenuation),
        )

    def compute_vote_log_likelihoods(self, design: DesignData, vote_indices: Ints) -> Floats:
        """Return the leave-one-out log-likelihood of each vote, shape (n_votes,).

        It is conditional on the annotator's effect, and on the item's other votes and their explanations.
        """
        predictions = self.predict_votes(design, vote_indices)
        return np.asarray(
            predictions.compute_log_probabilities(design.vote_effects[vote_indices])[
                np.arange(len(vote_indices)), predictions.label_indices
            ]
        )

    def _build_posterior(
        self, design: DesignData, items: Ints, statistics: SufficientStatistics, explanation_totals: Floats
    ) -> Posterior:
        shift = self.explanation_weight * explanation_totals / np.maximum(statistics.counts.sum(1, keepdims=True), 1)
        return self.parameters.compute_posterior(statistics, design.stack_scores(items, self.score_names), shift)


@dataclass(frozen=True)
class HierarchicalModel:
    """The prior and the annotator effects that were fitted to a project's votes.

    Attributes:
        debiased_votes: Shape (n_votes, n_labels). One-hot votes, minus the part that the annotator's effect explains.
    """

    design: DesignData
    fit: PriorFit
    annotator_effects: AnnotatorEffects
    debiased_votes: Floats

    @property
    def evidence(self) -> Evidence:
        return self.design.evidence

    def adjust_for_population(self, fit: PriorFit) -> PriorFit:
        """Adjust `fit` for the ways in which a few annotators differ from a crowd, beyond their additive effects.

        Heads also learn annotator-by-text interactions, so their weights are shrunk by a reliability ratio. The
        concentration is fitted to the annotators' agreement, which also depends on each annotator's discrimination, so
        it gets a sampling error.
        """
        evidence = self.evidence
        if evidence.target_population.is_team:
            return fit
        scores = self.design.stack_scores(np.flatnonzero(evidence.train), fit.score_names)
        fit = shrink_head_weights(fit, scores, self.interaction_variance)
        return replace(fit, parameters=replace(fit.parameters, concentration_error=self._concentration_error))

    @cached_property
    def interaction_variance(self) -> float:
        """The variance of a head's logits that is due to the annotators' own views of the texts. 0 for a team."""
        vote_counts = self._count_training_labels().sum(1)
        if self.evidence.target_population.is_team or not vote_counts.any():
            return 0.0
        workload_shares = normalize_rows(vote_counts)
        return float(_INTERACTION_VARIANCE_RATIO * self.annotator_effects.variance * workload_shares @ workload_shares)

    @cached_property
    def _concentration_error(self) -> float:
        return compute_concentration_error(self._count_training_labels())

    def _count_training_labels(self) -> Floats:
        """Return the vote counts on training items, shape (n_annotators, n_labels)."""
        votes = self.evidence.votes
        label_counts: Floats = np.zeros(self.annotator_effects.effects.shape)
        np.add.at(label_counts, (votes.annotator_indices, votes.label_indices), self.evidence.train[votes.item_indices])
        return label_counts


def shrink_head_weights(fit: PriorFit, scores: Floats, interaction_variance: float) -> PriorFit:
    """Multiply the heads' weights by the share of their logits' variance that is not `interaction_variance`.

    `scores`, shape (n_items, n_labels, n_sources), are those of the training items.
    """
    parameters = fit.parameters
    is_head = np.array([name.startswith(HEAD_PREFIX) for name in fit.score_names], dtype=bool)
    if not (interaction_variance and parameters.weights[is_head].any()):
        return fit
    head_logits = scores @ (parameters.weights * is_head)
    variance = (head_logits - head_logits.mean(1, keepdims=True)).var(0) @ softmax(parameters.bias)
    reliability = variance / (variance + interaction_variance)
    return replace(fit, parameters=replace(parameters, weights=parameters.weights * np.where(is_head, reliability, 1)))


def fit_hierarchical_model(evidence: Evidence) -> HierarchicalModel:
    """Fit the prior and the annotator effects by alternating optimization.

    The heads are fitted to debiased votes, so they are added after two updates of the effects.
    """
    design = DesignData.from_evidence(evidence)
    votes = evidence.votes
    train_items = design.truncate_items(np.flatnonzero(evidence.train))
    preliminary_items = design.truncate_items(train_items, _MAX_PRELIMINARY_CELLS)
    vote_indices = np.arange(len(votes.item_indices))

    def update_effects(
        design: DesignData, fit: PriorFit, step_size: float
    ) -> tuple[DesignData, VotePredictions, AnnotatorEffects]:
        predictions = fit.predict_votes(design, vote_indices)
        effects = fit_annotator_effects(
            predictions, evidence.train[votes.item_indices], design.family.build_effect_basis()
        )
        return (
            design.with_effects((1 - step_size) * design.vote_effects + step_size * effects.vote_effects),
            predictions,
            effects,
        )

    fit = fit_prior(design, preliminary_items, tuple(design.scores))
    design, _, _ = update_effects(design, fit, _RELAXATION_FACTOR)
    fit = fit_prior(design, preliminary_items, fit.score_names, fit)
    design, predictions, effects = update_effects(design, fit, _RELAXATION_FACTOR)
    annotator_probabilities, mean_probabilities = (
        np.exp(predictions.compute_log_probabilities(effect)) for effect in (effects.vote_effects, effects.mean_effect)
    )
    debiased_votes = (
        np.eye(annotator_probabilities.shape[1])[votes.label_indices] - annotator_probabilities + mean_probabilities
    )
    design = design.with_heads(debiased_votes, evidence.train, ~evidence.train)
    fit = fit_prior(design, preliminary_items, tuple(design.scores))
    design, _, effects = update_effects(design, fit, 1)
    return HierarchicalModel(
        design,
        fit_explanation_weight(fit_prior(design, train_items, fit.score_names, fit), design, train_items),
        effects,
        debiased_votes,
    )


def fit_prior(
    design: DesignData, items: Ints, score_names: tuple[str, ...], warm_start: PriorFit | None = None
) -> PriorFit:
    """Fit the prior to the votes on `items`, with the scores in `score_names` and no explanations.

    `warm_start` provides the initial parameters, and must include every source in `score_names`.
    """
    initial_parameters = None
    if warm_start:
        initial_parameters = replace(
            warm_start.parameters,
            weights=warm_start.parameters.weights[[warm_start.score_names.index(name) for name in score_names]],
        )
    first_statistics = None if warm_start else design.drop_top_up_votes().item_statistics[items]
    return PriorFit(
        design.family.fit_parameters(
            design.item_statistics[items], design.stack_scores(items, score_names), initial_parameters, first_statistics
        ),
        score_names,
    )


def fit_explanation_weight(base_fit: PriorFit, design: DesignData, items: Ints) -> PriorFit:
    """Return `base_fit` with the maximum a posteriori weight of the explanation scores.

    An explanation depends on its vote, so the objective is the leave-one-out likelihood of the item's other votes.
    """
    vote_indices = design.get_vote_indices(items[design.explanation_totals[items].any(1)])[: 4 * len(items)]
    if not len(vote_indices):
        return base_fit

    def compute_loss(weight: float) -> float:
        log_likelihood = (
            replace(base_fit, explanation_weight=weight).compute_vote_log_likelihoods(design, vote_indices).sum()
        )
        return float((weight / _EXPLANATION_WEIGHT_SD) ** 2 / 2 - log_likelihood)

    if compute_loss(1e-3) >= compute_loss(0):
        return base_fit
    result = minimize_scalar(compute_loss, bounds=(0, 1), method="bounded", options={"xatol": 2e-3})
    return replace(base_fit, explanation_weight=float(result.x))
