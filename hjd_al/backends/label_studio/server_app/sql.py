"""Run SQL on SQLite or PostgreSQL. In the queries of every answer, Django's ORM would take most of the time."""

from collections.abc import Generator, Iterable
from datetime import datetime
from typing import Any

from django.db import connection

_FETCH_SIZE = 200


def fetch_rows(query: str, *parameters: object) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(query, _adapt_parameters(parameters))
        return list(cursor.fetchall())


def iter_rows(query: str, *parameters: object) -> Generator[Any]:
    """Yield the rows lazily, so that the database computes only those that are read."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(query, _adapt_parameters(parameters))
        while rows := cursor.fetchmany(_FETCH_SIZE):
            yield from rows


def execute_statement(statement: str, *parameters: object) -> int:
    """Return the number of rows that `statement` changed."""
    with connection.cursor() as cursor:
        cursor.execute(statement, _adapt_parameters(parameters))
        return int(cursor.rowcount)


def format_ids(ids: Iterable[int]) -> str:
    """Return the contents of an IN list. It matches nothing if `ids` is empty."""
    return ", ".join(f"{row_id:d}" for row_id in ids) or "NULL"


def _adapt_parameters(parameters: Iterable[object]) -> list[object]:
    adapt_datetime = connection.ops.adapt_datetimefield_value
    return [adapt_datetime(value) if isinstance(value, datetime) else value for value in parameters]
