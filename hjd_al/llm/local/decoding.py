"""Batched token-by-token decoding with a transformers model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from hjd_al.llm.local.prefix_kv_cache import SHARED_PREFIX_ATTENTION, run_shared_prefix_prefill
from hjd_al.llm.local.prefix_tree import TokenSequences, can_share_prefixes, get_common_prefix_length, to_additive_mask
from hjd_al.models.batching import get_token_budget, group_by_padded_length, pad_sequences

# Maximum (rows, key-value cache tokens) of a batch on a CPU. Each step reads all weights regardless of the row
# count, so larger batches are faster. But a `CausalBatch` also prefills all its prompts in one pass.
_CAUSAL_LIMITS = (48, 16_000)
_SHARED_PREFIX_LIMITS = (256, 32_000)
_GPU_LIMIT_MULTIPLIER = 4
_TOLERANCE = 0.15  # for bf16 rounding, relative to the difference between two prompts


class Seq2SeqBatch:
    """Decoding state for an encoder-decoder model, such as FLAN-T5."""

    cache: Any

    @staticmethod
    def plan_batches(
        tokens: TokenSequences, groups: Sequence[str], device: str, max_new_tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        return group_by_padded_length([len(row) for row in tokens], get_token_budget(device))

    def __init__(self, model: Any, tokens: TokenSequences, width: int, use_cache: bool) -> None:
        self.model = model
        self.cache = None
        self.use_cache = use_cache
        ids, self.mask = pad_sequences(tokens, model.device, width=width)
        self.encoder_states = model.get_encoder()(input_ids=ids, attention_mask=self.mask).last_hidden_state
        start_id = model.generation_config.decoder_start_token_id
        bos_id = model.generation_config.bos_token_id
        self.append_tokens(torch.full((len(ids),), bos_id if start_id is None else start_id, device=model.device))

    def append_tokens(self, tokens: torch.Tensor) -> None:
        output = self.model(
            encoder_outputs=BaseModelOutput(self.encoder_states),
            attention_mask=self.mask,
            decoder_input_ids=tokens[:, None],
            cache=self.cache,
            use_cache=self.use_cache,
        )
        self.cache = output.cache
        self.logits = output.logits[:, -1].float()

    def select_rows(self, rows: torch.Tensor) -> None:
        self.encoder_states = self.encoder_states[rows]
        self.mask = self.mask[rows]
        self.cache.reorder_cache(rows)


class CausalBatch:
    """Decoding state for any decoder-only model."""

    cache: Any

    @staticmethod
    def plan_batches(
        tokens: TokenSequences, groups: Sequence[str], device: str, max_new_tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        return _split_into_batches([len(row) + max_new_tokens for row in tokens], groups, device, _CAUSAL_LIMITS)

    def __init__(self, model: Any, tokens: TokenSequences, width: int, use_cache: bool) -> None:
        self.model = model
        self.cache = None
        ids, mask = pad_sequences(tokens, model.device, pad_left=True)
        self.mask = mask[:, :0]
        self._run_model(ids, mask)

    def append_tokens(self, tokens: torch.Tensor) -> None:
        self._run_model(tokens[:, None], torch.ones_like(tokens[:, None]))

    def select_rows(self, rows: torch.Tensor) -> None:
        self.mask = self.mask[rows]
        self.cache.reorder_cache(rows)

    def _run_model(self, ids: torch.Tensor, mask: torch.Tensor) -> None:
        self.mask = torch.cat([self.mask, mask], dim=1)
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = self.model(
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self.cache = output.cache
        self.logits = output.logits[:, -1].float()


class SharedPrefixBatch:
    """Decoding state for a decoder-only model that processes the prompts' shared prefixes once."""

    @staticmethod
    def plan_batches(
        tokens: TokenSequences, groups: Sequence[str], device: str, max_new_tokens: int
    ) -> Iterator[tuple[list[int], int]]:
        prefix_length = get_common_prefix_length(tokens)
        return _split_into_batches(
            [len(row) - prefix_length + max_new_tokens for row in tokens], groups, device, _SHARED_PREFIX_LIMITS
        )

    def __init__(self, model: Any, tokens: TokenSequences, width: int, use_cache: bool) -> None:
        self.model = model
        self.prefix_length = get_common_prefix_length(tokens)
        self.mask = pad_sequences([row[self.prefix_length :] for row in tokens], model.device, pad_left=True)[1]
        self.prefix_cache, self.cache, self.logits = run_shared_prefix_prefill(model, tokens, self.prefix_length)

    def append_tokens(self, tokens: torch.Tensor) -> None:
        positions = self.prefix_length + self.mask.sum(1, keepdim=True)
        self.mask = torch.cat([self.mask, torch.ones_like(tokens[:, None])], dim=1)
        output = self.model(
            input_ids=tokens[:, None],
            attention_mask=to_additive_mask(self.mask.bool(), self.model.dtype)[:, None, None],
            position_ids=positions,
            cache=self.cache,
            use_cache=True,
            prefix_cache=self.prefix_cache,
        )
        self.logits = output.logits[:, -1].float()

    def select_rows(self, rows: torch.Tensor) -> None:
        """Keep `rows` in the given order, copying only those whose index changes."""
        self.mask = self.mask[rows]
        targets = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for layer in self.cache.layers:
            layer.move_rows(rows[targets], targets, len(rows))


