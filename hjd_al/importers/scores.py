"""Import a model's scores or labels from a table, atomically."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hjd_al.config.sources import BUILT_IN_SOURCES
from hjd_al.errors import InputError
from hjd_al.importers.matching import ItemMatcher
from hjd_al.importers.score_values import infer_score_scale, parse_score
from hjd_al.importers.tables import Table, annotate_read_errors, read_table
from hjd_al.importers.tables.columns import ColumnSpec, format_cell, parse_identifier
from hjd_al.importers.tables.skipped_rows import ImportLog
from hjd_al.importers.votes.labels import create_label_parsers
from hjd_al.questions import get_question
from hjd_al.schemas import ScoreImportResult
from hjd_al.storage import Store
from hjd_al.storage.scores import ScoreRepository, ScoreSet
from hjd_al.task import MAIN_QUESTION, Task, normalize_name

MAX_SCORE_SETS = 100
_ID_COLUMN = "item_id"
_LABEL_COLUMN = "label"


def import_scores(
    task: Task,
    store: Store,
    source: Table,
    name: str,
    mapping: Mapping[str, str],
    label_map: Mapping[str, str],
    *,
    replace: bool,
) -> ScoreImportResult:
    _validate_name(name, store.scores.list_names(), replace=replace)
    import_log = ImportLog()
    with annotate_read_errors(source), store.transaction():  # otherwise each lookup of an id takes a file lock
        row_parser = _RowParser(task, store, mapping, label_map)
        scores_by_key, locations = _read_rows(row_parser, ItemMatcher(task, store), source, import_log)
        scores = np.array(list(scores_by_key.values()))
        scale = infer_score_scale(scores, locations, is_multilabel=get_question(task).is_multilabel)
    notes = list(import_log.notes.values())
    if scale == "percentages":
        scores /= 100
        notes.append("The scores are percentages, and were divided by 100.")
    if scale != "logits":
        scores = scores.clip(0, 1)
    store.scores.save_score_set(
        name, ScoreSet(task.labels, scale == "logits", dict(zip(scores_by_key, scores.tolist(), strict=True)))
    )
    store.create_import_snapshot()
    return ScoreImportResult(
        name=name,
        items=len(scores_by_key),
        read_as="labels" if row_parser.reads_labels else "logits" if scale == "logits" else "probabilities",
        voted_without_scores=len(store.ledger.get_voted_item_keys() - scores_by_key.keys()),
        left_out=import_log.list_skipped(),
        notes=notes,
    )


class _RowParser:
    """Parses a row's score columns or, if the table lacks them or `mapping` names `label`, its label as one-hot."""

    def __init__(self, task: Task, store: Store, mapping: Mapping[str, str], label_map: Mapping[str, str]) -> None:
        self._task = task
        self._question = get_question(task)
        self._items = store.items
        self._label_parser = create_label_parsers({MAIN_QUESTION: task}, label_map)[MAIN_QUESTION]
        self._accepts_labels = not task.find_label(_LABEL_COLUMN)  # otherwise that column holds a label's scores
        self.reads_labels = False
        if not self._accepts_labels:
            self.columns = ColumnSpec([_ID_COLUMN, *task.labels], [], mapping)
        elif _LABEL_COLUMN in map(normalize_name, mapping):
            self.columns = ColumnSpec([_ID_COLUMN, _LABEL_COLUMN], [], mapping)
        else:
            self.columns = ColumnSpec(
                [_ID_COLUMN, *task.labels],
                [_LABEL_COLUMN],
                mapping,
                alternatives={label: [[_LABEL_COLUMN]] for label in task.labels},
                error_hint=" For plain labels, give one column `label`, or pass --map label=COLUMN.",
            )

    def parse_scores(self, cells: dict[str, Any], location: str, key: int) -> list[float] | None:
        """Return the score of each label for the item `key`, or None if the row is incomplete."""
        labels = self._task.labels
        reads_labels = self._accepts_labels and _LABEL_COLUMN in cells and not cells.keys() >= set(labels)
        self.reads_labels |= reads_labels
        if reads_labels:
            return self._parse_label(cells[_LABEL_COLUMN], location, key)
        scores = [parse_score(cells[label], location) for label in labels if format_cell(cells.get(label)).strip()]
        return scores if len(scores) == len(labels) else None

    def swap_scores(self, scores: Sequence[float]) -> list[float]:
        labels = self._task.labels
        return [scores[labels.index(self._question.swap_label(label))] for label in labels]

    def _parse_label(self, cell: Any, location: str, key: int) -> list[float] | None:
        parser = self._label_parser
        if (spellings := parser.parse_cell(cell, location)) is None:
            return None
        options = self._items.get_items([key])[0].options if self._task.options else ()
        selected_labels = {parser.find_label(spelling, location, options) for spelling in spellings}
        parser.join_labels(selected_labels, location)  # rejects "none of these" beside a label
        if len(selected_labels) > 1 and not parser.is_multilabel:
            raise InputError(f"{location} has {len(selected_labels)} labels, but the question takes one. Keep one.")
        return [float(label in selected_labels) for label in self._task.labels]


def _read_rows(
    row_parser: _RowParser, matcher: ItemMatcher, source: Table, import_log: ImportLog
) -> tuple[dict[int, list[float]], list[str]]:
    """Return the scores by item key, with pairs in the item's stored order, and the location of each row."""
    scores_by_key: dict[int, list[float]] = {}
    locations = []
    for location, cells in read_table(source, row_parser.columns, import_log):
        item_id = parse_identifier(cells[_ID_COLUMN], location)
        key, is_swapped = matcher.resolve_id(item_id)
        if key is None:
            import_log.record_skipped(location, "no item has its id")
            continue
        if (scores := row_parser.parse_scores(cells, location, key)) is None:
            reason = "it has no label" if row_parser.reads_labels else "it lacks the score of a label"
            import_log.record_skipped(location, reason)
            continue
        scores = row_parser.swap_scores(scores) if is_swapped else scores
        if key not in scores_by_key:
            scores_by_key[key] = scores
            locations.append(location)
        elif scores_by_key[key] == scores:
            import_log.record_skipped(location, "it repeats an earlier row")
        else:
            raise InputError(f"{location} gives the item {item_id[:60]!r} other scores than before. Keep one row.")
    if not scores_by_key:
        raise InputError(import_log.format_error("it has no scores for any item of this project."))
    return scores_by_key, locations


def remove_score_set(score_repository: ScoreRepository, name: str) -> None:
    if name not in (names := score_repository.list_names()):
        raise InputError(f"There are no scores called {name!r}. This question has: {', '.join(names) or 'none'}.")
    score_repository.delete_score_set(name)


def _validate_name(name: str, existing_names: Sequence[str], *, replace: bool) -> None:
    is_reserved = name not in existing_names and normalize_name(name) in map(normalize_name, BUILT_IN_SOURCES)
    if is_reserved or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_./:-]{0,59}", name):
        raise InputError(
            "The scores need another --name: up to 60 letters, digits and the marks _ . / : -, "
            f"and none of {', '.join(BUILT_IN_SOURCES)}."
        )
    if name in existing_names and not replace:
        raise InputError(f"There are scores called {name!r} already. Pass --replace, or choose another --name.")
    if name not in existing_names and len(existing_names) >= MAX_SCORE_SETS:
        raise InputError(f"A question takes {MAX_SCORE_SETS} sets of scores. Remove one with `add-scores --remove`.")
