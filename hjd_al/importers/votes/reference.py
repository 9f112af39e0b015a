"""Read a reference crowd: a file with many recorded votes on each item."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hjd_al.errors import InputError
from hjd_al.importers.items import GROUP_COLUMN, derive_item_id, parse_group, parse_item_options, resolve_group_column
from hjd_al.importers.nested import parse_container, read_nested_table
from hjd_al.importers.tables import Table
from hjd_al.importers.tables.columns import ColumnSpec, format_cell, parse_identifier, strip_float_suffix
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.context import VoteOptions
from hjd_al.importers.votes.label_studio_export import convert_export_to_rows, load_export_tasks
from hjd_al.importers.votes.labels import Choices, LabelParser, create_label_parsers
from hjd_al.importers.votes.layouts import create_layout
from hjd_al.importers.votes.layouts.base import VOTE_COLUMNS, VoteLayout, VoteRow, parse_explanation_source
from hjd_al.importers.votes.layouts.wide import ItemResolver, resolve_item_by_wildcard
from hjd_al.questions import Question, get_question
from hjd_al.task import (
    MAIN_QUESTION,
    Explanation,
    Item,
    Task,
    normalize_name,
    normalize_question_name,
)
from hjd_al.util.arrays import Ints
from hjd_al.util.hashing import hash_texts
from hjd_al.util.text import normalize_text

MAX_CROWD_VOTES = 10_000_000


@dataclass
class CrowdItem:
    """An item with the votes of its reference crowd."""

    id: str
    item: Item | None  # None if the file lacks the task's fields
    counts: list[int]  # in the order of the task's labels
    explanations: list[Explanation]
    answers_by_annotator: dict[str, str] = field(default_factory=dict)  # empty if the file names no annotators
    declared_annotator_count: int = 0  # for multi-label counts, whose sum is not the number of annotators

    @property
    def vote_count(self) -> int:
        return len(self.answers_by_annotator) or self.declared_annotator_count or sum(self.counts)

    def exclude_annotators(self, names: Collection[str], question: Question) -> CrowdItem:
        remaining_answers = {name: answer for name, answer in self.answers_by_annotator.items() if name not in names}
        if remaining_answers == self.answers_by_annotator:
            return self
        label_counts = Counter(
            label for answer in remaining_answers.values() for label in question.get_selected_labels(answer)
        )
        return replace(
            self, counts=[label_counts[label] for label in question.labels], answers_by_annotator=remaining_answers
        )


def stack_crowd_counts(question: Question, crowd: Sequence[CrowdItem]) -> Ints:
    """Return the vote counts of `crowd`, of shape (n_subtasks, n_items, n_labels_per_subtask)."""
    return question.split_by_subtask(
        np.array([crowd_item.counts for crowd_item in crowd]), np.array([crowd_item.vote_count for crowd_item in crowd])
    )


def read_crowd(
    source: Table,
    task: Task,
    mapping: Mapping[str, str],
    report: Callable[[str], None] = lambda _: None,
    question_name: str | None = None,
    *,
    options: VoteOptions | None = None,
    resolve_item: ItemResolver = resolve_item_by_wildcard,
) -> list[CrowdItem]:
    """Read per-item counts, from `votes` or from a column for each label, or any layout of single votes.

    `question_name` selects the question if the project has several. `options` describes the layout, apart from
    `mapping`. After the last row, `report` receives each message about skipped rows or assumptions.
    """
    group_columns, mapping = resolve_group_column(task, mapping)
    options = replace(options or VoteOptions(), columns=mapping)
    import_log = ImportLog()
    parsers = create_label_parsers({MAIN_QUESTION: task}, options.label_map)
    layout = create_layout(
        parsers,
        MAIN_QUESTION,
        replace(options, columns=_map_question_to_label(mapping, question_name)),
        import_log,
        resolve_item,
    )
    builder = _CrowdBuilder(layout, has_group=bool(group_columns))
    if tasks := load_export_tasks(source, layout):
        builder.add_votes(convert_export_to_rows(tasks, layout, question_name or MAIN_QUESTION))
    elif options.item_columns:
        for location, cells in read_nested_table(source, layout.build_column_spec(source), import_log):
            builder.add_votes(layout.convert_row(location, cells))
    else:
        _read_rows(source, builder, mapping, group_columns, question_name)
    if len({bool(crowd_item.answers_by_annotator) for crowd_item in builder.crowd.values()}) > 1:
        raise InputError("it names the annotators of some items only. Name them for all, or give counts for all.")
    for message in import_log.list_messages():
        report(message)
    return list(builder.crowd.values())


def _map_question_to_label(mapping: Mapping[str, str], question_name: str | None) -> Mapping[str, str]:
    """Map `label` to the column of `question_name`, because a crowd's layout has a single question."""
    column = next(
        (
            column
            for key, column in mapping.items()
            if question_name and normalize_name(key) == normalize_name(question_name)
        ),
        None,
    )
    return {**mapping, "label": column} if column else mapping


