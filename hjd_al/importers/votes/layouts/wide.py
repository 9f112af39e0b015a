"""Tables with a column for each annotator, or with one for each item."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hjd_al.importers.tables import Table
from hjd_al.importers.tables.columns import PATTERN_PREFIX, ColumnSpec, extract_wildcard_match, format_cell
from hjd_al.importers.tables.headers import DESCRIPTIONS_LOCATION
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import ParsedAnswer, VoteOptions
from hjd_al.importers.votes.labels import LabelParser
from hjd_al.importers.votes.layouts.base import QUALTRICS_STATUS_COLUMNS, VoteLayout, VoteRow

_QUALTRICS_ID = "ResponseId"

# Takes a column's name, the part of it that `*` matched, and its description. Returns the id of its item.
ItemResolver = Callable[[str, str, str], str]


def resolve_item_by_wildcard(column: str, wildcard: str, description: str) -> str:
    """Return `wildcard`, or else `column`, as the item id. This is the `ItemResolver` if no items are stored."""
    return wildcard or column


class WideLayout(VoteLayout):
    """Reads one vote from each cell of the columns in `options.annotators` or `options.item_columns`."""

    def __init__(
        self,
        parsers: Mapping[str, LabelParser],
        question: str,
        options: VoteOptions,
        import_log: ImportLog,
        resolve_item: ItemResolver,
    ) -> None:
        super().__init__(parsers, question, options, import_log)
        self._resolve_item = resolve_item
        self._item_ids: dict[str, str] = {}  # by key of an item's column
        self._descriptions: dict[str, Any] = {}

    def build_column_spec(self, source: Table) -> ColumnSpec:
        options = self.options
        if options.annotators:
            return ColumnSpec(
                [], [*self.item_identifiers, *self._question_columns], options.columns, options.annotators
            )
        return ColumnSpec(
            ["annotator"],
            [],
            options.columns,
            options.item_columns,
            error_hint=" If the keys of a JSON object are the annotators, pass --map annotator=id.",
            implicit=[_QUALTRICS_ID, *QUALTRICS_STATUS_COLUMNS],
            alternatives={"annotator": [[_QUALTRICS_ID]]},
            pattern_option="--item-columns",
            includes_descriptions=True,
        )

    def convert_row(self, location: str, cells: dict[str, Any]) -> Iterator[VoteRow]:
        if location == DESCRIPTIONS_LOCATION:
            self._descriptions = cells
        else:
            yield from super().convert_row(location, cells)

    def _convert_cells(self, location: str, cells: dict[str, Any]) -> Iterator[VoteRow]:
        question = self._extract_question(cells, location)
        has_label = False
        for key, cell in cells.items():
            if not key.startswith(PATTERN_PREFIX):
                continue
            column = key.removeprefix(PATTERN_PREFIX)
            cell_location = f"{location}, column {column[:200]!r}"
            choices = self.parsers[question].parse_cell(cell, f"{cell_location},")
            if choices is None:
                if format_cell(cell).strip():
                    self.import_log.record_skipped(cell_location, "it has no label", "cell")
                    has_label = True
                continue
            has_label = True
            if not (answers := self.select_valid_answers([ParsedAnswer(question, choices)], cell_location, "cell")):
                continue
            if self.options.annotators:
                yield self._build_row(f"{cell_location},", "cell", cells, column, answers)
            else:
                annotator = cells.get(_QUALTRICS_ID) if cells.get("annotator") is None else cells["annotator"]
                yield self._build_row(
                    f"{cell_location},", "cell", {"item_id": self._find_item_id(key)}, annotator, answers
                )
        if not has_label:
            self.import_log.record_skipped(location, "it has no label")

    def _find_item_id(self, key: str) -> str:
        if key not in self._item_ids:
            column = key.removeprefix(PATTERN_PREFIX)
            wildcards = (extract_wildcard_match(column, pattern) for pattern in self.options.item_columns)
            description = format_cell(self._descriptions.get(key))
            item_id = self._item_ids[key] = self._resolve_item(column, next(filter(None, wildcards), ""), description)
            if item_id != column:
                note = f"Columns were matched to items, such as {column[:60]!r} to the item {item_id[:60]!r}."
                self.import_log.notes.setdefault("item columns", note)
        return self._item_ids[key]
