"""The scores that the user imported from any model."""

from collections.abc import Sequence

import numpy as np

from hjd_al.config.sources import get_source_name
from hjd_al.evidence.base import EvidenceSource, SourceOutputs
from hjd_al.questions import Question
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.scores import ScoreRepository, ScoreSet
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
lazy from hjd_al.evidence.pair_order import convert_pair_order
lazy from hjd_al.runtime.model_provider import ModelClients

_MIN_PROBABILITY = 1e-4  # a zero is usually the result of rounding


class ExternalScoreSource(EvidenceSource):
    """The imported score set `set_name`."""

    def __init__(
        self, set_name: str, question: Question, score_repository: ScoreRepository, item_repository: ItemRepository
    ) -> None:
        self.name = get_source_name(set_name)
        self._set_name = set_name
        self._question = question
        self._score_repository = score_repository
        self._item_repository = item_repository

    def compute_fingerprint(self) -> str:
        return self._score_repository.get_version()

    def score_items(self, items: Sequence[Item], clients: ModelClients) -> SourceOutputs:
        question = self._question
        keys = [item.key for item in items]
        score_set = self._score_repository.get_score_set(self._set_name, keys)
        # The scores refer to each pair in its imported order, whereas `items` are in canonical order.
        stored_items_by_key = {item.key: item for item in self._item_repository.get_items(keys)}
        stored_items = [stored_items_by_key.get(item.key, item) for item in items]
        values = convert_pair_order(question, stored_items, _build_score_matrix(score_set, keys, question.labels))
        if score_set.are_logits:
            subtask_scores = [subtask.convert_logits(values) for subtask in question.subtasks]
        elif question.scale and self._score_repository.has_plain_labels(self._set_name):
            subtask_scores = [np.log(_MIN_PROBABILITY) * values @ _count_steps(np.array(question.scale))]
        else:
            subtask_scores = list(np.log(np.maximum(question.split_by_subtask(values), _MIN_PROBABILITY)))
        return SourceOutputs({self.name: subtask_scores})


def _count_steps(scale: Floats) -> Floats:
    """Return the (n_labels, n_labels) steps between the labels. An off-scale label is one step from every other.

    A plain rating's log-probabilities fall with each step. If they were equal, a 5 would say as much for 1 as for 4.
    """
    ranks = np.where(np.isfinite(scale), np.isfinite(scale).cumsum(), np.nan)
    return np.asarray(np.where(np.eye(len(scale)), 0, np.nan_to_num(np.abs(np.subtract.outer(ranks, ranks)), nan=1)))


def _build_score_matrix(score_set: ScoreSet, keys: Sequence[int], labels: Sequence[str]) -> Floats:
    """Return scores of shape (n_items, n_labels), with NaN for an item without scores.

    A label that was added after the import gets the mean score of the other labels.
    """
    values = np.array([score_set.rows.get(key, [np.nan] * len(score_set.labels)) for key in keys])
    scores_by_label = dict(zip(score_set.labels, values.T, strict=True))
    return np.stack([scores_by_label.get(label, values.mean(1)) for label in labels], axis=1)
