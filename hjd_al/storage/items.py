"""Stored items, and the pool of those that have not been sent or voted on."""

import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from pydantic_core import from_json, to_json
from sqlite_utils import Database

from hjd_al.storage.clusters import REDUNDANT_MIRRORS_QUERY, ClusterRepository
from hjd_al.storage.sql import IS_MAIN_OR_QUESTION_VOTE
from hjd_al.task import MAIN_QUESTION, Item
from hjd_al.util.arrays import Ints

_COLUMNS = "items.key, items.id, texts, text_hash, options, group_name"
# The first item of each text that has left the pool, and all later duplicates and mirrors of any text.
_OUT_OF_POOL_QUERY = f"""
    SELECT coalesce(original, item) FROM (
        SELECT item FROM selections UNION SELECT item FROM withdrawals
        UNION SELECT item FROM ledger WHERE {IS_MAIN_OR_QUESTION_VOTE}
    ) LEFT JOIN copies USING (item)
    UNION SELECT item FROM copies UNION {REDUNDANT_MIRRORS_QUERY}"""
# Once items are held out, a new group for an item in use could move training items to the holdout split.
_UPDATE_GROUP_STATEMENT = """
    UPDATE items SET group_name = nullif(:group, '') WHERE id = :id AND coalesce(group_name, '') != :group AND (
        :group = '' OR NOT :holds_out OR NOT EXISTS (
            SELECT 1 FROM selections WHERE item = key UNION ALL SELECT 1 FROM ledger WHERE item = key))"""


class ChangedTextError(Exception):
    """The most recently read item has the id of a stored item, but a different text."""


class ItemRepository:
    """Item keys are consecutive from 1, because items are never deleted."""

    def __init__(self, db: Database) -> None:
        self.db = db

    def add_items(self, items: Iterable[Item]) -> int:
        """Store `items` atomically, and return how many were new. A stored item's group may be updated."""
        previous_count = self.count_items()
        groups_by_id = dict[str, str]()

        def build_row(item: Item) -> tuple[str | int | None, ...]:
            if previous_count and item.group is not None:
                groups_by_id[item.id] = item.group
            options = to_json(item.options).decode() if item.options else None
            return item.id, to_json(item.texts).decode(), item.text_hash, options, item.group or None

        try:
            with self.db.atomic():
                self.db.conn.executemany(
                    "INSERT INTO items (id, texts, text_hash, options, group_name) VALUES (?, ?, ?, ?, ?) "
                    "ON CONFLICT (id) "
                    "DO UPDATE SET texts = excluded.texts WHERE texts != excluded.texts OR options != excluded.options",
                    map(build_row, items),
                )
                if self.count_items() > previous_count:
                    self._record_duplicates(previous_count)
                    self.db.execute("UPDATE meta SET value = ? WHERE key = 'items'", [secrets.token_hex(8)])
                if self._update_groups(groups_by_id) or self.count_items() > previous_count:
                    ClusterRepository(self.db).rebuild_clusters()
        except sqlite3.IntegrityError as error:  # raised by the trigger that makes texts immutable
            raise ChangedTextError from error
        return self.count_items() - previous_count

    def count_items(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(key), 0) FROM items").fetchone()[0])

    def get_version(self) -> str:
        """Return a token that changes whenever items are added."""
        return str(self.db.execute("SELECT value FROM meta WHERE key = 'items'").fetchone()[0])

    def get_key(self, item_id: str) -> int | None:
        row = self.db.execute("SELECT key FROM items WHERE id = ?", [item_id]).fetchone()
        return row[0] if row else None

    def get_keys_by_text_hash(self) -> dict[int, int]:
        """Return the key of the first item with each text hash."""
        return dict(self.db.execute("SELECT text_hash, key FROM items ORDER BY key DESC"))

    def get_items(self, keys: Iterable[int]) -> list[Item]:
        """Return the items with `keys`, in the same order."""
        rows = self.db.execute(
            f"SELECT {_COLUMNS} FROM json_each(?) AS keys JOIN items ON items.key = keys.value ORDER BY keys.key",
            [json.dumps(list(keys))],
        )
        return [_parse_item_row(*row) for row in rows]

    def iter_items(self) -> Iterator[Item]:
        """Yield the items that are not withdrawn, in key order."""
        query = f"SELECT {_COLUMNS} FROM items WHERE key NOT IN (SELECT item FROM withdrawals) ORDER BY key"
        return (_parse_item_row(*row) for row in self.db.execute(query))

    def get_pool_keys(self) -> Ints:
        """Return one item key for each text that has no votes on [task], was never sent and is not withdrawn."""
        is_in_pool = np.ones(self.count_items() + 1, bool)
        is_in_pool[[0, *(row[0] for row in self.db.execute(_OUT_OF_POOL_QUERY, {"question": MAIN_QUESTION}))]] = False
        return np.flatnonzero(is_in_pool)

    def get_pool_size(self, question: str = MAIN_QUESTION) -> int:
        """Return the size of the pool without the items that have votes on `question`."""
        query = f"SELECT count(*) FROM ({_OUT_OF_POOL_QUERY})"
        return self.count_items() - int(self.db.execute(query, {"question": question}).fetchone()[0])

    def list_withdrawn_keys(self) -> list[int]:
        return [row[0] for row in self.db.execute("SELECT item FROM withdrawals ORDER BY item")]

    def withdraw_items(self, keys: Iterable[int], *, undo: bool = False) -> int:
        """Withdraw the items, or reinstate them with `undo`, and return how many changed."""
        statement = (
            "DELETE FROM withdrawals WHERE item = ?" if undo else "INSERT OR IGNORE INTO withdrawals (item) VALUES (?)"
        )
        with self.db.atomic():
            return self.db.conn.executemany(statement, [[key] for key in keys]).rowcount

    def count_groups(self) -> int:
        return int(self.db.execute("SELECT count(DISTINCT group_name) FROM items").fetchone()[0])

    def count_in_other_groups(self, groups_by_id: Mapping[str, str]) -> int:
        """Return the number of stored items whose group differs from the one in `groups_by_id`."""
        rows = self.db.execute("SELECT id, coalesce(group_name, '') FROM items")
        return sum(groups_by_id.get(item_id, group) != group for item_id, group in rows)

    def _update_groups(self, groups_by_id: Mapping[str, str]) -> bool:
        has_holdout = bool(self.db.execute("SELECT 1 FROM selections WHERE split = 'holdout'").fetchone())
        rows = ({"id": item_id, "group": group, "holds_out": has_holdout} for item_id, group in groups_by_id.items())
        return self.db.conn.executemany(_UPDATE_GROUP_STATEMENT, rows).rowcount > 0

    def _record_duplicates(self, previous_count: int) -> None:
        """Record which new items repeat an earlier text. NumPy is used, as an SQL index would slow down inserts."""
        hashes = np.fromiter((row[0] for row in self.db.execute("SELECT text_hash FROM items ORDER BY key")), np.int64)
        _, first_indices, text_indices = np.unique(hashes, return_index=True, return_inverse=True)
        duplicate_indices = previous_count + np.flatnonzero(
            first_indices[text_indices][previous_count:] != np.arange(previous_count, len(hashes))
        )
        rows = np.stack([duplicate_indices, first_indices[text_indices[duplicate_indices]]], axis=1) + 1
        self.db.conn.executemany("INSERT INTO copies VALUES (?, ?)", rows.tolist())


def _parse_item_row(key: int, item_id: str, texts: str, text_hash: int, options: str | None, group: str | None) -> Item:
    return Item(key, item_id, tuple(from_json(texts)), text_hash, tuple(from_json(options)) if options else (), group)
