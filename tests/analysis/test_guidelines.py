"""The version and the round of each vote, the comparison of versions, and its effect on the MJDs."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hjd_al.errors import InputError
from hjd_al.project import Project
from hjd_al.task import Vote
from scripts.benchmarks import guideline_changes
from scripts.benchmarks.guideline_changes import SCENARIOS, SimulatedCampaign, index_by_version, run_simulated_test
from scripts.cli_helpers import read_jsonl
from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.fakes import TASK
from tests.guideline_fixtures import FILES_CAMPAIGN, answer_round, get_item_number, read_round_file, set_guidelines

pytestmark = pytest.mark.usefixtures("fast_rounds")
SERVER_CAMPAIGN = FILES_CAMPAIGN | {"board__kind": "studio", "estimator__kind": "votes"}
# By kind: the task, and the answers under the first and the second version on the items that the change affects.
KINDS = {
    "choice": (TASK, "red", "green"),
    "rating": (TASK | {"kind": "rating", "labels": ["1", "2", "3", "unsure"]}, "1", "2"),
    "multi": (TASK | {"kind": "multi"}, "red", "red|green"),
    "pair": (TASK | {"kind": "pair", "labels": ["A", "B", "tie"], "fields": ["a", "b"]}, "tie", "A"),
}


def export_origins(project):
    project.export(path := project.folder / "single.jsonl", single_votes=True)
    return [(row["round"], row["guideline_version"]) for row in read_jsonl(path)]


def test_server_vote_has_the_version_of_the_page_at_its_submission(make_project, backend):
    project = make_project(2, round__size=1, round__votes=9, **SERVER_CAMPAIGN)
    project.round(board=backend)
    backend.submit_response(1, "pulled before the page changed", "red")
    set_guidelines(project, "Second.")
    project.round(board=backend)
    backend.submit_response(1, "pulled late", "red")
    responses = backend.tasks[1].responses
    responses[-1] = replace(responses[-1], raw={"updated_at": "2020-01-01T00:00:00.000001Z"})
    for name, text in [("second", "  Second. "), ("second, respaced", ""), ("first again", "Never shown.")]:
        backend.submit_response(1, name, "red")
        set_guidelines(project, text)
        project.round(board=backend)
    add_votes(project, [(backend.items[backend.tasks[1].item].id, "imported", "red")])
    assert export_origins(project) == [(1, 1), (1, 1), (1, 2), (1, 2), (1, 1), (None, None)]
    assert project.store.guidelines.read_history().voted_versions == [2, 1]


def test_file_vote_has_the_version_of_the_round_that_requested_it(make_project):
    project = make_project(1, round__votes=1, estimator__kind="votes", **FILES_CAMPAIGN)
    project.round()
    set_guidelines(project, "Second.")
    project.round()
    add_votes(project, [("0", "a", "red")])
    project.exclude("a", ask_again=True)
    project.exclude("a", undo=True)
    add_votes(project, [("0", "b", "red")])
    assert export_origins(project) == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("name", "expected_origins"),
    [("m002_changing_campaigns", {(1, 1), (2, 2)}), ("m003_teams_and_questions", {(1, 1)})],
)
def test_stored_project_gets_versions_from_its_rounds(name, expected_origins, tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "formats" / name, tmp_path / "project")
    with closing(sqlite3.connect(directory / "hjd-al.sqlite")) as connection, connection:
        connection.execute("UPDATE rounds SET settings = json_set(settings, '$.task.guidelines', 'Round ' || number)")
    with Project(directory) as project:
        assert set(export_origins(project)) == {(None, None), *expected_origins}  # each also has an imported vote


def test_annotators_reports_each_round_as_it_was_answered(make_project, cli):
    project = make_project(12, round__size=12, estimator__kind="votes", **FILES_CAMPAIGN)
    project.round()
    answer_round(project, 1, lambda n: "red" if n % 4 else "green")
    set_guidelines(project, "Mind <b>green</b>.")
    project.reannotate(1)
    answer_round(project, 2, lambda n: "red" if n % 2 else "green", annotators="ab")
    report = project.annotators()
    for groups in (report.rounds, report.guideline_versions):
        assert [(group.number, group.votes, group.shares["green"], group.alpha.value) for group in groups] == [
            (1, 36, 0.25, 1),
            (2, 24, 0.5, 1),
        ]
    assert [person.shares["green"] for person in report.people] == [0.5, 0.5, 0.25]
    first_round = json.loads(cli("annotators", "--round", 1, "--json", "-C", project.folder))
    assert [person["shares"]["green"] for person in first_round["people"]] == [0.25] * 3
    assert [person.name for person in project.annotators(round=2).people] == ["a", "b"]
    assert any("several versions" in note for note in project.shares().notes)
    project.add_scores([{"item_id": str(n), "label": "red"} for n in range(12)], "model")
    assert any("several versions" in note for note in project.compare_models().notes)
    assert "By version" in cli("annotators", "-C", project.folder)
    page = project.report().read_text()
    assert all(text in page for text in ("Rounds and guidelines", "25.0%", "Mind &lt;b&gt;", "answered under both"))
    with pytest.raises(InputError, match="no round 3"):
        project.annotators(round=3)


@pytest.mark.parametrize(("kind", "population"), [*((kind, "crowd") for kind in KINDS), ("choice", "team")])
def test_status_advises_reannotation_and_mjds_then_follow_the_new_version(make_project, cli, kind, population):
    task, old_answer, new_answer = KINDS[kind]
    project = make_project(task=task, round__size=16, population=population, **FILES_CAMPAIGN)
    project.add([{"id": n, "text": f"Thing {n}", "a": f"One {n}", "b": f"Two {n}"} for n in range(48)])

    def submit_answers(round_number, changed_answer):
        votes = []
        for row in read_round_file(project, round_number):
            for index, name in enumerate("abc"):
                label = old_answer if (get_item_number(row["item_id"]) + index) % 3 == 0 else changed_answer
                votes.append((row["item_id"], name, "B" if label == "A" and "swapped" in row["item_id"] else label))
        add_votes(project, votes)

    for round_number, label in enumerate([old_answer, old_answer, new_answer], 1):
        if round_number == 3:
            set_guidelines(project, "New.")
        project.round()
        submit_answers(round_number, label)
    new_label = new_answer.rpartition("|")[2]
    old_ids = [str(get_item_number(row["item_id"])) for row in read_round_file(project, 2)]
    [change] = project.status().guideline_changes["task"]
    assert (change.gap.differs, change.effect, change.is_adjusted, change.votes) == (True, None, False, 96)
    assert f"hjd-al reannotate --round {change.round_to_reannotate}" in cli("status", "-C", project.folder)

    assert project.reannotate(1).status.guideline_changes["task"][0].round_to_reannotate is None
    submit_answers(4, new_answer)
    [change] = project.status().guideline_changes["task"]
    assert (change.effect.items, change.is_adjusted, change.round_to_reannotate) == (16, True, None)
    assert change.effect.shares[new_label].value == pytest.approx(2 / 3)
    rows = export_rows_by_id(project)
    assert not any(rows[item_id]["votes"][new_label] for item_id in old_ids)
    assert np.mean([rows[item_id]["mjd"][new_label] for item_id in old_ids]) == pytest.approx(2 / 3, abs=0.15)


def test_held_out_items_do_not_adjust_the_mjds(make_project):
    project = make_project(12, round__size=12, **FILES_CAMPAIGN | {"holdout__share": 0.4})
    project.round()
    answer_round(project, 1, lambda _: "red")
    set_guidelines(project, "New.")
    project.reannotate(1)
    answer_round(project, 2, lambda _: "green", annotators="ab")
    [change] = project.status().guideline_changes["task"]
    assert (change.effect.items, change.is_adjusted) == (12, False)


def test_rewording_one_question_leaves_the_others_in_one_version(make_project):
    size = {"question": "Size?", "labels": ["big", "small"]}
    project = make_project(1, questions__size=size, estimator__kind="votes", **FILES_CAMPAIGN)
    project.round()
    project.add_votes([{"item_id": "0", "annotator": "a", "label": "red", "size": "big"}])
    edit_settings(project, "Size?", "How large?").close()
    project.reannotate(1)
    project.add_votes([{"item_id": "0~pass2", "annotator": "a", "label": "red", "size": "small"}])
    assert export_origins(project) == [(2, 1), (2, 2)]
    assert list(project.status().guideline_changes) == ["size"]


def test_false_alarms_are_rare_even_with_a_new_team():
    assert sum(run_simulated_test(SCENARIOS["11%, no effect"], "new team", False, seed) for seed in range(40)) <= 4


def test_effect_ignores_items_with_one_version():
    scenario = SCENARIOS["11% to 30%"]
    campaign = SimulatedCampaign(scenario, "same team", seed=0)
    for version in (1, 2):
        campaign.collect_votes(range(guideline_changes.ROUND_SIZE), version)
    other_votes = [Vote(item, 0, "1", annotation_pass=2) for item in range(100, 200)]
    offsets, offsets_with_others = (
        index_by_version(scenario.question, votes).estimate_offsets()[1]
        for votes in (campaign.votes, campaign.votes + other_votes)
    )
    assert offsets[0] - offsets[1] > 1
    assert offsets_with_others == pytest.approx(offsets)


def test_added_label_is_left_out_of_the_comparison():
    question = SCENARIOS["rating, +0.4 points"].question
    votes = [Vote(item, 0, "1", not_offered=("5",)) for item in range(20)]
    votes += [Vote(item, 0, "5" if item < 8 else "1", annotation_pass=2) for item in range(20)]
    assert not guideline_changes.detect_difference(question, votes)
    assert index_by_version(question, votes).estimate_offsets()[1] == pytest.approx(0, abs=1e-9)
