"""Replacement of excluded and erased votes, and omission of rejected explanations."""

import pytest

from hjd_al.errors import InputError
from hjd_al.storage.invitations import Participant
from hjd_al.task import Explanation
from scripts.cli_helpers import read_jsonl
from tests.conftest import add_votes, edit_settings, export_vote_counts, run_campaign

pytestmark = pytest.mark.usefixtures("llm")


def test_excluded_votes_are_requested_again_once_within_budget(make_project, backend, cli):
    project = make_project(4, budget__votes=15, estimator__kind="votes")
    run_campaign(project, backend)
    project.exclude("person 0")
    assert (project.round(board=backend).status.due, backend.get_open_slots()) == ("complete", {})

    output = cli("-C", project.folder, "exclude", "person 0", "--ask-again")
    assert "3 votes in their place" in output
    assert "1 more" in output
    status = project.round(board=backend).status
    assert (list(backend.get_open_slots().values()), status.budget_left) == ([1, 1, 1], 0)

    with edit_settings(project, "votes = 15", "votes = 99") as edited_project:
        assert [edited_project.exclude("person 0", ask_again=True).asked for _ in range(2)] == [1, 0]
        edited_project.round(board=backend)
        backend.cast_votes()
        assert edited_project.round(board=backend).status.votes == 16
        assert [sum(votes.values()) for votes in export_vote_counts(edited_project)] == [3] * 4
        with pytest.raises(InputError, match="--undo"):
            edited_project.exclude("person 0", undo=True, ask_again=True)


def test_single_vote_export_omits_rejected_imported_explanation(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red", "Made up."), ("0", "bo", "red", "True.")], model_explanations=True)
    project.store.reviews.add_reviews([(1, Explanation("red", "Made up.", "model"))])
    project.store.reviews.record_answers([(1, False, "")])
    project.export(project.folder / "single.jsonl", single_votes=True)
    rows = read_jsonl(project.folder / "single.jsonl")
    assert [(row["label"], row["explanation"], row["source"]) for row in rows] == [
        ("red", None, None),
        ("red", "True.", "model"),
    ]


def test_erase_retains_replacement_requests(make_project, backend):
    project = make_project(4, estimator__kind="votes")
    run_campaign(project, backend)
    project.exclude("person 0", ask_again=True)
    project.erase("person 0")
    assert project.status().votes_out == 4


def test_erased_participant_keeps_submission_without_personal_data(make_project):
    project = make_project(1)
    add_votes(project, [("0", "ann", "red")])
    project.store.invites.save_participant(Participant(1, True, True, "platform id", 12.5, 2, 1))
    project.erase("ann")
    assert project.store.invites.list_participants() == [Participant(1, True, True, "", 0, 0, 0)]
