"""Read every sheet of an xlsx workbook."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

lazy from openpyxl import load_workbook
lazy from openpyxl.utils.escape import unescape

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import ColumnSpec, Row, format_cell
from hjd_al.importers.tables.files import open_file
from hjd_al.importers.tables.headers import (
    HEADER_SEARCH_ROWS,
    choose_header,
    is_blank_row,
    read_body_rows,
    record_title_rows,
)
from hjd_al.importers.tables.limits import MAX_SHEET_ROWS, check_workbook_size
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.util.text import replace_surrogates

_EXACT_NUMBER_LIMIT = 1e15  # a spreadsheet keeps 15 digits of a number


def read_workbook(path: str, columns: ColumnSpec, import_log: ImportLog) -> Iterator[Row]:
    with open_file(path) as file:
        with _translate_errors("it is not an xlsx workbook, or is damaged"):
            check_workbook_size(file)
            workbook = load_workbook(file, read_only=True, data_only=True)
        with closing(workbook):
            yield from _read_sheets(workbook.worksheets, columns, import_log)


@contextmanager
def _translate_errors(problem: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # openpyxl passes on any error of zipfile, the XML parser and its own conversions
        reason = str(error).partition("\n")[0][:100]
        raise InputError(f"{problem} ({reason}). Save it again as xlsx or CSV.") from error


def _read_sheets(sheets: Sequence[Any], columns: ColumnSpec, import_log: ImportLog) -> Iterator[Row]:
    headers: list[Sequence[Any]] = []
    widest_row: Sequence[Any] = ()
    for sheet in sheets:
        rows = _iter_sheet_rows(sheet)
        first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
        if sheet.sheet_state != "visible":
            import_log.record_skipped(repr(sheet.title), "it is hidden", "sheet")
        elif (
            header_index := choose_header([(n, cells) for n, (_, cells) in enumerate(first_rows)], columns)
        ) is not None:
            headers.append(header := first_rows[header_index][1])
            record_title_rows(first_rows[:header_index], import_log)
            _record_unread_columns(sheet.title, header, columns, import_log)
            # Cells to the right of the header are ignored, and a row ends at its last non-empty cell.
            width = max(column_number for column_number, cell in enumerate(header, 1) if format_cell(cell).strip())
            body = chain(first_rows[header_index + 1 :], rows)
            padded_rows = ((location, [*cells[:width], *[None] * (width - len(cells))]) for location, cells in body)
            yield from read_body_rows(header[:width], padded_rows, columns, import_log)
        elif nonblank_rows := [cells for _, cells in first_rows if not is_blank_row(cells)]:
            header_candidate = max(nonblank_rows, key=lambda cells: sum(cell is not None for cell in cells))
            import_log.record_skipped(repr(sheet.title), columns.describe_missing_column(header_candidate), "sheet")
            widest_row = max(widest_row, header_candidate, key=len)
        elif any(not is_blank_row(cells) for _, cells in rows):
            import_log.record_skipped(repr(sheet.title), f"its first {HEADER_SEARCH_ROWS} rows hold no header", "sheet")
    if not headers:
        raise InputError(import_log.format_error(str(columns.build_missing_column_error(widest_row))))
    columns.require_patterns([cell for header in headers for cell in header])


def _record_unread_columns(title: str, header: Sequence[Any], columns: ColumnSpec, import_log: ImportLog) -> None:
    """Record the unread columns of a sheet that lacks an annotator's column, since it may be misspelled."""
    if unmatched_patterns := columns.list_unmatched_patterns(header):
        read_indices = (columns.match_header(header) or {}).values()
        for index, cell in enumerate(header):
            if index not in read_indices and format_cell(cell).strip():
                reason = f"it is not among --annotators, and its sheet has no column {unmatched_patterns[0]!r}"
                import_log.record_skipped(f"{format_cell(cell)!r} in {title}", reason, "column")


def _iter_sheet_rows(sheet: Any) -> Iterator[tuple[str, list[Any]]]:
    def convert_cell(cell: Any) -> Any:
        if isinstance(cell, str) and "_x" in cell:  # how a workbook stores a control character, as in _x000D_
            return replace_surrogates(unescape(cell)).replace("\r\n", "\n").replace("\r", "\n")
        return f"{cell:.14E}" if isinstance(cell, int | float) and abs(cell) >= _EXACT_NUMBER_LIMIT else cell

    sheet.reset_dimensions()  # some programs record a wrong size, which would drop rows
    with _translate_errors(f"the sheet {sheet.title!r} is damaged"):
        for row_number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            if row_number > MAX_SHEET_ROWS:
                raise InputError(f"the sheet {sheet.title!r} has over {MAX_SHEET_ROWS:,} rows. Save it as CSV.")
            yield f"{sheet.title} row {row_number}", list(map(convert_cell, cells))
