"""Compare the selectors with random selection under the `head` predictor, and `plan` with simulated outcomes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row, run_evaluate_command, write_reference_crowd
from scripts.cli_helpers import run_hjd_al, run_hjd_al_json

TRIAL_COUNT = 20
ROUND_COUNT = 5
PILOT_SIZE = 100
PILOT_COUNT = 10
# Corpus loader, round size, additional settings, and selector names (all if empty).
SIMULATIONS: dict[str, tuple[Callable[[Path], Corpus], int, tuple[str, ...], str]] = {
    "esnli": (lambda data: corpora.read_esnli(data, "dev").sample_items(1200), 30, ("round.votes=1",), ""),
    "chaosnli": (corpora.read_chaosnli_outside_dev, 30, (), ""),
    "dices": (corpora.read_dices, 20, (), ""),
    # `coverage` was developed on the first half of DICES and on ConvAbuse dev, so these two check it.
    "dices-second-half": (
        lambda data: _get_second_half(corpora.read_dices(data)),
        12,
        ("explainer.model=",),
        "coverage",
    ),
    "convabuse": (partial(corpora.read_convabuse_crowd, split="test"), 30, ("explainer.model=",), "coverage"),
}


def compare_selectors(name: str, bench: BenchmarkContext) -> None:
    """Run the simulation `name` without a judge, which would take hours to score every possible explanation."""
    load, round_size, settings, selector_names = SIMULATIONS[name]
    corpus = load(bench.data_directory)
    directory = bench.create_project(f"selectors-{name}", corpus, f"round.size={round_size}", "judge.model=", *settings)
    options = [
        f"--trials={TRIAL_COUNT}",
        f"--rounds={ROUND_COUNT}",
        f"--selectors={selector_names}",
        f"--out={bench.output_directory / 'simulations' / name}",
    ]
    print(
        run_hjd_al(
            "-C", directory, "simulate", write_reference_crowd(directory / "crowd.jsonl", corpus.records), *options
        ),
        flush=True,
    )


def evaluate_forecasts(load: Callable[[Path], Corpus], bench: BenchmarkContext) -> None:
    """Compare the forecasts of pilots with 3 votes per item with the mean of 3 new projects of 300 items."""
    corpus = load(bench.data_directory)
    fast_settings = ("explainer.model=", "predictor.distil=0")
    forecasts = []
    for seed in range(PILOT_COUNT):
        pilot = bench.create_updated_project(
            "plan-pilot", corpus.sample_items(PILOT_SIZE, seed).with_drawn_votes(3, seed), *fast_settings
        )
        by_votes = run_hjd_al_json("-C", pilot, "status")["summary"]["kl_by_votes"]  # what `plan` forecasts for an item
        forecasts.append({int(votes): kl for votes, kl in by_votes.items()})
    print_row("votes", "simulated KL", "mean forecast", "first pilot's forecast", "pilots within 25%")
    for votes in (1, 3, 7):
        runs = [
            corpus.sample_items(300, seed).with_drawn_votes(votes, seed) for seed in range(PILOT_COUNT, PILOT_COUNT + 3)
        ]
        kls = [
            run_evaluate_command(bench.create_updated_project("plan-run", run, *fast_settings), run.records)["methods"][
                "MJD"
            ]["kl"]["value"]
            for run in runs
        ]
        forecast = np.array([pilot_forecast[votes] for pilot_forecast in forecasts])
        simulated = float(np.mean(kls))
        print_row(
            votes,
            simulated,
            forecast.mean(),
            forecast[0],
            f"{(abs(forecast / simulated - 1) <= 0.25).sum()} of {PILOT_COUNT}",
        )


def compare_votes_per_item(load: Callable[[Path], Corpus], bench: BenchmarkContext) -> None:
    """Measure the predictor's KL from 210 votes, for several numbers of votes per item and with top-ups."""
    corpus = load(bench.data_directory)
    for votes, top_up in ((1, 0), (3, 0), (7, 0), (3, 0.3)):
        settings = [f"round.votes={votes}", f"round.size={70 // votes}", f"round.top_up={top_up}"]
        directory = bench.create_project("votes-each", corpus, *settings, "judge.model=", "explainer.model=")
        reference_path = write_reference_crowd(directory / "crowd.jsonl", corpus.records)
        result = run_hjd_al_json(
            "-C", directory, "simulate", reference_path, f"--trials={TRIAL_COUNT}", "--rounds=3", "--selectors=random"
        )
        final = result["selectors"]["random"]["curve"][-1]
        print_row(
            *settings, "votes", final["votes"], "KL", *final["kl"].values(), "MJDs' KL", *final["mjd_kl"].values()
        )


def _get_second_half(corpus: Corpus) -> Corpus:
    return corpus.with_records(corpus.records[len(corpus.records) // 2 :])


if __name__ == "__main__":
    crowds = {"chaosnli": corpora.read_chaosnli_outside_dev, "dices": corpora.read_dices}
    parts = {name: partial(compare_selectors, name) for name in SIMULATIONS}
    parts |= {f"plan-{name}": partial(evaluate_forecasts, load) for name, load in crowds.items()}
    main(
        __doc__, parts | {f"votes-each-{name}": partial(compare_votes_per_item, load) for name, load in crowds.items()}
    )
