"""Estimate the distribution of any item from all sources that scored it, without its votes and without any new prompt.

`predict`, `export --all` and `evaluate` all call `ItemPredictor.predict_items`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hjd_al.errors import InputError
from hjd_al.estimation.data import Evidence
from hjd_al.estimation.serialization import load_models
from hjd_al.estimation.unvoted_items import UnvotedItemModel, build_unvoted_evidence
from hjd_al.evidence.encoder import stack_encoder_features
from hjd_al.evidence.pair_order import convert_pair_order, swap_label_columns, to_canonical_item
from hjd_al.evidence.sources import create_enabled_sources
from hjd_al.pipeline.item_judging import create_judge_clients
from hjd_al.predictors.base import PredictFunction, Predictions
from hjd_al.predictors.registry import HeadPredictor, load_predictor
from hjd_al.questions import get_question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.runtime.context import ProjectContext
from hjd_al.runtime.model_provider import ModelClients
from hjd_al.schemas import PREDICTOR_NAME
from hjd_al.stats.posterior import normalize_rows
from hjd_al.task import Item
from hjd_al.util.arrays import Floats


@dataclass(frozen=True, kw_only=True)
class ItemPredictions(Predictions):
    """Predictions with their uncertainty and provenance.

    Attributes:
        intervals: Shape (n_items, n_labels, 2). 90% credible intervals. None if no fitted model was used.
        sources: For each item, the names of the sources that scored it.
    """

    intervals: Floats | None
    sources: list[tuple[str, ...]]


class ItemPredictor:
    """The latest update's predictor and fitted models of one question.

    An item that only the encoder scored gets exactly the predictor's output, which `export-model` can reproduce. For
    any other item, `UnvotedItemModel` combines that with the fitted model, which also gives all intervals.
    """

    def __init__(self, context: ProjectContext, predict: PredictFunction, models: Sequence[UnvotedItemModel]) -> None:
        self._context = context
        self._predict = predict
        self._models = models
        self._question = get_question(context.settings.task)

    @classmethod
    def load(cls, context: ProjectContext, *, judge: bool = False) -> Self | None:
        """Return None if the latest update stored no predictor, or if its results are missing or unreadable.

        A fine-tuned predictor is an explicit choice, so it makes every prediction unless `judge` is set.
        """
        settings = context.settings
        if (predict := load_predictor(context)) is None:
            return None
        if settings.estimator.kind != "calibrated" or (settings.predictor.kind != "head" and not judge):
            return cls(context, predict, [])
        models = load_models(context.store.results.get_predictor_bytes())
        return (
            cls(context, predict, [UnvotedItemModel(model, batch_invariant=True) for model in models])
            if models
            else None
        )

    def predict_items(
        self, items: Sequence[Item], *, group: tuple[str, str] | None = None, annotator_key: int | None = None
    ) -> ItemPredictions:
        """Return the predictions for `items`, which need not be stored. Only the encoder is run on them.

        Args:
            group: An attribute and one of its groups, to predict for that group instead of the target population.
            annotator_key: To predict for that annotator instead.
        """
        is_personalized = bool(group) or annotator_key is not None
        if not self._models:
            if is_personalized:
                raise InputError(
                    'A prediction for an annotator or a group needs estimator.kind = "calibrated", and either '
                    'predictor.kind = "head" or --judge.'
                )
            predictions = self._predict(items)
            sources: list[tuple[str, ...]] = [(PREDICTOR_NAME,)] * len(items)
            return ItemPredictions(predictions.probabilities, predictions.explanations, intervals=None, sources=sources)

        question = self._question
        canonical_items = [to_canonical_item(question, item) for item in items]
        subtasks = list(zip(self._models, self._collect_evidence(canonical_items), strict=True))
        summaries = [
            model.predict_mjds(evidence, group=group, annotator_key=annotator_key) for model, evidence in subtasks
        ]
        subtask_sources = [model.list_item_sources(evidence) for model, evidence in subtasks]
        sources = [tuple(sorted(set().union(*names))) for names in zip(*subtask_sources, strict=True)]
        if isinstance(self._predict, HeadPredictor):
            predicted = self._predict.head.predict(stack_encoder_features(subtasks[0][1]))
        else:
            predicted = self._predict(canonical_items).probabilities
        means = np.stack(
            [
                model.combine_with_predictor(evidence, predictor_mjds)
                for (model, evidence), predictor_mjds in zip(
                    subtasks, question.split_by_subtask(predicted), strict=True
                )
            ]
        )
        if is_personalized:
            population_means = np.stack([model.predict_mjds(evidence).mjds for model, evidence in subtasks])
            ratios = np.stack([summary.mjds for summary in summaries]) / population_means
            if question.is_pairwise:  # the canonical order is arbitrary, so an effect toward one of its sides is noise
                ratios = np.sqrt(ratios * swap_label_columns(question, ratios[0]))
            means = normalize_rows(means * ratios)
        intervals = question.merge_subtasks([summary.intervals for summary in summaries])
        mean, low, high = (
            convert_pair_order(question, items, values)
            for values in (question.merge_subtasks(means), intervals[..., 0], intervals[..., 1])
        )
        return ItemPredictions(
            mean, intervals=np.stack([np.minimum(low, mean), np.maximum(high, mean)], -1), sources=sources
        )

    def _collect_evidence(self, items: Sequence[Item]) -> list[Evidence]:
        """Return each subtask's evidence for `items` in canonical pair order. A judge gives only its stored replies."""
        context = self._context
        question = self._question
        text_hashes = np.array([item.text_hash for item in items])
        subtasks = [build_unvoted_evidence(text_hashes, len(subtask.labels)) for subtask in question.subtasks]
        if context.store.scores.list_names():
            items = [replace(item, key=item.key or self._find_stored_key(item)) for item in items]
        for source in create_enabled_sources(context.settings, context.store):
            subtasks = source.score_items(items, self._clients).add_to_evidence(subtasks)
        return subtasks

    def _find_stored_key(self, item: Item) -> int:
        """Return the key of a stored item with the text of `item`, preferably one with its id, or else 0."""
        store = self._context.store
        text_hashes = [item.text_hash] + ([swap_item_texts(item).text_hash] if self._question.is_pairwise else [])
        if (key := store.items.get_key(item.id)) and store.items.get_items([key])[0].text_hash in text_hashes:
            return key
        return next(filter(None, map(self._keys_by_text_hash.get, text_hashes)), 0)

    @cached_property
    def _keys_by_text_hash(self) -> dict[int, int]:
        return self._context.store.items.get_keys_by_text_hash()

    @cached_property
    def _clients(self) -> ModelClients:
        return create_judge_clients(self._context, "stored")
