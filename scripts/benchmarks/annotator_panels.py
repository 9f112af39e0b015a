"""Benchmark whole updates on published votes, on withheld votes, on shuffled texts and at one vote per item."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from hjd_al.messages import format_estimate
from hjd_al.selection.batch import DISPERSION_ITEMS, DISPERSION_VOTES
from hjd_al.stats.metrics import compute_cross_entropy, estimate_mean
from hjd_al.stats.significance import classify_gain
from hjd_al.stats.smoothing import smooth_nominal_with_oracle
from scripts.benchmarks import corpora
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.runner import ProjectRun, run_project
lazy from scripts.benchmarks.accuracy_baselines import run_aggregation_baselines

VOTES_PER_ITEM = 3
SMALL_PROJECT_ITEMS = 100
ONE_VOTE_ITEMS = 300


def score_published_votes(bench: BenchmarkContext) -> None:
    """Score Chen et al.'s items with their published votes, whose columns do not identify annotators."""
    for source in ("mnli", "varierr"):
        run = run_project(corpora.read_chen(bench.data_directory, source), use_judge=True)
        reported_votes = run.cross_validation.worth_range
        print_row(
            source,
            f"smoothed votes {run.compute_smoothed_kl():.3f}",
            f"KL {run.compute_kl():.3f}",
            f"distance correlation {run.compute_correlation():.3f}",
            f"intervals {run.compute_coverage():.1%}",
            f"worth {run.compute_equivalent_votes():.1f}",
            f"in status {format_estimate(reported_votes) if reported_votes else 'none'}",
        )


def measure_false_positive_rate(bench: BenchmarkContext) -> None:
    """Count how often "The models help" appears with shuffled texts. The rate should be at most 2.5%."""
    chaosnli = corpora.read_chaosnli_outside_dev(bench.data_directory)
    dices = corpora.read_dices(bench.data_directory)
    seeds = range(bench.draw_count)
    for name, draws in {
        "ChaosNLI, new people": (
            chaosnli.sample_items(SMALL_PROJECT_ITEMS, seed).with_drawn_votes(VOTES_PER_ITEM, seed) for seed in seeds
        ),
        "DICES, a team of 3": (
            dices.sample_items(SMALL_PROJECT_ITEMS, seed).with_team(3, VOTES_PER_ITEM, seed) for seed in seeds
        ),
    }.items():
        runs = (run_project(corpus.with_texts_shuffled(seed + 1), use_judge=True) for seed, corpus in enumerate(draws))
        positive_count = sum(classify_gain(run.cross_validation.models_gain) == "better" for run in runs)
        print_row(name, f'"The models help" in {positive_count} of {len(seeds)}')


def compare_single_votes(bench: BenchmarkContext) -> None:
    """Score the MJDs at one vote per item, with the LLMs off.

    The items are the review sentences on which at least 80% of the raters agree.
    """
    corpus = corpora.read_vader_signs(bench.data_directory).sample_items(4 * ONE_VOTE_ITEMS)
    corpus = corpus.with_records(
        [r for r in corpus.records if max(r.reference_counts.values()) >= 0.8 * sum(r.reference_counts.values())]
    )

    def draw_corpus(seed: int, multi_vote_count: int) -> Corpus:
        records = corpus.sample_items(ONE_VOTE_ITEMS, seed).with_drawn_votes(DISPERSION_VOTES, seed).records
        return corpus.with_records(
            records[:multi_vote_count] + [replace(r, votes=r.votes[:1]) for r in records[multi_vote_count:]]
        )

    for multi_vote_count in (0, DISPERSION_ITEMS):
        draws = [draw_corpus(seed, multi_vote_count) for seed in range(bench.draw_count)]
        for text_variant, variant_draws in {
            "their own": draws,
            "shuffled": [draw.with_texts_shuffled(bench.draw_count) for draw in draws],
        }.items():
            runs = [run_project(draw, use_judge=False) for draw in variant_draws]
            print_row(
                f"{multi_vote_count} items have several votes",
                f"texts: {text_variant}",
                f"KL {_format_mean_and_sd(map(ProjectRun.compute_kl, runs))}",
                f"intervals {_format_mean_and_sd(map(ProjectRun.compute_coverage, runs), '.1%')}",
            )


def compare_held_out_log_loss(load: Callable[[BenchmarkContext, int], Corpus], bench: BenchmarkContext) -> None:
    """Print each method's log-loss on the votes that were withheld from the project, with the LLMs off."""
    draws = [load(bench, seed) for seed in range(bench.draw_count)]
    losses = {"MJD": [run_project(corpus, use_judge=False).compute_log_loss() for corpus in draws]}
    for corpus in draws:
        smoothed = {"smoothed votes": smooth_nominal_with_oracle(corpus.count_votes(), corpus.compute_reference())}
        for name, estimate in (smoothed | run_aggregation_baselines(corpus)).items():
            losses.setdefault(name, []).append(
                float(compute_cross_entropy(corpus.compute_reference(), estimate).mean())
            )
    for name, values in losses.items():
        excess_losses = np.subtract(values, losses["MJD"])
        print_row(
            name,
            _format_mean_and_sd(values),
            f"{format_estimate(estimate_mean(excess_losses))} more",
            f"in {(excess_losses > 0).sum()} draws",
        )


def _format_mean_and_sd(values: Iterable[float], format_spec: str = ".3f") -> str:
    array = np.array(list(values))
    return f"{array.mean():{format_spec}}" + (f" ± {array.std(ddof=1):{format_spec}}" if len(array) > 1 else "")


if __name__ == "__main__":
    main(
        __doc__,
        {
            "published-votes": score_published_votes,
            "popquorn": partial(
                compare_held_out_log_loss,
                lambda b, seed: corpora.read_popquorn_outside_dev(b.data_directory, VOTES_PER_ITEM, seed),
            ),
            "convabuse": partial(
                compare_held_out_log_loss, lambda b, seed: corpora.read_convabuse(b.data_directory, "test", seed)
            ),
            "noise": measure_false_positive_rate,
            "one-vote": compare_single_votes,
        },
    )
