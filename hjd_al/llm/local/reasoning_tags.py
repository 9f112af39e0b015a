"""Suppress a local model's reasoning output, because its first token is scored as its answer."""

import re

_OPENING_TAG = re.compile(r"[<\[][\w:]*(?:think|thought|reason)\w*[>\]]", re.IGNORECASE)


def get_pending_closing_tag(chat: str) -> str:
    """Return the closing tag if `chat` ends with an opening reasoning tag, and otherwise an empty string."""
    tags = list(_OPENING_TAG.finditer(chat))
    return _build_closing_tag(tags[-1][0]) if tags and not chat[tags[-1].end() :].strip() else ""


def build_empty_reasoning_block(reply: str) -> str:
    """Return an empty reasoning block if `reply` starts with a reasoning tag, and otherwise an empty string."""
    tag = _OPENING_TAG.match(reply.lstrip())
    return f"{tag[0]}\n{_build_closing_tag(tag[0])}" if tag else ""


def is_channel_start(reply: str) -> bool:
    """Detect gpt-oss, which reasons in a separate message that has no tag to close."""
    return reply.lstrip().startswith("<|channel|>")


def can_start_tag(reply: str) -> bool:
    return reply.lstrip()[:1] in ("", "<", "[")


def _build_closing_tag(tag: str) -> str:
    return f"\n{tag[0]}/{tag[1:]}\n\n"
