"""Measure rounds and an update on large projects, using stub models."""

import os
import sys
from pathlib import Path

import numpy as np

from hjd_al import Project
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.stub_models import use_stub_models
from scripts.benchmarks.timing import create_replay_backend, measure_call, measure_command
from scripts.cli_helpers import write_jsonl

LABELS = ("red", "green", "blue")
TASK = {"labels": LABELS, "fields": ["text"], "question": "Which colour?"}
STUB_COMMAND = (sys.executable, "-m", "scripts.benchmarks.stub_models")


def measure_rounds(bench: BenchmarkContext) -> None:
    """Time rounds 2 and 20 of 50 items from a pool of 20,000, without the models, and count their new prompts."""
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    reference_counts = _write_input_files(bench, directory := bench.create_empty_directory("growth-rounds"), 20_000, 0)
    with Project.create(directory, TASK) as project, use_stub_models():
        project.add(directory / "items.jsonl")
        backend = create_replay_backend(project, reference_counts)
        for number in range(1, 21):
            seconds, report = measure_call(lambda: project.round(board=backend))
            if number in (2, 20) and report.status.summary:
                print_row(
                    f"round {number}",
                    f"{seconds:.1f} s",
                    *(f"{w.role} {w.new_prompts}" for w in report.status.summary.llms),
                )


def measure_update(bench: BenchmarkContext) -> None:
    """Measure an update of 200,000 items with 100,000 votes from 2,000 annotators, and a cold cache."""
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    directory = bench.create_empty_directory("growth-update")
    _write_input_files(bench, directory, 200_000, 100_000, annotator_count=2000)
    with Project.create(directory, TASK) as project:
        project.add(directory / "items.jsonl")
        project.add_votes(directory / "votes.jsonl")
    usage = measure_command([*STUB_COMMAND, "-C", directory, "update"])
    print_row(f"{usage.cpu_seconds:.0f} s of CPU", f"{usage.peak_gigabytes:.1f} GB")


def _write_input_files(
    bench: BenchmarkContext, directory: Path, item_count: int, vote_count: int, annotator_count: int = 20
) -> dict[str, list[int]]:
    rng = np.random.default_rng(0)
    texts = [r.fields["premise"] for r in corpora.read_chaosnli(bench.data_directory).records]
    probabilities = rng.dirichlet([2, 1, 1], item_count)
    reference_counts = {str(n): counts for n, counts in enumerate(rng.multinomial(100, probabilities).tolist())}
    rows = [{"id": str(n), "text": f"{n} {texts[n % len(texts)]}"} for n in range(item_count)]
    write_jsonl(directory / "items.jsonl", rows)
    vote_rows = (
        {"item_id": n // 3, "annotator": n % annotator_count, "label": rng.choice(LABELS, p=probabilities[n // 3])}
        for n in range(vote_count)
    )
    write_jsonl(directory / "votes.jsonl", vote_rows)
    return reference_counts


if __name__ == "__main__":
    main(__doc__, {"rounds": measure_rounds, "update": measure_update})
