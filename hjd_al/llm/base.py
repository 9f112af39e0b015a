"""The interface of a language model: generate text, and score option letters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from hjd_al.errors import ModelError

LETTERS = ascii_uppercase
# Below this total probability the model is not answering with a letter, and the letters' ratios are noise.
MIN_LETTER_MASS = 0.05
NO_LETTER = "did not answer with an option letter"
TOO_LONG = "prompt longer than the model's context"
CUT_OFF = "cut off at the length limit"


@dataclass(frozen=True)
class QuotationSlot:
    """A slot in a reply template that the model must fill with a verbatim span of one of `texts`."""

    texts: tuple[str, ...]
    min_words: int = 1  # applies where a text has that many words


@dataclass(frozen=True)
class KeywordQuotation:
    """A quotation in a reply template that needs no model: the span of `text` with the most `keywords`."""

    text: str
    keywords: frozenset[str]  # lowercase
    min_words: int = 1
    starts_with_clause: bool = True  # whether it should start at a clause boundary, and not at its first keyword
    prefers_long: bool = False  # whether it should include further clauses, although they have no keyword
    penalized_words: frozenset[str] = frozenset()  # two of these before its last keyword cancel one keyword


# Literal strings that alternate with quotations. The literals contain the quotation marks.
type ReplyTemplate = tuple[str | QuotationSlot | KeywordQuotation, ...]


@dataclass(frozen=True)
class Prompt:
    text: str
    opener: str = ""  # the prefix that a generated reply must start with
    seed: int = 0  # distinguishes repeated samples for the same text
    group: str = ""  # prompts in a group share a prefix, which a model can process once
    avoid: tuple[str, ...] = ()  # words to exclude from a generated reply, if the model supports that
    frame: ReplyTemplate = ()  # template for the text after the opener, if the model supports that


@dataclass(frozen=True)
class Reply:
    text: str = ""
    scores: tuple[float, ...] = ()  # one per letter: logits, or log-probabilities from a server
    state: NDArray[np.float32] | None = None  # the model's hidden state, if available
    failure: str = ""  # why there is no answer; the server's message may follow a colon
    flaw: str = ""  # why a usable answer is incomplete or approximate
    transient: bool = False  # the failure may be temporary, so the next run sends the prompt again
    tokens_in: int = 0
    tokens_out: int = 0
    is_placeholder: bool = False  # in a forecast, it replaces a reply that was not requested

    @property
    def failure_kind(self) -> str:
        return self.failure.partition(": ")[0]

    def with_tokens_of(self, *attempts: Reply) -> Self:
        """Return a copy whose token counts include the failed `attempts`, which were also billed."""
        return replace(
            self,
            tokens_in=self.tokens_in + sum(attempt.tokens_in for attempt in attempts),
            tokens_out=self.tokens_out + sum(attempt.tokens_out for attempt in attempts),
        )


class NoLogprobsError(ModelError):
    """The server returns no log-probabilities for the option letters, so verbalized probabilities are needed."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


ReplyBatches = Iterator[list[tuple[int, Reply]]]
"""Batches of (position of the prompt, reply), in any order, each as soon as it is ready."""


class LLM(Protocol):
    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        """Generate a reply to each prompt."""

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        """Score the first `options` letters as the first token of the reply to each prompt."""


def append_opener_instruction(prompt: Prompt) -> str:
    """Return the prompt text with an instruction to start with `opener`, for models that allow no prefill."""
    return f'{prompt.text}\nBegin with "{prompt.opener}".' if prompt.opener else prompt.text
