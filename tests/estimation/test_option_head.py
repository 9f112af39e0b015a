"""The estimator's head for many items with their own options, which is one regression for all positions."""

import numpy as np
import pytest
from scipy.special import softmax

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model

OPTION_COUNT = 4


def fit_design(features, counts, clusters=None):
    keys = np.arange(len(counts))
    evidence = Evidence(
        EncodedVotes.from_counts(counts),
        keys,
        np.ones(len(keys), bool),
        features={"encoder": features.reshape(len(keys), -1)},
        clusters=clusters,
        option_sources=("encoder",),
    )
    return fit_hierarchical_model(evidence.select_items(keys)).design


def test_head_learns_from_all_positions_and_ignores_order():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, OPTION_COUNT, 30))
    counts = rng.multinomial(3, softmax(2 * features[..., 0], axis=1))
    [head] = fit_design(features, counts).transform.heads["encoder"]
    new_features = rng.normal(size=(200, OPTION_COUNT, 30))
    predictions, reversed_predictions = (
        values.reshape(200, -1) @ head.coefficients + head.intercept for values in (new_features, new_features[:, ::-1])
    )
    assert reversed_predictions[:, ::-1] == pytest.approx(predictions)
    assert np.mean(predictions.argmax(1) == new_features[..., 0].argmax(1)) > 0.75


@pytest.mark.parametrize(("copy_count", "clusters"), [(1, None), (1, np.zeros(30, int)), (2, np.arange(30).repeat(2))])
def test_score_on_noise_is_uncorrelated_with_votes_of_item_and_cluster(copy_count, clusters):
    correlations = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = np.arange(30).repeat(copy_count)
        counts = rng.multinomial(3, rng.dirichlet(np.ones(OPTION_COUNT), 30))[rows]
        features = rng.normal(size=(30, OPTION_COUNT, 200))[rows]
        scores = fit_design(features, counts, clusters).scores["head on encoder"]
        correlations.append(np.corrcoef(scores.ravel(), counts.ravel())[0, 1])
    assert abs(np.mean(correlations)) < 0.1
