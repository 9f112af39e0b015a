"""Estimate MJDs from a table of items and a table of votes, without a persistent project."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import datasets

from hjd_al.errors import InputError
from hjd_al.importers.items import REPEATED_ITEM_REASON
from hjd_al.importers.tables import Table
from hjd_al.importers.votes.layouts.base import VOTE_COLUMNS
from hjd_al.progress import Progress
from hjd_al.project import Project
from hjd_al.task import normalize_name


def estimate_mjds(
    items: Table,
    votes: Table,
    *,
    task: str | Mapping[str, Any] | None = None,
    labels: Sequence[str] = (),
    question: str = "",
    fields: Sequence[str] = ("text",),
    columns: Mapping[str, str] | None = None,
    annotators: Sequence[str] = (),
    item_columns: Sequence[str] = (),
    label_map: Mapping[str, str] | None = None,
    models: str = "default",
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    plugins: Mapping[str, Any] | None = None,
) -> datasets.Dataset:
    """Return the rows of an export for the items that have votes. Nothing persists, except in HJD_AL_CACHE.

    Pass `labels` and `question`, or else `task`: the name of a preset, or the keys of the [task] table.
    `columns` gives other names for the columns of both tables. Skipped rows raise a warning.
    """
    if bool(task) == bool(labels):
        raise InputError('Pass either task="nli", or labels=[...] and question="...".')
    task_arguments = {"labels": labels, "question": question, "fields": fields}
    task_table = {"preset": task} if isinstance(task, str) else task or task_arguments
    with (
        TemporaryDirectory(prefix="hjd-al-") as directory,
        Project.create(
            directory, task_table, models=models, settings=settings, progress=progress, plugins=plugins
        ) as project,
    ):
        is_same_table = items is votes or (isinstance(items, str | Path) and str(items) == str(votes))
        item_column_map, vote_column_map = _split_column_map(
            columns or {}, project.settings.task.fields, is_same_table=is_same_table
        )
        results = {
            "items": project.add(items, columns=item_column_map),
            "votes": project.add_votes(
                votes, columns=vote_column_map, annotators=annotators, item_columns=item_columns, label_map=label_map
            ),
        }
        for name, import_result in results.items():
            for skipped_records in import_result.left_out:
                if not (is_same_table and skipped_records.reason == REPEATED_ITEM_REASON):
                    warnings.warn(f"In the {name}: {skipped_records}", stacklevel=2)
            for note in import_result.notes:
                warnings.warn(note, stacklevel=2)
        return project.dataset()


def _split_column_map(
    columns: Mapping[str, str], fields: Sequence[str], *, is_same_table: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Split `columns` into the mapping for the item table and the mapping for the vote table."""
    vote_names = {normalize_name(name) for name in ("item_id", *VOTE_COLUMNS)} - set(map(normalize_name, fields))
    item_column_map = {name: column for name, column in columns.items() if normalize_name(name) not in vote_names}
    if not is_same_table:
        return item_column_map, {name: column for name, column in columns.items() if name not in item_column_map}
    shared_column_map = {
        name: column
        for name, column in columns.items()
        if normalize_name(name) in (normalize_name("item_id"), "annotator")
    }
    return item_column_map | shared_column_map, dict(columns)
