"""Parse the answer to one question from a cell, in any notation that annotation tools write."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.matching import match_label
from hjd_al.importers.nested import parse_container
from hjd_al.importers.tables.columns import NA, format_cell
from hjd_al.label_studio_format.annotations import ANSWER_KEYS
from hjd_al.questions import get_question
from hjd_al.task import EMPTY_SELECTION, LABEL_SEPARATOR, MAIN_QUESTION, Task, join_selected_labels, normalize_name

Choices = Sequence[str] | None  # label spellings as in the file; None if there is no answer
_SEPARATORS = (LABEL_SEPARATOR, "#", ";", ",")  # doccano joins labels by "#", Qualtrics by ","
_WRAPPER_KEYS = (*ANSWER_KEYS, "label", "labels")  # Label Studio's, then Mechanical Turk's
_BIT_VALUES = {"0": False, "1": True, "false": False, "true": True}
_INDICATOR_VALUES = _BIT_VALUES | {
    "": False,
    "no": False,
    "n": False,
    "off": False,
    "yes": True,
    "y": True,
    "on": True,
    "x": True,
}
_NO_ANSWER = ""


class LabelParser:
    """Parses cells for the question `name`. `label_map` maps a spelling to a label, or to "" for no answer."""

    def __init__(self, task: Task, label_map: Mapping[str, str], name: str = MAIN_QUESTION) -> None:
        self.task = task
        self.name = name
        self.is_multilabel = get_question(task).is_multilabel
        self.map_errors: dict[str, InputError] = {}  # by spelling, if its target is no label of this question
        self._label_map: dict[str, str] = {}
        for spelling, label in label_map.items():
            try:
                is_special = label == _NO_ANSWER or (self.is_multilabel and label == EMPTY_SELECTION)
                self._label_map[_normalize_spelling(spelling)] = (
                    label if is_special else match_label(task, label, "--map-label")
                )
            except InputError as error:
                self.map_errors[spelling] = error
        self.blank_choices: Choices = [""] if self._label_map.get("") else None
        self._labels_by_spelling: dict[str, str] = {}
        self._parse_string = lru_cache(4096)(self._parse_value)

    def parse_cell(self, cell: Any, location: str) -> Choices:
        """Return the label spellings in `cell`, without those that are mapped to no answer."""
        try:
            return self._parse_string(cell) if isinstance(cell, str) else self._parse_value(cell)
        except InputError as error:
            raise InputError(f"{location} {error}") from None

    def filter_choices(self, choices: Choices) -> Choices:
        """Apply the label map's entries for a blank and for spellings that mean no answer."""
        if choices is None:
            return self.blank_choices
        if not (choices and self._label_map):
            return choices
        return [choice for choice in choices if self._label_map.get(_normalize_spelling(choice)) != _NO_ANSWER] or None

    def find_label(self, spelling: str, location: str, options: Sequence[str] = ()) -> str:
        """Return the label for one of the spellings from `parse_cell`, or the marker for "none of these"."""
        if self.is_multilabel and spelling == EMPTY_SELECTION:
            return EMPTY_SELECTION
        if not options and spelling in self._labels_by_spelling:
            return self._labels_by_spelling[spelling]
        if self.name:
            location = f"{location.rstrip(',')}, for the question {self.name!r},"
        try:
            label = self._label_map.get(_normalize_spelling(spelling)) or match_label(
                self.task, spelling, location, options
            )
        except InputError as error:
            raise InputError(f"{error} Or pass --map-label SPELLING=LABEL, or SPELLING= for no answer.") from None
        if not options:
            self._labels_by_spelling[spelling] = label
        return label

    def join_labels(self, labels: Collection[str], location: str) -> str:
        """Return a set of labels, or of their codes, as one answer."""
        if EMPTY_SELECTION in labels and len(labels) > 1:
            raise InputError(f'{location} has "none of these" beside a label. Keep one or the other.')
        return join_selected_labels(labels)

    def is_label(self, spelling: str) -> bool:
        """Whether `spelling` is a label or a key of the label map."""
        normalized = _normalize_spelling(spelling)
        return normalized in self._label_map or bool(self.task.find_label(spelling) or self.task.find_label(normalized))

    def _parse_value(self, cell: Any) -> Choices:
        if cell is NA:
            cell = "NA" if self.is_label("NA") else ""
        container = parse_container(cell)
        if isinstance(cell, str) and container is not cell:
            is_option = self.task.options and not cell.lstrip().startswith('{"choices"')  # an option may be JSON
            container = cell if is_option or self.is_label(cell) else container
        if isinstance(container, list | dict):
            format_cell(container)  # raises RecursionError beyond the nesting limit
            spellings = self._extract_labels(container)
            if not spellings:
                return [] if self.is_multilabel else self.blank_choices
        elif not (cell_text := format_cell(cell).strip()):
            return self.blank_choices
        else:
            spellings = (
                self._split_labels(cell_text) if self.is_multilabel and not self.is_label(cell_text) else [cell_text]
            )
        return self.filter_choices(spellings) or None

    def _extract_labels(self, value: Any) -> list[str]:
        """Read a list of labels, a multi-hot vector, indicators by label, or a wrapper around one of these."""
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0]
        if isinstance(value, list):
            return self._decode_multi_hot(list(map(format_cell, value)))
        if not isinstance(value, dict):
            return [format_cell(value)]
        if value and all(self.is_label(format_cell(key)) for key in value) and value.keys().isdisjoint(ANSWER_KEYS):
            return [format_cell(key) for key, indicator in value.items() if _is_selected(format_cell(key), indicator)]
        keys = [key for key in _WRAPPER_KEYS if key in value] or list(value)
        if not keys or (len(keys) > 1 and keys[0] not in _WRAPPER_KEYS):
            raise InputError(
                f"has an object with the keys {keys[:10]} in place of a label. "
                "Select the answer with --map label=COLUMN.KEY."
            )
        return self._extract_labels(value[keys[0]])

    def _decode_multi_hot(self, spellings: list[str]) -> list[str]:
        """Return the labels that a multi-hot vector selects. Any other list is returned unchanged."""
        bits = [_normalize_spelling(spelling) for spelling in spellings]
        if not self.is_multilabel or len(bits) < 2 or not all(bit in _BIT_VALUES for bit in bits):
            return spellings
        labels = self.task.labels
        are_labels = all(map(self.is_label, bits))
        if are_labels and len(set(bits)) == len(bits):
            return spellings
        # With the two labels 0 and 1, [0, 1] is read as labels, so [1, 1] must not be read as a vector.
        if len(bits) != len(labels) or (len(labels) == 2 and self.is_label("0") and self.is_label("1")):
            raise InputError(
                f"has the list [{', '.join(bits[:20])}], which could be labels or a multi-hot vector over the "
                f"{len(labels)} labels. List each chosen label once, or give a column for each label."
            )
        return [label for label, bit in zip(labels, bits, strict=True) if _BIT_VALUES[bit]]

    def _split_labels(self, cell_text: str) -> list[str]:
        """Split at the first separator that yields only labels, or else at the first that occurs."""
        candidates = [self._split_at(cell_text, separator) for separator in _SEPARATORS if separator in cell_text]
        valid_candidates = (parts for parts in candidates if all(map(self.is_label, parts)))
        return next(valid_candidates, candidates[0] if candidates else [cell_text])

    def _split_at(self, cell_text: str, separator: str) -> list[str]:
        """Split at `separator`, preferring the longest label, since one such as "Yes, often" may contain it."""
        parts = cell_text.split(separator)
        spellings = []
        start = 0
        max_length = 1 + max(label.count(separator) for label in (*self.task.labels, *self._label_map))
        while start < len(parts):
            lengths = range(max_length, 1, -1)
            length = next((n for n in lengths if self.is_label(separator.join(parts[start : start + n]))), 1)
            spellings.append(separator.join(parts[start : start + length]).strip())
            start += length
        return [spelling for spelling in spellings if spelling]


