"""Intervals respect their quantity's bounds, contain their point estimate, and have their nominal coverage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.analysis.evaluation import compute_common_metrics
from hjd_al.simulation import _summarize_selector
from hjd_al.stats import metrics
from hjd_al.stats.agreement import compute_krippendorff_alpha
from tests.conftest import add_votes


def compute_coverage(truth, intervals):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in intervals])


def test_agreement_interval_has_width_at_perfect_agreement(make_project):
    project = make_project(6)
    add_votes(project, [(str(n), annotator, "red") for n in range(6) for annotator in "ab"])
    agreement = project.annotators().people[0].agreement
    assert (agreement.value, agreement.high) == (1, 1)
    assert agreement.low == pytest.approx(0.025 ** (1 / 6))


@given(st.lists(st.sampled_from([0, 1e-12, 0.01, 0.5, 0.97, 1]), min_size=2, max_size=9))
def test_intervals_respect_bounds_for_any_values(values):
    share = metrics.estimate_proportion(np.array(values))
    positive = metrics.estimate_positive_mean(np.array(values))
    assert 0 <= share.low <= share.value <= share.high <= 1
    assert share.low < share.high
    assert 0 <= positive.low <= positive.value <= positive.high < np.inf


@pytest.mark.parametrize(("count", "votes", "truth"), [(6, 1, 0.9), (6, 2, 0.5), (20, 2, 0.95), (200, 3, 0.02)])
def test_proportion_interval_has_nominal_coverage(count, votes, truth):
    draws = np.random.default_rng(0).binomial(votes, truth, (1000, count)) / votes
    assert compute_coverage(truth, map(metrics.estimate_proportion, draws)) >= 0.94


@pytest.mark.parametrize(("count", "shape"), [(3, 8), (10, 8), (100, 0.5)])
def test_positive_mean_interval_has_nominal_coverage(count, shape):
    draws = np.random.default_rng(0).gamma(shape, 1 / shape, (1000, count))
    assert 0.93 <= compute_coverage(1, map(metrics.estimate_positive_mean, draws)) <= 0.97


@pytest.mark.parametrize("truth", [0.3, 0.95])
def test_nominal_alpha_interval_has_nominal_coverage(truth):
    rng = np.random.default_rng(0)
    distributions = rng.dirichlet([(1 / truth - 1) / 2] * 2, (150, 20))  # whose alpha is 1 / (1 + the concentration)
    assert compute_coverage(truth, map(compute_krippendorff_alpha, rng.multinomial(3, distributions))) >= 0.92


def test_ordinal_alpha_matches_published_example():
    """From "Computing Krippendorff's Alpha-Reliability" (2011)."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    counts = np.array([[unit.count(value) for value in "12345"] for unit in units])
    assert compute_krippendorff_alpha(counts, ordinal=True).value == pytest.approx(0.815, abs=5e-4)


@pytest.mark.parametrize("noise", [0.4, 2])
def test_ordinal_alpha_interval_has_nominal_coverage(noise):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(6000, 1)) + rng.normal(0, noise, (6000, 3))
    counts = np.eye(5, dtype=int)[np.digitize(latent, [-0.5, 0.5, 1, 2])].sum(1)
    samples = (compute_krippendorff_alpha(sample, ordinal=True) for sample in np.split(counts, 150))
    assert compute_coverage(compute_krippendorff_alpha(counts, ordinal=True).value, samples) >= 0.92


@pytest.mark.parametrize("signal", [0, 0.2, 0.7])
def test_distance_correlation_interval_is_ordered_with_nominal_coverage(signal):
    rng = np.random.default_rng(0)

    def draw_distributions(item_count):
        reference, noise = rng.dirichlet([1, 1, 1], (2, item_count))
        return reference, signal * reference + (1 - signal) * noise

    truth = metrics.compute_distance_correlation(*draw_distributions(3000), np.ones((1, 3000)))[0] if signal else 0
    estimates = [compute_common_metrics(*draw_distributions(40))["distance_correlation"] for _ in range(100)]
    assert all(0 <= estimate.low <= estimate.value <= estimate.high <= 1 for estimate in estimates)
    assert compute_coverage(truth, estimates) >= 0.9


def test_perfect_f1_and_small_calibration_bin_have_wide_intervals():
    reference = np.random.default_rng(0).dirichlet([1, 1, 1], 12)
    assert compute_common_metrics(reference, reference)["weighted_f1"].low < 0.8
    [small_bin] = metrics.compute_calibration_bins(np.full(20, 0.05), np.eye(20)[0])
    assert 0 < small_bin.observed.low < 0.05 < small_bin.observed.high


def test_simulation_intervals_respect_bounds_with_two_divergent_trials():
    scores = np.array([[[30, 0.01, 1.0, 0.02]], [[30, 0.4, 0.8, 0.3]]])  # votes, KL, accuracy and the MJDs' KL
    [point] = _summarize_selector(scores, scores[::-1]).curve
    assert min(point.kl.low, point.mjd_kl.low, point.accuracy.low) >= 0
    assert point.accuracy.high <= 1
    assert point.kl_over_random.low >= -1
