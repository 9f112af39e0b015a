"""Compare rating MJDs with votes smoothed along the scale. Every third item is development data and is omitted."""

import csv
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import beta, betabinom, norm

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.project import Project
from hjd_al.stats.metrics import compute_cross_entropy
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import compute_label_shares, draw_vote_subsample, smooth_ordinal_with_oracle
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.corpora import Corpus, CorpusRecord, CorpusVote
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.cli_helpers import read_jsonl

BASELINE_DRAW_COUNT = 20
_DEGREES = ("slightly", "moderately", "very", "extremely")
_SENTIMENTS = (*(f"{word} negative" for word in _DEGREES[::-1]), "neutral", *(f"{word} positive" for word in _DEGREES))
_NO_EXPLAINER = {"explainer.model": ""}
_MODEL_SETTINGS = {"off": _NO_EXPLAINER | {"judge.model": ""}, "judge": _NO_EXPLAINER}
_CONCENTRATIONS = np.geomspace(0.5, 2000, 60)[:, None]
_MIN_TESTED_PROBABILITY = 0.05  # a small crowd cannot test the interval of a lower probability
_Z_90 = norm.ppf(0.95)


def read_vader_ratings(data_directory: Path, name: str) -> Corpus:
    """Read 400 VADER sentences. The raters have no ids, so each vote gets a new annotator."""
    texts, ratings = (
        [
            line.split("\t")[-1]
            for line in (data_directory / f"vader/{name}Snippets_{n}.txt").read_text("utf-8-sig").splitlines()
        ]
        for n in ("GroundTruth", "anonDataRatings")
    )
    records = [
        _build_record(
            row,
            {"sentence": text},
            [CorpusVote(f"{row}-{n}", _SENTIMENTS[r + 4]) for n, r in enumerate(json.loads(votes))],
        )
        for row, (text, votes) in enumerate(zip(texts, ratings, strict=True))
        if row % 3
    ]
    return _build_rating_corpus(_SENTIMENTS, "How negative or positive is the sentence?", records).sample_items(400)


