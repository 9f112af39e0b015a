"""Score test, on a fixed sample of the items, of whether explanations justify one judge prompt each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hjd_al.estimation.data import Evidence
from hjd_al.estimation.fitting import drop_sorted_column_names
from hjd_al.estimation.hierarchical_model import fit_hierarchical_model
from hjd_al.util.arrays import Floats, Ints
from hjd_al.util.hashing import derive_seed

_SAMPLING_INTERVAL = 8
_MAX_SAMPLE_ITEMS = 150
_MAX_TRAINING_ITEMS = 500  # for the test's fit, so that a large update does not fit all its heads twice
_CRITICAL_Z = 2.0  # the false positive rate is about 1 in 40
_FINITE_DIFFERENCE_STEP = 1e-3


def sample_score_test_rows(evidence: Evidence, seed: int) -> set[int]:
    """Sample training rows by text hash, so that a later round tests the same items and some new ones."""
    hash_by_row = {
        row: derive_seed(seed, "trial", int(evidence.text_hashes[row]))
        for row in np.flatnonzero(evidence.train).tolist()
    }
    sampled_rows = [row for row, row_hash in hash_by_row.items() if row_hash % _SAMPLING_INTERVAL == 0]
    return set(sorted(sampled_rows, key=hash_by_row.__getitem__)[:_MAX_SAMPLE_ITEMS])


def estimate_score_test_fraction(voted_count: int, held_out_share: float) -> float:
    """Return the expected fraction of `voted_count` items that is in the sample."""
    return min((1 - held_out_share) / _SAMPLING_INTERVAL, _MAX_SAMPLE_ITEMS / max(voted_count, 1))


def has_informative_explanations(subtask_evidence: Sequence[Evidence]) -> bool:
    """Run a one-sided score test of whether a positive explanation weight better predicts the items' other votes.

    Votes on one text are dependent, so the gains are summed by text before their variance is estimated.
    """
    testable = [
        (evidence, vote_indices) for evidence in subtask_evidence if len(vote_indices := _find_testable_votes(evidence))
    ]
    text_hashes = [
        evidence.text_hashes[evidence.votes.item_indices[vote_indices]] for evidence, vote_indices in testable
    ]
    if not text_hashes or len(np.unique(np.concatenate(text_hashes))) <= _CRITICAL_Z**2:  # z <= sqrt(n_texts)
        return False
    gains = np.concatenate(
        [_compute_log_likelihood_gains(evidence, vote_indices) for evidence, vote_indices in testable]
    )
    gains_by_text = np.bincount(np.unique(np.concatenate(text_hashes), return_inverse=True)[1], gains)
    return bool(gains_by_text.sum() > _CRITICAL_Z * np.linalg.norm(gains_by_text))


def _find_testable_votes(evidence: Evidence) -> Ints:
    """Return the indices of the votes on whose item another vote has a scored explanation."""
    has_shift = np.isfinite(evidence.votes.explanation_shifts).all(1).astype(float)
    return np.flatnonzero(evidence.sum_by_item(has_shift)[evidence.votes.item_indices] > has_shift)


def _compute_log_likelihood_gains(evidence: Evidence, vote_indices: Ints) -> Floats:
    """Return the gain in each vote's log-likelihood from a small explanation weight, of shape (n_votes,).

    The likelihood is conditional on the other votes on the item and on their explanations.
    """
    train_items = np.flatnonzero(evidence.train)[:_MAX_TRAINING_ITEMS]  # a random sample, as items are sorted by hash
    items = np.union1d(train_items, evidence.votes.item_indices[vote_indices])
    vote_indices = np.searchsorted(np.flatnonzero(np.isin(evidence.votes.item_indices, items)), vote_indices)
    model = fit_hierarchical_model(drop_sorted_column_names(evidence)[0].select_items(items))
    alternative_fit, null_fit = (
        replace(model.fit, explanation_weight=weight) for weight in (_FINITE_DIFFERENCE_STEP, 0)
    )
    return alternative_fit.compute_vote_log_likelihoods(
        model.design, vote_indices
    ) - null_fit.compute_vote_log_likelihoods(model.design, vote_indices)
