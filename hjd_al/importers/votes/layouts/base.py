"""The columns, checks and row type that all layouts of a table of votes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hjd_al.errors import InputError
from hjd_al.importers.tables import Table
from hjd_al.importers.tables.columns import ColumnSpec, format_cell
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import ParsedAnswer, VoteOptions
from hjd_al.importers.votes.labels import LabelParser
from hjd_al.label_studio_format.annotations import format_explanation_control
from hjd_al.task import (
    MAIN_QUESTION,
    MAIN_QUESTION_ALIAS,
    MAX_NAME_CHARS,
    ExplanationSource,
    normalize_name,
    normalize_question_name,
)

_QUESTION_COLUMN = "question"
_MTURK_STATUS = "AssignmentStatus"
EXPLANATION_COLUMNS = ["explanation", format_explanation_control(MAIN_QUESTION)]
METADATA_COLUMNS = [*EXPLANATION_COLUMNS, "source", "annotation_id", "created_at", "updated_at", _MTURK_STATUS]
VOTE_COLUMNS = ["annotator", "label", *METADATA_COLUMNS]
_PRODIGY_MARKERS = ("_input_hash", "_task_hash", "_view_id", "_annotator_id", "_session_id")
QUALTRICS_STATUS_COLUMNS = ("Status", "DistributionChannel")
_QUALTRICS_TEST_VALUES = {"survey preview", "survey test", "spam", "preview", "test"}
_STATUS_COLUMNS = frozenset([_MTURK_STATUS, "answer", *QUALTRICS_STATUS_COLUMNS])


class VoteRow(NamedTuple):
    """One annotator's answers on one item."""

    location: str
    unit: str  # what the vote is in the file: a row, a cell, or an annotation
    cells: dict[str, Any]  # the columns that identify the item, and the metadata
    annotator: str
    email: str | None
    answers: list[ParsedAnswer]
    is_top_up: bool = False


def drop_reserved(names: Sequence[str], reserved_names: Sequence[str]) -> list[str]:
    """Return the `names` that differ from all `reserved_names` after normalization."""
    normalized_names = set(map(normalize_name, reserved_names))
    return [name for name in names if normalize_name(name) not in normalized_names]


def list_explanation_columns(question: str) -> list[str]:
    """Return the names that the explanation column of the secondary question `question` may have."""
    return [f"{question}_explanation", f"{question}_why", format_explanation_control(question)]


def parse_annotator(cell: Any, location: str) -> tuple[str, str | None]:
    """Return the name and the e-mail address in a name or a Label Studio user object."""
    if isinstance(cell, dict):
        name = format_cell(cell.get("id", cell.get("email")))
        email = format_cell(cell.get("email"))
    else:
        name = format_cell(cell)
        email = ""
    if (length := max(len(name), len(email))) > MAX_NAME_CHARS:
        raise InputError(
            f"{location} has an annotator name of {length:,} characters, and the limit is {MAX_NAME_CHARS}. "
            "Shorten it, or pass --map annotator=COLUMN."
        )
    return name, email or None


