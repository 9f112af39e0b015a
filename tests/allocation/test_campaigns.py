"""Campaigns under `round.top_up = "auto"`."""

import csv
import random
from collections import Counter
from statistics import fmean

import pytest

from hjd_al.cli.output.status import format_status
from hjd_al.project import Project
from hjd_al.storage.campaign import TopUp
from hjd_al.storage.invitations import Invite, Participant
from hjd_al.storage.restore import restore_database
from tests.conftest import add_votes, edit_settings
from tests.fakes import LABELS, FakeBackend, RecordingProgress

pytestmark = pytest.mark.usefixtures("fast_update")
AUTO = {"round__top_up": "auto", "selector__kind": "random", "judge__model": "", "explainer__model": ""}


class TeamBackend(FakeBackend):
    """A fixed team votes. It agrees on the items with an even key."""

    def __init__(self, team_size, seed=0):
        super().__init__()
        self.team = [f"member {index}" for index in range(team_size)]
        self.rng = random.Random(seed)

    def list_unused_members(self, task_id):
        annotators = {response.annotator for response in self.tasks[task_id].responses}
        return [name for name in self.team if name not in annotators]

    def submit_vote(self, task_id, name):
        self.submit_response(task_id, name, self.rng.choice(LABELS) if self.tasks[task_id].item % 2 else "red")

    def cast_votes(self, response_rate=1.0, skip_rate=0.0):
        for task_id in Counter(self.get_open_slots()).elements():
            if (names := self.list_unused_members(task_id)) and self.rng.random() < response_rate:
                if self.rng.random() < skip_rate:
                    self.submit_response(task_id, self.rng.choice(names), None, kind="skip")
                else:
                    self.submit_vote(task_id, self.rng.choice(names))


class SelfVotingBackend(TeamBackend):
    def fetch_tasks(self):
        self.cast_votes(0.5)
        return super().fetch_tasks()

    def post_items(self, items):
        """Withhold the new tasks until their overlap is set, as the private server does."""
        super().post_items(items)
        for task_id in list(self.tasks)[-len(items) :]:
            self.set_overlap(task_id, 1, True)


def run_until_complete(project, backend, max_rounds=60):
    for _ in range(max_rounds):
        if (status := project.round(board=backend).status).due == "complete":
            return status
        backend.cast_votes()
    pytest.fail("The campaign does not end.")


def shift_timestamps(project, modifier):
    with project.store.transaction():
        for table, column in (("rounds", "started_at"), ("ledger", "recorded_at")):
            statement = f"UPDATE {table} SET {column} = strftime('%Y-%m-%dT%H:%M:%fZ', {column}, ?)"
            project.store.db.execute(statement, [modifier])


def list_training_items(project):
    return [voted_item for voted_item in project.store.ledger.list_voted_items() if voted_item.split == "train"]


@pytest.mark.parametrize("seed", range(8))
def test_random_campaign_completes_within_its_bounds(make_project, seed):
    rng = random.Random(seed)
    votes = rng.choice([1.5, 2, 2.5, 3, 4])
    min_votes = rng.randint(1, min(2, int(votes)))
    max_votes = rng.choice([None, 4, 6])
    budget = rng.choice([None, rng.randint(5, 90)])
    project = make_project(
        rng.randint(4, 30),
        round__size=rng.randint(4, 15),
        round__votes=votes,
        round__min_votes=min_votes,
        round__max_votes=max_votes,
        budget__votes=budget,
        seed=seed,
        **AUTO,
    )
    imported_count = rng.choice([0, 0, 4])
    if imported_count:
        add_votes(project, [(str(n), f"earlier {k}", "red") for n in range(imported_count) for k in range(1 + n % 3)])
    imported_votes = project.status().votes
    backend = TeamBackend(rng.randint(min_votes, 7), seed)
    skip_rate = rng.choice([0, 0, 0.1]) if len(backend.team) > 4 else 0
    for _ in range(80):
        status = project.round(board=backend, now=rng.random() < 0.1).status
        requests = project.store.campaign.list_requests()
        assert budget is None or status.votes - imported_votes + status.votes_out <= budget
        for request in requests:
            if request.top_up_round == status.round and request.missing_votes:
                assert request.missing_votes <= len(backend.list_unused_members(request.task_id))
        if status.due == "complete":
            break
        backend.cast_votes(rng.choice([0.7, 1, 1]), skip_rate)
    assert (status.due, status.stalled, backend.get_open_slots()) == ("complete", [], {})
    assert all(r.received_votes >= min_votes for r in requests if r.is_active and not r.imported_votes)
    assert all(request.received_votes <= (max_votes or 99) for request in requests)
    training_items = list_training_items(project)
    assert not any(vote.is_top_up for item in training_items if item.in_fixed_sample for vote in item.votes)
    if training_items and not (imported_count or skip_rate):
        assert all(len(item.unconditional_votes) == min_votes for item in training_items if not item.in_fixed_sample)
        shortfall = votes * len(training_items) - sum(len(item.votes) for item in training_items)
        assert 0 <= shortfall < 1 or (shortfall > 0 and status.lacks_annotators)