DecodingBatch = CausalBatch | Seq2SeqBatch | SharedPrefixBatch


def _split_into_batches(
    lengths: Sequence[int], groups: Sequence[str], device: str, limits: tuple[int, int]
) -> Iterator[tuple[list[int], int]]:
    """Yield batches of rows of similar length, in which the rows of a group are adjacent."""
    max_length_by_group: dict[str, int] = defaultdict(int)
    for group, length in zip(groups, lengths, strict=True):
        max_length_by_group[group] = max(max_length_by_group[group], length)
    max_rows, max_tokens = (limit * (1 if device == "cpu" else _GPU_LIMIT_MULTIPLIER) for limit in limits)
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda i: (max_length_by_group[groups[i]], groups[i])):
        if batch and (len(batch) == max_rows or (len(batch) + 1) * max_length_by_group[groups[index]] > max_tokens):
            yield batch, 0
            batch = []
        batch.append(index)
    if batch:
        yield batch, 0


def sort_for_compaction(slots: Sequence[int]) -> list[int]:
    """Return `slots` in the order that leaves the most rows at their current index."""
    retained = set(slots)
    relocated = (slot for slot in slots if slot >= len(slots))
    return [slot if slot in retained else next(relocated) for slot in range(len(slots))]


def select_batch_class(model: Any) -> type[DecodingBatch]:
    """Return the fastest batch class that gives correct results for `model`."""
    if model.config.is_encoder_decoder:
        return Seq2SeqBatch
    return SharedPrefixBatch if can_share_prefixes(model.config) and _try_prefix_sharing(model) else CausalBatch


@torch.inference_mode()
def _try_prefix_sharing(model: Any) -> bool:
    """Enable shared-prefix attention, and return whether its logits match an ordinary forward pass.

    It depends on transformers' attention internals, so the original implementation is restored on a mismatch.
    """
    prompts = [[5, 6, 7, 8], [5, 6, 9, 10]]
    next_token = 11
    original_attention = model.config._attn_implementation
    reference = model(input_ids=torch.tensor([[*prompt, next_token] for prompt in prompts], device=model.device))
    expected = reference.logits[:, -2:].float().log_softmax(2)
    with suppress(AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        model.set_attn_implementation(SHARED_PREFIX_ATTENTION)
        batch = SharedPrefixBatch(model, prompts, 0, use_cache=True)
        prefill_logits = batch.logits
        batch.select_rows(torch.arange(len(prompts), device=model.device))
        batch.append_tokens(torch.full((len(prompts),), next_token, device=model.device))
        error = torch.stack([prefill_logits, batch.logits], dim=1).log_softmax(2) - expected
        if error.std() < _TOLERANCE * (expected[0] - expected[1]).std():
            return True
    model.set_attn_implementation(original_attention)
    return False
