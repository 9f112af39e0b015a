"""Determine which item a stored prompt is about. The `replies` table stores the prompt text, but no item key."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from hjd_al.task import Item
from hjd_al.util.text import normalize_text

_ANCHOR_LENGTH = 16  # prompts truncate the middle of a long field, but keep at least this many leading characters


class PromptMatcher:
    """Index of the non-empty fields of `items`. Matching ignores case and whitespace."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = {item.key: item for item in items}
        self._fields_by_anchor: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for item in self._items.values():
            for text in filter(None, map(_normalize_text, item.texts)):
                self._fields_by_anchor[text[:_ANCHOR_LENGTH]].append((item.key, text))
        self._short_anchors = [anchor for anchor in self._fields_by_anchor if len(anchor) < _ANCHOR_LENGTH]

    def count_matched_characters(self, prompt: str) -> Counter[int]:
        """Return, by item key, how many characters of the item's fields occur in `prompt`."""
        prompt = _normalize_text(prompt)
        substrings = {prompt[start : start + _ANCHOR_LENGTH] for start in range(len(prompt))}
        anchors = substrings & self._fields_by_anchor.keys()
        anchors.update(anchor for anchor in self._short_anchors if anchor in prompt)
        counts: Counter[int] = Counter()
        for anchor in anchors:
            for key, text in self._fields_by_anchor[anchor]:
                counts[key] += len(text) if text in prompt else _count_truncated_match(text, prompt)
        return counts

    def contains_all_fields(self, prompt: str, key: int) -> bool:
        """Return whether `prompt` has a "Heading: text" line for each field of item `key`, as built-in prompts do."""
        return all(f": {text}\n" in prompt for text in self._items[key].texts)


def _normalize_text(text: str) -> str:
    return normalize_text(text).replace(" ", "")


def _count_truncated_match(text: str, prompt: str) -> int:
    """Return the length of the longest prefix of `text` in `prompt`, plus that of the longest suffix."""
    return min(len(text) - 1, _count_prefix_match(text, prompt) + _count_prefix_match(text[::-1], prompt[::-1]))


def _count_prefix_match(text: str, prompt: str) -> int:
    return bisect_left(range(1, len(text) + 1), True, key=lambda length: text[:length] not in prompt)
