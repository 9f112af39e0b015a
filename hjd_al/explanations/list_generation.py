"""Explanations as in Chen et al. (§2): generate a list of all explanations for a label, then select from it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from hjd_al.config.settings import Settings
from hjd_al.llm.base import CUT_OFF, Prompt
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.task import Explanation, Item

_MAX_TOKENS = 384
_LIST_MARKER = re.compile(r"\s*(?:[*•+–-]\s+|\(?\d{1,3}[.)](?!\d)\s*)")  # noqa: RUF001


def generate_listed_explanations(
    items: Sequence[Item], required_counts: Sequence[Counter[str]], settings: Settings, explainer: CachedLLMClient
) -> list[list[Explanation]]:
    prompt_builder = PromptBuilder(settings, settings.explainer)
    row_labels = [(row, label) for row, label_counts in enumerate(required_counts) for label in label_counts]
    prompts = [
        Prompt(prompt_builder.build_list_prompt(items[row], label), group=str(items[row].text_hash))
        for row, label in row_labels
    ]
    replies = explainer.write(prompts, settings.explainer.max_tokens or _MAX_TOKENS, temperature=0, one_sentence=False)
    explanations: list[list[Explanation]] = [[] for _ in items]
    for (row, label), reply in zip(row_labels, replies, strict=True):
        entries = [] if reply.failure else parse_list_entries(reply.text)
        if reply.flaw == CUT_OFF and len(entries) > 1:
            entries.pop()
        selected = select_entries(entries, required_counts[row][label], settings.estimator.pick)
        explanations[row] += [Explanation(label, text, "model") for text in selected]
    return explanations


def parse_list_entries(reply: str) -> list[str]:
    """Return the distinct entries of a numbered or bulleted list, without the surrounding text.

    If `reply` has no list markers, each line is an entry.
    """
    lines = [line for line in reply.splitlines() if line.strip()]
    marked_lines = [line[marker.end() :] for line in lines if (marker := _LIST_MARKER.match(line))]
    entries = (line.replace("**", "").strip() for line in marked_lines or lines)
    return list(dict.fromkeys(entry for entry in entries if entry and not entry.endswith(":")))


def select_entries(entries: Sequence[str], count: int, mode: Literal["first", "longest"]) -> list[str]:
    return list(entries if mode == "first" else sorted(entries, key=len, reverse=True))[:count]
