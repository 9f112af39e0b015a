"""Rounds, the items that they selected, and the backend tasks for those items."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlite_utils import Database

from hjd_al.storage.allocation import AllocationRepository
from hjd_al.storage.labels import LabelRepository
from hjd_al.storage.read_cache import cache_until_change
from hjd_al.storage.sql import (
    IS_CURRENT_PASS,
    IS_MAIN_VOTE,
    IS_SECONDARY_ONLY_VOTE,
    ITEMS_SENT_AS_FILES_QUERY,
    open_write_transaction,
)
from hjd_al.task import Split

_VOTE_REQUESTS_QUERY = f"""
    WITH markers AS (SELECT marker FROM campaigns),
    filed AS ({ITEMS_SENT_AS_FILES_QUERY}),
    answers AS (
        SELECT item, max(kind IN ('vote', 'erased')) AS voted, {IS_CURRENT_PASS} AS is_current,
               max(kind = 'skip' AND sequence > imported_until)
                   AND annotator NOT IN (SELECT key FROM annotators WHERE excluded) AS skipped,
               count(DISTINCT CASE WHEN kind NOT IN ('vote', 'erased') THEN NULL WHEN server IN markers THEN server
                                   WHEN item IN filed THEN 'files' END)
                   * (1 - max(kind IN ('vote', 'erased') AND sequence <= imported_until)) AS bought
        FROM ledger JOIN selections USING (item) WHERE NOT {IS_SECONDARY_ONLY_VOTE}
        GROUP BY item, annotator, annotation_pass),
    tallies AS (
        SELECT item, sum(voted AND is_current) AS votes, sum(bought) AS bought,
               sum(skipped AND NOT voted AND is_current) AS skips
        FROM answers GROUP BY item),
    amended AS (SELECT item, max(sequence), wanted FROM amendments GROUP BY item),
    passes AS (SELECT item, max(annotation_pass) AS number, round FROM reannotations GROUP BY item),
    topped AS (
        SELECT item, max(top_ups.round) AS round, base
        FROM (SELECT item, round, min(wanted) - 1 AS base FROM amendments GROUP BY item, round) AS top_ups
        LEFT JOIN passes USING (item) WHERE top_ups.round > coalesce(passes.round, 0) GROUP BY item)
    SELECT item, coalesce(passes.round, selections.round, 0), split, coalesce(amended.wanted, selections.wanted),
           topped.round,
           coalesce(votes, 0), coalesce(bought, 0), nullif(task_id, 0), coalesce(deleted, 0),
           coalesce(skips, 0) >= selections.wanted, item IN (SELECT item FROM withdrawals),
           (SELECT julianday(started_at) <= julianday('now', '-1 hour') FROM rounds
            WHERE number = coalesce(topped.round, passes.round, selections.round)),
           coalesce(passes.number, 1), coalesce(topped.base, 0), iif(selections.round IS NULL, selections.wanted, 0)
    FROM selections LEFT JOIN tallies USING (item) LEFT JOIN amended USING (item) LEFT JOIN topped USING (item)
    LEFT JOIN passes USING (item)
    LEFT JOIN (SELECT * FROM tasks JOIN campaigns ON marker = campaign WHERE purpose = 'votes') USING (item)
    WHERE selections.round IS NOT NULL OR imported_until ORDER BY 2, item"""
_RETIRED_BY_ANY_SKIPS_QUERY = f"""
    SELECT item, coalesce(
        (SELECT max(wanted) FROM amendments WHERE item = selections.item AND round IS NOT NULL), wanted)
    FROM selections JOIN ledger USING (item) WHERE kind = 'skip' AND {IS_CURRENT_PASS} GROUP BY item
    HAVING count(DISTINCT annotator) >= wanted AND (:annotator IS NULL OR max(annotator = :annotator))"""


class Selection(NamedTuple):
    """A new item of a round."""

    item: int
    split: Split
    requested_votes: int
    in_fixed_sample: bool = False


class TopUp(NamedTuple):
    """Further votes on an item that has all the votes that were requested so far."""

    item: int
    received_votes: int
    added_votes: int = 1
    in_fixed_sample: bool = False  # if set, the votes do not depend on the item's earlier ones


@dataclass(frozen=True, slots=True)
class VoteRequest:
    """A selected item and the progress of its votes. The counts include votes that were later excluded or erased."""

    item: int
    round: int  # 0 for an imported item that was sent for further votes or for guests
    split: Split
    requested_votes: int
    top_up_round: int | None  # the last round that requested further votes
    received_votes: int
    billed_votes: int  # cast for this campaign, including repeats after a move; imported votes are free
    task_id: int | None  # None until it is sent to the current backend
    is_deleted: bool  # its task was deleted from the backend, so no more votes can arrive
    is_retired: bool  # skipped by as many non-excluded annotators as votes were requested
    is_withdrawn: bool
    is_stale: bool  # its votes were requested over an hour ago
    annotation_pass: int = 1  # all other fields describe this pass, but `billed_votes` includes the earlier ones
    votes_before_top_up: int = 0  # those that `top_up_round` did not request
    imported_votes: int = 0  # for an imported item, its votes when it was first sent

    @property
    def is_active(self) -> bool:
        return not (self.is_deleted or self.is_retired or self.is_withdrawn)

    @property
    def missing_votes(self) -> int:
        return max(0, self.requested_votes - self.received_votes) if self.is_active else 0

    @property
    def is_unsent(self) -> bool:
        return self.task_id is None and self.missing_votes > 0

    @property
    def is_overdue(self) -> bool:
        return self.is_stale and self.missing_votes > 0

    @property
    def last_round(self) -> int:
        return self.top_up_round or self.round

    @property
    def last_round_votes(self) -> int:
        """The number of votes received, of those that `last_round` requested."""
        return max(0, min(self.received_votes, self.requested_votes) - self.votes_before_top_up)

    @property
    def cost(self) -> int:
        """The budget used, in votes: missing votes stay reserved, and surplus votes count as spent."""
        return self.billed_votes + self.missing_votes


class CampaignRepository:
    """It does not check the budget. To request votes, use `CampaignState`."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def get_last_round(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(number), 0) FROM rounds").fetchone()[0])

    def add_round(
        self, settings: dict[str, Any], selections: Iterable[Selection], top_ups: Sequence[TopUp] = ()
    ) -> None:
        """Store the next round, with its serialized `settings`."""
        with open_write_transaction(self.db):
            round_number = self.get_last_round() + 1
            self.db.execute("INSERT INTO rounds (number, settings) VALUES (?, ?)", [round_number, json.dumps(settings)])
            LabelRepository(self.db).mark_offered()
            self.db.conn.executemany(
                "INSERT OR REPLACE INTO selections (round, item, split, wanted, fixed_sample) VALUES (?, ?, ?, ?, ?)",
                [(round_number, *selection) for selection in selections],
            )
            self.add_imported_items({top_up.item: top_up.received_votes for top_up in top_ups})
            self.add_further_votes(top_ups)

    def add_further_votes(self, top_ups: Sequence[TopUp]) -> None:
        """Add an amendment to the last round for each vote of `top_ups`. Call it inside a transaction."""
        round_number = self.get_last_round() or None  # a restored snapshot may have guests' items and no round
        self.db.conn.executemany(
            "UPDATE selections SET fixed_sample = 1 WHERE item = ?",
            [(top_up.item,) for top_up in top_ups if top_up.in_fixed_sample],
        )
        self.db.conn.executemany(
            "INSERT INTO amendments (item, round, wanted, adaptive) VALUES (?, ?, ?, ?)",
            [
                (item, round_number, received_votes + offset, not in_fixed_sample)
                for item, received_votes, added_votes, in_fixed_sample in top_ups
                for offset in range(1, added_votes + 1)
            ],
        )

    def add_imported_items(self, vote_counts: Mapping[int, int]) -> None:
        """Give each imported training item in `vote_counts` a request for the votes that it has, unless it has one."""
        with self.db.atomic():
            self.db.conn.executemany(
                """INSERT OR IGNORE INTO selections (item, split, wanted, imported_until)
                   SELECT ?, 'train', ?, max(sequence) FROM ledger""",
                vote_counts.items(),
            )

    def close_requests(self, requests: Iterable[VoteRequest]) -> None:
        """Reduce each request to the number of votes that it has received."""
        self._insert_amendments((request.item, None, request.received_votes) for request in requests)

    def find_reopened_requests(self, skipped_by: int | None = None) -> dict[VoteRequest, int]:
        """Return the requests that skips had retired and no longer do, each with the vote count that rounds asked for.

        A skip stops counting when its annotator is excluded or votes on the item. `skipped_by` is an annotator key.
        """
        vote_counts = dict(self.db.execute(_RETIRED_BY_ANY_SKIPS_QUERY, {"annotator": skipped_by}))
        return {r: vote_counts[r.item] for r in self.list_requests() if r.item in vote_counts and r.is_active}

    def set_requested_votes(self, item: int, vote_count: int) -> None:
        self._insert_amendments([(item, None, vote_count)])

    def get_max_answered_count(self, item_keys: Iterable[int]) -> int:
        """Return the most of `item_keys` answered by one annotator who answered any in the last five minutes."""
        query = f"""SELECT count(DISTINCT item) FROM ledger
                   WHERE item IN (SELECT value FROM json_each(?)) AND server IN (SELECT marker FROM campaigns)
                   AND {IS_CURRENT_PASS}
                   GROUP BY annotator HAVING julianday(max(recorded_at)) > julianday('now', '-5 minutes')"""
        return max((row[0] for row in self.db.execute(query, [json.dumps(list(item_keys))])), default=0)

    def find_requests_to_replace(self, annotator: int) -> list[VoteRequest]:
        """Return the active requests that `annotator` voted on and for which no replacement vote was requested."""
        query = f"""SELECT item FROM ledger WHERE annotator = :key AND {IS_MAIN_VOTE} AND {IS_CURRENT_PASS}
                    EXCEPT SELECT item FROM amendments WHERE replaces = :key"""
        item_keys = {row[0] for row in self.db.execute(query, {"key": annotator})}
        return [request for request in self.list_requests() if request.item in item_keys and request.is_active]

    def request_replacement_votes(
        self, settings: dict[str, Any], annotator: int, requests: Iterable[VoteRequest]
    ) -> None:
        """Add a round that requests one more vote on each of `requests`, to replace the vote of `annotator`."""
        top_up_votes = AllocationRepository(self.db).get_top_up_votes()  # the replacement of a top-up is one too
        with self.db.atomic():
            self.add_round(settings, [])
            self.db.conn.executemany(
                "INSERT INTO amendments (item, round, wanted, replaces, adaptive) VALUES (?, ?, ?, ?, ?)",
                [
                    (
                        r.item,
                        self.get_last_round(),
                        r.requested_votes + 1,
                        annotator,
                        (r.item, annotator, r.annotation_pass) in top_up_votes,
                    )
                    for r in requests
                ],
            )

    def has_pending_update(self) -> bool:
        """Return whether a round sent its items and was interrupted before its update finished."""
        return bool(self.db.execute("SELECT 1 FROM meta WHERE key = 'owes update'").fetchone())

    def set_pending_update(self, is_pending: bool) -> None:
        if is_pending != self.has_pending_update():
            with self.db.atomic():
                self.db.execute(
                    "INSERT INTO meta VALUES ('owes update', 'true')"
                    if is_pending
                    else "DELETE FROM meta WHERE key = 'owes update'"
                )

    def add_holdout_items(self, item_keys: Iterable[int]) -> None:
        """Hold out items whose votes were imported. A text that a round has selected keeps its split."""
        with self.db.atomic():
            self.db.execute(
                """INSERT INTO selections (item, split, wanted) SELECT key, 'holdout', 0 FROM items
                   WHERE key IN (SELECT value FROM json_each(?))
                   AND text_hash NOT IN (SELECT text_hash FROM selections JOIN items ON key = item)""",
                [json.dumps(list(item_keys))],
            )

    def cancel_selection(self, item: int) -> bool:
        """Move `item` back to the pool unless it was ever sent to a backend, and return whether it was moved."""
        condition = "item = :item AND NOT EXISTS (SELECT 1 FROM tasks WHERE item = :item)"
        with self.db.atomic():
            self.db.execute(f"DELETE FROM amendments WHERE {condition}", {"item": item})
            return bool(self.db.execute(f"DELETE FROM selections WHERE {condition}", {"item": item}).rowcount)

    def record_tasks(self, task_ids: dict[int, int], *, deleted: bool = False) -> None:
        """Record the backend task of each item. `task_ids` is by item key."""
        with self.db.atomic():
            self.db.conn.executemany(
                "INSERT OR REPLACE INTO tasks SELECT marker, ?, ?, ? FROM campaigns WHERE purpose = 'votes'",
                [(item, task_id, deleted) for item, task_id in task_ids.items()],
            )

    def get_sent_tasks(self) -> set[tuple[int, int]]:
        """Return (task id, item key) pairs from every backend that the campaign has used."""
        query = "SELECT task_id, item FROM tasks UNION SELECT task_id, item FROM reannotations WHERE task_id"
        return set(self.db.execute(query))

    @cache_until_change
    def list_requests(self) -> list[VoteRequest]:
        return [VoteRequest(*row) for row in self.db.execute(_VOTE_REQUESTS_QUERY)]

    def _insert_amendments(self, rows: Iterable[tuple[int, int | None, int]]) -> None:
        with self.db.atomic():
            self.db.conn.executemany("INSERT INTO amendments (item, round, wanted) VALUES (?, ?, ?)", rows)
