"""Match a row to a label and to a stored item."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.items import parse_item_options
from hjd_al.importers.tables.columns import format_cell, parse_identifier, strip_float_suffix
from hjd_al.questions import get_question
from hjd_al.questions.display_order import SWAPPED_ID_SUFFIX
from hjd_al.questions.pair_sides import swap_last_two
from hjd_al.storage import Store
from hjd_al.task import Task, normalize_name
from hjd_al.util.hashing import hash_texts
from hjd_al.util.text import strip_non_alphanumeric


def match_label(task: Task, cell: Any, location: str, options: Sequence[str] = ()) -> str:
    """Return the label that `cell` denotes. If the item has `options`, an option's text denotes its position."""
    spelling = format_cell(cell).strip()
    if option_labels := [
        label
        for label, option in zip(task.labels, options, strict=False)
        if normalize_name(option) == normalize_name(spelling)
    ]:
        if (position_label := task.find_label(spelling)) not in (None, *option_labels):
            raise InputError(
                f"{location} has the label {spelling!r}, which is both a position and the text of option "
                f"{option_labels[0]}. Write option_{position_label} or option_{option_labels[0]}."
            )
        return position_label or option_labels[0]
    spelling = normalize_name(spelling).removeprefix("option ") if options else spelling
    # A spreadsheet or pandas turns the label 1 into 1.0, and the other way round. A CSV export turns +1 into '+1.
    for candidate in (spelling, spelling.removesuffix(".0"), f"{spelling}.0", spelling.removeprefix("'")):
        if label := task.find_label(candidate):
            return label
    if label := get_question(task).find_label_by_value(spelling.removeprefix("'")):
        return label
    raise InputError(f"{location} has the label {spelling[:60]!r}. Change it to one of: {', '.join(task.labels)}.")


class ItemMatcher:
    """Finds the stored item that a row refers to, by its id or its text."""

    def __init__(self, task: Task, store: Store) -> None:
        self.task = task
        self.store = store
        self.columns = ["item_id", "id", *task.fields, *task.option_columns]
        self._get_key = cache(self._find_key_by_id)
        self._get_copies = cache(self._find_copies)

    def has_texts(self, cells: dict[str, Any]) -> bool:
        has_options = not self.task.options or not cells.keys().isdisjoint(self.task.option_columns)
        return has_options and all(name in cells for name in self.task.fields)

    def find_item_key(self, cells: dict[str, Any], location: str, task_id: str = "") -> int:
        """Return the key of the row's item, matched by `item_id`, else by its text, else by `id`.

        Label Studio's `task_id` only selects among items with equal texts.
        """
        if "item_id" not in cells and self.has_texts(cells):
            key = self._find_key_by_text(cells, location, task_id)
            description = "a text"
        elif "item_id" in cells or "id" in cells:
            item_id = parse_identifier(cells["item_id"] if "item_id" in cells else cells["id"], location)
            key = self._get_key(item_id)
            description = f"the id {item_id[:60]!r}"
            if key and not cells.keys().isdisjoint(self.task.fields):
                self._check_texts(key, cells, f"{location} has {description}")
        else:
            raise InputError("there is no column 'item_id'. Rename a column, or pass --map item_id=COLUMN.")
        if key is None:
            raise InputError(
                f"{location} has {description}, which no item has. Correct it, or add the item with `hjd-al add`."
            )
        return key

    def find_item_and_order(self, cells: dict[str, Any], location: str, task_id: str = "") -> tuple[int, bool]:
        """Return the key of the row's item, and whether its id marks a pair that a round's file showed swapped."""
        column = "item_id" if "item_id" in cells else "id"
        marked_id = format_cell(cells.get(column)).strip()
        if not marked_id.endswith(SWAPPED_ID_SUFFIX) or not self.resolve_id(marked_id)[1]:
            return self.find_item_key(cells, location, task_id), False
        swapped_fields = dict(zip(self.task.fields, swap_last_two(self.task.fields), strict=True))
        restored_cells = {swapped_fields[name]: cell for name, cell in cells.items() if name in swapped_fields}
        restored_cells["item_id"] = marked_id.removesuffix(SWAPPED_ID_SUFFIX)
        return self.find_item_key(restored_cells, location), True

    def resolve_id(self, item_id: str) -> tuple[int | None, bool]:
        """Return the item's key, or None for an unknown `item_id`, and whether the id marks a swapped pair."""
        key = self._get_key(item_id)
        if key is None and item_id.endswith(SWAPPED_ID_SUFFIX) and len(self.task.fields) >= 2:
            return self._get_key(item_id.removesuffix(SWAPPED_ID_SUFFIX)), True
        return key, False

    def _find_key_by_id(self, item_id: str) -> int | None:
        """Return the key for `item_id`. Spreadsheets and pandas interchange 1 and 1.0; CSV exports write -a as '-a."""
        spellings = (item_id, strip_float_suffix(item_id), f"{item_id}.0", item_id.removeprefix("'"))
        return next(filter(None, map(self.store.items.get_key, spellings)), None)

    def _find_key_by_text(self, cells: dict[str, Any], location: str, task_id: str) -> int | None:
        """Return the key of the item with the row's text. Among duplicates, the id decides, then the spelling."""
        texts = tuple(format_cell(cells[name]) for name in self.task.fields)
        original_key = self._keys_by_text.get(hash_texts(texts + parse_item_options(self.task, cells, location)))
        if original_key is None or original_key not in self._copies_by_original:
            return original_key
        texts_by_key, keys_by_texts = self._get_copies(original_key)
        key_from_id = self._get_key(format_cell(cells.get("id")).strip() or task_id)
        if key_from_id in texts_by_key and ("id" in cells or texts_by_key[key_from_id] == texts):
            return key_from_id
        return keys_by_texts.get(texts, original_key)

    def _find_copies(self, original_key: int) -> tuple[dict[int, tuple[str, ...]], dict[tuple[str, ...], int]]:
        """Return the texts of each duplicate by key, and the key of the first duplicate with each exact spelling."""
        copies = self.store.items.get_items([original_key, *self._copies_by_original[original_key]])
        return {item.key: item.texts for item in copies}, {item.texts: item.key for item in reversed(copies)}

    def _check_texts(self, key: int | None, cells: dict[str, Any], error_prefix: str) -> None:
        row_texts = {
            name: strip_non_alphanumeric(format_cell(cells[name]))
            for name in self.task.fields
            if format_cell(cells.get(name)).strip()
        }
        if key and row_texts:
            stored_texts = dict(zip(self.task.fields, self.store.items.get_items([key])[0].texts, strict=True))
            if mismatches := [
                name for name, stripped in row_texts.items() if stripped != strip_non_alphanumeric(stored_texts[name])
            ]:
                raise InputError(
                    f"{error_prefix}, but that item has another {mismatches[0]}. "
                    "Correct the id, or remove one of the columns."
                )

    @cached_property
    def _keys_by_text(self) -> dict[int, int]:
        return self.store.items.get_keys_by_text_hash()

    @cached_property
    def _copies_by_original(self) -> dict[int, list[int]]:
        return self.store.imports.get_duplicates()
