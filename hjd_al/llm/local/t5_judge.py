"""A FLAN-T5 judge for the CPU, which imports neither torch nor transformers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hjd_al.errors import ModelError
from hjd_al.llm.base import TOO_LONG, Prompt, Reply, ReplyBatches
from hjd_al.llm.local.letter_scoring import (
    DEFAULT_CONTEXT_LENGTH,
    build_score_reply,
    create_special_token_escaper,
    find_letter_token_ids,
)
from hjd_al.models import checkpoints
from hjd_al.models.ct2_encoder import CT2Encoder
from hjd_al.models.t5_decoder import T5FirstStepDecoder
from hjd_al.progress import Progress
from hjd_al.util.arrays import Floats

# For each thread, the prompt tokens of one decoder call. A call reads all weights, however few its prompts.
_DECODER_TOKEN_BUDGET = 4096


class T5Judge:
    """Runs the encoder in int8, and one step of the decoder in fp32."""

    def __init__(self, name: str, progress: Progress) -> None:
        self.name = name
        with checkpoints.locate_checkpoint(name, progress) as directory:
            self._encoder = CT2Encoder(name, directory, progress)
            self._decoder = T5FirstStepDecoder(directory)
        self._tokenizer = self._encoder.tokenizer
        added_tokens = self._tokenizer.get_added_tokens_decoder().values()
        self._escape_special_tokens = create_special_token_escaper(t.content for t in added_tokens if t.special)

    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        raise ModelError(f"{self.name} was loaded as a judge, which only scores options.")

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        letter_token_ids = find_letter_token_ids(
            self.name, lambda text: self._tokenizer.encode(text).ids, self._tokenizer.decode, options
        )
        tokens = [self._tokenizer.encode(self._escape_special_tokens(prompt.text)).ids for prompt in prompts]
        valid_indices = [index for index, ids in enumerate(tokens) if len(ids) < DEFAULT_CONTEXT_LENGTH]
        if too_long_indices := sorted(set(range(len(prompts))) - set(valid_indices)):
            yield [(index, Reply(failure=TOO_LONG)) for index in too_long_indices]
        for states_by_row in self._encode_prompts([tokens[index] for index in valid_indices]):
            logits, hidden_states = self._decoder.decode(list(states_by_row.values()))
            scores = np.stack([np.logaddexp.reduce(logits[:, ids], axis=1) for ids in letter_token_ids], axis=1)
            max_logits = logits.max(1, keepdims=True)
            letter_masses = np.exp(scores - max_logits).sum(1) / np.exp(logits - max_logits).sum(1)
            replies = map(build_score_reply, scores.tolist(), letter_masses, hidden_states, strict=True)
            yield [
                (valid_indices[row], replace(reply, tokens_in=len(states)))
                for (row, states), reply in zip(states_by_row.items(), replies, strict=True)
            ]

    def _encode_prompts(self, tokens: Sequence[Sequence[int]]) -> Iterator[dict[int, Floats]]:
        """Yield the encoder's states by row of `tokens`, joining its batches into larger ones for the decoder."""
        states_by_row: dict[int, Floats] = {}
        for rows, states in self._encoder.encode_tokens(tokens):
            states_by_row |= zip(rows, states, strict=True)
            if sum(map(len, states_by_row.values())) >= _DECODER_TOKEN_BUDGET * self._encoder.thread_count:
                yield states_by_row
                states_by_row = {}
        if states_by_row:
            yield states_by_row
