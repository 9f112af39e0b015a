import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

from hjd_al.errors import HjdError, InputError, SettingsError
from hjd_al.messages.forecasts import describe_more_items
from hjd_al.predictors import explain_then_predict
from hjd_al.predictors.base import TrainingSet
from hjd_al.predictors.registry import build_predictor_context
from hjd_al.schemas import HeldOutQuality, IntervalEstimate, LearningCurvePoint, UpdateSummary
from hjd_al.task import Explanation
from scripts.cli_helpers import read_jsonl, write_jsonl
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.fakes import LABELS, make_color_text

FAST_SETTINGS = {"models": "small", "estimator__kind": "votes", "holdout__share": 0}
UNSEEN_ROWS = [{"id": f"new {n}", "text": make_color_text(100 + n)} for n in range(6)]


def list_top_labels(rows):
    return [max(row["prediction"], key=row["prediction"].get) for row in rows]


def test_predict_streams_file_without_llm_calls(make_project, llm, cli, monkeypatch):
    project = make_project(90)
    add_votes(project, sample_crowd_votes(45))
    project.update()
    llm.score = llm.write = None
    monkeypatch.setattr("hjd_al.reporting.export.rows._PREDICTION_BATCH_SIZE", 2)
    input_path = write_jsonl(project.folder / "new.jsonl", UNSEEN_ROWS)
    output_path = project.folder / "out.jsonl"
    assert "6 predictions" in cli("-C", project.folder, "predict", input_path, "--out", output_path)
    assert [list(row) for row in read_jsonl(output_path)] == [
        ["id", "prediction", "prediction_interval", "prediction_sources"]
    ] * 6
    assert list_top_labels(read_jsonl(output_path)) == [LABELS[(100 + n) % 3] for n in range(6)]

    consumed_rows = []
    next(project.predictions(consumed_rows.append(row) or row for row in UNSEEN_ROWS))
    assert len(consumed_rows) == 2


def test_predict_leaves_no_partial_file_after_invalid_row(make_project, llm):
    project = make_project(9)
    add_votes(project, sample_crowd_votes(9))
    rows = [{"id": f"new {n}", "text": f"Thing {n}"} for n in range(2500)]  # more than are written at once
    initial_paths = set(project.folder.iterdir())
    with pytest.raises(InputError, match="belongs to another text"):
        project.predict([*rows, {"id": "new 0", "text": "Something else"}], project.folder / "out.csv")
    assert not [path for path in set(project.folder.iterdir()) - initial_paths if "out" in path.name]


def test_predict_reports_skipped_rows(make_project, llm, tmp_path):
    project = make_project(9)
    add_votes(project, sample_crowd_votes(9))
    messages = []
    project.progress.say = messages.append
    assert project.predict([*UNSEEN_ROWS, {"id": "x", "text": ""}], tmp_path / "out.csv") == len(UNSEEN_ROWS)
    assert any("row 7" in line and "no text" in line for line in messages)


def test_head_is_distilled_from_judge_on_capped_pool_sample(make_project, llm):
    project = make_project(200, predictor__distil=12)
    add_votes(project, sample_crowd_votes(30))
    summary = project.update()
    judged_texts = {prompt.text.partition("\n")[0] for prompt in llm.received_prompts if "A. " in prompt.text}
    assert (len(judged_texts), summary.items, len(export_rows_by_id(project))) == (42, 30, 30)
    undistilled_project = make_project(200, predictor__distil=0)
    add_votes(undistilled_project, sample_crowd_votes(30))
    assert export_rows_by_id(undistilled_project)["3"]["mjd"] == pytest.approx(export_rows_by_id(project)["3"]["mjd"])
    assert list(undistilled_project.predictions(UNSEEN_ROWS)) != list(project.predictions(UNSEEN_ROWS))


def test_status_shows_the_learning_curve(make_project, llm, cli):
    project = make_project(200, holdout__share=0.3)
    add_votes(project, sample_crowd_votes(200), hold_out=True)
    curve = project.update().held_out.curve
    assert curve[0].votes < curve[-1].votes / 4
    assert curve[0].log_loss > curve[-1].log_loss
    assert "Learning curve" in cli("-C", project.folder, "status", "--details")


@pytest.mark.parametrize(
    ("item_count", "low", "high", "expected_advice"),
    [
        (20, 0.1, 0.2, "too small"),
        (99, 0.01, 0.2, "still improve"),
        (99, -0.01, 0.005, "no longer pay"),
        (99, -0.1, 0.1, "too small"),
    ],
)
def test_learning_curve_advice_depends_on_last_doubling(item_count, low, high, expected_advice):
    step = IntervalEstimate(value=(low + high) / 2, low=low, high=high)
    point = LearningCurvePoint(votes=9, log_loss=1, gain=step, step=step)
    held_out = HeldOutQuality(items=item_count, log_loss=1, baseline_log_loss=1, gain=None, curve=[point])
    (advice,) = describe_more_items(UpdateSummary(items=1, votes=1, estimator="", explanations={}, held_out=held_out))
    assert expected_advice in advice


