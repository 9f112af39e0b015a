"""Stable label codes, and validation of task changes against the stored votes."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sqlite_utils import Database

from hjd_al.errors import SettingsError
from hjd_al.questions import get_question
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.label_codes import ANSWER_EXPRESSION, get_codes_by_name, get_names_by_code
from hjd_al.storage.results import ResultRepository
from hjd_al.task import MAIN_QUESTION, Task, split_selected_labels
from hjd_al.util.hashing import compute_digest

_ALL_LABELS_QUERY = "SELECT question, name, code FROM labels ORDER BY rowid"


class LabelRepository:
    """The labels of one question.

    `validate_tasks`, `sync_tasks`, `copy_from` and `mark_offered` apply to all questions.
    """

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.question = question

    def get_codes(self) -> dict[str, str]:
        """Return the codes by label name."""
        return get_codes_by_name(self.db, self.question)

    def get_codes_by_spelling(self) -> dict[str, str]:
        """Return the code for each value that Label Studio may hold: a code, or a name that a script sent."""
        codes = self.get_codes()
        return codes | {code: code for code in codes.values()}

    def validate_tasks(self, tasks: Mapping[str, Task]) -> None:
        """Raise `SettingsError` if `tasks` would change the meaning of stored items or votes."""
        stored_schema = self._read_task_schema()
        schema = self._build_task_schema(tasks)
        changed_keys = [key for key in ("fields", "options") if stored_schema.get(key, []) != schema[key]]
        if changed_keys and ItemRepository(self.db).count_items():
            setting = "task.fields" if changed_keys[0] == "fields" else "task.options with task.labels"
            raise SettingsError(
                f"{setting} gives {schema[changed_keys[0]]}, but the stored items have "
                f"{stored_schema.get(changed_keys[0], [])}. Restore it, or start a new project."
            )
        for name, stored_kind in stored_schema.get("kinds", {MAIN_QUESTION: "choice"}).items():
            table = f"questions.{name}" if name else "task"
            labels = LabelRepository(self.db, name)
            removed_labels = set(labels.get_codes()) - set(tasks[name].labels if name in tasks else ())
            if name not in tasks and labels._get_used_labels():
                raise SettingsError(f"[{table}] is gone, but annotators answered it or were asked it. Put it back.")
            if removed_labels and (used_labels := sorted(removed_labels & labels._get_used_labels())):
                raise SettingsError(
                    f"{table}.labels lacks {used_labels}, which annotators chose or were offered. "
                    "Put it back, or if it has a new name and the same meaning, run `hjd-al rename-label OLD NEW`."
                )
            if schema["kinds"].get(name, stored_kind) != stored_kind and labels._get_used_labels():
                raise SettingsError(
                    f'{table}.kind is "{tasks[name].kind}", but annotators answered it or were asked it as '
                    f'"{stored_kind}". Put that back, or add a new question. '
                    'Only "choice" and "rating" can be exchanged.'
                )
            if (
                (side_codes := stored_schema.get("sides", {}).get(name)) != schema["sides"].get(name)
                and side_codes
                and labels._get_used_labels()
            ):
                raise SettingsError(
                    f"{table}.labels must begin with "
                    f"{[get_names_by_code(self.db, name)[code] for code in side_codes]}, because those name the two "
                    "texts in the stored votes. Put them back, and any tie after them."
                )

    def sync_tasks(self, tasks: Mapping[str, Task]) -> None:
        """Assign a code to each new label and delete removed labels. The caller must hold the project's lock."""
        self.validate_tasks(tasks)
        stored_codes = {(question, name): code for question, name, code in self.db.execute(_ALL_LABELS_QUERY)}
        task_labels = [(question, name) for question, task in tasks.items() for name in task.labels]
        if set(stored_codes) == set(task_labels) and self._build_task_schema(tasks) == self._read_task_schema():
            return
        removed_labels = set(stored_codes) - set(task_labels)
        used_codes = set(stored_codes.values())
        with self.db.atomic():
            if removed_labels:
                ResultRepository(self.db).invalidate_all()  # stored results refer to every label
            for question, _ in set(task_labels) - set(stored_codes):
                ResultRepository(self.db, question).discard_predictor()  # it has no output for a new label
            self.db.conn.executemany("DELETE FROM labels WHERE question = ? AND name = ?", removed_labels)
            self._insert_labels(
                (*label, _generate_code(*label, used_codes)) for label in task_labels if label not in stored_codes
            )
            rows = [(key, json.dumps(value)) for key, value in self._build_task_schema(tasks).items()]
            self.db.conn.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)

    def copy_from(self, other: LabelRepository) -> None:
        """Copy the codes of `other` into a new store. They preserve the original names of renamed labels."""
        with self.db.atomic():
            self._insert_labels(other.db.execute(_ALL_LABELS_QUERY))

    def mark_offered(self) -> None:
        with self.db.atomic():
            self.db.execute("UPDATE labels SET offered = 1 WHERE NOT offered")

    def rename_label(self, old_name: str, new_name: str) -> None:
        with self.db.atomic():
            query = "UPDATE labels SET name = ? WHERE name = ? AND question = ?"
            self.db.execute(query, [new_name, old_name, self.question])

    def _get_used_labels(self) -> set[str]:
        """Return the names of the labels that were offered or chosen."""
        answers = self.db.execute(f"SELECT DISTINCT {ANSWER_EXPRESSION} FROM ledger", {"question": self.question})
        chosen_codes = {code for (answer,) in answers if answer for code in split_selected_labels(answer)}
        rows = self.db.execute("SELECT name, code, offered FROM labels WHERE question = ?", [self.question])
        return {name for name, code, offered in rows if offered or code in chosen_codes}

    def _insert_labels(self, rows: Iterable[tuple[str, ...]]) -> None:
        self.db.conn.executemany("INSERT INTO labels (question, name, code) VALUES (?, ?, ?)", rows)

    def _read_task_schema(self) -> dict[str, Any]:
        rows = self.db.execute("SELECT * FROM meta WHERE key IN ('fields', 'options', 'kinds', 'sides')")
        return {key: json.loads(value) for key, value in rows}

    def _build_task_schema(self, tasks: Mapping[str, Task]) -> dict[str, Any]:
        """Return the properties of `tasks` that stored items and votes depend on."""
        main_task = tasks[MAIN_QUESTION]
        questions = {name: get_question(task) for name, task in tasks.items()}
        return {
            "fields": list(main_task.fields),
            "options": list(main_task.labels) if main_task.options else [],
            "kinds": {name: question.storage_kind for name, question in questions.items()},
            "sides": {
                name: list(map(get_codes_by_name(self.db, name).get, question.labels[:2]))
                for name, question in questions.items()
                if question.is_pairwise
            },
        }


def _generate_code(question: str, name: str, used_codes: set[str]) -> str:
    """Return a code for label `name`, using the name itself if it is safe, so that exports stay readable.

    Label Studio stores the code, and would expand a `$` in it.
    """
    is_safe_name = re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name)
    prefix = f"{question}." if question else ""
    code = prefix + (name if is_safe_name else f"label.{compute_digest(name)[:8]}")
    # A label that had this name and was renamed may still have the code.
    return f"{prefix}label.{compute_digest(name, sorted(used_codes))[:8]}" if code in used_codes else code