@pytest.mark.parametrize("follow", [False, True])
def test_disputed_items_get_the_votes_and_the_budget_holds(make_project, follow):
    project = make_project(200, round__size=25, budget__votes=240, holdout__share=0, **AUTO)
    if follow:
        project.progress = RecordingProgress()
        status = project.round(board=SelfVotingBackend(9), follow=True).status
        assert "Waiting for 0 votes." not in project.progress.messages
    else:
        status = run_until_complete(project, TeamBackend(9))
    items = list_training_items(project)
    assert (status.votes, len(items), status.up_to_date) == (240, 80, True)
    adaptive_items = [item for item in items if not item.in_fixed_sample]
    agreed, disputed = (fmean(len(i.votes) for i in adaptive_items if i.item.key % 2 == odd) for odd in (0, 1))
    assert agreed + 0.3 < disputed
    assert {len(item.votes) for item in items if item.in_fixed_sample} == {3, 8}


def test_campaign_resumes_when_another_annotator_is_invited(make_project):
    project = make_project(12, **AUTO)
    backend = TeamBackend(2)
    status = run_until_complete(project, backend)
    assert (status.votes, status.lacks_annotators) == (24, True)
    assert "hjd-al invite NAME" in format_status(status)
    project.store.invites.save_invite(Invite("member 2"))
    backend.team.append("member 2")
    assert project.round(board=backend).top_ups > 0


@pytest.mark.parametrize("by_user", [False, True])
def test_top_ups_for_an_absent_annotator_are_cancelled(make_project, by_user):
    project = make_project(20, holdout__share=0, **AUTO)
    backend = TeamBackend(3)
    project.round(board=backend)
    backend.cast_votes()
    project.round(board=backend)
    backend.team.pop()
    backend.cast_votes()
    project.round(board=backend)
    blocked_task_ids = set(backend.get_open_slots())
    assert blocked_task_ids
    if not by_user:
        shift_timestamps(project, "-3 days")
    for _ in range(6):
        status = project.round(board=backend, close_stalled=by_user).status
        backend.cast_votes()
    assert (status.due, backend.get_open_slots()) == ("complete", {})


def test_top_up_for_a_member_who_missed_the_last_rounds_is_stalled_only_once_overdue(make_project):
    project = make_project(2, round__votes=1, round__size=2, holdout__share=0, **AUTO)
    backend = TeamBackend(0)
    project.round(board=backend)
    first_task_id, second_task_id = backend.get_open_slots()
    backend.submit_vote(first_task_id, "idle")
    backend.submit_vote(second_task_id, "busy")
    project.round(board=backend)
    for task_id in (first_task_id, second_task_id):
        project.store.campaign.add_round({}, [], [TopUp(backend.tasks[task_id].item, 1)])
    backend.submit_vote(first_task_id, "busy")
    assert project.round(board=backend).status.stalled == []
    shift_timestamps(project, "-2 hours")
    assert len(project.status().stalled) == 1


