"""Match column names in a header regardless of spelling, and convert cells to strings."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hjd_al.errors import InputError
from hjd_al.task import normalize_name

Row = tuple[str, dict[str, Any]]  # the location, such as "line 7", and the cells by column name
PATTERN_PREFIX = "\0"
MAX_CELL_CHARS = 1_000_000
MAX_NESTING_DEPTH = 50
_NULL_STRINGS = {"None", "nan", "<NA>", "NaT"}  # str() of the null values of Python and pandas
_SCIENTIFIC_NOTATION = re.compile(r"\d(\.\d+)?[eE]\+\d\d")


class _MissingValue:
    def __str__(self) -> str:
        return ""


NA = _MissingValue()  # an unquoted NA, which is an empty cell unless it is an id or a label


@dataclass(frozen=True)
class ColumnSpec:
    """Specifies the columns to read. `mapping` gives the file's name for any required or optional column."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    mapping: Mapping[str, str] = field(default_factory=dict)
    patterns: Sequence[str] = ()  # each must match other columns, read as PATTERN_PREFIX + column name
    error_hint: str = ""  # appended to the error for a missing column
    allows_plain_text: bool = False  # a .txt file without a header holds the one required column
    implicit: Sequence[str] = ()  # read like optional columns, but `mapping` cannot name them
    # An unmapped required column may be absent if all the columns of one of its alternatives are present.
    alternatives: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    pattern_option: str = "--annotators"  # the option that gave `patterns`, for error messages
    includes_descriptions: bool = False  # whether Qualtrics' row of question texts is read as a row
    paths: Mapping[str, str] = field(default_factory=dict)  # mapped columns that may be nested; see `parent_keys`

    def __post_init__(self) -> None:
        valid_names = [*self.required, *self.optional]
        if invalid_names := [
            name for name in self.mapping if normalize_name(name) not in map(normalize_name, valid_names)
        ]:
            raise InputError(
                f"--map names {invalid_names[0]!r}. "
                f"Write --map NAME=COLUMN, with NAME one of: {', '.join(valid_names)}."
            )

    @cached_property
    def mandatory_columns(self) -> dict[str, str]:
        """The file's name for each column that is mapped, or required without an alternative."""
        mapping = {normalize_name(name): column for name, column in self.mapping.items()}
        names = [name for name in self.required if normalize_name(name) in mapping or not self.alternatives.get(name)]
        names += [name for name in self.optional if normalize_name(name) in mapping]
        return {name: mapping.get(normalize_name(name), name) for name in names}

    @cached_property
    def parent_keys(self) -> dict[str, tuple[str, str]]:
        """If the header lacks the path a.b.c, the column a.b or a is also read under one of these keys.

        Each key maps to the name that has the path, and to the rest of the path. Longer prefixes come first.
        """
        return {
            f"{name}\0{path[: dot.start()]}": (name, path[dot.end() :])
            for name, path in self.paths.items()
            for dot in reversed(list(re.finditer(r"\.", path)))
        }

    def find_indices(self, header: Sequence[Any]) -> dict[str, int]:
        """Return the index in `header` of each specified column that is present."""
        cells = [normalize_name(format_cell(cell)) for cell in header]
        spellings = {
            name: normalize_name(self.mandatory_columns.get(name, name)) for name in (*self.required, *self.optional)
        }
        indices = {name: cells.index(spelling) for name, spelling in spellings.items() if spelling in cells}
        for key, (name, _) in self.parent_keys.items():
            if name not in indices and (parent := normalize_name(key.partition("\0")[2])) in cells:
                indices[name] = indices[key] = cells.index(parent)
        implicit = {name: cells.index(normalize_name(name)) for name in self.implicit if normalize_name(name) in cells}
        for pattern in self.patterns:
            used_indices = {*indices.values(), *implicit.values()}
            matches = [i for i, cell in enumerate(cells) if _is_pattern_match(cell, pattern) and i not in used_indices]
            indices |= {PATTERN_PREFIX + format_cell(header[index]).strip(): index for index in matches}
        counts = Counter(cells)
        duplicates = [header[index] for index in indices.values() if counts[cells[index]] > 1]
        indices = implicit | indices
        if duplicates and self._has_required_columns(indices):
            raise InputError(f"two columns are called {duplicates[0]!r}. Rename or remove one.")
        return indices

    def match_header(self, header: Sequence[Any]) -> dict[str, int] | None:
        """Return the result of `find_indices`, or None if `header` lacks a required column.

        One matching pattern suffices, because a sheet may lack an annotator's column.
        """
        return indices if self._has_required_columns(indices := self.find_indices(header)) else None

    def list_unmatched_patterns(self, header: Iterable[Any]) -> list[str]:
        cells = [normalize_name(format_cell(cell)) for cell in header]
        return [pattern for pattern in self.patterns if not any(_is_pattern_match(cell, pattern) for cell in cells)]

    def require_patterns(self, header: Sequence[Any]) -> None:
        if self.list_unmatched_patterns(header):
            raise self.build_missing_column_error(header)

    def describe_missing_column(self, header: Iterable[Any]) -> str:
        """Return a clause that names a column or pattern that `header` lacks."""
        return self._describe_problem_and_remedy(list(header))[0]

    def build_missing_column_error(self, header: Iterable[Any]) -> InputError:
        present_names = list(dict.fromkeys(format_cell(cell).strip() for cell in header if format_cell(cell).strip()))
        problem, remedy = self._describe_problem_and_remedy(present_names)
        listing = ", ".join(cell[:40] for cell in present_names[:20]) or "none"
        return InputError(f"{problem}. Found: {listing}. {remedy}{self.error_hint}")

    def _has_required_columns(self, indices: dict[str, int]) -> bool:
        pattern_match_count = sum(name.startswith(PATTERN_PREFIX) for name in indices)
        return not self._list_absent(indices.keys()) and (not self.patterns or 0 < pattern_match_count < len(indices))

    def _list_absent(self, present: Collection[str]) -> list[str]:
        """Return the required or mapped names that are neither in `present` nor replaced by an alternative."""

        def has_alternative(name: str) -> bool:
            return name not in self.mandatory_columns and any(
                set(group) <= set(present) for group in self.alternatives[name]
            )

        return [
            name
            for name in (*self.required, *self.mandatory_columns)
            if name not in present and not has_alternative(name)
        ]

    def _describe_problem_and_remedy(self, header: Sequence[Any]) -> tuple[str, str]:
        if patterns := self.list_unmatched_patterns(header):
            return f"no column is called like {patterns[0]!r}", f"Correct {self.pattern_option}."
        cells = {normalize_name(format_cell(cell)) for cell in header}
        names = (*self.required, *self.optional, *self.implicit)
        present = {name for name in names if normalize_name(self.mandatory_columns.get(name, name)) in cells}
        present |= {
            name for key, (name, _) in self.parent_keys.items() if normalize_name(key.partition("\0")[2]) in cells
        }
        name = (self._list_absent(present) or self.optional or self.required)[0]
        column = self.mandatory_columns.get(name, name)
        return f"there is no column {column!r}", f"Rename a column, or pass --map {name}=COLUMN."


