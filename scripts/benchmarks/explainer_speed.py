"""The CPU time of the default explainer's decoding, beside plain batching, llama.cpp and CTranslate2.

All run in int8 on one thread, on the same few-shot prompts, and generate the same number of tokens greedily. The peers
run no reply template, and their times exclude conversion and loading. `llama-server` and `llama-quantize` must be on
PATH. Build them for the CPU: conda-forge's use no AVX.
"""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import ctranslate2
import httpx
import numpy as np
import psutil
import torch
from ctranslate2.converters import TransformersConverter
from safetensors.torch import load_file, save_file
from transformers.cache_utils import DynamicLayer

from hjd_al import Item, Progress
from hjd_al.explanations.generation import ConstrainedFewShotGenerator
from hjd_al.llm.local.constrained_decoding import move_first_literal_to_opener
from hjd_al.llm.local.decoding import CausalBatch, DecodingBatch, SharedPrefixBatch
from hjd_al.llm.local.model import LocalLLM
from hjd_al.llm.local.prefix_tree import get_common_prefix_length
from hjd_al.models import checkpoints
from hjd_al.settings_file import create_settings
from scripts.benchmarks.explanations import load_editorials
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.llama_server import run_llama_server, write_gguf

ITEM_COUNT = 4
VOTES_PER_ITEM = 3
REPLY_TOKENS = 20

type Prompts = Sequence[list[int]]


class Run(NamedTuple):
    seconds: float
    tokens: list[list[int]]  # for each prompt


def build_prompts(bench: BenchmarkContext) -> tuple[LocalLLM, Prompts]:
    corpus = load_editorials(bench.data_directory).sample_items(ITEM_COUNT).with_drawn_votes(VOTES_PER_ITEM, seed=0)
    settings = create_settings(corpus.task, "default", {})
    generator = ConstrainedFewShotGenerator(settings)
    llm = LocalLLM(settings.explainer.model, Progress(), int8=True)
    prompts = [
        generator.build_request(
            Item(0, record.id, tuple(record.fields.values()), row), vote.label, vote_index=index, attempt=0
        ).prompt
        for row, record in enumerate(corpus.records)
        for index, vote in enumerate(record.votes)
    ]
    return llm, [llm.tokenize_prompt(move_first_literal_to_opener(prompt)) for prompt in prompts]


@torch.inference_mode()  # type: ignore[untyped-decorator]
def generate_with_batch(batch_class: type[DecodingBatch], model: Any, prompts: Prompts) -> list[list[int]]:
    batch = batch_class(model, prompts, 0, use_cache=True)
    tokens = [batch.logits.argmax(1)]
    while len(tokens) < REPLY_TOKENS:
        batch.append_tokens(tokens[-1])
        tokens.append(batch.logits.argmax(1))
    return list(torch.stack(tokens, dim=1).tolist())


