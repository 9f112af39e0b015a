"""A paid study's withdrawals, slots and stalls, with stored submissions and a fake backend."""

import csv
from dataclasses import replace

import pytest
from filelock import FileLock

from hjd_al.config.paths import LOCK_FILE
from hjd_al.messages.campaign import describe_blockers, describe_next_command
from hjd_al.progress import Progress
from hjd_al.storage.invitations import Participant
from tests.campaign.test_guests import STUDY_SETTINGS, cast_votes
from tests.conftest import export_vote_counts
from tests.importers.helpers import write_project_file

pytestmark = pytest.mark.usefixtures("llm")
EXPORT_HEADER = "Submission id,Participant id,Status,Started at,Completion code,Age"


def save_submission(project, name, **changes):
    [annotator] = project.store.annotators.find_by_identifier(name)
    participant = Participant(annotator.key, False, True, name, 1, 0, 0, session_id=f"s-{name}", votes=2, skips=0)
    project.store.invites.save_participant(replace(participant, **changes))


def add_platform_export(project, *rows, **options):
    return project.add_annotators(
        write_project_file(project, "export.csv", "\n".join([EXPORT_HEADER, *rows])), **options
    )


def list_excluded_names(project):
    return [annotator.name for annotator in project.store.annotators.list_all() if annotator.excluded]


@pytest.fixture
def project(make_project, backend):
    """A study in which p1, p2 and p3 have finished, with a vote on each of two items. The budget has 3 votes left."""
    project = make_project(2, crowd__places=3, budget__votes=9, estimator__kind="votes", **STUDY_SETTINGS)
    project.round(board=backend)
    cast_votes(backend, [1, 2], "p1", "p2", "p3")
    project.round(board=backend)
    for name in ("p1", "p2", "p3"):
        save_submission(project, name)
    return project


def test_returned_and_revoked_submissions_are_excluded_once_and_replaced_within_budget(project, backend, cli):
    rows = ["s-p1,p1,RETURNED,today,NOCODE,30", "s-p2,p2,APPROVED,today,DONE,CONSENT_REVOKED", "s-p3,p3,REJECTED,,,41"]
    result = add_platform_export(project, *rows, "s-p4,p4,RETURNED,,,")
    assert (result.submissions, result.withdrawn, result.attributes, result.unknown) == (3, 2, ["Age"], ["p4"])
    assert (result.replacements.asked, result.replacements.beyond_budget) == (3, 1)
    assert (list_excluded_names(project), export_vote_counts(project)) == (["p1", "p2"], [{"red": 1}] * 2)
    study = project.round(board=backend).status.study
    assert (sum(backend.get_open_slots().values()), study.withdrawn, study.places_filled) == (3, 2, 1)

    project.exclude("p1", undo=True)
    output = cli("-C", project.folder, "add-annotators", project.folder / "export.csv")
    project.round(board=backend)
    assert ("status of 3 submissions" in output, list_excluded_names(project)) == (True, ["p2"])


@pytest.mark.parametrize("options", [{}, {"only": ["age"], "columns": {"annotator": "Participant id"}}])
def test_status_applies_to_submission_with_its_id(project, options):
    save_submission(project, "p1", number=1, session_id="unstarted", finished=False, votes=0)
    save_submission(project, "p3", session_id="")
    rows = ["unstarted,p1,RETURNED,,,", "other-study,p2,RETURNED,,,", "a,p3,APPROVED,,,41", "b,p3,RETURNED,,,"]
    add_platform_export(project, *rows, **options)
    assert [p.status for p in project.store.invites.list_participants()] == ["", "RETURNED", "", "APPROVED"]
    assert list_excluded_names(project) == []


def test_status_column_without_platform_status_stays_an_attribute(project):
    result = project.add_annotators([{"annotator": "p1", "status": "student"}])
    assert (result.attributes, result.submissions) == (["status"], 0)


def test_pull_excludes_participant_who_withdrew_on_page(project, backend):
    save_submission(project, "p2", withdrawn=True)
    status = project.round(board=backend).status
    assert (list_excluded_names(project), status.votes_out, status.budget_left) == (["p2"], 2, 1)


@pytest.mark.parametrize(("status", "expected"), [("", 1), ("AWAITING REVIEW", 3), ("TIMED-OUT", 1)])
def test_exclusion_and_erasure_free_slot_unless_platform_counts_it(project, status, expected):
    for name in ("p1", "p2"):
        save_submission(project, name, status=status)
    project.exclude("p1")
    project.erase("p2")
    assert project.status().study.places_filled == expected
    assert "s-p2" not in "".join(project.store.db.conn.iterdump())


def test_export_warns_of_unknown_status_and_card_counts_omitted_participants(project, backend, monkeypatch):
    save_submission(project, "p1", finished=False)
    save_submission(project, "p2", withdrawn=True)
    project.round(board=backend)
    project.exclude("p3")
    messages = []
    monkeypatch.setattr(Progress, "say", lambda _, message: messages.append(message))
    project.export(project.folder / "dataset", votes_only=True)
    card = (project.folder / "dataset/README.md").read_text()
    assert "1 participant who did not finish" in messages[0]
    assert "We left out 1 participant who withdrew. We excluded 1 participant for other reasons." in card
    assert "those of 1 participant who did not finish" in card

    add_platform_export(project, "s-p1,p1,TIMED-OUT,,,")
    assert project.status().study.unknown_status == 0


def test_pay_list_has_row_for_each_submission_while_another_command_writes(project):
    save_submission(project, "p1", study_id="pilot", votes=1)
    save_submission(project, "p1", study_id="main", number=1, votes=1, finished=False)
    with FileLock(project.folder / LOCK_FILE):
        assert project.pay_list(project.folder / "pay.csv") == 4
    rows = list(csv.DictReader((project.folder / "pay.csv").read_text().splitlines()))
    assert [(row["id"], row["study_id"], row["votes"], row["finished"]) for row in rows[:2]] == [
        ("p1", "pilot", "1", "True"),
        ("p1", "main", "1", "False"),
    ]


def test_study_stalls_only_when_nobody_works_and_too_few_items_remain(make_project, backend):
    project = make_project(3, crowd__places=9, **STUDY_SETTINGS | {"crowd__items": 3})
    project.round(board=backend)
    cast_votes(backend, [1], "p1")
    project.round(board=backend)
    save_submission(project, "p1", finished=False, active=True)
    assert project.status().stalled == []

    cast_votes(backend, [1], "p2", "p3")
    project.round(board=backend)
    for name in ("p2", "p3"):
        save_submission(project, name, finished=False)
    assert project.status().stalled == []

    save_submission(project, "p1", finished=False)
    status = project.status()
    [blocker] = describe_blockers(status)
    assert (len(status.stalled), "a participant needs 3 items" in blocker) == (2, True)
    assert "Run `hjd-al round`" not in describe_next_command(status)
    assert project.round(board=backend, close_stalled=True).status.due == "complete"
