"""Detect whether a model supports the script of a text."""

import re
from functools import lru_cache

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, MODEL_SETS
from hjd_al.task import Item

_LEGACY_EXPLAINER = "HuggingFaceTB/SmolLM2-360M-Instruct"  # used by projects from version 0.1
_ENGLISH_ONLY_MODELS = {_LEGACY_EXPLAINER, *MODEL_SETS["default"].values(), *MODEL_SETS["small"].values()}
_ENGLISH_ONLY_MODELS.discard(INSTRUCTED_ENCODER)
_LETTER = re.compile(r"[^\W\d_]")
_LATIN_LETTER = re.compile(r"[A-Za-z\u00c0-\u024f\u1e00-\u1eff]")


def is_english_only(model: str) -> bool:
    return model in _ENGLISH_ONLY_MODELS


def supports_script(model: str, item: Item) -> bool:
    """Return False if `model` is English-only and `item` is mostly in a non-Latin script.

    Such a model maps other scripts to unknown tokens. For any other model, only the votes show whether it is useful.
    """
    return not is_english_only(model) or all(map(str.isascii, item.texts)) or _is_mostly_latin(item.texts)


@lru_cache(maxsize=64)
def _is_mostly_latin(texts: tuple[str, ...]) -> bool:
    text = " ".join(texts)
    return 2 * len(_LATIN_LETTER.findall(text)) >= len(_LETTER.findall(text))