@pytest.mark.parametrize("min_votes", [1, 2])
def test_every_participant_of_a_paid_study_finds_a_full_quota(make_project, min_votes):
    study = {"crowd__consent": "Yes?", "crowd__code": "DONE", "crowd__items": 6, "crowd__places": 16}
    project = make_project(60, round__size=15, round__min_votes=min_votes, budget__votes=96, **study, **AUTO)
    backend = TeamBackend(0)
    for index in range(16):
        project.round(board=backend)
        rounds = {request.task_id: request.round for request in project.store.campaign.list_requests()}
        slots = backend.get_open_slots()
        task_ids = sorted(slots, key=lambda task_id: (rounds[task_id], -slots[task_id]))[:6]  # as the server leases
        assert len(task_ids) == 6
        for task_id in task_ids:
            backend.submit_vote(task_id, str(index))
        key = project.store.annotators.get_or_create_key(project.store.bindings.get_or_create().campaign_id, str(index))
        project.store.invites.save_participant(Participant(key, False, True, str(index), 1, 0, 0))
    status = project.round(board=backend).status
    assert (status.due, status.votes, status.voted_items) == ("complete", 96, 32)


def test_imported_items_get_votes_as_files_and_only_those_use_the_budget(make_project):
    project = make_project(40, board__kind="files", budget__votes=30, holdout__share=0, **AUTO)
    add_votes(project, [(str(n), name, "red") for n in range(40) for name in "ab"[: 1 + (n >= 10)]])
    preview = project.preview_round()
    report = project.round()
    assert (preview.sent, preview.top_up_votes) == (report.sent, report.top_up_votes)
    while (status := project.status()).due != "complete":
        with (project.folder / status.link).open(newline="") as file:
            rows = [(row["item_id"], int(row["votes_wanted"])) for row in csv.DictReader(file)]
        add_votes(project, [(key, f"new {status.round} {n}", "blue") for key, count in rows for n in range(count)])
        project.round()
    items = list_training_items(project)
    assert (status.votes, status.budget_left, {item.round for item in items}) == (100, 0, {None})
    assert min(len(item.votes) for item in items) == 2
    assert all(vote.is_top_up == (vote.label == "blue") for i in items if not i.in_fixed_sample for vote in i.votes)


def test_restore_recovers_imported_items_as_imported(make_project):
    project = make_project(10, holdout__share=0, **AUTO)
    add_votes(project, [(str(n), "a", "red") for n in range(10)])
    backend = TeamBackend(3)
    project.round(board=backend)
    with project.store.transaction():
        for table in ("amendments", "tasks", "selections", "rounds"):
            project.store.db.execute(f"DELETE FROM {table}")
    assert run_until_complete(project, backend).votes == 30
    assert {item.round for item in list_training_items(project)} == {None}


@pytest.mark.parametrize("settings", [{}, {"round__top_up": 0.3}], ids=["auto", "share"])
def test_restore_recovers_top_ups_and_fixed_sample(make_project, tmp_path, settings):
    project = make_project(70, round__size=25, holdout__share=0, **AUTO | settings)
    add_votes(project, [(str(n), "earlier", "red") for n in range(20)])
    backend = TeamBackend(9)
    project.round(board=backend)
    snapshot = tmp_path / "snapshot.sqlite"
    project.store.db.execute("VACUUM INTO ?", [str(snapshot)])
    backend.cast_votes()
    run_until_complete(project, backend)

    def read_marks(store):
        return store.allocation.get_top_up_votes(), store.allocation.get_fixed_sample_keys()

    expected = read_marks(project.store)
    assert (bool(expected[0]), bool(expected[1])) == (True, not settings)
    project.close()
    restore_database(snapshot, project.folder / "hjd-al.sqlite")
    with Project(project.folder) as restored:
        assert restored.round(board=backend).status.due == "complete"
        assert read_marks(restored.store) == expected


