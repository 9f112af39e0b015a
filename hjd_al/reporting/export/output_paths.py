"""Validate output paths and write to them atomically, never over a file that this project did not write."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hjd_al.errors import InputError
from hjd_al.reporting.export.formats import WRITERS
from hjd_al.storage.results import ResultRepository
from hjd_al.util.atomic import create_temporary_sibling, replace_atomically
from hjd_al.util.hashing import compute_file_digest


def is_directory_path(output_path: Path) -> bool:
    return output_path.is_dir() or not output_path.suffix


def validate_file_format(output_path: Path, hint: str = "") -> None:
    if is_directory_path(output_path) or output_path.suffix.lower() not in WRITERS:
        raise InputError(f"{output_path}: this format cannot be written. Use {', '.join(WRITERS)}{hint}.")


def validate_replaceable(paths: Iterable[Path], results: ResultRepository, *, force: bool) -> None:
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another name.")
        if (
            not force
            and path.is_file()
            and path.stat().st_size
            and not results.has_export_digest(compute_file_digest(path))
        ):
            raise InputError(
                f"{path} exists and is not an export of this project. Choose another name, or pass --force."
            )


@contextmanager
def write_export_file(output_path: Path, results: ResultRepository) -> Iterator[Path]:
    """Yield a temporary path, which replaces `output_path` on success and is recorded as an export."""
    results.record_export_path(output_path)
    with replace_atomically(output_path) as temporary_path:
        yield temporary_path
        results.record_export_digest(compute_file_digest(temporary_path))


@contextmanager
def write_export_directory(output_path: Path, file_names: Iterable[str], results: ResultRepository) -> Iterator[Path]:
    """Yield a temporary directory, whose files are moved to `output_path` on success.

    `file_names` are all the files that an export may contain. Other files in `output_path` are preserved.
    """
    output_path = output_path.resolve()
    export_names = set(file_names)
    is_shared = output_path.is_dir() and (
        output_path == Path.cwd() or any(path.name not in export_names for path in output_path.iterdir())
    )
    results.record_export_path(output_path / output_path.name if is_shared else output_path)
    with _replace_files(output_path, export_names) if is_shared else replace_atomically(output_path) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path
        for file in temporary_path.iterdir():
            results.record_export_digest(compute_file_digest(file))


@contextmanager
def _replace_files(directory: Path, file_names: set[str]) -> Iterator[Path]:
    with create_temporary_sibling(directory / directory.name) as temporary_directory:
        yield (temporary_path := temporary_directory / "draft")
        for name in file_names:  # delete all old files first, so that a crash cannot leave a mix of two exports
            (directory / name).unlink(missing_ok=True)
        for file in sorted(temporary_path.iterdir(), key=lambda file: file.name == "README.md"):
            file.replace(directory / file.name)
