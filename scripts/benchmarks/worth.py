"""Compare the equivalent votes that `status` reports with those measured on the annotators who were not drawn.

The models run once per corpus. Each draw then replaces the votes and refits the estimator, without
cross-validation.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hjd_al.config.model_sets import SENTENCE_MODEL
from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.error_forecast import estimate_kl_and_equivalent_votes
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.estimation.posterior_summary import PosteriorPredictive, summarize_posterior
from hjd_al.estimation.target_population import AnnotatorSample
from hjd_al.pipeline.evidence_collection import EvidenceCollector
from hjd_al.project import Project
from hjd_al.stats.metrics import compute_cross_entropy, compute_equivalent_votes, compute_kl_divergence
from hjd_al.stats.smoothing import DirichletSmoother, OrdinalSmoother, measure_smoothed_kl
from hjd_al.stats.vote_arrays import compute_votes_per_item
from hjd_al.task import MAIN_QUESTION
from hjd_al.util.arrays import Ints
from hjd_al.util.timing import Stopwatch
from scripts.benchmarks import corpora, ratings
from scripts.benchmarks.corpora import Corpus
from scripts.benchmarks.harness import BenchmarkContext, build_model_settings, main, print_row

VOTES_PER_ITEM = 3
SMALL_PROJECT_ITEMS = 100
TEAMS = ((3, 0), (3, 15), (12, 0))  # (team size, guest count)
_BASELINE_ROWS = 20_000
_MAX_BASELINE_VOTES = 50


class DrawResult(NamedTuple):
    smoothed_kl: float
    mjd_kl: float
    coverage: float  # of the 90% intervals
    measured_votes: float
    reported_votes: float
    reported_low: float
    reported_high: float


class Experiment:
    """A corpus with its models' outputs. The rows of `evidence` are the records of `corpus`."""

    def __init__(self, corpus: Corpus, evidence: Evidence) -> None:
        self.corpus = corpus
        self.evidence = evidence
        self.smooth = (DirichletSmoother if evidence.scale is None else OrdinalSmoother).smooth_with_oracle
        self.entropy = compute_cross_entropy(corpus.compute_reference(), corpus.compute_reference()).mean()
        reference_counts = np.tile(corpus.count_reference_votes(), (_BASELINE_ROWS // len(corpus.records), 1))
        self.max_votes = min(_MAX_BASELINE_VOTES, int(reference_counts.sum(1).min()) * 3 // 4)
        self.baseline = measure_smoothed_kl(reference_counts, self.max_votes, self.smooth, np.random.default_rng(0))

    def sample_items(self, item_count: int, seed: int) -> Experiment:
        rows = np.random.default_rng(seed).permutation(len(self.corpus.records))[:item_count]
        corpus = self.corpus.with_records([self.corpus.records[row] for row in rows])
        return Experiment(corpus, select_evidence_rows(self.evidence, rows))

    def measure_draw(self, drawn_corpus: Corpus) -> DrawResult:
        """Score `drawn_corpus`, which is `corpus` with drawn votes and with the other votes as its reference."""
        model = fit_hierarchical_model(replace(self.evidence, votes=encode_corpus_votes(drawn_corpus)))
        posterior = PosteriorPredictive.from_fit(
            model.design, model.adjust_for_population(model.fit), AnnotatorSample(model).population
        )
        mjds, intervals, *_ = summarize_posterior(posterior)
        counts = drawn_corpus.count_votes()
        reference = drawn_corpus.compute_reference()
        _, reported = estimate_kl_and_equivalent_votes(
            posterior, mjds, compute_votes_per_item(counts.sum(1)), model.fit
        )
        assert reported is not None
        measured = compute_equivalent_votes(
            float(compute_cross_entropy(reference, mjds).mean() - self.entropy), self.baseline
        )
        return DrawResult(
            float(compute_kl_divergence(reference, self.smooth(counts, reference)).mean()),
            float(compute_kl_divergence(reference, mjds).mean()),
            float(((intervals[..., 0] <= reference) & (reference <= intervals[..., 1])).mean()),
            self.max_votes if measured is None else measured,
            reported.value,
            reported.low,
            reported.high,
        )


def create_experiment(
    bench: BenchmarkContext, corpus: Corpus, *, use_judge: bool, encoder_model: str = SENTENCE_MODEL
) -> Experiment:
    settings = build_model_settings(corpus, use_judge=use_judge, encoder_model=encoder_model)
    records = {record.id: record for record in corpus.records}
    with Project.create(bench.create_empty_directory("worth"), corpus.task, settings=settings) as project:
        project.add({"id": record.id, **record.fields} for record in corpus.records)
        project.add_votes({"item_id": key, "annotator": "placeholder", "label": corpus.labels[0]} for key in records)
        outputs = EvidenceCollector(project._build_context(project.store), Stopwatch()).collect_outputs()[MAIN_QUESTION]
    return Experiment(corpus.with_records([records[item.id] for item in outputs.items]), outputs.evidence)


def select_evidence_rows(evidence: Evidence, rows: Ints) -> Evidence:
    """Return `evidence` with its per-item arrays indexed by `rows`. The caller must replace its votes."""
    return replace(
        evidence,
        text_hashes=evidence.text_hashes[rows],
        train=evidence.train[rows],
        scores={name: values[rows] for name, values in evidence.scores.items()},
        features={name: values[rows] for name, values in evidence.features.items()},
    )


def encode_corpus_votes(corpus: Corpus) -> EncodedVotes:
    rows = [(row, vote) for row, record in enumerate(corpus.records) for vote in record.votes]
    items, labels = np.array([(row, corpus.labels.index(vote.label)) for row, vote in rows]).T
    annotators = np.unique([vote.annotator for _, vote in rows], return_inverse=True)[1]
    return EncodedVotes.from_indices(items, labels, annotators, np.ones((len(rows), len(corpus.labels)), bool))


def print_results(name: str, results: Sequence[DrawResult]) -> None:
    smoothed_kl, mjd_kl, coverage, measured, reported, low, high = np.transpose(results)
    print_row(
        name,
        f"smoothed votes {smoothed_kl.mean():.3f}",
        f"KL {mjd_kl.mean():.3f} ± {mjd_kl.std(ddof=1):.3f}",
        f"intervals {coverage.mean():.1%} ± {coverage.std(ddof=1):.1%}",
        f"median worth {np.median(measured):.1f} ± {measured.std(ddof=1):.1f}",
        f"in status {np.median(reported):.1f} ± {reported.std(ddof=1):.1f}",
        f"difference {np.median(reported) / np.median(measured) - 1:+.0%}" if np.median(measured) else "",
        f"mean worth {measured.mean():.1f}, in status {reported.mean():.1f}",
        f"median range {np.median(low):.1f} to {np.median(high):.1f}",
        f"covers {((low <= measured) & (measured <= high)).sum()} of {len(results)}",
    )


def compare_new_annotators(load: Callable[[Path], Corpus], bench: BenchmarkContext, *, use_judge: bool = True) -> None:
    experiment = create_experiment(bench, load(bench.data_directory), use_judge=use_judge)
    draws = (experiment.corpus.with_drawn_votes(VOTES_PER_ITEM, seed) for seed in range(bench.draw_count))
    print_results("a new person for every vote", list(map(experiment.measure_draw, draws)))


def compare_small_projects(bench: BenchmarkContext) -> None:
    for name, corpus in {
        "Chen's items": corpora.read_chen(bench.data_directory, "mnli"),
        "DICES": corpora.read_dices(bench.data_directory),
    }.items():
        experiment = create_experiment(bench, corpus, use_judge=True)
        results = []
        for seed in range(bench.draw_count):
            sample = experiment.sample_items(SMALL_PROJECT_ITEMS, seed)
            results.append(sample.measure_draw(sample.corpus.with_drawn_votes(VOTES_PER_ITEM, seed)))
        print_results(f"{name}, {SMALL_PROJECT_ITEMS} items", results)


def compare_teams(bench: BenchmarkContext) -> None:
    experiment = create_experiment(bench, corpora.read_dices(bench.data_directory), use_judge=True)
    for team_size, guest_count in TEAMS:
        draws = (
            experiment.corpus.with_team(team_size, VOTES_PER_ITEM, seed, guest_count)
            for seed in range(bench.draw_count)
        )
        print_results(f"a team of {team_size}, {guest_count} guests", list(map(experiment.measure_draw, draws)))


if __name__ == "__main__":
    main(
        __doc__,
        {
            "chen": partial(compare_new_annotators, partial(corpora.read_chen, source="mnli")),
            "dices": partial(compare_new_annotators, corpora.read_dices),
            "small-projects": compare_small_projects,
            "dices-teams": compare_teams,
            "reviews": partial(
                compare_new_annotators, partial(ratings.read_vader_ratings, name="amazonReview"), use_judge=False
            ),
            "editorials": partial(
                compare_new_annotators, partial(ratings.read_vader_ratings, name="nytEditorial"), use_judge=False
            ),
        },
    )
