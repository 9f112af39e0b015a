"""Serialize the requests that change leases, study slots and annotations.

SQLite has one writer, so every write takes one lock. On PostgreSQL, a request that uses only what its user already
holds takes that lock in shared mode, and runs in parallel with other users' requests in any worker process. Only the
allocation of a lease or a study slot is exclusive, so nothing can be taken over while its holder's request runs.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from django.db import connection, transaction

_SQLITE_LOCK = threading.Lock()  # avoids SQLite's busy-timeout polling; there is one worker process
_ALLOCATION_LOCK_KEY = 0x686A64  # "hjd"; paired with a user id, it is also the key of that user's lock
_is_lock_shared = ContextVar("is_lock_shared", default=False)


class _ExclusiveLockRequiredError(Exception):
    pass


@contextmanager
def lock_exclusively() -> Iterator[None]:
    """Open a transaction, during which no other request of this app writes."""
    if connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_ALLOCATION_LOCK_KEY])
            yield
    else:
        with _SQLITE_LOCK, transaction.atomic():
            yield


def lock_user[Response](view: Callable[..., Response]) -> Callable[..., Response]:
    """Run `view` in a transaction that excludes the same user's other requests.

    If it calls `require_exclusive_lock`, it is rolled back and runs again under `lock_exclusively`.
    """

    @wraps(view)
    def run_view(request: Any, **path_parameters: int) -> Response:
        if connection.vendor == "postgresql":
            with suppress(_ExclusiveLockRequiredError), _lock_shared(request.user.pk):
                return view(request, **path_parameters)
        with lock_exclusively():
            return view(request, **path_parameters)

    return run_view


def require_exclusive_lock() -> None:
    """Call before taking a lease or a study slot that the user does not hold."""
    if _is_lock_shared.get():
        raise _ExclusiveLockRequiredError


def lock_task(task_id: int) -> None:
    """Exclude other users' answers to the task until the transaction ends, so that its votes are counted correctly."""
    if _is_lock_shared.get():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM task WHERE id = %s FOR NO KEY UPDATE", [task_id])


@contextmanager
def _lock_shared(user_id: int) -> Iterator[None]:
    with transaction.atomic(), connection.cursor() as cursor, _is_lock_shared.set(True):
        cursor.execute("SELECT pg_advisory_xact_lock_shared(%s)", [_ALLOCATION_LOCK_KEY])
        cursor.execute("SELECT pg_advisory_xact_lock(%s::integer, %s::integer)", [_ALLOCATION_LOCK_KEY, user_id])
        yield
