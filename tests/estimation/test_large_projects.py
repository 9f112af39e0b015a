"""The work that subtasks share, and the approximations in large projects. The size limits are lowered to fit."""

from dataclasses import replace

import numpy as np
import pytest

from hjd_al.estimation import cross_validation
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.predictors.cross_fitting import predict_centered_out_of_fold
from hjd_al.predictors.ridge_head import HeadTrainer, fit_vote_heads, predict_subtasks
from hjd_al.stats import ridge
from hjd_al.stats.ridge import RidgeDesign, RidgeDesignCache
from tests.conftest import add_votes
from tests.estimation.synthetic_data import SyntheticDataset, SyntheticTeamDataset
from tests.fakes import LABELS, TASK


def record_calls(monkeypatch, module, name):
    """Return a list that receives the arguments of each call of `module.name`."""
    calls = []
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_ridge_cache_reuses_design_only_for_equal_arguments():
    rng = np.random.default_rng(0)
    features, weights, clusters = rng.normal(size=(20, 4)), rng.uniform(1, 2, 20), np.arange(20) // 2
    cache = RidgeDesignCache()
    design = cache.get_design(features, weights, clusters)
    assert cache.get_design(features.copy(), weights.copy(), clusters.copy()) is design
    assert cache.get_design(features[::-1], weights, clusters) is not design
    assert cache.get_design(features, weights[::-1], clusters) is not design
    assert cache.get_design(features, weights, None) is not design


def test_multi_question_decomposes_each_feature_set_once(make_project, llm, monkeypatch):
    project = make_project(14, TASK | {"kind": "multi"}, judge__model="", explainer__model="")
    add_votes(project, [(str(n), name, LABELS[(n + len(name)) % 3]) for n in range(14) for name in ("a", "bb")])
    decompositions = record_calls(monkeypatch, ridge, "_decompose_gram_matrix")
    head_count = sum(name.startswith("head on") for name in project.update().weights)
    assert len(decompositions) == head_count + 1 == 3  # the predictor has one too


@pytest.mark.parametrize("feature_count", [3, 40])
def test_cluster_residuals_do_not_depend_on_batching(feature_count, monkeypatch):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, feature_count))
    targets = features[:, :2] + rng.normal(size=(30, 2))
    design = RidgeDesign(features, rng.uniform(1, 2, 30), np.arange(30) // 6)
    batched_predictions = design.fit_targets(targets).loo_predictions
    monkeypatch.setattr(ridge, "_MAX_BATCHED_ROWS", 0)
    assert design.fit_targets(targets).loo_predictions == pytest.approx(batched_predictions)


def test_pooled_leverages_give_nearly_the_same_head(monkeypatch):
    dataset = SyntheticDataset(2000)

    def predict_mjds():
        return HeadTrainer(dataset.features, np.arange(2000)).fit_votes(dataset.counts).predict(dataset.features)

    pooled_predictions = predict_mjds()
    monkeypatch.setattr(ridge, "_MIN_POOLED_LEVERAGE_ROWS", np.inf)
    assert 0 < np.abs(pooled_predictions - predict_mjds()).max() < 0.005


@pytest.mark.parametrize("by_option", [False, True])
def test_heads_of_subtasks_equal_separately_fitted_heads(by_option):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 12))
    features[3] = np.nan
    counts = rng.multinomial(3, [0.5, 0.5], (3, 30))
    text_hashes = np.arange(30) % 27
    predictions = predict_subtasks(fit_vote_heads(features, counts, text_hashes, by_option=by_option), features)
    for subtask_counts, subtask_predictions in zip(counts, predictions, strict=True):
        head = HeadTrainer(features, text_hashes, by_option=by_option).fit_votes(subtask_counts)
        assert subtask_predictions == pytest.approx(head.predict(features))


def test_cross_fitting_of_large_sample_takes_two_folds_and_ignores_own_votes(monkeypatch):
    monkeypatch.setattr("hjd_al.predictors.cross_fitting._MAX_FITTED_TEXTS", 100)
    dataset = SyntheticDataset(100)
    changed_counts = dataset.counts.copy()
    changed_counts[7] = [30, 0, 0]
    decompositions = record_calls(monkeypatch, ridge, "_decompose_gram_matrix")
    before, after = (
        predict_centered_out_of_fold(dataset.features, counts[None], np.ones(100, bool), dataset.features)[0][0]
        for counts in (dataset.counts, changed_counts)
    )
    assert len(decompositions) == 2 * 2
    assert np.array_equal(before[7], after[7])
    assert not np.array_equal(before[8], after[8])


@pytest.mark.parametrize(("clusters", "expected_fold_count"), [(None, 1), (np.arange(300), 5)])
def test_large_project_is_tested_on_few_folds_unless_it_has_clusters(monkeypatch, clusters, expected_fold_count):
    monkeypatch.setattr(cross_validation, "_MAX_ITEMS", 60)
    monkeypatch.setattr(cross_validation, "_MAX_SMALL_PROJECT_ITEMS", 100)
    fold_calls = record_calls(monkeypatch, cross_validation, "_predict_fold")
    decompositions = record_calls(monkeypatch, ridge, "_decompose_gram_matrix")
    dataset = SyntheticDataset(300)
    result = dataset.run_estimator(clusters=clusters, scores={}).cross_validation
    assert (result.items, len(fold_calls), len(decompositions)) == (60, expected_fold_count, 1)
    assert result.models_gain.value > 0
    for _, train_items, vote_indices in fold_calls:
        assert len(train_items) == 60
        assert not np.isin(dataset.build_votes().item_indices[vote_indices], train_items).any()


def test_fit_to_selected_items_equals_fit_with_others_held_out():
    evidence = SyntheticTeamDataset(5, item_count=60).build_evidence()
    items = np.flatnonzero(np.arange(60) % 3)
    expected = fit_hierarchical_model(replace(evidence, train=np.isin(np.arange(60), items))).fit.parameters
    parameters = fit_hierarchical_model(evidence.select_items(items)).fit.parameters
    assert parameters.weights == pytest.approx(expected.weights, abs=1e-6)
    assert parameters.log_concentration == pytest.approx(expected.log_concentration, abs=1e-6)
