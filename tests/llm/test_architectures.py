"""Compare the optimized decoding paths with the library's forward pass, in tiny models with random weights."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from hjd_al.llm.local.decoding import CausalBatch, SharedPrefixBatch, select_batch_class, sort_for_compaction

PROMPTS = [[5, 6, 7, 8, 9, 10], [5, 6, 7, 11], [12], [5, 6, 13, 14, 15], [5, 6, 7, 11]]
SIZES = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0}
DECODER_CONFIG = {"intermediate_size": 32, "num_key_value_heads": 2, "initializer_range": 0.3}
ARCHITECTURES = {
    "llama": DECODER_CONFIG,
    "qwen2": DECODER_CONFIG,
    "qwen3": DECODER_CONFIG | {"head_dim": 8},
    "phi3": DECODER_CONFIG,
    "granite": DECODER_CONFIG | {"attention_multiplier": 0.9},
    "gpt_neox": DECODER_CONFIG,
    "mistral": DECODER_CONFIG | {"sliding_window": 64},
    "t5gemma": dict.fromkeys(("encoder", "decoder"), SIZES | DECODER_CONFIG | {"head_dim": 8, "bos_token_id": 0}),
    "gpt2": {"initializer_range": 0.3},
    "t5": {
        "d_kv": 4,
        "d_ff": 32,
        "num_decoder_layers": 2,
        "decoder_start_token_id": 0,
        "feed_forward_proj": "gated-gelu",
    },
}


def build_tiny_model(architecture):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **copy.deepcopy(SIZES | ARCHITECTURES[architecture]))
    return (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config).eval()


@pytest.mark.parametrize(("step_count", "prefix"), [(0, []), (3, []), (3, [16, 17, 18, 19, 16, 18, 17, 19, 16])])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.inference_mode()
def test_batch_logits_match_unbatched_logits(architecture, step_count, prefix, monkeypatch):
    monkeypatch.setattr("hjd_al.llm.local.prefix_kv_cache._PREALLOCATED_SLOTS", 2)
    monkeypatch.setattr("hjd_al.llm.local.prefix_tree._CHUNK_TOKENS_BY_DEVICE", {"cpu": 7})
    model = build_tiny_model(architecture)
    assert (select_batch_class(model) is SharedPrefixBatch) == (
        architecture not in ("mistral", "gpt2", "t5", "t5gemma")
    )

    prompts = [prefix + prompt for prompt in PROMPTS]
    reply = list(range(20, 20 + step_count))
    batch = select_batch_class(model)(model, prompts, 16, step_count > 0)
    for step, token in enumerate(reply):
        retained_slots = sort_for_compaction([slot for slot in range(len(prompts)) if slot != step])
        batch.select_rows(torch.tensor(retained_slots))
        batch.append_tokens(torch.full((len(prompts := [prompts[slot] for slot in retained_slots]),), token))

    model = build_tiny_model(architecture)  # with the library's default attention
    for prompt, logits in zip(prompts, batch.logits, strict=True):
        if model.config.is_encoder_decoder:
            expected = model(torch.tensor([prompt]), decoder_input_ids=torch.tensor([[0, *reply]]))
        else:
            expected = model(torch.tensor([prompt + reply]))
        torch.testing.assert_close(logits, expected.logits[0, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("target", "replacement"),
    [
        ("prefix_tree._build_ancestor_mask", lambda paths, forks, cached, new: torch.ones(new, new, dtype=bool).tril()),
        ("prefix_kv_cache._PreallocatedCacheLayer.update", None),
        ("decoding.SHARED_PREFIX_ATTENTION", "sdpa"),
    ],
    ids=["the mask is ignored", "the cache has changed", "the shared prefix is not passed on"],
)
def test_batch_class_falls_back_when_prefix_sharing_fails(target, replacement, monkeypatch):
    monkeypatch.setattr(f"hjd_al.llm.local.{target}", replacement)
    assert select_batch_class(build_tiny_model("llama")) is CausalBatch


def test_batch_token_limit_includes_replies_and_excludes_shared_prefix():
    prompts = [[5] * 2000 + [6 + n] * 50 for n in range(150)]
    groups = list(map(str, range(150)))
    assert [len(rows) for rows, _ in SharedPrefixBatch.plan_batches(prompts, groups, "cpu", 64)] == [150]
    assert [len(rows) for rows, _ in SharedPrefixBatch.plan_batches(prompts, groups, "cpu", 350)] == [80, 70]
