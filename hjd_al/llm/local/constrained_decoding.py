"""Constrained decoding of a local model's reply: literal text and verbatim quotations, then free text."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, batched, chain
from typing import Any

import torch

from hjd_al.llm.base import KeywordQuotation, Prompt, QuotationSlot, ReplyTemplate
from hjd_al.llm.local.quotation_spans import QUOTATION_MARK, find_quotable_spans, select_keyword_span

_CLOSING_QUOTE = re.compile(r'[.,!?]?"[.,]?')


@dataclass(frozen=True)
class QuotationCandidate:
    """The tokens of a source text, starting at one word."""

    tokens: list[int]
    valid_lengths: frozenset[int]  # the token counts at which the quotation may end


class QuoteTokens:
    """The ids of a tokenizer's tokens that contain a quotation mark."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    @cached_property
    def all_ids(self) -> list[int]:
        return list(self._text_by_id)

    @cached_property
    def closing_ids(self) -> list[int]:
        return [token for token, text in self._text_by_id.items() if _CLOSING_QUOTE.fullmatch(text)]

    @cached_property
    def _text_by_id(self) -> dict[int, str]:
        vocabulary = self.tokenizer.get_vocab()
        return {token: self.tokenizer.decode([token]) for piece, token in vocabulary.items() if QUOTATION_MARK in piece}


class TemplateConstraint:
    """Tracks the position of one reply in its template, token by token."""

    def __init__(self, quote_tokens: QuoteTokens, template: ReplyTemplate) -> None:
        self.quote_tokens = quote_tokens
        self.remaining_parts = deque(template)
        self.literal_tokens = self._tokenize_next_literal()  # the next ones, or those after the open quotation
        self.candidates: list[QuotationCandidate] = []  # those that match the open quotation so far
        self.copied_count = 0
        self._open_next_slot_if_ready()

    @property
    def is_complete(self) -> bool:
        return not self.literal_tokens

    @property
    def forced_suffix(self) -> list[int]:
        """The template's remaining tokens if they are fully determined, and otherwise an empty list."""
        return [] if self.remaining_parts or self.candidates else list(self.literal_tokens)

    @property
    def can_emit_literal(self) -> bool:
        """Whether the next token may be the next one in `literal_tokens`."""
        return not self.candidates or any(self.copied_count in candidate.valid_lengths for candidate in self.candidates)

    @property
    def next_quotation_tokens(self) -> set[int]:
        return {
            candidate.tokens[self.copied_count]
            for candidate in self.candidates
            if self.copied_count < len(candidate.tokens)
        }

    def accept_token(self, token: int) -> None:
        if self.is_complete:
            return
        if not (self.can_emit_literal and token == self.literal_tokens[0]):
            self.candidates = [
                c for c in self.candidates if c.tokens[self.copied_count : self.copied_count + 1] == [token]
            ]
            self.copied_count += 1
            return
        self.candidates = []
        self.literal_tokens.popleft()
        self._open_next_slot_if_ready()

    def _open_next_slot_if_ready(self) -> None:
        if not self.literal_tokens and self.remaining_parts:
            slot = self.remaining_parts.popleft()
            assert isinstance(slot, QuotationSlot)
            self.candidates, self.copied_count, self.literal_tokens = (
                _build_candidates(self.quote_tokens.tokenizer, slot),
                0,
                self._tokenize_next_literal(),
            )

    def _tokenize_next_literal(self) -> deque[int]:
        return deque(self.quote_tokens.tokenizer(self.remaining_parts.popleft(), add_special_tokens=False)["input_ids"])


def fill_keyword_quotations(prompt: Prompt) -> Prompt:
    """Replace each `KeywordQuotation` in the template and the literals around it with one literal."""
    parts = list(prompt.frame[:1])
    for slot, literal in batched(prompt.frame[1:], 2, strict=True):
        if isinstance(slot, KeywordQuotation):
            parts[-1] = f"{parts[-1]}{select_keyword_span(slot)}{literal}"
        else:
            parts += [slot, literal]
    return replace(prompt, frame=tuple(parts))


def move_first_literal_to_opener(prompt: Prompt) -> Prompt:
    """Move the template's first literal into `opener`, where it is prefilled instead of decoded token by token."""
    if not prompt.frame:
        return prompt
    first_literal, *remaining_parts = prompt.frame
    return replace(prompt, opener=f"{prompt.opener}{first_literal}", frame=("", *remaining_parts))


def mask_invalid_tokens(
    logits: torch.Tensor, constraints: Mapping[int, TemplateConstraint], quote_tokens: QuoteTokens
) -> None:
    """Set to -inf, in place, the `logits` (n_rows, n_vocabulary) of tokens that violate a row's constraint."""

    def to_index(values: Iterable[int]) -> torch.Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=logits.device)

    constrained = {row: constraint for row, constraint in constraints.items() if not constraint.is_complete}
    logits[to_index(constraints.keys() - constrained)[:, None], to_index(quote_tokens.all_ids)] = -torch.inf
    quotation_pairs = [
        (row, token) for row, constraint in constrained.items() for token in constraint.next_quotation_tokens
    ]
    quotation_index = to_index(row for row, _ in quotation_pairs), to_index(token for _, token in quotation_pairs)
    literal_by_row = {
        row: constraint.literal_tokens[0] for row, constraint in constrained.items() if constraint.can_emit_literal
    }
    literal_index = to_index(literal_by_row), to_index(literal_by_row.values())
    # The probability of every closing token is credited to the template's closing token.
    any_closing_logits = logits[literal_index[0][:, None], to_index(quote_tokens.closing_ids)].logsumexp(1)
    quotation_logits = logits[quotation_index]
    literal_logits = torch.maximum(logits[literal_index], any_closing_logits)
    logits[to_index(constrained)] = -torch.inf
    logits[quotation_index] = quotation_logits
    logits[literal_index] = literal_logits


def _build_candidates(tokenizer: Any, slot: QuotationSlot) -> list[QuotationCandidate]:
    candidates = []
    for pieces, spans in find_quotable_spans(slot):
        inner_tokens = tokenizer(pieces, add_special_tokens=False)["input_ids"]
        initial_tokens = tokenizer([piece.strip() for piece in pieces], add_special_tokens=False)["input_ids"]
        for start, ends in spans.items():
            tokens = [initial_tokens[start], *inner_tokens[start + 1 : ends[-1] + 1]]
            lengths = list(accumulate(map(len, tokens)))
            candidates.append(QuotationCandidate(list(chain(*tokens)), frozenset(lengths[end - start] for end in ends)))
    return candidates
