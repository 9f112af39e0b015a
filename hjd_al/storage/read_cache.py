"""Reuse the results of expensive reads until the database changes. One command repeats some of them ten times."""

import sqlite3
import time
from collections.abc import Callable, Generator, Hashable
from contextlib import contextmanager
from copy import copy
from functools import wraps
from typing import Any, cast

from sqlite_utils import Database

_MAX_AGE_SECONDS = 60  # a result may depend on the time, as `VoteRequest.is_stale` does


class CachingDatabase(Database):
    """A connection with a cache that a write by any connection or a rollback invalidates."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._results: dict[Hashable, Any] = {}
        self._cached_version: tuple[int, int] | None = None
        self._cached_at = 0.0
        super().__init__(connection, execute_plugins=False)

    @contextmanager
    def atomic(self) -> Generator[Database]:
        try:
            with super().atomic():
                yield self
        except BaseException:
            self._results.clear()  # a rollback leaves `total_changes` as it is
            raise

    def close(self) -> None:
        self._results.clear()
        super().close()

    def get_or_read[Result](self, key: Hashable, read: Callable[[], Result]) -> Result:
        version = self.conn.total_changes, self.conn.execute("PRAGMA data_version").fetchone()[0]
        if version != self._cached_version or time.monotonic() - self._cached_at > _MAX_AGE_SECONDS:
            self._results.clear()
            self._cached_version = version
            self._cached_at = time.monotonic()
        if key not in self._results:
            self._results[key] = read()
        return cast("Result", self._results[key])


def cache_until_change[Repository, Result](method: Callable[[Repository], Result]) -> Callable[[Repository], Result]:
    """Cache a repository's read-only `method`, which returns a list or a dictionary of immutable values.

    The repository's attributes are its `db`, which is a `CachingDatabase`, and hashable values that form the key.
    """

    @wraps(method)
    def read_cached(repository: Repository) -> Result:
        attributes = dict(vars(repository))
        db: CachingDatabase = attributes.pop("db")
        return copy(db.get_or_read((method, *attributes.values()), lambda: method(repository)))

    return read_cached