def _read_rows(
    source: Table,
    builder: _CrowdBuilder,
    mapping: Mapping[str, str],
    group_columns: list[str],
    question_name: str | None,
) -> None:
    layout = builder.layout
    task = builder.task
    item_level_columns = ["item_id", "votes", "explanations", *task.fields, *task.option_columns, *group_columns]
    item_level_columns += ["voters"] if get_question(task).is_multilabel else []
    reserved_names = {normalize_name(column) for column in ("id", *item_level_columns)}
    labels_by_column = {
        column: label
        for label in task.labels
        for column in (label, f"votes.{label}")
        if normalize_name(column) not in reserved_names
    }
    reserved_names |= set(map(normalize_name, labels_by_column))
    vote_columns = [] if layout.options.annotators else [*VOTE_COLUMNS, "explanation_source"]
    vote_columns = [column for column in vote_columns if normalize_name(column) not in reserved_names]
    selector = _QuestionCellSelector(question_name, task, [*item_level_columns, *labels_by_column, *vote_columns])
    columns = ColumnSpec(
        ["id"],
        selector.columns,
        mapping,
        layout.options.annotators,
        implicit=[] if layout.options.annotators else layout.marker_columns,
        alternatives={"id": [["item_id"], task.fields]},
    )
    for location, row in read_nested_table(source, columns, layout.import_log):
        if (cells := selector.select_cells(row)) is None:
            layout.import_log.record_skipped(location, f"it has no answer to the question {question_name or 'task'!r}")
            continue
        counts_by_label = {label: cells[column] for column, label in labels_by_column.items() if column in cells}
        if "explanation_source" in cells:
            cells["source"] = cells["explanation_source"]
        has_annotator = "annotator" in vote_columns and "annotator" in cells
        has_label = "label" in vote_columns and "label" in cells and (has_annotator or "label" in layout.mapping)
        is_vote_row = (has_label and not counts_by_label) or (has_annotator and layout.has_label_columns(cells))
        if "votes" in cells and _has_single_votes(votes := parse_container(cells["votes"]), builder.parser):
            builder.add_votes(vote._replace(cells=cells) for vote in layout.convert_row(location, {"label": votes}))
        elif layout.options.annotators or (is_vote_row and "votes" not in cells):
            builder.add_votes(layout.convert_row(location, cells))
        else:
            builder.add_counts(cells, _extract_counts(cells, counts_by_label, task, location), location)


def _has_single_votes(votes: Any, parser: LabelParser) -> bool:
    """Return whether `votes` is a list of vote objects or {annotator: label}, rather than counts by label."""
    if isinstance(votes, list):
        return bool(votes) and all(isinstance(vote, dict) for vote in votes)
    if not isinstance(votes, dict) or parser.task.options or any(parser.is_label(format_cell(key)) for key in votes):
        return False
    return any(parser.is_label(format_cell(value)) or isinstance(value, list) for value in votes.values())


