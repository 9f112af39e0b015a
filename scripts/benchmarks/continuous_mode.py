"""Measure annotators' wait times under `round --follow`, with a real Label Studio and the default models."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hjd_al import Project
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, write_items
from scripts.cli_helpers import HJD_AL_COMMAND, run_hjd_al
from scripts.simulated_annotators import SimulatedAnnotator, run_studio

ANNOTATOR_COUNT = 10
SECONDS_PER_VOTE = 10
POOL_SIZE = 1000


@dataclass
class SessionStats:
    """Measurements of one simulated annotator."""

    latencies: list[float] = field(default_factory=list)  # seconds from requesting an item to receiving it
    empty_queue_count: int = 0  # while budget was left


def run_full(bench: BenchmarkContext) -> None:
    _run_continuous_campaign(bench, budget=900)


def run_brief(bench: BenchmarkContext) -> None:
    _run_continuous_campaign(bench, budget=360)


def _run_continuous_campaign(bench: BenchmarkContext, budget: int) -> None:
    corpus = corpora.read_esnli(bench.data_directory, "dev")
    directory = bench.create_project("following", corpus, f"budget.votes={budget}")
    run_hjd_al("-C", directory, "add", write_items(directory / "items.jsonl", corpus.records[:POOL_SIZE]))
    with run_studio(directory) as links:
        annotators = [SimulatedAnnotator.from_sign_up(links, f"person-{number}") for number in range(ANNOTATOR_COUNT)]
        run_hjd_al("-C", directory, "round")  # annotators start after the first items are sent
        command = [*HJD_AL_COMMAND, "-C", str(directory), "round", "--follow"]
        with (
            subprocess.Popen(command, stdout=subprocess.DEVNULL) as process,
            ThreadPoolExecutor(ANNOTATOR_COUNT) as executor,
        ):
            sessions = list(
                executor.map(
                    lambda n: _simulate_annotator(annotators[n], random.Random(n), directory, process),
                    range(ANNOTATOR_COUNT),
                )
            )
    with Project(directory) as project:
        status = project.status()
        updates = project.store.results.list_summaries()
    latencies = np.concatenate([session.latencies for session in sessions])
    print_row("votes", f"{status.votes} of {budget}", status.due)
    print_row("empty queues while budget was left", sum(session.empty_queue_count for session in sessions))
    print_row("seconds until the next item: median, 95%, longest", *np.quantile(latencies, [0.5, 0.95, 1]).tolist())
    print_row("seconds of each update", *(round(sum(update.seconds.values())) for update in updates))


def _simulate_annotator(
    annotator: SimulatedAnnotator, rng: random.Random, directory: Path, process: subprocess.Popen[bytes]
) -> SessionStats:
    session = SessionStats()
    requested_at = time.perf_counter()
    while process.poll() is None:
        if task := annotator.fetch_next_task():
            session.latencies.append(time.perf_counter() - requested_at)
            time.sleep(rng.uniform(0.5, 1.5) * SECONDS_PER_VOTE)
            annotator.cast_vote(task["id"], rng.choice(corpora.NLI_LABELS))
            requested_at = time.perf_counter()
            continue
        with Project(directory) as project:
            due = project.status().due
        if due in ("collect", "complete"):  # the whole budget has been requested
            break
        session.empty_queue_count += 1
        time.sleep(1)
    return session


if __name__ == "__main__":
    main(__doc__, {"full": run_full, "brief": run_brief})
