"""Accuracy and interval coverage when the same few annotators vote, averaged over simulated data sets."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.analysis.evaluation import measure_equivalent_votes
from hjd_al.estimation.data import EncodedVotes
from hjd_al.estimation.estimates import compute_mjd_precision
from hjd_al.estimation.fitting import SORTED_COLUMNS_NOTE, estimate_smoothed
from hjd_al.estimation.hierarchical_model import DesignData, fit_hierarchical_model, fit_prior
from hjd_al.stats.annotator_sampling_error import compute_concentration_error
from hjd_al.stats.metrics import compute_kl_divergence
from hjd_al.stats.significance import classify_gain
from tests.conftest import add_votes, edit_settings, export_rows_by_id
from tests.estimation.synthetic_data import (
    SyntheticDataset,
    SyntheticRatingDataset,
    SyntheticTeamDataset,
    build_lead_votes,
)


def compute_mean_metric(datasets, compute_metric):
    return np.mean([compute_metric(dataset) for dataset in datasets], axis=0)


@pytest.mark.parametrize("annotator_count", [3, 12])
def test_interval_coverage_for_small_team(annotator_count):
    datasets = [SyntheticTeamDataset(annotator_count, seed=seed) for seed in range(16)]
    assert (
        0.85
        < compute_mean_metric(
            datasets, lambda dataset: dataset.compute_coverage(dataset.run_estimator(cross_validate=False))
        )
        < 0.96
    )


def add_last_label_mass(probabilities, rate=0.8):
    return (1 - rate) * probabilities + rate * np.eye(probabilities.shape[1])[-1]


def add_last_label_logit(probabilities, logit=4.0):
    return softmax(np.log(probabilities + 1e-12) + logit * np.eye(probabilities.shape[1])[-1], axis=1)


def add_two_points(probabilities):
    point_count = probabilities.shape[1]
    return probabilities @ np.eye(point_count)[np.minimum(np.arange(point_count) + 2, point_count - 1)]


@pytest.mark.parametrize(
    ("dataset_class", "options", "apply_bias"),
    [
        (SyntheticDataset, {"concentration": 4}, add_last_label_mass),
        (SyntheticDataset, {"concentration": 4}, add_last_label_logit),
        (SyntheticRatingDataset, {"point_count": 5}, add_last_label_mass),
        (SyntheticRatingDataset, {"point_count": 5}, add_two_points),
    ],
)
def test_coverage_and_expected_error_with_biased_lead_annotator(dataset_class, options, apply_bias):
    results = []
    for seed in range(5):
        dataset = dataset_class(150, seed=seed, **options)
        votes = build_lead_votes(apply_bias(dataset.true_mjds), dataset.true_mjds, dataset.rng)
        estimates = dataset.run_estimator(cross_validate=False, votes=votes, scores={}, features={})
        errors = np.abs(estimates.mjds - dataset.true_mjds)[np.arange(150), estimates.mjds.argmax(1)]
        results.append([dataset.compute_coverage(estimates), compute_mjd_precision(estimates).error, errors.mean()])
    coverage, expected_error, measured_error = np.mean(results, axis=0)
    assert 0.83 < coverage < 0.96  # the mean of 5 draws has a standard error of up to 0.02
    assert expected_error == pytest.approx(measured_error, rel=0.2)


def test_single_vote_annotators_do_not_shrink_effect_variance():
    dataset = SyntheticDataset(600)
    votes = build_lead_votes(add_last_label_logit(dataset.true_mjds, 1.0), dataset.true_mjds, dataset.rng)
    assert fit_hierarchical_model(dataset.build_evidence(votes=votes, features={})).annotator_effects.variance > 0.5**2


def test_extreme_annotator_effect_does_not_bias_concentration():
    dataset = SyntheticDataset(3000)
    logit = 5.0
    true_mjds = dataset.rng.dirichlet([2 / 3] * 3, 3000)
    votes = build_lead_votes(add_last_label_logit(true_mjds, logit), true_mjds, dataset.rng)
    design = DesignData.from_evidence(dataset.build_evidence(votes=votes)).with_effects(
        np.outer(votes.annotator_indices == 0, [0, 0, logit])
    )
    assert fit_prior(design, np.arange(3000), ()).parameters.log_concentration == pytest.approx(np.log(2), abs=0.4)


def test_concentration_error_depends_on_team_size_not_label_rarity():
    small_team_error, large_team_error = (
        compute_concentration_error(np.tile([50.0, 50.0], (team_size, 1))) for team_size in (3, 12)
    )
    assert large_team_error == pytest.approx(small_team_error / 2)
    assert compute_concentration_error(np.tile([98.0, 2.0], (3, 1))) == pytest.approx(small_team_error, rel=0.05)


def test_guest_votes_reduce_kl_of_small_team():
    datasets = [SyntheticTeamDataset(3, guest_count=15, item_count=250, seed=seed) for seed in range(8)]
    identified_kl, anonymous_kl = compute_mean_metric(
        datasets,
        lambda dataset: [
            dataset.compute_kl(dataset.run_estimator(cross_validate=False).mjds),
            dataset.compute_kl(dataset.estimate_without_annotators().mjds),
        ],
    )
    assert identified_kl < 0.85 * anonymous_kl


def test_constant_annotator_does_not_bias_their_items():
    dataset = SyntheticTeamDataset(12, item_count=300, effect_sd=0.1)
    has_constant_vote = np.isin(np.arange(300), dataset.item_indices[dataset.annotator_indices == 0])
    dataset.label_indices[dataset.annotator_indices == 0] = 0
    identified_errors, anonymous_errors = (
        result.mjds[:, 0] - dataset.true_mjds[:, 0]
        for result in (dataset.run_estimator(cross_validate=False), dataset.estimate_without_annotators())
    )
    assert anonymous_errors[has_constant_vote].mean() - anonymous_errors[~has_constant_vote].mean() > 0.04
    assert abs(identified_errors[has_constant_vote].mean() - identified_errors[~has_constant_vote].mean()) < 0.02


def test_annotators_without_effects_do_not_raise_kl():
    datasets = [SyntheticTeamDataset(3, seed=seed, effect_sd=0) for seed in range(8)]
    identified_kl, anonymous_kl = compute_mean_metric(
        datasets,
        lambda dataset: [
            dataset.compute_kl(dataset.run_estimator(cross_validate=False).mjds),
            dataset.compute_kl(dataset.estimate_without_annotators().mjds),
        ],
    )
    assert identified_kl < 1.02 * anonymous_kl


def test_label_sorted_columns_are_detected():
    dataset = SyntheticDataset(150)
    column_estimates = dataset.run_estimator(
        cross_validate=False, votes=replace(dataset.build_votes(), annotator_indices=np.arange(450) % 3)
    )
    assert column_estimates.notes == [SORTED_COLUMNS_NOTE]
    assert column_estimates.mjds == pytest.approx(dataset.run_estimator(cross_validate=False).mjds)
    assert not any(
        SyntheticTeamDataset(3, seed=seed, effect_sd=2)
        .run_estimator(cross_validate=False)
        .notes.count(SORTED_COLUMNS_NOTE)
        for seed in range(4)
    )


def test_equivalent_vote_coverage_and_guest_recommendation():
    is_covered = []
    has_recommendation = []
    for dataset in (SyntheticTeamDataset(3, seed=seed) for seed in range(10)):
        estimates = dataset.run_estimator()
        measured_votes = measure_equivalent_votes(
            dataset.rng.multinomial(1000, dataset.true_mjds), compute_kl_divergence(dataset.true_mjds, estimates.mjds)
        )
        is_covered.append(
            estimates.cross_validation.worth_range.low <= measured_votes <= estimates.cross_validation.worth_range.high
        )
        has_recommendation.append(estimates.team.guests is not None)
    assert sum(is_covered) >= 8
    assert sum(has_recommendation) >= 8
    assert SyntheticTeamDataset(100).run_estimator().team.guests is None


def test_noise_features_have_low_false_positive_rate():
    false_positive_count = 0
    for dataset in (SyntheticDataset(50, seed=seed) for seed in range(30)):
        noise = {name: dataset.rng.normal(size=(50, 100)) for name in ("encoder", "characters")}
        false_positive_count += (
            classify_gain(dataset.run_estimator(scores={}, features=noise).cross_validation.models_gain) == "better"
        )
    assert false_positive_count <= 2


@pytest.mark.parametrize("concentration", [0.1, 1, 10])
@pytest.mark.parametrize(
    "estimate",
    [
        lambda dataset: dataset.run_estimator(False, scores={}, features={}),
        lambda dataset: estimate_smoothed(dataset.build_evidence()),
    ],
)
def test_interval_coverage_with_one_vote_per_item_at_any_concentration(concentration, estimate):
    datasets = [SyntheticDataset(150, votes_per_item=1, seed=seed, concentration=concentration) for seed in range(3)]
    assert compute_mean_metric(datasets, lambda dataset: dataset.compute_coverage(estimate(dataset))) > 0.85


def test_few_multi_vote_items_identify_concentration():
    datasets = [
        SyntheticDataset(300, votes_per_item=np.where(np.arange(300) < 20, 3, 1), seed=seed, concentration=0.1)
        for seed in range(4)
    ]
    mean_top_probability = compute_mean_metric(
        datasets, lambda dataset: dataset.run_estimator(False, scores={}, features={}).mjds.max(1).mean()
    )
    assert mean_top_probability > 0.75


def test_vote_is_uninformative_about_unoffered_label():
    dataset = SyntheticDataset(300)
    dataset.true_mjds = np.eye(3)[np.arange(300) % 3] * 0.85 + 0.05
    dataset.features = dataset.true_mjds + dataset.rng.normal(0, 0.1, (300, 3))
    is_offered = np.ones((300, 3), bool)
    is_offered[:150, 2] = False
    dataset.counts = dataset.rng.multinomial(
        3, dataset.true_mjds * is_offered / (dataset.true_mjds * is_offered).sum(1, keepdims=True)
    )
    votes = EncodedVotes.from_counts(dataset.counts)
    estimates = dataset.run_estimator(scores={}, votes=replace(votes, is_offered=is_offered[votes.item_indices]))
    assert estimates.mjds[2:150:3, 2].mean() > 0.75
    assert estimates.mjds[0:150:3, 2].mean() < 0.12
    assert dataset.compute_coverage(estimates) > 0.85


def test_mjds_are_raked_to_target_group_shares(make_project, embeddings):
    project = make_project(40, judge__model="", explainer__model="")
    rng = np.random.default_rng(0)
    strict_names = "abcdef"
    mild_names = "xyz"
    add_votes(
        project,
        [
            (
                str(item),
                annotator_name,
                "red" if rng.random() < (0.8 if annotator_name in strict_names else 0.2) else "green",
            )
            for item in range(40)
            for annotator_name in rng.choice(list(strict_names + mild_names), 4, replace=False)
        ],
    )

    def compute_red_share(project):
        return np.mean([row["mjd"]["red"] for row in export_rows_by_id(project).values()])

    assert compute_red_share(project) == pytest.approx(0.58, abs=0.06)
    with edit_settings(
        project, "[task]", "[population]\nView = { strict = 0.1, mild = 0.9 }\n[task]"
    ) as weighted_project:
        assert "not weighted" in weighted_project.update().notes[0]
        for annotator in weighted_project.store.annotators.list_all():
            weighted_project.store.attributes.set_values(
                annotator.key, {"view": "strict" if annotator.name in strict_names else "mild"}
            )
        assert compute_red_share(weighted_project) == pytest.approx(0.3, abs=0.07)
        groups = weighted_project.update().groups["view"]
    assert groups["strict"]["red"] - groups["strict"]["green"] > 1.5
