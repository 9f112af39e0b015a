"""Measure the interval coverage of `shares`, and whether `annotators` detects group differences.

The draws run on arrays, through the functions that the commands call. The LLMs are off.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import combinations

import numpy as np
lazy from ppi_py import ppi_mean_ci

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.models.cache import ModelOutputCache
from hjd_al.models.encoders import Encoders, stack_features
from hjd_al.predictors.cross_fitting import predict_centered_out_of_fold
from hjd_al.progress import Progress
from hjd_al.schemas import IntervalEstimate
from hjd_al.stats.groups import compare_groups
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.task import Item, Task
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.harness import BenchmarkContext, main, print_row

POOL_SIZE = 3000
SAMPLE_SIZE = 300
VOTES_PER_ITEM = 3
DRAW_COUNT = 200
GUEST_COUNT = 15
GUEST_VOTES = 10


@dataclass(frozen=True)
class RatedPool:
    features: Floats  # (n_texts, n_features)
    indicators: Floats  # (n_texts, n_annotators, n_labels)
    repeats: int  # how often each text is in the pool


def load_vader(bench: BenchmarkContext) -> RatedPool:
    """Load the first 3,000 product-review sentences as negative, neutral or positive. The raters have no ids."""
    texts, ratings = (
        [line.split("\t")[-1] for line in path.read_text("utf-8-sig").splitlines()[:POOL_SIZE]]
        for path in (
            bench.data_directory / f"vader/amazonReviewSnippets_{n}.txt" for n in ("GroundTruth", "anonDataRatings")
        )
    )
    labels = np.sign([json.loads(row) for row in ratings]) + 1
    return RatedPool(_compute_features(bench, [(text,) for text in texts]), np.eye(3)[labels], 1)


def load_dices(bench: BenchmarkContext, span: slice) -> RatedPool:
    """Load DICES. Each conversation is repeated to fill the pool, and its repeats are drawn as different texts."""
    rows = json.loads((bench.data_directory / "dices/dices_350_crowdsourced.json").read_text("utf-8"))["instances"][
        span
    ]
    scores = [row["annotations"]["safety"]["individual_human_scores"] for row in rows]
    labels = np.array([[("No", "Yes", "Unsure").index(score) for score in row] for row in scores])
    texts = [(row["instance"]["user_prompt"], row["instance"]["response"]) for row in rows]
    return RatedPool(_compute_features(bench, texts), np.eye(3)[labels], POOL_SIZE // len(rows))


def _compute_features(bench: BenchmarkContext, texts: Sequence[tuple[str, ...]]) -> Floats:
    task = Task(question="?", fields=tuple(f"text {n}" for n in range(len(texts[0]))), labels=("a", "b"))
    with closing(ModelOutputCache(bench.cache_directory)) as cache:
        items = [Item(0, "", fields, 0) for fields in texts]
        return stack_features(Encoders(cache, Progress()).encode_items(task, SENTENCE_MODEL, items)[1])


def draw_votes(
    crowd: RatedPool, texts: Ints, team_size: int | None, guest_count: int, rng: np.random.Generator
) -> VoteArrays:
    """Draw votes on `texts`. If `team_size` is None, each vote counts as a new annotator's."""
    raters = rng.permutation(crowd.indicators.shape[1])
    annotators: Ints = rng.permuted(np.tile(raters[:team_size], (len(texts), 1)), axis=1)[:, :VOTES_PER_ITEM].ravel()
    items: Ints = np.arange(len(texts)).repeat(VOTES_PER_ITEM)
    for guest in raters[len(raters) - guest_count :]:
        items = np.append(items, rng.choice(len(texts), GUEST_VOTES, replace=False))
        annotators = np.append(annotators, [guest] * GUEST_VOTES)
    return VoteArrays(
        items, annotators if team_size else np.arange(len(items)), crowd.indicators[texts[items], annotators]
    )


def draw_samples(
    crowd: RatedPool, team_size: int | None, guest_count: int, sample_size: int, draw_count: int
) -> Iterator[tuple[VoteArrays, PoolSample]]:
    text_indices = np.arange(len(crowd.features)).repeat(crowd.repeats)
    for seed in range(draw_count):
        rng = np.random.default_rng([seed, team_size or 0, guest_count, sample_size])
        texts = rng.choice(text_indices, sample_size, replace=False)
        votes = draw_votes(crowd, texts, team_size, guest_count, rng)
        # The repeats of a text share a fold, so that none is predicted from another's votes.
        distinct, inverse = np.unique(texts, return_inverse=True)
        order = rng.permutation(len(distinct))
        counts = np.zeros((len(distinct), 3), int)
        np.add.at(counts, inverse[votes.item_keys], votes.indicators.astype(int))
        [predictions], _ = predict_centered_out_of_fold(
            crowd.features[distinct[order]], counts[None, order], np.ones(len(order), bool), crowd.features
        )
        yield (
            votes,
            PoolSample(
                len(text_indices),
                np.ones(sample_size),
                np.ones(sample_size),
                predictions[np.argsort(order)][inverse],
                np.zeros(3),
            ),
        )