class VoteLayout(ABC):
    """Declares the columns to read, and converts each row that has them to `VoteRow`s.

    `parsers` has an entry for each question, and `question` is the one that the column `label` answers.
    """

    def __init__(
        self, parsers: Mapping[str, LabelParser], question: str, options: VoteOptions, import_log: ImportLog
    ) -> None:
        self.parsers = parsers
        self.question = question
        self.options = options
        self.import_log = import_log
        self.task = parsers[MAIN_QUESTION].task
        self.secondary_questions = [name for name in parsers if name != MAIN_QUESTION]
        self.source: ExplanationSource = "model" if options.model_explanations else "human"
        self.mapping = {normalize_name(name): column for name, column in options.columns.items()}
        self.item_identifiers = ["item_id", "id", *self.task.fields, *self.task.option_columns]
        argilla_columns = [column for column in self.mapping.values() if column.endswith(".responses")]
        self.marker_columns = ["answer", *_PRODIGY_MARKERS]  # written by the exporting tool, and never mapped
        self.marker_columns += [f"{column}.{suffix}" for column in argilla_columns for suffix in ("users", "status")]
        self._question_field = next(
            (name for name in self.task.fields if normalize_name(name) == _QUESTION_COLUMN), None
        )
        self._question_names = {normalize_name(parser.task.question): name for name, parser in parsers.items()}
        self._question_names |= {normalize_question_name(name): name for name in parsers}
        self._question_columns = [_QUESTION_COLUMN] if self.secondary_questions and not self._question_field else []
        labels = list(parsers[question].task.labels)
        other_columns = [*self.secondary_questions, *self.task.fields, "id", "item_id", _QUESTION_COLUMN, *VOTE_COLUMNS]
        self._label_columns = labels if drop_reserved(labels, other_columns) == labels else []
        self._absent_questions: set[str] = set()

    @abstractmethod
    def build_column_spec(self, source: Table) -> ColumnSpec:
        """Return the columns to read from `source`."""

    @abstractmethod
    def _convert_cells(self, location: str, cells: dict[str, Any]) -> Iterator[VoteRow]:
        """Yield the votes in a row that its exporting tool did not reject."""

    def convert_row(self, location: str, cells: dict[str, Any]) -> Iterator[VoteRow]:
        """Yield the votes in one row of the file, and record in `import_log` whatever is not a vote."""
        if not _STATUS_COLUMNS.isdisjoint(cells) and (reason := self._find_rejection_reason(cells)):
            self.import_log.record_skipped(location, reason)
        else:
            yield from self._convert_cells(location, cells)

    def has_label_columns(self, cells: Mapping[str, Any]) -> bool:
        """Return whether the row has an indicator column for each label instead of the column `label`."""
        return (
            "label" not in cells and bool(self._label_columns) and all(label in cells for label in self._label_columns)
        )

    def record_absent_questions(self) -> None:
        """Record the questions for which the file had no column. Call it after the last row."""
        if self._absent_questions:
            names = [name or "label" for name in self.parsers if name in self._absent_questions]
            self.import_log.notes[_QUESTION_COLUMN] = (
                f"No column answered the question{'s' * (len(names) > 1)} {', '.join(map(repr, names))}. "
                f"If the file has the answers under another name, add it again with --map {names[0]}=COLUMN."
            )

    def select_valid_answers(self, answers: Sequence[ParsedAnswer], location: str, unit: str) -> list[ParsedAnswer]:
        """Return the valid `answers`, and record the others as skipped.

        An unanswered question is not recorded if another question was answered.
        """
        answered = [answer for answer in answers if answer.choices is not None]
        if not answered:
            self.import_log.record_skipped(location, "it has no label", unit)
        elif len(answered) < len(answers) and any(answer.explanation and answer.choices is None for answer in answers):
            self.import_log.record_skipped(location, "its question has no label", "explanation")
        valid_answers = []
        for answer in answered:
            if len(answer.choices or ()) == 1 or self.parsers[answer.question].is_multilabel:
                valid_answers.append(answer)
            else:
                subject = f"the question {answer.question!r}" if answer.question else "the task"
                reason = f"it has several labels, and {subject} takes one" if answer.choices else "it has no label"
                self.import_log.record_skipped(location, reason, unit if len(answered) == 1 else "answer")
        return valid_answers

    def _find_rejection_reason(self, cells: dict[str, Any]) -> str | None:
        """Return the reason if the exporting tool marks the row as not a vote."""
        if normalize_name(format_cell(cells.get(_MTURK_STATUS))) == "rejected":
            return "its assignment was rejected"
        statuses = (normalize_name(format_cell(cells.get(column))) for column in QUALTRICS_STATUS_COLUMNS)
        if self.options.item_columns and not _QUALTRICS_TEST_VALUES.isdisjoint(statuses):
            return "Qualtrics marks it as a preview, a test or spam"
        label_column = normalize_name(self.mapping.get("label", ""))
        if label_column == "accept" or not cells.keys().isdisjoint(_PRODIGY_MARKERS):
            answer = normalize_name(format_cell(cells.get("answer")))
            # In a binary task, accept and reject are the labels.
            is_label = label_column == "answer" and (answer == "reject" or self.parsers[self.question].is_label(answer))
            if answer in ("ignore", "reject") and not is_label:
                return f"its answer in Prodigy is {answer!r}"
        return None

    def _build_row(
        self, location: str, unit: str, cells: dict[str, Any], cell: Any, answers: list[ParsedAnswer]
    ) -> VoteRow:
        annotator, email = parse_annotator(cell, location)
        if not annotator.strip():
            raise InputError(
                f"{location} names no annotator. Fill it in; any name but NA will do that is new to the item. "
                "For a file without an annotator column, pass --map annotator=COLUMN or --annotator-name NAME."
            )
        return VoteRow(location, unit, cells, annotator, email, answers)

    def _extract_question(self, cells: dict[str, Any], location: str) -> str:
        """Return the question that the row answers, and remove from `cells` a cell that names it.

        A field called "question" may hold either an item's text or a question's name.
        """
        column = self._question_field or _QUESTION_COLUMN
        if not self.secondary_questions or not (spelling := format_cell(cells.get(column)).strip()):
            return self.question
        if normalize_name(spelling) in self._question_names:
            del cells[column]
            self._absent_questions.clear()
            return self._question_names[normalize_name(spelling)]
        if self._question_field:
            return self.question
        names = ", ".join([MAIN_QUESTION_ALIAS, *self.secondary_questions])
        raise InputError(f"{location} has the question {spelling[:60]!r}. Change it to one of: {names}.")


def parse_explanation_source(cell: Any, default: ExplanationSource = "human") -> ExplanationSource:
    """Return "human" or "model" if `cell` says so, else `default`. Many tables use `source` for other data."""
    value = normalize_name(format_cell(cell))
    return "model" if value == "model" else "human" if value == "human" else default
