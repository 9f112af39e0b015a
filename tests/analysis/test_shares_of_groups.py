import numpy as np
import pytest

from hjd_al.analysis.sampling_weights import compute_sampling_weights
from hjd_al.errors import InputError
from hjd_al.selection.batch import select_next_batch
from hjd_al.stats.prediction_powered import PoolSample, estimate_pool_shares
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.task import Item, Vote, VotedItem
from tests.campaign.test_item_groups import FAST_SETTINGS, build_grouped_rows


def simulate_selection(project, seed):
    """Select three rounds, and return the item keys and their sampling weights."""
    with project._lock_for_writing() as context:
        context.settings = context.settings.model_copy(update={"seed": seed})
        for table in ("draws", "selections", "rounds"):
            context.store.db.execute(f"DELETE FROM {table}")
        for _ in range(3):
            select_next_batch(
                context,
                lambda keys, count, rng: dict.fromkeys(rng.choice(keys, count, replace=False).tolist(), "random"),
            )
        requests = sorted(context.store.campaign.list_requests(), key=lambda request: request.item)
        keys, rounds, held_out = map(
            np.array, zip(*((r.item, r.round, r.split == "holdout") for r in requests), strict=True)
        )
        return keys, compute_sampling_weights(context.store, keys, np.zeros(len(keys), bool), rounds, held_out)


def test_sampling_weights_match_group_sizes_despite_early_holdout(make_project):
    project = make_project(round__size=30, selector__kind="random")
    project.add(build_grouped_rows(range(800), lambda n: max(0, n // 100 - 3)))
    keys, sampling = simulate_selection(project, 0)
    held_out = project.store.clusters.get_held_out_mask(keys)
    held_out_share = project.store.clusters.get_held_out_mask(np.arange(1, 801)).mean()
    assert sampling.weights.sum() == pytest.approx(800)
    assert sampling.weights[held_out].sum() == pytest.approx(800 * held_out_share)
    assert sampling.clusters is None


def test_interval_coverage_when_only_held_out_groups_are_random(make_project):
    project = make_project(round__size=60, holdout__share=0.25, selector__kind="least-confidence")
    project.add(build_grouped_rows(range(1200), lambda n: n // 20))
    is_positive, covered = np.arange(1201) <= 600, []  # the groups differ as much as they can
    for seed in range(60):
        keys, sampling = simulate_selection(project, seed)
        rows = np.flatnonzero(sampling.weights).tolist()
        voted_items = [
            VotedItem(Item(row, "", (), 0), (Vote(row, row, "yes" if is_positive[keys[row]] else "no"),), "holdout", 1)
            for row in rows
        ]
        ones = np.ones(len(keys))
        sample = PoolSample(1200, sampling.weights, ones, np.zeros((len(keys), 2)), np.zeros(2), 0, sampling.clusters)
        estimate = estimate_pool_shares(
            VoteArrays.from_voted_items(voted_items, ["yes", "no"], lambda answer: [answer]), sample
        )[0][0]
        covered.append(estimate.low <= 0.5 <= estimate.high)
    assert np.mean(covered) >= 0.9


def test_sampling_weights_reject_too_few_held_out_groups(make_project):
    project = make_project(round__size=30, selector__kind="least-confidence")
    project.add(build_grouped_rows(range(400), lambda n: n % 8))
    with pytest.raises(InputError, match="2 groups"):
        simulate_selection(project, 0)


def test_shares_notes_when_only_held_out_groups_are_sampled(make_project, llm, backend):
    project = make_project(
        round__size=120, holdout__share=0.3, **FAST_SETTINGS | {"selector__kind": "least-confidence"}
    )
    project.add(build_grouped_rows(range(300), lambda n: n // 5))
    project.round(board=backend)
    backend.cast_votes()
    project.round(board=backend)
    result = project.shares()
    assert any("held-out groups" in note for note in result.notes)
    assert all(estimate.low < 1 / 3 < estimate.high for estimate in result.shares.values())