def create_label_parsers(tasks: Mapping[str, Task], label_map: Mapping[str, str]) -> dict[str, LabelParser]:
    """Return a parser for each question. Raise `InputError` if `label_map` has a target that no question has."""
    parsers = {name: LabelParser(task, label_map, name) for name, task in tasks.items()}
    for spelling, error in next(iter(parsers.values())).map_errors.items():
        if all(spelling in parser.map_errors for parser in parsers.values()):
            raise error
    return parsers


def _is_selected(label: str, indicator: Any) -> bool:
    """Return whether `indicator` selects `label`. Qualtrics uses the label itself as the indicator."""
    value = _normalize_spelling(format_cell(indicator))
    if value not in _INDICATOR_VALUES and value != _normalize_spelling(label):
        raise InputError(
            f"has the value {value[:40]!r} for the label {label!r}. Write 1 if the label was chosen, and 0 if not."
        )
    return _INDICATOR_VALUES.get(value, True)


def _normalize_spelling(spelling: Any) -> str:
    """Normalize `spelling` for comparison. pandas writes -99 as -99.0 if its column has an empty cell."""
    normalized = normalize_name(format_cell(spelling)).replace("\u2212", "-")
    return match[1] if (match := re.fullmatch(r"(-?\d+)\.0+", normalized)) else normalized
