"""Write the data set to a file or a Hugging Face directory, or build it in memory."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

lazy import datasets
lazy import pyarrow as pa

from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.progress import Progress
from hjd_al.reporting.export.formats import WRITERS, Record, write_parquet
from hjd_al.reporting.export.output_paths import (
    is_directory_path,
    validate_file_format,
    validate_replaceable,
    write_export_directory,
    write_export_file,
)
from hjd_al.reporting.export.rows import iter_export_rows
from hjd_al.reporting.export.schema import ExportOptions
from hjd_al.storage import Store
from hjd_al.storage.results import ResultRepository
from hjd_al.util.hashing import compute_digest, compute_file_digest
lazy from hjd_al.reporting.export.card import render_card

_DIRECTORY_FILES = ("README.md", *(f"{name}.parquet" for name in ("train", "holdout", "pool", "votes")))


def validate_output_path(
    output_path: Path, options: ExportOptions, results: ResultRepository, *, is_team: bool, force: bool
) -> None:
    """Raise `InputError` if `output_path` cannot be written, before any expensive work starts."""
    if not is_directory_path(output_path) or options.single_votes:
        validate_file_format(
            output_path, "; a folder holds the single votes anyway" if options.single_votes else ", or a folder's name"
        )
    elif output_path.is_file():
        raise InputError(f"{output_path} is a file. Name a folder, or a file that ends in {', '.join(WRITERS)}.")
    elif is_team and options.by is not None:
        raise InputError(
            f'With population = "team", --by {options.by} gives each group\'s exact votes. Beside the single votes '
            f"in the folder {output_path}, they would show who is in which group. Name a file, or leave out --by."
        )
    validate_replaceable(
        [output_path / name for name in _DIRECTORY_FILES] if is_directory_path(output_path) else [output_path],
        results,
        force=force,
    )


def write_export(
    output_path: Path, rows: Iterable[Record], options: ExportOptions, settings: Settings, store: Store
) -> int:
    """Write `rows` to `output_path`, and return the number of rows."""
    if not is_directory_path(output_path):
        with write_export_file(output_path, store.results) as temporary_path:
            return WRITERS[output_path.suffix.lower()](temporary_path, rows, options.build_schema(settings))
    with write_export_directory(output_path, _DIRECTORY_FILES, store.results) as temporary_path:
        split_sizes = _write_splits(temporary_path, rows, options, settings)
        _write_votes(temporary_path / "votes.parquet", options, settings, store)
        fingerprint = compute_digest([compute_file_digest(path) for path in sorted(temporary_path.iterdir())])
        (temporary_path / "README.md").write_text(
            render_card(settings, store, split_sizes, options, fingerprint), encoding="utf-8"
        )
    return sum(split_sizes.values())


def build_dataset(rows: Iterable[Record], options: ExportOptions, settings: Settings) -> Any:
    return datasets.Dataset(pa.Table.from_pylist(list(rows), options.build_schema(settings).to_arrow()))


def _write_splits(
    directory: Path, rows: Iterable[Record], options: ExportOptions, settings: Settings
) -> dict[str, int]:
    """Write a Parquet file for each split, and return the row counts.

    The pool may be very large, so it is streamed while the other two splits are buffered.
    """
    schema = options.build_schema(settings)
    buffered_rows: dict[str, list[Record]] = {"train": [], "holdout": []}

    def iter_pool_rows() -> Iterator[Record]:
        for row in rows:
            if row["split"] in buffered_rows:
                buffered_rows[row["split"]].append(row)
            else:
                yield row

    pool = iter_pool_rows()
    first_row = next(pool, None)
    pool_size = (
        {"pool": write_parquet(directory / "pool.parquet", chain([first_row], pool), schema)} if first_row else {}
    )
    return {
        name: write_parquet(directory / f"{name}.parquet", split_rows, schema)
        for name, split_rows in buffered_rows.items()
        if split_rows
    } | pool_size


def _write_votes(path: Path, options: ExportOptions, settings: Settings, store: Store) -> None:
    vote_options = ExportOptions(ids_only=options.ids_only, single_votes=True)
    labels = settings.task.labels
    schema = vote_options.build_schema(settings)
    rows = iter_export_rows(settings, store, vote_options, {}, Progress())
    features = datasets.Features.from_arrow_schema(schema.to_arrow())
    if not settings.questions and len(settings.main_question.subtasks) == 1:  # every vote is one of the labels
        features["label"] = datasets.ClassLabel(names=list(labels))
        rows = (row | {"label": labels.index(row["label"])} for row in rows)
    write_parquet(path, rows, schema, features.arrow_schema)
