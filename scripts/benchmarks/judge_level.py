"""The gain and the harm of estimator.use_judge_level on real teams, and how often `status` reports a discrepancy.

Each team is fitted once and scored with and without the level, against the votes of everyone outside it. Every third
item is development data and is not scored. A shift adds a constant to one label's logit, so it leaves the fit unchanged
and moves only the level. Crowds without stated scores get simulated ones: the reference votes with noise, at the level
of all annotators.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.hierarchical_model import HierarchicalModel, fit_hierarchical_model
from hjd_al.estimation.level_sources import add_level_sources
from hjd_al.estimation.level_summary import LEVEL_SIGNIFICANCE
from hjd_al.estimation.population import fit_logit_shift
from hjd_al.estimation.posterior_summary import PosteriorPredictive, summarize_posterior
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.questions import get_question
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.task import Task
from hjd_al.util.arrays import Floats, Ints, Mask
from scripts.benchmarks import crowds
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, main, print_row
from scripts.benchmarks.worth import create_experiment, select_evidence_rows

VOTES_PER_ITEM = 3  # or as many as the team cast, if that is fewer
SHIFTS = (0.1, 0.3)
FIRST_SEED = 100_000  # lower seeds were used for development
# In POPQUORN and commonsense a person saw few of the sampled items, so only a larger team covers enough of them.
TEAM_SIZES = {"dices": (3, 12), "convabuse": (3,), "hs-brexit": (3,), "popquorn": (12,), "commonsense": (20,)}
_ADDED = "added"
_GOOD_SCORES = "good scores"
_MIN_REFERENCE_VOTES = 20  # per item; the noise of fewer would dominate the coverage
_MAX_SHARE = 0.99
_MIN_PROBABILITY = 1e-4


class TeamResult(NamedTuple):
    kl_off: float
    kl_on: float
    coverage_off: float  # NaN if it was not measured
    coverage_on: float
    is_used: bool
    differs: bool
    team_error: float  # the largest difference between the team's and the reference's overall label shares


@dataclass(frozen=True)
class Crowd:
    corpus: Corpus
    evidence: Evidence  # the models' outputs for the records of `corpus`
    votes: Ints  # shape (n_votes, 3): item index, annotator index and label index
    is_scored: Mask

    @classmethod
    def from_corpus(cls, corpus: Corpus, evidence: Evidence, scored_corpus: Corpus) -> Self:
        rows = [(row, vote) for row, record in enumerate(corpus.records) for vote in record.reference_votes]
        items, labels = np.transpose([(row, corpus.labels.index(vote.label)) for row, vote in rows])
        annotators = np.unique([vote.annotator for _, vote in rows], return_inverse=True)[1]
        is_scored = np.isin([record.id for record in corpus.records], [record.id for record in scored_corpus.records])
        return cls(corpus, evidence, np.column_stack([items, annotators, labels]), is_scored)


@dataclass(frozen=True)
class Team:
    """A random team's votes. Only the items of `rows`, on which it voted, are in its project."""

    crowd: Crowd
    rows: Ints
    votes: EncodedVotes
    reference_counts: Floats

    @classmethod
    def draw(cls, crowd: Crowd, size: int, rng: np.random.Generator) -> Self:
        is_member = np.isin(crowd.votes[:, 1], rng.permutation(crowd.votes[:, 1].max() + 1)[:size])
        reference_counts = np.zeros((len(crowd.is_scored), len(crowd.corpus.labels)))
        np.add.at(reference_counts, tuple(crowd.votes[~is_member][:, [0, 2]].T), 1)
        votes = rng.permutation(crowd.votes[is_member])
        votes = votes[np.argsort(votes[:, 0], kind="stable")]
        ranks = np.arange(len(votes)) - np.searchsorted(votes[:, 0], votes[:, 0])
        items, annotators, labels = votes[ranks < VOTES_PER_ITEM].T
        rows, items = np.unique(items, return_inverse=True)
        is_offered = np.ones((len(items), len(crowd.corpus.labels)), bool)
        annotators = np.unique(annotators, return_inverse=True)[1]
        return cls(
            crowd, rows, EncodedVotes.from_indices(items, labels, annotators, is_offered), reference_counts[rows]
        )

    def simulate_scores(self, rng: np.random.Generator) -> Floats:
        level = normalize_rows(self.crowd.corpus.compute_reference()[self.rows].mean(0) + 1e-3)
        scores = np.log(self.reference_counts + 1.5 * level) + rng.normal(0, 0.5, self.reference_counts.shape)
        return np.asarray(scores + fit_logit_shift(lambda shift: softmax(scores + shift, axis=1).mean(0), level))

    def score_variants(self, added_scores: Mapping[str, Floats | None]) -> dict[str, TeamResult]:
        """Score each variant of the added scores, which may differ from each other only by a shift."""
        evidence = replace(select_evidence_rows(self.crowd.evidence, self.rows), votes=self.votes)
        model = fit_hierarchical_model(self._add_scores(evidence, next(iter(added_scores.values()))))
        fit = model.adjust_for_population(model.fit)
        rows = np.flatnonzero(self.crowd.is_scored[self.rows] & self.reference_counts.any(1))
        posterior = fit.compute_posterior(model.design, rows)
        reference = normalize_rows(self.reference_counts[rows])
        has_large_reference = np.median(self.reference_counts.sum(1)) >= _MIN_REFERENCE_VOTES
        team_error = float(np.abs(normalize_rows(1.0 * evidence.counts[rows]).mean(0) - reference.mean(0)).max())

        def measure_kl(sample: AnnotatorSample) -> float:
            return float(compute_kl_divergence(reference, sample.population.compute_mean(posterior)).mean())

        def measure_coverage(sample: AnnotatorSample, name: str) -> float:
            if name != _GOOD_SCORES or not has_large_reference:
                return np.nan
            predictive = PosteriorPredictive.from_fit(model.design, fit, sample.population)
            low, high = np.moveaxis(summarize_posterior(predictive).intervals[rows], -1, 0)
            return float(((low <= reference) & (reference <= high)).mean())

        off = AnnotatorSample(model)
        kl_off = measure_kl(off)
        results = {}
        for name, scores in added_scores.items():
            on = AnnotatorSample(_replace_evidence(model, self._add_scores(evidence, scores))).with_judge_level()
            differs = bool(on.level and on.level.p_value < LEVEL_SIGNIFICANCE)
            coverages = measure_coverage(off, name), measure_coverage(on, name)
            results[name] = TeamResult(kl_off, measure_kl(on), *coverages, bool(on.level), differs, team_error)
        return results

    def _add_scores(self, evidence: Evidence, scores: Floats | None) -> Evidence:
        if scores is not None:
            evidence = replace(evidence, scores=evidence.scores | {_ADDED: scores})
        question = get_question(Task(labels=self.crowd.corpus.labels, fields=("text",), question="?"))
        return add_level_sources(question, [evidence], [])[0]


