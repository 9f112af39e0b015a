"""Size limits that are checked in constant memory, before a parser loads the data."""

from collections.abc import Iterator
from functools import partial
from typing import IO
lazy from zipfile import ZipFile

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from hjd_al.errors import InputError

MAX_ROW_BYTES = 20_000_000  # an item of MAX_CELL_CHARS takes up to 12 MB as escaped JSON
MAX_DOCUMENT_BYTES = 1_000_000_000  # uncompressed, for data that its parser cannot stream
MAX_SHEET_ROWS = 1_048_576  # the xlsx format's own limit
CHUNK_BYTES = 1 << 20


def read_line_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the file in chunks, and raise `InputError` at a line of over `MAX_ROW_BYTES`."""
    line_number = 1
    for chunk, line_bytes in _measure_segments(file, b"\r\n"):
        _check_row_size(line_bytes, f"line {line_number}")
        line_number += chunk.count(b"\n") or chunk.count(b"\r")
        yield chunk


def read_json_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield a JSON document in chunks. It may be a single line, so each value and the total size are limited."""
    total_bytes = 0
    for chunk, value_bytes in _measure_segments(file, b'"'):
        total_bytes += len(chunk)
        _check_row_size(value_bytes, "a JSON value")
        _check_document_size(total_bytes, "it", "Split it, or save it as .jsonl with one object on each line.")
        yield chunk


def check_workbook_size(file: IO[bytes]) -> None:
    """Check the sizes of a workbook's XML parts. `zipfile` reads no more than their declared sizes."""
    with ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith((".xml", ".rels"))]
        _check_document_size(sum(member.file_size for member in members), "it", "Split it, or save it as CSV.")
        for member in members:
            if member.file_size > MAX_ROW_BYTES:
                with archive.open(member) as xml:
                    for _, text_bytes in _measure_segments(xml, b"<"):
                        _check_row_size(text_bytes, f"a cell in {member.filename[:60]!r}")


def check_parquet_size(metadata: pq.FileMetaData) -> None:
    """Check the size of each column chunk and of its mean cell. Parquet does not record the size of a cell."""
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        for column in map(group.column, range(group.num_columns)):
            subject = f"the column {column.path_in_schema[:60]!r}"
            size = column.total_uncompressed_size
            _check_row_size(size // max(group.num_rows, 1), f"a cell of {subject}")
            _check_document_size(size, f"a row group of {subject}", "Save it with a smaller row_group_size.")


def check_batch_size(batch: pa.RecordBatch, first_row_number: int) -> None:
    """Check each row of an Arrow batch before it is converted to Python objects."""
    # A slice of a dictionary-encoded column reports the size of the whole dictionary.
    columns = [column for column in batch.columns if not pa.types.is_dictionary(column.type)]
    if sum(column.nbytes for column in columns) > MAX_ROW_BYTES:
        for index in range(batch.num_rows):
            row_bytes = sum(column.slice(index, 1).nbytes for column in columns)
            _check_row_size(row_bytes, f"row {first_row_number + index}")


def _measure_segments(file: IO[bytes], delimiters: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk, and the length so far of the undelimited segment that its first byte belongs to.

    A segment that lies within one chunk is not measured, since `CHUNK_BYTES` is below every limit.
    """
    segment_bytes = 0
    for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
        if indices := [index for index in map(chunk.find, delimiters) if index >= 0]:
            yield chunk, segment_bytes + min(indices)
            segment_bytes = len(chunk) - 1 - max(map(chunk.rfind, delimiters))
        else:
            segment_bytes += len(chunk)
            yield chunk, segment_bytes


def _check_row_size(byte_count: int, subject: str) -> None:
    if byte_count > MAX_ROW_BYTES:
        raise InputError(f"{subject} exceeds the limit of {MAX_ROW_BYTES / 1e6:,g} MB. Shorten or split it.")


def _check_document_size(byte_count: int, subject: str, remedy: str) -> None:
    if byte_count > MAX_DOCUMENT_BYTES:
        raise InputError(f"{subject} exceeds the limit of {MAX_DOCUMENT_BYTES / 1e6:,g} MB, uncompressed. {remedy}")
