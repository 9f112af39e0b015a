"""Pairwise argument convincingness: estimate MJDs from 3 of each pair's 5 votes, and score them on the other 2."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.project import Project
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.smoothing import smooth_nominal_with_oracle
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.cli_helpers import read_jsonl

LABELS = ("a1", "a2", "equal")
FIELDS = ("topic", "stance", "a1", "a2")
TASK = {"kind": "pair", "question": "Which argument is more convincing?", "fields": FIELDS, "labels": LABELS}
_DEVELOPMENT_DEBATES = 3  # of 8. Designs are chosen on these, and figures come from the others.
_JUDGED_PAIRS_PER_DEBATE = 60
_VOTES_PER_ITEM = 3
_DRAW_COUNT = 10
_LLMS_OFF = {"judge.model": ""}

PairRecord = dict[str, Any]


def load_pairs(data_directory: Path, *, development: bool, pairs_per_debate: int | None) -> list[PairRecord]:
    pairs = read_jsonl(data_directory / "convincing" / "pairs.jsonl")
    topics = sorted({pair["topic"] for pair in pairs})
    selected_topics = topics[:_DEVELOPMENT_DEBATES] if development else topics[_DEVELOPMENT_DEBATES:]
    return [
        pair
        for topic in selected_topics
        for pair in [pair for pair in pairs if pair["topic"] == topic][:pairs_per_debate]
    ]


def evaluate_draws(
    bench: BenchmarkContext, pairs: list[PairRecord], settings: dict[str, str], draw_count: int
) -> Iterator[tuple[float, ...]]:
    """Yield (baseline KL, MJD KL, relative reduction, interval coverage) for each draw of the votes."""
    for seed in range(draw_count):
        rng = np.random.default_rng(seed)
        shuffled = [[pair["votes"][n] for n in rng.permutation(len(pair["votes"]))] for pair in pairs]
        train_votes = [votes[:_VOTES_PER_ITEM] for votes in shuffled]
        test_counts = _count_labels([votes[_VOTES_PER_ITEM:] for votes in shuffled])
        mjds, intervals = _estimate_mjds(bench, pairs, train_votes, settings)
        reference = test_counts / test_counts.sum(1, keepdims=True)
        baseline_kl, mjd_kl = (
            compute_kl_divergence(reference, x).mean()
            for x in (smooth_nominal_with_oracle(_count_labels(train_votes), reference), mjds)
        )
        yield baseline_kl, mjd_kl, 1 - mjd_kl / baseline_kl, estimate_coverage(test_counts, intervals)


def estimate_coverage(test_counts: Ints, intervals: Floats) -> float:
    """Estimate how often the 90% intervals would contain a large crowd's share, assuming normal errors.

    Two test votes are too few to measure that directly. But their errors are independent, so the product of their
    distances from an interval's midpoint is an unbiased estimate of the squared distance of the crowd's share from it.

    Args:
        test_counts: Shape (n_items, n_labels).
        intervals: Shape (n_items, n_labels, 2).
    """
    totals = test_counts.sum(1, keepdims=True)
    midpoint = intervals.mean(2)
    squared_error = (
        test_counts * (test_counts - 1) / (totals * (totals - 1)) - 2 * midpoint * test_counts / totals + midpoint**2
    )
    squared_margin = np.square(intervals[..., 1] - midpoint)
    return float(2 * norm.cdf(np.sqrt(squared_margin.mean() / squared_error.mean())) - 1)


def _count_labels(votes: list[list[dict[str, str]]]) -> Ints:
    counters = (Counter(vote["label"] for vote in pair_votes) for pair_votes in votes)
    return np.array([[counter[label] for label in LABELS] for counter in counters])


def _estimate_mjds(
    bench: BenchmarkContext, pairs: list[PairRecord], train_votes: list[list[dict[str, str]]], settings: dict[str, str]
) -> tuple[Floats, Floats]:
    directory = bench.create_empty_directory("pairs")
    with Project.create(
        directory, TASK, settings={"explainer.model": "", "encoder.model": SENTENCE_MODEL, **settings}
    ) as project:
        project.add([{name: pair[name] for name in ("id", *FIELDS)} for pair in pairs])
        project.add_votes(
            [
                {"item_id": pair["id"], "annotator": vote["annotator"], "label": vote["label"]}
                for pair, votes in zip(pairs, train_votes, strict=True)
                for vote in votes
            ]
        )
        project.export(directory / "export.jsonl")
    rows = read_jsonl(directory / "export.jsonl")
    mjds, intervals = (
        np.array([[row[key][label] for label in LABELS] for row in rows]) for key in ("mjd", "mjd_interval")
    )
    return mjds, intervals


def _compare_with_baseline(bench: BenchmarkContext, *, development: bool) -> None:
    print_row("Models", "Pairs", "KL of smoothed votes", "KL of the MJDs", "Lower by", "90% intervals hold")
    runs = ("LLMs off", None, _LLMS_OFF), ("LLMs off", _JUDGED_PAIRS_PER_DEBATE, _LLMS_OFF)
    for name, size, settings in (*runs, ("with the judge", _JUDGED_PAIRS_PER_DEBATE, {})):
        pairs = load_pairs(bench.data_directory, development=development, pairs_per_debate=size)
        results = np.array(list(evaluate_draws(bench, pairs, settings, _DRAW_COUNT)))
        print_row(name, len(pairs), *(f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in results.T))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "test": lambda bench: _compare_with_baseline(bench, development=False),
            "development": lambda bench: _compare_with_baseline(bench, development=True),
        },
    )
