"""Read CSV, TSV and plain text files."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import filterfalse, islice
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import MAX_CELL_CHARS, NA, ColumnSpec, Row
from hjd_al.importers.tables.files import get_format_suffix, open_text
from hjd_al.importers.tables.headers import (
    HEADER_SEARCH_ROWS,
    PositionalRow,
    choose_header,
    read_body_rows,
    record_title_rows,
)
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.util.spreadsheets import strip_formula_escape

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_VOTE_EXPORT_COLUMNS = {"item_id", "annotator", "label", "explanation", "source"}  # an export may have more
_PSEUDONYM_PATTERN = re.compile(r"annotator-\d+")
Dialect = dict[str, Any]


def read_delimited(path: str, columns: ColumnSpec, import_log: ImportLog) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARS))
    with open_text(path, import_log) as file:
        first_lines = list(islice(file, HEADER_SEARCH_ROWS))
        file.seek(0)
        if columns.allows_plain_text and get_format_suffix(path) == ".txt" and not _is_table(first_lines, columns):
            lines = ((line_number, line.strip()) for line_number, line in enumerate(file, 1))
            yield from ((f"line {line_number}", {columns.required[0]: line}) for line_number, line in lines if line)
            return
        header_index, header, dialect = _find_header(first_lines, columns)
        columns.require_patterns(header)
        record_title_rows(
            ((f"line {n}", [line.strip(_SEPARATORS + "\n")]) for n, line in enumerate(first_lines[:header_index], 1)),
            import_log,
        )
        if dialect["delimiter"] == "\t":
            if _has_literal_quotes(islice(file, header_index + 1, None), len(header), dialect):
                dialect["quoting"] = csv.QUOTE_NONE
            file.seek(0)
        rows = _iter_located_rows(islice(file, header_index + 1, None), header_index + 2, header, dialect)
        yield from read_body_rows(header, rows, columns, import_log)


def _is_table(first_lines: list[str], columns: ColumnSpec) -> bool:
    """Return whether the first line is a header, or most lines use a separator as prose does not."""
    lines = [line for line in first_lines if line.strip()]
    delimited_count = sum(bool(re.search(r"\t|[,;|](?![\s\d])|\d[,;|]\d+$", line)) for line in lines)
    return (
        not lines
        or delimited_count > len(lines) / 2
        or choose_header(_parse_candidate_rows(lines[:1])[0], columns) is not None
    )


def _parse_candidate_rows(lines: list[str]) -> tuple[list[tuple[int, list[str]]], list[Dialect]]:
    """Parse each line with each separator in it. Return (line index, cells) pairs and their dialects."""
    rows = []
    dialects = []
    for line_index, line in enumerate(lines):
        for separator in [s for s in _SEPARATORS if s in line] or [_NO_SEPARATOR]:
            dialect: Dialect = {"delimiter": separator, "skipinitialspace": f"{separator} " in line}
            rows.append((line_index, next(csv.reader([line[:MAX_CELL_CHARS]], **dialect), [])))
            dialects.append(dialect)
    return rows, dialects


def _find_header(lines: list[str], columns: ColumnSpec) -> tuple[int, list[str], Dialect]:
    rows, dialects = _parse_candidate_rows(lines)
    if (header_index := choose_header(rows, columns)) is None:
        # The most common (cell count, delimiter) belongs to the table rather than to a title.
        shapes = [(len(cells), dialect["delimiter"]) for (_, cells), dialect in zip(rows, dialects, strict=True)]
        most_common = Counter(shape for shape in shapes if shape[0]).most_common(1)
        raise columns.build_missing_column_error(rows[shapes.index(most_common[0][0])][1] if most_common else [])
    return *rows[header_index], dialects[header_index]


def _iter_csv_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each row's cells and its source lines. The list of lines is valid only until the next row is read."""
    source_lines: list[str] = []
    for cells in csv.reader(filterfalse(source_lines.append, lines), strict=True, **dialect):  # records each line read
        yield cells, source_lines
        source_lines.clear()


def _iter_located_rows(
    lines: Iterable[str], line_number: int, header: list[str], dialect: Dialect
) -> Iterator[PositionalRow]:
    """Yield (location, cells) for each row, where `line_number` is the number of the first of `lines`.

    Only in files exported by hjd-al is a leading apostrophe a formula escape, and an unquoted NA a text.
    """
    is_export = "split" in header and any(column.startswith("votes.") for column in header)
    may_be_export = _VOTE_EXPORT_COLUMNS.issubset(header)  # or a user's table
    from_annotator = slice(header.index("annotator"), None) if may_be_export else slice(0)
    try:
        for cells, source_lines in _iter_csv_rows(lines, dialect):
            if is_export or (cells[from_annotator] and _PSEUDONYM_PATTERN.fullmatch(cells[from_annotator][0])):
                yield f"line {line_number}", list(map(strip_formula_escape, cells))
            else:
                yield (
                    f"line {line_number}",
                    _mark_missing_values(cells, source_lines, dialect) if "NA" in cells else cells,
                )
            line_number += len(source_lines)
    except csv.Error as error:
        raise InputError(
            f"line {line_number} cannot be read ({error}). Put each text in double quotes, and double those inside it."
        ) from error


def _mark_missing_values(cells: list[str], source_lines: list[str], dialect: Dialect) -> list[Any]:
    """Replace each unquoted NA in `cells` with `NA`.

    R writes a missing value as NA and the string "NA" in quotes. The csv module does not report which cells were
    quoted.
    """
    probe_cells = next(csv.reader((line.replace('"NA"', '"quoted"') for line in source_lines), **dialect))
    return [NA if probe_cell == "NA" else cell for cell, probe_cell in zip(cells, probe_cells, strict=True)]


def _has_literal_quotes(lines: Iterable[str], column_count: int, dialect: Dialect) -> bool:
    """Return whether the quotation marks in a TSV file are part of the texts.

    Many TSV files use no quoting, so one text may start with a quotation mark and a later one may end with one.
    """
    try:
        outcomes = {
            _has_separate_rows(source_lines, cells, column_count)
            for cells, source_lines in _iter_csv_rows(lines, dialect)
            if len(source_lines) > 1
        }
    except csv.Error:
        return True
    if len(outcomes) > 1:
        raise InputError(
            "some of its quotation marks hold a line break, and others seem to join rows. Save it as CSV or JSON Lines."
        )
    return outcomes == {True}


def _has_separate_rows(source_lines: list[str], joined_cells: list[str], column_count: int) -> bool:
    """Return whether each of `source_lines`, which quoting would join into `joined_cells`, looks like a row."""
    rows = [line.split("\t") for line in source_lines if line.strip()]
    if min(map(len, rows)) < 2 or (len(joined_cells) == column_count and any(len(row) != column_count for row in rows)):
        return False
    has_consistent_ids = len({bool(re.search(r"\d", row[0])) for row in rows}) == 1
    return has_consistent_ids or source_lines[0].startswith('"')
