"""Degenerate projects, input limits, and user text that must not be interpreted as a template."""

import pytest

from hjd_al.diagnostics import run_health_checks
from hjd_al.errors import InputError, SettingsError
from hjd_al.progress import Progress
from scripts.mock_servers import run_mock_server
from tests.conftest import add_votes, export_rows_by_id, sample_crowd_votes
from tests.fakes import LABELS, TASK

pytestmark = pytest.mark.usefixtures("llm")


@pytest.mark.parametrize("selector", ["explanation", "least-confidence", "coverage"])
@pytest.mark.parametrize(
    ("labels", "vote_count"),
    [(LABELS, 3), (LABELS, 1), (("zebra", "ant", "moth"), 2), (tuple(f"l{n}" for n in range(20, 0, -1)), 2)],
    ids=["one class", "one annotator", "not alphabetical", "more labels than items"],
)
def test_round_handles_votes_for_single_class(make_project, backend, labels, vote_count, selector):
    project = make_project(
        14, task=TASK | {"labels": labels}, round__size=5, round__votes=vote_count, selector__kind=selector
    )
    project.round(board=backend)
    for task_id in list(backend.tasks):
        for annotator in range(vote_count):
            backend.submit_response(task_id, str(annotator), labels[0])
    assert project.round(board=backend).sent == 5
    for row in export_rows_by_id(project, everything=True).values():
        probabilities = row.get("mjd") or row["prediction"]
        assert (tuple(probabilities), max(probabilities, key=probabilities.get)) == (labels, labels[0])
        assert min(probabilities.values()) > 0


def test_english_models_skip_items_in_other_scripts(make_project, llm):
    project = make_project(20)
    colors = ["красная", "緑色の", "زرقاء"]
    project.add({"id": f"x{n}", "text": f"{colors[n % 3]} вещь {n}"} for n in range(40))
    add_votes(
        project, sample_crowd_votes(20) + [(f"x{n}", annotator, LABELS[n % 3]) for n in range(30) for annotator in "ab"]
    )
    rows = export_rows_by_id(project, everything=True)
    assert not any("вещь" in prompt.text for prompt in llm.received_prompts)
    assert (rows["x0"]["explanations"], len(rows["0"]["explanations"])) == ([], 3)
    assert "--models multilingual" in project.status().summary.notes[-1]
    assert all(
        max(row["prediction"], key=row["prediction"].get) == LABELS[n % 3]
        for n in range(30, 40)
        for row in [rows[f"x{n}"]]
    )
    assert [
        check.state for check in run_health_checks(project.folder, Progress()).checks if check.name == "script"
    ] == ["failed"]

    multilingual_project = make_project(models="multilingual")
    multilingual_project.add([{"id": "0", "text": "красная вещь"}])
    add_votes(multilingual_project, [("0", "a", "red")])
    assert multilingual_project.update().notes == []


def test_prompts_truncate_long_item_and_preserve_template_syntax(make_project, llm):
    text = "{{ 7 * 7 }} {0} $name <b> " + "long " * 10_000 + "end"
    project = make_project(task=TASK | {"guidelines": "{% raw %} ${x}", "labels": ["{x}", "$y"]})
    project.add([{"id": "0", "text": text}])
    add_votes(project, [("0", "ann", "{x}")])
    assert export_rows_by_id(project)["0"]["text"] == text
    judge_prompt, explainer_prompt, recovery_prompt = llm.received_prompts
    assert "{x}, $y" in recovery_prompt.text
    for prompt in (explainer_prompt, judge_prompt):
        assert len(prompt.text) < 3500  # 2,000 for the item, and the explainer has examples too
        assert prompt.text.count("long ") <= 2000 / len("long ")
        assert all(
            part in prompt.text for part in ("{{ 7 * 7 }} {0} $name <b>", "{% raw %} ${x}", "Which colour?", "{x}")
        )


def test_input_over_size_limits_is_rejected(make_project):
    project = make_project()
    nested = ["x"]
    for _ in range(50):
        nested = [nested]
    for cell, message in (("x" * 1_000_001, "1,000,000 characters"), (nested, "50 levels")):
        with pytest.raises(InputError, match=message):
            project.add([{"text": cell}])
    for labels, message in (([str(n) for n in range(201)], "at most 200"), (["a", "b" * 501], "at most 500")):
        with pytest.raises(SettingsError, match=message):
            make_project(task=TASK | {"labels": labels})


def test_doctor_passes_valid_project_and_reports_each_failure(make_project, cli, monkeypatch, capsys):
    project = make_project(5)
    assert "failed" not in cli("-C", project.folder, "doctor")
    (project.folder / "hjd-al.toml").write_text("seed = ")
    with pytest.raises(SystemExit):
        cli("-C", project.folder, "doctor")
    assert capsys.readouterr().out.startswith("failed  settings: ")

    monkeypatch.undo()
    monkeypatch.setenv("JUDGE_KEY", secret := "sk-very-secret")
    with run_mock_server(lambda request, body: (401, f'{{"error": "bad key {secret}"}}'.encode())) as url:
        monkeypatch.setenv("LABEL_STUDIO_URL", url)
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", secret)
        project = make_project(
            5, explainer__model="", judge__base_url=url, judge__api_key_env="JUDGE_KEY", encoder__model="/no/model"
        )
        result = run_health_checks(project.folder, Progress())
    assert [check.name for check in result.checks if check.state == "failed"] == ["Label Studio", "judge", "encoders"]
    assert secret not in result.model_dump_json()
    assert not any(secret.encode() in path.read_bytes() for path in project.folder.rglob("*") if path.is_file())
