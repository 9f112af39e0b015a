"""`reannotate`: new passes of a round's items, their budget, and the answers that supersede earlier ones."""

import csv
import json
from dataclasses import replace

import pytest

from hjd_al.backends.files import FilesBackend
from hjd_al.campaign.reannotation import reannotate_round
from hjd_al.campaign.recovery import restore_snapshot
from hjd_al.errors import InputError
from hjd_al.project import Project
from scripts.simulated_annotators import SimulatedAnnotator
from tests.conftest import add_votes, edit_settings, export_rows_by_id, export_vote_counts
from tests.fakes import TASK, FakeBackend
from tests.guideline_fixtures import FILES_CAMPAIGN, answer_round, read_round_file, set_guidelines
from tests.studio_fixtures import make_unique_name

pytestmark = pytest.mark.usefixtures("fast_rounds")
SETTINGS = FILES_CAMPAIGN | {"round__size": 4, "estimator__kind": "votes"}


@pytest.fixture
def make_pilot(make_project):
    """A factory for projects whose four items have three votes for red, and whose guidelines have changed since."""

    def create_pilot(**settings):
        project = make_project(4, **SETTINGS | settings)
        project.round()
        answer_round(project, 1, lambda _: "red")
        set_guidelines(project, "Prefer green.")
        return project

    return create_pilot


class PassAwareBackend(FakeBackend):
    def __init__(self, store):
        super().__init__()
        self.store = store

    def post_items(self, items):
        passes = self.store.reannotations.get_current_passes()
        first_task_id = len(self.tasks) + 1
        try:
            super().post_items(items)
        finally:
            for task_id, item in enumerate(items, first_task_id):
                self.tasks[task_id] = replace(self.tasks[task_id], annotation_pass=passes.get(item.key, 1))

    def submit_response(self, task_id, *arguments, **options):
        super().submit_response(task_id, *arguments, **options)
        task = self.tasks[task_id]
        task.responses[-1] = replace(task.responses[-1], annotation_pass=task.annotation_pass)


@pytest.fixture
def server_pilot(make_project):
    """A project on a fake server, and that server. Ann and Bo have voted red on its only item, which needs 3 votes."""
    project = make_project(1, **SETTINGS | {"board__kind": "studio", "budget__votes": 5})
    backend = PassAwareBackend(project.store)
    project.round(board=backend)
    for name in ("ann", "bo"):
        backend.submit_response(1, name, "red")
    return project, backend


def reannotate_first_round(project, backend):
    with project._lock_for_writing() as context:
        return reannotate_round(context, backend, 1)


def test_new_answer_supersedes_old_one_and_budget_counts_both(make_pilot):
    project = make_pilot(budget__votes=30)
    result = project.reannotate(1)
    assert (result.round, result.guideline_version, result.items, result.votes) == (2, 2, 4, 12)
    assert (result.status.budget_left, result.status.votes_out, result.status.round_votes_wanted) == (6, 12, 12)
    assert list(read_round_file(project, 2)[0]) == ["item_id", "text", "votes_wanted"]  # no earlier label

    assert answer_round(project, 2, lambda _: "green", annotators="abd").new == 12
    assert export_vote_counts(project) == [{"red": 1, "green": 3}] * 4
    status = project.status()
    assert (status.votes, status.budget_left, status.votes_out, status.round_votes) == (16, 6, 0, 12)
    assert project.store.ledger.count_responses() == 24
    assert {row["round"] for row in export_rows_by_id(project, votes_only=True).values()} == {1}
    project.pay_list(path := project.folder / "pay.csv")
    assert [row["votes"] for row in csv.DictReader(path.read_text().splitlines())] == ["8", "8", "4", "4"]


def test_importing_either_file_again_changes_nothing(make_pilot):
    project = make_pilot()
    project.reannotate(1)
    result = answer_round(project, 1, lambda _: "red")
    assert (result.new, project.status().votes_out) == (0, 12)
    assert "~pass2" in result.notes[0]
    with pytest.raises(InputError, match="~pass2"):
        answer_round(project, 1, lambda _: "green")

    assert answer_round(project, 2, lambda _: "red").new == 12  # the same labels are still new answers
    assert [answer_round(project, number, lambda _: "red").new for number in (1, 2)] == [0, 0]
    assert (project.status().votes_out, project.store.ledger.count_responses()) == (0, 24)
    with pytest.raises(InputError, match="not sent out for that pass"):
        add_votes(project, [("0~pass3", "a", "red")])
    assert project.add(project.folder / "rounds/round-0002.csv", columns={"id": "item_id"}).new == 0


def test_repeated_call_sends_items_once_per_wording(make_pilot):
    project = make_pilot()
    project.reannotate(1)
    result = project.reannotate(1)
    assert (result.round, result.items, result.already_sent, result.status.votes_out) == (None, 0, 4, 12)
    set_guidelines(project, "Prefer blue.")
    assert project.reannotate(1).status.votes_out == 12  # the unanswered second pass is released
    assert all(row["item_id"].endswith("~pass3") for row in read_round_file(project, 3))


def test_budget_limits_items_and_a_later_call_sends_the_rest(make_pilot):
    project = make_pilot(budget__votes=19)
    result = project.reannotate(1)
    assert (result.items, result.beyond_budget, result.status.budget_left) == (2, 2, 1)
    with pytest.raises(InputError, match=r"Raise budget\.votes"):
        project.reannotate(1)
    edit_settings(project, "votes = 19", "votes = 24").close()
    result = project.reannotate(1)
    assert (result.items, result.already_sent, result.status.budget_left) == (2, 2, 0)