def _is_pattern_match(normalized_name: str, pattern: str) -> bool:
    """Return whether `normalized_name` matches `pattern`, in which only `*` is a wildcard."""
    return bool(
        normalized_name and re.fullmatch(".*".join(map(re.escape, normalize_name(pattern).split("*"))), normalized_name)
    )


def extract_wildcard_match(column: str, pattern: str) -> str:
    """Return the part of `column` that the only `*` in `pattern` matches, or "" if there is none."""
    parts = [re.escape(part).replace("_", "[ _]") for part in pattern.strip().split("*")]
    match = re.fullmatch("(.*)".join(parts), column, re.IGNORECASE) if len(parts) == 2 else None
    return match[1] if match else ""


def format_cell(cell: Any) -> str:
    """Return `cell` as the string that its file shows. Containers and booleans become JSON; null is empty."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool | list | dict):
        if _is_deeper_than(cell, MAX_NESTING_DEPTH):
            raise RecursionError
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if (string := str(cell)) in _NULL_STRINGS else string


def parse_identifier(cell: Any, location: str) -> str:
    """Return the id in `cell` as written. Raise `InputError` if a spreadsheet has rounded it."""
    cell_text = "NA" if cell is NA else format_cell(cell).strip()
    if "+" in cell_text and _SCIENTIFIC_NOTATION.fullmatch(cell_text):
        raise InputError(
            f"{location} has the id {cell_text}, which has lost digits by being stored as a number. "
            "Make the file again from its source, with that column formatted as text."
        )
    return cell_text


def strip_float_suffix(name: str) -> str:
    """Remove ".0" from an integer id. pandas writes 7 as 7.0 if its column has an empty cell."""
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def _is_deeper_than(value: Any, max_depth: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    return not max_depth or any(
        _is_deeper_than(v, max_depth - 1) for v in (value.values() if isinstance(value, dict) else value)
    )
