from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, logsumexp, softmax

from hjd_al.estimation.fitting import estimate_smoothed
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.estimation.latent_position import compute_log_likelihood_and_gradient
from hjd_al.evidence.judge import list_option_orders
from hjd_al.settings_file import create_settings
from hjd_al.stats.metrics import compute_equivalent_votes, compute_kl_divergence
from hjd_al.stats.mixture import DirichletMixture
from hjd_al.stats.scaled_dirichlet import ScaledDirichlet
from hjd_al.stats.smoothing import (
    OrdinalSmoother,
    simulate_smoothed_kl,
    smooth_nominal_with_oracle,
    smooth_ordinal_counts,
    smooth_ordinal_with_oracle,
)
from tests.estimation.synthetic_data import SyntheticRatingDataset

SEEDS = st.integers(0, 10_000)


def draw_mixture_arguments(rng, vote_count, effect_sd):
    counts = rng.multinomial(vote_count, [0.2] * 5, 4)
    log_weights = log_softmax(rng.normal(size=(4, 3)), axis=1)
    means = softmax(rng.normal(size=(4, 5, 3)), axis=1)
    return counts, log_weights, means, rng.uniform(5, 30), np.exp(rng.normal(0, effect_sd, (4, 5)))


@given(SEEDS, st.sampled_from([1, 3, 40]), st.sampled_from([(0, 1e-4), (0.4, 0.04)]))
def test_dirichlet_mixture_matches_quadrature_per_component(seed, vote_count, case):
    (effect_sd, tolerance) = case
    rng = np.random.default_rng(seed)
    counts, log_weights, means, concentration, exposure = arguments = draw_mixture_arguments(rng, vote_count, effect_sd)
    components = [
        ScaledDirichlet(counts, np.log(mean), concentration * mean, exposure) for mean in np.moveaxis(means, -1, 0)
    ]
    log_joint = log_weights.T + [component.compute_log_likelihood() for component in components]
    mixture = DirichletMixture(*arguments)
    assert mixture.compute_log_likelihood() == pytest.approx(logsumexp(log_joint, axis=0), abs=3 * tolerance)
    mean = (softmax(log_joint, axis=0)[..., None] * [component.compute_mean() for component in components]).sum(0)
    assert mixture.compute_mean() == pytest.approx(mean, abs=tolerance)
    samples = mixture.draw_samples(rng, 2000) * exposure
    assert (samples / samples.sum(2, keepdims=True)).mean(0) == pytest.approx(mean, abs=tolerance + 0.025)


@given(SEEDS)
def test_dirichlet_mixture_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    counts, log_weights, means, concentration, exposure = draw_mixture_arguments(rng, 4, 0.5)
    direction = rng.normal(size=means.shape)

    def build_mixture(step_size):
        perturbed_means = softmax(np.log(means) + step_size * direction, axis=1)
        return DirichletMixture(counts, log_weights, perturbed_means, concentration * np.exp(step_size), exposure)

    derivative = (build_mixture(1e-5).compute_log_likelihood() - build_mixture(-1e-5).compute_log_likelihood()) / 2e-5
    log_shape_direction = 1 + direction - (means * direction).sum(1, keepdims=True)
    assert (build_mixture(0).compute_gradient() * log_shape_direction).sum((1, 2)) == pytest.approx(
        derivative, abs=1e-3
    )


def test_latent_position_gradient_matches_finite_differences():
    model = fit_hierarchical_model(SyntheticRatingDataset(40, annotator_count=5).build_evidence())
    rng = np.random.default_rng(0)
    parameters = model.fit.parameters
    statistics = model.design.item_statistics
    scores = model.design.stack_scores(np.arange(40), model.fit.score_names)
    derivatives = []
    for name in ("bias", "weights", "offsets", "log_concentration", "log_sharpness", "kernel_residuals"):
        direction = rng.normal(size=np.shape(value := getattr(parameters, name)))
        upper, lower = (
            replace(parameters, **{name: value + step_size * direction}).compute_log_likelihood(statistics, scores)
            for step_size in (1e-5, -1e-5)
        )
        derivatives.append((direction.ravel(), (upper - lower) / 2e-5))
    gradient = compute_log_likelihood_and_gradient(parameters, statistics, scores)[1]
    blocks = np.split(gradient, np.cumsum([len(direction) for direction, _ in derivatives])[:-1])
    for block, (direction, derivative) in zip(blocks, derivatives, strict=True):
        assert block @ direction == pytest.approx(derivative, abs=1e-3)