class _CrowdBuilder:
    """Collects counts and single votes by item id."""

    def __init__(self, layout: VoteLayout, *, has_group: bool) -> None:
        self.layout = layout
        self.task = layout.task
        self.has_group = has_group
        self.parser = layout.parsers[MAIN_QUESTION]
        self.question = get_question(layout.task)
        self.crowd: dict[str, CrowdItem] = {}

    def add_counts(self, cells: dict[str, Any], counts: Any, location: str) -> None:
        crowd_item = self._get_or_create_item(cells, location, has_single_votes=False)
        _add_counts(crowd_item, counts, cells.get("voters"), self.parser, location)

    def add_votes(self, rows: Iterable[VoteRow]) -> None:
        previous_cells = None
        for location, _, cells, annotator, _, [answer], _ in rows:
            if cells is not previous_cells:  # the votes from one row of the file share its cells
                previous_cells = cells
                crowd_item = self._get_or_create_item(cells, location, has_single_votes=True)
            annotator_name = strip_float_suffix(normalize_text(parse_identifier(annotator, location)))
            if annotator_name in crowd_item.answers_by_annotator:
                raise InputError(
                    f"{location} has a second vote by {annotator_name!r} on its item. "
                    "Give each vote on an item an annotator of its own."
                )
            options = crowd_item.item.options if crowd_item.item else ()
            crowd_item.answers_by_annotator[annotator_name] = label = _join_choices(
                answer.choices, self.parser, location, options
            )
            for index in self.question.get_label_indices(label):
                crowd_item.counts[index] += 1
            if answer.explanation and "explanation" not in self.task.fields:
                crowd_item.explanations.append(Explanation(label, answer.explanation, answer.source))

    def _get_or_create_item(self, cells: dict[str, Any], location: str, *, has_single_votes: bool) -> CrowdItem:
        item_id = self._find_id(cells, location, has_single_votes=has_single_votes)
        if (crowd_item := self.crowd.get(item_id)) is None:
            item = _parse_item(item_id, cells, self.task, location, has_group=self.has_group)
            explanation_list = parse_container(cells.get("explanations"))
            explanations = _parse_explanations(explanation_list, self.parser, location, item.options if item else ())
            crowd_item = self.crowd[item_id] = CrowdItem(item_id, item, [0] * len(self.task.labels), explanations)
        elif not (has_single_votes and crowd_item.answers_by_annotator):
            raise InputError(f"{location} repeats the id {item_id!r}. Give each item one row, with its counts.")
        elif _has_text(cells, self.task) and _parse_item(item_id, cells, self.task, location) != crowd_item.item:
            raise InputError(f"{location} gives the id {item_id!r} another text. Give each text an id of its own.")
        return crowd_item

    def _find_id(self, cells: dict[str, Any], location: str, *, has_single_votes: bool) -> str:
        """Return the row's item id, or one derived from its text if it has none.

        In a table of single votes, `item_id` takes precedence over `id`, as in `add-votes`.
        """
        columns = ("item_id", "id") if has_single_votes and "id" not in self.layout.mapping else ("id", "item_id")
        for column in columns:
            if cells.get(column) is not None:
                return parse_identifier(cells[column], location)
        if item := _parse_item("", cells, self.task, location):
            return derive_item_id(item.texts + item.options)
        raise InputError(f"{location} has no id. Fill it in, or add the columns {list(self.task.fields)}.")


class _QuestionCellSelector:
    """Selects one question's cells in a file that may hold the votes on several questions."""

    def __init__(self, question_name: str | None, task: Task, columns: Sequence[str]) -> None:
        self.question_name = question_name
        self.prefix = f"questions.{question_name}."
        self.item_columns = {"id", "item_id", *task.fields, *task.option_columns}
        self.main_columns = {"explanation", "why", "explanations", "votes", *task.labels}  # those of the main question
        self.main_columns |= {f"votes.{label}" for label in task.labels}
        extra_columns = [] if question_name is None else ["question"]
        if question_name:
            extra_columns += ["questions", question_name, *(self.prefix + column for column in columns)]
        self.extra_columns = [
            column for column in extra_columns if normalize_name(column) not in map(normalize_name, columns)
        ]
        self.columns = [*columns, *self.extra_columns]

    def select_cells(self, cells: dict[str, Any]) -> dict[str, Any] | None:
        """Return `cells` as a single-question file would have them, or None if the question is unanswered."""
        extra_cells = {column: cells[column] for column in self.extra_columns if column in cells}
        if "question" in extra_cells and normalize_question_name(
            format_cell(extra_cells["question"])
        ) != normalize_question_name(self.question_name):
            return None
        if not self.question_name:
            return cells
        if self.question_name in extra_cells and (
            "annotator" in cells or isinstance(parse_container(extra_cells[self.question_name]), dict | list)
        ):
            question_cells = {column: cell for column, cell in cells.items() if column not in self.main_columns}
            question_cells |= {"annotator": cells.get("annotator"), "label": extra_cells[self.question_name]}
            is_answered = bool(format_cell(question_cells["label"]).strip())
        elif "questions" in extra_cells:
            nested = parse_container(extra_cells["questions"])
            nested_cells = nested.get(self.question_name) if isinstance(nested, dict) else None
            question_cells = nested_cells if isinstance(nested_cells, dict) else {}
            is_answered = _has_votes(question_cells)
        elif question_cells := {
            key.removeprefix(self.prefix): cell for key, cell in extra_cells.items() if key.startswith(self.prefix)
        }:
            is_answered = _has_votes(question_cells)
        else:
            return cells
        return (
            question_cells | {column: cells[column] for column in self.item_columns & cells.keys()}
            if is_answered
            else None
        )


