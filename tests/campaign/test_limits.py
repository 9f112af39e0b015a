"""An annotator who has reached their vote limit cannot supply an item's missing votes."""

from dataclasses import replace

import pytest

from hjd_al.storage.invitations import Invite
from tests.campaign.test_guests import cast_votes

pytestmark = pytest.mark.usefixtures("llm")


def start_campaign(project, backend, *, has_access_control=True):
    project.round(board=backend)
    project.store.bindings.save_binding(
        replace(project.store.bindings.get_binding(), has_access_control=has_access_control)
    )


@pytest.mark.parametrize(
    ("max_votes", "invite_limit", "has_access_control", "expected_stalled"),
    [(None, 1, True, 2), (3, None, True, 0), (3, 1, True, 2), (1, 2, True, 0), (1, None, True, 2), (1, 1, False, 0)],
)
def test_stall_detection_accounts_for_enforced_vote_limits(
    make_project, backend, max_votes, invite_limit, has_access_control, expected_stalled
):
    project = make_project(3, **({"annotators__max_votes": max_votes} if max_votes else {}))
    for invite in (Invite("ann", 3), Invite("bo", 3), Invite("cy", invite_limit)):
        project.store.invites.save_invite(invite)
    start_campaign(project, backend, has_access_control=has_access_control)
    cast_votes(backend, [1, 2, 3], "ann", "bo")
    cast_votes(backend, [1], "cy")
    assert len(project.round(board=backend).status.stalled) == expected_stalled
    assert project.round(board=backend, close_stalled=True).status.due == (
        "complete" if expected_stalled else "collect"
    )


def test_unanswered_items_stall_until_deleted_vote_restores_quota(make_project, backend):
    project = make_project(3, annotators__max_votes=1)
    start_campaign(project, backend)
    backend.submit_response(2, "ann", None, kind="skip")
    assert len(project.round(board=backend).status.stalled) == 1
    backend.submit_response(1, "ann", "red")
    assert len(project.round(board=backend).status.stalled) == 3
    backend.tasks[1].responses.clear()
    assert len(project.round(board=backend).status.stalled) == 2


def test_top_up_is_not_requested_from_annotator_at_limit(make_project, backend):
    project = make_project(20, round__size=4, round__top_up=0.5, holdout__share=0)
    project.store.invites.save_invite(Invite("di", 1))
    start_campaign(project, backend)
    cast_votes(backend, range(1, 5), "ann", "bo", "cy")
    cast_votes(backend, [1], "di")
    assert project.round(board=backend).top_ups == 0


def test_second_vote_is_not_requested_from_annotator_at_limit(make_project, backend):
    project = make_project(20, round__size=5, round__votes=1, holdout__share=0)
    project.store.invites.save_invite(Invite("bo", 1))
    start_campaign(project, backend)
    cast_votes(backend, range(1, 5), "ann")
    cast_votes(backend, [5], "bo")
    assert project.round(board=backend).status.votes_out == 5
