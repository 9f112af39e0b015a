"""Equivalent votes, as measured against a reference crowd and as reported by `status`."""

from dataclasses import replace

import numpy as np
import pytest

from hjd_al.analysis.evaluation import measure_equivalent_votes
from hjd_al.estimation.data import EncodedVotes
from hjd_al.estimation.error_forecast import estimate_kl_and_equivalent_votes
from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.estimation.population import AnnotatorMixture
from hjd_al.estimation.posterior_summary import PosteriorPredictive
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.smoothing import smooth_nominal_with_oracle
from tests.conftest import add_votes, sample_crowd_votes, write_crowd_file
from tests.estimation.synthetic_data import SyntheticDataset, SyntheticTeamDataset
from tests.fakes import LABELS, TASK

pytestmark = pytest.mark.usefixtures("llm")
NO_LLMS = {"judge__model": "", "explainer__model": ""}


def measure_true_equivalent_votes(dataset, mjds):
    reference_counts = dataset.rng.multinomial(2000, dataset.true_mjds)
    return measure_equivalent_votes(reference_counts, compute_kl_divergence(normalize_rows(reference_counts), mjds))


@pytest.mark.parametrize("vote_count", [3, 8, 16])
def test_equivalent_votes_of_independent_smoothed_votes_equal_their_count(vote_count):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([2, 2, 2], 10_000)
    reference_counts = rng.multinomial(40, probabilities)
    votes = rng.multinomial(vote_count, probabilities)
    kls = compute_kl_divergence(normalize_rows(reference_counts), smooth_nominal_with_oracle(votes, probabilities))
    assert measure_equivalent_votes(reference_counts, kls) == pytest.approx(vote_count, rel=0.1)


def test_equivalent_votes_are_not_inflated_by_weights_fitted_to_noise():
    results = []
    for dataset in (SyntheticDataset(150, seed=seed) for seed in range(12)):
        noise = {f"noise {number}": dataset.rng.normal(size=(150, 3)) for number in range(20)}
        model = fit_hierarchical_model(dataset.build_evidence(scores=noise, features={}))
        posterior = PosteriorPredictive.from_fit(model.design, model.fit, AnnotatorMixture.create_homogeneous(3))
        mjds = model.fit.compute_posterior(model.design, np.arange(150)).compute_mean()
        _, reported = estimate_kl_and_equivalent_votes(posterior, mjds, 3, model.fit)
        results.append((measure_true_equivalent_votes(dataset, mjds), reported.value, reported.low, reported.high))
    measured, reported, low, high = np.transpose(results)
    assert np.median(reported) == pytest.approx(np.median(measured), rel=0.15)
    assert ((low <= measured) & (measured <= high)).mean() >= 0.85


def test_intervals_keep_coverage_for_team_in_sorted_columns():
    is_covered = []
    interval_coverages = []
    for dataset in (SyntheticTeamDataset(3, item_count=200, seed=seed) for seed in range(6)):
        column_votes = replace(
            EncodedVotes.from_counts(dataset.build_evidence().counts), annotator_indices=np.arange(600) % 3
        )
        estimates = estimate_calibrated(dataset.build_evidence(votes=column_votes, features={}), np.arange(200) % 2)
        reported = estimates.cross_validation.worth_range
        is_covered.append(reported.low <= measure_true_equivalent_votes(dataset, estimates.mjds) <= reported.high)
        interval_coverages.append(dataset.compute_coverage(estimates))
    assert sum(is_covered) >= 5
    assert np.mean(interval_coverages) > 0.85
    assert estimates.team.people == 3


def test_intervals_keep_coverage_for_team_in_shuffled_columns():
    coverages = []
    for dataset in (SyntheticTeamDataset(3, item_count=250, seed=seed) for seed in range(6)):
        column_votes = replace(dataset.build_votes(), annotator_indices=dataset.rng.random((250, 3)).argsort(1).ravel())
        coverages.append(
            dataset.compute_coverage(dataset.run_estimator(cross_validate=False, votes=column_votes, features={}))
        )
    assert np.mean(coverages) > 0.85


def test_votes_per_item_excludes_gold_item(make_project, cli):
    project = make_project(40, **NO_LLMS)
    add_votes(project, sample_crowd_votes(40) + [("0", f"worker {n}", LABELS[n % 10 == 0]) for n in range(200)])
    project.update()
    assert "Your 3 votes an item" in cli("-C", project.folder, "status")
    assert project.status().summary.votes_per_item == 3
    assert project.evaluate(write_crowd_file(project.folder / "crowd.jsonl", 40)).votes_per_item == 3


def test_status_reports_unanimous_votes_without_equivalent_votes(make_project, cli):
    project = make_project(40, **NO_LLMS)
    add_votes(project, [(item, annotator, LABELS[0]) for item, annotator, _ in sample_crowd_votes(40)])
    assert project.update().proof.worth is None
    status, annotators = (cli("-C", project.folder, command) for command in ("status", "annotators"))
    assert "Everyone chose one label" in status
    assert "are worth" not in status
    assert "everyone chose one label" in annotators


def test_equivalent_votes_are_not_dominated_by_unselected_label(make_project):
    project = make_project(60, task=TASK | {"kind": "multi"}, predictor__distil=0)
    votes = sample_crowd_votes(60)
    add_votes(project, [(item, annotator, [] if label == LABELS[2] else [label]) for item, annotator, label in votes])
    summary = project.update()
    assert summary.proof.worth > 3
    assert not summary.notes