def _has_votes(cells: dict[str, Any]) -> bool:
    """Return whether any count is nonzero. An export has zeros or empty cells for an unanswered question."""
    votes = parse_container(cells.get("votes"))
    counts = list(votes.values()) if isinstance(votes, dict) else [votes]
    counts += [cell for column, cell in cells.items() if column == "voters" or column.startswith("votes.")]
    return any(format_cell(count).strip() not in ("", "0", "0.0") for count in counts)


def _extract_counts(cells: dict[str, Any], counts_by_label: dict[str, Any], task: Task, location: str) -> Any:
    if len(counts_by_label) == len(task.labels):
        return counts_by_label
    if "votes" in cells:
        return parse_container(cells["votes"])
    missing_label = next(label for label in task.labels if label not in counts_by_label)
    raise InputError(
        f"{location} has no column 'votes', and none for the label {missing_label!r}. Rename a column, or pass --map. "
        "A table with a row for each vote needs the columns 'annotator' and 'label'."
    )


def _has_text(cells: dict[str, Any], task: Task) -> bool:
    return any(format_cell(cells.get(name)).strip() for name in task.fields)


def _parse_item(
    item_id: str, cells: dict[str, Any], task: Task, location: str, *, has_group: bool = False
) -> Item | None:
    if not set(task.fields) <= set(cells):
        return None
    texts = tuple(format_cell(cells[name]) for name in task.fields)
    options = parse_item_options(task, cells, location)
    if not _has_text(cells, task):
        raise InputError(f"{location} has no text. Fill it in, or remove the row.")
    group = parse_group(cells) if has_group and GROUP_COLUMN in cells else None
    return Item(0, item_id, texts, hash_texts(texts + options), options, group)


def _join_choices(choices: Choices, parser: LabelParser, location: str, options: Sequence[str]) -> str:
    return parser.join_labels({parser.find_label(choice, location, options) for choice in choices or ()}, location)


def _add_counts(
    crowd_item: CrowdItem, votes: Any, annotator_count_cell: Any, parser: LabelParser, location: str
) -> None:
    task = parser.task
    if not isinstance(votes, dict):
        raise InputError(f'{location}: votes must be whole counts by label, as in {{"{task.labels[0]}": 12}}.')
    counts = dict.fromkeys(task.labels, 0)
    options = crowd_item.item.options if crowd_item.item else ()
    for label, count in votes.items():
        for spelling in parser.filter_choices([format_cell(label)]) or ():
            name = spelling if spelling in counts else parser.find_label(spelling, location, options)
            if name in counts:  # the count of "none of these" follows from `voters`
                counts[name] += _parse_count(count, label, location)
    crowd_item.counts = list(counts.values())
    if get_question(task).is_multilabel:
        crowd_item.declared_annotator_count = _parse_count(annotator_count_cell, "voters", location)
        if crowd_item.declared_annotator_count < max(crowd_item.counts):
            raise InputError(
                f"{location} has {max(crowd_item.counts):,} ticks on one label, but "
                f"{crowd_item.declared_annotator_count:,} voters. Give the number of people "
                "who answered in the column 'voters'."
            )
    if not crowd_item.vote_count:
        raise InputError(f"{location} has no votes. Remove it.")


def _parse_count(cell: Any, column: str, location: str) -> int:
    digits = format_cell(cell).strip().removesuffix(".0") or "0"
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) <= MAX_CROWD_VOTES):
        raise InputError(f"{location}: votes must be whole counts in plain digits, but {column} has {digits[:20]!r}.")
    return int(digits)


def _parse_explanations(
    explanation_list: Any, parser: LabelParser, location: str, options: tuple[str, ...]
) -> list[Explanation]:
    def parse_label(cell: Any) -> str:
        if cell in parser.task.labels:
            return str(cell)
        choices = parser.parse_cell(cell, location) if parser.is_multilabel else None
        return _join_choices([format_cell(cell)] if choices is None else choices, parser, location, options)

    try:
        return [
            Explanation(
                parse_label(record["label"]),
                format_cell(record["text"]).strip(),
                parse_explanation_source(record.get("source")),
            )
            for record in explanation_list or []
        ]
    except TypeError, KeyError:
        raise InputError(f'{location}: explanations must be a list, as in [{{"label": "…", "text": "…"}}].') from None
