"""The record of vote allocation: the top-up votes, the fixed sample, and each training item's vote counts."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from sqlite_utils import Database

from hjd_al.storage.clusters import HELD_OUT_TEXTS_QUERY
from hjd_al.storage.invitations import GUESTS_QUERY
from hjd_al.storage.read_cache import cache_until_change
from hjd_al.storage.schema import NOW_EXPRESSION
from hjd_al.storage.sql import IS_CURRENT_PASS, IS_MAIN_VOTE, IS_SECONDARY_ONLY_VOTE, ITEMS_SENT_AS_FILES_QUERY
from hjd_al.task import VoteKey

IMPORTED_TOP_UP_RAW = {"top_up": True}  # the ledger's `raw` for a vote that its file marks as a top-up
_ABSENT_SINCE_KEY = "absent since"  # this and the next are keys of timestamps in `meta`
_INVITED_AT_KEY = "invited at"
_RESTORED_UNTIL_KEY = "restored until"  # in `meta` from a restore to the next round: the snapshot's last ledger row
_IS_IMPORTED_TOP_UP = f"raw = '{json.dumps(IMPORTED_TOP_UP_RAW)}'"
# Excluded and erased votes keep their rank.
_ARRIVAL_RANKS_QUERY = f"""
    SELECT item, annotator, annotation_pass, min(sequence) AS first_sequence,
        row_number() OVER (PARTITION BY item, annotation_pass ORDER BY min(sequence)) AS arrival_rank
    FROM ledger WHERE {{condition}} AND ({IS_MAIN_VOTE} OR kind = 'erased') GROUP BY item, annotator, annotation_pass"""
# An amendment requests the item's vote number `wanted`, in order of arrival.
_TOP_UP_VOTES_QUERY = f"""
    SELECT item, annotator, annotation_pass
    FROM ({_ARRIVAL_RANKS_QUERY.format(condition="item IN (SELECT item FROM amendments WHERE adaptive)")})
    WHERE (item, arrival_rank, annotation_pass) IN (
        SELECT item, wanted, (SELECT 1 + count(*) FROM reannotations WHERE item = top_up.item AND round <= top_up.round)
        FROM amendments AS top_up WHERE adaptive)
    UNION ALL SELECT item, annotator, annotation_pass FROM ledger WHERE {_IS_IMPORTED_TOP_UP}"""
_RECOVERED_VOTES_QUERY = f"""
    SELECT item, arrival_rank FROM ({_ARRIVAL_RANKS_QUERY.format(condition=IS_CURRENT_PASS)})
    WHERE first_sequence > ? AND annotator NOT IN ({GUESTS_QUERY})
        AND (first_sequence IN (SELECT sequence FROM ledger JOIN campaigns ON marker = server)
            OR item IN ({ITEMS_SENT_AS_FILES_QUERY}))
    ORDER BY 1, 2"""
_TRAINING_TALLIES_QUERY = f"""
    SELECT item, text_hash, count(DISTINCT annotator), count(DISTINCT annotator) FILTER (
        WHERE annotator NOT IN (SELECT key FROM annotators WHERE excluded OR erased))
    FROM ledger JOIN items ON key = item
    WHERE ({IS_MAIN_VOTE} OR kind = 'erased') AND item NOT IN (SELECT item FROM withdrawals)
        AND {IS_CURRENT_PASS} AND text_hash NOT IN ({HELD_OUT_TEXTS_QUERY})
    GROUP BY item ORDER BY item"""


class VoteTally(NamedTuple):
    text_hash: int
    received_votes: int
    counted_votes: int  # without those of excluded and erased annotators


class AllocationRepository:
    """It applies to all questions, because an annotator answers them on one page."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def get_fixed_sample_keys(self) -> set[int]:
        return {row[0] for row in self.db.execute("SELECT item FROM selections WHERE fixed_sample")}

    def get_top_up_keys(self) -> set[int]:
        """Return the items for which a top-up was requested, whether or not it has arrived."""
        return {row[0] for row in self.db.execute("SELECT item FROM amendments WHERE adaptive")}

    def get_adaptive_import_keys(self) -> set[int]:
        """Return the items of each imported source with top-ups. Even those without one had a vote-dependent count."""
        query = f"SELECT item FROM ledger WHERE server IN (SELECT server FROM ledger WHERE {_IS_IMPORTED_TOP_UP})"
        return {row[0] for row in self.db.execute(query)}

    @cache_until_change
    def get_training_tallies(self) -> dict[int, VoteTally]:
        """Return the tally by item key, for each training item that has a vote and is not withdrawn."""
        return {item: VoteTally(*values) for item, *values in self.db.execute(_TRAINING_TALLIES_QUERY)}

    def count_answers_by_item(self, annotator_keys: Iterable[int]) -> dict[int, int]:
        """Return, by item key, how many of `annotator_keys` have answered the item and cannot be offered it again."""
        query = f"""SELECT item, count(DISTINCT annotator) FROM ledger
                    WHERE +annotator IN (SELECT value FROM json_each(?)) AND NOT {IS_SECONDARY_ONLY_VOTE}
                    AND {IS_CURRENT_PASS} GROUP BY item"""
        return dict(self.db.execute(query, [json.dumps(list(annotator_keys))]))

    def count_newcomers(self) -> int:
        """Return the number of team members who have a valid personal link and have not answered yet."""
        query = """SELECT count(*) FROM invites WHERE NOT (guest OR revoked) AND name NOT IN (
                       SELECT email FROM annotators WHERE email IS NOT NULL AND (excluded OR EXISTS (
                           SELECT 1 FROM ledger
                           WHERE annotator = annotators.key AND server IN (SELECT marker FROM campaigns))))"""
        return int(self.db.execute(query).fetchone()[0])

    def find_present_annotators(self, absence_days: float | None) -> set[int] | None:
        """Return who has answered since the others began to count as absent, or None if nobody counts as absent.

        That is since `mark_absences`, or since the start of a round that is `absence_days` old, follows the latest
        invitation and has had an answer.
        """
        query = """SELECT max(started_at) FROM (
                       SELECT value AS started_at FROM meta WHERE key = :absent_since
                       UNION ALL SELECT started_at FROM rounds WHERE julianday(started_at) <= julianday('now') - :days
                           AND started_at > coalesce((SELECT value FROM meta WHERE key = :invited_at), '')
                           AND started_at < (SELECT recorded_at FROM ledger ORDER BY sequence DESC LIMIT 1))"""
        parameters = {"absent_since": _ABSENT_SINCE_KEY, "invited_at": _INVITED_AT_KEY, "days": absence_days}
        if (started_at := self.db.execute(query, parameters).fetchone()[0]) is None:
            return None
        query = "SELECT DISTINCT annotator FROM ledger WHERE recorded_at > ?"
        return {row[0] for row in self.db.execute(query, [started_at])}

    def mark_absences(self) -> None:
        """Count those who have not answered since the last round began as absent, until they answer again."""
        query = "INSERT OR REPLACE INTO meta SELECT ?, started_at FROM rounds ORDER BY number DESC LIMIT 1"
        with self.db.atomic():
            self.db.execute(query, [_ABSENT_SINCE_KEY])

    def clear_absences(self) -> None:
        """Expect every annotator again, after an invitation."""
        with self.db.atomic():
            self.db.execute("DELETE FROM meta WHERE key = ?", [_ABSENT_SINCE_KEY])
            self.db.execute(f"INSERT OR REPLACE INTO meta VALUES (?, {NOW_EXPRESSION})", [_INVITED_AT_KEY])

    def get_top_up_votes(self) -> set[VoteKey]:
        """Return the key of each vote that was requested because of the item's earlier votes."""
        return set(self.db.execute(_TOP_UP_VOTES_QUERY))

    def start_recovery(self) -> None:
        """Record a restore. Until `end_recovery`, new votes may answer requests that the snapshot lacks."""
        query = "INSERT OR IGNORE INTO meta SELECT ?, coalesce(max(sequence), 0) FROM ledger"
        self.db.execute(query, [_RESTORED_UNTIL_KEY])

    def end_recovery(self) -> None:
        self.db.execute("DELETE FROM meta WHERE key = ?", [_RESTORED_UNTIL_KEY])

    def list_recovered_votes(self) -> list[tuple[int, int]]:
        """Return the item key and the arrival rank of each vote since `start_recovery` that may answer a request.

        A guest's vote does not, and an imported one does only on an item that was sent in a file.
        """
        row = self.db.execute("SELECT value FROM meta WHERE key = ?", [_RESTORED_UNTIL_KEY]).fetchone()
        return list(self.db.execute(_RECOVERED_VOTES_QUERY, [int(row[0])])) if row else []
