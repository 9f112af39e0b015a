"""Time hjd-al against baselines on the same inputs and models. Only `whole-round` includes loading."""

import csv
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from sentence_transformers import SentenceTransformer

from hjd_al import Item, Progress, Project, Prompt
from hjd_al.backends.base import Backend, RemoteTask
from hjd_al.campaign_state import READY_VOTE_FRACTION
from hjd_al.config.llm_settings import JudgeSettings
from hjd_al.config.model_sets import MODEL_SETS
from hjd_al.evidence.permutation_ensemble import list_prompt_permutations
from hjd_al.llm.local.model import LocalLLM
from hjd_al.llm.remote.client import RemoteLLM
from hjd_al.models import checkpoints
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from hjd_al.prompts.templates import PromptBuilder
from hjd_al.runtime.context import create_context
from hjd_al.selection.batch import select_next_batch
from hjd_al.settings_file import create_settings
from hjd_al.task import Explanation
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.speed_baselines import BaselineLLM, measure_fine_tuning_step
from scripts.benchmarks.stub_models import use_stub_models
from scripts.benchmarks.timing import (
    create_replay_backend,
    measure_call,
    measure_command,
    measure_median_seconds,
    print_speedup,
)
from scripts.cli_helpers import HJD_AL_COMMAND
from scripts.mock_servers import FixedLatencyLLM, run_mock_server
lazy from scripts.benchmarks.small_text_comparison import compare_learners

SETTINGS = create_settings({"preset": "nli"}, "default", {})
POOL_SIZE = 20_000
NEW_ITEMS = 50
VOTES_PER_ITEM = 3
MILLION = 1_000_000
TIMED_PROMPTS = 8  # subset on which the unbatched baseline is timed


def load_items(bench: BenchmarkContext, count: int) -> list[Item]:
    records = corpora.read_chaosnli(bench.data_directory).records[-count:]
    return [Item(0, record.id, tuple(record.fields.values()), row) for row, record in enumerate(records)]


def build_judge_prompts(items: Sequence[Item]) -> list[Prompt]:
    writer = PromptBuilder(SETTINGS, SETTINGS.judge)
    return [Prompt(writer.build_judge_prompt(item, [0, 1, 2])) for item in items]


def build_explainer_prompts(items: Sequence[Item]) -> list[Prompt]:
    writer = PromptBuilder(SETTINGS, SETTINGS.explainer)
    return [
        Prompt(*writer.build_explanation_prompt(item, label), group=item.id)
        for item in items
        for label in corpora.NLI_LABELS
    ]


def _fill_pool(project: Project, bench: BenchmarkContext) -> Backend:
    sources = (
        corpora.read_esnli(bench.data_directory, "dev"),
        corpora.read_esnli(bench.data_directory, "test"),
        corpora.read_chaosnli_dev(bench.data_directory),
    )
    records = [record for corpus in sources for record in corpus.records][:POOL_SIZE]
    project.add({"id": record.id, **record.fields} for record in records)
    return create_replay_backend(
        project, {r.id: [1 + 5 * r.reference_counts.get(x, 0) for x in corpora.NLI_LABELS] for r in records}
    )