def test_ordinal_smoothing_decays_with_distance_and_vote_count():
    from_few_votes, from_many_votes = smooth_ordinal_counts(
        np.array([[3, 0, 0, 0, 0], [300, 0, 0, 0, 0]]), np.full(5, 0.2), 1, 1
    )
    assert (np.diff(from_few_votes) < 0).all()
    assert from_few_votes[0] < 0.6 < 0.98 < from_many_votes[0]


def test_ordinal_smoother_is_close_to_oracle_smoothing():
    dataset = SyntheticRatingDataset(1000)
    fitted_kl = dataset.compute_kl(OrdinalSmoother(dataset.counts).smooth_votes(dataset.counts))
    assert fitted_kl < 1.04 * dataset.compute_kl(smooth_ordinal_with_oracle(dataset.counts, dataset.true_mjds))
    assert fitted_kl < 0.8 * dataset.compute_kl(smooth_nominal_with_oracle(dataset.counts, dataset.true_mjds))


def test_votes_estimator_uses_ordinal_smoothing_with_nominal_coverage():
    datasets = [SyntheticRatingDataset(200, seed=seed) for seed in range(4)]
    estimates = [estimate_smoothed(dataset.build_evidence()) for dataset in datasets]
    assert estimates[0].mjds == pytest.approx(OrdinalSmoother(datasets[0].counts).smooth_votes(datasets[0].counts))
    assert (
        0.84
        < np.mean(
            [dataset.compute_mean_rating_coverage(result) for dataset, result in zip(datasets, estimates, strict=True)]
        )
        < 0.95
    )


@pytest.mark.parametrize("point_count", [3, 5, 11])
def test_ordinal_family_has_lower_kl_than_oracle_and_nominal_family(point_count):
    dataset = SyntheticRatingDataset(250, point_count=point_count)
    kl = dataset.compute_kl(dataset.run_estimator(cross_validate=False, scores={}, features={}).mjds)
    assert kl < dataset.compute_kl(smooth_ordinal_with_oracle(dataset.counts, dataset.true_mjds))
    assert kl < dataset.compute_kl(dataset.run_estimator(cross_validate=False, scores={}, features={}, scale=None).mjds)


@pytest.mark.parametrize("profile", [[0, 0, 0, 1, 0, 0, 0], [0.5, 0, 0, 0, 0, 0, 0.5]], ids=["neutral", "both ends"])
def test_ordinal_family_preserves_point_mass_and_bimodal_items(profile):
    dataset = SyntheticRatingDataset(600, votes_per_item=4)
    profile = np.array(profile)
    dataset.true_mjds[:200] = 0.98 * profile + 0.02 / 7
    dataset.counts = dataset.rng.multinomial(4, dataset.true_mjds)
    mjds = dataset.run_estimator(cross_validate=False, scores={}, features={}).mjds
    matches_profile = (dataset.counts == 4 * profile).all(1)
    assert mjds[matches_profile][:, profile > 0].sum(1).mean() > 0.85


def test_cross_validation_uses_ordinal_smoothing_as_baseline():
    dataset = SyntheticRatingDataset(200)
    estimates = dataset.run_estimator()
    baseline_kls = simulate_smoothed_kl(
        dataset.true_mjds,
        lambda vote_count: dataset.rng.multinomial(vote_count, dataset.true_mjds),
        40,
        smooth_ordinal_with_oracle,
    )
    measured_votes = compute_equivalent_votes(dataset.compute_kl(estimates.mjds), baseline_kls)
    assert measured_votes > 6
    assert estimates.cross_validation.worth == pytest.approx(measured_votes, rel=0.3)
    assert estimates.cross_validation.models_gain.low > 0
    ordinal_loss, nominal_loss = (
        result.cross_validation.methods[1].log_loss for result in (estimates, dataset.run_estimator(scale=None))
    )
    assert ordinal_loss < nominal_loss - 0.05


def test_uninformative_models_report_no_gain_and_barely_raise_kl():
    dataset = SyntheticRatingDataset(150)
    order = dataset.rng.permutation(150)
    estimates = dataset.run_estimator(
        scores={"judge": dataset.judge_scores[order]}, features={"text": dataset.features[order]}
    )
    assert estimates.cross_validation.models_gain.low < 0
    assert dataset.compute_kl(estimates.mjds) < 1.05 * dataset.compute_kl(
        dataset.run_estimator(cross_validate=False, scores={}, features={}).mjds
    )


