"""Key-value cache for a batch, which stores the prefix common to all prompts once.

Few-shot examples make up most of a prompt. Reading a copy of their keys and values for each reply would take longer
than the model's computation.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import Cache, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from hjd_al.llm.local.prefix_tree import TokenSequences, run_tree_prefill
from hjd_al.models.batching import pad_sequences

SHARED_PREFIX_ATTENTION = "sdpa_after_a_beginning"
_PREALLOCATED_SLOTS = 32

type PrefixCache = list[list[torch.Tensor]]  # each layer's keys and values: (n_heads, n_tokens, head_size)


def run_shared_prefix_prefill(
    model: Any, tokens: TokenSequences, prefix_length: int
) -> tuple[PrefixCache, Any, torch.Tensor]:
    """Prefill the prompts as a tree, and return the prefix cache, the per-row cache and the last logits.

    The tokens after the first `prefix_length` of each prompt get a left-padded row of the per-row cache.
    """
    width = max(map(len, tokens)) - prefix_length
    prefix_cache: PrefixCache = []
    buffers: list[list[torch.Tensor]] = []
    logits: dict[int, torch.Tensor] = {}
    for chunk in run_tree_prefill(model, tokens):
        layer_states = [(layer.keys[0], layer.values[0]) for layer in chunk.cache.layers]
        if not buffers:
            prefix_cache = [[states[:, :prefix_length].clone() for states in pair] for pair in layer_states]
            buffers = [
                [s.new_zeros(len(tokens), len(s), width + _PREALLOCATED_SLOTS, s.shape[2]) for s in pair]
                for pair in layer_states
            ]
        slots = pad_sequences([path[prefix_length:] for path in chunk.paths], model.device, pad_left=True)[0]
        for layer_buffers, pair in zip(buffers, layer_states, strict=True):
            for buffer, states in zip(layer_buffers, pair, strict=True):
                buffer[chunk.prompt_indices, :, width - slots.shape[1] : width] = states[:, slots].transpose(0, 1)
        logits |= zip(chunk.prompt_indices, chunk.logits, strict=True)
    cache = Cache([_PreallocatedCacheLayer(layer_buffers, width) for layer_buffers in buffers])
    return prefix_cache, cache, torch.stack([logits[index] for index in range(len(tokens))])


class _PreallocatedCacheLayer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values in preallocated buffers. `DynamicLayer` copies them all for each new token."""

    def __init__(self, buffers: list[torch.Tensor], length: int) -> None:
        super().__init__()
        self.buffers = buffers
        self.is_initialized = True
        self._set_length(length)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        length = self.keys.shape[2]
        if length == self.buffers[0].shape[2]:
            self.buffers = [torch.nn.functional.pad(buffer, (0, 0, 0, _PREALLOCATED_SLOTS)) for buffer in self.buffers]
        for buffer, new_states in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, length : length + 1] = new_states
        self._set_length(length + 1)
        return self.keys, self.values

    def move_rows(self, sources: torch.Tensor, targets: torch.Tensor, row_count: int) -> None:
        """Copy the rows `sources` to the rows `targets`, and keep the first `row_count` rows."""
        for buffer in self.buffers:
            buffer[targets] = buffer[sources]
        self.buffers = [buffer[:row_count] for buffer in self.buffers]
        self._set_length(self.keys.shape[2])

    def _set_length(self, length: int) -> None:
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)


def _compute_attention(
    module: Any,
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    attention_mask: torch.Tensor,
    prefix_cache: PrefixCache | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Compute attention. With a `prefix_cache`, each row's new token attends to it and to the row's keys."""
    if prefix_cache is None:
        return sdpa_attention_forward(module, query, keys, values, attention_mask, **options)  # type: ignore[no-any-return]
    prefix_keys, prefix_values = prefix_cache[module.layer_idx]
    (rows, heads, _, size) = keys.shape
    prefix_length = prefix_keys.shape[1]
    query = query.reshape(rows, heads, -1, size) * (options.get("scaling") or size**-0.5)
    scores = [torch.einsum("rhqs,hts->rhqt", query, prefix_keys), query @ keys.mT + attention_mask]
    weights = torch.cat(scores, dim=3).softmax(3, torch.float32).to(query.dtype)
    output = (
        torch.einsum("rhqt,hts->rhqs", weights[..., :prefix_length], prefix_values)
        + weights[..., prefix_length:] @ values
    )
    return output.reshape(rows, 1, -1, values.shape[3]), None


AttentionInterface.register(SHARED_PREFIX_ATTENTION, _compute_attention)
AttentionMaskInterface.register(SHARED_PREFIX_ATTENTION, sdpa_mask)
