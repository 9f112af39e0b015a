import json

import numpy as np
import pytest

from hjd_al.config.sources import BUILT_IN_SOURCES
from hjd_al.errors import InputError
from hjd_al.evidence.judge import ZeroShotJudgeSource
from hjd_al.llm import cached_client
from hjd_al.storage.scores import ScoreSet
from scripts.cli_helpers import write_jsonl
from tests.conftest import add_votes, export_rows_by_id
from tests.fakes import LABELS, TASK, FakeLLM

ITEM_COUNT = 60
TRUE_PROBABILITIES = np.random.default_rng(0).dirichlet([0.4] * 3, ITEM_COUNT)
NO_LLMS = {"explainer__model": "", "judge__model": ""}


@pytest.fixture
def make_voted_project(make_project, embeddings):
    """Return a factory of voted projects whose item texts are independent of the label distributions."""

    def build_project(**settings):
        project = make_project(**NO_LLMS | settings)
        rng = np.random.default_rng(1)
        project.add({"id": str(n), "text": f"Thing {n}."} for n in range(ITEM_COUNT))
        add_votes(
            project,
            [
                (str(n), annotator, str(rng.choice(LABELS, p=TRUE_PROBABILITIES[n])))
                for n in range(ITEM_COUNT)
                for annotator in "abc"
            ],
        )
        return project

    return build_project


def build_score_rows(values, labels=LABELS):
    return [{"item_id": str(n), **dict(zip(labels, row, strict=True))} for n, row in enumerate(values.tolist())]


def export_mjds(project):
    return np.array([list(row["mjd"].values()) for row in export_rows_by_id(project).values()])


def test_external_scores_are_weighted_by_votes_replaced_and_removed(make_voted_project, cli):
    project = make_voted_project()
    baseline_mjds = export_mjds(project)
    path = write_jsonl(project.folder / "scores.jsonl", build_score_rows(TRUE_PROBABILITIES[:50]))
    output = cli("-C", project.folder, "add-scores", path, "--name", "good")
    assert "probabilities of good for 50 items" in output
    assert "lacks 10 items with votes" in output
    assert (
        project.add_scores(
            build_score_rows(np.random.default_rng(2).normal(size=TRUE_PROBABILITIES.shape)), "noise"
        ).read_as
        == "logits"
    )
    assert not project.status().up_to_date
    weights = project.update().weights
    assert weights["good"] > 0.5 > 0.25 > weights["noise"]
    assert (
        np.abs(export_mjds(project) - TRUE_PROBABILITIES).mean()
        < 0.8 * np.abs(baseline_mjds - TRUE_PROBABILITIES).mean()
    )
    assert "scores of good to the other models helps" in cli("-C", project.folder, "status")
    assert "scores of good" in project.report().read_text()

    with pytest.raises(InputError, match="--replace"):
        project.add_scores(path, "good")
    project.add_scores(build_score_rows(1 - TRUE_PROBABILITIES), "good", replace=True)
    assert project.update().weights["good"] == 0
    for name in ("good", "noise"):
        cli("-C", project.folder, "add-scores", "--name", name, "--remove")
    assert (export_mjds(project) == baseline_mjds).all()
    assert not project.store.db["scores"].count


def test_add_scores_stores_or_reports_every_row(make_project):
    valid_rows = build_score_rows(TRUE_PROBABILITIES[:2])
    result = make_project(2).add_scores(
        [valid_rows[0], valid_rows[0], valid_rows[1] | {"red": None}, valid_rows[1] | {"item_id": "x"}], "m"
    )
    assert result.items == 1
    assert [(omission.count, omission.reason[:10]) for omission in result.left_out] == [
        (1, "it repeats"),
        (1, "it lacks t"),
        (1, "no item ha"),
    ]


@pytest.mark.parametrize(
    ("overrides", "name", "message"),
    [
        ({"red": "1,234.5"}, "m", "has the score '1,234.5'"),
        ({"red": "inf"}, "m", "has the score 'inf'"),
        ({"item_id": "0"}, "m", "other scores than before"),
        ({}, "Judge", "another --name"),
        ({}, "second_judge", "another --name"),
        ({}, "<b>", "another --name"),
    ],
)
def test_add_scores_rejects_invalid_input_atomically(make_project, overrides, name, message):
    project = make_project(2)
    (first_row, second_row) = build_score_rows(TRUE_PROBABILITIES[:2])
    with pytest.raises(InputError, match=message):
        project.add_scores([first_row, second_row | overrides], name)
    assert not project.store.scores.list_names()


