"""LLM replies that must outlive the cache: all explanations, and all paid replies."""

import json
from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple

from sqlite_utils import Database

from hjd_al.schemas import LLMSpend
from hjd_al.storage.prompt_matching import PromptMatcher
from hjd_al.task import Item

_UNVOTED_ITEMS_JUDGED_KEY = "unvoted items judged"  # this and the next are keys in `meta`
_POOL_DISTILLED_KEY = "pool distilled"  # its value is the version of the items


class StoredReply(NamedTuple):
    key: str
    role: str
    model: str
    request: str
    reply: str
    tokens_in: int
    tokens_out: int
    cost: float | None


class ReplyRepository:
    def __init__(self, db: Database) -> None:
        self.db = db
        self._requested_keys: set[str] | None = None

    def get_replies(self, keys: Sequence[str]) -> dict[str, str]:
        if self._requested_keys is not None:
            self._requested_keys.update(keys)
        query = "SELECT key, reply FROM replies WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self.db.execute(query, [json.dumps(keys)]))

    def add_replies(self, replies: Iterable[StoredReply]) -> None:
        with self.db.atomic():
            self.db.conn.executemany(
                "INSERT OR IGNORE INTO replies (key, role, model, request, reply, tokens_in, tokens_out, cost) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                replies,
            )

    def mark_unvoted_items_judged(self) -> None:
        with self.db.atomic():
            self.db.execute("INSERT OR IGNORE INTO meta VALUES (?, 'true')", [_UNVOTED_ITEMS_JUDGED_KEY])

    def has_judged_unvoted_items(self) -> bool:
        """Return whether `--judge` was ever used, so that any item may have a stored or cached reply."""
        return bool(self.db.execute("SELECT 1 FROM meta WHERE key = ?", [_UNVOTED_ITEMS_JUDGED_KEY]).fetchone())

    def is_pool_distilled(self) -> bool:
        """Return whether an update has finished since the judges' last new reply about the present pool."""
        query = "SELECT 1 FROM meta WHERE key = ? AND value = (SELECT value FROM meta WHERE key = 'items')"
        return bool(self.db.execute(query, [_POOL_DISTILLED_KEY]).fetchone())

    def set_pool_distilled(self, is_distilled: bool) -> None:
        statement = "INSERT OR REPLACE INTO meta SELECT ?, iif(?, value, 'no') FROM meta WHERE key = 'items'"
        with self.db.atomic():
            self.db.execute(statement, [_POOL_DISTILLED_KEY, is_distilled])

    def summarize_usage(self) -> list[LLMSpend]:
        """Return the total replies, tokens and cost for each role and model."""
        rows = self.db.execute(
            "SELECT role, model, sum(number), sum(tokens_in), sum(tokens_out), sum(cost) "
            "FROM replies GROUP BY role, model"
        )
        return [LLMSpend(**dict(zip(LLMSpend.model_fields, row, strict=True))) for row in rows]

    def collect_requested_keys(self, action: Callable[[], object]) -> set[str]:
        """Run `action` and return the keys that it looks up, whether they are stored or not."""
        keys: set[str] = set()
        self._requested_keys = keys
        try:
            action()
        finally:
            self._requested_keys = None
        return keys

    def delete_all(self) -> None:
        with self.db.atomic():
            self.db.execute("DELETE FROM replies")

    def delete_for_items(self, items: Sequence[Item], *, other_items: Iterable[Item], keys_to_keep: Set[str]) -> None:
        """Delete the replies to prompts about `items`, except `keys_to_keep`. One row per LLM retains their cost.

        Items can share a field, and a short field can occur in any prompt. A prompt that matches one of `other_items`
        better is therefore retained.
        """
        matcher = PromptMatcher(items)
        other_matcher = PromptMatcher(other_items)

        def is_about_items(prompt: str | None) -> bool:
            if prompt is None:
                return True
            if not (counts := matcher.count_matched_characters(prompt)):
                return False
            if any(matcher.contains_all_fields(prompt, key) for key in counts):
                return True
            return max(counts.values()) >= max(other_matcher.count_matched_characters(prompt).values(), default=0)

        prompts = self.db.execute("SELECT key, json_extract(request, '$.prompt') FROM replies")
        keys = json.dumps([key for key, prompt in prompts if key not in keys_to_keep and is_about_items(prompt)])
        from_clause = "FROM replies WHERE key IN (SELECT value FROM json_each(?))"
        with self.db.atomic():
            totals = self.db.execute(
                "SELECT json_array('erased', role, model), role, model, '{}', '{}', "
                f"sum(tokens_in), sum(tokens_out), sum(cost), sum(number) {from_clause} GROUP BY role, model",
                [keys],
            ).fetchall()
            self.db.execute(f"DELETE {from_clause}", [keys])
            self.db.conn.executemany(
                "INSERT INTO replies (key, role, model, request, reply, tokens_in, tokens_out, cost, number) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                totals,
            )
