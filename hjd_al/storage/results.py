"""Results of the latest update: MJDs, explanations, the head with the fitted model, and a summary.

All of them can be recomputed, so results that another version wrote and this one cannot read count as out of date.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json, to_json
from sqlite_utils import Database

from hjd_al.schemas import UpdateSummary
from hjd_al.storage.label_codes import get_codes_by_name, get_names_by_code
from hjd_al.task import MAIN_QUESTION, Explanation

_IS_FIRST_OR_MALFORMED = """
    item = (SELECT min(item) FROM estimates WHERE question = :question) OR NOT (
        json_valid(mjd) AND json_valid(interval) AND json_valid(explanations)
        AND json_valid(coalesce(prediction, 'null')) AND json_valid(coalesce(mean, 'null')))"""


@dataclass(frozen=True, slots=True)
class ItemEstimate:
    """One item's result. It is keyed by label name here, and by label code in the database."""

    mjd: dict[str, float] | None  # None if the paper's estimator got no answer from the judge
    interval: dict[str, list[float]] | None
    explanations: list[Explanation]
    prediction: dict[str, float] | None  # the predictor's, for a held-out item
    next_vote_gain: float | None  # the expected reduction in squared error from one more vote
    mean: list[float] | None = None  # for a rating: the mean, then the bounds of its interval
    vote_count: int = 0  # the item's counted votes at the time of the update


