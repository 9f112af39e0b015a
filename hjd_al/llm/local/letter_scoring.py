"""What every in-process judge needs to score option letters, whichever library runs it."""

import re
from collections.abc import Callable, Iterable, Sequence

from hjd_al.errors import ModelError
from hjd_al.llm.base import LETTERS, MIN_LETTER_MASS, NO_LETTER, Reply
from hjd_al.util.arrays import Floats

DEFAULT_CONTEXT_LENGTH = 4096  # T5 has relative positions, but its memory use is quadratic


def find_letter_token_ids(
    model_name: str, encode: Callable[[str], Iterable[int]], decode: Callable[[list[int]], str], option_count: int
) -> list[list[int]]:
    """Return for each letter the ids of the tokens that spell it, with or without a leading space."""
    letter_token_ids = []
    for letter in LETTERS[:option_count]:
        token_ids = {token for form in (letter, f" {letter}") for token in encode(form)}
        letter_token_ids.append(sorted(token for token in token_ids if decode([token]).strip() == letter))
        if not letter_token_ids[-1]:
            raise ModelError(f"{model_name} has no token for the option letter {letter}. Set another judge.model.")
    return letter_token_ids


def build_score_reply(scores: Sequence[float], letter_mass: float, state: Floats) -> Reply:
    """Return the reply for the letters' logits. `letter_mass` is the total probability of the letters."""
    if letter_mass >= MIN_LETTER_MASS:
        return Reply(scores=tuple(scores), state=state, tokens_out=1)
    return Reply(failure=NO_LETTER, tokens_out=1)


def create_special_token_escaper(special_tokens: Iterable[str]) -> Callable[[str], str]:
    """Return a function that inserts a space into each special token, such as </s>, so that it is tokenized as text."""
    pattern = re.compile("|".join(map(re.escape, sorted(special_tokens))) or "(?!)")
    return lambda text: pattern.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)
