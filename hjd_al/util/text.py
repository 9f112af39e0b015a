"""Normalize texts for comparison and storage."""

import unicodedata
from collections.abc import Iterable


def normalize_text(text: str) -> str:
    """Normalize the case, whitespace and Unicode form (NFKC) of `text`."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, such as half an emoji, with "?". It is valid in JSON, but not in UTF-8."""
    return text.encode(errors="replace").decode()


def strip_non_alphanumeric(texts: Iterable[str]) -> str:
    """Return the casefolded letters and digits of `texts`.

    They match between published copies of a data set, which differ in whitespace and punctuation.
    """
    return "".join(filter(str.isalnum, "".join(texts))).casefold()
