"""Guests and adaptive allocation on the private server."""

import re

import pytest

from hjd_al.backends.label_studio.credentials import Credentials
from hjd_al.cli.output.status import format_status
from scripts.simulated_annotators import SimulatedAnnotator
from tests.backends.test_access_control import invite_annotator, submit_all_votes
from tests.backends.test_study import build_study_link
from tests.conftest import add_votes, edit_settings, sample_crowd_votes
from tests.studio_fixtures import make_unique_name

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("llm")]


def test_imported_items_get_guests_and_top_ups(private_studio, make_project, request):
    project = make_project(40, holdout__share=0, judge__model="", explainer__model="", budget__votes=14)
    Credentials.read_file(private_studio[0].folder / "studio").write_file(project.folder / "studio")
    add_votes(project, sample_crowd_votes(40, "a"))
    project.update()
    votes_each = int(re.search(r"invite NAME --guest --votes (\d+)", format_status(project.status()))[1])
    member = invite_annotator(project)
    guest = invite_annotator(project, votes=votes_each, guest=True)
    assert (member.fetch_next_task(), len(submit_all_votes(guest))) == (None, votes_each)
    request.getfixturevalue("fast_update")
    with edit_settings(project, "top_up = 0", 'top_up = "auto" #') as edited_project:
        assert edited_project.round().top_up_votes == 14 - votes_each
        assert len(submit_all_votes(member)) == 14 - votes_each
        status = edited_project.round().status
    assert (status.votes, status.guest_votes, status.budget_left, status.due) == (54, votes_each, 0, "complete")


def test_paid_study_fills_its_last_quota_with_top_ups(make_private_project, fast_update):
    study = {"crowd__places": 2, "crowd__items": 3, "crowd__consent": "Yes?", "crowd__code": "DONE"}
    project = make_private_project(
        9, round__top_up="auto", round__votes=2, round__min_votes=1, budget__votes=6, **study
    )
    for _ in range(2):
        participant = SimulatedAnnotator.from_link(build_study_link(project, make_unique_name("p")))
        assert len(submit_all_votes(participant)) == 3
        status = project.round().status
    assert (status.votes, status.voted_items, status.round, status.due) == (6, 3, 2, "complete")
