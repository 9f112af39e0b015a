"""Skips by erased and excluded annotators, and the budget of items that are reopened."""

from dataclasses import replace

import pytest

from tests.fakes import build_answers

pytestmark = pytest.mark.usefixtures("llm")


@pytest.fixture
def make_campaign(make_project, backend):
    """Create a campaign whose first item is retired by skips, and whose second item has all 3 votes."""

    def create_campaign(budget):
        project = make_project(2, round__size=1, budget__votes=budget, holdout__share=0, estimator__kind="votes")
        project.round(board=backend)
        for name in ("ann", "bo", "cy"):
            backend.submit_response(1, name, None, kind="skip")
        project.round(board=backend)
        backend.cast_votes()
        status = project.round(board=backend).status
        assert (len(status.cannot_judge), status.votes, status.due) == (1, 3, "complete")
        return project

    return create_campaign


def test_erasure_does_not_reopen_a_retired_item(make_campaign, backend):
    project = make_campaign(budget=3)
    project.erase("ann")
    status = project.round(board=backend).status
    assert (len(status.cannot_judge), status.due, backend.get_open_slots()) == (1, "complete", {})
    assert 1 not in {answer.annotator for answer in project.store.ledger.list_answers()}


@pytest.mark.parametrize(("budget", "expected_vote_count"), [(3, 0), (5, 2), (9, 3), (None, 3)])
def test_exclusion_reopens_a_retired_item_within_the_budget(make_campaign, backend, budget, expected_vote_count):
    project = make_campaign(budget)
    project.exclude("ann")
    assert (project.status().cannot_judge, project.status().votes_out) == ([], expected_vote_count)
    project.round(board=backend)
    assert sum(backend.get_open_slots().values()) == expected_vote_count
    project.exclude("ann", undo=True)
    assert (len(project.round(board=backend).status.cannot_judge), backend.get_open_slots()) == (1, {})


def test_repeating_an_exclusion_uses_a_raised_budget(make_campaign, backend):
    project = make_campaign(budget=3)
    project.exclude("ann")
    path = project.folder / "hjd-al.toml"
    before, table = path.read_text().split("[budget]")
    path.write_text(f"{before}[budget]{table.replace('votes = 3', 'votes = 6', 1)}")
    project.exclude("ann")
    project.round(board=backend)
    assert backend.get_open_slots() == {1: 3}


def test_a_skip_changed_to_a_vote_reopens_the_item_within_the_budget(make_campaign, backend):
    project = make_campaign(budget=5)
    responses = backend.tasks[1].responses
    responses[0] = replace(responses[0], kind="vote", answers=build_answers("red"))
    assert (project.round(board=backend).status.votes, backend.get_open_slots()) == (4, {1: 1})
