"""Monte Carlo tests of prevalence estimates, annotator effects and group comparisons on simulated votes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from hjd_al.predictors.cross_fitting import predict_centered_out_of_fold
from hjd_al.stats.groups import compare_groups, find_disclosable_groups
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.vote_arrays import VoteArrays

POOL_SIZE = 1000
SAMPLE_SIZE = 100


def simulate_votes(rng, logits, effects, items, annotators):
    is_positive = rng.random(len(items)) < expit(logits[items] + effects[annotators])
    return VoteArrays(items, annotators, np.eye(2)[is_positive.astype(int)])


def simulate_team_votes(rng, logits, effects, votes_per_item=3):
    annotators = rng.permuted(np.tile(np.arange(len(effects)), (len(logits), 1)), axis=1)[:, :votes_per_item].ravel()
    return simulate_votes(rng, logits, effects, np.arange(len(logits)).repeat(votes_per_item), annotators)


def build_sample(predictions):
    return PoolSample(
        POOL_SIZE,
        np.ones(SAMPLE_SIZE),
        np.ones(SAMPLE_SIZE),
        np.stack([-predictions, predictions], axis=1),
        np.zeros(2),
    )


def get_width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize(
    ("team_size", "votes_per_item", "effect_sd", "is_population"),
    [(3, 3, 1, False), (3, 1, 1, False), (1, 1, 0.5, False), (12, 3, 1, False), (500, 3, 1, False), (3, 2, 1, True)],
)
def test_pool_share_interval_has_nominal_coverage(team_size, votes_per_item, effect_sd, is_population):
    rng = np.random.default_rng(0)
    covered = []
    logits = rng.normal(-1, 1.5, POOL_SIZE)
    crowd_effects = rng.normal(0, effect_sd, 1000)
    true_shares = expit(logits + crowd_effects[:, None]).mean(1)
    predicted = expit(logits + rng.normal(0, 1, POOL_SIZE))
    for _ in range(60 if team_size > 100 else 200):
        drawn = rng.choice(POOL_SIZE, SAMPLE_SIZE, replace=False)
        annotators = rng.choice(1000, team_size, replace=False)
        votes = simulate_team_votes(rng, logits[drawn], crowd_effects[annotators], votes_per_item)
        assisted, votes_only = estimate_pool_shares(
            votes, build_sample(predicted[drawn] - predicted.mean()), team_is_population=is_population
        )
        covered.append(
            assisted[1].low <= (true_shares[annotators] if is_population else true_shares).mean() <= assisted[1].high
        )
        assert get_width(assisted[1]) <= get_width(votes_only[1])
        assert assisted[0].value + assisted[1].value == pytest.approx(1)
    assert np.mean(covered) >= 0.92


def test_predictions_guests_and_team_population_narrow_interval():
    rng = np.random.default_rng(0)
    widths = []
    for _ in range(20):
        logits = rng.normal(0, 3, SAMPLE_SIZE)
        effects = rng.normal(0, 1, 18)
        votes = simulate_team_votes(rng, logits, effects[:3])
        sample = build_sample(expit(logits) - 0.5)
        guest_votes = simulate_votes(
            rng, logits, effects, rng.permutation(150) % SAMPLE_SIZE, np.arange(3, 18).repeat(10)
        )
        all_votes = VoteArrays(
            *(np.concatenate(pair) for pair in zip(vars(votes).values(), vars(guest_votes).values(), strict=True))
        )
        results = [
            estimate_pool_shares(votes, sample, team_is_population=False)[0],
            estimate_pool_shares(all_votes, sample, team_is_population=False)[0],
            *estimate_pool_shares(votes, sample, team_is_population=True),
        ]
        widths.append([get_width(estimates[1]) for estimates in results])
    team_only, with_guests, as_population, votes_only = np.mean(widths, axis=0)
    assert with_guests < 0.7 * team_only
    assert as_population < min(0.5 * team_only, 0.7 * votes_only)


@pytest.mark.parametrize("team_size", [8, 100])
def test_reweighted_population_interval_has_nominal_coverage(team_size):
    """A quarter of the annotators have a large effect, and their target weight is three quarters."""
    rng = np.random.default_rng(0)
    covered = []
    errors = []
    logits = rng.normal(-1, 1.5, POOL_SIZE)
    is_biased = np.arange(team_size) % 4 == 0
    crowd_effects = rng.normal(0, 0.5, 1000) + 2 * (np.arange(1000) < 750)
    truth = expit(logits + crowd_effects[:, None]).mean()
    for _ in range(150):
        votes = simulate_team_votes(rng, rng.choice(logits, SAMPLE_SIZE), rng.normal(0, 0.5, team_size) + 2 * is_biased)
        weights = np.where(is_biased, 9, 1)[np.unique(votes.annotator_keys)]
        share = estimate_pool_shares(
            votes, build_sample(np.zeros(SAMPLE_SIZE)), annotator_weights=weights / weights.sum()
        )[0][1]
        covered.append(share.low <= truth <= share.high)
        errors.append(share.value - truth)
    assert np.mean(covered) >= 0.92
    assert abs(np.mean(errors)) < 0.015


def test_cross_fitted_prediction_is_independent_of_item_votes():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 30))
    counts = rng.multinomial(3, [0.5, 0.5], 40)
    changed = counts.copy()
    changed[7] = [30, 0]
    before, after = (
        predict_centered_out_of_fold(features, c[None], np.ones(40, bool), features)[0][0] for c in (counts, changed)
    )
    assert np.array_equal(before[7], after[7])
    assert not np.allclose(before[8], after[8])


def test_annotator_effects_are_shrunk_with_nominal_coverage():
    rng = np.random.default_rng(0)
    covered = []
    errors = []
    for _ in range(40):
        logits = rng.normal(0, 1.5, 60)
        effects = rng.normal(0, 0.6, 12)
        truth = expit(logits + effects[:, None]).mean(1)
        model = LabelBiasModel(simulate_team_votes(rng, logits, effects), same_items=True)
        means, margins = model.estimate_posterior(np.eye(12) - 1 / 12)
        covered.append(np.abs(means[:, 1] - truth + truth.mean()) <= margins[:, 1])
        errors.append(
            [
                np.square(estimate[:, 1] - truth + truth.mean()).mean()
                for estimate in (means, model.estimate_least_squares())
            ]
        )
    assert np.mean(covered) >= 0.9
    assert np.mean(errors, axis=0)[0] < 0.8 * np.mean(errors, axis=0)[1]


def test_annotator_effect_is_not_confounded_by_item_assignment():
    logits = np.repeat([9.0, -9.0], 30)
    items = np.r_[np.arange(60).repeat(2), np.arange(30)]
    annotators = np.r_[np.tile([0, 1], 60), [2] * 30]
    model = LabelBiasModel(
        simulate_votes(np.random.default_rng(0), logits, np.zeros(3), items, annotators), same_items=True
    )
    assert np.abs(model.estimate_posterior(np.eye(3) - 1 / 3)[0]).max() < 0.01


@pytest.mark.parametrize(("groups", "gap"), [("aaabbb", 0), ("aabbbbccccccdddd", 0), ("aaaaaabbbbbb", 2.5)])
def test_compare_groups_controls_false_positive_rate_and_has_power(groups, gap):
    rng = np.random.default_rng(0)
    detections = []
    for _ in range(200):
        effects = rng.normal(0, 0.7, len(groups)) + gap * (np.array(list(groups)) == "a")
        votes = simulate_team_votes(rng, rng.normal(-1, 1, 300), effects, votes_per_item=5)
        result = compare_groups(
            LabelBiasModel(votes, same_items=True), votes.indicators, dict(enumerate(groups)), ("x", "y")
        )
        detections.append(any(group.differs for group in result.groups.values()))
    assert np.mean(detections) >= 0.95 if gap else np.mean(detections) <= 0.07


def test_compare_groups_skips_groups_without_shared_items():
    items = np.arange(40).repeat(2)
    votes = simulate_votes(
        np.random.default_rng(0), np.repeat([2.0, -2.0], 20), np.zeros(4), items, items // 20 * 2 + [0, 1] * 40
    )
    result = compare_groups(
        LabelBiasModel(votes, same_items=True), votes.indicators, dict(enumerate("aabb")), ("x", "y")
    )
    assert [group.difference for group in result.groups.values()] == [None, None]


@given(st.lists(st.sampled_from("abc-"), max_size=14))
def test_disclosable_groups_and_remainder_meet_minimum_size(groups):
    disclosed = find_disclosable_groups(
        {key: group for key, group in enumerate(groups) if group != "-"}, range(len(groups))
    )
    assert all(groups.count(group) >= 3 for group in disclosed)
    assert not disclosed or sum(group not in disclosed for group in groups) not in (1, 2)
    if all(groups.count(group) >= 3 for group in groups):
        assert disclosed == set(groups) - {"-"}
