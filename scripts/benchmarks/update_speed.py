"""Measure the CPU time of `update` and `shares` in large projects with stub models, beside commit f4fbbe2.

Each figure is that of a whole command, with its imports. Both versions have their own default settings, and so features
of their own default models' widths.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from hjd_al.util.arrays import Floats
from scripts.benchmarks import corpora
from scripts.benchmarks.checkouts import BASELINE_COMMIT, REPOSITORY, unpack_baseline
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.timing import measure_command
from scripts.cli_helpers import write_jsonl

VOTED_ITEM_COUNT = 10_000
GROWTH_ITEM_COUNTS = (1000, 3000, 10_000)
GROWTH_ANNOTATOR_COUNTS = (5000, 50_000)
VOTES_PER_ITEM = 3
NEW_ITEM_COUNT = 50
REPEAT_COUNT = 2
# As in today's stubs, the choice of precision is skipped, because it imports torch.
BASELINE_SCRIPT = (
    "import runpy; from hjd_al.models import checkpoints; checkpoints.suits_int8 = lambda *_: False; "
    "runpy.run_module('scripts.benchmarks.stand_ins', run_name='__main__')"
)


@dataclass(frozen=True)
class Checkout:
    directory: Path
    python_arguments: Sequence[str]  # that run hjd-al with stub models

    def run_command(self, *arguments: str | Path) -> float:
        """Run hjd-al with stub models, and return its CPU seconds."""
        return measure_command([sys.executable, *self.python_arguments, *arguments], self.directory).cpu_seconds


@dataclass(frozen=True)
class Workload:
    kind: str
    labels: Sequence[str]
    fields: Sequence[str] = ("text",)
    has_options: bool = False

    @property
    def init_arguments(self) -> list[str]:
        labels = f"--options={len(self.labels)}" if self.has_options else f"--labels={','.join(self.labels)}"
        return [f"--kind={self.kind}", labels, f"--fields={','.join(self.fields)}", "--question=Which one?"]


CURRENT_CHECKOUT = Checkout(REPOSITORY, ("-m", "scripts.benchmarks.stub_models"))
WORKLOADS = {
    "choice": Workload("choice", ("red", "green", "blue")),
    "multi": Workload("multi", ("red", "green", "blue", "black", "white", "grey")),
    "rating": Workload("rating", tuple("12345")),
    "pair": Workload("pair", ("A", "B", "tie"), ("answer_a", "answer_b")),
    "options": Workload("choice", tuple("ABCD"), has_options=True),
}


def compare_with_baseline(bench: BenchmarkContext) -> None:
    """Time an update after 150 new votes, one without new votes, and `shares`, alternating between the versions."""
    checkouts = [Checkout(unpack_baseline(bench), ("-c", BASELINE_SCRIPT)), CURRENT_CHECKOUT]
    directories = [
        create_voted_project(bench, f"update-speed-{index}", checkout, WORKLOADS["choice"], VOTED_ITEM_COUNT)
        for index, checkout in enumerate(checkouts)
    ]
    for checkout, directory in zip(checkouts, directories, strict=True):
        checkout.run_command("-C", directory, "update")
    commands = {"second update": "update", "update without new votes": "update", "shares": "shares"}
    seconds = np.zeros((len(commands), len(checkouts), REPEAT_COUNT))
    for repeat in range(REPEAT_COUNT):
        for column, (checkout, directory) in enumerate(zip(checkouts, directories, strict=True)):
            checkout.run_command("-C", directory, "add-votes", directory / f"new-votes-{repeat}.jsonl")
            for row, command in enumerate(commands.values()):
                seconds[row, column, repeat] = checkout.run_command("-C", directory, command)
    print_row("CPU seconds in each repeat", BASELINE_COMMIT, "now", "speedup")
    for name, (baseline_seconds, current_seconds) in zip(commands, seconds, strict=True):
        speedups = _format_values(baseline_seconds / current_seconds)
        print_row(name, _format_values(baseline_seconds), _format_values(current_seconds), speedups)
    for directory in directories:
        shutil.rmtree(directory)


def measure_growth_by_kind(bench: BenchmarkContext) -> None:
    """Time the first update, which also stores the stubs' outputs, for each kind of question."""
    print_row("CPU seconds by voted items", *GROWTH_ITEM_COUNTS)
    for name, workload in WORKLOADS.items():
        print_row(name, *(_measure_first_update(bench, workload, item_count) for item_count in GROWTH_ITEM_COUNTS))