def test_external_scores_persist_through_restore_and_label_rename(make_voted_project, cli):
    project = make_voted_project()
    project.add_scores(build_score_rows(TRUE_PROBABILITIES), "good")
    expected_mjds = export_mjds(project)
    snapshot = max((project.folder / "snapshots").glob("import*"))
    project.remove_scores("good")
    cli("-C", project.folder, "restore", snapshot)
    cli("-C", project.folder, "rename-label", "red", "pink")
    assert export_mjds(project) == pytest.approx(expected_mjds)


@pytest.mark.parametrize("as_logits", [False, True])
def test_multi_question_has_one_external_score_per_label(make_project, embeddings, as_logits):
    project = make_project(task=TASK | {"kind": "multi"}, **NO_LLMS)
    rng = np.random.default_rng(0)
    project.add({"id": str(n), "text": f"Thing {n}."} for n in range(25))
    logits = rng.normal(0, 3, (25, 3))
    probabilities = 1 / (1 + np.exp(-logits))
    votes = [
        (str(n), annotator, np.array(LABELS)[rng.random(3) < probabilities[n]])
        for n in range(25)
        for annotator in "abc"
    ]
    add_votes(
        project, [(item, annotator, json.dumps(list(selected_labels))) for item, annotator, selected_labels in votes]
    )
    project.add_scores(build_score_rows(logits if as_logits else probabilities), "good")
    assert project.update().weights["good"] > 0.5


def test_pair_scores_refer_to_import_order(make_project, embeddings):
    task = {"kind": "pair", "labels": ["a", "b"], "fields": ["a", "b"], "question": "Which?"}
    project = make_project(task=task, **NO_LLMS)
    first_wins = np.arange(24) % 2
    project.add({"id": str(n), "a": f"{n * 7 % 24} one", "b": f"{n * 5 % 24} two"} for n in range(24))
    add_votes(project, [(str(n), annotator, "ba"[won]) for n, won in enumerate(first_wins) for annotator in "xy"])
    project.add_scores(build_score_rows(np.column_stack([first_wins, 1 - first_wins]), "ab"), "good")
    assert project.update().weights["good"] > 1


def test_second_judge_scores_zero_shot_and_is_in_plan_and_forecast(make_project, llm):
    second_judge = FakeLLM()
    project = make_project(
        40, plugins={"strong": second_judge}, second_judge__model="plugin:strong", predictor__distil=0
    )
    add_votes(project, [(str(n), annotator, LABELS[n % 3]) for n in range(36) for annotator in "ab"])
    assert {usage.role: usage.new_prompts for usage in project.forecast()}["second_judge"] == 36
    assert ZeroShotJudgeSource(project.settings, "second_judge").count_prompts(36, 0, use_explanations=False) == 36
    summary = project.update()
    assert min(summary.weights["judge"], summary.weights["second_judge"]) > 0
    assert len(second_judge.received_prompts) == 36
    assert not any("One reader" in prompt.text for prompt in second_judge.received_prompts)
    assert "second_judge" in summary.proof.model_gains
    assert {name.removeprefix("head on ") for name in summary.weights} <= set(BUILT_IN_SOURCES)
    assert "the second judge" in project.report().read_text()


def test_stored_scores_with_built_in_name_get_separate_weight(make_voted_project):
    project = make_voted_project(plugins={"other": FakeLLM()}, second_judge__model="plugin:other", predictor__distil=0)
    scores = {project.store.items.get_key(str(index)): row for index, row in enumerate(TRUE_PROBABILITIES.tolist())}
    project.store.scores.save_score_set("second_judge", ScoreSet(LABELS, False, scores))
    weights = project.update().weights
    assert weights["second_judge (added)"] > 0.5 > weights["second_judge"]
    assert project.add_scores(build_score_rows(TRUE_PROBABILITIES[:2]), "second_judge", replace=True).items == 2
    project.remove_scores("second_judge")
    assert project.store.scores.list_names() == []


def test_each_model_is_loaded_once_for_all_questions(make_project, embeddings, monkeypatch):
    loaded_roles = []
    monkeypatch.setattr(cached_client, "create_llm", lambda role, *_: loaded_roles.append(role) or FakeLLM())
    secondary_question = {"question": "Which shade?", "labels": ["dark", "light"], "explain": True}
    project = make_project(1, questions={"shade": secondary_question})
    answers = [("task", "red"), ("shade", "dark")]
    project.add_votes({"item_id": "0", "annotator": "a", "question": name, "label": label} for name, label in answers)
    assert "shade" in project.update().questions
    assert loaded_roles == ["judge", "explainer"]
