"""The smoothed and the calibrated estimator: fit a model to the evidence, and report its estimates and errors."""

from dataclasses import replace

import numpy as np

from hjd_al.estimation.annotator_effects import has_sorted_columns
from hjd_al.estimation.copies import PooledCopies, count_repeats, estimate_repeat_correlation, thin_repeats
from hjd_al.estimation.cross_validation import MIN_CROSS_VALIDATION_ITEMS, cross_validate
from hjd_al.estimation.data import EncodedVotes, Evidence, TargetPopulation
from hjd_al.estimation.error_forecast import estimate_kl_and_equivalent_votes, forecast_kl_by_votes
from hjd_al.estimation.estimates import Estimates
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.hierarchical_model import DesignData, PriorFit, fit_hierarchical_model
from hjd_al.estimation.population import AnnotatorMixture
from hjd_al.estimation.posterior_summary import PosteriorPredictive, summarize_posterior
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.estimation.team_split import forecast_team_split
from hjd_al.util.arrays import Floats, Ints

SELECTED_BY_VOTES_NOTE = (
    "Far fewer items are unanimous than chance would give, as when items are chosen by their votes. "
    "How much items differ is therefore assumed, not fitted."
)
SORTED_COLUMNS_NOTE = (
    "The annotators' names seem to be only columns, because each item's votes stand in them in the order of their "
    "labels. The intervals and the worth therefore assume that as few people voted as there are columns. "
    "Add the votes with each person's name, if you know it."
)
TOO_FEW_TEXTS_NOTE = (
    f"Copies of a text pool their votes and count as one item. That leaves fewer than {MIN_CROSS_VALIDATION_ITEMS} "
    "items to test the estimates on."
)
_MIN_VOTES_FOR_EQUIVALENCE = 1.5  # per item


def estimate_smoothed(evidence: Evidence) -> Estimates:
    """Estimate the MJDs by smoothing the vote counts, without model scores or annotator effects."""
    copies = PooledCopies.from_evidence(evidence)
    predictive = _fit_smoothed(thin_repeats(copies.evidence, estimate_repeat_correlation(copies.evidence)))
    summary = summarize_posterior(predictive).select_rows(copies.text_indices)
    return Estimates(*summary, kl_by_votes=forecast_kl_by_votes(predictive))


def forecast_smoothed_team(evidence: Evidence, member_count: int) -> dict[int, float]:
    """Return the expected KL from the split of `member_count` annotators with zero effects, by votes per item."""
    return forecast_team_split(_fit_smoothed(evidence), np.zeros((member_count, evidence.counts.shape[1])))[0]


def _fit_smoothed(evidence: Evidence) -> PosteriorPredictive:
    design = DesignData.from_evidence(evidence)
    first_design = design.drop_top_up_votes()
    votes = first_design.evidence.votes
    offered_counts = votes.is_offered[evidence.train[votes.item_indices]].sum(0)
    fit = PriorFit(design.family.fit_smoothing_prior(first_design.item_statistics[evidence.train], offered_counts))
    return PosteriorPredictive.from_fit(design, fit, AnnotatorMixture.create_homogeneous(len(offered_counts)))


def drop_sorted_column_names(evidence: Evidence) -> tuple[Evidence, list[str]]:
    """Give each vote its own annotator if the annotator names are only label-sorted table columns.

    Returns:
        The evidence, and a note if its annotators were replaced.
    """
    votes = evidence.votes
    if not has_sorted_columns(votes.item_indices, votes.annotator_indices, votes.label_indices):
        return evidence, []
    target_population = TargetPopulation(column_count=int(evidence.counts.sum(1).max()))
    votes = replace(votes, annotator_indices=EncodedVotes.from_counts(evidence.counts).annotator_indices)
    return replace(evidence, votes=votes, target_population=target_population, annotator_keys=()), [SORTED_COLUMNS_NOTE]


