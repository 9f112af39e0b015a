"""Split a cell with several annotators' answers: parallel lists, {annotator: label}, or a list of objects."""

import re
from typing import Any, NamedTuple

from hjd_al.errors import InputError
from hjd_al.importers.nested import parse_container
from hjd_al.importers.tables.columns import format_cell
from hjd_al.importers.votes.labels import LabelParser

_LIST_SYNTAX = re.compile(r"[,;|\[]")
_ANNOTATOR_KEYS, _VALUE_KEYS = ("annotator", "user_id"), ("label", "value")  # the second of each is Argilla's


class ListEntry(NamedTuple):
    annotator: Any
    value: Any
    attributes: dict[str, Any]  # all keys of the vote's object, if it has one


def is_single_name(annotator_cell: Any) -> bool:
    """Return whether the cell certainly names one annotator. This fast check is false for "Doe, Jane"."""
    if isinstance(annotator_cell, str):
        return bool(annotator_cell) and not _LIST_SYNTAX.search(annotator_cell)
    return isinstance(annotator_cell, int | float | dict)


def find_annotators(annotator_cell: Any, answer_cell: Any, parser: LabelParser, location: str) -> list[Any] | None:
    """Return the annotators whose answers `answer_cell` holds, or None if the row is a single annotator's."""
    annotators = parse_container(annotator_cell)
    answers = parse_container(answer_cell)
    if isinstance(annotators, list):
        return annotators
    if not (joined_names := format_cell(annotator_cell).strip()):
        if isinstance(answers, dict) and answers and all(parser.is_label(format_cell(key)) for key in answers):
            raise InputError(
                f"{location} has an object whose keys are labels, so it could hold counts by label or votes by "
                "annotator. For votes, list the annotators in a column and pass --map annotator=COLUMN."
            )
        return [] if isinstance(answers, dict) or _is_object_list(answers) else None
    if not (separator := next((delimiter for delimiter in ",;|" if delimiter in joined_names), None)):
        return None
    names = [name.strip() for name in joined_names.split(separator)]
    if isinstance(answers, dict):
        return names if set(names) & {format_cell(key).strip() for key in answers} else None
    if isinstance(answers, list):
        is_parallel = len(answers) == len(names) and not parser.is_multilabel
        return names if is_parallel or any(isinstance(answer, list) for answer in answers) else None
    if separator not in (cell_text := format_cell(answers)) or parser.is_label(cell_text) or parser.task.options:
        return None
    if parser.is_multilabel and cell_text.count(separator) + 1 == len(names):
        raise InputError(
            f"{location} has the annotator {joined_names[:60]!r} and the label {cell_text[:60]!r}, which could be one "
            f"person's labels or {len(names)} people's votes. Write the labels as a JSON list, and the annotators "
            "too if there are several."
        )
    return None if parser.is_multilabel else names


def split_by_annotator(cell: Any, annotators: list[Any], column: str, location: str) -> list[ListEntry]:
    """Return an entry for each annotator in `cell`. A list must be parallel to `annotators`."""
    values = parse_container(cell)
    if isinstance(values, dict):
        return [ListEntry(name, value, {}) for name, value in values.items()]
    if _is_object_list(values) and not annotators:
        return [
            ListEntry(_get_first_value(vote, _ANNOTATOR_KEYS), _get_first_value(vote, _VALUE_KEYS), vote)
            for vote in values
        ]
    if not isinstance(values, list):
        cell_text = format_cell(values).strip()
        splits = (
            cell_text.split(delimiter) for delimiter in ",;|" if cell_text.count(delimiter) + 1 == len(annotators)
        )
        values = next(splits, cell_text.split(",")) if cell_text else []
    if values and len(values) != len(annotators):
        raise InputError(
            f"{location} lists {len(annotators)} annotators, but the list in {column!r} has length {len(values)}. "
            "Give one entry for each annotator, in the same order."
        )
    return [ListEntry(name, value, {}) for name, value in zip(annotators, values, strict=False)]


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(entry, dict) for entry in value)


def _get_first_value(vote: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((vote[key] for key in keys if key in vote), None)
