"""Write a file or directory atomically."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

TEMPORARY_PREFIX = ".hjd-al-"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or directory, which replaces `path` on exit.

    A file is replaced in one step. A directory is at every moment the old one, the new one or absent.
    """
    with create_temporary_sibling(path) as temporary_directory:
        yield (temporary_path := temporary_directory / f"draft{path.suffix}")
        if temporary_path.is_dir() and path.exists():
            path.rename(temporary_directory / "old")
        temporary_path.replace(path)


def write_text_atomically(path: Path, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def create_temporary_sibling(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory next to `path`, so that a rename from it stays on one file system.

    It is deleted on exit, unless the process is killed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=_get_temporary_prefix(path)) as name:
        yield Path(name)


def delete_temporary_siblings(path: Path) -> None:
    """Delete the temporary directories of killed writes to `path`. No other write may be in progress."""
    for temporary_directory in path.parent.glob(f"{glob.escape(_get_temporary_prefix(path))}*"):
        shutil.rmtree(temporary_directory)


def _get_temporary_prefix(path: Path) -> str:
    return f"{TEMPORARY_PREFIX}{path.name[:40]}-"  # truncated, because file name length is limited
