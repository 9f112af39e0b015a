"""Held-out votes are at the annotators' level, so the judge's level must not count against the predictor."""

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.messages.predictions import describe_prediction_precision
from hjd_al.pipeline.update import Update
from hjd_al.predictors.holdout_evaluation import build_level_shares
from hjd_al.schemas import JudgeLevel, LevelShares, PredictionPrecision
from tests.conftest import add_votes
from tests.fakes import LABELS, TASK


def test_level_does_not_make_the_predictor_worse_than_its_baseline(make_project, embeddings):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (300, 3))  # independent of the texts, so the best prediction is a constant
    project = make_project(judge__model="", explainer__model="", holdout__share=0.5, predictor__distil_scored=0)
    project.add({"id": str(n), "text": f"text {n}"} for n in range(len(logits)))
    votes = [
        (str(n), annotator, str(rng.choice(LABELS, p=probabilities)))
        for annotator, effect in {"ann": 0, "bo": 2, "cy": 4}.items()
        for n, probabilities in enumerate(softmax(logits + np.array([0, 0, effect]), axis=1))
    ]
    add_votes(project, votes, hold_out=True)
    rows = (dict(zip(LABELS, row, strict=True)) for row in softmax(logits, axis=1).tolist())
    project.add_scores(({"item_id": str(n)} | row for n, row in enumerate(rows)), "exact")
    summary = Update(project._build_context(project.store), cross_validate=False).run()
    shares = summary.judge_level.shares["blue"]
    assert shares.estimate < shares.votes - 0.1
    assert summary.held_out.gain.value == pytest.approx(0, abs=0.005)  # -0.048 against the shares of the votes


def test_level_shares_of_a_multi_question_are_nan_for_labels_without_a_level(make_project):
    question = make_project(task=TASK | {"kind": "multi"}).settings.main_question
    shares = {LABELS[1]: LevelShares(votes=0.2, sources=0.5, estimate=0.4)}
    level = JudgeLevel(sources=["judge"], shares=shares, p_value=0.5, differs=False)
    expected = np.array([[[np.nan, np.nan]], [[0.4, 0.6]], [[np.nan, np.nan]]])
    assert build_level_shares(question, level) == pytest.approx(expected, nan_ok=True)


def test_prediction_errors_are_listed_from_the_largest():
    precisions = [
        PredictionPrecision(basis=basis, sources=[], error=error, interval_width=0.5, mean_interval_width=None)
        for basis, error in {"text": 0.21, "scores": 0.12, "judge": 0.2}.items()
    ]
    [line] = describe_prediction_precision(precisions)
    assert line.index("21.0") < line.index("20.0") < line.index("12.0")
