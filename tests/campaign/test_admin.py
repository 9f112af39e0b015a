"""Failures and administrative operations during a campaign."""

from dataclasses import replace

import numpy as np
import pytest

from hjd_al.campaign import recovery
from hjd_al.errors import InputError, SettingsError
from hjd_al.models.encoders import Encoders
from hjd_al.project import Project
from tests.conftest import (
    add_votes,
    edit_settings,
    export_rows_by_id,
    export_vote_counts,
    run_campaign,
    sample_crowd_votes,
)
from tests.fakes import TASK, FakeBackend, build_answers

pytestmark = pytest.mark.usefixtures("llm")


def advance_clock_two_hours(project):
    with project.store.db.atomic():
        project.store.db.execute("UPDATE rounds SET started_at = datetime(started_at, '-2 hours')")


def test_item_skipped_by_k_annotators_is_retired_and_releases_budget(make_project, backend, cli):
    project = make_project(1, budget__votes=9)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    for annotator in ("bo", "bo", "cy"):
        backend.submit_response(1, annotator, None, kind="skip")
    assert project.round(board=backend).status.cannot_judge == []
    backend.submit_response(1, "di", None, kind="skip")
    status = project.round(board=backend).status
    assert (status.cannot_judge, status.budget_left, status.votes, backend.get_open_slots()) == (["0"], 8, 1, {})
    assert '"cannot judge"' in cli("-C", project.folder, "status")


def test_too_few_annotators_is_reported_as_stall_and_can_be_closed(make_project, backend, cli):
    project = make_project(8, round__size=4, budget__votes=24)
    project.round(board=backend)
    for task_id in backend.tasks:
        for annotator in ("ann", "bo"):
            backend.submit_response(task_id, annotator, "red")
    report = project.round(board=backend)
    assert (report.sent, len(report.status.stalled), report.status.active_annotators) == (0, 4, 2)
    assert "--close-stalled" in cli("-C", project.folder, "status")
    report = project.round(board=backend, close_stalled=True)
    assert (report.sent, report.status.votes, report.status.budget_left) == (4, 8, 4)
    assert set(backend.get_open_slots()) == {5, 6, 7, 8}


def test_overdue_task_gets_extra_overlap_and_is_reported(make_project, backend):
    project = make_project(2, round__size=1, round__votes=2, holdout__share=0)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    project.round(board=backend, now=True)
    backend.submit_response(2, "bo", "red")
    assert project.round(board=backend).reopened == 0
    advance_clock_two_hours(project)
    report = project.round(board=backend)
    assert (report.reopened, backend.get_open_slots(), len(report.status.overdue)) == (1, {1: 2, 2: 1}, 2)
    backend.submit_response(1, "bo", "red")
    project.round(board=backend)
    assert backend.get_open_slots() == {2: 1}


def test_withdraw_releases_budget_and_is_reversible(make_project, backend, cli):
    project = make_project(5, round__size=4, budget__votes=12)
    project.round(board=backend)
    backend.cast_votes(4)
    project.round(board=backend)
    before = export_rows_by_id(project)
    item_id = backend.items[backend.tasks[2].item].id
    cli("-C", project.folder, "withdraw", item_id)
    assert project.round(board=backend).status.budget_left == 2
    assert 2 not in backend.get_open_slots()
    assert item_id not in export_rows_by_id(project, everything=True)
    with pytest.raises(InputError, match="No item has the id 'x'"):
        project.withdraw([item_id, "x"], undo=True)
    project.withdraw([item_id], undo=True)
    project.round(board=backend)
    assert (export_rows_by_id(project), backend.get_open_slots()[2]) == (before, 2)


def test_withdrawn_pool_item_and_its_duplicate_are_never_sent(make_project, backend):
    project = make_project()
    project.add([{"id": 1, "text": "secret"}, {"id": 2, "text": "SECRET"}, {"id": 3, "text": "fine"}])
    project.withdraw("2")
    run_campaign(project, backend)
    assert [backend.items[key].id for key in backend.posted_keys] == ["3"]


