"""Score each model on its own against the votes, and compare it with the other models and with the annotators."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hjd_al.estimation.cross_validation import FOLD_COUNT
from hjd_al.predictors.ridge_head import fit_vote_heads, predict_subtasks
from hjd_al.questions import Question
from hjd_al.schemas import IntervalEstimate, ModelComparison, ModelScores, ReferenceScores
from hjd_al.stats.alternative_annotator import PASSING_RATE, build_distance_matrix, run_alternative_annotator_test
from hjd_al.stats.calibration import build_calibration_features, calibrate_out_of_fold
from hjd_al.stats.group_splits import assign_group_folds
from hjd_al.stats.model_scores import (
    compute_item_scores,
    compute_peer_scores,
    estimate_ceiling,
    estimate_clustered_mean,
    estimate_equivalent_votes,
)
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.util.arrays import Floats, Ints, Mask

MIN_COMPARED_ITEMS = 10
MIN_PROBABILITY = 1e-4  # bounds the log-loss of a plain label
_MIN_ITEMS_FOR_WORTH = 20
_MAX_HEAD_ITEMS = 2000  # a fit takes cubic time
_METRICS = ("log_loss", "accuracy", "calibrated_log_loss", "calibrated_accuracy")


@dataclass(frozen=True)
class _ScoredModel:
    """A model's results. The (n_metrics, n_items) `item_scores` are valid where the (n_items,) `is_scored` is true."""

    scores: ModelScores
    item_scores: Floats
    is_scored: Mask


