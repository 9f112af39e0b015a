"""Tokenize and stem English texts, to compare them by their content words."""

import re
from functools import lru_cache

lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from hjd_al.util.negation import NEGATION_SUFFIX, NEGATION_WORDS

_WORD = re.compile(r"[^\W_]+(?:['’][a-z]+)?")  # noqa: RUF001
_NEGATIVE_PRONOUN = "nobody"
_NEGATION = re.compile(rf"\b(?:{NEGATION_WORDS}|{_NEGATIVE_PRONOUN})\b|{NEGATION_SUFFIX}\b", re.IGNORECASE)
_SUFFIX = re.compile(r"(?<=\w{3})(?:['’]\w+|ing|ed|es|e|s|ly)$")  # noqa: RUF001
_MAX_STEM_LENGTH = 6
_WORD_CACHE_SIZE = 50_000  # each update validates all explanations again


def tokenize_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def extract_content_words(text: str) -> set[str]:
    return set(filter(_is_content_word, tokenize_words(text)))


def extract_stems(text: str) -> set[str]:
    """Return approximate stems of the content words, which are equal for most inflections of a word."""
    return set(map(_get_stem, extract_content_words(text)))


def find_shared_words(text: str, other_text: str) -> frozenset[str]:
    """Return the content words of `text` whose stems occur in `other_text`."""
    stems = extract_stems(other_text)
    return frozenset(word for word in extract_content_words(text) if _get_stem(word) in stems)


def is_negated(text: str) -> bool:
    return bool(_NEGATION.search(text))


@lru_cache(_WORD_CACHE_SIZE)
def _is_content_word(word: str) -> bool:
    return re.split("['’]", word)[0] not in ENGLISH_STOP_WORDS and not is_negated(word)  # noqa: RUF001


@lru_cache(_WORD_CACHE_SIZE)
def _get_stem(word: str) -> str:
    return _SUFFIX.sub("", word)[:_MAX_STEM_LENGTH]
