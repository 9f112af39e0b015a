"""Compare the default judge and encoders with plain CTranslate2 in CPU time, and measure the shortcuts' cost in KL.

Run it with OMP_NUM_THREADS=1 on a machine without a GPU. The timed parts alternate between the runtimes on `--draws`
blocks of 50 items, and exclude loading.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from unittest.mock import patch

import ctranslate2
import numpy as np
from tokenizers import Tokenizer
lazy from ctranslate2.converters import TransformersConverter
lazy from sentence_transformers import SentenceTransformer

from hjd_al.config.model_sets import INSTRUCTED_ENCODER, MODEL_SETS, SENTENCE_MODEL
from hjd_al.llm.base import Prompt
from hjd_al.llm.local.t5_judge import T5Judge
from hjd_al.models import checkpoints
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders, build_instruction
from hjd_al.progress import Progress
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.settings_file import create_settings
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.crowds import CROWDS, split_development_items
from scripts.benchmarks.encoders import VOTES_PER_ITEM, estimate_mjds, format_draws, load_experiment, predict_rows
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import Experiment

JUDGE = MODEL_SETS["default"]["judge"]
BLOCK_SIZE = 50
PEER_BATCH_TOKENS = 1024
SCORED_ITEM_COUNT = 200
VOTED_ITEM_COUNT = 50
TIMED_CORPORA = {"nli": corpora.read_chaosnli, "reviews": corpora.read_vader_signs}


def convert_with_library(name: str, bench: BenchmarkContext) -> tuple[str, Tokenizer]:
    """Return the directory of CTranslate2's own int8 conversion of the model `name`, and its tokenizer."""
    directory = bench.output_directory / f"ctranslate2-{Path(name).name}"
    with checkpoints.locate_checkpoint(name, Progress()) as checkpoint_directory:
        if not directory.exists():
            TransformersConverter(checkpoint_directory).convert(str(directory), quantization="int8")
        tokenizer = Tokenizer.from_file(f"{checkpoint_directory}/tokenizer.json")
    tokenizer.no_padding()
    return str(directory), tokenizer


def sample_item_blocks(corpus: Corpus, block_count: int) -> list[list[Item]]:
    records = corpus.sample_items(BLOCK_SIZE * block_count).records
    items = [Item(0, record.id, tuple(record.fields.values()), row) for row, record in enumerate(records)]
    return [items[start : start + BLOCK_SIZE] for start in range(0, len(items), BLOCK_SIZE)]


def compare_cpu_seconds(
    runtimes: Mapping[str, Callable[[Sequence[Item]], object]], blocks: Sequence[Sequence[Item]]
) -> None:
    """Print each runtime's CPU seconds per item, and its speedup over the first, with the spread over the blocks."""
    seconds = np.zeros((len(runtimes), len(blocks)))
    for run in runtimes.values():
        run([replace(item, texts=tuple(map(str.upper, item.texts))) for item in blocks[0][:1]])  # loads the model
    for column, block in enumerate(blocks):
        for row, run in enumerate(runtimes.values()):
            start = time.process_time()
            run(block)
            seconds[row, column] = (time.process_time() - start) / len(block)
    for name, runtime_seconds in zip(runtimes, seconds, strict=True):
        print_row(name, f"{runtime_seconds.mean():.4f} s an item", format_draws(seconds[0] / runtime_seconds, ".2f"))


def compare_judges(corpus_name: str, bench: BenchmarkContext) -> None:
    """The peer reads the full prompts, which every other judge gets, and decodes one step."""
    corpus = TIMED_CORPORA[corpus_name](bench.data_directory)
    settings = create_settings(corpus.task, "default", {})
    short_builder, full_builder = (PromptBuilder(settings, settings.judge) for _ in range(2))
    full_builder.uses_short_judge_prompt = False
    order = range(len(corpus.labels))
    directory, tokenizer = convert_with_library(JUDGE, bench)
    translator = ctranslate2.Translator(directory, compute_type="int8")
    judge = T5Judge(JUDGE, Progress())

    def run_peer(items: Sequence[Item]) -> object:
        tokens = [tokenizer.encode(full_builder.build_judge_prompt(item, order)).tokens for item in items]
        options = {"beam_size": 1, "max_decoding_length": 1, "return_logits_vocab": True}
        return translator.translate_batch(tokens, max_batch_size=PEER_BATCH_TOKENS, batch_type="tokens", **options)

    def run_judge(items: Sequence[Item]) -> object:
        return list(judge.score([Prompt(short_builder.build_judge_prompt(item, order)) for item in items], len(order)))

    compare_cpu_seconds({"CTranslate2": run_peer, "hjd-al": run_judge}, sample_item_blocks(corpus, bench.draw_count))