def test_explain_then_predict_trains_on_out_of_fold_explanations(make_project, monkeypatch):
    """The stub explainer returns all of its training explanations."""
    project = make_project(12, predictor__kind="explain-then-predict")
    examples_by_model = {}

    def record_examples(context, name, loss, examples, output_directory):
        output_directory.mkdir()
        examples_by_model[output_directory.name] = examples

    monkeypatch.setattr(explain_then_predict, "_train_model", record_examples)
    monkeypatch.setattr(
        explain_then_predict,
        "_load_frozen_explainer",
        lambda _, directory: lambda items: [" ".join(t for _, t in examples_by_model[directory.name])] * len(items),
    )
    items = list(project.store.items.iter_items())
    training_set = TrainingSet(
        items, np.full((12, 3), 1 / 3), [[Explanation("red", f"<{item.id}>", "human")] for item in items]
    )
    explain_then_predict.train_predictor(
        build_predictor_context(project._build_context(project.store)), training_set, project.folder
    )
    assert len(examples_by_model["explainer"]) == 12
    for item, ((prompt, _), _) in zip(items, examples_by_model["chooser"], strict=True):
        assert "<" in prompt
        assert f"<{item.id}>" not in prompt


@pytest.mark.real
def test_fine_tuned_encoder_learns_and_loads_in_transformers_pipeline(make_project, embeddings):
    from transformers import pipeline

    project = make_project(30, predictor__kind="fine-tune", predictor__learning_rate=2e-4, **FAST_SETTINGS)
    add_votes(project, [(str(n), annotator, LABELS[n % 3]) for n in range(30) for annotator in "abc"])
    rows = list(project.predictions(UNSEEN_ROWS))
    assert list_top_labels(rows) == [LABELS[(100 + n) % 3] for n in range(6)]
    [scores] = pipeline("text-classification", str(project.folder / "predictor"), top_k=None)([UNSEEN_ROWS[0]["text"]])
    assert {score["label"]: score["score"] for score in scores} == pytest.approx(rows[0]["prediction"], abs=0.02)

    shutil.rmtree(project.folder / "predictor")
    assert list_top_labels(project.predictions(UNSEEN_ROWS)) == list_top_labels(rows)
    (project.folder / "predictor/hjd-al.txt").unlink()
    with pytest.raises(HjdError, match="holds something else"):
        next(project.predictions(UNSEEN_ROWS))


@pytest.mark.real
def test_nli_classifier_retains_pretrained_outputs_in_task_label_order(make_project):
    import torch

    project = make_project(task={"preset": "nli"}, predictor__kind="fine-tune", predictor__epochs=0, **FAST_SETTINGS)
    pairs = [
        {"id": n, "premise": "A dog runs.", "hypothesis": h} for n, h in enumerate(["An animal moves.", "No dog runs."])
    ]
    project.add(pairs)
    add_votes(project, [("0", "a", "neutral")])
    seed = torch.manual_seed(123).initial_seed()
    assert list_top_labels(project.predictions(pairs)) == ["entailment", "contradiction"]
    assert torch.initial_seed() == seed


@pytest.mark.real
def test_explain_then_predict_with_each_kind_of_explainer(make_project, llm):
    votes = [(str(n), "a", LABELS[n % 3], f"It is called {LABELS[n % 3]}.") for n in range(6)]
    explanations = {}
    for explainer in ("fine-tune", "../project-0", "llm"):
        project = make_project(
            6,
            predictor__kind="explain-then-predict",
            predictor__explainer=explainer,
            predictor__epochs=1,
            **FAST_SETTINGS,
        )
        add_votes(project, votes)
        rows = list(project.predictions(UNSEEN_ROWS))
        assert [sum(row["prediction"].values()) for row in rows] == pytest.approx([1] * 6)
        explanations[explainer] = [row["explanation"] for row in rows]
    assert all(explanations["fine-tune"])
    assert explanations["fine-tune"] == explanations["../project-0"] != explanations["llm"]
    assert llm.received_prompts
    assert not any("Answer:" in prompt.text or prompt.opener for prompt in llm.received_prompts)

    misconfigured_project = make_project(
        6, predictor__kind="explain-then-predict", predictor__explainer="nowhere", **FAST_SETTINGS
    )
    add_votes(misconfigured_project, votes)
    with pytest.raises(SettingsError, match="names the project 'nowhere'"):
        misconfigured_project.update()


@pytest.mark.real
def test_fine_tuning_runs_in_two_processes_under_accelerate_launch(make_project):
    project = make_project(
        24, predictor__kind="fine-tune", predictor__learning_rate=3e-4, predictor__epochs=10, **FAST_SETTINGS
    )
    add_votes(project, [(str(n), annotator, LABELS[n % 3]) for n in range(24) for annotator in "abc"])
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    launch_arguments = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
    launch_arguments += " -m hjd_al update --json"
    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [sys.executable, *launch_arguments.split()],
        cwd=project.folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert not result.returncode, result.stderr
    assert json.loads(result.stdout[result.stdout.index("{") :])["items"] == 24
    assert "fine-tune: 0 of 30" in result.stderr  # one process would take 60 steps
    assert list_top_labels(project.predictions(UNSEEN_ROWS)) == [LABELS[(100 + n) % 3] for n in range(6)]
