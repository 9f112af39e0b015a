"""Imported votes that answer only a secondary question leave the main question to be asked."""

import pytest

from hjd_al.storage.invitations import Invite
from tests.campaign.test_guests import cast_votes
from tests.conftest import export_rows_by_id, run_campaign
from tests.fakes import make_color_text

pytestmark = pytest.mark.usefixtures("llm")
SIZE_QUESTION = {"size": {"question": "How big?", "labels": ["small", "big"]}}
FAST_SETTINGS = {"questions": SIZE_QUESTION, "estimator__kind": "votes"}


def add_size_votes(project, item_ids, annotators="xy", **options):
    rows = [
        {"item_id": n, "annotator": annotator, "size": "big" if n % 3 else "small"}
        for n in item_ids
        for annotator in annotators
    ]
    return project.add_votes(rows, **options)


@pytest.mark.parametrize("hold_out", [False, True])
def test_items_with_secondary_votes_get_all_main_votes(make_project, backend, hold_out):
    project = make_project(8, holdout__share=0.5, **FAST_SETTINGS)
    assert (
        any("not held out" in note for note in add_size_votes(project, range(8), hold_out=hold_out).notes) == hold_out
    )
    assert project.status().pool == 8
    run_campaign(project, backend)
    rows = export_rows_by_id(project).values()
    assert [(sum(r["votes"].values()), sum(r["questions"]["size"]["votes"].values())) for r in rows] == [(3, 2)] * 8


def test_secondary_voter_can_answer_main_question(make_project, backend):
    project = make_project(1, round__votes=2, **FAST_SETTINGS)
    project.store.invites.save_invite(Invite("x"))
    add_size_votes(project, [0], "x")
    project.round(board=backend)
    cast_votes(backend, [1], "ann", "x")
    assert project.round(board=backend).status.annotators == 2
    assert export_rows_by_id(project)["0"]["votes"]["red"] == 2


def test_secondary_votes_do_not_affect_stall_detection(make_project, backend):
    project = make_project(2, round__votes=1, **FAST_SETTINGS)
    project.store.invites.save_invite(Invite("x"))
    add_size_votes(project, range(2), "x")
    project.round(board=backend)
    cast_votes(backend, [1], "x")
    assert project.round(board=backend).status.stalled == []

    project = make_project(1, board__kind="files", round__votes=2, **FAST_SETTINGS)
    add_size_votes(project, [0])
    project.round()
    project.add_votes([{"item_id": 0, "annotator": "ann", "label": "red"}])
    assert project.status().stalled == ["0"]


def test_secondary_votes_use_no_budget_and_are_not_replaced(make_project):
    project = make_project(2, board__kind="files", budget__votes=10, **FAST_SETTINGS)
    add_size_votes(project, range(2))
    project.round()
    project.exclude("x", ask_again=True)
    project.erase("y")
    assert (project.status().votes_out, project.status().budget_left) == (6, 4)


def test_item_groups_with_secondary_votes_can_be_held_out(make_project, backend):
    project = make_project(holdout__share=0.25, **FAST_SETTINGS)
    project.add([{"id": n, "text": make_color_text(n), "group": n // 2} for n in range(40)])
    add_size_votes(project, range(40))
    assert project.round(board=backend).held_out >= 8


def test_secondary_votes_do_not_hold_out_duplicate_of_pool_text(make_project):
    project = make_project(8, holdout__share=0.5, **FAST_SETTINGS)
    project.add([{"id": 8 + n, "text": make_color_text(n)} for n in range(8)])
    add_size_votes(project, range(8, 16), hold_out=True)
    assert project.status().pool == 8


def test_plan_for_secondary_question_omits_voted_items_from_pool(make_project):
    project = make_project(40, **FAST_SETTINGS)
    add_size_votes(project, range(30))
    assert (project.plan(60).pool, project.plan(60, question="size").pool) == (40, 10)


def test_later_selection_does_not_change_secondary_shares(make_project, backend):
    project = make_project(60, round__size=20, **FAST_SETTINGS)
    add_size_votes(project, range(60))
    before = project.shares(question="size")
    project.round(board=backend)
    assert len(backend.posted_keys) == 20
    after = project.shares(question="size")
    assert (after.from_votes_alone, after.sampled_items) == (before.from_votes_alone, 60)
