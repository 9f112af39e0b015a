"""Read-only commands change nothing and need no write permission."""

import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

import pytest

from hjd_al.errors import HjdError
from hjd_al.project import Project
from scripts.cli_helpers import read_jsonl
from tests.conftest import add_votes, edit_settings, export_rows_by_id, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("llm")
NOBODY_UID = 65534


def dump_database(project):
    with closing(sqlite3.connect(project.folder / "hjd-al.sqlite")) as db:
        return list(db.iterdump())


@pytest.mark.parametrize("labels", ['"navy"]', '"blue", "other"]'])
def test_read_commands_write_nothing_after_label_edit(make_project, labels):
    project = make_project(3)
    add_votes(project, [("0", "ann", "red"), ("1", "ann", "green")])
    project.update()
    expected_dump = dump_database(project)
    with edit_settings(project, '"blue"]', labels) as edited:
        assert not edited.status().up_to_date
        edited.annotators(), edited.report(), edited.forecast()
        assert dump_database(project) == expected_dump
        assert list(export_rows_by_id(edited)["0"]["mjd"]) == list(edited.settings.task.labels)


@contextmanager
def create_read_only_copy(directory):
    """Yield a read-only copy of `directory` and a writable directory. Root privileges are dropped meanwhile."""
    with TemporaryDirectory() as name:
        (writable_directory := Path(name)).chmod(0o777)
        copy_directory = copytree(directory, writable_directory / "project")
        is_root = os.getuid() == 0
        for path in [*copy_directory.rglob("*"), copy_directory]:
            path.chmod(0o555)
        try:
            if is_root:
                os.setresuid(NOBODY_UID, NOBODY_UID, 0)
            yield copy_directory, writable_directory
        finally:
            if is_root:
                os.setresuid(0, 0, 0)


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "with a write-ahead log"])
def test_read_only_project_supports_status_and_export(make_project, is_open):
    project = make_project(4)
    add_votes(project, sample_crowd_votes(3))
    rows = list(export_rows_by_id(project, everything=True).values())
    status = project.status()
    if not is_open:
        project.close()
    with (
        create_read_only_copy(project.folder) as (directory, writable_directory),
        Project(directory) as read_only_project,
    ):
        assert read_only_project.status() == status
        read_only_project.export(writable_directory / "rows.jsonl", everything=True)
        assert read_jsonl(writable_directory / "rows.jsonl") == rows
        with pytest.raises(HjdError, match="is read-only"):
            read_only_project.exclude("a")


@pytest.mark.parametrize("is_paid", [False, True])
def test_read_only_export_updates_unless_paid_replies_would_be_lost(make_project, llm, is_paid):
    project = make_project(3, judge__model="plugin:paid") if is_paid else make_project(3)
    add_votes(project, sample_crowd_votes(3))
    add_votes(control_project := make_project(3), sample_crowd_votes(3))
    rows = list(
        export_rows_by_id(control_project).values()
    )  # also imports modules that the unprivileged user may not read
    project.close()
    with (
        create_read_only_copy(project.folder) as (directory, writable_directory),
        Project(directory, plugins={"paid": llm}) as read_only_project,
    ):
        assert read_only_project.export(writable_directory / "votes.jsonl", votes_only=True) == 3
        if is_paid:
            with pytest.raises(HjdError, match="is read-only"):
                read_only_project.export(writable_directory / "rows.jsonl")
        else:
            read_only_project.export(writable_directory / "rows.jsonl")
            assert read_jsonl(writable_directory / "rows.jsonl") == rows
