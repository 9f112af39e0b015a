"""Read keyed records: JSON, Parquet, Hugging Face data sets, DataFrames and dictionaries."""

import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from datasets import Features

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import ColumnSpec, Row
from hjd_al.importers.tables.files import get_format_suffix, open_file, open_text
from hjd_al.importers.tables.limits import check_batch_size, check_parquet_size, read_json_chunks
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.task import normalize_name
from hjd_al.util.text import replace_surrogates

Record = tuple[str, Any]  # the location, and a value that should be a dictionary
_PARQUET_BATCH_ROWS = 64  # small, since a dictionary-encoded value is copied for each row that has it


def read_json(path: str, columns: ColumnSpec, import_log: ImportLog) -> Iterator[Row]:
    """Read the rows of a JSON or JSON Lines file. For a Label Studio task, the row is its `data`."""
    records = read_json_records(path, columns, import_log)
    return convert_records_to_rows(
        ((location, _convert_task_to_record(r) if is_label_studio_task(r) else r) for location, r in records), columns
    )


def read_parquet(path: str, columns: ColumnSpec, import_log: ImportLog) -> Iterator[Row]:
    try:
        with open_file(path) as file:
            table = pq.ParquetFile(file)
            records = _read_parquet_records(table)
            if b"huggingface" in (table.schema_arrow.metadata or {}):
                records = _decode_class_labels(records, Features.from_arrow_schema(table.schema_arrow))
            yield from read_objects(records, columns)
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except pa.ArrowException as error:
        raise InputError(f"it is not a Parquet file ({error}). Save it again.") from error


def _read_parquet_records(table: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    check_parquet_size(table.metadata)
    row_number = 1
    for batch in table.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
        check_batch_size(batch, row_number)
        row_number += batch.num_rows
        yield from batch.to_pylist()


def read_objects(data: Any, columns: ColumnSpec) -> Iterator[Row]:
    """Read dictionaries, a pandas DataFrame or a Hugging Face data set, whose class ids are converted to names."""
    if hasattr(data, "iterrows"):
        records = data.astype(object).where(data.notna(), None).to_dict("records")
    elif hasattr(data, "features"):
        records = _decode_class_labels(data, data.features or {})
    else:
        records = data
    return convert_records_to_rows(((f"row {n}", record) for n, record in enumerate(records, 1)), columns)


def read_json_records(
    path: str, columns: ColumnSpec | None = None, import_log: ImportLog | None = None
) -> Iterator[Record]:
    """Yield the records of JSON Lines, a list, an object that wraps one list, or an object keyed by id.

    Numbers are returned as strings, exactly as written.
    """
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    with open_text(path, import_log) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        first_lines = list(islice(lines, 2))
        number = 1
        try:
            if (
                len(first_lines) == 2
                and first_lines[0][1].lstrip().startswith("{")
                and first_lines[0][1].rstrip().endswith("}")
            ):
                for number, line in chain(first_lines, lines):
                    yield f"line {number}", decoder.decode(line.rstrip())
                return
            if get_format_suffix(path) != ".json":  # `open_text` has checked only the length of its lines
                with open_file(path) as binary_file:
                    deque(read_json_chunks(binary_file), maxlen=0)
            file.seek(0)
            document = decoder.decode(source := file.read()) if first_lines else []
        except json.JSONDecodeError as error:
            raise InputError(
                f"line {number + error.lineno - 1} is not valid JSON ({error.msg}). Correct it."
            ) from error
    if isinstance(document, dict) and get_format_suffix(path) == ".json" and not is_label_studio_task(document):
        document = _extract_records(document, source, columns)
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"record {number}", record


def convert_records_to_rows(records: Iterable[Record], columns: ColumnSpec) -> Iterator[Row]:
    """Yield the specified columns of each record. A key that a record lacks is treated as an empty cell."""
    nonempty_records = _iter_nonempty_records(records, columns)
    buffered_records = []
    seen_keys = dict[str, None]()
    for location, record in nonempty_records:
        buffered_records.append((location, record))
        if not record.keys() <= seen_keys.keys():
            seen_keys |= dict.fromkeys(record)
            header = list({normalize_name(str(key)): key for key in seen_keys}.values())
            if columns.match_header(header) is not None and not columns.list_unmatched_patterns(header):
                break
    else:
        if buffered_records:
            raise columns.build_missing_column_error(seen_keys)
    empty_cells = dict.fromkeys(columns.mandatory_columns)
    keys_by_shape: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for location, record in chain(buffered_records, nonempty_records):
        if (keys := keys_by_shape.get(shape := tuple(record))) is None:
            keys = keys_by_shape[shape] = [(name, shape[index]) for name, index in columns.find_indices(shape).items()]
        cells = empty_cells.copy()
        for name, key in keys:
            cells[name] = replace_surrogates(cell) if isinstance(cell := record[key], str) else cell
        yield location, cells


def is_label_studio_task(record: Any) -> bool:
    """Return whether `record` has the structure in which Label Studio imports and exports a task."""
    return (
        isinstance(record, dict)
        and isinstance(record.get("data"), dict)
        and (isinstance(record.get("annotations"), list) or record.keys() <= {"id", "data", "meta", "predictions"})
    )


def _convert_task_to_record(task: dict[str, Any]) -> dict[str, Any]:
    data: dict[str, Any] = task["data"]
    return _add_default_id(data, task["id"]) if "id" in task and "item_id" not in data else data


def _add_default_id(record: dict[str, Any], item_id: str) -> dict[str, Any]:
    return record if "id" in map(normalize_name, record) else {"id": item_id} | record


def _extract_records(document: dict[str, Any], source: str, columns: ColumnSpec | None) -> list[Any]:
    """Return the records in the JSON object `document`, which may itself be the only record."""
    is_row = bool(columns and columns.required and columns.match_header(list(document)))
    lists = {key: v for key, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if len(lists) == 1:
        [inner_records] = lists.values()
        if is_row and columns and columns.match_header(list(inner_records[0])):
            raise InputError("both its object and those in its list could be the rows. Save the rows as one list.")
        return [document] if is_row else inner_records
    if lists and not is_row:
        raise InputError(f"it holds several lists of rows ({', '.join(list(lists)[:5])}). Save the rows as one list.")
    if not document or not all(isinstance(value, list | dict) for value in document.values()):
        return [document]
    if is_row or not all(isinstance(value, dict) for value in document.values()):
        raise InputError('it seems to hold columns. Give one object a row; in pandas, to_json(orient="records").')
    [(key, key_count)] = Counter(key for key, _ in json.loads(source, object_pairs_hook=list)).most_common(1)
    if key_count > 1:
        raise InputError(f"it has the key {key!r} {key_count} times. Give each row a key of its own.")
    return [_add_default_id(record, key) for key, record in document.items()]


def _iter_nonempty_records(records: Iterable[Record], columns: ColumnSpec) -> Iterator[tuple[str, dict[str, Any]]]:
    for location, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f"{location} is not an object. Give one object a row, with the keys {list(columns.required)}."
            )
        if any(cell is not None and (not isinstance(cell, str) or cell) for cell in record.values()):
            yield location, record


def _decode_class_labels(rows: Iterable[dict[str, Any]], features: Mapping[str, Any]) -> Any:
    class_names = {key: feature.names for key, feature in features.items() if hasattr(feature, "names")}
    for row in rows:
        yield row | {
            key: names[row[key]] for key, names in class_names.items() if row[key] is not None and row[key] >= 0
        }
