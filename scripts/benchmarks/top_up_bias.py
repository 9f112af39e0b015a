"""Whether figures stay unbiased if items get votes according to their earlier votes.

The product's `AllocationPolicy` runs at a mean of 3 votes. A Dirichlet posterior ranks the top-ups in place of the
fitted model, which has no effect on the first votes. Each vote is drawn without replacement from its item's recorded
crowd, as a new annotator's.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from hjd_al.allocation.policy import VoteGains
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.scores import ScoreTransform
from hjd_al.evidence.score_test import has_informative_explanations
from hjd_al.schemas import IntervalEstimate
from hjd_al.stats.agreement import compute_krippendorff_alpha
from hjd_al.stats.metrics import compute_kl_divergence, estimate_mean
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.array_campaign import Allocation, allocate_adaptively, allocate_uniformly
from scripts.benchmarks.crowds import CROWDS, read_stated_scores
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import create_experiment, select_evidence_rows

ITEM_COUNT = 250
MEAN_VOTES = 3
MAX_VOTES = 8
INTERVAL_DRAW_FACTOR = 15  # the parts that fit no heads take this many times --draws
_CONCENTRATION = 4.0
_POOL_SIZE = 10**6


def draw_adaptive_votes(
    crowd_counts: Ints, prior_means: Floats, min_votes: int, rng: np.random.Generator
) -> tuple[EncodedVotes, Ints]:
    """Return the votes of one campaign, and the counts of the votes that it could never reach.

    Both arrays have shape (n_items, n_labels). With `min_votes` of `MEAN_VOTES`, there are no top-ups.
    """
    item_count, label_count = crowd_counts.shape
    shuffled = [rng.permutation(np.arange(label_count).repeat(counts)) for counts in crowd_counts]
    queues = np.array([labels[:MAX_VOTES] for labels in shuffled])
    cumulative_counts = np.eye(label_count)[queues].cumsum(1)

    def compute_gains(allocation: Allocation, _has_new_items: bool) -> VoteGains:
        vote_counts = allocation.vote_counts
        items = np.arange(len(vote_counts))
        means = normalize_rows(cumulative_counts[items, vote_counts - 1] + _CONCENTRATION * prior_means[items])
        impurities = 1 - np.square(means).sum(1)
        return VoteGains(impurities / (vote_counts + _CONCENTRATION + 1) ** 2, impurities, vote_counts)

    capacities = np.full(item_count, MAX_VOTES)
    if min_votes == MEAN_VOTES:
        allocation = allocate_uniformly(capacities, MEAN_VOTES)
    else:
        allocation = allocate_adaptively(capacities, MEAN_VOTES, min_votes, int(rng.integers(2**31)), compute_gains)
    annotator_keys = np.arange(queues.size).reshape(queues.shape)
    votes, _ = allocation.encode_votes(list(np.stack([annotator_keys, queues], axis=-1)), label_count)
    return votes, np.array([np.bincount(labels[MAX_VOTES:], minlength=label_count) for labels in shuffled])


def read_crowd(bench: BenchmarkContext, name: str) -> tuple[Ints, Floats]:
    """Return the crowd's vote counts, and the model-labelled stated scores as the allocation's prior."""
    corpus = CROWDS[name](bench.data_directory)
    scores = read_stated_scores(bench.data_directory, name)
    return corpus.count_reference_votes(), normalize_rows(np.array([scores[r.id] for r in corpus.records]) + 1e-3)


def compute_intervals(evidence: Evidence, predictions: Floats) -> list[IntervalEstimate]:
    """Return alpha, followed by each label's share. `predictions` are centered on the pool's mean."""
    votes = evidence.votes
    item_count, label_count = predictions.shape
    sample = PoolSample(_POOL_SIZE, np.ones(item_count), np.ones(item_count), predictions, np.zeros(label_count))
    arrays = VoteArrays(votes.item_indices, votes.annotator_indices, np.eye(label_count)[votes.label_indices])
    alpha = compute_krippendorff_alpha(evidence.counts)
    assert alpha
    return [alpha, *estimate_pool_shares(arrays, sample)[0]]


def measure_coverage(bench: BenchmarkContext) -> None:
    """Items are drawn with replacement, so the whole crowd on all items gives the true values."""
    print_row("Crowd", "min_votes", "Votes", "alpha: covered, bias, width", "shares: covered, largest bias, width")
    for name, min_votes in product(("dices", "chen", "vader", "commonsense"), (1, 2)):
        crowd_counts, prior_means = read_crowd(bench, name)
        shares = normalize_rows(crowd_counts)
        agreements = (shares * (crowd_counts - 1)).sum(1) / (crowd_counts.sum(1) - 1)
        true_alpha = 1 - (1 - agreements.mean()) / (1 - np.square(shares.mean(0)).sum())
        truth = np.array([true_alpha, *shares.mean(0)])
        results: dict[str, list[Any]] = {"all": [], "first": []}
        for seed in range(INTERVAL_DRAW_FACTOR * bench.draw_count):
            rng = np.random.default_rng(seed)
            rows = rng.integers(len(shares), size=ITEM_COUNT)
            votes, _ = draw_adaptive_votes(crowd_counts[rows], prior_means[rows], min_votes, rng)
            evidence = Evidence(votes, np.arange(ITEM_COUNT), np.ones(ITEM_COUNT, bool))
            for key, used in (("all", evidence), ("first", evidence.drop_top_up_votes())):
                intervals = compute_intervals(used, prior_means[rows] - prior_means.mean(0))
                results[key].append([(interval.value, interval.low, interval.high) for interval in intervals])
        for key, draws in results.items():
            values, lows, highs = np.moveaxis(np.array(draws), -1, 0)
            coverage = ((lows <= truth) & (truth <= highs)).mean(0)
            biases = values.mean(0) - truth
            widths = (highs - lows).mean(0)
            print_row(
                name,
                min_votes,
                key,
                f"{coverage[0]:.1%}, {biases[0]:+.3f}, {widths[0]:.3f}",
                f"{coverage[1:].min():.1%} to {coverage[1:].max():.1%}, {abs(biases[1:]).max():.3f}, {widths[1]:.3f}",
            )


def compare_head_targets(bench: BenchmarkContext) -> None:
    """Compare heads on all votes, as in the product, with heads on first votes. Items start with 1 vote."""
    fit_heads: Callable[..., ScoreTransform] = ScoreTransform.fit_heads

    def fit_heads_to_first_votes(self: ScoreTransform, evidence: Evidence, votes: Floats, *rest: Any) -> ScoreTransform:
        return fit_heads(self, evidence, votes * ~evidence.votes.is_top_up[:, None], *rest)

    def score_mjds(evidence: Evidence, reference: Floats) -> tuple[float, float]:
        mjds = estimate_calibrated(evidence, None).mjds
        top_cells = np.arange(len(mjds)), mjds.argmax(1)
        return float(compute_kl_divergence(reference, mjds).mean()), float((mjds - reference)[top_cells].mean())

    def format_mean(values: Floats) -> str:
        mean = estimate_mean(values)
        return f"{mean.value:+.1%} ± {mean.high - mean.value:.1%}"

    print_row("Crowd", "KL change with first votes", "Bias of the likeliest label: all votes, first, no top-ups")
    for name in ("dices", "chen", "vader"):
        experiment = create_experiment(bench, CROWDS[name](bench.data_directory), use_judge=True)
        crowd_counts = experiment.corpus.count_reference_votes()
        # The likelihood is valid only if the allocation uses nothing that the estimator lacks, such as stated scores.
        prior_means = np.broadcast_to(normalize_rows(crowd_counts.sum(0)), crowd_counts.shape)
        results = []
        for seed in range(bench.draw_count):
            rows = np.random.default_rng(seed).permutation(len(crowd_counts))[:ITEM_COUNT]
            (adaptive, remaining), (uniform, _) = (
                draw_adaptive_votes(crowd_counts[rows], prior_means[rows], min_votes, np.random.default_rng(seed))
                for min_votes in (1, MEAN_VOTES)
            )
            evidence = replace(select_evidence_rows(experiment.evidence, rows), votes=adaptive)
            reference = normalize_rows(remaining)
            with patch.object(ScoreTransform, "fit_heads", fit_heads_to_first_votes):
                first = score_mjds(evidence, reference)
            results.append(
                [score_mjds(evidence, reference), first, score_mjds(replace(evidence, votes=uniform), reference)]
            )
        kls, biases = np.transpose(results)
        print_row(name, format_mean((kls[1] - kls[0]) / kls[0].mean()), ", ".join(map(format_mean, biases)))


def measure_score_test(bench: BenchmarkContext) -> None:
    """Count false positives of the test of explanations, if each only repeats its vote's label with noise."""
    crowd_counts, prior_means = read_crowd(bench, "chen")
    draw_count = 5 * bench.draw_count
    positive_count = 0
    for seed in range(draw_count):
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(crowd_counts))[: ITEM_COUNT // 2]
        votes, _ = draw_adaptive_votes(crowd_counts[rows], prior_means[rows], 1, rng)
        shifts = np.eye(crowd_counts.shape[1])[votes.label_indices] + rng.normal(size=votes.is_offered.shape)
        evidence = Evidence(replace(votes, explanation_shifts=shifts), rows, np.ones(len(rows), bool))
        positive_count += has_informative_explanations([evidence])
    print_row(f"{positive_count} of {draw_count}")


if __name__ == "__main__":
    main(__doc__, {"coverage": measure_coverage, "heads": compare_head_targets, "score-test": measure_score_test})
