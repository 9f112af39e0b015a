"""Generated explanations that were sent for review, and the reviewers' answers."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlite_utils import Database

from hjd_al.schemas import ReviewRates
from hjd_al.task import MAIN_QUESTION, Explanation


@dataclass(frozen=True)
class Review:
    key: int
    item: int
    explanation: Explanation
    faithful: bool | None  # None until it is answered


class ReviewRepository:
    """The reviews of one question. Only the question in [task] is sent out for review."""

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.question = question

    def list_all(self) -> list[Review]:
        query = "SELECT key, item, name, text, faithful FROM reviews JOIN labels ON code = label WHERE question = ?"
        return [
            Review(key, item, Explanation(label, text, "model"), None if faithful is None else bool(faithful))
            for key, item, label, text, faithful in self.db.execute(query, [self.question])
        ]

    def get_unfaithful_explanations(self) -> set[tuple[int, Explanation]]:
        return {(review.item, review.explanation) for review in self.list_all() if review.faithful is False}

    def add_reviews(self, explanations: Iterable[tuple[int, Explanation]]) -> None:
        with self.db.atomic():
            self.db.conn.executemany(
                "INSERT OR IGNORE INTO reviews (item, label, text) SELECT ?, code, ? FROM labels "
                "WHERE name = ? AND question = ?",
                [(item, explanation.text, explanation.label, self.question) for item, explanation in explanations],
            )

    def record_answers(self, answers: Iterable[tuple[int, bool | None, str | None]]) -> None:
        """Store `answers`, each (review key, whether it is faithful, code of the label that it supports or '').

        None for the last two marks the review as unanswered.
        """
        with self.db.atomic():
            self.db.conn.executemany(
                "UPDATE reviews SET faithful = ?, supports = ? WHERE key = ?",
                [(faithful, supported_code, key) for key, faithful, supported_code in answers],
            )

    def compute_rates(self) -> ReviewRates | None:
        row = self.db.execute(
            """SELECT count(*), count(faithful), total(faithful), total(faithful AND supports = label),
                      total(faithful AND supports NOT IN (label, '')) FROM reviews"""
        ).fetchone()
        return ReviewRates(**dict(zip(ReviewRates.model_fields, row, strict=True))) if row[0] else None