def test_restore_from_before_the_first_round_recovers_top_ups_on_guest_items(make_project, tmp_path):
    project = make_project(10, holdout__share=0, **AUTO)
    add_votes(project, [(str(n), "earlier", "red") for n in range(10)])
    project.store.campaign.add_imported_items(dict.fromkeys(project.store.ledger.get_voted_item_keys(), 1))
    project.store.bindings.get_or_create()
    snapshot = tmp_path / "snapshot.sqlite"
    project.store.db.execute("VACUUM INTO ?", [str(snapshot)])
    backend = TeamBackend(9)
    assert run_until_complete(project, backend).votes == 30
    expected = project.store.allocation.get_top_up_votes()
    project.close()
    restore_database(snapshot, project.folder / "hjd-al.sqlite")
    with Project(project.folder) as restored:
        assert restored.round(board=backend).status.votes == 30
        assert restored.store.allocation.get_top_up_votes() == expected != set()


def test_import_after_a_restore_adds_no_top_ups(make_project):
    project = make_project(10, holdout__share=0, **AUTO)
    backend = TeamBackend(9)
    run_until_complete(project, backend)
    expected = project.store.allocation.get_top_up_votes()
    project.store.allocation.start_recovery()
    add_votes(project, [(str(n), "imported", "red") for n in range(10)])
    assert project.round(board=backend).status.votes == 40
    assert project.store.allocation.get_top_up_votes() == expected


def test_surplus_votes_are_top_ups_only_until_the_first_round_after_a_restore(make_project):
    project = make_project(20, round__size=10, holdout__share=0, **AUTO)
    backend = TeamBackend(9)
    project.store.allocation.start_recovery()
    project.round(board=backend)
    for task_id in backend.get_open_slots():
        for name in backend.team[:4]:
            backend.submit_vote(task_id, name)
    project.round(board=backend)
    assert project.store.allocation.get_top_up_votes() == set()


def test_team_below_the_minimum_gets_every_item_and_the_rest_waits_for_a_second_annotator(make_project):
    project = make_project(30, round__size=10, holdout__share=0, **AUTO)
    backend = TeamBackend(1)
    for _ in range(4):
        status = project.round(board=backend).status
        backend.cast_votes()
    assert (status.votes, status.pool, status.stalled, status.due) == (30, 0, [], "collect")
    assert status.deferred_votes == status.votes_out >= 30
    assert "Fewer people are voting than round.min_votes" in format_status(status)
    backend.team.append("member 1")
    status = run_until_complete(project, backend)
    assert (status.votes, status.deferred_votes) == (60, 0)
    assert {len(item.unconditional_votes) for item in list_training_items(project)} == {2}


def test_lowering_the_minimum_completes_the_campaign_of_one_annotator(make_project):
    project = make_project(10, round__min_votes=2, **AUTO)
    backend = TeamBackend(1)
    project.round(board=backend)
    backend.cast_votes()
    assert project.round(board=backend).status.deferred_votes
    with edit_settings(project, "min_votes = 2", "min_votes = 1") as edited_project:
        assert edited_project.round(board=backend).status.due == "complete"


@pytest.mark.parametrize("follow", [False, True])
def test_top_ups_continue_past_the_mean_until_the_target_error(make_project, follow):
    """The fake update's error is 20 / sqrt(votes per item) points, which reaches 10 at 4 votes."""
    project = make_project(60, round__size=15, budget__target_error=10, **AUTO)
    backend = (SelfVotingBackend if follow else TeamBackend)(9)
    status = project.round(board=backend, follow=True).status if follow else run_until_complete(project, backend)
    assert (status.is_target_reached, status.pool, status.up_to_date) == (True, 0, True)
    assert 240 <= status.votes <= 240 + 60
    assert "has reached budget.target_error" in format_status(status)
    with edit_settings(project, "target_error = 10.0", "target_error = 8.0") as edited_project:
        assert edited_project.round(board=backend).top_ups > 0


def test_target_error_ends_uniform_campaign_once_it_is_clearly_reached(make_project):
    """The error is always 11.5 points, and its margin falls below 4 points with the third round."""
    project = make_project(200, round__size=20, budget__target_error=15.5, **AUTO | {"round__top_up": 0})
    status = run_until_complete(project, TeamBackend(3))
    assert (status.is_target_reached, status.voted_items) == (True, 60)