def measure_growth_by_annotators(bench: BenchmarkContext) -> None:
    """Time the first update, where each annotator casts two votes."""
    print_row("annotators", *GROWTH_ANNOTATOR_COUNTS)
    cells = [
        _measure_first_update(bench, WORKLOADS["choice"], 2 * count // VOTES_PER_ITEM, count)
        for count in GROWTH_ANNOTATOR_COUNTS
    ]
    print_row("CPU seconds", *cells)


def create_voted_project(
    bench: BenchmarkContext,
    name: str,
    checkout: Checkout,
    workload: Workload,
    item_count: int,
    annotator_count: int = 20,
) -> Path:
    """Create a project with votes on `item_count` items, and as many items without votes.

    Its directory also has `REPEAT_COUNT` files new-votes-N.jsonl, each with the votes on `NEW_ITEM_COUNT` more items.
    """
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE, None)
    directory = bench.create_empty_directory(name).resolve()
    checkout.run_command("init", directory, *workload.init_arguments)
    texts = [record.fields["premise"] for record in corpora.read_chaosnli(bench.data_directory).records]
    items_path = write_jsonl(directory / "items.jsonl", _generate_items(workload, texts, 2 * item_count))
    checkout.run_command("-C", directory, "add", items_path)
    votes_path = write_jsonl(directory / "votes.jsonl", _generate_votes(workload, range(item_count), annotator_count))
    for repeat in range(REPEAT_COUNT):
        start = item_count + repeat * NEW_ITEM_COUNT
        new_votes = _generate_votes(workload, range(start, start + NEW_ITEM_COUNT), annotator_count)
        write_jsonl(directory / f"new-votes-{repeat}.jsonl", new_votes)
    checkout.run_command("-C", directory, "add-votes", votes_path, "--holdout")
    return directory


def _measure_first_update(
    bench: BenchmarkContext, workload: Workload, item_count: int, annotator_count: int = 20
) -> str:
    directory = create_voted_project(bench, "update-growth", CURRENT_CHECKOUT, workload, item_count, annotator_count)
    seconds = CURRENT_CHECKOUT.run_command("-C", directory, "update")
    shutil.rmtree(directory)
    return f"{seconds:.1f}"


def _format_values(values: Floats) -> str:
    return ", ".join(f"{value:.1f}" for value in values)


def _generate_items(workload: Workload, texts: Sequence[str], item_count: int) -> Iterator[dict[str, Any]]:
    for index in range(item_count):
        row: dict[str, Any] = {
            field: f"{index} {texts[(index + offset) % len(texts)]}" for offset, field in enumerate(workload.fields)
        }
        if workload.has_options:
            row["options"] = [f"option {label} of {index}" for label in workload.labels]
        yield {"id": str(index)} | row


def _generate_votes(workload: Workload, item_indices: range, annotator_count: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(item_indices.start)
    labels = np.array(workload.labels)
    for index in item_indices:
        probabilities = rng.dirichlet([2] + [1] * (len(labels) - 1))
        for vote_index in range(VOTES_PER_ITEM * index, VOTES_PER_ITEM * (index + 1)):
            is_selected = rng.random(len(labels)) < probabilities
            label = labels[is_selected] if workload.kind == "multi" else rng.choice(labels, p=probabilities)
            yield {"item_id": index, "annotator": vote_index % annotator_count, "label": label.tolist()}


if __name__ == "__main__":
    main(
        __doc__,
        {
            "baseline": compare_with_baseline,
            "kinds": measure_growth_by_kind,
            "annotators": measure_growth_by_annotators,
        },
    )