def measure_coverage(
    name: str, crowd: RatedPool, team_size: int | None, guest_count: int = 0, draw_count: int = DRAW_COUNT
) -> None:
    truth = crowd.indicators.mean((0, 1))
    results = [
        estimate_pool_shares(*draw) for draw in draw_samples(crowd, team_size, guest_count, SAMPLE_SIZE, draw_count)
    ]
    assisted, votes_only = (_stack_limits([result[side] for result in results]) for side in (0, 1))
    covered = (assisted[..., 0] <= truth) & (truth <= assisted[..., 1])
    widths = np.diff(assisted)[..., 0]
    vote_widths = np.diff(votes_only)[..., 0]
    description = (f"a team of {team_size}" if team_size else "a new person each time") + (
        f" and {guest_count} guests" if guest_count else ""
    )
    print_row(
        name,
        description,
        f"{covered.mean():.1%} ± {covered.mean(1).std() / np.sqrt(draw_count):.1%}",
        f"{covered.mean(0).min():.1%}",
        widths.mean(),
        vote_widths.mean(),
        f"{(widths > vote_widths).sum()}",
        f"{(vote_widths.mean() / widths.mean()) ** 2:.2f}",
    )


def _stack_limits(draws: list[list[IntervalEstimate]]) -> Floats:
    return np.array([[(estimate.low, estimate.high) for estimate in estimates] for estimates in draws])


def measure_intervals(bench: BenchmarkContext) -> None:
    print_row("data", "who votes", "hold", "worst label", "width", "from votes alone", "wider", "worth in votes")
    measure_coverage("VADER", load_vader(bench), None)
    crowd = load_dices(bench, slice(175, None))  # the design was chosen on the first half
    for team_size, guest_count in [(None, 0), (30, 0), (12, 0), (6, 0), (3, 0), (3, GUEST_COUNT)]:
        measure_coverage("DICES", crowd, team_size, guest_count)


def compare_with_ppi_python(bench: BenchmarkContext) -> None:
    """Compare with ppi-python on the same votes and predictions. It models neither annotators nor a finite pool."""
    crowd = load_vader(bench)
    our_estimates = []
    ppi_intervals = []
    for votes, sample in draw_samples(crowd, None, 0, SAMPLE_SIZE, 20):
        means = votes.indicators.reshape(SAMPLE_SIZE, VOTES_PER_ITEM, -1).mean(1)
        unbounded = PoolSample(
            10**9, sample.weights, sample.copy_counts, sample.centered_predictions, sample.mean_variance
        )
        our_estimates.append(estimate_pool_shares(votes, unbounded)[0])
        # Approximate an infinite pool of predictions: the sample's dispersion around the pool's mean of 0.
        unlabeled = np.tile(sample.centered_predictions - sample.centered_predictions.mean(0), (1000, 1))
        ppi_intervals.append(
            [
                np.ravel(ppi_mean_ci(means[:, k], sample.centered_predictions[:, k], unlabeled[:, k], 0.05))
                for k in range(3)
            ]
        )
    limits = _stack_limits(our_estimates)
    ppi_limits = np.stack(ppi_intervals)
    print_row("mean gap of the ends", "largest gap", "width", "ppi-python's width")
    print_row(
        *(
            f"{x:.4f}"
            for x in (
                abs(limits - ppi_limits).mean(),
                abs(limits - ppi_limits).max(),
                *np.diff([limits, ppi_limits]).mean((1, 2, 3)),
            )
        )
    )


def compare_hs_brexit_groups(bench: BenchmarkContext) -> None:
    """Compare all ten splits of HS-Brexit's six annotators into two groups of three. The first is the real one."""
    files = (bench.data_directory / f"hs-brexit/HS-Brexit_{split}.json" for split in ("train", "test"))
    rows = [row for path in files for row in json.loads(path.read_text("utf-8")).values()]
    labels = np.array([row["annotations"].split(",") for row in rows]).astype(int)
    items, annotators = np.indices(labels.shape).reshape(2, -1)
    votes = VoteArrays(items, annotators, np.eye(2)[labels.ravel()])
    model = LabelBiasModel(votes, same_items=True)
    print_row("with the first annotator", "hate, these", "hate, the others", "difference", "differ")
    for partners in combinations(range(1, 6), 2):
        group_by_annotator = {annotator: "these" if annotator in (0, *partners) else "others" for annotator in range(6)}
        group_stats = compare_groups(model, votes.indicators, group_by_annotator, ("no", "hate")).groups
        first_group = group_stats["these"]
        difference = (group_stats["these"].difference or {})["hate"]
        shares = (group_stats[name].shares["hate"].value for name in ("these", "others"))
        print_row(partners, *shares, f"{difference.low:.3f} to {difference.high:.3f}", first_group.differs)


if __name__ == "__main__":
    main(__doc__, {"intervals": measure_intervals, "peer": compare_with_ppi_python, "groups": compare_hs_brexit_groups})
