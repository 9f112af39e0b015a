from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from hjd_al.analysis.evaluation import measure_equivalent_votes
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.ridge import RidgeDesign
from hjd_al.stats.scaled_dirichlet import ScaledDirichlet
from hjd_al.stats.smoothing import DirichletSmoother, smooth_nominal_with_oracle
from tests.estimation.synthetic_data import SyntheticDataset

SEEDS = st.integers(0, 10_000)


@given(SEEDS, st.integers(2, 30), st.sampled_from([0, 1, 3, 10, 300]), st.floats(0.5, 200))
def test_scaled_dirichlet_equals_dirichlet_for_proportional_shapes(seed, label_count, vote_count, concentration):
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet(np.full(label_count, 2), 4)
    counts = rng.multinomial(vote_count, prior)
    posterior = ScaledDirichlet(counts, np.log(prior), concentration * prior)
    assert posterior.compute_mean() == pytest.approx(
        (counts + concentration * prior) / (vote_count + concentration), abs=1e-6
    )
    if vote_count:
        posterior_shapes = counts + concentration * prior
        assert posterior.draw_samples(rng, 2000).std(0) == pytest.approx(
            beta.std(posterior_shapes, vote_count + concentration - posterior_shapes), abs=0.02
        )


@given(SEEDS)
def test_scaled_dirichlet_matches_importance_sampling(seed):
    rng = np.random.default_rng(seed)
    means = rng.dirichlet([3, 3, 3])
    shapes = rng.uniform(0.3, 6, 3)
    counts = rng.multinomial(rng.integers(1, 5), means)
    strengths = rng.gamma(shapes, means / shapes, (40_000, 3))
    prior_draws = strengths / strengths.sum(1, keepdims=True)
    likelihood = (prior_draws**counts).prod(1)
    posterior = ScaledDirichlet(counts[None], np.log(means)[None], shapes[None])
    assert posterior.compute_mean()[0] == pytest.approx(likelihood @ prior_draws / likelihood.sum(), abs=0.015)
    assert posterior.compute_log_likelihood()[0] == pytest.approx(np.log(likelihood.mean()), abs=0.1)


@given(SEEDS)
def test_scaled_dirichlet_gradients_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(4, [0.25] * 4, 5)
    (log_means, log_shapes, *directions) = rng.normal(0, 0.7, (4, 5, 4))

    def build_posterior(step_size):
        return ScaledDirichlet(
            counts, log_means + step_size * directions[0], np.exp(log_shapes + step_size * directions[1])
        )

    derivative = (
        build_posterior(1e-4).compute_log_likelihood() - build_posterior(-1e-4).compute_log_likelihood()
    ) / 2e-4
    assert (np.array(build_posterior(0).compute_gradients()) * directions).sum((0, 2)) == pytest.approx(
        derivative, abs=0.02
    )


@pytest.mark.parametrize("feature_count", [5, 60])
def test_ridge_leave_one_out_prediction_ignores_its_target(feature_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, feature_count))
    weights = rng.uniform(0.5, 2, 40)
    y = x[:, :2] + rng.normal(0, 0.5, (40, 2))
    perturbed_y = y + 0.01 * (np.arange(40) == 7)[:, None]
    original_fit = RidgeDesign(x, weights).fit_targets(y)
    perturbed_fit = RidgeDesign(x, weights).fit_targets(perturbed_y)
    assert original_fit.loo_predictions[7] == pytest.approx(perturbed_fit.loo_predictions[7], abs=1e-9)
    assert original_fit.predict(x)[7] != pytest.approx(perturbed_fit.predict(x)[7], abs=1e-6)


@pytest.mark.parametrize("shape", [(4000, 300), (300, 4000)])
def test_ridge_in_single_precision_matches_double_precision(shape, monkeypatch):
    rng = np.random.default_rng(0)
    x = 5 + rng.normal(size=(shape[0], 100)) @ rng.normal(size=(100, shape[1]))  # rank 100
    y = x[:, :2] / 10 + rng.normal(size=(len(x), 2))
    weights = rng.uniform(0.2, 1, len(x))
    float32_fit = RidgeDesign(x, weights).fit_targets(y)
    monkeypatch.setattr("hjd_al.stats.ridge._MAX_FLOAT64_SIZE", np.inf)
    float64_fit = RidgeDesign(x, weights).fit_targets(y)
    assert float32_fit.loo_predictions == pytest.approx(float64_fit.loo_predictions, abs=1e-3)
    assert float32_fit.predict(x) == pytest.approx(float64_fit.predict(x), abs=1e-3)


def test_head_score_on_noise_is_uncorrelated_with_item_votes():
    correlations = []
    for seed in range(30):
        dataset = SyntheticDataset(30, seed=seed)
        score = fit_hierarchical_model(
            dataset.build_evidence(features={"noise": dataset.rng.normal(size=(30, 200))})
        ).design.scores["head on noise"]
        correlations.append(np.corrcoef(score.ravel(), dataset.counts.ravel())[0, 1])
    assert abs(np.mean(correlations)) < 0.12


def test_copies_of_a_text_do_not_leak_its_votes():
    dataset = SyntheticDataset(150)
    dataset.features = dataset.rng.normal(size=(150, 400))
    rows = np.r_[0:150, 0:60]
    dataset.select_items(rows)
    votes = dataset.build_votes()
    votes = replace(
        votes, annotator_indices=3 * rows[votes.item_indices] + np.arange(630) % 3
    )  # the same annotators on each copy
    estimates = dataset.run_estimator(text_hashes=rows, scores={}, votes=votes)
    assert estimates.cross_validation.models_gain.low < 0
    assert dataset.compute_kl(estimates.mjds) < 1.1 * dataset.compute_smoothed_kl()


