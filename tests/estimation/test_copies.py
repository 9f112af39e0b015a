"""Copies of a text pool their votes, and an annotator's repeats are thinned to their effective number."""

import numpy as np
import pytest

from hjd_al.estimation.data import EncodedVotes, Evidence, TargetPopulation
from hjd_al.estimation.fitting import TOO_FEW_TEXTS_NOTE, estimate_calibrated, estimate_smoothed
from tests.conftest import add_votes, export_rows_by_id
from tests.estimation.synthetic_data import SyntheticDataset


def build_copy_evidence(items, labels, annotators, text_hashes, **options):
    votes = EncodedVotes.from_indices(*map(np.asarray, (items, labels, annotators)), np.ones((len(items), 3), bool))
    return Evidence(votes, np.asarray(text_hashes), **{"train": np.ones(len(text_hashes), bool)} | options)


@pytest.mark.parametrize("estimator", ["calibrated", "votes"])
def test_copies_share_one_estimate_from_all_their_votes(make_project, embeddings, estimator):
    project = make_project(judge__model="", explainer__model="", estimator__kind=estimator)
    rng = np.random.default_rng(0)
    project.add([{"id": str(index), "text": "The same kettle."} for index in range(100)])
    labels = iter(rng.permutation(["red"] * 180 + ["green"] * 90 + ["blue"] * 30).tolist())
    add_votes(
        project, [(str(index), f"w{key}", next(labels)) for index in range(100) for key in rng.permutation(12)[:3]]
    )
    rows = list(export_rows_by_id(project).values())
    low, high = rows[0]["mjd_interval"]["red"]
    assert all(row["mjd"] == rows[0]["mjd"] and sum(row["votes"].values()) == 3 for row in rows)
    assert rows[0]["mjd"]["red"] == pytest.approx(0.6, abs=0.03)
    assert 0.45 < low < 0.6 < high < 0.75
    assert (TOO_FEW_TEXTS_NOTE in project.status().summary.notes) == (estimator == "calibrated")


@pytest.mark.parametrize("estimate", [estimate_smoothed, lambda evidence: estimate_calibrated(evidence, None)])
def test_identical_repeats_add_no_information(estimate):
    votes = SyntheticDataset(60).build_votes()
    original_estimates = estimate(
        build_copy_evidence(votes.item_indices, votes.label_indices, votes.annotator_indices, np.arange(60))
    )
    items = np.concatenate([votes.item_indices + 60 * copy_index for copy_index in range(4)])
    repeated_estimates = estimate(
        build_copy_evidence(
            items, np.tile(votes.label_indices, 4), np.tile(votes.annotator_indices, 4), np.arange(240) % 60
        )
    )
    assert repeated_estimates.mjds == pytest.approx(np.tile(original_estimates.mjds, (4, 1)))
    assert repeated_estimates.intervals == pytest.approx(np.tile(original_estimates.intervals, (4, 1, 1)))


@pytest.mark.parametrize("consistency", [0, 0.8])
def test_interval_coverage_with_repeated_votes(consistency):
    coverages = []
    for dataset in (SyntheticDataset(60, seed=seed) for seed in range(4)):
        copy_indices, texts, slots = np.indices((5, 60, 3)).reshape(3, -1)
        labels = dataset.rng.multinomial(1, dataset.true_mjds[texts]).argmax(1)
        labels = np.where(dataset.rng.random(900) < consistency, np.tile(labels[:180], 5), labels)
        evidence = build_copy_evidence(60 * copy_indices + texts, labels, 3 * texts + slots, np.arange(300) % 60)
        coverages.append(dataset.compute_coverage(estimate_smoothed(evidence).select_rows(np.arange(60))))
    assert 0.85 < np.mean(coverages) < 0.97


def test_cross_validation_never_predicts_a_vote_from_its_repeat():
    rng = np.random.default_rng(0)
    copy_indices, texts = np.indices((8, 60)).reshape(2, -1)
    labels = np.where(rng.random(480) < 0.5, np.tile(rng.integers(3, size=60), 8), rng.integers(3, size=480))
    # A second annotator per text votes at random, which gives the repeat correlation a reference.
    items = np.r_[60 * copy_indices + texts, 0:60]
    annotators = np.r_[texts, 60:120]
    evidence = build_copy_evidence(items, np.r_[labels, rng.integers(3, size=60)], annotators, np.arange(480) % 60)
    result = estimate_calibrated(evidence, np.arange(480) % 5).cross_validation
    assert (result.items, result.votes_per_item) == (60, 2)
    assert result.methods[-1].log_loss > 0.97 * np.log(3)


def test_held_out_copies_pool_without_changing_training_mjds():
    votes = SyntheticDataset(40).build_votes()
    train = np.arange(42) < 40
    results = []
    for held_out_label in (0, 1):
        items = np.r_[votes.item_indices, 40, 40, 41, 41]
        labels = np.r_[votes.label_indices, [held_out_label] * 4]
        evidence = build_copy_evidence(
            items, labels, np.r_[votes.annotator_indices, 0, 1, 0, 2], np.r_[0:41, 40], train=train
        )
        results.append(estimate_calibrated(evidence, None).mjds)
    assert (results[0][:40] == results[1][:40]).all()
    assert (results[0][40] == results[0][41]).all()
    assert results[0][40, 0] > results[1][40, 0] + 0.2


def test_team_member_has_one_vote_per_text():
    evidence = build_copy_evidence(
        [0, 1, 1, 2], [0, 1, 0, 0], [0, 0, 1, 2], [7, 7, 7], target_population=TargetPopulation(is_team=True)
    )
    assert estimate_calibrated(evidence, None).mjds == pytest.approx(np.tile([5 / 6, 1 / 6, 0], (3, 1)))
