"""A lost database is never treated as a new one, and a restore loses no irrecoverable data."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import count

import pytest

from hjd_al.campaign import recovery
from hjd_al.errors import HjdError
from hjd_al.project import Project
from hjd_al.storage import Store, restore, snapshots
from hjd_al.storage.invitations import Invite
from tests.conftest import add_votes, export_vote_counts, sample_crowd_votes

pytestmark = pytest.mark.usefixtures("llm")


def list_excluded_names(directory):
    with closing(Store.open(directory / "hjd-al.sqlite")) as store:
        return [annotator.name for annotator in store.annotators.list_all() if annotator.excluded]


def test_restore_has_rule_for_every_table():
    with closing(Store.create_temporary()) as store:
        tables = [name for name in store.db.table_names() if "sqlite_" not in name]
        assert sorted(tables) == sorted(restore.PRESERVED_TABLES + restore.MERGED_TABLES + restore.ROLLED_BACK_TABLES)
        for table in restore.PRESERVED_TABLES + restore.MERGED_TABLES:  # or their rows would refer to rolled-back rows
            assert {key.other_table for key in store.db.table(table).foreign_keys} <= set(restore.PRESERVED_TABLES)


def test_restore_from_before_erasure_backs_up_replaced_database(make_project, tmp_path):
    project = make_project(1)
    add_votes(project, [("0", "ann", "blue", "A xylophone."), ("0", "bo", "red")])
    project.update()
    project.store.create_snapshot("backup")
    backup = shutil.copy(project.folder / "snapshots/backup.sqlite", tmp_path)
    project.erase("ann")
    add_votes(project, [("0", "cy", "green")])
    backup_path = recovery.restore_snapshot(project.folder, backup)
    assert export_vote_counts(project) == [{"red": 1}]
    assert not any(b"xylophone" in path.read_bytes() for path in project.folder.rglob("*.sqlite*"))
    recovery.restore_snapshot(project.folder, str(backup_path))
    assert export_vote_counts(project) == [{"red": 1, "green": 1}]


def test_restore_interrupted_at_any_statement_preserves_exclusions(make_project, monkeypatch):
    project = make_project(1)
    connect = sqlite3.connect
    add_votes(project, sample_crowd_votes(1))
    project.exclude("b")
    project.close()

    class InterruptingConnection(sqlite3.Connection):
        def execute(self, *arguments):
            if not next(countdown):
                raise KeyboardInterrupt
            return super().execute(*arguments)

    for statement_limit in count():
        countdown = count(statement_limit, -1)
        backup_path = None
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(
                sqlite3, "connect", lambda *args, **options: connect(*args, factory=InterruptingConnection, **options)
            )
            backup_path = recovery.restore_snapshot(project.folder, "import-0001")
        assert list_excluded_names(project.folder) == ["b"]
        if backup_path:
            break
    assert statement_limit > 20


def test_restore_preserves_later_paid_replies(make_project, llm):
    project = make_project(3, plugins={"paid": llm}, explainer__model="plugin:paid", judge__model="plugin:paid")
    add_votes(project, sample_crowd_votes(3))
    project.update()
    spend = project.status().spend
    recovery.restore_snapshot(project.folder, "import-0001")
    assert (project.status().up_to_date, project.status().spend, project.forecast()) == (False, spend, [])


@pytest.mark.parametrize("content", [b"", "no tables"])
def test_empty_database_is_rejected_and_restore_recovers_imports(make_project, content):
    project = make_project(2)
    add_votes(project, [("0", "ann", "red")])
    project.exclude("ann")
    add_votes(project, [("1", "bo", "blue")])
    project.close()
    (database := project.folder / "hjd-al.sqlite").write_bytes(b"")
    if content:
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    with pytest.raises(HjdError, match=r"is empty\. Bring it back with `hjd-al restore import-0002`"):
        Project(project.folder)
    recovery.restore_snapshot(project.folder, "import-0001")
    assert list_excluded_names(project.folder) == ["ann"]  # from the newest snapshot
    recovery.restore_snapshot(project.folder, "import-0002")
    with Project(project.folder) as restored:
        assert export_vote_counts(restored) == [{"blue": 1}]


def test_empty_database_without_snapshot_is_rejected(make_project):
    project = make_project(2)
    project.close()
    (project.folder / "hjd-al.sqlite").write_bytes(b"")
    with pytest.raises(HjdError, match="is empty, and there is no snapshot"):
        Project(project.folder)


def test_import_snapshots_are_rotated(make_project):
    project = make_project(1)
    for annotator in "abcdefg":
        add_votes(project, [("0", annotator, "red")])
    expected = [f"{prefix}import-000{n}" for n in range(3, 8) for prefix in ("before-", "")]
    assert [path.stem for path in snapshots.list_snapshots(project.store.path)] == expected


def test_restore_from_other_project_uses_its_annotators(make_project):
    project = make_project(1)
    other_project = make_project(1)
    add_votes(project, [("0", "ann", "red")])
    add_votes(other_project, [("0", "bo", "blue")])
    recovery.restore_snapshot(project.folder, str(other_project.store.path))
    assert [annotator.name for annotator in project.store.annotators.list_all()] == ["bo"]


def test_restore_preserves_move_to_file_backend(make_project):
    project = make_project(1)
    project.store.bindings.get_or_create()
    project.store.create_snapshot("early")
    project.store.bindings.release_binding("votes")
    new_binding = project.store.bindings.get_or_create(backend_kind="files")
    recovery.restore_snapshot(project.folder, "early")
    assert project.store.bindings.get_binding() == new_binding


@pytest.mark.parametrize("resets_timestamps", [False, True])
def test_restore_recovers_manual_changes_after_database_loss(make_project, resets_timestamps):
    project = make_project(2)
    add_votes(project, [(item, name, "red") for item in "01" for name in ("ann", "bo", "cy")])
    project.exclude("cy")
    project.exclude("ann")
    project.exclude("cy", undo=True)
    project.add_annotators([{"annotator": "bo", "age": "old"}])
    project.withdraw("1")
    project.close()
    project.store.path.unlink()
    if resets_timestamps:  # as a copy of the directory does
        for index, path in enumerate(snapshots.list_snapshots(project.store.path)):
            os.utime(path, (1000 - index, 1000 - index))
    recovery.restore_snapshot(project.folder, "import-0001")
    with Project(project.folder) as restored:
        assert export_vote_counts(restored) == [{"red": 2}] * 2
        assert (list_excluded_names(project.folder), restored.store.attributes.get_all()) == (
            ["ann"],
            {2: {"age": "old"}},
        )
    recovery.restore_snapshot(project.folder, "latest-change")
    with Project(project.folder) as restored:
        assert export_vote_counts(restored) == [{"red": 2}]


def test_restore_preserves_revocation_after_database_loss(make_project):
    project = make_project(1, board__kind="files")
    project.store.invites.save_invite(Invite("ann"))
    project.round()
    project.invite("ann", revoke=True)
    project.close()
    project.store.path.unlink()
    recovery.restore_snapshot(project.folder, "round-0001")
    with Project(project.folder) as restored:
        assert restored.store.invites.get_all()["ann"].revoked


def test_restore_undoes_first_import(make_project):
    project = make_project(2)
    add_votes(project, [("0", "ann", "blue")])
    recovery.restore_snapshot(project.folder, "before-import-0001")
    assert (project.status().votes, project.status().pool) == (0, 2)
    add_votes(project, [("0", "ann", "red")])
    assert export_vote_counts(project) == [{"red": 1}]