def measure_whole_round(bench: BenchmarkContext) -> None:
    """Time the second round with a cold cache. The baseline's steps are timed on subsets and extrapolated."""
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    with Project.create(bench.create_empty_directory("speed-round"), {"preset": "nli"}) as project:
        backend = _fill_pool(project, bench)
        first_seconds, _ = measure_call(partial(project.round, board=backend))
        our_seconds, report = measure_call(partial(project.round, board=backend))
        items = [voted_item.item for voted_item in project.store.ledger.list_voted_items()]
        texts = [item.content for item in project.store.items.iter_items()]
    assert report.status.summary
    prompts_per_item = (
        sum(usage.new_prompts for usage in report.status.summary.llms if usage.role == "judge") / NEW_ITEMS
    )
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print_row(
        f"first round {first_seconds:.0f} s",
        f"peak memory {peak_gigabytes:.1f} GB",
        *(f"{k} {v:.1f}" for k, v in report.seconds.items()),
    )

    def measure_per_prompt(run: Callable[[list[Prompt], int], object], prompts: list[Prompt]) -> float:
        run(prompts[:1], 1)
        return (
            measure_call(lambda: run(prompts[:: len(prompts) // TIMED_PROMPTS][:TIMED_PROMPTS], 1))[0] / TIMED_PROMPTS
        )

    embedder = SentenceTransformer(SETTINGS.selector.model)
    step_seconds = {
        "embed": 10 * measure_call(lambda: embedder.encode(texts[::10]))[0],
        "explain": NEW_ITEMS
        * VOTES_PER_ITEM
        * measure_per_prompt(BaselineLLM(SETTINGS.explainer.model).generate_texts, build_explainer_prompts(items)),
        "fine-tune": 5 * NEW_ITEMS / 4 * measure_fine_tuning_step(SETTINGS.encoder_model, items[:16]),
    }
    judge_seconds = NEW_ITEMS * measure_per_prompt(
        BaselineLLM(SETTINGS.judge.model).compute_first_logits, build_judge_prompts(items)
    )
    print_row(
        "the peer",
        *(f"{name} {seconds:.0f} s" for name, seconds in step_seconds.items()),
        f"one prompt an item {judge_seconds:.0f} s",
    )
    print_speedup(
        "a round, against the papers' 90 judge prompts an item",
        our_seconds,
        sum(step_seconds.values()) + 90 * judge_seconds,
    )
    print_speedup(
        "a round, against the judge prompts that ours took",
        our_seconds,
        sum(step_seconds.values()) + prompts_per_item * judge_seconds,
    )


def measure_late_round(bench: BenchmarkContext) -> None:
    """Time round 20. The 900 earlier items are ChaosNLI's, whose model outputs the quality benchmark caches."""
    earlier_records = (
        corpora.read_chaosnli_outside_dev(bench.data_directory)
        .with_drawn_votes(VOTES_PER_ITEM, 0)
        .records[: 18 * NEW_ITEMS]
    )
    with Project.create(
        bench.create_empty_directory("speed-late"), {"preset": "nli"}, settings={"seed": time.time_ns()}
    ) as project:
        project.add({"id": record.id, **record.fields} for record in earlier_records)
        project.add_votes(
            ({"item_id": r.id, **asdict(vote)} for r in earlier_records for vote in r.votes), hold_out=True
        )
        backend = _fill_pool(project, bench)
        project.round(board=backend)  # the seed is new each time, so that the cache knows none of these items' votes
        seconds, report = measure_call(partial(project.round, board=backend))
    print_row(f"round 20 {seconds:.0f} s", *(f"{step} {duration:.1f}" for step, duration in report.seconds.items()))


def measure_last_vote(bench: BenchmarkContext) -> None:
    """Time `--wait` from the vote that completes 80% of a round of 25 items until the next round is sent."""
    settings = {"seed": time.time_ns(), "round.size": 25}
    polls = list[float]()
    with Project.create(bench.create_empty_directory("speed-wait"), {"preset": "nli"}, settings=settings) as project:
        backend = _fill_pool(project, bench)
        fetch_all = backend.fetch_tasks
        required_votes = int(25 * VOTES_PER_ITEM * READY_VOTE_FRACTION)

        def fetch_partial() -> list[RemoteTask]:
            if is_waiting:
                polls.append(time.perf_counter())
            vote_count = (0, required_votes - 1, required_votes)[min(len(polls), 2)]
            item_counts = np.clip(vote_count - VOTES_PER_ITEM * np.arange(len(fetch_all())), 0, VOTES_PER_ITEM).tolist()
            return [
                replace(remote_task, responses=remote_task.responses[:count])
                for remote_task, count in zip(fetch_all(), item_counts, strict=True)
            ]

        with patch.object(backend, "fetch_tasks", fetch_partial):
            for is_waiting in (False, True):
                report = project.round(board=backend, wait=is_waiting)
    steps = (f"{step} {duration:.1f}" for step, duration in report.seconds.items())
    print_row(f"{report.sent} items sent {time.perf_counter() - polls[1]:.1f} s after the last vote", *steps)


def measure_retraining(bench: BenchmarkContext) -> None:
    compare_learners(bench)


def measure_full_protocol(bench: BenchmarkContext) -> None:
    for models in ("small", "default"):
        _measure_model_protocol(bench, MODEL_SETS[models]["explainer"])


def _measure_model_protocol(bench: BenchmarkContext, name: str) -> None:
    """Time all 384 prompts of one item with 4 human explanations. Both sides use fp32."""
    record = corpora.read_chen(bench.data_directory, "varierr").records[-1]
    item = Item(0, "", tuple(record.fields.values()), 0)
    writer = PromptBuilder(SETTINGS, SETTINGS.judge)
    explanations = [Explanation(vote.label, vote.explanation, "human") for vote in record.votes]
    permutations = list_prompt_permutations(
        len(explanations), 3, SETTINGS.estimator.model_copy(update={"max_prompts": 384}), np.random.default_rng(0)
    )
    prompts = [
        Prompt(writer.build_judge_prompt(item, order, [explanations[i] for i in shown]))
        for shown, order in permutations
    ]
    device = checkpoints.select_device_and_dtype()[0]
    with patch.object(checkpoints, "select_device_and_dtype", lambda: (device, torch.float32)):
        llm = LocalLLM(name, Progress())
    with patch("hjd_al.llm.local.model.MIN_LETTER_MASS", 0):  # so small a model seldom answers with a letter
        our_seconds, replies = measure_call(lambda: dict(pair for batch in llm.score(prompts, 3) for pair in batch))
    baseline_seconds, logits = measure_call(partial(BaselineLLM(name).compute_first_logits, prompts))
    baseline_probabilities = softmax(
        np.stack([logsumexp(logits[:, ids], axis=1) for ids in llm._get_letter_token_ids(3)], axis=1), axis=1
    )
    max_difference = np.abs(
        softmax([replies[row].scores for row in range(len(prompts))], axis=1) - baseline_probabilities
    ).max()
    print_speedup(
        f"full protocol, {len(prompts)} prompts, {name}",
        our_seconds,
        baseline_seconds,
        f"largest difference {max_difference:.0e}",
    )


def measure_embedding(bench: BenchmarkContext) -> None:
    texts = [item.content for item in load_items(bench, 1599)]
    model = SETTINGS.selector.model
    encoders = Encoders(ModelOutputCache(bench.create_empty_directory("speed-cache")), Progress())
    baseline = SentenceTransformer(model)
    encoders.embed_texts(model, ["Load the model."])
    (our_seconds, our_vectors) = measure_call(lambda: encoders.embed_texts(model, texts))
    (baseline_seconds, baseline_vectors) = measure_call(lambda: baseline.encode(texts))
    print_speedup(
        f"embed {len(texts)} items",
        our_seconds,
        baseline_seconds,
        f"lowest cosine {(our_vectors * baseline_vectors).sum(1).min():.4f}",
    )


def measure_a_million(bench: BenchmarkContext) -> None:
    """Add a million items, embed them with a stub model, and select as a round does."""
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    directory = bench.create_empty_directory("speed-million")
    items = load_items(bench, 1599)
    with (directory / "items.csv").open("w", encoding="utf-8", newline="") as file:
        rows = ([n, f"{n} {items[n % len(items)].texts[0]}", items[n % len(items)].texts[1]] for n in range(MILLION))
        csv.writer(file).writerow(["id", "premise", "hypothesis"])
        csv.writer(file).writerows(rows)
    task = {"labels": corpora.NLI_LABELS, "fields": ["premise", "hypothesis"], "question": "Does it follow?"}
    with Project.create(directory, task, settings={"selector.candidates": MILLION}) as project, use_stub_models():
        our_seconds, memory, _ = measure_command([*HJD_AL_COMMAND, "-C", directory, "add", directory / "items.csv"])
        insert: list[str | Path] = [
            "insert",
            directory / "peer.db",
            "items",
            directory / "items.csv",
            "--csv",
            "--pk",
            "id",
        ]
        print_speedup(
            "add a million items",
            our_seconds,
            measure_command([sys.executable, "-m", "sqlite_utils", *insert])[0],
            f"{memory:.2f} GB",
        )
        backend = create_replay_backend(project, dict.fromkeys(map(str, range(MILLION)), (5, 5, 5)))
        for _ in range(2):
            project.round(board=backend)
        project.update()
        context = create_context(project.settings, project.store, project.cache, Progress(), directory)
        our_seconds = measure_median_seconds(lambda: select_next_batch(context))
        matrix = np.load(next(directory.glob("cache/pool-*-vectors.npy")))
        print_speedup(
            "select from a million",
            our_seconds,
            lower_bound := measure_median_seconds(lambda: matrix @ matrix[0]),
            f"{our_seconds / lower_bound:.1f} times the limit",
        )
    print_row(
        "at a million items",
        *(
            f"{name} {measure_command([*HJD_AL_COMMAND, '-C', directory, name])[0]:.2f} s"
            for name in ("--help", "status")
        ),
    )
    bench.create_empty_directory("speed-million")


def measure_concurrency(bench: BenchmarkContext) -> None:
    latency = 0.5
    with run_mock_server(FixedLatencyLLM(latency)) as url:
        for workers in (1, 4, 16, 64, 128):
            llm = RemoteLLM(
                "judge",
                JudgeSettings.model_validate({"model": "mock", "base_url": url, "concurrency": workers}),
                skip_probe=True,
            )
            prompts = [Prompt(str(number)) for number in range(8 * workers)]
            rate = len(prompts) / measure_call(lambda: list(llm.score(prompts, 3)))[0]  # noqa: B023
            print_row(
                f"concurrency {workers}", f"{rate:.1f} prompts a second", f"{rate * latency / workers:.0%} of the limit"
            )


if __name__ == "__main__":
    rounds = (measure_whole_round, measure_late_round, measure_last_vote, measure_retraining)
    parts = (
        *rounds,
        measure_full_protocol,
        measure_embedding,
        measure_a_million,
        measure_concurrency,
    )
    main(__doc__, {part.__name__.removeprefix("measure_").replace("_", "-"): part for part in parts})
