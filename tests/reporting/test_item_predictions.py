"""`predict` and `export --all` use every source that scored an item, and send prompts only with `--judge`."""

import numpy as np
import pytest

from hjd_al.campaign.recovery import restore_snapshot
from hjd_al.errors import InputError
from hjd_al.pipeline import item_judging
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.fakes import LABELS, FakeLLM, RecordingProgress, get_true_probabilities, make_color_text

VOTED_ITEM_COUNT = 24
POOL_IDS = [str(n) for n in range(VOTED_ITEM_COUNT, 32)]
TEXT_SOURCES = ["characters", "encoder"]


@pytest.fixture
def judge():
    return FakeLLM()


@pytest.fixture
def project(make_project, embeddings, judge):
    """A project with a paid judge that has scored only the voted items."""
    project = make_project(
        items=32,
        plugins={"paid": judge},
        judge__model="plugin:paid",
        judge__input_price=2.0,
        explainer__model="",
        predictor__distil=0,
    )
    add_votes(project, sample_crowd_votes(VOTED_ITEM_COUNT))
    return project


def test_judge_is_prompted_only_on_request_and_resumes_after_interruption(project, judge, monkeypatch):
    rows = export_rows_by_id(project, everything=True)
    assert len(judge.received_prompts) == VOTED_ITEM_COUNT
    assert all(rows[item_id]["prediction_sources"] == TEXT_SOURCES for item_id in POOL_IDS)
    [forecast] = project.forecast_judging()
    assert (forecast.new_prompts, len(judge.received_prompts)) == (len(POOL_IDS), VOTED_ITEM_COUNT)
    assert forecast.cost > 0
    assert forecast.seconds > 0

    def score_then_interrupt(prompts, options):
        yield from FakeLLM.score(judge, prompts[:3], options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(judge, "score", score_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            export_rows_by_id(project, everything=True, judge=True)
    rows = export_rows_by_id(project, everything=True)
    assert sum("judge" in rows[item_id]["prediction_sources"] for item_id in POOL_IDS) == 3

    project.progress = RecordingProgress()
    rows = export_rows_by_id(project, everything=True, judge=True)
    assert "about 5 new prompts" in project.progress.messages[0]
    assert len(judge.received_prompts) == VOTED_ITEM_COUNT + len(POOL_IDS)
    for row in map(rows.get, POOL_IDS):
        assert row["prediction_sources"] == [*TEXT_SOURCES, "judge"]
        assert max(row["prediction"], key=row["prediction"].get) in row["text"]
        assert all(low <= row["prediction"][label] <= high for label, (low, high) in row["prediction_interval"].items())
    [row] = project.predictions([{"text": "A new blue thing."}], judge=True)
    assert row["prediction_sources"] == [*TEXT_SOURCES, "judge"]


def test_predict_matches_added_scores_by_text(project):
    scored_ids = [*range(VOTED_ITEM_COUNT), 30]
    scores = [dict(zip(LABELS, get_true_probabilities(make_color_text(n)), strict=True)) for n in scored_ids]
    project.add_scores([{"item_id": str(n), **row} for n, row in zip(scored_ids, scores, strict=True)], "mine")
    items = [
        {"id": "other id", "text": make_color_text(30)},
        {"id": "30", "text": "Another text."},
        {"id": "31", "text": make_color_text(31)},
    ]
    rows = list(project.predictions(items))
    assert [row["prediction_sources"] for row in rows] == [[*TEXT_SOURCES, "mine"], TEXT_SOURCES, TEXT_SOURCES]
    exported = export_rows_by_id(project, everything=True)
    for row, item_id in [(rows[0], "30"), (rows[2], "31")]:
        assert row["prediction"] == pytest.approx(exported[item_id]["prediction"], abs=1e-6)


def test_erasure_builds_no_prompts_for_a_pool_that_was_never_judged(project, monkeypatch):
    project.update()
    monkeypatch.setattr(item_judging, "_run_judges", lambda *_: pytest.fail("The pool was scanned."))
    project.erase("a")
    assert project.status().annotators == 2


@pytest.mark.parametrize("restores", [False, True])
def test_erasure_keeps_paid_replies_about_pool_items(project, judge, restores):
    item = {"id": "quote", "text": make_color_text(0) + " Or is it?"}  # its prompt contains a voted item's text
    project.add([item])
    project.store.create_snapshot("unjudged")
    export_rows_by_id(project, everything=True, judge=True)
    if restores:
        restore_snapshot(project.folder, "unjudged")
    project.erase("a")
    assert project.forecast_judging() == []


def test_status_and_evaluate_describe_the_predictions(make_project, llm, cli):
    project = make_project(items=70, explainer__model="", predictor__distil=0, holdout__share=0.3)
    add_votes(project, sample_crowd_votes(60), hold_out=True)
    scores = [dict(zip(LABELS, get_true_probabilities(make_color_text(n)), strict=True)) for n in range(65)]
    project.add_scores([{"item_id": str(n), **row} for n, row in enumerate(scores)], "mine")
    summary = project.update()
    assert [(precision.basis, precision.sources) for precision in summary.prediction_precisions] == [
        ("text", TEXT_SOURCES),
        ("scores", [*TEXT_SOURCES, "mine"]),
        ("judge", [*TEXT_SOURCES, "judge"]),
    ]
    _, with_scores, _ = summary.prediction_precisions
    assert with_scores.held_out.items == summary.held_out.items
    assert with_scores.held_out.baseline_log_loss == pytest.approx(summary.held_out.baseline_log_loss)
    output = " ".join(cli("-C", project.folder, "status").split())
    assert f"{100 * with_scores.error:.1f} points from the text and your added scores" in output

    items = [{"id": str(n), "text": make_color_text(n)} for n in range(60, 70)]
    result = project.evaluate([item | {"votes": {"red": 9}} for item in items]).predictor
    expected_kl = -np.mean([np.log(row["prediction"]["red"]) for row in project.predictions(items)])
    assert result.methods["predictor"]["kl"].value == pytest.approx(expected_kl, abs=1e-3)
    assert result.items_by_source == {"characters": 10, "encoder": 10, "mine": 5}
    assert result.coverage == 0
    assert "10 new prompts" in cli("-C", project.folder, "export", "out.csv", "--all", "--judge", "--dry-run")


def test_judge_option_is_rejected_where_it_has_no_effect(make_project, project):
    with pytest.raises(InputError, match="Add --all"):
        project.export(project.folder / "out.jsonl", judge=True)
    with pytest.raises(InputError, match='kind = "calibrated"'):
        make_project(estimator__kind="votes").predictions([{"text": "Red."}], judge=True)
    with pytest.raises(InputError, match="model is empty"):
        make_project(judge__model="").predictions([{"text": "Red."}], judge=True)


def test_every_kind_of_question_gets_judged_predictions(make_project, llm, tmp_path):
    questions = {
        "size": {"kind": "rating", "question": "Size?", "labels": ["s", "m", "l", "n/a"]},
        "tags": {"kind": "multi", "question": "Tags?", "labels": ["old", "new"]},
    }
    task = {"kind": "pair", "fields": ["one", "two"], "labels": ["one", "two"], "question": "Which is better?"}
    project = make_project(task=task, questions=questions, explainer__model="", population="team")
    items = [{"id": str(n), "one": make_color_text(n), "two": make_color_text(n + 20)} for n in range(13)]
    project.add(items)
    for question, answers in {"task": ["one", "two"], "size": ["s", "m", "l", "n/a"], "tags": ["old", "new"]}.items():
        votes = [
            (str(n), name, answers[(n + offset) % len(answers)])
            for n in range(12)
            for offset, name in [(0, "a"), (0, "b"), (n // 9, "c")]
        ]
        add_votes(project, votes, question=question)
    project.add_scores([{"item_id": str(n), "one": 0.8 - n % 2 / 2, "two": 0.2 + n % 2 / 2} for n in range(13)], "mine")

    item = items[12]
    row, mirrored_row = project.predictions([item, {"id": "m", "one": item["two"], "two": item["one"]}], judge=True)
    assert row["prediction_sources"] == mirrored_row["prediction_sources"] == [*TEXT_SOURCES, "judge", "mine"]
    assert row["prediction"]["one"] == mirrored_row["prediction"]["two"] > 0.5
    assert row["prediction_interval"]["one"] == mirrored_row["prediction_interval"]["two"]
    for answer in (row, *row["questions"].values()):
        assert "judge" in answer["prediction_sources"]
        assert all(
            low <= answer["prediction"][label] <= high for label, (low, high) in answer["prediction_interval"].items()
        )
    assert project.export(tmp_path / "all.parquet", everything=True, judge=True) == 13


def test_export_of_whole_pool_reports_progress_across_batches(project, monkeypatch):
    monkeypatch.setattr("hjd_al.reporting.export.rows._PREDICTION_BATCH_SIZE", 15)
    project.progress = RecordingProgress()
    export_rows_by_id(project, everything=True)
    assert project.progress.messages[-2:] == ["Exported 15 items so far.", "Exported 30 items so far."]