class ResultRepository:
    """The results of one question. `invalidate_all` and the export records apply to all questions."""

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.question = question

    def save_results(
        self,
        input_fingerprint: str,
        estimates: dict[int, ItemEstimate],
        summary: UpdateSummary,
        predictor: bytes | None,
    ) -> None:
        codes = get_codes_by_name(self.db, self.question)
        rows = [
            (
                self.question,
                item,
                _serialize_numbers(_map_keys(estimate.mjd, codes)),
                _serialize_numbers(_map_keys(estimate.interval, codes)),
                _serialize_explanations(estimate.explanations, codes),
                _serialize_numbers(_map_keys(estimate.prediction, codes)),
                estimate.next_vote_gain,
                _serialize_numbers(estimate.mean),
                estimate.vote_count,
            )
            for item, estimate in estimates.items()
        ]
        with self.db.atomic():
            self.db.execute("DELETE FROM estimates WHERE question = ?", [self.question])
            self.db.conn.executemany("INSERT INTO estimates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            self.discard_predictor()
            self.db.execute(
                "INSERT INTO updates (question, inputs, summary, predictor) VALUES (?, ?, ?, ?)",
                [self.question, input_fingerprint, summary.model_dump_json(), predictor],
            )

    def replace_explanations(self, explanations_by_item: Mapping[int, Sequence[Explanation]]) -> None:
        codes = get_codes_by_name(self.db, self.question)
        self.db.conn.executemany(
            "UPDATE estimates SET explanations = ? WHERE question = ? AND item = ?",
            ((_serialize_explanations(row, codes), self.question, key) for key, row in explanations_by_item.items()),
        )

    def replace_summary(self, summary: UpdateSummary) -> None:
        """Replace the summary of the latest update."""
        self.db.execute(
            "UPDATE updates SET summary = ? WHERE number = (SELECT max(number) FROM updates WHERE question = ?)",
            [summary.model_dump_json(), self.question],
        )

    def has_pending_explanations(self) -> bool:
        """Return whether the latest update has stored its MJDs, but not yet all its generated explanations."""
        summary = self.get_summary()
        return bool(summary and summary.has_pending_explanations)

    def get_estimates(self) -> dict[int, ItemEstimate]:
        """Return the estimates by item key, or an empty dictionary if they cannot be parsed."""
        return self._read_estimates("true") or {}

    def list_item_keys(self, limit: int) -> list[int]:
        """Return the keys of up to `limit` items that have an estimate."""
        query = "SELECT item FROM estimates WHERE question = ? ORDER BY item LIMIT ?"
        return [key for (key,) in self.db.execute(query, [self.question, limit])]

    def get_input_fingerprint(self) -> str | None:
        """Return the digest of the latest update's inputs, or None if its results are in another format."""
        summary = self.get_summary()
        if summary is None or json.loads(summary.model_dump_json()) != json.loads(self._get_latest_value("summary")):
            return None
        # `status` calls this, so only a sample is parsed. A different format shows in any row.
        if self._read_estimates(_IS_FIRST_OR_MALFORMED) is None:
            return None
        return self._get_latest_value("inputs")  # type: ignore[no-any-return]

    def get_summary(self) -> UpdateSummary | None:
        return _read_summary(self._get_latest_value("summary"))

    def list_summaries(self) -> list[UpdateSummary]:
        """Return the readable summaries of all updates, for all questions."""
        return [
            summary for (text,) in self.db.execute("SELECT summary FROM updates") if (summary := _read_summary(text))
        ]

    def delete_results(self) -> None:
        """Delete the estimates and updates of a question that no longer has votes."""
        with self.db.atomic():
            for table in ("estimates", "updates"):
                self.db.execute(f"DELETE FROM {table} WHERE question = ?", [self.question])

    def discard_predictor(self) -> None:
        query = "UPDATE updates SET predictor = NULL WHERE predictor IS NOT NULL AND question = ?"
        self.db.execute(query, [self.question])

    def invalidate_all(self) -> None:
        """Delete the MJDs and predictors of all questions, so that the next update recomputes them."""
        self.db.execute("DELETE FROM estimates")
        self.db.execute("UPDATE updates SET inputs = '', predictor = NULL")

    def get_predictor_bytes(self) -> bytes | None:
        """Return the tensors of the head and of the fitted model. Never export them: they include annotator effects."""
        return self._get_latest_value("predictor")  # type: ignore[no-any-return]

    def record_export_digest(self, digest: str) -> None:
        with self.db.atomic():
            self.db.execute("INSERT OR IGNORE INTO exports VALUES (?)", [digest])

    def record_export_path(self, path: Path) -> None:
        with self.db.atomic():
            self.db.execute("INSERT OR IGNORE INTO export_targets VALUES (?)", [os.fsencode(path.absolute())])

    def list_export_paths(self) -> list[Path]:
        return [Path(os.fsdecode(path)) for (path,) in self.db.execute("SELECT path FROM export_targets")]

    def has_export_digest(self, digest: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM exports WHERE digest = ?", [digest]).fetchone())

    def _read_estimates(self, condition: str) -> dict[int, ItemEstimate] | None:
        names = get_names_by_code(self.db, self.question)
        query = f"SELECT * FROM estimates WHERE question = :question AND ({condition})"
        try:
            return {
                item: ItemEstimate(
                    _map_keys(from_json(mjd), names),
                    _map_keys(from_json(interval), names),
                    [Explanation(names[code], *rest) for code, *rest in json.loads(explanations)],
                    _map_keys(from_json(prediction or "null"), names),
                    gain,
                    from_json(mean or "null"),
                    vote_count,
                )
                for _, item, mjd, interval, explanations, prediction, gain, mean, vote_count in self.db.execute(
                    query, {"question": self.question}
                )
            }
        except ValueError, KeyError, TypeError, AttributeError:
            return None

    def _get_latest_value(self, column: str) -> Any:
        query = f"SELECT {column} FROM updates WHERE question = ? ORDER BY number DESC LIMIT 1"
        row = self.db.execute(query, [self.question]).fetchone()
        return row[0] if row else None


def _serialize_numbers(values: object) -> str:
    """Return JSON, several times faster than `json.dumps`. Unlike that, it rejects text with a lone surrogate."""
    return to_json(values).decode()


def _serialize_explanations(explanations: Sequence[Explanation], codes: Mapping[str, object]) -> str:
    return json.dumps([(codes[e.label], e.text, e.source, e.swapped) for e in explanations])


def _read_summary(text: str | None) -> UpdateSummary | None:
    try:
        return UpdateSummary.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _map_keys(values_by_label: dict[str, Any] | None, new_keys: dict[str, Any]) -> dict[Any, Any] | None:
    return values_by_label and {new_keys[label]: value for label, value in values_by_label.items()}
