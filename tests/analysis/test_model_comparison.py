"""Tests of `compare-models`, and of plain labels in `add-scores`."""

import json

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from hjd_al.analysis import compared_models
from hjd_al.errors import InputError
from hjd_al.evidence.external_scores import ExternalScoreSource
from hjd_al.stats.alternative_annotator import build_distance_matrix, run_alternative_annotator_test
from hjd_al.stats.calibration import build_calibration_features, calibrate_out_of_fold
from hjd_al.stats.model_scores import estimate_clustered_mean, estimate_equivalent_votes
from tests.conftest import add_votes, sample_crowd_votes
from tests.fakes import LABELS, TASK

ITEM_COUNT = 80
NO_LLMS = {"explainer__model": "", "judge__model": ""}
PAIR_TASK = {"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["a", "b"], "question": "Which?"}
TASKS = {
    "choice": TASK,
    "rating": TASK | {"kind": "rating", "labels": ["1", "2", "N/A"]},
    "multi": TASK | {"kind": "multi"},
    "pair": PAIR_TASK,
    "options": TASK | {"options": True, "labels": ["1", "2", "3"]},
}


def create_voted_project(make_project, task):
    """Return a project with four votes per item, and the scores "exact", "top" (plain labels) and "noise"."""
    project = make_project(task=task, **NO_LLMS)
    rng = np.random.default_rng(0)
    labels = task["labels"]
    probabilities = rng.dirichlet([0.3] * 3, ITEM_COUNT)
    project.add(
        {"id": str(n), "text": f"Thing {n}.", "a": f"First {n}", "b": f"Second {n}", "options": ["x", "y", "z"]}
        for n in range(ITEM_COUNT)
    )
    votes = [(str(n), name, str(rng.choice(labels, p=row))) for n, row in enumerate(probabilities) for name in "abcd"]
    add_votes(project, votes)
    for name, scores in {"exact": probabilities, "noise": rng.permutation(probabilities)}.items():
        rows = ({"item_id": n, **dict(zip(labels, row, strict=True))} for n, row in enumerate(scores.tolist()))
        project.add_scores(rows, name)
    project.add_scores(({"item_id": n, "label": labels[row.argmax()]} for n, row in enumerate(probabilities)), "top")
    return project


@pytest.mark.parametrize("kind", TASKS)
def test_compare_models_separates_signal_from_noise(make_project, kind):
    comparison = create_voted_project(make_project, TASKS[kind]).compare_models()
    assert list(comparison.models) == ["exact", "top", "noise"]
    exact, top, noise = comparison.models.values()
    assert (exact.passes, top.passes, noise.passes) == (True, True, False)
    assert (exact.gives_plain_labels, top.gives_plain_labels) == (False, True)
    assert top.calibrated_log_loss < comparison.label_shares.log_loss < top.log_loss
    assert noise.calibrated_log_loss == pytest.approx(comparison.label_shares.log_loss, abs=0.03)
    assert noise.against_best["log_loss"].low > 0
    assert exact.worth.value > top.worth.value > 1 > 0.1 > noise.worth.value
    assert comparison.ceiling.log_loss == pytest.approx(exact.log_loss, abs=0.08)
    assert comparison.ceiling.accuracy >= comparison.other_votes.accuracy


def test_comparison_is_printed_and_reported_until_inputs_change(make_project, cli, embeddings):
    project = create_voted_project(make_project, TASK)
    project.add_scores([{"item_id": 0, "label": "red"}], "sparse")
    report = project.report()
    assert "<code>hjd-al compare-models</code>" in report.read_text()
    output = cli("-C", project.folder, "compare-models", "--epsilon", "0.2")
    for sentence in ("exact predicts the votes best", "2 of 3 models could", "epsilon 0.2", "sparse is left out"):
        assert sentence in output
        assert sentence in report.read_text()
    result = json.loads(cli("-C", project.folder, "compare-models", "--json"))
    assert result["models"]["top"].keys() >= {"log_loss", "accuracy", "winning_rate", "advantage_probability", "passes"}
    project.exclude("a")
    assert "predicts the votes best" not in report.read_text()
    project.erase("b")
    assert not project.store.db["model_comparisons"].count


def test_compare_models_reuses_judge_replies_and_scores_predictor(make_project, llm, monkeypatch):
    project = make_project(50, predictor__distil=0, explainer__model="", holdout__share=0.4)
    add_votes(project, sample_crowd_votes(50), hold_out=True)
    assert list(project.compare_models().models) == ["judge"]
    held_out = project.update().held_out
    cross_fitted = project.compare_models().models["predictor"]
    assert cross_fitted.items == 50
    assert cross_fitted.against_label_shares["log_loss"].high < 0
    monkeypatch.setattr(compared_models, "_MIN_HELD_OUT_ITEMS", 10)
    stored = project.compare_models().models["predictor"]
    assert (stored.items, stored.log_loss) == pytest.approx((held_out.items, held_out.log_loss))
    assert len(llm.received_prompts) == 50


def test_compare_models_handles_secondary_question_with_single_votes(make_project):
    project = make_project(20, questions={"shade": {"question": "Which?", "labels": ["dark", "light"]}}, **NO_LLMS)
    rows = [{"item_id": n, "label": ["dark", "light"][n % 2]} for n in range(20)]
    project.add_votes(row | {"annotator": "a", "question": "shade"} for row in rows)
    with pytest.raises(InputError, match="There is no model to compare"):
        project.compare_models(question="shade")
    project.add_scores(rows, "m", question="shade")
    comparison = project.compare_models(question="shade")
    model = comparison.models["m"]
    assert (model.accuracy, model.passes, model.worth, comparison.ceiling) == (1, None, None, None)
    for epsilon in (-0.1, 1, float("nan")):
        with pytest.raises(InputError, match="--epsilon"):
            project.compare_models(question="shade", epsilon=epsilon)


@pytest.mark.parametrize(
    ("kind", "item_id", "cell", "expected"),
    [
        ("choice", "0", " Green", [0, 1, 0]),
        ("choice", "0", "verde", [0, 1, 0]),
        ("rating", "0", 2.0, [0, 1, 0]),
        ("multi", "0", "red|blue", [1, 0, 1]),
        ("multi", "0", [], [0, 0, 0]),
        ("pair", "0~swapped", "A", [0, 1, 0]),
        ("options", "0", "z", [0, 0, 1]),
    ],
)
def test_add_scores_stores_plain_label_as_one_hot(make_project, kind, item_id, cell, expected):
    project = make_project(task=TASKS[kind])
    project.add({"id": n, "text": f"Thing {n}", "a": f"{n}", "b": "b", "options": ["x", "y", "z"]} for n in range(3))
    rows = [{"item_id": item_id, "answer": cell}, {"item_id": 1, "answer": ""}, {"item_id": 2, "answer": "refused"}]
    label_map = {"refused": "", "verde": TASKS[kind]["labels"][1]}
    result = project.add_scores(rows, "m", columns={"label": "answer"}, label_map=label_map)
    assert (result.read_as, result.left_out[0].count) == ("labels", 2)
    assert project.store.scores.get_score_set("m", [1, 2, 3]).rows == {1: expected}


def test_plain_rating_scores_fall_with_distance(make_project):
    project = make_project(2, task=TASK | {"kind": "rating", "labels": ["1", "2", "3", "N/A"]})
    project.add_scores([{"item_id": 0, "label": 3}], "m")
    store = project.store
    source = ExternalScoreSource("m", project.settings.main_question, store.scores, store.items)
    (scores,) = source.score_items(store.items.get_items([1, 2]), None).scores["m"]
    assert np.exp(scores[0]) == pytest.approx([1e-8, 1e-4, 1, 1e-4])
    assert np.isnan(scores[1]).all()


def test_add_scores_prefers_score_columns_and_rejects_invalid_labels(make_project):
    project = make_project(1)
    row = {"item_id": 0, "label": "red"}
    assert project.add_scores([row | dict.fromkeys(LABELS, 0.33)], "m").read_as == "probabilities"
    for cell, message in (("pink", "--map-label"), (["red", "blue"], "takes one")):
        with pytest.raises(InputError, match=message):
            project.add_scores([row | {"label": cell}], "other")
    with pytest.raises(InputError, match="--map label=COLUMN"):
        project.add_scores([{"item_id": 0, "answer": "red"}], "other")


@pytest.mark.parametrize("scale", [None, np.arange(4.0)])
def test_alternative_annotator_test_matches_direct_computation(scale):
    rng = np.random.default_rng(0)
    labels = np.clip(
        rng.integers(4, size=(200, 1)) + rng.integers(-1, 2, (200, 5)), 0, 3
    )  # the last column is the model
    advantages, p_values = [], []
    for annotator in range(4):
        others = np.delete(labels[:, :4], annotator, axis=1)
        own, model = (
            (others == answers).mean(1) if scale is None else -np.sqrt(((others - answers) ** 2).mean(1))
            for answers in (labels[:, [annotator]], labels[:, [4]])
        )
        advantages.append((model >= own).mean())
        p_values.append(ttest_1samp(1.0 * (own >= model) - (model >= own), 0.17, alternative="less").pvalue)
    thresholds = np.arange(1, 5) / 4 * 0.05 / (1 + 1 / 2 + 1 / 3 + 1 / 4)
    rejected_count = np.flatnonzero(np.sort(p_values) <= thresholds).max() + 1
    items, annotators = np.indices((200, 4)).reshape(2, -1)
    arrays = labels[:, :4].reshape(1, -1), labels[None, :, 4], build_distance_matrix(4, scale)
    result = run_alternative_annotator_test(items, annotators, *arrays, 0.17)
    assert result == pytest.approx((4, rejected_count / 4, np.mean(advantages)))


def test_calibration_never_sees_votes_of_own_fold():
    rng = np.random.default_rng(0)
    features = build_calibration_features(np.log(rng.dirichlet([1] * 3, 50)), None)
    shares = rng.dirichlet([1] * 3, 50)
    folds = np.arange(50) % 5
    changed_shares = np.where((folds == 0)[:, None], [1, 0, 0], shares)
    before, after = (calibrate_out_of_fold(features, values, folds) for values in (shares, changed_shares))
    assert ((before == after).all(1) == (folds == 0)).all()


def test_worth_of_model_made_of_votes_is_their_number():
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(100):
        probabilities = rng.dirichlet([1] * 3, 400)
        model = (rng.multinomial(2, probabilities) + 1) / 5
        counts = rng.multinomial(3, probabilities)
        estimates.append(estimate_equivalent_votes(counts[None], model[None], np.full(3, 1 / 3), np.arange(400), None))
    assert np.median([estimate.value for estimate in estimates]) == pytest.approx(2, abs=0.15)
    assert 0.89 <= np.mean([estimate.low <= 2 <= estimate.high for estimate in estimates]) < 1


def test_copies_do_not_narrow_interval():
    values = np.random.default_rng(0).normal(size=20)
    original = estimate_clustered_mean(values, np.arange(20))
    assert estimate_clustered_mean(values.repeat(5), np.arange(20).repeat(5)).high == pytest.approx(original.high)
