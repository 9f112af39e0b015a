"""Adaptive against uniform vote allocation, in paired trials on recorded crowds.

The campaigns run in-process on arrays, with the product's `AllocationPolicy` and a new fit after every round. Each
trial shuffles each item's voters. Both allocations take votes from the front of that order, and the voters whom neither
can reach score them.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from hjd_al.allocation.policy import VoteGains, meets_target_error
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.estimates import Estimates, compute_mjd_precision
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.hierarchical_model import HierarchicalModel, fit_hierarchical_model
from hjd_al.estimation.posterior_summary import INTERVAL_LEVEL, PosteriorPredictive, summarize_posterior
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.messages import format_percent_estimate
from hjd_al.stats.metrics import compute_kl_divergence, estimate_mean
from hjd_al.stats.posterior import compute_squared_error_reduction, normalize_rows
from hjd_al.util.arrays import Floats, Ints
from scripts.benchmarks.array_campaign import Allocation, allocate_adaptively, allocate_uniformly
from scripts.benchmarks.corpora import Corpus, assign_unique_annotators
from scripts.benchmarks.crowds import CROWDS, read_stated_scores, split_development_items
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import create_experiment, select_evidence_rows

CROWD_NAMES = ("chen", "vader", "commonsense", "dices")
MAX_ITEMS = 250
MAX_VOTES = 10  # the voters after these are the reference, so a smaller crowd has a lower limit
TEAMS = ((12, 3), (6, 3), (3, 2.5))  # (team size, mean votes per item)
FIRST_SEED = 100  # lower seeds were used for development
_ORACLE_VOTES = 20  # per item


@dataclass(frozen=True)
class Crowd:
    """Recorded votes with their items' model outputs. `votes` has an (annotator, label) array of each item."""

    evidence: Evidence
    votes: list[Ints]

    @classmethod
    def from_corpus(cls, corpus: Corpus, evidence: Evidence) -> Crowd:
        """The rows of `evidence` are the records of `corpus`."""
        annotator_indices = dict[str, int]()
        votes = []
        for record in corpus.records:
            labels = [label for label, label_count in record.reference_counts.items() for _ in range(label_count)]
            votes.append(
                np.array(
                    [
                        (
                            annotator_indices.setdefault(v.annotator, len(annotator_indices)),
                            corpus.labels.index(v.label),
                        )
                        for v in record.reference_votes or assign_unique_annotators(record.id, labels)
                    ]
                )
            )
        return cls(evidence, votes)

    @cached_property
    def oracle(self) -> HierarchicalModel:
        """The model whose parameters are as good as known, because it is fitted to many votes on each item."""
        rng = np.random.default_rng(0)
        label_count = self.evidence.votes.is_offered.shape[1]
        counts = [np.bincount(rng.permutation(v[:, 1])[:_ORACLE_VOTES], minlength=label_count) for v in self.votes]
        votes = EncodedVotes.from_counts(np.array(counts))
        return fit_hierarchical_model(replace(self.evidence, votes=votes, annotator_keys=()))


