"""Adaptive allocation keeps to the budget after a move, and after the budget is lowered."""

from dataclasses import replace

import pytest

from hjd_al.campaign.sync import pull_responses
from tests.allocation.test_campaigns import AUTO, TeamBackend, run_until_complete
from tests.conftest import edit_settings

pytestmark = pytest.mark.usefixtures("fast_update")


class NamedTeamBackend(TeamBackend):
    """Its annotators have addresses, so they are the same people on every server."""

    def submit_response(self, task_id, annotator, *arguments, **options):
        super().submit_response(task_id, annotator, *arguments, **options)
        responses = self.tasks[task_id].responses
        responses[-1] = replace(responses[-1], email=annotator)

    def count_responses(self):
        return sum(len(task.responses) for task in self.tasks.values())


def test_repeated_votes_on_top_ups_after_a_move_stay_within_the_budget(make_project):
    project = make_project(20, budget__votes=60, holdout__share=0, **AUTO)
    old_server, new_server = NamedTeamBackend(5), NamedTeamBackend(5)
    project.round(board=old_server)
    old_server.cast_votes()
    pull_responses(project.settings, project.store, old_server.fetch_tasks())
    project.store.bindings.release_binding("votes")
    status = run_until_complete(project, new_server)
    assert status.votes < old_server.count_responses() + new_server.count_responses() == 60


def test_lowered_budget_cancels_open_top_ups(make_project):
    project = make_project(20, budget__votes=60, holdout__share=0, **AUTO)
    backend = TeamBackend(5)
    project.round(board=backend)
    backend.cast_votes()
    status = project.round(board=backend).status
    assert status.votes_out > 2
    with edit_settings(project, "votes = 60", f"votes = {status.votes + 2}") as edited_project:
        assert run_until_complete(edited_project, backend).votes == status.votes + 2
