"""The backend that writes each round to a CSV file."""

import csv

import pytest

from hjd_al.campaign import recovery
from hjd_al.errors import CampaignMissingError, InputError
from hjd_al.project import Project
from tests.conftest import add_votes, edit_settings, export_vote_counts

pytestmark = pytest.mark.usefixtures("llm")


def read_round_file(project, round_number):
    with (project.folder / f"rounds/round-{round_number:04}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def add_platform_votes(project, rows, annotators="abc"):
    """Add a vote per row and annotator. As on a platform, each vote repeats the columns of its row."""
    project.add_votes(
        [
            row | {"annotator": annotator, "label": project.settings.task.labels[0]}
            for row in rows
            for annotator in annotators
        ]
    )


def test_files_backend_completes_campaign_within_budget(make_project, cli):
    project = make_project(30, board__kind="files", round__size=4, budget__votes=24)
    add_votes(project, [("29", "earlier", "red")])
    assert project.preview_round().sent == 4
    assert not (project.folder / "rounds").exists()
    output = cli("-C", project.folder, "round")
    assert "round-0001.csv" in output
    assert "add-votes" in output
    first_rows = read_round_file(project, 1)
    assert [(list(row), row["votes_wanted"]) for row in first_rows] == [(["item_id", "text", "votes_wanted"], "3")] * 4

    add_platform_votes(project, first_rows, "ab")
    report = project.round()
    assert (report.sent, report.status.budget_left, report.status.votes_out, read_round_file(project, 1)) == (
        0,
        12,
        4,
        first_rows,
    )
    add_platform_votes(project, first_rows)
    add_platform_votes(project, first_rows[:1], "d")  # a surplus vote also uses budget
    assert project.round().sent == 3
    add_platform_votes(project, read_round_file(project, 2))
    status = project.round().status
    assert (status.due, status.votes, status.budget_left, status.up_to_date) == ("complete", 23, 2, True)


def test_round_file_escapes_formulas_and_votes_match_their_items(make_project):
    project = make_project(
        task={"labels": ["A", "B"], "options": True, "fields": ["text"], "question": "?"}, board__kind="files"
    )
    project.add([{"id": "=1", "text": '=SUM(1,\n"2")', "options": ["@x", "y"]}])
    project.round()
    [row] = read_round_file(project, 1)
    assert row == {"item_id": "'=1", "text": '\'=SUM(1,\n"2")', "option_A": "'@x", "option_B": "y", "votes_wanted": "3"}
    add_platform_votes(project, [row])
    assert export_vote_counts(project) == [{"A": 3}]


def test_missing_round_file_is_rewritten_and_existing_one_is_preserved(make_project):
    project = make_project(9, board__kind="files", round__size=2)
    project.round()
    first_rows = read_round_file(project, 1)
    path = project.folder / "rounds/round-0001.csv"
    path.unlink()
    project.store.create_snapshot("sent")
    assert (project.preview_round().sent, path.exists()) == (0, False)
    project.round()
    assert read_round_file(project, 1) == first_rows

    path.write_text("answers typed in")
    recovery.restore_snapshot(project.folder, "round-0001")
    with Project(project.folder) as restored_project:
        restored_project.round()
    assert read_round_file(project, 1) == first_rows
    assert [backup_path.read_text() for backup_path in path.parent.glob("*replaced*")] == ["answers typed in"]


def test_changing_backend_requires_move_and_resends_only_missing_votes(make_project, backend):
    project = make_project(2, budget__votes=6)
    project.round(board=backend)
    backend.cast_votes(4)
    project.round(board=backend)
    with edit_settings(project, 'kind = "studio"', 'kind = "files"') as edited_project:
        with pytest.raises(CampaignMissingError, match="hjd-al move"):
            edited_project.round()
        edited_project.move()
        edited_project.round()
        assert [row["votes_wanted"] for row in read_round_file(edited_project, 1)] == ["2"]
        add_platform_votes(edited_project, read_round_file(edited_project, 1), "xy")
        status = edited_project.round().status
        assert (status.due, status.votes, status.budget_left) == ("complete", 6, 0)
        with pytest.raises(InputError, match="can go on where it is"):
            edited_project.move()


def test_close_stalled_closes_items_answered_by_every_annotator(make_project):
    project = make_project(4, board__kind="files")
    project.round()
    add_platform_votes(project, read_round_file(project, 1), "ab")
    status = project.round().status
    assert (len(status.stalled), status.active_annotators) == (4, 2)
    assert project.round(close_stalled=True).status.due == "complete"


def test_files_backend_items_are_never_overdue(make_project):
    project = make_project(4, board__kind="files")
    project.round()
    with project.store.db.atomic():
        project.store.db.execute("UPDATE rounds SET started_at = '2020-01-01'")
    assert project.status().overdue == []
