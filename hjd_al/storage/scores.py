"""Named sets of scores that the user imported from any model, and the latest comparison of the models."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError
from sqlite_utils import Database

from hjd_al.storage.label_codes import get_codes_by_name, get_names_by_code
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.hashing import compute_digest
lazy from hjd_al.schemas import ModelComparison


@dataclass(frozen=True)
class ScoreSet:
    labels: Sequence[str | None]  # of the columns; None for one that the question no longer has
    are_logits: bool  # or else probabilities
    rows: Mapping[int, Sequence[float]]  # by the item's key


class ScoreRepository:
    """The score sets of one question. The last three methods cover all questions."""

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.question = question
        self._is_plain_by_digest: dict[str, bool] = {}  # each batch of a prediction would scan the whole set again

    def list_names(self) -> list[str]:
        rows = self.db.execute("SELECT name FROM score_sets WHERE question = ? ORDER BY name", [self.question])
        return [name for (name,) in rows]

    def get_score_set(self, name: str, item_keys: Sequence[int]) -> ScoreSet:
        """Return the set `name`, with only the rows for `item_keys`."""
        query = "SELECT key, labels, are_logits FROM score_sets WHERE question = ? AND name = ?"
        key, codes, are_logits = self.db.execute(query, [self.question, name]).fetchone()
        query = "SELECT item, scores FROM scores WHERE score_set = ? AND item IN (SELECT value FROM json_each(?))"
        rows = {item: json.loads(scores) for item, scores in self.db.execute(query, [key, json.dumps(item_keys)])}
        labels = list(map(get_names_by_code(self.db, self.question).get, json.loads(codes)))
        return ScoreSet(labels, bool(are_logits), rows)

    def has_plain_labels(self, name: str) -> bool:
        """Return whether the set `name` has only the probabilities 0 and 1."""
        query = "SELECT key, digest, are_logits FROM score_sets WHERE question = ? AND name = ?"
        key, digest, are_logits = self.db.execute(query, [self.question, name]).fetchone()
        if digest not in self._is_plain_by_digest:
            query = "SELECT 1 FROM scores, json_each(scores.scores) WHERE score_set = ? AND value NOT IN (0, 1)"
            self._is_plain_by_digest[digest] = self.db.execute(query, [key]).fetchone() is None
        return self._is_plain_by_digest[digest] and not are_logits

    def list_item_keys(self, name: str) -> list[int]:
        query = "SELECT item FROM scores JOIN score_sets ON score_set = score_sets.key WHERE question = ? AND name = ?"
        return [key for (key,) in self.db.execute(query, [self.question, name])]

    def save_score_set(self, name: str, score_set: ScoreSet) -> None:
        """Store `score_set`, replacing any set called `name`."""
        label_codes = get_codes_by_name(self.db, self.question)
        codes = [label and label_codes[label] for label in score_set.labels]
        rows = sorted(score_set.rows.items())
        with self.db.atomic():
            self.delete_score_set(name)
            key = self.db.execute(
                "INSERT INTO score_sets (question, name, labels, are_logits, digest) VALUES (?, ?, ?, ?, ?)",
                [self.question, name, json.dumps(codes), score_set.are_logits, compute_digest(codes, rows)],
            ).lastrowid
            values = ((key, item, json.dumps(row)) for item, row in rows)
            self.db.conn.executemany("INSERT INTO scores VALUES (?, ?, ?)", values)

    def delete_score_set(self, name: str) -> None:
        with self.db.atomic():
            self.db.execute("DELETE FROM score_sets WHERE question = ? AND name = ?", [self.question, name])

    def save_comparison(self, input_fingerprint: str, comparison: ModelComparison) -> None:
        with self.db.atomic():
            values = [self.question, input_fingerprint, comparison.model_dump_json()]
            self.db.execute("INSERT OR REPLACE INTO model_comparisons VALUES (?, ?, ?)", values)

    def get_comparison(self, input_fingerprint: str) -> ModelComparison | None:
        """Return the stored comparison, or None if it is unreadable or its inputs were not `input_fingerprint`."""
        query = "SELECT comparison FROM model_comparisons WHERE question = ? AND inputs = ?"
        row = self.db.execute(query, [self.question, input_fingerprint]).fetchone()
        try:
            return ModelComparison.model_validate_json(row[0]) if row else None
        except ValidationError:
            return None

    def list_serialized_comparisons(self) -> list[str]:
        return [text for (text,) in self.db.execute("SELECT comparison FROM model_comparisons ORDER BY question")]

    def delete_comparisons(self) -> None:
        self.db.execute("DELETE FROM model_comparisons")

    def get_version(self) -> str:
        return compute_digest(self.db.execute("SELECT question, name, digest FROM score_sets ORDER BY 1, 2").fetchall())