@pytest.mark.parametrize("command", ["round", "reannotate"])
def test_either_command_completes_a_killed_call(make_pilot, monkeypatch, command):
    project = make_pilot(budget__votes=24)
    with monkeypatch.context() as patch:
        patch.delattr(FilesBackend, "_get_round_path")
        with pytest.raises(AttributeError):
            project.reannotate(1)
    assert (project.status().due, project.status().budget_left) == ("send", 0)
    status = (project.round() if command == "round" else project.reannotate(1)).status
    assert (status.round, status.votes_out, len(read_round_file(project, 2))) == (2, 12, 4)


def test_unknown_or_unanswered_round_is_rejected(make_project):
    project = make_project(4, **SETTINGS)
    project.round()
    with pytest.raises(InputError, match="no round 2"):
        project.reannotate(2)
    with pytest.raises(InputError, match="no answered item"):
        project.reannotate(1)


def test_withdrawn_item_is_not_sent_again(make_pilot, cli):
    project = make_pilot()
    project.withdraw("0")
    assert json.loads(cli("reannotate", "--round", 1, "--json", "-C", project.folder))["items"] == 3


def test_swapped_pair_keeps_its_order_and_suffix(make_project):
    task = {"kind": "pair", "labels": ["A", "B"], "fields": ["a", "b"], "question": "Which is better?"}
    project = make_project(task=task, **SETTINGS | {"round__size": 8})
    project.add([{"id": n, "a": f"Good {n}", "b": f"Bad {n}"} for n in range(8)])
    project.round()
    answer_round(project, 1, lambda _: "A", annotators="a")
    project.reannotate(1)
    rows = read_round_file(project, 2)
    assert {row["item_id"].partition("~")[2] for row in rows} == {"pass2", "pass2~swapped"}
    add_votes(project, [(row["item_id"], "a", "A" if row["a"].startswith("Bad") else "B") for row in rows])
    assert export_vote_counts(project) == [{"B": 1}] * 8


def test_new_answer_supersedes_only_the_questions_that_it_answers(make_project):
    project = make_project(1, **SETTINGS | {"questions__size": {"question": "Size?", "labels": ["big", "small"]}})
    project.round()
    project.add_votes([{"item_id": "0", "annotator": "a", "label": "red", "size": "big"}])
    project.reannotate(1)
    add_votes(project, [("0~pass2", "a", "green")])
    rows = project.dataset(single_votes=True).select_columns(["label", "round"]).to_list()
    assert rows == [{"label": "green", "round": 2}, {"label": "big", "round": 1}]


def test_new_task_replaces_open_one_after_a_lost_reply(server_pilot):
    project, backend = server_pilot
    backend.drop_next_reply = True
    with pytest.raises(ConnectionError):
        reannotate_first_round(project, backend)
    assert reannotate_first_round(project, backend).already_sent == 1
    assert (backend.get_open_slots(), project.status().budget_left, project.status().stalled) == ({2: 3}, 0, [])

    backend.submit_response(2, "ann", "green")
    backend.submit_response(2, "bo", None, kind="skip")
    backend.submit_response(1, "ann", "blue")  # a later edit of the old task
    report = project.round(board=backend)
    assert (report.corrected, report.status.votes_out) == (1, 2)
    assert export_vote_counts(project) == [{"green": 1, "red": 1}]


def test_restore_recovers_the_pass_from_the_server(server_pilot):
    project, backend = server_pilot
    project.round(board=backend)
    project.store.create_snapshot("pilot")
    reannotate_first_round(project, backend)
    backend.submit_response(2, "ann", "green")
    project.close()
    restore_snapshot(project.folder, "pilot")
    with Project(project.folder) as restored:
        status = restored.round(board=backend).status
        assert (status.round, status.votes_out, status.budget_left, backend.get_open_slots()) == (2, 2, 0, {2: 2})
        assert export_vote_counts(restored) == [{"green": 1, "red": 1}]


def test_erasure_clears_both_passes_and_keeps_them_spent(make_pilot):
    project = make_pilot(budget__votes=24)
    project.reannotate(1)
    answer_round(project, 2, lambda _: "green")
    project.erase("a")
    assert export_vote_counts(project) == [{"green": 2}] * 4
    assert project.store.db.execute("SELECT count(label) FROM ledger").fetchone() == (16,)
    assert (project.status().budget_left, project.status().votes_out) == (0, 0)


@pytest.mark.real
def test_private_server_offers_new_blind_task_to_earlier_annotators(make_private_project):
    project = make_private_project(2, task=TASK, round__votes=2, budget__votes=8, estimator__kind="votes")
    annotators = [SimulatedAnnotator.from_link(project.invite(make_unique_name("ann")).link) for _ in range(2)]
    for annotator in annotators:
        while task := annotator.fetch_next_task():
            annotator.cast_vote(old_task_id := task["id"], "red")
    set_guidelines(project, "Prefer green.")
    assert [project.reannotate(1).items for _ in range(2)] == [2, 0]
    for annotator in annotators:
        assert annotator.http.get(f"/api/projects/{annotator.project_id}/label-stream-history").json() == []
        assert annotator.http.get(f"/api/tasks/{old_task_id}").status_code == 403
        while task := annotator.fetch_next_task():
            assert (task["annotations"], task["drafts"]) == ([], [])
            annotator.cast_vote(task["id"], "green")
    report = project.round()
    assert (report.pulled, report.corrected, report.status.budget_left) == ({"vote": 4}, 0, 0)
    assert export_vote_counts(project) == [{"green": 2}] * 2
    assert report.status.deleted_tasks == 0
    assert [(group.rounds, group.shares["red"]) for group in project.annotators().guideline_versions] == [
        ([1], 1),
        ([2], 0),
    ]
