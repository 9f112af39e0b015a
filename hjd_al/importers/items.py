"""Read items from a table."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.nested import parse_container
from hjd_al.importers.tables.columns import (
    MAX_CELL_CHARS,
    ColumnSpec,
    Row,
    format_cell,
    parse_identifier,
    strip_float_suffix,
)
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.task import Item, Task, normalize_name
from hjd_al.util.hashing import compute_digest, hash_texts

_ANNOTATOR_COLUMNS = ("annotator", "WorkerId", "_annotator_id")  # these imply a row for each vote
GROUP_COLUMN = "group"
REPEATED_ITEM_REASON = "it repeats the item of an earlier row"


def build_item_column_spec(task: Task, mapping: Mapping[str, str]) -> ColumnSpec:
    vote_columns = [
        name
        for name in ("item_id", *_ANNOTATOR_COLUMNS)
        if normalize_name(name) not in map(normalize_name, task.fields)
    ]
    group_columns, mapping = resolve_group_column(task, mapping)
    allows_plain_text = len(task.fields) == 1 and not (mapping or task.options)
    return ColumnSpec(
        task.fields,
        ["id", *vote_columns, *group_columns, *task.option_columns],
        mapping,
        allows_plain_text=allows_plain_text,
    )


def get_mapped_group_column(mapping: Mapping[str, str]) -> str | None:
    """Return the column that --map gives for `group`, "" if it disables groups, or None if it gives none."""
    return next((column for name, column in mapping.items() if normalize_name(name) == GROUP_COLUMN), None)


def resolve_group_column(task: Task, mapping: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
    """Return a list with the group column, if there is one to read, and the mapping for reading the table.

    A column named `group` is not read as such if it holds a field, the ids, or the votes for a label.
    """
    if (mapped_column := get_mapped_group_column(mapping)) == "":
        return [], {name: column for name, column in mapping.items() if normalize_name(name) != GROUP_COLUMN}
    reserved_names = task.fields if mapped_column else [*task.fields, *task.labels, *mapping.values()]
    return [] if GROUP_COLUMN in map(normalize_name, reserved_names) else [GROUP_COLUMN], mapping


def parse_group(cells: Mapping[str, Any]) -> str:
    return strip_float_suffix(format_cell(cells[GROUP_COLUMN]).strip())


def derive_item_id(texts: tuple[str, ...]) -> str:
    return "t" + compute_digest(texts)[:14]  # the letter keeps a spreadsheet from reading it as a number


def parse_item_options(task: Task, cells: dict[str, Any], location: str) -> tuple[str, ...]:
    """Return the item's options, from one column with a list or from a column for each option."""
    if not task.options:
        return ()
    list_column, *option_columns = task.option_columns
    options = cells[list_column] if list_column in cells else [cells.get(name) for name in option_columns]
    with suppress(json.JSONDecodeError):
        options = json.loads(options, parse_int=str, parse_float=str) if isinstance(options, str) else options
    options = parse_container(options)
    texts = tuple(format_cell(option).strip() for option in options) if isinstance(options, Iterable) else ()
    if isinstance(options, str | dict) or len(texts) != len(option_columns) or not all(texts):
        raise InputError(
            f"{location} does not have {len(option_columns)} options. Give a column {list_column!r} with a JSON "
            f"list, or the columns {option_columns[0]} to {option_columns[-1]}; --map "
            f"{option_columns[0]}=COLUMN reads another name."
        )
    return texts


