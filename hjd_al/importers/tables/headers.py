"""Find the header of a text file or a sheet, and read the rows below it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import ColumnSpec, Row, format_cell
from hjd_al.importers.tables.skipped_rows import ImportLog

HEADER_SEARCH_ROWS = 30
DESCRIPTIONS_LOCATION = "descriptions"  # of the row that `ColumnSpec.includes_descriptions` requests
PositionalRow = tuple[str, Sequence[Any]]  # the location, and the cells in file order


def choose_header(rows: Sequence[tuple[int, Sequence[Any]]], columns: ColumnSpec) -> int | None:
    """Return the index of the first of `rows` that has the required columns, or None.

    If the next line matches more columns, it is chosen instead, since the first is a title such as "Text, batch 2".
    Each row is (line index, cells). A line may occur several times, once for each candidate delimiter.
    """
    nonblank_rows = [(index, line, cells) for index, (line, cells) in enumerate(rows) if not is_blank_row(cells)]
    for index, line, cells in nonblank_rows:
        if (matched := columns.match_header(cells)) is not None:
            next_line = min((n for _, n, _ in nonblank_rows if n > line), default=None)
            for next_index, _, next_cells in (row for row in nonblank_rows if row[1] == next_line):
                next_matched = (
                    None if _count_description_rows(cells, [next_cells]) else columns.match_header(next_cells)
                )
                if next_matched is not None and len(next_matched) > len(matched):
                    return next_index
                if next_matched is not None and len(next_matched) == len(matched) and list(next_cells) != list(cells):
                    raise InputError(
                        "two lines at its top could each be the header. Remove the title, or move that row down."
                    )
            return index
    return None


def record_title_rows(above_header: Iterable[PositionalRow], import_log: ImportLog) -> None:
    for location, cells in above_header:
        if not is_blank_row(cells):
            import_log.record_skipped(location, "it stands above the header")


def read_body_rows(
    header: Sequence[Any], rows: Iterator[PositionalRow], columns: ColumnSpec, import_log: ImportLog
) -> Iterator[Row]:
    indices = list((columns.match_header(header) or {}).items())
    width = len(header)
    header_cells = list(header)
    while width and not format_cell(header[width - 1]).strip():
        width -= 1
    min_length = max((index for name, index in indices if name in columns.required), default=0) + 1
    first_rows = list(islice((row for row in rows if not is_blank_row(row[1])), 2))
    description_count = _count_description_rows(header, [cells for _, cells in first_rows])
    for location, _ in first_rows[:description_count]:
        import_log.record_skipped(location, "it is part of a Qualtrics header")
    if description_count and columns.includes_descriptions:
        yield (
            DESCRIPTIONS_LOCATION,
            {name: first_rows[0][1][index] for name, index in indices if index < len(first_rows[0][1])},
        )
    for location, cells in chain(first_rows[description_count:], rows):
        length = len(cells)
        if length == width and cells[0] and format_cell(cells[0]).strip() and cells != header_cells:  # fast path
            yield location, {name: cells[index] for name, index in indices}
        elif is_blank_row(cells):
            continue
        elif cells == header_cells:
            import_log.record_skipped(location, "it repeats the header")
        elif length < min_length or (length > width and not is_blank_row(cells[width:])):
            raise InputError(
                f"{location} has {length} cells, but the header has {width}. "
                "Complete or remove it, and put any text that holds the separator in double quotes."
            )
        else:
            yield location, {name: cells[index] if index < length else None for name, index in indices}


def is_blank_row(cells: Sequence[Any]) -> bool:
    return not any(format_cell(cell).strip() for cell in cells)


def _count_description_rows(header: Sequence[Any], first_rows: Sequence[Sequence[Any]]) -> int:
    """Return how many of `first_rows` are part of a Qualtrics header.

    Below its header, Qualtrics writes a row of question texts and, in CSV files, a row of import ids.
    """
    if len(first_rows) == 2 and any(format_cell(cell).startswith('{"ImportId"') for cell in first_rows[1]):
        return 2
    return int(bool(first_rows) and ("ResponseId", "Response ID") in zip(header, first_rows[0], strict=False))