def save_as_llama(name: str, output_directory: Path) -> None:
    """Save a Granite checkpoint as the equivalent Llama, with its multipliers folded into the weights.

    CTranslate2 has no converter for Granite, and the `gguf` package has none at all.
    """
    with checkpoints.open_checkpoint(name, Progress()) as directory:
        config = json.loads(Path(directory, "config.json").read_text())
        weights = {key: value.float() for key, value in load_file(Path(directory, "model.safetensors")).items()}
        for path in Path(directory).glob("tokenizer*.json"):
            shutil.copyfile(path, output_directory / path.name)
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"] / config["logits_scaling"]
    weights["model.embed_tokens.weight"] *= config["embedding_multiplier"]
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        weights[f"{layer}.self_attn.q_proj.weight"] *= config["attention_multiplier"] * head_size**0.5
        weights[f"{layer}.self_attn.o_proj.weight"] *= config["residual_multiplier"]
        gate, up = weights.pop(f"{layer}.shared_mlp.input_linear.weight").chunk(2)
        down = weights.pop(f"{layer}.shared_mlp.output_linear.weight") * config["residual_multiplier"]
        weights |= {
            f"{layer}.mlp.{key}_proj.weight": w.clone() for key, w in (("gate", gate), ("up", up), ("down", down))
        }
    save_file(weights, output_directory / "model.safetensors")
    del config["layer_types"], config["torch_dtype"]
    config |= {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": False}
    (output_directory / "config.json").write_text(json.dumps(config))


def convert_for_peers(name: str, directory: Path) -> None:
    save_as_llama(name, directory)
    TransformersConverter(str(directory)).convert(str(directory / "ct2"), quantization="int8")
    write_gguf(directory, directory / "f32.gguf")
    command = ["llama-quantize", str(directory / "f32.gguf"), str(directory / "q8.gguf"), "Q8_0", "1"]
    subprocess.run(command, check=True, capture_output=True)


def generate_with_ctranslate2(generator: Any, tokenizer: Any, prompts: Prompts) -> list[list[int]]:
    prefix_length = get_common_prefix_length(prompts)
    results = generator.generate_batch(
        [tokenizer.convert_ids_to_tokens(prompt[prefix_length:]) for prompt in prompts],
        static_prompt=tokenizer.convert_ids_to_tokens(prompts[0][:prefix_length]),
        include_prompt_in_result=False,
        min_length=REPLY_TOKENS,
        max_length=REPLY_TOKENS,
    )
    return [result.sequences_ids[0] for result in results]


def generate_with_server(url: str, slot_count: int, prompts: Prompts) -> list[list[int]]:
    """An item's prompts go to one slot in sequence, so that the server reuses their prefix."""
    options = {"n_predict": REPLY_TOKENS, "temperature": 0, "ignore_eos": True, "return_tokens": True}

    def generate_for_item(item_prompts: Prompts) -> list[list[int]]:
        responses = (httpx.post(f"{url}/completion", json={"prompt": p, **options}, timeout=600) for p in item_prompts)
        return [response.raise_for_status().json()["tokens"] for response in responses]

    with ThreadPoolExecutor(slot_count) as executor:
        return list(chain(*executor.map(generate_for_item, batched(prompts, VOTES_PER_ITEM, strict=True))))


def measure_generation(generate: Callable[[], list[list[int]]], process_id: int | None = None) -> Run:
    """Time `generate` by the CPU clock of the process `process_id`, or of this one."""
    process = psutil.Process(process_id)
    start_seconds = sum(process.cpu_times()[:2])
    tokens = generate()
    return Run(sum(process.cpu_times()[:2]) - start_seconds, tokens)


def print_comparison(runs: Iterable[tuple[str, Run]]) -> None:
    """Print each run beside the first. The share of equal first tokens shows that all run the same model."""
    print_row("Decoder", "CPU seconds", "Relative to hjd-al", "Same first token")
    first_run = None
    for name, run in runs:
        first_run = first_run or run
        agreement = np.mean([ours[0] == theirs[0] for ours, theirs in zip(first_run.tokens, run.tokens, strict=True)])
        print_row(name, f"{run.seconds:.1f}", f"{run.seconds / first_run.seconds:.2f}", f"{agreement:.0%}")


def iter_peer_runs(bench: BenchmarkContext, llm: LocalLLM, prompts: Prompts) -> Iterator[tuple[str, Run]]:
    if not (directory := bench.output_directory / "explainer-peers").joinpath("q8.gguf").exists():
        convert_for_peers(llm.name, bench.create_empty_directory(directory.name))
    generator = ctranslate2.Generator(str(directory / "ct2"), compute_type="int8", intra_threads=1)
    yield "CTranslate2", measure_generation(partial(generate_with_ctranslate2, generator, llm.tokenizer, prompts))
    for slot_count in (1, 4):
        options = f"--threads 1 --parallel {slot_count} --ctx-size {1024 * slot_count}"
        with run_llama_server(directory / "q8.gguf", options) as (url, process_id):
            generate = partial(generate_with_server, url, slot_count, prompts)
            yield f"llama.cpp, --parallel {slot_count}", measure_generation(generate, process_id)


def iter_ablation_runs(model: Any, prompts: Prompts) -> Iterator[tuple[str, Run]]:
    """Remove one optimization after another, down to the plain batch."""
    generate = partial(generate_with_batch, SharedPrefixBatch, model, prompts)
    yield "hjd-al", measure_generation(generate)
    with patch("hjd_al.llm.local.prefix_kv_cache._PreallocatedCacheLayer.update", DynamicLayer.update):
        yield "without preallocation", measure_generation(generate)
        with patch("hjd_al.llm.local.decoding.get_common_prefix_length", lambda _: 0):
            yield "and with the examples' keys and values in each row", measure_generation(generate)
    yield "plain batch", measure_generation(partial(generate_with_batch, CausalBatch, model, prompts))


def compare_decoders(bench: BenchmarkContext) -> None:
    torch.set_num_threads(1)
    llm, prompts = build_prompts(bench)
    print_comparison(chain(iter_ablation_runs(llm.model, prompts), iter_peer_runs(bench, llm, prompts)))


if __name__ == "__main__":
    main(__doc__, {"decoders": compare_decoders})
