"""`round --follow` interrupts the explainer for a due update. Its background polls run synchronously here."""

from contextlib import contextmanager
from functools import partial

import pytest

from hjd_al.campaign import polling
from hjd_al.campaign.continuous_runner import ContinuousRunner
from hjd_al.errors import ModelError
from hjd_al.pipeline import evidence_collection
from hjd_al.project import Project
from hjd_al.storage.invitations import Invite

pytestmark = pytest.mark.usefixtures("llm")


@pytest.fixture(autouse=True)
def reported_summaries(monkeypatch):
    """The stored summary at each refresh of the report."""
    summaries = []
    monkeypatch.setattr(Project, "_refresh_report", lambda self: summaries.append(self.store.results.get_summary()))
    return summaries


@pytest.fixture(autouse=True)
def background_polls(monkeypatch):
    """A stack with a function that polls once, while the background thread would run."""
    poll_functions = []

    @contextmanager
    def register_poll_function(runner, context):
        poll_functions.append(partial(runner._poll_and_send, context))
        yield
        poll_functions.pop()

    monkeypatch.setattr(ContinuousRunner, "_poll_in_background", register_poll_function)
    monkeypatch.setattr(evidence_collection, "_ITEMS_PER_STOP_CHECK", 1)
    monkeypatch.setattr(evidence_collection, "_MIN_PROMPTS_BEFORE_STOP", 1)
    return poll_functions


def call_before(monkeypatch, target, method_name, callback):
    method = getattr(target, method_name)
    monkeypatch.setattr(target, method_name, lambda *arguments: (callback(), method(*arguments))[1])


def follow_campaign(project, backend, monkeypatch, poll_count):
    sleep_counts = iter(range(poll_count - 1))
    monkeypatch.setattr(polling.time, "sleep", lambda _: next(sleep_counts))
    with pytest.raises(StopIteration):
        project.round(board=backend, follow=True)


def test_interrupted_explainer_progresses_in_each_update_and_finishes(
    make_project, backend, llm, monkeypatch, background_polls, reported_summaries
):
    project = make_project(36, round__size=4, selector__kind="random")

    def cast_votes_and_poll():
        backend.cast_votes(12)
        background_polls[-1]()

    call_before(monkeypatch, evidence_collection.EvidenceCollector, "collect_outputs", cast_votes_and_poll)
    monkeypatch.setattr(polling.time, "sleep", lambda _: backend.cast_votes(12))
    final_summary = project.round(board=backend, follow=True).status.summary

    generated_counts = [summary.explanations.get("model", 0) for summary in reported_summaries]
    assert [summary.explanations_pending for summary in reported_summaries[:3]] == [True] * 3
    assert generated_counts == sorted(set(generated_counts))
    assert (sum(final_summary.explanations.values()), final_summary.explanations_pending) == (108, False)
    assert len(set(llm.received_prompts)) == len(llm.received_prompts)


def test_stop_checks_do_not_count_as_idle_polls(
    make_project, backend, llm, monkeypatch, background_polls, reported_summaries
):
    project = make_project(20, round__size=20)
    project.store.invites.save_invite(Invite("guest", 10, guest=True))
    project.round(board=backend)
    backend.cast_votes()
    late_votes = [(1, "di", "red")]

    def submit_late_vote_and_poll_twice():
        if late_votes:
            backend.submit_response(*late_votes.pop())
            background_polls[-1]()
            background_polls[-1]()

    call_before(monkeypatch, llm, "write", submit_late_vote_and_poll_twice)
    follow_campaign(project, backend, monkeypatch, poll_count=1)
    assert [summary.explanations_pending for summary in reported_summaries if summary] == [False]


def test_report_shows_new_mjds_after_explainer_failure(make_project, backend, llm, monkeypatch, reported_summaries):
    project = make_project(20, round__size=4)
    project.round(board=backend)
    backend.cast_votes()

    def raise_model_error():
        raise ModelError("down")

    call_before(monkeypatch, llm, "write", raise_model_error)
    follow_campaign(project, backend, monkeypatch, poll_count=1)
    assert [(summary.votes, summary.explanations_pending) for summary in reported_summaries if summary] == [(12, True)]


def test_round_finishes_explanations_of_killed_follow(make_project, backend, llm):
    project = make_project(20, round__size=4)
    project.round(board=backend)
    backend.cast_votes()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(llm, "write", lambda *_: 1 / 0)
        project.round(board=backend, follow=True)
    summary = project.round(board=backend).status.summary
    assert (sum(summary.explanations.values()), summary.explanations_pending) == (12, False)