class ItemReader:
    """Converts rows to items, skips repeated items, and tracks the current row for error messages."""

    def __init__(self, task: Task, rows: Iterator[Row], columns: ColumnSpec, import_log: ImportLog) -> None:
        self.task = task
        self.rows = rows
        self.columns = columns
        self.import_log = import_log
        self.item_count = 0
        self.location = ""
        self.item_id = ""
        self.groups: dict[str, str] = {}  # by item id, if the file has a group column
        self._copy_counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Item]:
        has_required_text = all if self.task.preset else any  # a custom task may have an optional context field
        fields = self.task.fields
        has_options = bool(self.task.options)
        hashes_by_id = dict[int, int]()
        for location, cells in self._iter_item_rows():
            self.location = location
            texts = tuple([format_cell(cells[name]) for name in fields])
            if not has_required_text(map(str.strip, texts)):
                self.import_log.record_skipped(location, "it has no text in a field that needs one")
                continue
            options = parse_item_options(self.task, cells, location) if has_options else ()
            content = texts + options
            if sum(map(len, content)) > MAX_CELL_CHARS:
                raise InputError(f"{location} has over {MAX_CELL_CHARS:,} characters. Shorten or split it.")
            if "id" in cells or "item_id" in cells:
                self.item_id = parse_identifier(cells["id"] if "id" in cells else cells["item_id"], location)
            else:
                self.item_id = self._derive_id(content)
            if not self.item_id:
                raise InputError(f"{location} has no id. Give every row one, or remove the column.")
            if (previous_hash := hashes_by_id.get(id_hash := hash(self.item_id))) is None:  # hashes save memory
                hashes_by_id[id_hash] = hash(content)
                self.item_count += 1
                if GROUP_COLUMN in cells and GROUP_COLUMN in self.columns.optional:
                    self.groups[self.item_id] = parse_group(cells)
                yield Item(0, self.item_id, texts, hash_texts(content), options, self.groups.get(self.item_id))
            elif previous_hash == hash(content):
                self.import_log.record_skipped(location, REPEATED_ITEM_REASON)
            else:
                raise self.build_changed_text_error()
        if not self.item_count:
            raise InputError(
                self.import_log.format_error("it has no items. Put one item in each row under the header.")
            )

    def build_changed_text_error(self) -> InputError:
        return InputError(
            f"{self.location} has the id {self.item_id!r}, which belongs to another text. Give it a new id."
        )

    def _iter_item_rows(self) -> Iterable[Row]:
        if (first_row := next(self.rows, None)) is None:
            return []
        annotator_column = next(
            (name for name in _ANNOTATOR_COLUMNS if name in first_row[1] and name in self.columns.optional), None
        )
        return (
            self._select_item_rows([first_row, *self.rows], annotator_column)
            if annotator_column
            else chain([first_row], self.rows)
        )

    def _select_item_rows(self, rows: list[Row], annotator_column: str) -> Iterable[Row]:
        """Reduce a table with a row for each vote to rows that identify items.

        There, `item_id` identifies the item, and an `id` that never repeats is only a row number.
        """
        if "item_id" in rows[0][1] and "id" not in self.columns.mandatory_columns:
            return [(location, cells | {"id": cells.get("item_id")}) for location, cells in rows]
        ids = [format_cell(cells["id"]) for _, cells in rows if "id" in cells]
        if "id" in self.columns.mandatory_columns or len(set(ids)) < len(ids):
            return rows
        content_columns = [*self.task.fields, *self.task.option_columns]
        unique_rows = []
        copy_counts = Counter[tuple[str, ...]]()
        vote_counts = Counter[tuple[str, ...]]()
        for location, cells in rows:
            content = tuple(format_cell(cells.get(name)) for name in content_columns)
            annotator = format_cell(cells.get(annotator_column))
            vote_counts[annotator, *content] += 1
            if vote_counts[annotator, *content] > copy_counts[content]:  # a second vote implies a duplicate item
                copy_counts[content] += 1
                unique_rows.append((location, cells))
            else:
                self.import_log.record_skipped(location, REPEATED_ITEM_REASON)
        return unique_rows

    def _derive_id(self, texts: tuple[str, ...]) -> str:
        """Derive an id from `texts`, so that repeated imports are idempotent and ids from two files cannot collide."""
        base_id = derive_item_id(texts)
        self._copy_counts[base_id] += 1
        return base_id if self._copy_counts[base_id] == 1 else f"{base_id}-{self._copy_counts[base_id]}"