def test_informative_explanations_reduce_kl_of_ratings():
    dataset = SyntheticRatingDataset(400)
    no_model_options = {"cross_validate": False, "scores": {}, "features": {}}
    estimates = dataset.run_estimator(shifts=lambda items, labels: dataset.judge_scores[items], **no_model_options)
    assert dataset.compute_kl(estimates.mjds) < 0.9 * dataset.compute_kl(dataset.run_estimator(**no_model_options).mjds)


@pytest.mark.parametrize("options", [{}, {"votes_per_item": 1}, {"annotator_count": 6}], ids=str)
def test_mean_rating_intervals_have_nominal_coverage(options):
    datasets = [SyntheticRatingDataset(100, seed=seed, **options) for seed in range(8)]
    assert (
        0.84
        < np.mean(
            [dataset.compute_mean_rating_coverage(dataset.run_estimator(cross_validate=False)) for dataset in datasets]
        )
        < 0.97
    )


def test_annotator_effects_reduce_kl_of_ratings():
    dataset = SyntheticRatingDataset(300, annotator_count=20)
    anonymous_votes = replace(dataset.build_votes(), annotator_indices=np.arange(900))
    assert dataset.compute_kl(dataset.run_estimator(cross_validate=False).mjds) < 0.96 * dataset.compute_kl(
        dataset.run_estimator(False, votes=anonymous_votes).mjds
    )


def test_small_rating_team_gets_guest_recommendation():
    assert SyntheticRatingDataset(120, annotator_count=3).run_estimator().team.guests.error_cut > 0.1


def test_scale_values_affect_only_mean_ratings():
    dataset = SyntheticRatingDataset(40, point_count=4)
    values = np.array([100.0, 10, 5, 0])
    default_estimates = dataset.run_estimator(cross_validate=False)
    rescaled_estimates = dataset.run_estimator(cross_validate=False, scale=values)
    assert (default_estimates.mjds == rescaled_estimates.mjds).all()
    mean, low, high = rescaled_estimates.mean_ratings.T
    assert mean == pytest.approx(rescaled_estimates.mjds @ values)
    assert ((low < mean) & (mean < high)).all()
    assert dataset.run_estimator(cross_validate=False, scale=None).mean_ratings is None


def test_added_scale_point_keeps_its_share_on_earlier_items():
    dataset = SyntheticRatingDataset(600)
    is_offered = np.ones((600, 7), bool)
    is_offered[:300, 3] = False
    offered_shares = dataset.true_mjds * is_offered
    dataset.counts = dataset.rng.multinomial(3, offered_shares / offered_shares.sum(1, keepdims=True))
    votes = dataset.build_votes()
    mjds = dataset.run_estimator(
        cross_validate=False, votes=replace(votes, is_offered=is_offered[votes.item_indices])
    ).mjds
    assert mjds[:300, 3].mean() == pytest.approx(dataset.true_mjds[:300, 3].mean(), rel=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"item_count": 10},
        {"item_count": 40, "votes_per_item": 1},
        {"item_count": 28, "votes_per_item": np.resize([1, 2, 9, 400], 28)},
    ],
)
def test_ordinal_family_is_close_to_smoothing_on_edge_case_datasets(options):
    datasets = [SyntheticRatingDataset(seed=seed, **options) for seed in range(4)]
    assert sum(
        dataset.compute_kl(dataset.run_estimator(cross_validate=False).mjds) for dataset in datasets
    ) < 1.05 * sum(dataset.compute_smoothed_kl() for dataset in datasets)


@pytest.mark.parametrize(
    ("item_count", "point_count", "held_out"), [(1, 2, False), (1, 5, True), (2, 26, False), (40, 5, False)]
)
def test_estimators_follow_votes_when_all_ratings_are_equal(item_count, point_count, held_out):
    dataset = SyntheticRatingDataset(item_count, point_count=point_count)
    dataset.counts[:] = 3 * np.eye(point_count, dtype=int)[1]
    evidence = dataset.build_evidence(train=np.full(item_count, not held_out))
    for estimates in (dataset.run_estimator(train=evidence.train), estimate_smoothed(evidence)):
        assert (estimates.mjds.argmax(1) == 1).all()
        assert np.isfinite(compute_kl_divergence(dataset.true_mjds, estimates.mjds)).all()
        assert np.isfinite(estimates.mean_ratings).all()


def test_judge_option_orders_are_ascending_or_descending_for_ratings():
    task = {"kind": "rating", "labels": ["bad", "poor", "fair", "good"], "fields": ["text"], "question": "How good?"}
    assert list_option_orders(create_settings(task, "default", {"judge.orders": 3})) == [(0, 1, 2, 3), (3, 2, 1, 0)]
