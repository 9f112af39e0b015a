"""Prefill prompts in a decoder-only model, processing each shared prefix once.

The prompts form a prefix tree of tokens. It is passed to the model in chunks, with an attention mask that restricts
each token to its ancestors, so the logits equal those of the prompts processed separately.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

import torch

TokenSequences = Sequence[Sequence[int]]
_CHUNK_TOKENS_BY_DEVICE = {"cpu": 384}  # shorter chunks underuse the matrix units; longer ones exceed the caches
_GPU_CHUNK_TOKENS = 4096


@dataclass(frozen=True)
class PrefillChunk:
    """The prompts that end in one forward pass. `cache` is valid until the next pass."""

    prompt_indices: list[int]
    logits: torch.Tensor  # (n_prompts, n_vocabulary), after each prompt's last token
    paths: list[list[int]]  # for each prompt, the cache slot of each token
    cache: Any


def can_share_prefixes(config: Any) -> bool:
    """Return whether the architecture supports prefix sharing.

    Sharing interleaves the tokens of other prompts, which sliding windows, recurrent layers and ALiBi would count.
    """
    config = config.get_text_config()
    if config.is_encoder_decoder or getattr(config, "alibi", False) or not getattr(config, "rope_parameters", None):
        return False
    layer_types = getattr(config, "layer_types", None)
    return set(layer_types) == {"full_attention"} if layer_types else not getattr(config, "sliding_window", None)


def run_tree_prefill(model: Any, tokens: TokenSequences) -> Iterator[PrefillChunk]:
    order = sorted(range(len(tokens)), key=lambda index: list(tokens[index]))  # depth first
    chunk_tokens = _CHUNK_TOKENS_BY_DEVICE.get(model.device.type, _GPU_CHUNK_TOKENS)
    cache = None
    previous_prompt: Sequence[int] = ()
    path: list[int] = []  # of the previous prompt
    done_count = 0
    while done_count < len(order):
        reused_slots = path[: _count_reusable_tokens(previous_prompt, tokens[order[done_count]])]
        cache = _select_cache_slots(cache, reused_slots, model.device)
        path = list(range(len(reused_slots)))
        ids: list[int] = []
        depths: list[int] = []
        paths = []
        fork_depths = []
        prompt_indices = []
        while done_count < len(order) and len(ids) < chunk_tokens:
            prompt = tokens[order[done_count]]
            prefix_length = _count_reusable_tokens(previous_prompt, prompt)
            slot = len(reused_slots) + len(ids)
            path = [*path[:prefix_length], *range(slot, slot + len(prompt) - prefix_length)]
            ids += prompt[prefix_length:]
            depths += range(prefix_length, len(prompt))
            paths.append(path)
            fork_depths.append(prefix_length)
            prompt_indices.append(order[done_count])
            previous_prompt = prompt
            done_count = done_count + 1
        mask = to_additive_mask(_build_ancestor_mask(paths, fork_depths, len(reused_slots), len(ids)), model.dtype)
        with torch.inference_mode():
            output = model(
                input_ids=torch.tensor([ids], device=model.device),
                position_ids=torch.tensor([depths], device=model.device),
                cache=cache,
                use_cache=True,
                logits_to_keep=torch.tensor(
                    [full_path[-1] - len(reused_slots) for full_path in paths], device=model.device
                ),
                attention_mask=mask[None, None].to(model.device),
            )
        cache = output.cache
        yield PrefillChunk(prompt_indices, output.logits[0].float(), paths, cache)


def get_common_prefix_length(tokens: TokenSequences) -> int:
    return min((_count_reusable_tokens(tokens[0], prompt) for prompt in tokens), default=0)


def to_additive_mask(visible: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert the boolean mask `visible` to a mask that is added to the attention scores."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)


def _count_reusable_tokens(previous: Sequence[int], prompt: Sequence[int]) -> int:
    """Return the length of the common prefix, excluding the last token of `prompt`, whose logits are needed."""
    return sum(takewhile(bool, map(eq, previous, prompt[:-1], strict=False)))


def _select_cache_slots(cache: Any, slots: list[int], device: torch.device) -> Any:
    if not slots:
        return None
    index = torch.tensor(slots, device=device)
    for layer in cache.layers:
        layer.keys, layer.values = layer.keys.index_select(2, index), layer.values.index_select(2, index)
    return cache


def _build_ancestor_mask(
    paths: Sequence[list[int]], fork_depths: Sequence[int], cached_count: int, new_count: int
) -> torch.Tensor:
    """Return the tokens that each new token attends to, of shape (new_count, cached_count + new_count).

    The tokens of each path are new from its fork depth on.
    """
    visible = torch.zeros((new_count, cached_count + new_count), dtype=torch.bool)
    for path, fork_depth in zip(paths, fork_depths, strict=True):
        visible[path[fork_depth] - cached_count : path[-1] - cached_count + 1, path] = True
    return visible.tril(cached_count)
