"""Parse lists and objects inside a cell, and resolve dotted paths into them."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hjd_al.errors import InputError
from hjd_al.importers.tables import Table, read_table
from hjd_al.importers.tables.columns import ColumnSpec, Row, format_cell
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.task import normalize_name
from hjd_al.util.text import replace_surrogates

# A string or a bare value, and any whitespace that separates it from the next one in place of a comma.
_TOKEN = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[\w.+-]++|\])(\s*+(?=['"\w+\[-]))?""", re.DOTALL)
_ABSENT = object()


def parse_container(cell: Any) -> Any:
    """Return the list or dictionary in `cell`, or `cell` itself if it has none.

    A string may be JSON, a Python literal as pandas writes it, or a NumPy array as `datasets` writes it.
    """
    if isinstance(cell, str):
        if cell.lstrip()[:1] not in ("[", "{", "("):
            return cell
        parsed = _parse_literal(cell.strip())
        cell = parsed if isinstance(parsed, list | dict | tuple | set) else cell
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple | set) else cell


def _parse_literal(source: str) -> Any:
    with suppress(ValueError):
        return json.loads(source)
    # Without the commas, Python would concatenate the strings in ['a' 'b'].
    with_commas = _TOKEN.sub(
        lambda match: match[1] if match[2] is None else f"{match[1]},", source.replace("\xa0", " ")
    )
    with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(with_commas)
    return None


def read_nested_table(
    source: Table, columns: ColumnSpec, import_log: ImportLog, split: str | None = None, config: str | None = None
) -> Iterator[Row]:
    """Read rows as `read_table` does, but allow a mapped column to be a path such as `text.context`."""
    paths = {name: column for name, column in columns.mandatory_columns.items() if "." in column and column != name}
    if not paths:
        return read_table(source, columns, import_log, split, config)
    columns = replace(columns, paths=paths)
    return _resolve_paths(read_table(source, columns, import_log, split, config), columns)


def _resolve_paths(rows: Iterable[Row], columns: ColumnSpec) -> Iterator[Row]:
    """Yield `rows` with each path replaced by its value. Raise `InputError` if a path is absent from all rows."""
    unresolved: dict[str, Any] = {}
    resolved: set[str] = set()
    for location, cells in rows:
        for key, (name, path) in columns.parent_keys.items():
            if key in cells:
                parent = cells.pop(key)
                value = _select_path(parent, path)
                cells[name] = (
                    None if value is _ABSENT else replace_surrogates(value) if isinstance(value, str) else value
                )
                unresolved.setdefault(name, parent)
        resolved.update(name for name in columns.paths if cells.get(name) is not None)
        yield location, cells
    for name, parent in unresolved.items():
        if name not in resolved:
            raise InputError(
                f"no row has a value at {columns.paths[name]!r}. "
                f"The enclosing column holds {format_cell(parent)[:120]!r}. Correct --map {name}."
            )


def _select_path(value: Any, path: str) -> Any:
    """Return the part of `value` at `path`, or `_ABSENT`.

    Keys may contain dots. A number indexes a list, and a list of one object is treated as that object.
    """
    value = parse_container(value)
    if isinstance(value, list) and len(value) == 1 and not path.partition(".")[0].isdecimal():
        value = value[0]
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return _ABSENT
    children = {normalize_name(str(key)): child for key, child in value.items()}
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        if (key := normalize_name(".".join(parts[:length]))) in children:
            return _select_path(children[key], ".".join(parts[length:])) if parts[length:] else children[key]
    return _ABSENT