def test_exclusion_recomputes_and_is_reversible(make_project, cli):
    project = make_project(20)
    reference_project = make_project(20)
    add_votes(project, sample_crowd_votes(20))
    add_votes(reference_project, [vote for vote in sample_crowd_votes(20) if vote[1] != "b"])
    before = export_rows_by_id(project)
    cli("-C", project.folder, "exclude", "annotator-2")
    assert export_rows_by_id(project) == export_rows_by_id(reference_project) != before
    cli("-C", project.folder, "exclude", "B", "--undo")
    assert export_rows_by_id(project) == before
    for annotator in "abc":
        project.exclude(annotator)
    with pytest.raises(InputError, match="no votes yet that count"):
        project.update()
    assert project.report().exists()


def test_erase_removes_data_from_all_files_and_pull_does_not_restore_it(make_project, backend, llm, cli):
    project = make_project(2, budget__votes=6, judge__model="plugin:paid", plugins={"paid": llm})
    project.round(board=backend)
    backend.submit_response(1, "zebediah", "red", 'My "xylophone" reason.')
    backend.submit_response(2, "zebediah", None, kind="skip")
    backend.cast_votes()
    project.round(board=backend)
    project.round(board=backend)

    def find_files_with_erased_data():
        files = [path for path in project.folder.rglob("*") if path.is_file()]
        return {path.name for path in files if any(word in path.read_bytes() for word in (b"zebediah", b"xylophone"))}

    assert {"report.html", "round-0002.sqlite"} <= find_files_with_erased_data()
    with pytest.raises(SystemExit, match="--yes"):
        cli("-C", project.folder, "erase", "zebediah")
    project.erase("Zebediah")
    assert find_files_with_erased_data() == set()
    status = project.round(board=backend).status
    assert (status.votes, status.budget_left, status.due, backend.get_open_slots(), find_files_with_erased_data()) == (
        5,
        0,
        "complete",
        {},
        set(),
    )
    assert not any(r.annotator == "zebediah" for task in backend.fetch_tasks() for r in task.responses)


def test_add_votes_skips_erased_annotator(make_project, cli):
    project = make_project(3)
    add_votes(project, sample_crowd_votes(3))
    project.erase("a")
    assert (add_votes(project, sample_crowd_votes(3)).new, project.status().votes) == (0, 6)
    output = cli("-C", project.folder, "add-votes", project.folder / "votes.jsonl")
    assert "6 were there already, and are up to date. Left out 3 votes" in output


def test_renamed_label_retains_votes_when_old_name_is_reused(make_project, backend, cli):
    project = make_project(1, task=TASK | {"descriptions": {"red": "warm"}})
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    project.round(board=backend)
    cli("-C", project.folder, "rename-label", "RED", "crimson")
    backend.submit_response(1, "bo", "red")
    with edit_settings(project, '"blue"]', '"blue", "red"]'):
        project.round(board=backend)
    assert (export_vote_counts(project), project.settings.task.descriptions) == ([{"crimson": 2}], {"crimson": "warm"})
    assert export_rows_by_id(project)["0"]["mjd"]["crimson"] > export_rows_by_id(project)["0"]["mjd"]["red"]
    assert "# The choices" in (project.folder / "hjd-al.toml").read_text()
    with pytest.raises(InputError, match="merging two"):
        recovery.rename_project_label(project.folder, "green", "Blue")


