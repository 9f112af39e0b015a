"""Transactions for concurrent writers, as under `round --follow`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlite_utils import Database

from hjd_al.errors import ProjectBusyError


@contextmanager
def open_write_transaction(db: Database) -> Iterator[None]:
    """Open a transaction that acquires the write lock first.

    SQLite fails a write immediately, without waiting, if another connection has written since the transaction's read.
    """
    with db.atomic():
        db.execute("DELETE FROM meta WHERE false")
        yield


IS_SECONDARY_ONLY_VOTE = "(kind = 'vote' AND label IS NULL AND ticks IS NULL)"
IS_MAIN_VOTE = "(kind = 'vote' AND coalesce(label, ticks) IS NOT NULL)"
IS_MAIN_OR_QUESTION_VOTE = f"({IS_MAIN_VOTE} OR kind = 'vote' AND :question IN (SELECT key FROM json_each(further)))"
# Whether a ledger row belongs to its item's latest pass. `reannotate` starts a pass.
IS_CURRENT_PASS = "(ledger.annotation_pass > (SELECT count(*) FROM reannotations WHERE item = ledger.item))"  # noqa: S105
ITEMS_SENT_AS_FILES_QUERY = "SELECT item FROM tasks JOIN campaigns ON marker = campaign WHERE board = 'files'"


def erase_deleted_rows(connection: sqlite3.Connection) -> None:
    """Rewrite the file and truncate its write-ahead log, in both of which deleted rows remain readable."""
    connection.execute("VACUUM")
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        path = connection.execute("PRAGMA database_list").fetchone()[2]
        raise ProjectBusyError(
            f"An erasure is not finished: another program is reading {path}, which keeps the erased data on the disk. "
            "Close that program, and run this command again."
        )
