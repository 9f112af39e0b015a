"""Further training items for the head: pool items that have added scores or stored replies, so they need no prompt."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hjd_al.config.sources import ENCODER_OUTPUTS, STATED_SOURCES, get_source_name
from hjd_al.estimation.fitted_model import FittedModel
from hjd_al.estimation.source_subsets import compute_scored_masks
from hjd_al.estimation.unvoted_items import UnvotedItemModel, build_unvoted_evidence
from hjd_al.evidence.base import EvidenceSource, LLMSource
from hjd_al.evidence.encoder import stack_encoder_features
from hjd_al.evidence.pair_order import to_canonical_item
from hjd_al.evidence.sources import create_enabled_sources
from hjd_al.pipeline.cv_splits import get_training_pool
from hjd_al.pipeline.evidence_collection import ModelOutputs
from hjd_al.runtime.context import ProjectContext
from hjd_al.runtime.model_provider import ModelClients
from hjd_al.schemas import HEAD_PREFIX
from hjd_al.selection.sampling import sample_stable_keys
from hjd_al.task import Item
from hjd_al.util.arrays import Floats, Ints

_ITEMS_PER_VOTED_ITEM = 5  # amortizes the encoder's time over the first rounds
_MIN_WEIGHT = 0.02  # a source with less would not change the targets
_PROBE_ITEM_COUNT = 20
_MIN_JUDGED_SHARE = 0.8


class HeadTrainingRows(NamedTuple):
    """Parallel arrays with one row per item, in the order of the arguments of `QuestionHeads.fit`."""

    features: Floats
    mjds: Floats
    text_hashes: Ints
    clusters: Ints | None


def append_scored_items(
    context: ProjectContext, outputs: ModelOutputs, models: Sequence[FittedModel], rows: HeadTrainingRows
) -> HeadTrainingRows:
    """Return `rows` with up to predictor.distil_scored more items, whose targets are the fitted models' means."""
    settings = context.settings
    item_count = min(settings.predictor.distil_scored, _ITEMS_PER_VOTED_ITEM * int(outputs.evidence.train.sum()))
    if settings.predictor.kind != "head" or not item_count or not (weighted_names := _list_weighted_sources(models)):
        return rows
    # The update's own clients know how each server was scored.
    clients = ModelClients(context.models.encoders, {client.role: client for client in outputs.llm_clients})
    for client in outputs.llm_clients:
        client.stored_only = client.role != "explainer"  # which runs after the estimates are stored
    sources = create_enabled_sources(settings, context.store)
    candidate_keys = np.setdiff1d(get_training_pool(context.store), [item.key for item in outputs.items])
    judges = [source for source in sources if isinstance(source, LLMSource) and source.name in weighted_names]
    if not any(_has_judged_pool(context, judge, clients, candidate_keys) for judge in judges):
        candidate_keys = np.intersect1d(candidate_keys, _list_scored_keys(context, weighted_names))
    if not (items := _sample_items(context, candidate_keys, item_count)):
        return rows

    question = settings.main_question
    text_hashes = np.array([item.text_hash for item in items])
    subtasks = [build_unvoted_evidence(text_hashes, len(subtask.labels)) for subtask in question.subtasks]
    for source in sources:
        subtasks = source.score_items(items, clients).add_to_evidence(subtasks)
    clients.encoders.release_models()
    mjds = [UnvotedItemModel(model).compute_means(evidence) for model, evidence in zip(models, subtasks, strict=True)]
    clusters = None
    if rows.clusters is not None:
        item_clusters = context.store.clusters.get_cluster_ids(np.array([item.key for item in items]))
        clusters = np.concatenate([rows.clusters, item_clusters])
    return HeadTrainingRows(
        np.vstack([rows.features, stack_encoder_features(subtasks[0])]),
        np.vstack([rows.mjds, question.merge_subtasks(mjds)]),
        np.concatenate([rows.text_hashes, text_hashes]),
        clusters,
    )


def _list_weighted_sources(models: Sequence[FittedModel]) -> set[str]:
    """Return the names of the judges and added score sets that have weight in any subtask."""
    names = {
        name.removeprefix(HEAD_PREFIX)
        for model in models
        for name, weight in zip(model.prior.score_names, model.prior.parameters.weights, strict=True)
        if weight >= _MIN_WEIGHT
    }
    judge_roles = {role for role, stated_name in STATED_SOURCES.items() if stated_name in names}
    return (names | judge_roles) - set(ENCODER_OUTPUTS)


def _list_scored_keys(context: ProjectContext, source_names: set[str]) -> Ints:
    scores = context.store.scores
    set_names = [name for name in scores.list_names() if get_source_name(name) in source_names]
    return np.array([key for name in set_names for key in scores.list_item_keys(name)], dtype=int)


def _has_judged_pool(context: ProjectContext, judge: EvidenceSource, clients: ModelClients, keys: Ints) -> bool:
    """Return whether `judge` has stored replies for most of `keys`, as after `export --all --judge`.

    The few replies that earlier rounds leave behind do not count, so the head does not depend on the rounds.
    """
    if len(items := _sample_items(context, keys, _PROBE_ITEM_COUNT)) < _PROBE_ITEM_COUNT:
        return False
    evidence = build_unvoted_evidence(np.arange(len(items)), len(context.settings.main_question.subtasks[0].labels))
    [evidence] = judge.score_items(items, clients).add_to_evidence([evidence])
    return any(mask.mean() >= _MIN_JUDGED_SHARE for mask in compute_scored_masks(evidence).values())


def _sample_items(context: ProjectContext, keys: Ints, item_count: int) -> list[Item]:
    """Return a sample that is stable over the rounds, in canonical pair order."""
    sample_keys = sample_stable_keys(keys, item_count, context.settings.seed).tolist()
    return [
        to_canonical_item(context.settings.main_question, item) for item in context.store.items.get_items(sample_keys)
    ]
