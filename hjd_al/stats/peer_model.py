"""Predict an annotator's votes from the other votes on the same items, net of each peer's own label shares."""

from dataclasses import dataclass

import numpy as np

from hjd_al.util.arrays import Floats, Ints, Mask

_PRIOR_VOTES = 5  # weight of the overall label shares in an annotator's estimated shares
_PRIOR_PAIRS = 10  # weight of a correlation of 0
_CORRELATION_BOUNDS = (0.01, 0.8)
_MIN_SHARE = 0.001


@dataclass(frozen=True)
class AnnotatorResponses:
    """One annotator's votes on one subtask, restricted to the items that also have a peer's vote."""

    indicators: Floats  # (n_votes, n_labels), one-hot
    peer_shares: Floats  # (n_votes, n_labels): label shares of the other votes on the item
    item_effects: Floats  # (n_votes, n_labels), or (n_votes, 1) on a scale: the item's deviation from the mean
    scores: Floats  # (n_votes, n_labels): a typical annotator's log-odds, up to a constant for each label
    typical_shares: Floats  # (n_labels,): the median annotator's expected label shares on these items
    is_ordinal: bool

    @property
    def label_counts(self) -> Floats:
        return np.asarray(self.indicators.sum(0))


class PeerModel:
    """A random-effects model of the counted `votes`, given as rows of (item index, annotator, label index)."""

    def __init__(self, votes: Ints, item_count: int, label_count: int, *, is_ordinal: bool) -> None:
        items, annotators, labels = votes.T
        self._is_ordinal = is_ordinal
        self._identity = np.eye(label_count)
        indicators = self._identity[labels]
        self._shares = (indicators.sum(0) + 0.5) / (len(indicators) + label_count / 2)
        ranks = _compute_centered_ranks(self._shares)
        self._projection = ranks[:, None] / np.sqrt(self._shares @ ranks**2) if is_ordinal else self._identity
        annotator_counts = _aggregate_by_index(annotators, indicators, annotators.max(initial=0) + 1)[annotators]
        exposures = self._estimate_shares(annotator_counts)
        self._median_shares = np.median(exposures, axis=0) if len(votes) else self._shares
        self._counts = _aggregate_by_index(items, indicators, item_count)
        self._exposures = _aggregate_by_index(items, exposures, item_count)
        squares = np.square((indicators - exposures) @ self._projection).sum(1)
        self._squares = np.bincount(items, squares, item_count)
        self._pair_totals = self._aggregate_pairs(self._counts, self._exposures, self._squares)

    def compute_agreement(self, items: Ints, labels: Ints, is_counted: Mask) -> Floats:
        """Return the share of the other votes on each vote's item that equal it, or NaN if there is none.

        All arrays have shape (n_votes,). `is_counted` marks the votes that are among the model's.
        """
        peer_counts = self._counts.sum(1)[items] - is_counted
        return np.asarray((self._counts[items, labels] - is_counted) / np.where(peer_counts > 0, peer_counts, np.nan))

    def compute_mean_agreement(self) -> float:
        """Return the mean of `compute_agreement` over the model's votes that have a peer, or 0 if none has."""
        counts = self._counts[self._counts.sum(1) > 1]
        return float((counts * (counts - 1) / (counts.sum(1, keepdims=True) - 1)).sum() / max(1, counts.sum()))

    def compare_votes(self, items: Ints, labels: Ints, *, is_counted: bool) -> tuple[Ints, AnnotatorResponses]:
        """Return those `items` that have a peer's vote, and the annotator's responses on them.

        `items` and `labels` have shape (n_votes,). If `is_counted`, they are all of one annotator's rows in the model's
        votes, and are excluded from the peers' statistics.
        """
        indicators = self._identity[labels]
        self_counts = indicators * is_counted
        self_shares = self._estimate_shares(indicators.sum(0, keepdims=True)) * is_counted
        counts = self._counts[items] - self_counts
        exposures = self._exposures[items] - self_shares
        squares = self._squares[items] - np.square((self_counts - self_shares) @ self._projection).sum(1)
        products, norms, pair_count = (
            self._pair_totals
            - self._aggregate_pairs(self._counts[items], self._exposures[items], self._squares[items])
            + self._aggregate_pairs(counts, exposures, squares)
        )
        correlation = products / norms * pair_count / (pair_count + _PRIOR_PAIRS) if norms > 1e-9 else 0.0
        concentration = 1 / np.clip(correlation, *_CORRELATION_BOUNDS) - 1

        has_peers = counts.any(1)
        indicators = indicators[has_peers]
        counts = counts[has_peers]
        exposures = exposures[has_peers]
        peer_counts = counts.sum(1, keepdims=True)
        item_effects = (counts - exposures) @ self._projection / (concentration + peer_counts)
        if self._is_ordinal:  # ranks among the annotator's own ratings, which a shift of their scale does not change
            ranks = np.sqrt(12) * _compute_centered_ranks(indicators.sum(0) / max(1, len(indicators)))
            residual_variances = 1 - peer_counts / (concentration + peer_counts) / (concentration + 1)
            scores = item_effects * ranks / residual_variances
        else:
            prior_counts = concentration * self._shares
            scores = np.log((prior_counts + counts) / (prior_counts + exposures))
        mean_residuals = ((counts - exposures) / peer_counts).sum(0) / max(1, len(indicators))
        typical_shares = np.maximum(self._median_shares + mean_residuals, _MIN_SHARE)
        return items[has_peers], AnnotatorResponses(
            indicators,
            counts / peer_counts,
            item_effects,
            scores,
            typical_shares / typical_shares.sum(),
            self._is_ordinal,
        )

    def _estimate_shares(self, counts: Floats) -> Floats:
        return np.asarray((counts + _PRIOR_VOTES * self._shares) / (counts.sum(1, keepdims=True) + _PRIOR_VOTES))

    def _aggregate_pairs(self, counts: Floats, exposures: Floats, squares: Floats) -> Floats:
        """Over all pairs of votes on one item, sum the residuals' products and squares, and count the pairs."""
        vote_counts = counts.sum(1)
        products = np.square((counts - exposures) @ self._projection).sum() - squares.sum()
        return np.array([products, squares @ (vote_counts - 1), vote_counts @ (vote_counts - 1) / 2])


def _compute_centered_ranks(shares: Floats) -> Floats:
    return np.asarray(shares.cumsum() - shares / 2 - 0.5)


def _aggregate_by_index(indices: Ints, rows: Floats, size: int) -> Floats:
    return np.column_stack([np.bincount(indices, column, size) for column in rows.T]).astype(float)
