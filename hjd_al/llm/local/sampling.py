"""Generate a batch of replies with a local model, token by token."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from hjd_al.llm.base import CUT_OFF, Prompt, Reply
from hjd_al.llm.local.constrained_decoding import QuoteTokens, TemplateConstraint, mask_invalid_tokens
from hjd_al.llm.local.decoding import DecodingBatch, sort_for_compaction

TOP_K = 20
_PADDED_QUOTATION = re.compile(r'" ?([^"]*?) ?"')  # some tokenizers add a space before each template part
_SENTENCE_END = re.compile(r"""[.!?]["”']?\s*$""")
# After a possible abbreviation or number, only the end-of-sequence token ends the reply.
_AMBIGUOUS_END = re.compile(r"(?:\b(?:[A-Z][a-z]{0,4}|[a-z]|vs|etc|approx|ft|lbs?|oz)|\d|\.)\.$")


class GenerationState:
    """A partially generated reply. It has its own random generator, so it is independent of the rest of the batch."""

    def __init__(self, prompt: Prompt, quote_tokens: QuoteTokens, max_tokens: int, *, one_sentence: bool) -> None:
        self.tokenizer = quote_tokens.tokenizer
        self.opener = prompt.opener
        self.max_tokens = max_tokens
        self.one_sentence = one_sentence
        self.generator = torch.Generator().manual_seed(prompt.seed)
        self.constraint = TemplateConstraint(quote_tokens, prompt.frame) if prompt.frame else None
        spellings = (self._tokenize_text(f" {form}") for word in prompt.avoid for form in (word, word.capitalize()))
        self.banned_tokens = [token_ids[0] for token_ids in spellings if len(token_ids) == 1]
        self.tokens: list[int] = []
        self._prefix_tokens = self._tokenize_text(prompt.opener)[-1:]  # some tokenizers drop a text's leading space

    def append_token(self, token: int) -> bool:
        """Append `token`, and return whether generation should continue."""
        self.tokens.append(token)
        if self.constraint:
            self.constraint.accept_token(token)
            if (suffix := self.constraint.forced_suffix) and is_complete_sentence(
                self._decode_tokens(self.tokens + suffix)
            ):
                self.tokens += suffix
                return False
        can_end = self.one_sentence and (not self.constraint or self.constraint.is_complete)
        return len(self.tokens) < self.max_tokens and not (
            can_end and is_complete_sentence(self._decode_tokens(self.tokens))
        )

    def to_reply(self) -> Reply:
        text = self._decode_tokens(self.tokens)
        return Reply(
            text=(_PADDED_QUOTATION.sub(r'"\1"', text) if self.constraint else text).strip(),
            failure="" if text.removeprefix(self.opener).strip() else "empty reply",
            flaw=CUT_OFF if len(self.tokens) >= self.max_tokens else "",
            tokens_out=len(self.tokens),
        )

    def _decode_tokens(self, tokens: list[int]) -> str:
        prefix, full_text = self.tokenizer.batch_decode(
            [self._prefix_tokens, self._prefix_tokens + tokens], skip_special_tokens=True
        )
        return self.opener + str(full_text).removeprefix(prefix)

    def _tokenize_text(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])


def build_fixed_reply(prompt: Prompt) -> Reply | None:
    """Return the reply if the template is a complete sentence without a slot, so that the model has no choice."""
    match prompt.frame:
        case (str(sentence),) if is_complete_sentence(sentence):
            return Reply(text=f"{prompt.opener}{sentence}".strip())
    return None


@torch.inference_mode()
def sample_replies(
    batch: DecodingBatch, states: Sequence[GenerationState], quote_tokens: QuoteTokens, temperature: float
) -> Iterator[dict[int, Reply]]:
    """Generate with top-k sampling. Yield finished replies by row index, and remove them from the batch."""
    eos_token_id: Any = batch.model.generation_config.eos_token_id
    stop_tokens = {
        *(eos_token_id if isinstance(eos_token_id, list) else [eos_token_id]),
        quote_tokens.tokenizer.eos_token_id,
    }
    rows = list(range(len(states)))
    while True:
        active_states = [states[row] for row in rows]
        tokens = _sample_next_tokens(batch.logits, active_states, quote_tokens, temperature)
        sampled = enumerate(zip(active_states, tokens.tolist(), strict=True))
        active_slots = [
            slot for slot, (state, token) in sampled if token not in stop_tokens and state.append_token(token)
        ]
        if len(active_slots) < len(rows):
            yield {
                rows[slot]: active_states[slot].to_reply() for slot in sorted(set(range(len(rows))) - set(active_slots))
            }
            if not active_slots:
                return
            active_slots = sort_for_compaction(active_slots)
            slots = torch.tensor(active_slots, device=tokens.device)
            batch.select_rows(slots)
            tokens = tokens[slots]
            rows = [rows[slot] for slot in active_slots]
        batch.append_tokens(tokens)


def _sample_next_tokens(
    logits: torch.Tensor, states: Sequence[GenerationState], quote_tokens: QuoteTokens, temperature: float
) -> torch.Tensor:
    """Sample one token per row from the top-k of `logits`, (n_rows, n_vocabulary), by the Gumbel-max trick."""
    if banned := [(slot, token) for slot, state in enumerate(states) for token in state.banned_tokens]:
        logits[tuple(torch.tensor(banned, device=logits.device).T)] = -torch.inf
    if constraints := {slot: state.constraint for slot, state in enumerate(states) if state.constraint}:
        mask_invalid_tokens(logits, constraints, quote_tokens)
    top_logits, candidates = logits.topk(TOP_K)
    noise = torch.stack([torch.empty(TOP_K).exponential_(generator=state.generator) for state in states])
    sampled_ranks = (top_logits - temperature * noise.log().to(logits.device)).argmax(1, keepdim=True)
    return candidates.gather(1, sampled_ranks)[:, 0]


def is_complete_sentence(text: str) -> bool:
    """Return whether `text` ends a sentence. A period inside a quotation does not end it."""
    is_ambiguous = text.count('"') % 2 or _AMBIGUOUS_END.search(text)
    return bool(_SENTENCE_END.search(text)) and not is_ambiguous
