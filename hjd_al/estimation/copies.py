"""Pooling of the votes on copies of a text, so that the estimator gets one item per text."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.util.arrays import Floats, Ints

# Pseudo-count of disagreements between annotators. It keeps the repeat correlation near 1 while repeats are few.
_PRIOR_DISAGREEMENTS = 2.0


@dataclass(frozen=True)
class PooledCopies:
    evidence: Evidence  # one row per text, in order of first occurrence, with the votes on all of its copies
    first_items: Ints  # (n_texts,): the index of each text's first item
    text_indices: Ints  # (n_items,): each item's row in `evidence`

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        """Pool by text hash. Training, held-out and unvoted items are never pooled with each other."""
        keys = np.column_stack([evidence.text_hashes, evidence.train, evidence.counts.any(1)])
        _, first_items, key_indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        first_items, text_indices = np.unique(first_items[key_indices], return_inverse=True)
        if len(first_items) == len(text_indices):
            return cls(evidence, first_items, text_indices)
        votes = replace(evidence.votes, item_indices=text_indices[evidence.votes.item_indices])
        pooled = replace(
            evidence,
            votes=votes.sort_rows(),
            text_hashes=evidence.text_hashes[first_items],
            train=evidence.train[first_items],
            scores={name: _compute_mean_scores(scores, text_indices) for name, scores in evidence.scores.items()},
            features={name: features[first_items] for name, features in evidence.features.items()},
            clusters=None if evidence.clusters is None else evidence.clusters[first_items],
        )
        return cls(pooled, first_items, text_indices)


def count_repeats(votes: EncodedVotes) -> Ints:
    """Return, for each vote, the number of votes by its annotator on its item. The shape is (n_votes,)."""
    _, pair_indices, pair_sizes = np.unique(
        _compute_item_annotator_keys(votes), return_inverse=True, return_counts=True
    )
    return np.asarray(pair_sizes[pair_indices])


def thin_repeats(evidence: Evidence, correlation: float) -> Evidence:
    """Reduce an annotator's m votes on one item to their effective number, m / (1 + (m - 1) * `correlation`).

    A `correlation` of 1 keeps one vote per annotator and item. Returns `evidence` itself if it has no repeats.
    """
    votes = evidence.votes
    is_retained = count_repeats(votes) == 1
    if is_retained.all():
        return evidence
    label_count = votes.is_offered.shape[1]
    deficits: dict[int, Floats] = {}
    for pair in _group_repeats(votes):
        item = int(votes.item_indices[pair[0]])
        effective_count = round(len(pair) / (1 + (len(pair) - 1) * correlation))
        if item not in deficits:  # the noise breaks ties without favouring a label
            deficits[item] = np.random.default_rng(abs(int(evidence.text_hashes[item]))).uniform(
                0, 1e-6, (label_count,)
            )
        # Error diffusion: rounding errors carry over to the next annotator, which preserves the item's label shares.
        deficit = deficits[item]
        deficit += effective_count * np.bincount(votes.label_indices[pair], minlength=label_count) / len(pair)
        for _ in range(effective_count):
            candidates = pair[~is_retained[pair]]
            selected_index = candidates[deficit[votes.label_indices[candidates]].argmax()]
            is_retained[selected_index] = True
            deficit[votes.label_indices[selected_index]] -= 1
    return replace(evidence, votes=votes.select_rows(np.flatnonzero(is_retained)))


def estimate_repeat_correlation(evidence: Evidence) -> float:
    """Return 1 - (disagreement within annotators) / (disagreement between annotators), on the same training items."""
    within_disagreement = 0.0
    between_disagreement = _PRIOR_DISAGREEMENTS
    for pair in _group_repeats(evidence.votes):
        item = evidence.votes.item_indices[pair[0]]
        repeat_count = len(pair)
        counts = np.bincount(evidence.votes.label_indices[pair], minlength=evidence.counts.shape[1])
        other_counts = evidence.counts[item] - counts
        if evidence.train[item] and other_counts.any():
            within_disagreement += (repeat_count - 1) * (
                1 - counts @ (counts - 1) / (repeat_count * (repeat_count - 1))
            )
            between_disagreement += (repeat_count - 1) * (
                1 - counts @ other_counts / (repeat_count * other_counts.sum())
            )
    return max(0.0, 1 - within_disagreement / between_disagreement)


def _group_repeats(votes: EncodedVotes) -> list[Ints]:
    """Return the vote indices of each (item, annotator) pair that has two or more votes."""
    pair_keys = _compute_item_annotator_keys(votes)
    indices = np.flatnonzero(count_repeats(votes) > 1)
    indices = indices[np.argsort(pair_keys[indices], kind="stable")]
    return np.split(indices, np.flatnonzero(np.diff(pair_keys[indices])) + 1) if len(indices) else []


def _compute_item_annotator_keys(votes: EncodedVotes) -> Ints:
    """Return one integer per vote that identifies its (item, annotator) pair."""
    return np.asarray(votes.item_indices * (votes.annotator_indices.max(initial=0) + 1) + votes.annotator_indices)


def _compute_mean_scores(scores: Floats, text_indices: Ints) -> Floats:
    """Average over the copies that have a score, since imported scores are given by item id. NaN if none has one."""
    is_scored = np.isfinite(scores).all(1)
    sums = np.zeros((text_indices.max() + 1, scores.shape[1]))
    np.add.at(sums, text_indices[is_scored], scores[is_scored])
    copy_counts = np.bincount(text_indices, is_scored)[:, None]
    return np.asarray(sums / np.where(copy_counts > 0, copy_counts, np.nan))