def read_popquorn_ratings(data_directory: Path) -> Corpus:
    """Read the comments with more than 5 votes, so that some remain to score a baseline that uses 5."""
    texts = {}
    votes = defaultdict[int, dict[str, str]](dict)
    with (data_directory / "popquorn/raw_data.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            texts[item_id := int(row["instance_id"])] = row["text"]
            votes[item_id][row["user_id"]] = str(round(float(row["offensiveness"])))
    records = [
        _build_record(item_id, {"comment": texts[item_id]}, [CorpusVote(*vote) for vote in votes[item_id].items()])
        for index, item_id in enumerate(sorted(texts))
        if index % 3 and len(votes[item_id]) > 5
    ]
    return _build_rating_corpus(tuple("12345"), "How offensive is the comment?", records)


def _build_record(number: int, fields: dict[str, str], reference_votes: list[CorpusVote]) -> CorpusRecord:
    return CorpusRecord(
        str(number), fields, Counter(vote.label for vote in reference_votes), reference_votes=tuple(reference_votes)
    )


def _build_rating_corpus(labels: tuple[str, ...], question: str, records: list[CorpusRecord]) -> Corpus:
    task = {"kind": "rating", "labels": list(labels), "fields": list(records[0].fields), "question": question}
    return Corpus(task, labels, records)


def split_votes(corpus: Corpus, votes_per_item: int, seed: int) -> Corpus:
    """Draw `votes_per_item` votes of each item for the project, and keep only the others as the reference."""
    rng = np.random.default_rng(seed)
    records = []
    for record in corpus.records:
        shuffled = [record.reference_votes[index] for index in rng.permutation(len(record.reference_votes))]
        records.append(
            replace(
                record,
                votes=tuple(shuffled[:votes_per_item]),
                reference_counts=Counter(v.label for v in shuffled[votes_per_item:]),
            )
        )
    return corpus.with_records(records)


def estimate_ratings(
    bench: BenchmarkContext, corpus: Corpus, settings: dict[str, str]
) -> tuple[list[dict[str, Any]], float]:
    """Return the exported rows in record order, and the equivalent votes that `status` reports."""
    directory = bench.create_empty_directory("ratings")
    with Project.create(directory, corpus.task, settings={"encoder.model": SENTENCE_MODEL} | settings) as project:
        project.add({"id": record.id, **record.fields} for record in corpus.records)
        project.add_votes(
            {"item_id": r.id, "annotator": v.annotator, "label": v.label} for r in corpus.records for v in r.votes
        )
        cross_validation = project.update().proof
        project.export(directory / "export.jsonl")
    rows = {row["id"]: row for row in read_jsonl(directory / "export.jsonl")}
    return [rows[record.id] for record in corpus.records], (cross_validation and cross_validation.worth) or np.nan


def smooth_with_gaussian_kernel(counts: Ints, reference: Floats) -> Floats:
    """Return the simpler baseline: Gaussian kernel smoothing that ignores how common the neighbouring labels are.

    The bandwidth and the shrinkage minimise the log-loss on `reference`. All arrays have shape (n_items, n_labels).
    """
    indices = np.arange(counts.shape[1])

    def smooth_counts(log_parameters: Floats) -> Floats:
        kernel = normalize_rows(np.exp(-(((indices[:, None] - indices) / np.exp(log_parameters[0])) ** 2)))
        return normalize_rows(counts @ kernel + np.exp(log_parameters[1]) * compute_label_shares(counts))

    return smooth_counts(
        minimize(
            lambda log_parameters: compute_cross_entropy(reference, smooth_counts(log_parameters)).mean(), [0, 0]
        ).x
    )


def compute_baseline_losses(corpus: Corpus, vote_counts: Sequence[int]) -> Floats:
    """Return each baseline's log-loss on the votes that were not drawn, shape (2, len(vote_counts))."""
    rng = np.random.default_rng(0)
    reference_counts = corpus.count_reference_votes()

    def compute_losses(counts: Ints) -> list[float]:
        reference = normalize_rows((reference_counts - counts).astype(float))
        baselines = smooth_ordinal_with_oracle(counts, reference), smooth_with_gaussian_kernel(counts, reference)
        return [float(compute_cross_entropy(reference, baseline).mean()) for baseline in baselines]

    draw_losses = [
        [compute_losses(draw_vote_subsample(reference_counts, vote_count, rng)) for vote_count in vote_counts]
        for _ in range(BASELINE_DRAW_COUNT)
    ]
    return np.transpose(np.mean(draw_losses, axis=0))


def estimate_probability_coverage(mjds: Floats, intervals: Floats, reference_counts: Ints) -> float:
    """Return how often a reference count lies in the central 90% of its beta-binomial predictive distribution.

    Each probability is modelled as a beta distribution with the MJD as its mean and the interval's width. A count on
    the boundary is covered fractionally, so that calibrated intervals score 90% for any crowd size. `mjds` and
    `reference_counts` have shape (n_items, n_labels), and `intervals` (n_items, n_labels, 2).
    """
    is_tested = mjds >= _MIN_TESTED_PROBABILITY
    probability = mjds[is_tested]
    width = np.diff(intervals[is_tested])[:, 0]
    observed = reference_counts[is_tested]
    crowd_size = np.broadcast_to(reference_counts.sum(1, keepdims=True), reference_counts.shape)[is_tested]
    low, high = beta.interval(0.9, _CONCENTRATIONS * probability, _CONCENTRATIONS * (1 - probability))
    concentration = _CONCENTRATIONS[::-1, 0][(high - low >= np.minimum(width, (high - low).max(0)))[::-1].argmax(0)]
    cdf_below, cdf_at = betabinom.cdf(
        [observed - 1, observed], crowd_size, concentration * probability, concentration * (1 - probability)
    )
    return float(
        np.mean((np.clip(cdf_at, 0.05, 0.95) - np.clip(cdf_below, 0.05, 0.95)) / np.maximum(cdf_at - cdf_below, 1e-12))
    )


def estimate_mean_coverage(mjds: Floats, intervals: Floats, reference_counts: Ints) -> float:
    """Return how often a crowd's mean rating lies in the interval, widened by that crowd's sampling error.

    `mjds` and `reference_counts` have shape (n_items, n_labels), and `intervals` (n_items, 2).
    """
    scale = np.arange(1, reference_counts.shape[1] + 1)
    crowd_size = reference_counts.sum(1)
    mean = mjds @ scale
    (low, high) = intervals.T
    rating_variance = np.maximum(mjds @ scale**2 - mean**2 - ((high - low) / 2 / _Z_90) ** 2, 0)
    error = reference_counts @ scale / crowd_size - mean
    return float(
        np.mean(error**2 <= np.where(error > 0, high - mean, mean - low) ** 2 + _Z_90**2 * rating_variance / crowd_size)
    )


def compare_with_baselines(
    bench: BenchmarkContext,
    name: str,
    corpus: Corpus,
    runs: Sequence[tuple[int, str]],
    baseline_vote_counts: Sequence[int],
) -> None:
    """Print the log-loss, equivalent votes and interval coverage of each of `runs`.

    Each run is a project's votes per item and a key of `_MODEL_SETTINGS`. The baselines are scored at each of
    `baseline_vote_counts`.
    """
    baseline_losses = compute_baseline_losses(corpus, baseline_vote_counts)
    print_row(f"{name}, {len(corpus.records)} items: the rival's votes", *baseline_vote_counts)
    print_row("smoothed along the scale", *baseline_losses[0])
    print_row("smoothed evenly", *baseline_losses[1])
    print_row("votes", "LLMs", "log-loss", "worth", "against evenly", "in status", "shares held", "means held")
    for votes_per_item, models in runs:
        results = []
        for seed in range(bench.draw_count):
            rows, reported = estimate_ratings(
                bench, drawn_corpus := split_votes(corpus, votes_per_item, seed), _MODEL_SETTINGS[models]
            )
            mjds, intervals = (
                np.array([[r[key][x] for x in corpus.labels] for r in rows]) for key in ("mjd", "mjd_interval")
            )
            loss = compute_cross_entropy(drawn_corpus.compute_reference(), mjds).mean()
            reference_counts = drawn_corpus.count_reference_votes()
            equivalent_votes = [
                np.interp(-loss, -losses, baseline_vote_counts, left=np.nan, right=np.inf) for losses in baseline_losses
            ]
            mean_coverage = estimate_mean_coverage(
                mjds, np.array([row["mean_interval"] for row in rows]), reference_counts
            )
            results.append(
                [
                    loss,
                    *equivalent_votes,
                    reported,
                    estimate_probability_coverage(mjds, intervals, reference_counts),
                    mean_coverage,
                ]
            )
        print_row(
            votes_per_item, models, *(f"{np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for x in np.transpose(results))
        )


def run_vader(bench: BenchmarkContext, name: str) -> None:
    compare_with_baselines(
        bench, name, read_vader_ratings(bench.data_directory, name), [(3, "off"), (3, "judge")], range(2, 13)
    )


def run_popquorn(bench: BenchmarkContext) -> None:
    compare_with_baselines(
        bench, "POPQUORN", read_popquorn_ratings(bench.data_directory), [(3, "off"), (5, "off")], [3, 4, 5]
    )


if __name__ == "__main__":
    reviews, editorials = (partial(run_vader, name=name) for name in ("amazonReview", "nytEditorial"))
    main(__doc__, {"reviews": reviews, "editorials": editorials, "comments": run_popquorn})
