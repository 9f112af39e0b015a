"""`round --follow`. Simulated annotators vote at each poll, so that no test depends on wall-clock time."""

import threading
from collections import Counter

import pytest

from hjd_al.campaign import polling
from hjd_al.errors import InputError, ModelError, StudioError, StudioUnreachableError
from hjd_al.project import Project
from hjd_al.storage.invitations import Invite
from tests.conftest import export_rows_by_id
from tests.fakes import FakeBackend

pytestmark = pytest.mark.usefixtures("llm")


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr(polling, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(Project, "_refresh_report", lambda self: None)


class AutoVotingBackend(FakeBackend):
    """Casts `votes_per_poll` votes before each poll.

    `underruns` records the number of items sent at each poll that had fewer open votes than that.
    """

    def __init__(self, votes_per_poll):
        super().__init__()
        self.votes_per_poll = votes_per_poll
        self.underruns = []
        self.is_polled = False
        self.all_answered = threading.Event()

    def fetch_tasks(self):
        if self.posted_keys and not self.is_polled:
            self.cast_poll_votes()
        self.is_polled = False
        return super().fetch_tasks()

    def post_items(self, items):
        super().post_items(items)
        self.is_polled = True  # the next fetch belongs to the same poll

    def cast_poll_votes(self):
        if sum(self.get_open_slots().values()) < self.votes_per_poll:
            self.underruns.append(len(self.posted_keys))
        self.cast_votes(self.votes_per_poll)
        if not self.get_open_slots():
            self.all_answered.set()


def test_follow_spends_budget_without_queue_underrun(make_project):
    project = make_project(80, round__size=8, budget__votes=150)
    backend = AutoVotingBackend(votes_per_poll=20)
    report = project.round(board=backend, follow=True)
    assert (report.sent, report.pulled, report.status.due) == (50, {"vote": 150}, "complete")
    assert (len(set(backend.posted_keys)), report.status.summary.votes, set(backend.underruns)) == (50, 150, {50})
    assert report.held_out == Counter(row["split"] for row in export_rows_by_id(project).values())["holdout"] > 0


def test_follow_sends_items_while_update_is_blocked(make_project, llm):
    project = make_project(60, round__size=5)
    backend = AutoVotingBackend(votes_per_poll=12)
    original_score = llm.score
    cast_poll_votes = backend.cast_poll_votes
    sent_counts = []

    def cast_votes_unless_update_is_starting():
        # Otherwise the background polls race the update's imports, and can finish the campaign before the judge runs.
        if sent_counts or threading.current_thread() is threading.main_thread():
            cast_poll_votes()

    def score_after_last_vote(prompts, options):
        sent_counts.append(len(backend.posted_keys))
        assert backend.all_answered.wait(120)
        return original_score(prompts, options)

    backend.cast_poll_votes = cast_votes_unless_update_is_starting
    llm.score = score_after_last_vote
    assert project.round(board=backend, follow=True).status.summary.votes == 180
    assert sent_counts[0] < 20
    assert (sorted(backend.posted_keys), set(backend.underruns)) == (list(range(1, 61)), {60})


def test_follow_uses_configured_selector(make_project):
    def select_lowest_ids(pool, count, rng):
        return sorted(range(len(pool)), key=lambda index: int(pool.items[index].id))[:count]

    overrides = {"selector__kind": "plugin:low", "plugins": {"low": select_lowest_ids}, "holdout__share": 0}
    project = make_project(200, round__size=5, budget__votes=45, **overrides)
    backend = AutoVotingBackend(votes_per_poll=3)
    project.round(board=backend, follow=True)
    assert sorted(backend.posted_keys) == list(range(1, 16))


def test_follow_sends_new_items_for_fastest_annotator(make_project, monkeypatch):
    project = make_project(40, round__size=5, estimator__kind="votes")
    backend = FakeBackend()
    underruns = []

    def simulate_single_annotator(_):
        unanswered_task_ids = [key for key in backend.get_open_slots() if not backend.tasks[key].responses]
        for task_id in unanswered_task_ids:
            backend.submit_response(task_id, "ann", "red")
        if not unanswered_task_ids:
            underruns.append(len(backend.posted_keys))
            backend.cast_votes()

    monkeypatch.setattr(polling, "POLL_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(polling.time, "sleep", simulate_single_annotator)
    project.round(board=backend, follow=True)
    assert underruns == [40]


@pytest.mark.parametrize(("capacity", "quota"), [(12, 10), (1, 18)])
def test_follow_sends_all_study_quotas_before_first_vote(make_project, backend, monkeypatch, capacity, quota):
    study_settings = {
        "crowd__places": capacity,
        "crowd__items": quota,
        "crowd__consent": "I agree.",
        "crowd__code": "DONE",
    }
    project = make_project(90, round__size=5, budget__votes=240, **study_settings)
    monkeypatch.setattr(polling.time, "sleep", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.round(board=backend, follow=True)
    assert len(backend.get_open_slots()) == {12: 40, 1: 20}[capacity]


def test_follow_recovers_from_backend_and_judge_outages(make_project, llm):
    project = make_project(30, round__size=5)
    backend = AutoVotingBackend(votes_per_poll=6)
    original_score = llm.score
    cast_poll_votes = backend.cast_poll_votes
    faults = {"board": StudioUnreachableError("down"), "judge": ModelError("down")}

    def inject_single_failure(name, function):
        def raise_or_delegate(*arguments):
            if name in faults:
                raise faults.pop(name)
            return function(*arguments)

        return raise_or_delegate

    backend.cast_poll_votes = inject_single_failure("board", cast_poll_votes)
    llm.score = inject_single_failure("judge", original_score)
    status = project.round(board=backend, follow=True).status
    assert (status.summary.votes, status.due, faults) == (90, "complete", {})


def record_summary_vote_counts(project, backend, monkeypatch, votes_by_poll, **mode):
    """Return the latest update's vote count at each of 60 polls. `votes_by_poll` has the votes cast before a poll."""
    summary_vote_counts = []

    def simulate_poll_interval(_):
        summary_vote_counts.append(summary.votes if (summary := project.status().summary) else 0)
        if len(summary_vote_counts) == 60:
            raise TimeoutError
        for task_id, annotator in votes_by_poll.get(len(summary_vote_counts), []):
            backend.submit_response(task_id, annotator, "red")

    monkeypatch.setattr(polling, "POLL_INTERVAL_SECONDS", 600)
    monkeypatch.setattr(polling.time, "sleep", simulate_poll_interval)
    with pytest.raises(TimeoutError):
        project.round(board=backend, **mode)
    return summary_vote_counts


@pytest.mark.parametrize("mode", ["follow", "wait"])
def test_update_runs_after_idle_timeout_despite_pending_guest_votes(make_project, backend, monkeypatch, mode):
    project = make_project(2, estimator__kind="votes")
    project.store.invites.save_invite(Invite("guest", 10, guest=True))
    project.round(board=backend)
    backend.cast_votes()
    summary_vote_counts = record_summary_vote_counts(
        project, backend, monkeypatch, {20: [(1, "di")], 25: [(2, "di")]}, **{mode: True}
    )
    assert (
        summary_vote_counts[18],
        summary_vote_counts[34],
        summary_vote_counts[-1],
        len(project.store.results.list_summaries()),
    ) == (6, 6, 8, 2)


def test_follow_updates_during_stall(make_project, backend, monkeypatch):
    project = make_project(40, round__size=5, estimator__kind="votes")
    project.round(board=backend)
    project.round(board=backend, now=True)
    assert record_summary_vote_counts(project, backend, monkeypatch, {1: [(1, "ann")]}, follow=True)[-1] == 1


def test_failed_idle_update_is_retried_after_next_idle_timeout(make_project, backend, llm, monkeypatch):
    project = make_project(2)
    original_score = llm.score
    attempts = []
    project.store.invites.save_invite(Invite("guest", 10, guest=True))
    project.round(board=backend)
    backend.cast_votes()

    def score_after_two_failures(*arguments):
        attempts.append(arguments)
        if len(attempts) <= 2:
            raise ModelError("down")
        return original_score(*arguments)

    llm.score = score_after_two_failures
    summary_vote_counts = record_summary_vote_counts(project, backend, monkeypatch, {}, follow=True)
    assert (summary_vote_counts[20], summary_vote_counts[-1]) == (0, 6)


def test_cli_rejects_follow_with_now(make_project, cli):
    with pytest.raises(SystemExit, match="--follow cannot go with"):
        cli("-C", make_project(1).folder, "round", "--follow", "--now")


@pytest.mark.parametrize(
    "options", ["follow now", "follow close_stalled", "follow wait", "wait now", "wait close_stalled"]
)
def test_api_rejects_conflicting_options(make_project, options):
    backend = AutoVotingBackend(votes_per_poll=3)
    with pytest.raises(InputError, match="cannot go with"):
        make_project(1).round(board=backend, **dict.fromkeys(options.split(), True))
    assert backend.posted_keys == []


@pytest.mark.parametrize("error", [StudioError("bad gateway"), OSError("bad gateway")])
def test_background_polling_reports_error_and_continues(make_project, llm, monkeypatch, error):
    project = make_project(20, round__size=5)
    backend = AutoVotingBackend(votes_per_poll=12)
    original_score = llm.score
    cast_poll_votes = backend.cast_poll_votes
    errors = [error, error]
    messages = []
    monkeypatch.setattr(project.progress, "say", messages.append)

    def raise_in_background_thread():
        if errors and threading.current_thread() is not threading.main_thread():
            raise errors.pop()
        cast_poll_votes()

    def score_after_last_vote(prompts, options):
        assert backend.all_answered.wait(120)
        return original_score(prompts, options)

    backend.cast_poll_votes = raise_in_background_thread
    llm.score = score_after_last_vote
    assert project.round(board=backend, follow=True).status.summary.votes == 60
    assert (errors, sum("bad gateway" in message for message in messages)) == ([], 1)


@pytest.mark.parametrize(("options", "expected"), [([], []), (["--follow"], [10])])
def test_only_follow_lowers_process_priority(make_project, cli, monkeypatch, options, expected):
    increments = []
    monkeypatch.setattr("os.nice", increments.append)
    monkeypatch.setattr(Project, "round", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("-C", make_project(1).folder, "round", *options)
    assert increments == expected
