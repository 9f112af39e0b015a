"""Score the default MJDs against a reference crowd, through the command line and on one draw of votes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, run_evaluate_command
from scripts.cli_helpers import run_hjd_al_json

# Each corpus's loader and the index of its first scored item. The first half of DICES is development data.
CORPORA: dict[str, tuple[Callable[[Path, int], Corpus], int]] = {
    "chen-mnli": (lambda data_directory, seed: corpora.read_chen(data_directory, "mnli"), 0),
    "chen-varierr": (lambda data_directory, seed: corpora.read_chen(data_directory, "varierr"), 0),
    "chaosnli": (
        lambda data_directory, seed: corpora.read_chaosnli_outside_dev(data_directory).with_drawn_votes(3, seed),
        0,
    ),
    "dices": (lambda data_directory, seed: corpora.read_dices(data_directory).with_drawn_votes(3, seed), 175),
    "convabuse": (lambda data_directory, seed: corpora.read_convabuse(data_directory, "test", seed), 0),
}


def score_corpus(name: str, bench: BenchmarkContext) -> None:
    load, start = CORPORA[name]
    corpus = load(bench.data_directory, 0)
    directory = bench.create_updated_project(name, corpus)
    result = run_evaluate_command(directory, corpus.records[start:])
    for method, estimates in result["methods"].items():
        print_row(method, *(f"{metric} {estimate['value']:.3f}" for metric, estimate in estimates.items()))
    summary = run_hjd_al_json("-C", directory, "status")["summary"]
    print_row(
        "items", result["items"], "worth", result["worth"], "coverage", result["coverage"], "gain", result["kl_gain"]
    )
    print_row("status", *(f"{key} {summary['proof'][key]}" for key in ("worth", "models_gain", "explanations_gain")))
    print_row("weights", summary["weights"], *summary["notes"])


if __name__ == "__main__":
    main(__doc__, {name: partial(score_corpus, name) for name in CORPORA})
