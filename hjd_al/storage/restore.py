"""Restore a snapshot, and carry over the data that must not be rolled back."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from hjd_al.errors import HjdError, InputError
from hjd_al.storage import Store, snapshots

# Each table is in one of these lists, and a test fails for a new table until it is.
# Annotators' identities, invites and erasures: these keep their state from just before the restore.
PRESERVED_TABLES = ("annotators", "accounts", "attributes", "invites", "participants")
# Paid replies and export records: these get the newer rows in addition to the snapshot's.
MERGED_TABLES = ("replies", "exports", "export_targets")
# The campaign's history. A pull recovers what the backend holds of it; `campaigns` keeps the current backend.
ROLLED_BACK_TABLES = (
    *("meta", "labels", "items", "copies", "clusters", "mirrors", "withdrawals", "offers", "ledger", "reviews"),
    *("rounds", "selections", "amendments", "draws", "campaigns", "tasks", "estimates", "updates", "reannotations"),
    *("score_sets", "scores", "model_comparisons"),
)


def restore_database(snapshot: Path, database: Path) -> Path | None:
    """Replace `database` with `snapshot`, and return the path of a backup of the replaced database.

    The restored database is assembled separately and then installed atomically, so a crash loses nothing.
    """
    if not snapshots.is_valid_database(snapshot):
        raise InputError(f"{snapshot} is not a whole hjd-al database. Choose another snapshot.")
    with closing(Store.create_temporary(snapshot)) as restored:
        # If the database is lost, the newest snapshot has the most recent state.
        for path in [database, *reversed(snapshots.list_snapshots(database))]:
            with suppress(sqlite3.DatabaseError, HjdError), closing(Store.create_temporary(path)) as newer:
                _merge_newer_data(newer, restored)
                break
        with restored.db.atomic():
            restored.allocation.start_recovery()
        backup_path = snapshots.create_backup(database, f"before-restore-{time.time_ns() // 10**6}")
        snapshots.overwrite_database(restored.db.conn, database)
    return backup_path


def _merge_newer_data(newer: Store, restored: Store) -> None:
    if not _is_descendant(newer, restored):
        return
    newly_erased = newer.annotators.get_erased_keys() - restored.annotators.get_erased_keys()
    needs_erasure = bool(newly_erased) or restored.is_erasing
    with restored.db.atomic():
        restored.db.execute("PRAGMA defer_foreign_keys = ON")
        if needs_erasure:
            restored.start_erasure(*(newly_erased & {annotator.key for annotator in restored.annotators.list_all()}))
            restored.db.execute("DELETE FROM replies")  # the newer database has the replies that the erasure retained
        for table in PRESERVED_TABLES:
            restored.db.execute(f"DELETE FROM {table}")
        for table in PRESERVED_TABLES + MERGED_TABLES:
            rows = newer.db.execute(f"SELECT * FROM {table}")
            placeholders = ", ".join("?" * len(rows.description))
            restored.db.conn.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({placeholders})", rows)
        _copy_bindings(newer, restored)
        restored.guidelines.copy_history(newer.guidelines)
        if newer.replies.has_judged_unvoted_items():
            restored.replies.mark_unvoted_items_judged()
    if needs_erasure:
        restored.finish_erasure()
    if newer.is_erasing:  # the next command finishes it
        restored.start_erasure()


def _is_descendant(newer: Store, restored: Store) -> bool:
    """Return whether `newer` has each annotator of `restored` under the same key, unlike another project."""
    query = "SELECT key, server, id FROM annotators"
    erased_keys = newer.annotators.get_erased_keys()
    annotator_rows = {row for row in restored.db.execute(query) if row[0] not in erased_keys}
    return annotator_rows <= set(newer.db.execute(query))


def _copy_bindings(newer: Store, restored: Store) -> None:
    for purpose in ("votes", "review"):
        binding = newer.bindings.get_binding(purpose)
        if binding and (binding.project_id is not None or binding.backend_kind != "studio"):
            restored.bindings.release_binding(purpose)
            restored.bindings.save_binding(binding)
    restored.db.conn.executemany(
        "INSERT OR IGNORE INTO campaigns (marker, url, purpose) VALUES (?, ?, 'left')",
        newer.db.execute("SELECT marker, url FROM campaigns WHERE project_id IS NOT NULL"),
    )
