"""Four rounds of 25 items with the default models, a cold cache and a real Label Studio."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from scripts.benchmarks import corpora
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, run_evaluate_command, write_reference_crowd
from scripts.replay import replay_campaign

ROUND_COUNT = 4
ROUND_SIZE = 25


def run_campaign(load: Callable[[Path], corpora.Corpus], bench: BenchmarkContext) -> None:
    corpus = load(bench.data_directory)
    directory = bench.create_empty_directory(f"campaign-{load.__name__}")
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)
    seconds = replay_campaign(
        write_reference_crowd(directory / "crowd.jsonl", corpus.records),
        directory,
        corpus.init_arguments,
        ROUND_COUNT,
        ROUND_SIZE,
    )
    result = run_evaluate_command(directory, corpus.records)
    print_row("KL", *(f"{name} {estimates['kl']['value']:.3f}" for name, estimates in result["methods"].items()))
    print_row("worth", result["worth"], "gain", result["kl_gain"])
    print_row("seconds a round", *(f"{step} {total / ROUND_COUNT:.1f}" for step, total in seconds.items()))


if __name__ == "__main__":
    main(
        __doc__,
        {"chaosnli": partial(run_campaign, corpora.read_chaosnli), "dices": partial(run_campaign, corpora.read_dices)},
    )
