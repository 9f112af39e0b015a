"""Disk cache of outputs that can be recomputed locally. Deleting it costs only compute time."""

import json
import sqlite3
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from pathlib import Path

from hjd_al.storage.sql import erase_deleted_rows


class ModelOutputCache:
    """Key-value store of bytes.

    Each key is a digest of the model, its input and its settings, so projects can share a cache.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / "cache.sqlite"

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, timeout=60)
        connection.execute("PRAGMA page_size = 16384")  # a default page of 4 kB holds only one vector of 2 kB
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
        return connection

    def get_entries(self, keys: Sequence[str]) -> dict[str, bytes]:
        if not self.path.exists():
            return {}
        query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._connection.execute(query, [json.dumps(keys)]))

    def store_entries(self, entries: Iterable[tuple[str, bytes]]) -> None:
        with self._connection as connection:
            connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)

    def discard_replies(self, *, keys_to_keep: Set[str]) -> None:
        """Delete the LLM replies, whose values start as JSON objects, but not the encoder vectors."""
        if self.path.exists():
            with self._connection as connection:
                connection.execute(
                    "DELETE FROM entries WHERE substr(value, 1, 2) = ? AND key NOT IN (SELECT value FROM json_each(?))",
                    [b'{"', json.dumps(list(keys_to_keep))],
                )
            erase_deleted_rows(self._connection)

    def close(self) -> None:
        if connection := self.__dict__.pop("_connection", None):
            connection.close()
