"""Cross-validation of the estimator on the project's votes, which needs no reference crowd."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from hjd_al.estimation.data import JUDGE
from hjd_al.estimation.hierarchical_model import DesignData, PriorFit, fit_explanation_weight, fit_prior
from hjd_al.estimation.population import MEAN_DRAW_COUNT
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.schemas import HEAD_PREFIX, SMOOTHED_VOTES, CrossValidation, MethodScores
from hjd_al.stats.metrics import compute_calibration_bins, estimate_mean
from hjd_al.stats.posterior import Posterior, normalize_rows
from hjd_al.stats.smoothing import smooth_counts
from hjd_al.stats.vote_arrays import compute_votes_per_item
from hjd_al.util.arrays import Floats, Ints

MIN_CROSS_VALIDATION_ITEMS = 30
FOLD_COUNT = 5
RAW = "raw votes"
JUDGE_ALONE = "judge alone"
MJD = "MJD"
_NO_MODELS = "no models"
_NO_EXPLANATIONS = "no explanations"
_MAX_ITEMS = 2000  # to test on, and to fit each fold to
_MAX_SMALL_PROJECT_ITEMS = 1000


def cross_validate(annotator_sample: AnnotatorSample, folds: Ints) -> CrossValidation | None:
    """Score each method by k-fold cross-validation, with log-loss and Brier score averaged by item.

    Each vote is predicted as that of a new annotator, from the other votes on its item and a fit to the other folds.
    A top-up vote would reveal the votes before it, so the tested items have only their first votes.
    `folds` has shape (n_items,). Returns None with fewer than `MIN_CROSS_VALIDATION_ITEMS` training items.
    """
    design = annotator_sample.model.design.drop_top_up_votes()
    evidence = design.evidence
    voted_items = np.flatnonzero(evidence.counts.any(1))
    # Each tested fold takes a fit, so a large project tests few. With clusters, those would be too few clusters.
    candidates = (
        voted_items[np.argsort(folds[voted_items], kind="stable")] if evidence.clusters is None else voted_items
    )
    items = np.sort(design.truncate_items(candidates)[:_MAX_ITEMS])
    if evidence.train[items].sum() < MIN_CROSS_VALIDATION_ITEMS:
        return None
    vote_indices = design.get_vote_indices(items)
    item_positions = np.searchsorted(items, evidence.votes.item_indices[vote_indices])
    is_offered = evidence.votes.is_offered[vote_indices]
    probabilities: dict[str, Floats] = defaultdict(lambda: np.zeros(is_offered.shape))
    for fold in np.unique(folds[items]):
        is_test_vote = folds[items][item_positions] == fold
        train_items = design.truncate_items(voted_items[(evidence.train & (folds != fold))[voted_items]])[:_MAX_ITEMS]
        for name, predictions in _predict_fold(annotator_sample, train_items, vote_indices[is_test_vote]).items():
            probabilities[name][is_test_vote] = normalize_rows(predictions * is_offered[is_test_vote])

    def compute_item_means(values: Floats) -> Floats:
        return np.asarray(np.bincount(item_positions, values) / np.bincount(item_positions))

    one_hot_votes = np.eye(is_offered.shape[1])[evidence.votes.label_indices[vote_indices]]
    brier_scores = {
        name: compute_item_means(((predictions - one_hot_votes) ** 2).sum(1))
        for name, predictions in probabilities.items()
    }
    log_losses = {
        name: compute_item_means(-np.log((predictions * one_hot_votes).sum(1)))
        for name, predictions in probabilities.items()
        if name != RAW
    }
    methods = [
        MethodScores(
            name=name,
            log_loss=float(log_losses[name].mean()) if name in log_losses else None,
            brier=float(brier_scores[name].mean()),
            log_loss_gain=estimate_mean(log_losses[SMOOTHED_VOTES] - log_losses[name]) if name in log_losses else None,
            brier_gain=estimate_mean(brier_scores[SMOOTHED_VOTES] - brier_scores[name]),
        )
        for name in (RAW, SMOOTHED_VOTES, JUDGE_ALONE, MJD)
        if name in probabilities
    ]
    return CrossValidation(
        items=len(items),
        votes_per_item=compute_votes_per_item(annotator_sample.model.evidence.counts.sum(1), evidence.counts.sum(1)),
        methods=methods,
        models_gain=estimate_mean(log_losses[_NO_MODELS] - log_losses[MJD]),
        model_gains={
            name: estimate_mean(log_losses[f"no {name}"] - log_losses[MJD])
            for name in _list_model_names(annotator_sample.model.fit)
        },
        calibration=compute_calibration_bins(probabilities[MJD][is_offered], one_hot_votes[is_offered]),
        explanations_gain=estimate_mean(log_losses[_NO_EXPLANATIONS] - log_losses[MJD])
        if design.explanation_scores.any()
        else None,
    )


def _predict_fold(annotator_sample: AnnotatorSample, train_items: Ints, vote_indices: Ints) -> dict[str, Floats]:
    """Fit each method and ablation to `train_items`, and return its predictions of shape (n_votes, n_labels).

    `vote_indices` index the first votes.
    """
    model = annotator_sample.model
    evidence = model.evidence.drop_top_up_votes()
    items = evidence.votes.item_indices[vote_indices]
    all_items = np.arange(len(evidence.text_hashes))
    left_out = annotator_sample.get_left_out_annotators(np.flatnonzero(~model.evidence.votes.is_top_up)[vote_indices])
    design = model.design
    is_large = evidence.train.sum() > _MAX_SMALL_PROJECT_ITEMS
    draw_count = MEAN_DRAW_COUNT // 4 if is_large else MEAN_DRAW_COUNT  # the draws' errors average out over the votes
    # In a large project the heads keep their leave-one-out scores. A test vote then reaches a head's one weight through
    # the training items' scores, which flatters the head by about 1 / n_votes in log-loss.
    if not is_large:
        design = design.with_heads(model.debiased_votes, np.isin(all_items, train_items), np.isin(all_items, items))
    test_design = design.drop_top_up_votes()

    def compute_population_mean(posterior: Posterior) -> Floats:
        multipliers = np.exp(evidence.votes.logit_offsets[vote_indices])  # the caller normalizes the rows
        return np.asarray(annotator_sample.population.compute_mean(posterior, left_out, draw_count) * multipliers)

    base_fit = fit_prior(design, train_items, model.fit.score_names, model.fit)
    full_fit = fit_explanation_weight(base_fit, design, train_items)
    fits = {MJD: full_fit, _NO_EXPLANATIONS: base_fit, _NO_MODELS: fit_prior(design, train_items, (), base_fit)}
    for name in _list_model_names(base_fit):
        remaining_names = tuple(
            score_name for score_name in base_fit.score_names if score_name.removeprefix(HEAD_PREFIX) != name
        )
        explanation_weight = 0 if name == JUDGE else full_fit.explanation_weight
        fits[f"no {name}"] = replace(
            fit_prior(design, train_items, remaining_names, base_fit), explanation_weight=explanation_weight
        )
    probabilities = {
        name: compute_population_mean(
            model.adjust_for_population(fit).compute_leave_one_out_posterior(test_design, vote_indices)
        )
        for name, fit in fits.items()
    }
    other_counts = test_design.leave_one_out_statistics.counts[vote_indices]
    if JUDGE in base_fit.score_names:
        probabilities[JUDGE_ALONE] = compute_population_mean(
            fit_prior(design, train_items, (JUDGE,), base_fit).compute_posterior_from_counts(
                design, items, 0 * other_counts
            )
        )
    overall_shares = _compute_training_shares(test_design, train_items, vote_indices, leave_out=left_out is not None)
    probabilities[RAW] = smooth_counts(other_counts, overall_shares, 1e-9)  # the overall shares, without other votes
    probabilities[SMOOTHED_VOTES] = design.family.smoother_class(evidence.counts[train_items]).smooth_votes(
        other_counts, overall_shares
    )
    return probabilities


def _compute_training_shares(design: DesignData, train_items: Ints, vote_indices: Ints, *, leave_out: bool) -> Floats:
    """Return the overall label shares of `train_items` for each vote, shape (n_votes, n_labels).

    With `leave_out`, each row excludes all votes by the annotator whose vote it predicts.
    """
    votes = design.evidence.votes
    train_vote_indices = design.get_vote_indices(train_items)
    counts = np.zeros((votes.annotator_indices.max() + 1, votes.is_offered.shape[1]))
    np.add.at(counts, (votes.annotator_indices[train_vote_indices], votes.label_indices[train_vote_indices]), 1)
    return normalize_rows(counts.sum(0) + 0.5 - leave_out * counts[votes.annotator_indices[vote_indices]])


def _list_model_names(fit: PriorFit) -> list[str]:
    return sorted({name.removeprefix(HEAD_PREFIX) for name in fit.score_names})