def test_equivalent_votes_match_measured_value_with_informative_models():
    dataset = SyntheticDataset(800)
    estimates = dataset.run_estimator()
    measured_votes = measure_equivalent_votes(
        dataset.rng.multinomial(5000, dataset.true_mjds), compute_kl_divergence(dataset.true_mjds, estimates.mjds)
    )
    assert measured_votes > 5
    assert estimates.cross_validation.worth == pytest.approx(measured_votes, rel=0.25)
    assert estimates.cross_validation.models_gain.low > 0
    low, high = np.moveaxis(estimates.intervals, -1, 0)
    assert 0.85 < ((low <= dataset.true_mjds) & (dataset.true_mjds <= high)).mean() < 0.95


@pytest.mark.parametrize("seed", range(4))
def test_models_give_no_gain_when_votes_are_permuted(seed):
    dataset = SyntheticDataset(300, seed=seed)
    order = dataset.rng.permutation(300)
    dataset.counts = dataset.counts[order]
    dataset.true_mjds = dataset.true_mjds[order]
    # Like a real judge, this one shifts toward each explanation's label. That must not count as a gain.
    estimates = dataset.run_estimator(
        shifts=lambda items, labels: 3 * np.eye(3)[labels] + dataset.rng.normal(size=(len(items), 3))
    )
    assert dataset.compute_kl(estimates.mjds) == pytest.approx(dataset.compute_smoothed_kl(), rel=0.05)
    assert estimates.cross_validation.models_gain.low < 0
    assert estimates.cross_validation.explanations_gain.low <= 0
    assert estimates.cross_validation.worth_range.low < 3 < estimates.cross_validation.worth_range.high


def test_negatively_correlated_judge_gets_zero_weight():
    dataset = SyntheticDataset()
    estimates = dataset.run_estimator(scores={"judge": -dataset.judge_scores}, features={})
    assert estimates.score_weights["judge"] == 0
    assert dataset.compute_kl(estimates.mjds) < 1.03 * dataset.compute_smoothed_kl()


def test_informative_explanations_reduce_kl():
    dataset = SyntheticDataset(600)
    estimates = dataset.run_estimator(
        scores={},
        features={},
        shifts=lambda items, labels: dataset.signal[items] + dataset.rng.normal(0, 0.5, (len(items), 3)),
    )
    assert estimates.cross_validation.explanations_gain.low > 0
    assert dataset.compute_kl(estimates.mjds) < 0.9 * dataset.compute_smoothed_kl()


@pytest.mark.parametrize(
    "options",
    [
        {"item_count": 10},
        {"item_count": 30},
        {"item_count": 60, "votes_per_item": 1},
        {"item_count": 28, "votes_per_item": np.resize([1, 2, 9, 40], 28)},
        {"item_count": 25, "bias": (0, 0, -30)},
    ],
    ids=["10 items", "30 items", "one vote", "uneven votes", "a label nobody chose"],
)
def test_estimator_has_lower_kl_than_smoothing_on_edge_case_datasets(options):
    datasets = [SyntheticDataset(seed=seed, **options) for seed in range(12)]
    estimates = [dataset.run_estimator(cross_validate=False) for dataset in datasets]
    assert all((result.mjds > 0).all() and np.allclose(result.mjds.sum(1), 1) for result in estimates)
    assert np.mean(
        [dataset.compute_kl(result.mjds) for dataset, result in zip(datasets, estimates, strict=True)]
    ) < np.mean([dataset.compute_smoothed_kl() for dataset in datasets])


@pytest.mark.parametrize("item_count", [1, 2])
@pytest.mark.parametrize("held_out", [False, True])
def test_estimator_follows_votes_with_one_or_two_items(item_count, held_out):
    dataset = SyntheticDataset(item_count)
    dataset.counts[:] = [3, 0, 0]
    estimates = dataset.run_estimator(train=np.full(item_count, not held_out))
    assert (estimates.mjds.argmax(1) == 0).all()
    assert estimates.cross_validation is None


def test_estimator_tolerates_missing_judge_scores():
    dataset = SyntheticDataset()
    dataset.judge_scores[::2] = np.nan
    assert dataset.compute_kl(dataset.run_estimator(features={}).mjds) < dataset.compute_smoothed_kl()


def test_estimator_fixes_dispersion_for_items_selected_by_votes():
    dataset = SyntheticDataset(1200, votes_per_item=5)
    assert not dataset.run_estimator().notes
    dataset.select_items(dataset.counts.max(1) == 3)
    estimates = dataset.run_estimator()
    assert "chosen by their votes" in estimates.notes[0]
    assert estimates.cross_validation.worth is None
    assert dataset.compute_kl(estimates.mjds) < dataset.compute_kl(
        smooth_nominal_with_oracle(dataset.counts, dataset.true_mjds)
    )


def test_smoother_recovers_concentration():
    rng = np.random.default_rng(0)
    for concentration in (1, 12):
        counts = rng.multinomial(5, rng.dirichlet(concentration * np.array([0.5, 0.3, 0.2]), 3000))
        assert DirichletSmoother(counts).concentration == pytest.approx(concentration, rel=0.2)
