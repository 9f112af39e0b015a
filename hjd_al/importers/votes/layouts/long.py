"""Tables with a column for each question. A row holds one annotator's answers, or lists with several annotators'."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.nested import parse_container
from hjd_al.importers.tables import Table
from hjd_al.importers.tables.columns import ColumnSpec, format_cell
from hjd_al.importers.tables.files import get_format_suffix
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import ParsedAnswer, VoteOptions
from hjd_al.importers.votes.labels import LabelParser
from hjd_al.importers.votes.layouts.base import (
    EXPLANATION_COLUMNS,
    METADATA_COLUMNS,
    VoteLayout,
    VoteRow,
    drop_reserved,
    list_explanation_columns,
    parse_explanation_source,
)
from hjd_al.importers.votes.vote_lists import ListEntry, find_annotators, is_single_name, split_by_annotator
from hjd_al.label_studio_format.annotations import format_label_control
from hjd_al.task import normalize_name
from hjd_al.util.text import replace_surrogates

TOP_UP_COLUMN = "top_up"  # as in `export --single-votes`
_LAYOUT_HINT = (
    " If each annotator has a column, name them with --annotators; if each item has one, with --item-columns. "
    "For one person's file, pass --annotator-name. For {annotator: label} in a column, pass --map label=COLUMN."
)


class LongLayout(VoteLayout):
    """Reads one vote from each row, or one from each entry if the row's cells are lists."""

    def __init__(
        self, parsers: Mapping[str, LabelParser], question: str, options: VoteOptions, import_log: ImportLog
    ) -> None:
        super().__init__(parsers, question, options, import_log)
        reserved_names = [*self.secondary_questions, *self.task.fields]
        self._answer_columns = {
            name: [name, *drop_reserved([format_label_control(name)], reserved_names)]
            for name in self.secondary_questions
        }
        self._top_up_columns = drop_reserved([TOP_UP_COLUMN], [*reserved_names, *self._label_columns])
        self._explanation_columns = {
            name: drop_reserved(list_explanation_columns(name), reserved_names) for name in self.secondary_questions
        }
        if self.secondary_questions and not options.question:
            self._absent_questions = set(parsers)

    def build_column_spec(self, source: Table) -> ColumnSpec:
        options = self.options
        answer_columns = [column for columns in self._answer_columns.values() for column in columns]
        explanation_columns = [column for columns in self._explanation_columns.values() for column in columns]
        alternatives = {"label": [[column] for column in answer_columns]}
        if self._label_columns:
            alternatives["label"].append(self._label_columns)
        # A mapped label column may name the annotators itself. In a workbook, such a sheet is skipped instead.
        is_workbook = isinstance(source, str | Path) and get_format_suffix(str(source)) == ".xlsx"
        if options.annotator_name or ("label" in self.mapping and not is_workbook):
            alternatives["annotator"] = [[]]
        optional = [
            *self.item_identifiers,
            *METADATA_COLUMNS,
            *self._top_up_columns,
            *self._question_columns,
            *answer_columns,
            *explanation_columns,
        ]
        return ColumnSpec(
            ["annotator", "label"],
            [*optional, *self._label_columns],
            options.columns,
            error_hint=_LAYOUT_HINT,
            implicit=self.marker_columns,
            alternatives=alternatives,
        )

    def _convert_cells(self, location: str, cells: dict[str, Any]) -> Iterator[VoteRow]:
        columns = [(self._extract_question(cells, location), "label", EXPLANATION_COLUMNS)]
        if has_indicators := self.has_label_columns(cells):
            indicators = {label: cells[label] for label in self._label_columns}
            cells["label"] = indicators if any(format_cell(cell).strip() for cell in indicators.values()) else ""
        if not self.secondary_questions:
            cells.setdefault("label", "")  # a JSON record may omit an empty value
        for name, candidates in self._answer_columns.items():
            column = next((column for column in candidates if column in cells), name)
            columns.append((name, column, self._explanation_columns[name]))
        if self._absent_questions:
            self._absent_questions -= {name for name, column, _ in columns if cells.get(column) is not None}
        annotator = cells.get("annotator")
        if self.options.annotator_name:
            annotator = self._resolve_fixed_annotator(annotator, location)
        elif not (has_indicators or is_single_name(annotator)):
            name, column, _ = next(
                (candidate for candidate in columns if format_cell(cells.get(candidate[1]))), columns[0]
            )
            annotators = self._parse_argilla_list(cells, column, "users") or find_annotators(
                annotator, cells.get(column), self.parsers[name], location
            )
            if annotators is not None:
                yield from self._convert_lists(location, cells, columns, annotators)
                return
        source = parse_explanation_source(cells["source"], self.source) if "source" in cells else self.source
        answers = [
            ParsedAnswer(
                name,
                self.parsers[name].parse_cell(cells[column], location) if column in cells else None,
                _parse_explanation(_get_first_cell(cells, explanation_columns)),
                source,
            )
            for name, column, explanation_columns in columns
        ]
        if answers := self.select_valid_answers(answers, location, "row"):
            row = self._build_row(location, "row", cells, annotator, answers)
            # Only the export's spelling counts, because a number in such a column may be a payment.
            is_top_up = format_cell(_get_first_cell(cells, self._top_up_columns)).strip().lower() == "true"
            yield row._replace(is_top_up=True) if is_top_up else row

    def _convert_lists(
        self, location: str, cells: dict[str, Any], columns: list[tuple[str, str, list[str]]], annotators: list[Any]
    ) -> Iterator[VoteRow]:
        """Yield a row for each list entry. `columns` holds (question, answer column, explanation columns) tuples."""

        def split_column(column: str) -> list[ListEntry]:
            column_annotators = self._parse_argilla_list(cells, column, "users") or annotators
            return split_by_annotator(
                cells.get(column), column_annotators, self.mapping.get(normalize_name(column), column), location
            )

        is_empty = True
        for name, column, explanation_columns in columns:
            entries = split_column(column)
            explanation_column = next((c for c in explanation_columns if c in cells and c not in self.task.fields), "")
            annotators = annotators or [entry.annotator for entry in entries]
            explanations = {format_cell(entry.annotator): entry.value for entry in split_column(explanation_column)}
            statuses = dict(enumerate(self._parse_argilla_list(cells, column, "status")))
            for index, (annotator, value, attributes) in enumerate(entries):
                is_empty = False
                entry_location = f"{location}, entry {index + 1}"
                status = normalize_name(format_cell(statuses.get(index, attributes.get("status"))))
                if status in ("discarded", "draft"):
                    self.import_log.record_skipped(entry_location, f"its status in Argilla is {status!r}", "answer")
                    continue
                source = attributes.get("explanation_source", attributes.get("source", cells.get("source")))
                answer = ParsedAnswer(
                    name,
                    self.parsers[name].parse_cell(value, f"{entry_location},"),
                    replace_surrogates(
                        _parse_explanation(attributes.get("explanation", explanations.get(format_cell(annotator))))
                    ),
                    parse_explanation_source(source, self.source),
                )
                if answers := self.select_valid_answers([answer], entry_location, "answer"):
                    yield self._build_row(f"{entry_location},", "answer", cells, annotator, answers)
        if is_empty:
            self.import_log.record_skipped(location, "it has no label")

    def _parse_argilla_list(self, cells: dict[str, Any], column: str, suffix: str) -> list[Any]:
        """Return NAME.responses.users or NAME.responses.status, which Argilla writes parallel to NAME.responses."""
        values = parse_container(cells.get(f"{self.mapping.get(normalize_name(column))}.{suffix}"))
        return values if isinstance(values, list) else []

    def _resolve_fixed_annotator(self, cell: Any, location: str) -> str:
        name = self.options.annotator_name
        if (cell_text := format_cell(cell).strip()) and normalize_name(cell_text) != normalize_name(name):
            raise InputError(
                f"{location} has the annotator {cell_text[:60]!r}, but --annotator-name is {name!r}. "
                "Omit the option, or remove the column."
            )
        return name


def _get_first_cell(cells: dict[str, Any], columns: list[str]) -> Any:
    for column in columns:
        if column in cells:
            return cells[column]
    return ""


def _parse_explanation(cell: Any) -> str:
    """Return the explanation in `cell`. Label Studio's tables hold several entries of a text area as JSON."""
    explanation = format_cell(cell).strip()
    if explanation.startswith('{"text"'):
        with suppress(ValueError, KeyError, TypeError):
            return " ".join(map(str.strip, json.loads(explanation)["text"]))
    return explanation