class ModelComparer:
    """Compares models on `votes`, whose item keys are the row indices of `clusters`, of shape (n_items,).

    Every item needs a vote. Items of one cluster share a fold, and count as one in the intervals.
    """

    def __init__(self, question: Question, votes: VoteArrays, clusters: Ints, *, epsilon: float, seed: int) -> None:
        self._question = question
        self._votes = votes
        self._epsilon = epsilon
        self._seed = seed
        self._clusters = clusters
        self._scale = None if question.scale is None else np.array(question.scale)
        self._vote_labels = question.split_by_subtask(votes.indicators).argmax(-1)
        self._counts = np.zeros((len(question.subtasks), len(clusters), len(question.subtasks[0].labels)), int)
        np.add.at(self._counts, (np.arange(len(self._counts))[:, None], votes.item_keys, self._vote_labels), 1)
        self._has_peers = self._counts[0].sum(1) > 1
        self._baseline = self._calibrate(np.ones(len(clusters), bool), None)

    def cross_fit_head(self, features: Floats, train_mask: Mask, text_hashes: Ints) -> Floats:
        """Return (n_subtasks, n_items, n_labels) predictions, each from a head fitted to the other folds' votes.

        `features` has shape (n_items, n_features). `train_mask` and `text_hashes` have shape (n_items,).
        """
        folds = self._assign_folds(np.ones(len(features), bool))
        probabilities = np.full(self._counts.shape, np.nan)
        for fold in np.unique(folds):
            if not len(rows := np.flatnonzero(train_mask & (folds != fold))[:_MAX_HEAD_ITEMS]):
                continue
            by_option = self._question.task.options
            heads = fit_vote_heads(features[rows], self._counts[:, rows], text_hashes[rows], by_option=by_option)
            probabilities[:, folds == fold] = predict_subtasks(heads, features[folds == fold])
        return probabilities

    def compare_models(self, probabilities_by_model: Mapping[str, Floats]) -> ModelComparison:
        """Return the comparison, with the best model first. A model with too few scored items is left out.

        Each array has shape (n_subtasks, n_items, n_labels), and NaN for an item that the model did not score.
        """
        scored = {
            name: self._score_model(probabilities, is_scored)
            for name, probabilities in probabilities_by_model.items()
            if (is_scored := np.isfinite(probabilities).all((0, 2))).sum() >= MIN_COMPARED_ITEMS
        }
        # A model that scored only a few items could rank first by chance, and would pair badly with the others.
        max_item_count = max((model.scores.items for model in scored.values()), default=0)
        names = sorted(
            scored,
            key=lambda name: (
                2 * scored[name].scores.items < max_item_count,
                scored[name].scores.against_label_shares["calibrated_log_loss"].value,
            ),
        )
        for name in names[1:]:
            model, best = scored[name], scored[names[0]]
            if (is_shared := model.is_scored & best.is_scored).sum() >= MIN_COMPARED_ITEMS:
                differences = (model.item_scores - best.item_scores)[:, is_shared]
                model.scores.against_best = self._estimate_differences(differences, is_shared)
        other_votes, ceiling = self._score_annotators()
        log_loss, accuracy = compute_item_scores(self._counts, self._baseline).mean(1)
        return ModelComparison(
            models={name: scored[name].scores for name in names},
            items=len(self._clusters),
            votes=len(self._votes),
            epsilon=self._epsilon,
            label_shares=ReferenceScores(items=len(self._clusters), log_loss=log_loss, accuracy=accuracy),
            other_votes=other_votes,
            ceiling=ceiling,
        )

    def _score_annotators(self) -> tuple[ReferenceScores, ReferenceScores] | tuple[None, None]:
        """Return the scores of each vote's peers, and the ceiling, if enough items have several votes."""
        if (item_count := int(self._has_peers.sum())) < MIN_COMPARED_ITEMS:
            return None, None
        peer_loss, peer_accuracy = compute_peer_scores(self._counts[:, self._has_peers], self._question.smoother_class)
        log_loss, accuracy = estimate_ceiling(self._counts)
        if self._has_peers.all():  # the ceiling's model can be too pessimistic, whereas these scores were reached
            log_loss, accuracy = min(log_loss, peer_loss), max(accuracy, peer_accuracy)
        return (
            ReferenceScores(items=item_count, log_loss=peer_loss, accuracy=peer_accuracy),
            ReferenceScores(items=len(self._clusters), log_loss=log_loss, accuracy=accuracy),
        )

    def _score_model(self, probabilities: Floats, is_scored: Mask) -> _ScoredModel:
        counts = self._counts[:, is_scored]
        raw = normalize_rows(np.maximum(probabilities[:, is_scored], MIN_PROBABILITY))
        calibrated = self._calibrate(is_scored, raw)
        baseline = self._baseline if is_scored.all() else self._calibrate(is_scored, None)
        scores = np.vstack([compute_item_scores(counts, raw), compute_item_scores(counts, calibrated)])
        baseline_scores = np.tile(compute_item_scores(counts, baseline), (2, 1))
        result = ModelScores(
            items=int(is_scored.sum()),
            **dict(zip(_METRICS, scores.mean(1).tolist(), strict=True)),
            gives_plain_labels=bool((np.sort(raw)[..., -2] < 1.01 * MIN_PROBABILITY).all()),
            against_label_shares=self._estimate_differences(scores - baseline_scores, is_scored),
        )
        if (has_peers := self._has_peers[is_scored]).sum() >= _MIN_ITEMS_FOR_WORTH:
            clusters = self._select_clusters(is_scored & self._has_peers)
            result.worth = estimate_equivalent_votes(
                counts[:, has_peers], calibrated[:, has_peers], baseline[:, has_peers], clusters, self._scale
            )
        is_tested = is_scored[self._votes.item_keys]
        if test := run_alternative_annotator_test(
            self._votes.item_keys[is_tested],
            self._votes.annotator_keys[is_tested],
            self._vote_labels[:, is_tested],
            probabilities.argmax(-1),
            build_distance_matrix(counts.shape[2], self._scale),
            self._epsilon,
        ):
            result.tested_annotators, result.winning_rate, result.advantage_probability = test
            result.passes = test.winning_rate >= PASSING_RATE
        item_scores = np.zeros((len(_METRICS), len(is_scored)))
        item_scores[:, is_scored] = scores
        return _ScoredModel(result, item_scores, is_scored)

    def _calibrate(self, item_mask: Mask, probabilities: Floats | None) -> Floats:
        """Return the cross-fitted calibration of the masked items' `probabilities`, or else their label shares."""
        folds = self._assign_folds(item_mask)
        shares = normalize_rows(self._counts[:, item_mask])
        features = (
            np.empty((*shares.shape, 0))
            if probabilities is None
            else [build_calibration_features(np.log(subtask), self._scale) for subtask in probabilities]
        )
        return np.stack([calibrate_out_of_fold(*arrays, folds) for arrays in zip(features, shares, strict=True)])

    def _assign_folds(self, item_mask: Mask) -> Ints:
        clusters = self._select_clusters(item_mask)
        return assign_group_folds(clusters, np.ones(len(clusters), bool), FOLD_COUNT, self._seed)

    def _select_clusters(self, item_mask: Mask) -> Ints:
        """Return the masked items' clusters, or a cluster for each if there are too few to split into folds."""
        clusters = self._clusters[item_mask]
        sizes = np.unique(clusters, return_counts=True)[1]
        return clusters if len(sizes) >= FOLD_COUNT and 2 * sizes.max() <= sizes.sum() else np.flatnonzero(item_mask)

    def _estimate_differences(self, differences: Floats, item_mask: Mask) -> dict[str, IntervalEstimate]:
        clusters = self._select_clusters(item_mask)
        return {name: estimate_clustered_mean(row, clusters) for name, row in zip(_METRICS, differences, strict=True)}
