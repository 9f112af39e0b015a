"""The update's last stage: fit the predictor to the MJDs, and measure its quality."""

from typing import NamedTuple

import numpy as np

from hjd_al.config.settings import Settings
from hjd_al.estimation.estimates import Estimates
from hjd_al.pipeline.distillation import HeadTrainingRows, append_scored_items
from hjd_al.pipeline.evidence_collection import ModelOutputs
from hjd_al.predictors.base import TrainingSet
from hjd_al.predictors.doubling_gain import estimate_doubling_gain
from hjd_al.predictors.holdout_evaluation import build_level_shares, compute_learning_curve, evaluate_on_held_out
from hjd_al.predictors.registry import train_fine_tuned_predictor
from hjd_al.predictors.ridge_head import QuestionHeads
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import DoublingGain, HeldOutQuality, JudgeLevel
from hjd_al.task import drop_top_up_votes
from hjd_al.util.arrays import Floats, Ints


class PredictorFit(NamedTuple):
    head: QuestionHeads | None  # None if no training item has an MJD
    predictions: dict[int, Floats]  # by held-out row, each of shape (n_labels,)


def fit_predictor(
    context: ProjectContext, outputs: ModelOutputs, estimates: Estimates, features: Floats, fingerprint: str
) -> PredictorFit:
    """Fit the head and any fine-tuned predictor. `features` has shape (n_items, n_features)."""
    settings = context.settings
    mjds = estimates.mjds
    fit_mask = ~outputs.held_out_mask & np.isfinite(mjds).all(1)
    if not (fit_mask & outputs.evidence.train).any():
        return PredictorFit(None, {})
    clusters = None if outputs.evidence.clusters is None else outputs.evidence.clusters[fit_mask]
    rows = HeadTrainingRows(features[fit_mask], mjds[fit_mask], outputs.evidence.text_hashes[fit_mask], clusters)
    head = QuestionHeads.fit(settings.main_question, *append_scored_items(context, outputs, estimates.models, rows))
    predict = None
    if settings.predictor.kind != "head":
        fit_rows = np.flatnonzero(fit_mask).tolist()
        training_set = TrainingSet(
            [outputs.items[row] for row in fit_rows], mjds[fit_rows], [outputs.explanations[row] for row in fit_rows]
        )
        predict = train_fine_tuned_predictor(context, training_set, fingerprint)
    if not (held_out_rows := np.flatnonzero(outputs.held_out_mask).tolist()):
        return PredictorFit(head, {})
    predictions = (
        predict([outputs.items[row] for row in held_out_rows]).probabilities
        if predict
        else head.predict(features[held_out_rows])
    )
    return PredictorFit(head, dict(zip(held_out_rows, predictions, strict=True)))


def evaluate_predictor(
    settings: Settings, outputs: ModelOutputs, features: Floats, fit: PredictorFit, level: JudgeLevel | None
) -> HeldOutQuality | None:
    """Return the predictor's quality on the held-out items with its learning curve, or None without predictions."""
    if not fit.predictions:
        return None
    question = settings.main_question
    voted_item_count = len(outputs.voted_items)
    counts = question.count_subtask_votes(drop_top_up_votes(outputs.voted_items))
    train_mask = outputs.evidence.train[:voted_item_count]
    predictions = question.split_by_subtask(np.array(list(fit.predictions.values())))
    quality = evaluate_on_held_out(predictions, counts, train_mask, build_level_shares(question, level))
    curve = compute_learning_curve(
        features[:voted_item_count],
        counts,
        outputs.evidence.text_hashes,
        train_mask,
        np.argsort([voted_item.round or 0 for voted_item in outputs.voted_items], kind="stable"),
        by_option=settings.task.options,
    )
    return quality.model_copy(update={"curve": curve})


def cross_validate_doubling(
    settings: Settings, outputs: ModelOutputs, features: Floats, folds: Ints
) -> DoublingGain | None:
    rows = np.flatnonzero(outputs.evidence.train)
    voted_items = [outputs.voted_items[row] for row in rows]
    count_votes = settings.main_question.count_subtask_votes
    return estimate_doubling_gain(
        features[rows],
        count_votes(voted_items),
        count_votes(drop_top_up_votes(voted_items)),
        outputs.evidence.text_hashes[rows],
        folds[rows],
        by_option=settings.task.options,
    )
