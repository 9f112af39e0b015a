"""Guests and paid participants are not team members, so they cannot supply an item's missing votes."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hjd_al.backends.label_studio.backend import StudioBackend
from hjd_al.backends.label_studio.policy_client import PolicyClient
from hjd_al.campaign import invitations
from hjd_al.errors import CampaignMissingError
from hjd_al.storage.invitations import Invite, Participant
from hjd_al.storage.ledger import Response
from tests.conftest import add_votes, edit_settings
from tests.fakes import build_answers

pytestmark = pytest.mark.usefixtures("llm")
STUDY_SETTINGS = {"crowd__consent": "Yes?", "crowd__code": "DONE", "crowd__items": 1}


def cast_votes(backend, task_ids, *annotators):
    for task_id in task_ids:
        task = backend.tasks[task_id]
        task.responses.extend(
            Response(f"{task_id} {name}", task.item, name, "vote", build_answers("red"), email=name)
            for name in annotators
        )


def test_top_up_is_not_requested_if_only_guest_is_available(make_project, backend):
    project = make_project(20, round__size=4, round__top_up=0.5, holdout__share=0)
    project.store.invites.save_invite(Invite("guest", 1, guest=True))
    project.round(board=backend)
    cast_votes(backend, range(1, 5), "ann", "bo", "cy")
    cast_votes(backend, [1], "guest")
    report = project.round(board=backend)
    assert (report.top_ups, report.sent, report.status.active_annotators) == (0, 4, 3)


@pytest.mark.parametrize("invite", [Invite("cy", 1, guest=True), Invite("cy", revoked=True)])
def test_stall_detection_ignores_guests_and_revoked_annotators(make_project, backend, invite):
    project = make_project(3)
    project.round(board=backend)
    cast_votes(backend, [1, 2, 3], "ann", "bo")
    cast_votes(backend, [1], "cy")
    project.store.invites.save_invite(invite)
    assert len(project.round(board=backend).status.stalled) == 2
    assert project.round(board=backend, close_stalled=True).status.due == "complete"


@pytest.mark.parametrize(("capacity", "expected_stalled"), [(2, 3), (3, 0)])
def test_items_stall_when_paid_study_is_full(make_project, backend, capacity, expected_stalled):
    project = make_project(3, crowd__places=capacity, **STUDY_SETTINGS)
    project.round(board=backend)
    cast_votes(backend, [1], "p1")
    cast_votes(backend, [2], "p2")
    project.round(board=backend)
    for annotator in project.store.annotators.list_all():
        project.store.invites.save_participant(Participant(annotator.key, False, True, annotator.name, 1, 0, 0))
    assert len(project.status().stalled) == expected_stalled


def test_fetch_reads_participants_before_votes(make_project, monkeypatch):
    """Otherwise a participant who finishes between the reads counts as finished, and `wait` misses their last vote."""
    project = make_project(1)
    call_order = []
    backend = StudioBackend(project.settings, project.store, project.folder)
    backend.client = SimpleNamespace(connection=SimpleNamespace(is_private=True))
    backend.project = SimpleNamespace(
        binding=project.store.bindings.get_or_create(),
        list_tasks=lambda: call_order.append("votes") or [],
        is_config_modified=bool,
    )
    monkeypatch.setattr(PolicyClient, "pull_participants", lambda _: call_order.append("participants"))
    backend.fetch_tasks()
    assert call_order == ["participants", "votes"]


def test_guest_can_be_revoked_after_move_from_private_server(make_project, backend):
    project = make_project(1, budget__votes=13)
    project.store.invites.save_invite(Invite("cy", 10, guest=True))
    project.round(board=backend)
    with edit_settings(project, 'kind = "studio"', 'kind = "files"') as edited_project:
        with pytest.raises(CampaignMissingError):  # the link still works there
            edited_project.invite("cy", revoke=True)
        edited_project.move()
        edited_project.invite("cy", revoke=True)
        assert (edited_project.status().budget_left, edited_project.status().votes_out) == (10, 3)


def test_study_capacity_excludes_slots_used_before_move(make_project):
    project = make_project(1, crowd__places=5, **STUDY_SETTINGS)
    store = project.store

    def get_capacity_after(*finished_names):
        location = store.bindings.get_or_create()
        for name in finished_names:
            key = store.annotators.get_or_create_key(location.campaign_id, name, name)
            store.invites.save_participant(Participant(key, False, True, name, 1, 0, 0))
        server = SimpleNamespace(connection=SimpleNamespace(token="secret"))
        return PolicyClient(server, project.settings, store, location)._build_study_policy().settings.places

    assert get_capacity_after("p1", "p2") == 5  # the server itself subtracts its finished participants
    store.bindings.release_binding("votes")
    assert get_capacity_after("p3") == 3


@pytest.mark.parametrize("file_first", [True, False])
@pytest.mark.parametrize(("server", "expected_annotators"), [("", 1), ("another lab", 2)])
def test_same_name_in_file_and_invite_is_one_annotator(
    make_project, backend, monkeypatch, file_first, server, expected_annotators
):
    project = make_project(2)
    monkeypatch.setattr(invitations, "connect_policy_client", lambda _: Mock(build_personal_link=lambda _: "a link"))
    steps = [lambda: add_votes(project, [("0", "Ann", "red")], server=server), lambda: project.invite("ann")]
    for step in steps if file_first else reversed(steps):
        step()
    project.round(board=backend)
    cast_votes(backend, [1], "ann")
    status = project.round(board=backend).status
    assert (status.votes, status.annotators) == (2, expected_annotators)
    assert add_votes(project, [("0", "Ann", "red")], server=server).new == 0


def test_status_reports_when_only_guest_votes_are_pending(make_project, backend, cli):
    project = make_project(1)
    project.store.invites.save_invite(Invite("guest", 1, guest=True))
    project.round(board=backend)
    assert "--revoke" not in cli("-C", project.folder, "status")
    cast_votes(backend, [1], "ann", "bo", "cy")
    status = project.round(board=backend).status
    assert (status.due, status.votes_out, status.guest_votes_out) == ("collect", 1, 1)
    assert "--revoke" in cli("-C", project.folder, "status")
    cast_votes(backend, [1], "guest")
    assert project.round(board=backend, wait=True).status.due == "complete"


def test_pay_list_needs_no_server_with_files_backend(make_project):
    project = make_project(1, board__kind="files", **STUDY_SETTINGS)
    project.round()
    add_votes(project, [("0", "ann", "red")])
    assert project.pay_list(project.folder / "pay.csv") == 1
