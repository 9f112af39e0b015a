"""The `head` predictor: ridge regression from frozen encoder features to the MJDs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors.numpy import load, save
from scipy.special import log_softmax, softmax
lazy from scipy.optimize import minimize

from hjd_al.questions import Question
from hjd_al.stats.posterior import normalize_rows
from hjd_al.stats.ridge import RidgeDesign, aggregate_duplicates
from hjd_al.stats.smoothing import DirichletSmoother, smooth_counts
from hjd_al.util.arrays import Floats, Ints, split_rows

_MIN_PROBABILITY = 1e-3  # keeps one near-zero MJD from dominating a fit to logarithms
_SQRT_SCALE = 4  # makes square roots vary about as much as logarithms
_MIX_PENALTY = 1.0
_TENSOR_KEYS = ("coefficients", "intercept", "centre")  # a stored format, in the order of Head's fields


@dataclass(frozen=True)
class RidgeHead:
    coefficients: Floats  # (n_features, n_labels), or (n_option_features, 1) if fitted `by_option`
    intercept: Floats
    centre: Floats  # feature means, imputed for a text that the encoder does not support

    def predict(self, features: Floats) -> Floats:
        """Return probabilities of shape (n_items, n_labels) for `features` of shape (n_items, n_features)."""
        return np.asarray(predict_subtasks([self], features)[0])


def predict_subtasks(heads: Sequence[RidgeHead], features: Floats) -> Floats:
    """Return probabilities of shape (n_heads, n_items, n_labels), from heads that were fitted to the same features."""
    coefficients = np.hstack([head.coefficients for head in heads])
    outputs = [
        np.where(np.isfinite(chunk), chunk, heads[0].centre).reshape(-1, len(coefficients)) @ coefficients
        for chunk in split_rows(features, features.shape[1])
    ]
    logits = np.stack(np.hsplit(np.concatenate(outputs), len(heads))).reshape(len(heads), len(features), -1)
    return np.asarray(softmax(logits + np.array([head.intercept for head in heads])[:, None], axis=2))


class HeadTrainer:
    """Fits any number of heads to the same items, with one decomposition of their features.

    Args:
        features: Shape (n_items, n_features). Non-finite values are imputed with the column mean.
        text_hashes: Shape (n_items,). Rows with equal hashes are pooled.
        clusters: Shape (n_items,). The items of a cluster are left out together.
        by_option: Whether one regression scores every option from that option's features.
    """

    def __init__(
        self, features: Floats, text_hashes: Ints, clusters: Ints | None = None, *, by_option: bool = False
    ) -> None:
        self._text_hashes = text_hashes
        self._by_option = by_option
        first_rows = np.unique(text_hashes, return_index=True)[1]
        self._clusters = None if clusters is None else clusters[first_rows]
        self._features = features = features[first_rows]
        self._feature_means = features.mean(0, np.float64)
        if not np.isfinite(self._feature_means).all():
            finite_mask = np.isfinite(features)
            self._feature_means = features.sum(0, np.float64, where=finite_mask) / np.maximum(finite_mask.sum(0), 1)
            np.copyto(features, self._feature_means, where=~finite_mask)  # the indexing above made a copy
        self._design: RidgeDesign | None = None

    def fit_mjds(self, mjds: Floats) -> RidgeHead:
        """Fit ridge regressions to the log and square-root MJDs, and mix them by their left-out cross-entropy.

        `mjds` has shape (n_items, n_labels).
        """
        mjds = normalize_rows(aggregate_duplicates(self._text_hashes, mjds)[2])
        rows_per_text = mjds.shape[1] if self._by_option else 1
        design_matrix = self._features.reshape(len(mjds) * rows_per_text, -1)
        if len(mjds) < 3:
            intercept = np.log(np.maximum(mjds.mean(0), _MIN_PROBABILITY))
            coefficients = np.zeros((design_matrix.shape[1], mjds.shape[1] // rows_per_text))
            return RidgeHead(coefficients, intercept, self._feature_means)
        if self._design is None:  # the number of options is first known here
            row_clusters = None if self._clusters is None else self._clusters.repeat(rows_per_text)
            self._design = RidgeDesign(design_matrix, np.ones(len(design_matrix)), row_clusters, pool_leverages=True)
        # Logarithms suit high-entropy items, and square roots suit items with several near-zero probabilities.
        transformed = np.stack([np.log(np.maximum(mjds, _MIN_PROBABILITY)), _SQRT_SCALE * np.sqrt(mjds)], axis=-1)
        targets = (transformed - transformed.mean(1, keepdims=True)).reshape(len(design_matrix), -1)
        ridge = self._design.fit_targets(targets)
        mix_weights = _fit_mix_weights(ridge.loo_predictions.reshape(transformed.shape), mjds)
        return RidgeHead(
            ridge.coefficients.reshape(design_matrix.shape[1], -1, 2) @ mix_weights,
            ridge.intercept.reshape(-1, 2) @ mix_weights,
            self._feature_means,
        )

    def fit_votes(self, counts: Ints) -> RidgeHead:
        """Fit to vote `counts`, shape (n_items, n_labels), with half the usual smoothing, as the ridge also shrinks."""
        smoother = DirichletSmoother(counts)
        return self.fit_mjds(smooth_counts(counts, smoother.label_shares, smoother.concentration / 2))


def fit_vote_heads(features: Floats, counts: Ints, text_hashes: Ints, *, by_option: bool = False) -> list[RidgeHead]:
    """Fit a head to each subtask's vote `counts`, of shape (n_subtasks, n_items, n_labels)."""
    return list(map(HeadTrainer(features, text_hashes, by_option=by_option).fit_votes, counts))