def estimate_calibrated(evidence: Evidence, folds: Ints | None) -> Estimates:
    """Estimate the MJDs with the hierarchical model.

    Args:
        folds: Shape (n_items,). Cross-validation fold of each item. If None, only the per-item results are computed.
    """
    evidence, notes = drop_sorted_column_names(evidence)
    copies = PooledCopies.from_evidence(evidence)
    if folds is not None and copies.evidence.train.sum() < MIN_CROSS_VALIDATION_ITEMS <= evidence.train.sum():
        notes.append(TOO_FEW_TEXTS_NOTE)
    text_folds = None if folds is None else folds[copies.first_items]
    return _estimate_texts(copies.evidence, text_folds, notes).select_rows(copies.text_indices)


def _estimate_texts(evidence: Evidence, folds: Ints | None, notes: list[str]) -> Estimates:
    """Estimate the MJDs from `evidence` with one row per text. An annotator may have several votes on a row."""
    repeat_correlation = estimate_repeat_correlation(evidence)
    training = fit_hierarchical_model(thin_repeats(evidence, repeat_correlation))
    annotator_sample = AnnotatorSample(training).with_judge_level()
    model = FittedModel.from_sample(annotator_sample, repeat_correlation)
    predictive, team_posterior = model.build_posteriors(training.design, evidence.votes)
    fit = model.prior
    score_weights = dict(zip(fit.score_names, fit.parameters.weights.tolist(), strict=True))
    if fit.parameters.is_dispersion_fixed:
        notes.append(SELECTED_BY_VOTES_NOTE)
    score_weights["explanations"] = fit.explanation_weight
    summary = summarize_posterior(predictive, team_posterior.draw_splits if team_posterior else None)
    estimates = Estimates(
        *summary,
        score_weights=score_weights,
        population=model.population_kind,
        notes=notes,
        models=[model],
        level_effects=[annotator_sample.measure_level_effect()],
    )
    if folds is None:
        return estimates
    team_error = None
    # The annotators' own votes cannot test the crowd's offset from them, so the cross-validation omits the level.
    cross_validation = cross_validate(_remove_repeats(AnnotatorSample(training), evidence), folds)
    if team_posterior:  # No equivalent votes: new annotators' votes never converge to these members' split.
        kl_forecast, team_split = team_posterior.forecast_errors()
        group_shifts = (
            annotator_sample.compute_group_shifts(_compute_population_means(predictive))
            if evidence.target_population.groups
            else {}
        )
        return replace(
            estimates,
            cross_validation=cross_validation,
            kl_by_votes=kl_forecast,
            team_split=team_split,
            group_shifts=group_shifts,
        )
    if cross_validation:
        expected_kl, equivalent_votes = estimate_kl_and_equivalent_votes(
            predictive, estimates.mjds, cross_validation.votes_per_item, training.fit
        )
        team_error = annotator_sample.estimate_sampling_error(expected_kl)
        # With one vote per item, or items selected by their votes, the dispersion is not identified.
        if (
            equivalent_votes
            and cross_validation.votes_per_item >= _MIN_VOTES_FOR_EQUIVALENCE
            and not fit.parameters.is_dispersion_fixed
        ):
            cross_validation.worth = equivalent_votes.value
            cross_validation.worth_range = equivalent_votes
    group_shifts = annotator_sample.compute_group_shifts(estimates.mjds)
    return replace(
        estimates,
        cross_validation=cross_validation,
        kl_by_votes=forecast_kl_by_votes(predictive),
        team=team_error,
        group_shifts=group_shifts,
    )


def _remove_repeats(annotator_sample: AnnotatorSample, evidence: Evidence) -> AnnotatorSample:
    """Refit with one vote per annotator and text, so that no left-out vote is predicted from its own repeat."""
    if count_repeats(annotator_sample.model.evidence.votes).max() == 1:
        return annotator_sample
    return AnnotatorSample(fit_hierarchical_model(thin_repeats(evidence, correlation=1)))


def _compute_population_means(predictive: PosteriorPredictive) -> Floats:
    """Return the members' mean label probabilities, (n_items, n_labels), which unlike their split are never 0."""
    batches = predictive.design.iter_batches(np.arange(len(predictive.evidence.text_hashes)))
    return np.concatenate([predictive.compute_mjds(items) for items in batches])
