"""Recovery operations, which also work on a project that cannot be opened in its current state."""

from contextlib import closing
from pathlib import Path

from filelock import FileLock

from hjd_al.campaign import admin
from hjd_al.config.paths import DATABASE_FILE, LOCK_FILE, SETTINGS_FILE, acquire_write_lock, require_project
from hjd_al.errors import InputError
from hjd_al.storage import Store, restore, snapshots


def rename_project_label(directory: Path, old_name: str, new_name: str, question: str | None = None) -> None:
    """Rename a label under the project's write lock. Existing votes refer to the renamed label."""
    require_project(directory)
    with acquire_write_lock(FileLock(directory / LOCK_FILE)), closing(Store.open(directory / DATABASE_FILE)) as store:
        admin.rename_label(directory / SETTINGS_FILE, store, old_name, new_name, question)


def restore_snapshot(directory: Path, snapshot: str) -> Path | None:
    """Restore `snapshot`, given as a name or a path, and return the backup path of the replaced database."""
    require_project(directory)
    snapshot_paths = snapshots.list_snapshots(directory / DATABASE_FILE)
    snapshot_path = next((path for path in snapshot_paths if snapshot in (path.stem, path.name)), Path(snapshot))
    if not snapshot_path.is_file():
        names = ", ".join(path.stem for path in snapshot_paths)
        raise InputError(
            f"There is no snapshot {snapshot!r}. " + (f"Choose from: {names}." if names else "None was taken.")
        )
    with acquire_write_lock(FileLock(directory / LOCK_FILE)):
        return restore.restore_database(snapshot_path, directory / DATABASE_FILE)
