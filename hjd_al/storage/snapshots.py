"""Copies of the database, taken before rounds, migrations and imports, and after imports and manual changes."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from hjd_al.util.atomic import TEMPORARY_PREFIX, delete_temporary_siblings, replace_atomically

SNAPSHOT_DIRECTORY = "snapshots"
_ROTATED_SERIES = ("round", "import", "before-import")
_MAX_PER_SERIES = 5
_USER_VERSION_OFFSET = 60  # in the header of a SQLite file


def create_snapshot(connection: sqlite3.Connection, database: Path, name: str) -> Path:
    """Write a snapshot atomically, replacing any with the same `name`, and return its path."""
    assert not connection.in_transaction, "backup() would wait forever for the commit"
    delete_temporary_siblings(snapshot := database.parent / SNAPSHOT_DIRECTORY / f"{name}.sqlite")
    sequence_number = max(map(_read_sequence_number, list_snapshots(database)), default=0) + 1
    with replace_atomically(snapshot) as temporary_path, closing(sqlite3.connect(temporary_path)) as target:
        connection.backup(target)
        target.execute(f"PRAGMA user_version = {sequence_number}")
        target.execute("PRAGMA journal_mode = DELETE")  # a single file, which reading does not modify
    for series in _ROTATED_SERIES:
        for old_path in list_snapshots(database, f"{series}-*")[:-_MAX_PER_SERIES]:
            old_path.unlink()
    return snapshot


def list_snapshots(database: Path, pattern: str = "*") -> list[Path]:
    """Return the snapshots that match `pattern`, oldest first.

    The sequence number takes precedence, because copying a project resets modification times.
    """
    paths = (database.parent / SNAPSHOT_DIRECTORY).glob(f"{pattern}.sqlite")
    return sorted(paths, key=lambda path: (_read_sequence_number(path), path.stat().st_mtime_ns, path.name))


def _read_sequence_number(path: Path) -> int:
    """Return the `user_version` of a snapshot, or 0 if it has none or is not a SQLite file."""
    with path.open("rb") as file:
        header = file.read(_USER_VERSION_OFFSET + 4)
    return int.from_bytes(header[_USER_VERSION_OFFSET:]) if header.startswith(b"SQLite format 3") else 0


def find_next_snapshot_name(database: Path, series: str) -> str:
    suffixes = [path.stem.removeprefix(f"{series}-") for path in list_snapshots(database, f"{series}-*")]
    return f"{series}-{max(map(int, filter(str.isdecimal, suffixes)), default=0) + 1:04}"


def delete_all(database: Path) -> None:
    """Delete all snapshots, including partial ones and the damaged databases that a restore moved here."""
    directory = database.parent / SNAPSHOT_DIRECTORY
    for temporary_path in directory.glob(f"{TEMPORARY_PREFIX}*"):
        shutil.rmtree(temporary_path)
    for pattern in ("*.sqlite*", "*.damaged*", "unfinished*"):
        for old_path in directory.glob(pattern):
            old_path.unlink()


def is_writable(database: Path) -> bool:
    return os.access(database.parent, os.W_OK) and (not database.exists() or os.access(database, os.W_OK))


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Open `path` read-only.

    In a read-only directory, SQLite cannot create a write-ahead log, so a file without one is opened as immutable.
    """
    is_immutable = not is_writable(path) and not Path(f"{path}-wal").exists()
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable={is_immutable:d}", uri=True)


def is_valid_database(path: Path) -> bool:
    with suppress(sqlite3.DatabaseError), closing(connect_read_only(path)) as connection:
        connection.execute("SELECT * FROM meta").fetchall()
        return bool(connection.execute("PRAGMA quick_check").fetchone()[0] == "ok")
    return False


def create_backup(database: Path, name: str) -> Path | None:
    """Save the current database as a snapshot, and return its path.

    An unreadable database is moved to the snapshot directory instead, so that its path can be reused.
    """
    if database.exists() and database.stat().st_size:
        try:
            with closing(sqlite3.connect(database)) as connection:
                return create_snapshot(connection, database, name)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise
    damaged_path = database.parent / SNAPSHOT_DIRECTORY / f"{name}.damaged"
    damaged_path.parent.mkdir(exist_ok=True)
    for suffix in ("-wal", "-shm", ""):
        if (path := Path(f"{database}{suffix}")).exists():
            path.replace(f"{damaged_path}{suffix}")
    return damaged_path if damaged_path.exists() else None


def overwrite_database(source: sqlite3.Connection, database: Path) -> None:
    """Copy `source` over `database` in one transaction, so that a crash leaves either the old or the new one."""
    with closing(sqlite3.connect(database, timeout=30)) as target:
        source.backup(target)
        target.execute("PRAGMA journal_mode = WAL")
