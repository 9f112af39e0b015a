"""The file names in a project directory, and the project's write lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy from filelock import FileLock, Timeout

from hjd_al.errors import HjdError, ProjectBusyError

SETTINGS_FILE = "hjd-al.toml"
DATABASE_FILE = "hjd-al.sqlite"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"
ROUNDS_DIRECTORY = "rounds"
PREDICTOR_DIRECTORY = "predictor"
STUDIO_DIRECTORY = "studio"
GITIGNORE_ENTRIES = (
    "# Annotators' accounts and addresses, and what can be computed again.\n"
    "/hjd-al.sqlite*\n/studio/\n/snapshots/\n/cache/\n/predictor/\n/.*lock\n/.hjd-al-*\n"
)


def require_project(directory: Path) -> None:
    if not (directory / SETTINGS_FILE).is_file():
        raise HjdError(
            f"{directory.resolve()} is not a project: it has no {SETTINGS_FILE}. "
            "Go to the project's folder, pass -C DIR, or make one with `hjd-al init`."
        )


@contextmanager
def acquire_write_lock(lock: FileLock) -> Iterator[None]:
    """Hold `lock` for the duration of the block. Raise `ProjectBusyError` immediately if it is already held."""
    try:
        acquired_lock = lock.acquire(blocking=False)
    except Timeout:
        raise ProjectBusyError("Another hjd-al command is changing this project. Wait until it ends.") from None
    with acquired_lock:
        yield
