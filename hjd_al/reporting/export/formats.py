"""Write rows as JSON Lines, CSV or Parquet."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, Literal

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from hjd_al.util.spreadsheets import escape_formula

Record = dict[str, Any]
ColumnType = Literal[
    "string",
    "string_list",
    "integer",
    "float",
    "interval",
    "boolean",
    "count_by_label",
    "probability_by_label",
    "interval_by_label",
    "explanations",
    "pairwise_explanations",
]
_ROW_GROUP_SIZE = 10_000
_BOUND_NAMES = ("low", "high")


@dataclass(frozen=True)
class TableSchema:
    """The columns of a table, each with a type or a nested schema. In JSON Lines, a row omits absent columns."""

    columns: Mapping[str, ColumnType | TableSchema]
    labels: Sequence[str] = ()

    def to_arrow(self) -> Any:
        def build_label_struct(column_type: Any) -> Any:
            return pa.struct([(label, column_type) for label in self.labels])

        explanation_fields = [(name, pa.string()) for name in ("label", "text", "source")]
        types = {
            "string": pa.string(),
            "string_list": pa.list_(pa.string()),
            "integer": pa.int64(),
            "float": pa.float64(),
            "interval": pa.list_(pa.float64()),
            "boolean": pa.bool_(),
            "count_by_label": build_label_struct(pa.int64()),
            "probability_by_label": build_label_struct(pa.float64()),
            "interval_by_label": build_label_struct(pa.list_(pa.float64())),
            "explanations": pa.list_(pa.struct(explanation_fields)),
            "pairwise_explanations": pa.list_(pa.struct([*explanation_fields, ("swapped", pa.bool_())])),
        }
        return pa.schema(
            (name, pa.struct(column_type.to_arrow()) if isinstance(column_type, TableSchema) else types[column_type])
            for name, column_type in self.columns.items()
        )

    def select_columns(self, row: Record) -> Record:
        return {
            name: column_type.select_columns(row[name]) if isinstance(column_type, TableSchema) else row[name]
            for name, column_type in self.columns.items()
            if name in row
        }

    def flatten_row(self, row: Record) -> Iterator[tuple[str, Any]]:
        """Yield (column name, value) for each CSV cell of `row`."""
        for name, column_type in self.columns.items():
            value = row.get(name)
            if isinstance(column_type, TableSchema):
                yield from (
                    (f"{name}.{nested_name}", cell) for nested_name, cell in column_type.flatten_row(value or {})
                )
            elif column_type in ("count_by_label", "probability_by_label"):
                yield from ((f"{name}.{label}", value and value[label]) for label in self.labels)
            elif column_type == "interval_by_label":
                for label in self.labels:
                    yield from _flatten_interval(f"{name}.{label}", value and value[label])
            elif column_type == "interval":
                yield from _flatten_interval(name, value)
            else:
                yield name, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value


def _flatten_interval(name: str, interval: Sequence[float] | None) -> Iterator[tuple[str, Any]]:
    return zip((f"{name}.{bound}" for bound in _BOUND_NAMES), interval or (None, None), strict=True)


def write_jsonl(path: Path, rows: Iterable[Record], schema: TableSchema) -> int:
    row_count = 0
    with path.open("w", encoding="utf-8") as file:
        for row_count, row in enumerate(rows, 1):  # noqa: B007
            file.write(json.dumps(schema.select_columns(row), ensure_ascii=False) + "\n")
    return row_count


def write_csv(path: Path, rows: Iterable[Record], schema: TableSchema) -> int:
    row_count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(escape_formula(name) for name, _ in schema.flatten_row({}))
        for row_count, row in enumerate(rows, 1):  # noqa: B007
            writer.writerow(escape_formula(cell) for _, cell in schema.flatten_row(row))
    return row_count


def write_parquet(path: Path, rows: Iterable[Record], schema: TableSchema, arrow_schema: Any = None) -> int:
    row_count = 0
    arrow_schema = arrow_schema or schema.to_arrow()
    with pq.ParquetWriter(path, arrow_schema) as writer:
        for row_group in batched(rows, _ROW_GROUP_SIZE, strict=False):
            writer.write_table(pa.Table.from_pylist(row_group, arrow_schema))
            row_count += len(row_group)
    return row_count


WRITERS: dict[str, Callable[[Path, Iterable[Record], TableSchema], int]] = {
    ".jsonl": write_jsonl,
    ".csv": write_csv,
    ".parquet": write_parquet,
}
