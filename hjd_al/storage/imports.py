"""Queries on the stored items, annotators and votes that a vote import needs."""

from collections import defaultdict
from dataclasses import dataclass

from sqlite_utils import Database

from hjd_al.storage.ledger import ANSWER_COLUMNS, Response, decode_answers
from hjd_al.task import VoteKey
from hjd_al.util.hashing import compute_digest


@dataclass(slots=True)
class SourcedResponse:
    """A response with its source. An import compares those from its file with those from the ledger."""

    response: Response
    server: str  # a campaign id, or the name of a file source
    location: str = ""  # in the imported file, for messages; empty for a stored response
    unit: str = "row"  # what the response is in that file


class ImportRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def get_duplicates(self) -> dict[int, list[int]]:
        """Return the keys of the later items with the same text, by the key of each item that has any."""
        duplicates = defaultdict(list)
        for item, original in self.db.execute("SELECT item, original FROM copies ORDER BY item"):
            duplicates[original].append(item)
        return dict(duplicates)

    def has_account(self, server: str, account: str, email: str | None = None) -> bool:
        """Return whether `account` exists on `server`, even if erased, unless its address differs from `email`."""
        query = """SELECT 1 FROM accounts JOIN annotators ON key = annotator
                   WHERE accounts.server = ? AND accounts.id IN (?, ?) AND coalesce(email = ? OR email = ?, 1)"""
        values = [server, account, compute_digest(account), email, email and compute_digest(email)]
        return self.db.execute(query, values).fetchone() is not None

    def get_author(self, server: str, response: Response) -> int | None:
        """Return the key of the annotator of `response`, or None if its annotation is not stored."""
        query = "SELECT annotator FROM ledger WHERE item = ? AND server = ? AND reference = ?"
        row = self.db.execute(query, [response.item, server, response.reference]).fetchone()
        return row[0] if row else None

    def get_counted_votes(self) -> dict[VoteKey, SourcedResponse]:
        """Return each annotator's vote in each pass of an item, from any server. `raw` and `email` are not loaded."""
        query = f"""SELECT item, annotator, annotation_pass, server, id, reference, swapped, {ANSWER_COLUMNS}
                    FROM votes JOIN accounts USING (annotator, server)"""
        votes = {}
        for item, annotator, annotation_pass, server, account, reference, swapped, *columns in self.db.execute(query):
            answers = decode_answers(*columns)
            response = Response(
                reference, item, account, "vote", answers, swapped=bool(swapped), annotation_pass=annotation_pass
            )
            votes[item, annotator, annotation_pass] = SourcedResponse(response, server)
        return votes