def shift_scores(scores: Floats, label_index: int, amount: float) -> Floats | None:
    """Return `scores` with one label's mean probability raised by `amount`, or None if that is out of range."""
    direction = np.eye(scores.shape[1])[label_index]

    def compute_share(logit: float) -> float:
        return float(softmax(scores + logit * direction, axis=1)[:, label_index].mean())

    if (target := compute_share(0) + amount) > _MAX_SHARE:
        return None
    return np.asarray(scores + brentq(lambda logit: compute_share(logit) - target, 0, 30) * direction)


def score_team(crowd: Crowd, stated_scores: Floats | None, size: int, seed: int) -> dict[str, TeamResult]:
    """Return one team's result under each condition. Each of the two most common labels is shifted in turn."""
    rng = np.random.default_rng([seed, size])
    team = Team.draw(crowd, size, rng)
    good_scores = team.simulate_scores(rng) if stated_scores is None else stated_scores[team.rows]
    common_labels = np.argsort(-np.bincount(crowd.votes[:, 2]))[:2]
    variants = {
        f"{crowd.corpus.labels[label]} +{amount}": shifted
        for amount in SHIFTS
        for label in common_labels
        if (shifted := shift_scores(good_scores, int(label), amount)) is not None
    }
    # Shuffling alone would keep the right level, so the shuffled scores also have the last shift.
    shuffled_scores = rng.permutation(list(variants.values())[-1])
    return (
        team.score_variants({_GOOD_SCORES: good_scores} | variants)
        | team.score_variants({"shuffled scores": shuffled_scores})
        | (team.score_variants({"the default judge": None}) if crowd.evidence.scores else {})
    )


