"""Swap the two texts of a pair, and detect words that refer to one of them."""

import re
from dataclasses import replace

from hjd_al.task import Item, normalize_name
from hjd_al.util.hashing import hash_texts

# In English, German, Dutch, French, Spanish, Portuguese, Italian, Russian, Chinese and Japanese.
_POSITION_WORD = re.compile(
    r"\b(left|right|first|second|1st|2nd|former|latter|top|bottom|upper|lower"
    r"|link[esr]+|recht[esr]+|erste[mnrs]?|zweite[mnrs]?|eerste|tweede|gauche|droite|premi[eè]re?|deuxième|seconde"
    r"|izquierd[ao]|derech[ao]|primer[ao]?|segund[ao]|esquerd[ao]|direit[ao]|primeir[ao]|sinistr[ao]|destr[ao]"
    r"|prim[ao]|second[ao]|(лев|прав|перв|втор)(ый|ой|ая)|слева|справа)\b|[左右]|第[一二]"
)


def has_position_word(text: str) -> bool:
    """Return whether `text` has a word such as "left" or "second", whose referent a swap of the texts changes."""
    return bool(_POSITION_WORD.search(normalize_name(text)))


def tokenize_name(name: str) -> set[str]:
    """Return the runs of letters and of digits in the normalized `name`."""
    return set(re.findall(r"[^\W\d]+|\d+", normalize_name(name)))


def compile_token_pattern(token: str) -> re.Pattern[str]:
    """Return a pattern that finds a token of `tokenize_name` in a text.

    A single letter matches only in upper case, since "a" is also an article.
    """
    character_class = r"\d" if token.isdigit() else r"[^\W\d]"
    return re.compile(
        rf"(?<!{character_class}){token.upper()}(?!{character_class})", re.IGNORECASE if len(token) > 1 else re.NOFLAG
    )


def swap_last_two[T](values: tuple[T, ...]) -> tuple[T, ...]:
    return (*values[:-2], values[-1], values[-2])


def swap_item_texts(item: Item) -> Item:
    """Return a copy of `item` with its last two texts swapped and its hash recomputed."""
    texts = swap_last_two(item.texts)
    return replace(item, texts=texts, text_hash=hash_texts(texts))
