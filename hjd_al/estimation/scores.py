"""The covariates of the prior: model, head and explanation scores, centered so that 0 is uninformative."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from hjd_al.estimation.data import EncodedVotes, Evidence
from hjd_al.estimation.prior import LikelihoodFamily
from hjd_al.schemas import HEAD_PREFIX
from hjd_al.stats.ridge import RidgeDesign, RidgeFit, aggregate_duplicates, compute_left_out_sums
from hjd_al.stats.smoothing import compute_label_shares
from hjd_al.util.arrays import Floats, Ints, Mask, split_rows

MIN_HEAD_ITEMS = 10


@dataclass(frozen=True)
class ScoreScaler:
    """Double-centers a score of shape (n_rows, n_labels), and scales it to unit variance on the rows of its fit."""

    label_means: Floats
    sd: float

    @classmethod
    def fit(cls, score: Floats) -> Self:
        score = score - score.mean(1, keepdims=True)
        score = score[np.isfinite(score).all(1)]
        if len(score) < 2:
            return cls(np.zeros(score.shape[1]), np.inf)  # maps every score to 0
        return cls(score.mean(0), max((score - score.mean(0)).std(), 1e-3))

    def standardize_score(self, score: Floats) -> Floats:
        """Return the standardized `score`. Rows that contain NaN become 0."""
        return np.asarray(np.nan_to_num((score - score.mean(1, keepdims=True) - self.label_means) / self.sd))


@dataclass(frozen=True)
class ScoreHead:
    """A ridge regression from features to the votes, whose predictions have the mean target subtracted.

    Attributes:
        labels: The indices of the labels that it scores: those that were offered on the same items.
        label_shares: Shape (n_labels,). Among its training votes.
        text_hashes: Shape (n_texts,), sorted. Its training texts.
        left_out_predictions: Shape (n_texts, n_targets). Each from a fit without that text and its cluster.
    """

    labels: Ints
    label_shares: Floats
    coefficients: Floats
    intercept: Floats
    text_hashes: Ints
    left_out_predictions: Floats

    def predict_targets(self, features: Floats, text_hashes: Ints, train_mask: Mask, target_mask: Mask) -> Floats:
        """Return predictions of shape (n_items, n_targets). They are 0 outside both masks and for missing features."""
        predictions = np.zeros((len(features), len(self.intercept)))
        is_left_out = train_mask & np.isin(text_hashes, self.text_hashes)
        text_indices = np.searchsorted(self.text_hashes, text_hashes[is_left_out])
        predictions[is_left_out] = self.left_out_predictions[text_indices]
        for rows in split_rows(np.flatnonzero((train_mask | target_mask) & ~is_left_out), features.shape[1]):
            outputs = features[rows] @ self.coefficients + self.intercept
            predictions[rows] = np.where(np.isfinite(outputs), outputs, 0)
        return predictions


@dataclass(frozen=True)
class ScoreTransform:
    """The fitted mapping from the sources' outputs to the covariates of the prior.

    Attributes:
        scalers: By source name.
        explanation_scalers: By stratum: the voted label, and whether a human wrote the explanation. The vote already
            counts for its label, so the mean shift of the stratum is subtracted.
        heads: By source name, one head for each set of labels that were offered together.
    """

    family: LikelihoodFamily
    scalers: dict[str, ScoreScaler]
    explanation_scalers: dict[int, ScoreScaler]
    heads: dict[str, list[ScoreHead]] = field(default_factory=dict)

    @classmethod
    def fit(cls, evidence: Evidence, family: LikelihoodFamily) -> Self:
        """Fit the scalers to the training items. `fit_heads` adds the heads."""
        is_train_vote = evidence.train[evidence.votes.item_indices]
        strata = _get_explanation_strata(evidence.votes)[is_train_vote]
        shifts = evidence.votes.explanation_shifts[is_train_vote]
        return cls(
            family,
            {name: ScoreScaler.fit(score[evidence.train]) for name, score in evidence.scores.items()},
            {stratum: ScoreScaler.fit(shifts[strata == stratum]) for stratum in np.unique(strata).tolist()},
        )

    def fit_heads(self, evidence: Evidence, votes: Floats, train_mask: Mask) -> Self:
        """Return a copy with heads for each feature set, fitted to the items in `train_mask`.

        `votes`, shape (n_votes, n_labels), are the one-hot or debiased votes from which the targets are computed.
        """
        counts = evidence.sum_by_item(votes)
        is_offered = evidence.sum_by_item(evidence.votes.is_offered) > 0
        patterns, pattern_indices = np.unique(np.packbits(is_offered[train_mask], axis=0), axis=1, return_inverse=True)
        heads: dict[str, list[ScoreHead]] = {name: [] for name in evidence.features}
        for name, features in evidence.features.items():
            is_usable = train_mask & np.isfinite(features).all(1)
            for pattern in range(patterns.shape[1]):  # fit a label only to the items on which it was offered
                labels = np.flatnonzero(pattern_indices.ravel() == pattern)
                fit_rows = np.flatnonzero(is_usable & is_offered[:, labels[0]])
                if head := _fit_head(self.family, evidence, name, counts, fit_rows, labels):
                    heads[name].append(head)
        return replace(self, heads=heads)

    def compute_model_scores(self, evidence: Evidence) -> dict[str, Floats]:
        """Return the standardized scores by name. A source that `evidence` lacks has scores of 0."""
        zeros = np.zeros(evidence.counts.shape)
        return {
            name: scaler.standardize_score(evidence.scores[name]) if name in evidence.scores else zeros
            for name, scaler in self.scalers.items()
        }

    def compute_head_scores(self, evidence: Evidence, train_mask: Mask, target_mask: Mask) -> dict[str, Floats]:
        """Return the heads' scores by name, shape (n_items, n_labels). A source that `evidence` lacks has scores of 0.

        Args:
            train_mask: Shape (n_items,). The items of the fit. Their scores do not depend on the votes on their own
                text or in their own cluster.
            target_mask: Shape (n_items,). Other items to score.
        """
        scores = {HEAD_PREFIX + name: np.zeros(evidence.counts.shape) for name in self.heads}
        for name, features in evidence.features.items():
            for head in self.heads.get(name, []):
                predictions = head.predict_targets(features, evidence.text_hashes, train_mask, target_mask)
                score = self.family.to_head_score(predictions, head.label_shares)
                scores[HEAD_PREFIX + name][:, head.labels] = score[:, head.labels]
        return scores

    def compute_explanation_scores(self, votes: EncodedVotes) -> Floats:
        """Return each explanation's shift of the judge's scores, standardized, with shape (n_votes, n_labels)."""
        scores = np.zeros_like(votes.explanation_shifts)
        strata = _get_explanation_strata(votes)
        for stratum, scaler in self.explanation_scalers.items():
            scores[strata == stratum] = scaler.standardize_score(votes.explanation_shifts[strata == stratum])
        return scores


def _get_explanation_strata(votes: EncodedVotes) -> Ints:
    return np.asarray(2 * votes.label_indices + votes.has_human_explanation)


def _fit_head(
    family: LikelihoodFamily, evidence: Evidence, source: str, counts: Floats, fit_rows: Ints, labels: Ints
) -> ScoreHead | None:
    """Fit a head to `fit_rows`. Returns None if they have fewer than `MIN_HEAD_ITEMS` distinct texts."""
    first_indices, _, counts = aggregate_duplicates(evidence.text_hashes[fit_rows], counts[fit_rows])
    if len(first_indices) < MIN_HEAD_ITEMS:
        return None
    vote_counts = counts.sum(1, keepdims=True).round(9)  # debiasing adds a rounding error that differs by subtask
    targets = family.compute_head_targets(counts / vote_counts)
    weights = vote_counts / (vote_counts + 5)  # the precision of a target saturates with its vote count
    rows = fit_rows[first_indices]
    features = evidence.features[source][rows]
    clusters = None if evidence.clusters is None else evidence.clusters[rows]
    if source in evidence.option_sources:
        ridge = _fit_option_ridge(features, targets, weights, clusters)
    else:
        create_design = evidence.ridge_cache.get_design if evidence.ridge_cache else RidgeDesign
        ridge = create_design(features, weights[:, 0], clusters).fit_targets(targets)
        ridge = _subtract_mean_target(ridge, targets, weights, clusters)
    return ScoreHead(
        labels,
        compute_label_shares(np.maximum(counts.sum(0, keepdims=True), 0)),
        ridge.coefficients,
        ridge.intercept,
        evidence.text_hashes[rows],
        ridge.loo_predictions,
    )


def _subtract_mean_target(ridge: RidgeFit, targets: Floats, weights: Floats, clusters: Ints | None) -> RidgeFit:
    weighted_total = (weights * targets).sum(0)
    # The leave-one-out mean is negatively correlated with the item's target, so subtract it to prevent leakage.
    remaining_totals = weighted_total - compute_left_out_sums(weights * targets, clusters)
    remaining_weights = weights.sum() - compute_left_out_sums(weights, clusters)
    return RidgeFit(
        ridge.coefficients,
        ridge.intercept - weighted_total / weights.sum(),
        ridge.loo_predictions - remaining_totals / remaining_weights,
    )


def _fit_option_ridge(features: Floats, shares: Floats, weights: Floats, clusters: Ints | None) -> RidgeFit:
    """Fit one regression for all options, from an option's features to its share, both centered within the item.

    Args:
        features: Shape (n_items, n_options * n_option_features).
        shares: Shape (n_items, n_options).
        weights: Shape (n_items, 1).
    """
    item_count, option_count = shares.shape
    blocks = features.reshape(item_count, option_count, -1)
    if clusters is None or np.ptp(clusters) == 0:  # a cluster of all rows would be left out one option at a time
        clusters = np.arange(item_count)
    design = RidgeDesign(
        (blocks - blocks.mean(1, keepdims=True)).reshape(shares.size, -1),
        weights.repeat(option_count),
        clusters.repeat(option_count),
    )
    ridge = design.fit_targets((shares - shares.mean(1, keepdims=True)).reshape(-1, 1))
    centering = np.eye(option_count) - 1 / option_count
    return RidgeFit(
        np.kron(centering, ridge.coefficients), np.zeros(option_count), ridge.loo_predictions.reshape(shares.shape)
    )
