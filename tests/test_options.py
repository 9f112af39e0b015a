"""Items with their own options."""

import csv
from unittest.mock import Mock

import pytest

from hjd_al.errors import InputError, SettingsError
from hjd_al.estimation import scores
from hjd_al.project import Project
from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.fakes import LABELS, make_color_text

pytestmark = pytest.mark.usefixtures("llm")
TASK = {"labels": ["A", "B", "C"], "options": True, "fields": ["text"], "question": "Which?"}


def make_item_with_options(index):
    return {
        "id": str(index),
        "text": make_color_text(index),
        "options": [LABELS[(index // 3 + position) % 3] for position in range(3)],
    }


@pytest.mark.parametrize("min_shared_head_items", [0, 100])
def test_judge_and_head_use_option_text_not_position(make_project, llm, monkeypatch, min_shared_head_items):
    monkeypatch.setattr("hjd_al.estimation.vote_encoding._MIN_SHARED_OPTION_HEAD_ITEMS", min_shared_head_items)
    monkeypatch.setattr(scores, "_fit_option_ridge", fit_shared_head := Mock(wraps=scores._fit_option_ridge))
    project = make_project(task=TASK)
    project.add(map(make_item_with_options, range(90)))
    add_votes(project, [(str(n), annotator, LABELS[n % 3].upper()) for n in range(45) for annotator in "ab"])
    rows = export_rows_by_id(project, everything=True)
    for row in rows.values():
        probabilities = row.get("mjd") or row["prediction"]
        assert row["options"]["ABC".index(max(probabilities, key=probabilities.get))] in row["text"]
    assert fit_shared_head.called == (min_shared_head_items == 0)
    assert rows["3"]["votes"] == {"A": 0, "B": 0, "C": 2}
    assert project.status().summary.weights["judge"] > 0
    assert {p.opener for p in llm.received_prompts if p.opener and rows["3"]["text"] in p.text} == {
        'The answer is "red" because'
    }


def test_options_import_from_list_or_columns_and_export_as_list(cli, tmp_path):
    cli("init", tmp_path / "p", "--options", "2", "--question", "Which?")
    (tmp_path / "a.csv").write_text('id,text,options\n1,Pick,"[""007"", 1.0]"\n')
    (tmp_path / "b.csv").write_text("ID;Text;Option A;second\n1;Pick;007;1.0\n2;Pick;B;A\n")
    assert "Added 1 item" in cli("-C", tmp_path / "p", "add", tmp_path / "a.csv")
    assert "Added 1 item" in cli("-C", tmp_path / "p", "add", tmp_path / "b.csv", "--map", "option_B=second")
    with Project(tmp_path / "p") as project:
        assert project.status().pool == 2
        with pytest.raises(InputError, match="both a position and the text"):
            add_votes(project, [("2", "ann", "A")])
        add_votes(project, [("1", "ann", "007"), ("2", "ann", "option_B")])
        project.export(tmp_path / "out.csv")
        with pytest.raises(InputError, match="another text"):
            project.add([{"id": "1", "text": "Pick", "options": ["x", "y"]}])
        with pytest.raises(InputError, match="row 1 does not have 2 options"):
            project.add([{"text": "Pick", "options": ["x", "y", "z"]}])
        with pytest.raises(SettingsError, match="stored items have"):
            edit_settings(project, '["A", "B"]', '["B", "A"]')
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert [(row["options"], row["votes.A"]) for row in rows] == [('["007", "1.0"]', "1"), ('["B", "A"]', "0")]


def test_unsupported_predictor_error_lists_alternatives(make_project):
    with pytest.raises(SettingsError, match='"head" or "explain-then-predict"'):
        make_project(task=TASK, predictor__kind="fine-tune")


@pytest.mark.real
def test_annotator_selects_item_option_in_browser(make_project, open_as_new_member):
    project = make_project(task=TASK, round__votes=1)
    options = ["<b>US$5</b>", "cost $text", "cost $text"]
    project.add([{"text": "How much?", "options": options}])
    project.round()
    page = open_as_new_member(project)
    choices = page.locator(".hjd-choices")
    choices.get_by_text(options[0]).wait_for()
    assert choices.inner_text().count("cost $text") == 2
    page.keyboard.press("3")
    with page.expect_response("**/annotations*"):
        page.click("button[name=submit], button[aria-label^=Submit]")
    project.round()
    [row] = export_rows_by_id(project).values()
    assert (row["options"], row["votes"]) == (options, {"A": 0, "B": 0, "C": 1})


def test_help_does_not_truncate_command_summaries(cli):
    assert "..." not in cli("--help").partition("Commands:")[2]