def print_results(title: str, teams: Iterable[Mapping[str, TeamResult]]) -> None:
    """Print means over the teams with standard errors. That of the change is paired, by the delta method."""
    results_by_condition = defaultdict(list)
    for team in teams:
        for condition, result in team.items():
            results_by_condition[condition].append(result)
    print_row(title, "Teams", "KL, off", "KL, on", "Change", "Coverage, off", "Coverage, on", "Used", "Differs")
    for condition, results in results_by_condition.items():
        kl_off, kl_on, coverage_off, coverage_on, is_used, differs, team_errors = np.transpose(results)
        ratio = kl_on.mean() / kl_off.mean()
        is_unusual = team_errors > 0.2
        print_row(
            condition,
            len(results),
            _format_mean(kl_off, ".3f"),
            _format_mean(kl_on, ".3f"),
            _format_mean(ratio - 1 + (kl_on - ratio * kl_off) / kl_off.mean(), ".1%"),
            _format_mean(coverage_off, ".1%"),
            _format_mean(coverage_on, ".1%"),
            f"{is_used.sum():.0f}",
            f"{differs.sum():.0f} ({differs[is_unusual].sum():.0f} of {is_unusual.sum()} teams that are 0.2 off)",
        )


def read_stated_logits(bench: BenchmarkContext, name: str, corpus: Corpus) -> Floats | None:
    if name not in crowds.STATED_SCORE_FILES:
        return None
    stated_scores = crowds.read_stated_scores(bench.data_directory, name)
    return np.asarray(np.log(np.maximum([stated_scores[record.id] for record in corpus.records], _MIN_PROBABILITY)))


def compare_teams(name: str, bench: BenchmarkContext) -> None:
    corpus = crowds.CROWDS[name](bench.data_directory)
    experiment = create_experiment(bench, corpus, use_judge=True)
    crowd = Crowd.from_corpus(experiment.corpus, experiment.evidence, crowds.split_development_items(corpus)[1])
    stated_scores = read_stated_logits(bench, name, crowd.corpus)
    if stated_scores is not None:
        kls = compute_kl_divergence(crowd.corpus.compute_reference(), softmax(stated_scores, axis=1))
        print_row("the stated scores alone", float(kls[crowd.is_scored].mean()))
    for size in TEAM_SIZES[name]:
        print_results(f"a team of {size}", (score_team(crowd, stated_scores, size, s) for s in _list_seeds(bench)))


def load_all_statements(bench: BenchmarkContext) -> Crowd:
    """Load all of commonsense, without models. There, a team of 3 casts one vote on each of 150 statements."""
    corpus = crowds.read_commonsense(bench.data_directory, scored_only=False)
    item_count = len(corpus.records)
    no_votes = EncodedVotes.from_counts(np.zeros((item_count, len(corpus.labels)), int))
    evidence = Evidence(no_votes, np.arange(item_count), np.ones(item_count, bool))
    return Crowd.from_corpus(corpus, evidence, crowds.split_development_items(corpus)[1])


def compare_single_votes(bench: BenchmarkContext) -> None:
    crowd = load_all_statements(bench)
    print_results("a team of 3", (score_team(crowd, None, 3, seed) for seed in _list_seeds(bench)))


def compare_real_llms(bench: BenchmarkContext) -> None:
    """Add the probabilities of each of commonsense's 44 LLMs in turn, for two teams of 3 each."""
    crowd = load_all_statements(bench)
    with (bench.data_directory / "commonsense/model_probabilities.csv").open(encoding="utf-8", newline="") as file:
        rows = {row.pop("statement_id"): list(row.values()) for row in csv.DictReader(file)}
    agreement = np.array([[value or "nan" for value in rows[record.id]] for record in crowd.corpus.records], float)

    def iter_results() -> Iterator[dict[str, TeamResult]]:
        for index, probabilities in enumerate(np.repeat(agreement.T, 2, axis=0)):
            team = Team.draw(crowd, 3, np.random.default_rng(FIRST_SEED + index))
            scores = np.log(np.maximum(np.column_stack([1 - probabilities, probabilities]), _MIN_PROBABILITY))
            yield team.score_variants({"44 LLMs": scores[team.rows]})

    print_results("a team of 3", iter_results())


def _replace_evidence(model: HierarchicalModel, evidence: Evidence) -> HierarchicalModel:
    return replace(model, design=replace(model.design, evidence=evidence))


def _list_seeds(bench: BenchmarkContext) -> Sequence[int]:
    return range(FIRST_SEED, FIRST_SEED + bench.draw_count)


def _format_mean(values: Floats, format_spec: str) -> str:
    if np.isnan(values).any():
        return "-"
    return f"{values.mean():{format_spec}} ± {values.std(ddof=1) / np.sqrt(len(values)):{format_spec}}"


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(compare_teams, name) for name in TEAM_SIZES}
        | {"single-votes": compare_single_votes, "real-llms": compare_real_llms},
    )