class Trial:
    """A sample of the crowd's items in order of selection, each with its voters in order of arrival."""

    def __init__(self, crowd: Crowd, seed: int, team_size: int | None = None, max_votes: int = MAX_VOTES) -> None:
        rng = np.random.default_rng(seed)
        self.crowd = crowd
        self.seed = seed
        self.rows = rng.permutation(len(crowd.votes))[:MAX_ITEMS]
        self.label_count = crowd.evidence.votes.is_offered.shape[1]
        team = rng.permutation(crowd.votes[0][:, 0])[:team_size] if team_size else None
        self.queues = []
        reference_counts = []
        for row in self.rows:
            votes = rng.permutation(crowd.votes[row])
            if team is None:
                is_reachable = np.arange(len(votes)) < min(max_votes, len(votes) // 2)
            else:
                is_reachable = np.isin(votes[:, 0], team)
            self.queues.append(votes[is_reachable])
            reference_counts.append(np.bincount(votes[~is_reachable, 1], minlength=self.label_count))
        self.reference_counts = np.array(reference_counts)
        self.reference = normalize_rows(self.reference_counts)
        self.capacities = np.array([len(queue) for queue in self.queues])

    def run_uniform(self, mean_votes: float) -> dict[str, float]:
        allocation = allocate_uniformly(self.capacities, mean_votes)
        return self._score_mjds(allocation, self._fit_posterior(allocation).compute_mjds(np.arange(len(self.rows))))

    def run_adaptive(self, mean_votes: float, min_votes: int) -> dict[str, float]:
        def refit_gains(allocation: Allocation, _has_new_items: bool) -> VoteGains:
            evidence = self.build_evidence(allocation)
            model = FittedModel.from_sample(AnnotatorSample(fit_hierarchical_model(evidence)), 0)
            return compute_gains(model, evidence)

        allocation = allocate_adaptively(self.capacities, mean_votes, min_votes, self.seed, refit_gains)
        posterior = self._fit_posterior(allocation)
        mjds, intervals, *_ = summarize_posterior(posterior)
        draws = posterior.draw_mjds(np.arange(len(mjds))).reshape(-1, *mjds.shape)
        return self._score_mjds(allocation, mjds) | {
            "coverage": float(((intervals[..., 0] <= self.reference) & (self.reference <= intervals[..., 1])).mean()),
            "predictive_coverage": measure_predictive_coverage(draws, self.reference_counts),
        }

    def run_until_target(self, target_error: float) -> dict[str, float]:
        """Return the true error at the stop, for the default `round.votes` and `round.min_votes`."""
        history: list[Estimates] = []

        def refit_gains(allocation: Allocation, has_new_items: bool) -> VoteGains | None:
            evidence = self.build_evidence(allocation)
            history.append(estimates := estimate_calibrated(evidence, None))
            precision = compute_mjd_precision(estimates)
            assert precision is not None
            sizes = int(allocation.vote_counts.sum()), len(allocation.vote_counts)
            if meets_target_error(100 * precision.error, target_error, *sizes, has_new_items=has_new_items):
                return None
            return compute_gains(estimates.models[0], evidence)

        allocation = allocate_adaptively(self.capacities, 3, 2, self.seed, refit_gains, has_target_error=True)
        mjds = history[-1].mjds
        errors = np.abs(mjds - self.reference[: len(mjds)])[np.arange(len(mjds)), mjds.argmax(1)]
        return {"error": 100 * float(errors.mean()), "votes": float(allocation.vote_counts.mean()), "items": len(mjds)}

    def run_with_oracle(self, mean_votes: float, min_votes: int | None = None) -> dict[str, float]:
        """Allocate and estimate with the oracle's parameters. Without `min_votes`, the allocation is uniform."""
        oracle = self.crowd.oracle

        def count_votes(allocation: Allocation) -> Ints:
            queues = zip(self.queues, allocation.vote_counts, strict=False)
            return np.array([np.bincount(queue[:n, 1], minlength=self.label_count) for queue, n in queues])

        def compute_mjds(counts: Ints) -> Floats:
            rows = self.rows[: len(counts)]
            return oracle.fit.compute_posterior_from_counts(oracle.design, rows, counts).compute_mean()

        def compute_oracle_gains(allocation: Allocation, _has_new_items: bool) -> VoteGains:
            counts = count_votes(allocation)
            mjds = compute_mjds(counts)
            updates = np.stack([compute_mjds(counts + vote) - mjds for vote in np.eye(self.label_count, dtype=int)], 1)
            return VoteGains(compute_squared_error_reduction(mjds, updates), 1 - np.square(mjds).sum(1), counts.sum(1))

        if min_votes is None:
            allocation = allocate_uniformly(self.capacities, mean_votes)
        else:
            allocation = allocate_adaptively(self.capacities, mean_votes, min_votes, self.seed, compute_oracle_gains)
        return self._score_mjds(allocation, compute_mjds(count_votes(allocation)))

    def build_evidence(self, allocation: Allocation) -> Evidence:
        votes, annotator_keys = allocation.encode_votes(self.queues, self.label_count)
        evidence = select_evidence_rows(self.crowd.evidence, self.rows[: len(allocation.vote_counts)])
        return replace(evidence, votes=votes, annotator_keys=annotator_keys)

    def _fit_posterior(self, allocation: Allocation) -> PosteriorPredictive:
        model = fit_hierarchical_model(self.build_evidence(allocation))
        prior = model.adjust_for_population(model.fit)
        return PosteriorPredictive.from_fit(model.design, prior, AnnotatorSample(model).population)

    def _score_mjds(self, allocation: Allocation, mjds: Floats) -> dict[str, float]:
        kl = compute_kl_divergence(self.reference, mjds).mean()
        return {"votes": float(allocation.vote_counts.mean()), "kl": float(kl)}


def compute_gains(model: FittedModel, evidence: Evidence) -> VoteGains:
    impurities = 1 - np.square(model.compute_item_means(evidence, batch_invariant=False)).sum(1)
    return VoteGains(model.compute_error_reduction(evidence), impurities, evidence.counts.sum(1))


def measure_predictive_coverage(draws: Floats, counts: Ints) -> float:
    """Return the coverage of the posterior predictive intervals of `counts`, shape (n_items, n_labels).

    Unlike the intervals of the shares, they allow for the reference's own sampling error. `draws` of the shares have
    shape (n_draws, n_items, n_labels). Ties are broken at random, as in the randomized probability integral transform.
    """
    rng = np.random.default_rng(0)
    predicted_counts = rng.binomial(counts.sum(1, keepdims=True), np.minimum(draws, 1))
    ranks = (predicted_counts < counts).mean(0) + rng.random(counts.shape) * (predicted_counts == counts).mean(0)
    return float((np.abs(ranks - 0.5) <= INTERVAL_LEVEL / 2).mean())


def load_crowd(bench: BenchmarkContext, name: str, *, use_stated_scores: bool, use_judge: bool = True) -> Crowd:
    _, corpus = split_development_items(CROWDS[name](bench.data_directory))
    experiment = create_experiment(bench, corpus, use_judge=use_judge)
    evidence = experiment.evidence
    if use_stated_scores:
        scores_by_id = read_stated_scores(bench.data_directory, name)
        scores = np.log(np.maximum([scores_by_id[record.id] for record in experiment.corpus.records], 1e-4))
        evidence = replace(evidence, scores=evidence.scores | {"stated": scores})
    return Crowd.from_corpus(experiment.corpus, evidence)


def run_cell(
    bench: BenchmarkContext, name: str, create_trial: Callable[[int], Trial], run: Callable[[Trial], dict[str, float]]
) -> dict[str, Floats]:
    """Return each score by trial. Finished trials are cached under `name`."""
    path = bench.output_directory / "allocation" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    results: list[dict[str, Any]] = json.loads(path.read_text()) if path.exists() else []
    for index in range(len(results), bench.draw_count):
        results.append(run(create_trial(FIRST_SEED + index)))
        path.write_text(json.dumps(results))
    return {key: np.array([result[key] for result in results[: bench.draw_count]]) for key in results[0]}


def format_comparison(adaptive: dict[str, Floats], uniform: dict[str, Floats], richer: dict[str, Floats]) -> list[str]:
    """Return the paired change in KL and the votes saved, which assumes that uniform KL is linear in 1 / votes."""
    reduction = estimate_mean(uniform["kl"] - richer["kl"])
    slope = reduction.value / (1 / uniform["votes"].mean() - 1 / richer["votes"].mean())
    differences = adaptive["kl"] - uniform["kl"]
    savings = 1 - adaptive["votes"] * (1 / uniform["votes"] + differences / slope)
    return [
        f"KL {uniform['kl'].mean():.4f}",
        format_percent_estimate(estimate_mean(differences / uniform["kl"].mean()), "+.1"),
        f"saved {format_percent_estimate(estimate_mean(savings), '+.1')}"
        if reduction.low > 0
        else "more uniform votes do not lower the KL",
    ]


def format_coverage(scores: dict[str, Floats]) -> str:
    shares, counts = scores["coverage"], scores["predictive_coverage"]
    return f"{shares.mean():.1%} ± {shares.std(ddof=1):.1%}, predictive {counts.mean():.1%} ± {counts.std(ddof=1):.1%}"


def compare_allocations(
    bench: BenchmarkContext, name: str, create_trial: Callable[[int], Trial], mean_votes: float
) -> None:
    uniform, richer = (
        run_cell(bench, f"{name} uniform {votes}", create_trial, partial(Trial.run_uniform, mean_votes=votes))
        for votes in (mean_votes, math.floor(mean_votes + 1))
    )
    for min_votes in (1, 2):
        run = partial(Trial.run_adaptive, mean_votes=mean_votes, min_votes=min_votes)
        adaptive = run_cell(bench, f"{name} adaptive {min_votes}", create_trial, run)
        comparison = format_comparison(adaptive, uniform, richer)
        print_row(name, f"min_votes {min_votes}", *comparison, f"intervals cover {format_coverage(adaptive)}")


def iter_crowds(bench: BenchmarkContext) -> Iterator[tuple[str, Crowd]]:
    for use_stated_scores, name in product((False, True), CROWD_NAMES):
        yield name + " stated" * use_stated_scores, load_crowd(bench, name, use_stated_scores=use_stated_scores)


def compare_on_crowds(bench: BenchmarkContext) -> None:
    for name, crowd in iter_crowds(bench):
        compare_allocations(bench, name, partial(Trial, crowd), 3)


def compare_on_teams(bench: BenchmarkContext) -> None:
    crowd = load_crowd(bench, "dices", use_stated_scores=False)
    for team_size, mean_votes in TEAMS:
        compare_allocations(bench, f"team of {team_size}", partial(Trial, crowd, team_size=team_size), mean_votes)


def compare_with_known_parameters(bench: BenchmarkContext) -> None:
    """Show what the policy would save at `min_votes = 1` if the model did not have to be fitted to the same votes."""
    for name, crowd in iter_crowds(bench):
        cells = (
            run_cell(
                bench,
                f"{name} oracle {mean_votes} {min_votes}",
                partial(Trial, crowd),
                partial(Trial.run_with_oracle, mean_votes=mean_votes, min_votes=min_votes),
            )
            for mean_votes, min_votes in ((3, 1), (3, None), (4, None))
        )
        print_row(name, *format_comparison(*cells))


def measure_target_stops(bench: BenchmarkContext) -> None:
    """Only the two large crowds can give the true error: a reference of 10 voters adds about 13 points of noise."""
    for name, target_error, use_judge in (("chen", 10, True), ("dices", 10, False)):
        crowd = load_crowd(bench, name, use_stated_scores=False, use_judge=use_judge)
        create_trial = partial(Trial, crowd, max_votes=15)
        run = partial(Trial.run_until_target, target_error=target_error)
        scores = run_cell(bench, f"{name} target {target_error}", create_trial, run)
        print_row(
            name,
            f"target {target_error}",
            f"true error {scores['error'].mean():.1f} ± {scores['error'].std(ddof=1):.1f}",
            f"within 15%: {(np.abs(scores['error'] / target_error - 1) <= 0.15).sum()} of {bench.draw_count}",
            f"votes an item {scores['votes'].mean():.1f} ± {scores['votes'].std(ddof=1):.1f}",
        )


if __name__ == "__main__":
    main(
        __doc__,
        {
            "crowds": compare_on_crowds,
            "teams": compare_on_teams,
            "known-parameters": compare_with_known_parameters,
            "target-error": measure_target_stops,
        },
    )