def compare_encoders(name: str, role: str, bench: BenchmarkContext) -> None:
    """Embed reviews. The cosine is that with the embedding of sentence-transformers in fp32."""
    corpus = TIMED_CORPORA["reviews"](bench.data_directory)
    instruction = build_instruction(create_settings(corpus.task, "default", {}).task, name)
    directory, tokenizer = convert_with_library(name, bench)
    peer = ctranslate2.Encoder(directory, compute_type="int8")
    reference_model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": "float32"})
    encoders = Encoders(ModelOutputCache(bench.create_empty_directory("encoder-cache")), Progress())

    def run_peer(items: Sequence[Item]) -> Floats:
        tokens = [tokenizer.encode(instruction + item.texts[0]).ids for item in items]
        vectors = dict[int, Floats]()
        for rows in batched(sorted(range(len(items)), key=lambda row: len(tokens[row])), 16, strict=False):
            states = np.asarray(peer.forward_batch([tokens[row] for row in rows]).last_hidden_state)
            vectors |= {row: values[: len(tokens[row])].mean(0) for row, values in zip(rows, states, strict=True)}
        return np.array([vectors[row] / np.linalg.norm(vectors[row]) for row in range(len(items))])

    runtimes: dict[str, Callable[[Sequence[Item]], Floats]] = {
        "CTranslate2": run_peer,
        "hjd-al": lambda items: encoders.embed_texts(name, [item.texts[0] for item in items], instruction, role=role),
        "sentence-transformers": lambda items: reference_model.encode(
            [instruction + item.texts[0] for item in items], batch_size=16
        ),
    }
    blocks = sample_item_blocks(corpus, bench.draw_count)
    compare_cpu_seconds(runtimes, blocks)
    *vectors_by_runtime, reference = (run(blocks[0][:10]) for run in runtimes.values())
    print_row("mean cosines", *(f"{(vectors * reference).sum(1).mean():.4f}" for vectors in vectors_by_runtime))


def measure_kls(experiment: Experiment, distilled_count: int, seed: int) -> Floats:
    """Return the KL of the voted items' MJDs, and that of the test items with the judge and from the head alone."""
    corpus, evidence = experiment.corpus, experiment.evidence
    rows = np.random.default_rng(seed).permutation(len(corpus.records))
    voted_corpus = corpus.with_records([corpus.records[row] for row in rows[:VOTED_ITEM_COUNT]])
    voted_corpus = voted_corpus.with_drawn_votes(VOTES_PER_ITEM, seed)
    mjds = estimate_mjds(evidence, voted_corpus, rows)
    fit_count = VOTED_ITEM_COUNT + distilled_count
    test_rows = rows[2 * VOTED_ITEM_COUNT :]
    reference = corpus.compute_reference()[test_rows]
    comparisons = (
        (voted_corpus.compute_reference(), mjds[:VOTED_ITEM_COUNT]),
        (reference, mjds[2 * VOTED_ITEM_COUNT :]),
        (reference, predict_rows(evidence, mjds[:fit_count], rows[:fit_count], test_rows)),
    )
    return np.array([compute_kl_divergence(*pair).mean() for pair in comparisons])


def compare_shortcuts(crowd_name: str, bench: BenchmarkContext) -> None:
    """Pair the short prompts and 25 distilled items with the full prompts and 50, outside the development third."""
    corpus = split_development_items(CROWDS[crowd_name](bench.data_directory))[1].sample_items(SCORED_ITEM_COUNT)
    load = partial(load_experiment, bench, corpus, INSTRUCTED_ENCODER, use_judge=True)
    with patch("hjd_al.prompts.templates.SHORT_PROMPT_JUDGE", None):
        full_experiment = load()
    full_kls, short_kls = (
        np.array([measure_kls(experiment, distilled_count, seed) for seed in range(bench.draw_count)]).T
        for experiment, distilled_count in ((full_experiment, VOTED_ITEM_COUNT), (load(), VOTED_ITEM_COUNT // 2))
    )
    for name, full, short in zip(("voted items", "with the judge", "the head"), full_kls, short_kls, strict=True):
        changes = (short - full) / full.mean()
        standard_error = changes.std(ddof=1) / np.sqrt(len(changes))
        print_row(crowd_name, name, full.mean(), short.mean(), f"{changes.mean():+.1%} ± {standard_error:.1%}")


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(compare_judges, name) for name in TIMED_CORPORA}
        | {"encoder": partial(compare_encoders, INSTRUCTED_ENCODER, "embedding")}
        | {"selector": partial(compare_encoders, SENTENCE_MODEL, "selector")}
        | {f"kl-{name}": partial(compare_shortcuts, name) for name in ("chen", "vader", "commonsense", "convabuse")},
    )
