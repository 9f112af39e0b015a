import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hjd_al.allocation.policy import FIXED_SAMPLE_SHARE, AllocationPolicy, TrainingItems, VoteGains
from hjd_al.config.round_settings import RoundSettings
from hjd_al.stats.posterior import compute_squared_error_reduction, compute_vote_updates


def build_imported_items(vote_counts, available_counts):
    no_items = np.zeros(len(vote_counts), bool)
    keys = np.arange(len(vote_counts))
    return TrainingItems(keys, vote_counts, vote_counts, vote_counts, available_counts, no_items, no_items)


def build_gains(rng, vote_counts):
    return VoteGains(rng.uniform(0, 0.02, len(vote_counts)), np.full(len(vote_counts), 0.5), vote_counts)


@given(st.integers(0, 999), st.integers(0, 150), st.sampled_from([None, 1, 2]), st.sampled_from([None, 3, 5]))
def test_allocation_respects_quota_annotators_and_bounds(seed, quota, max_per_item, max_votes):
    rng = np.random.default_rng(seed)
    vote_counts, available_counts = rng.integers(1, 5, 60), rng.integers(0, 4, 60)
    settings = RoundSettings(top_up="auto", max_votes=max_votes)
    policy = AllocationPolicy(settings, seed, build_imported_items(vote_counts, available_counts))
    quota = min(quota, policy.spendable_votes)
    sample_votes, top_ups = policy.allocate_votes(quota, build_gains(rng, vote_counts), max_per_item)
    added_votes = sample_votes + top_ups
    assert added_votes.sum() == quota or (max_per_item and 0 < added_votes.sum() < quota)
    assert (added_votes <= np.minimum(available_counts, max_per_item or 99)).all()
    assert ((vote_counts + added_votes)[added_votes > 0] <= (max_votes or 99)).all()
    assert (sample_votes[~policy.sample_mask].sum(), top_ups[policy.sample_mask].sum()) == (0, 0)


def test_sample_of_imported_items_ignores_gains_and_takes_its_share_of_a_small_budget():
    vote_counts = np.ones(2000, int)
    policy = AllocationPolicy(RoundSettings(top_up="auto"), 0, build_imported_items(vote_counts, 2 * vote_counts))
    first, second = (policy.allocate_votes(160, build_gains(np.random.default_rng(s), vote_counts)) for s in (0, 1))
    np.testing.assert_array_equal(first.fixed_sample, second.fixed_sample)
    assert (first.fixed_sample.sum(), (first.top_ups != second.top_ups).any()) == (160 * FIXED_SAMPLE_SHARE, True)


def test_surplus_of_imported_votes_leaves_the_credit_of_new_items():
    counts, no_items = np.array([100, 2]), np.zeros(2, bool)
    items = TrainingItems(np.arange(2), counts, counts, np.array([100, 0]), counts, no_items, no_items)
    assert AllocationPolicy(RoundSettings(top_up="auto"), 0, items).credit == 1


def test_forecast_of_further_votes_matches_a_dirichlet_posterior():
    shapes = np.array([3.0, 1.5, 0.5])
    rng = np.random.default_rng(0)
    draws = rng.dirichlet(shapes, (20_000, 1))
    means, updates = compute_vote_updates(draws)
    gains = VoteGains(compute_squared_error_reduction(means, updates), 1 - np.square(means).sum(1), np.array([2]))
    later_means = (shapes + rng.multinomial(3, draws[:, 0])) / (shapes.sum() + 3)
    expected = later_means.var(0).sum()  # the total reduction from three votes
    assert sum(gains.forecast_reduction(0, number) for number in (3, 4, 5)) == pytest.approx(expected, rel=0.05)
