"""An item without votes gets a calibrated posterior from exactly the sources that scored it."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save
from scipy.special import softmax

from hjd_al.estimation.fitting import estimate_calibrated
from hjd_al.estimation.serialization import append_models, load_models
from hjd_al.estimation.unvoted_items import UnvotedItemModel, build_unvoted_evidence, select_unvoted_rows
from hjd_al.stats.metrics import compute_kl_divergence
from tests.estimation.synthetic_data import SyntheticDataset

ITEM_COUNT = 300


def build_scores(dataset):
    """Return the judge's scores, and scores that make them redundant."""
    return {"judge": dataset.judge_scores, "strong": np.log(dataset.true_mjds + 0.01)}


@pytest.fixture(scope="module")
def model():
    dataset = SyntheticDataset(1000)  # with 300 items, the coverage has a standard deviation of 0.04
    models = estimate_calibrated(dataset.build_evidence(scores=build_scores(dataset), features={}), None).models
    return UnvotedItemModel(*load_models(append_models(save({}), models)))


@pytest.fixture(scope="module")
def unvoted():
    dataset = SyntheticDataset(ITEM_COUNT, seed=1)
    return dataset, replace(build_unvoted_evidence(np.arange(ITEM_COUNT), 3), scores=build_scores(dataset))


def test_missing_source_does_not_leave_the_others_underweighted(model, unvoted):
    dataset, evidence = unvoted
    evidence = select_unvoted_rows(evidence, np.arange(ITEM_COUNT), ("judge",))
    refitted, imputed = model.predict_mjds(evidence), model.model.predict_mjds(evidence)
    assert dataset.compute_kl(refitted.mjds) < 0.8 * dataset.compute_kl(imputed.mjds)
    assert dataset.compute_coverage(imputed) < 0.7
    assert 0.85 < dataset.compute_coverage(refitted) < 0.97


def test_items_with_different_sources_keep_their_order(model, unvoted):
    dataset, evidence = unvoted
    is_scored = np.arange(ITEM_COUNT) % 3 == 1
    scores = {"strong": np.where(is_scored[:, None], evidence.scores["strong"], np.nan), "unknown": dataset.signal}
    evidence = replace(evidence, scores=scores)
    summary = model.predict_mjds(evidence)
    assert model.list_item_sources(evidence)[:3] == [(), ("strong",), ()]
    kls = compute_kl_divergence(dataset.true_mjds, summary.mjds)
    assert kls[is_scored].mean() < 0.1 * kls[~is_scored].mean()
    assert summary.expected_errors[is_scored].mean() < 0.5 * summary.expected_errors[~is_scored].mean()
    assert model.compute_means(evidence) == pytest.approx(summary.mjds)


def test_predictor_counts_as_far_as_other_sources_leave_uncertainty(model, unvoted):
    _, evidence = unvoted
    predictor_mjds = np.tile([0.7, 0.2, 0.1], (ITEM_COUNT, 1))
    shifts = {}
    for sources in [(), ("judge",), ("strong",)]:
        subset = select_unvoted_rows(evidence, np.arange(ITEM_COUNT), sources)
        mjds = model.predict_mjds(subset).mjds
        refined = model.combine_with_predictor(subset, predictor_mjds)
        assert (refined == predictor_mjds).all() == (not sources)
        shifts[sources] = (refined - mjds)[:, 0].mean()
    assert shifts[()] > 2 * shifts["judge",] > 4 * shifts["strong",] > 0


def test_estimates_shrink_only_toward_nearly_calibrated_level_sources(model, unvoted):
    _, evidence = unvoted
    level_model = UnvotedItemModel(replace(model.model, level_source_names=tuple(evidence.scores)))
    weights = {}
    for name in evidence.scores:
        subset = select_unvoted_rows(evidence, np.arange(30), (name,))
        plain, shrunk = (m.combine_with_predictor(subset, np.full((30, 3), 1 / 3)) for m in (model, level_model))
        weights[name] = abs(shrunk - plain).sum() / abs(softmax(subset.scores[name], axis=1) - plain).sum()
    assert weights["strong"] > 5 * weights["judge"] > 0
