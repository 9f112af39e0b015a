"""The expected error of the predictions for items without votes, for each kind of source that can score them."""

from collections.abc import Mapping, Sequence

import numpy as np

from hjd_al.config.settings import Settings
from hjd_al.config.sources import ENCODER_OUTPUTS, JUDGE_OUTPUTS
from hjd_al.estimation.cross_validation import MIN_CROSS_VALIDATION_ITEMS
from hjd_al.estimation.data import Evidence
from hjd_al.estimation.estimates import Estimates, compute_mjd_precision
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.source_subsets import compute_scored_masks
from hjd_al.estimation.unvoted_items import UnvotedItemModel, select_unvoted_rows
from hjd_al.predictors.holdout_evaluation import build_level_shares, evaluate_on_held_out
from hjd_al.questions import Question, get_question
from hjd_al.schemas import HeldOutQuality, JudgeLevel, PredictionBasis, PredictionPrecision
from hjd_al.util.arrays import Floats

_MAX_SAMPLE_ITEMS = 100


def compute_prediction_precisions(
    settings: Settings,
    subtasks: Sequence[Evidence],
    models: Sequence[FittedModel],
    predictions: Mapping[int, Floats],
    level: JudgeLevel | None,
) -> list[PredictionPrecision]:
    """Return the precision given the text alone, given also the added scores, and given also the judges.

    `predictions` has the predictor's output, shape (n_labels,), by held-out row. A fine-tuned predictor makes all
    predictions that do not use the judges, and those have no intervals.
    """
    evidence = subtasks[0]
    if not models or evidence.train.sum() < MIN_CROSS_VALIDATION_ITEMS:
        return []
    question = get_question(settings.task)
    has_head = settings.predictor.kind == "head"
    names = list(models[0].calibration_sample.scored_masks)
    text_names = [name for name in names if name in ENCODER_OUTPUTS]
    judge_names = [name for name in names if name in JUDGE_OUTPUTS]
    added_names = [name for name in names if name not in text_names + judge_names]
    names_by_basis: dict[PredictionBasis, list[str]] = {"text": text_names, "scores": added_names} if has_head else {}
    names_by_basis["judge"] = judge_names
    unvoted_models = [UnvotedItemModel(model) for model in models]
    masks = compute_scored_masks(evidence)
    precisions = []
    for basis, basis_names in names_by_basis.items():
        if not basis_names:
            continue
        sources = tuple(sorted({*text_names, *basis_names}))
        is_scored = np.any([masks[name] for name in basis_names], axis=0)
        # Items that no selector chose come first, because they are a random sample of the pool.
        rows = np.concatenate([np.flatnonzero(is_scored & mask) for mask in (~evidence.train, evidence.train)])
        estimates = [
            Estimates(*model.predict_mjds(select_unvoted_rows(subtask, rows[:_MAX_SAMPLE_ITEMS], sources)))
            for model, subtask in zip(unvoted_models, subtasks, strict=True)
        ]
        precision = compute_mjd_precision(_merge_subtasks(question, estimates))
        assert precision is not None
        scored_predictions = {row: values for row, values in predictions.items() if is_scored[row] and basis != "text"}
        held_out = (
            _score_held_out(question, subtasks, unvoted_models, scored_predictions, sources, level)
            if scored_predictions
            else None
        )
        precisions.append(
            PredictionPrecision(basis=basis, sources=list(sources), held_out=held_out, **precision.model_dump())
        )
    return precisions


def _score_held_out(
    question: Question,
    subtasks: Sequence[Evidence],
    models: Sequence[UnvotedItemModel],
    predictions: Mapping[int, Floats],
    sources: tuple[str, ...],
    level: JudgeLevel | None,
) -> HeldOutQuality:
    """Score the estimates from `sources` for the rows in `predictions` on those rows' votes."""
    rows = np.array(list(predictions))
    predictor_mjds = question.split_by_subtask(np.array(list(predictions.values())))
    mjds = [
        model.combine_with_predictor(select_unvoted_rows(subtask, rows, sources), subtask_predictions)
        for model, subtask, subtask_predictions in zip(models, subtasks, predictor_mjds, strict=True)
    ]
    train_mask = subtasks[0].train
    rows = np.concatenate([np.flatnonzero(train_mask), rows])
    counts = np.stack([subtask.drop_top_up_votes().counts[rows] for subtask in subtasks])
    return evaluate_on_held_out(np.stack(mjds), counts, train_mask[rows], build_level_shares(question, level))


def _merge_subtasks(question: Question, subtasks: Sequence[Estimates]) -> Estimates:
    if len(subtasks) == 1:
        return subtasks[0]
    return Estimates(
        question.merge_subtasks([subtask.mjds for subtask in subtasks]),
        question.merge_subtasks([s.intervals for s in subtasks if s.intervals is not None]),
        expected_errors=question.merge_subtasks([s.expected_errors for s in subtasks if s.expected_errors is not None]),
    )