@dataclass(frozen=True)
class QuestionHeads:
    """One ridge head per subtask of a question."""

    question: Question
    subtask_heads: list[RidgeHead]

    @classmethod
    def fit(
        cls, question: Question, features: Floats, mjds: Floats, text_hashes: Ints, clusters: Ints | None = None
    ) -> Self:
        trainer = HeadTrainer(features, text_hashes, clusters, by_option=question.task.options)
        return cls(question, list(map(trainer.fit_mjds, question.split_by_subtask(mjds))))

    def predict(self, features: Floats) -> Floats:
        return self.question.merge_subtasks(predict_subtasks(self.subtask_heads, features))

    def to_linear_layer(self) -> tuple[Floats, Floats]:
        """Return the weight and the bias of the labels' logits, shaped as in `RidgeHead`.

        In a "multi" question, each label's logit is that of selecting it.
        """
        if not self.question.is_multilabel:
            return self.subtask_heads[0].coefficients, self.subtask_heads[0].intercept
        contrast = np.array([1, -1])
        weight = np.column_stack([head.coefficients @ contrast for head in self.subtask_heads])
        return weight, np.array([head.intercept @ contrast for head in self.subtask_heads])

    def to_bytes(self) -> bytes:
        arrays = {
            f"{n}.{key}": array
            for n, head in enumerate(self.subtask_heads)
            for key, array in zip(_TENSOR_KEYS, (head.coefficients, head.intercept, head.centre), strict=True)
        }
        return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, question: Question, data: bytes) -> Self:
        arrays = load(data)
        subtask_indices = range(len(question.subtasks))
        return cls(question, [RidgeHead(*(arrays[f"{n}.{key}"] for key in _TENSOR_KEYS)) for n in subtask_indices])


def _fit_mix_weights(outputs: Floats, mjds: Floats) -> Floats:
    """Return the weight of each target transform, by penalized cross-entropy. The weights also set the temperature.

    Args:
        outputs: Left-out ridge outputs, of shape (n_items, n_labels, n_transforms).
        mjds: Shape (n_items, n_labels).
    """
    prior_weights = np.array([0.8, 0.0])
    outputs = np.ascontiguousarray(outputs.T)  # sums over a short last axis are slow
    mjds = np.ascontiguousarray(mjds.T)

    def compute_loss_and_gradient(mix_weights: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(np.tensordot(mix_weights, outputs, 1), axis=0)
        deviation = mix_weights - prior_weights
        value = _MIX_PENALTY * deviation @ deviation / 2 - (mjds * log_probabilities).sum()
        return float(value), _MIX_PENALTY * deviation + np.tensordot(outputs, np.exp(log_probabilities) - mjds)

    return np.asarray(minimize(compute_loss_and_gradient, prior_weights, jac=True, bounds=[(0, 2)] * 2).x)