def test_manual_label_rename_is_rejected_until_rename_label_runs(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red")])
    with pytest.raises(SettingsError, match="rename-label"):
        edit_settings(project, '"red"', '"crimson"')
    recovery.rename_project_label(project.folder, "red", "crimson")
    with Project(project.folder) as reopened:
        assert export_vote_counts(reopened) == [{"crimson": 1}]


@pytest.mark.parametrize(
    ("old_text", "new_text", "roles"),
    [
        ('guidelines = ""', 'guidelines = "Look closely."', {"explainer", "judge"}),
        ("flan-t5-large", "another", {"judge"}),
        ("size = 50", "size = 20", set()),
    ],
)
def test_settings_change_invalidates_only_affected_llm_roles(make_project, old_text, new_text, roles):
    project = make_project(3)
    add_votes(project, sample_crowd_votes(3))
    project.update()
    with edit_settings(project, old_text, new_text) as edited_project:
        assert ({usage.role for usage in edited_project.forecast()}, edited_project.status().up_to_date) == (
            roles,
            not roles,
        )


def test_rename_label_resolves_two_manual_renames_in_sequence(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red"), ("0", "bo", "green")])
    with pytest.raises(SettingsError):
        edit_settings(project, '"red", "green"', '"crimson", "lime"')
    for old_name, new_name in (("red", "crimson"), ("green", "lime")):
        recovery.rename_project_label(project.folder, old_name, new_name)
    assert export_vote_counts(project) == [{"crimson": 1, "lime": 1}]


def test_label_can_be_removed_only_if_never_offered(make_project, backend):
    project = make_project(3)
    add_votes(project, [("0", "ann", "red")])
    before = export_rows_by_id(project)
    for old_text, new_text in (('"blue"', '"navy"'), ('"navy"', '"blue"')):
        edit_settings(project, old_text, new_text).close()
    assert export_rows_by_id(project) == before
    project.round(board=backend)
    edit_settings(project, '"blue"]', '"blue", "other"]').close()
    project.round(board=backend)
    with pytest.raises(SettingsError, match="were offered"):
        edit_settings(project, '"other"', '"else"')


def test_erase_rejects_name_that_matches_another_pseudonym(make_project):
    project = make_project(1)
    add_votes(project, [("0", "annotator-2", "red"), ("0", "annotator-1", "blue")])
    with pytest.raises(InputError, match="'#2' for annotator-2, whose name is annotator-1"):
        project.erase("annotator-1")
    project.erase("#2")
    assert export_vote_counts(project) == [{"red": 1}]


def test_interrupted_erasure_is_completed_by_next_command(make_project, monkeypatch):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "A xylophone."), ("0", "bo", "red")])
    project.store.create_snapshot("before-move")
    project.report()
    with monkeypatch.context() as patch:
        patch.setattr(project.store, "finish_erasure", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.erase("ann")
    project.update()
    assert not any(
        b"xylophone" in path.read_bytes() for path in project.folder.rglob("*.*") if path.name != "votes.jsonl"
    )


def test_released_budget_is_not_spent_twice(make_project, backend):
    project = make_project(8, round__size=2, budget__votes=6)
    project.round(board=backend)
    first_round_ids = [backend.items[key].id for key in backend.posted_keys]
    project.withdraw(first_round_ids)
    assert project.round(board=backend).sent == 2
    with pytest.raises(InputError, match=r"Raise budget\.votes to 12"):
        project.withdraw(first_round_ids, undo=True)
    backend.tasks.clear()
    assert project.round(board=backend).sent == 2
    project.store.bindings.release_binding("votes")  # simulates a move, which re-posts deleted tasks
    project.round(board=(new_backend := FakeBackend()))
    assert sum(new_backend.get_open_slots().values()) == 6


def test_vote_changed_to_skip_is_requested_again(make_project, backend):
    project = make_project(1, round__votes=2, budget__votes=2)
    project.round(board=backend)
    backend.submit_response(1, "ann", "red")
    backend.submit_response(1, "bo", "blue")
    assert project.round(board=backend).status.due == "complete"
    responses = backend.tasks[1].responses
    responses[0] = replace(responses[0], kind="skip")
    status = project.round(board=backend).status
    assert (status.votes, status.votes_out, backend.get_open_slots()) == (1, 1, {1: 1})
    assert (export_vote_counts(project), project.status().summary.votes) == ([{"blue": 1}], 1)
    responses[0] = replace(responses[0], kind="vote", answers=build_answers("green"))
    project.round(board=backend)
    assert (export_vote_counts(project), backend.get_open_slots()) == ([{"green": 1, "blue": 1}], {})


def test_nli_encoder_scores_follow_renamed_and_added_labels(make_project, monkeypatch):
    def classify_pairs(self, name, pairs):
        yield range(len(pairs)), [np.array([3.0, 1.0, -1.0, 0.5, len(pair[0])]) for pair in pairs]

    def compute_encoder_scores():
        with project._lock_for_writing() as context:
            return context.models.encoders.encode_items(
                context.settings.task, "nli", project.store.items.get_items([1])
            )[0]["encoder"].tolist()

    monkeypatch.setattr(Encoders, "_classify_pairs", classify_pairs)
    project = make_project(task={"preset": "nli"})
    project.add([{"premise": "It rains.", "hypothesis": "It is wet."}])
    for old_name, new_name in (("entailment", "yes"), ("contradiction", "entailment")):
        recovery.rename_project_label(project.folder, old_name, new_name)
    assert compute_encoder_scores() == [[3, 1, -1]]
    edit_settings(project, '["yes"', '["unclear", "yes"').close()
    assert compute_encoder_scores() == [[1, 3, 1, -1]]
