"""Collect the votes and each model's probabilities for `compare-models`, and store the comparison for the report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from hjd_al.analysis.guidelines import describe_pooled_versions
from hjd_al.analysis.model_comparison import MIN_COMPARED_ITEMS, ModelComparer
from hjd_al.errors import InputError
from hjd_al.evidence.external_scores import ExternalScoreSource
from hjd_al.evidence.judge import ZeroShotJudgeSource
from hjd_al.evidence.pair_order import convert_pair_order, sort_canonical_voted_items
from hjd_al.evidence.sources import create_enabled_sources
from hjd_al.llm.cached_client import use_shared_model
from hjd_al.messages import format_count
from hjd_al.messages.llms import describe_usage_forecast
from hjd_al.predictors.registry import compute_head_features
from hjd_al.questions import get_question
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import PREDICTOR_NAME, ModelComparison
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.task import Item, VotedItem, drop_top_up_votes
from hjd_al.util.arrays import Floats

_MIN_HELD_OUT_ITEMS = 100  # with fewer, a head is scored more precisely by cross-fitting


def compare_models(context: ProjectContext, epsilon: float) -> ModelComparison:
    """Compare the judges, the added scores and the predictor of one question. It runs no update."""
    if not 0 <= epsilon < 1:
        raise InputError(f"--epsilon is {epsilon}. Give a number from 0 to below 1, such as 0.1 for a crowd.")
    store = context.store
    question = get_question(context.settings.task)
    voted_items = sort_canonical_voted_items(question, drop_top_up_votes(store.ledger.list_voted_items()))
    votes = VoteArrays.from_voted_items(voted_items, question.labels, question.get_selected_labels)
    item_keys = set(votes.item_keys.tolist())
    compared_items = [voted_item for voted_item in voted_items if voted_item.item.key in item_keys]
    items = [voted_item.item for voted_item in compared_items]
    if len(items) < MIN_COMPARED_ITEMS:
        raise InputError(
            f"Comparing models needs {MIN_COMPARED_ITEMS} items with votes on the present labels, but there are "
            f"{len(items)}. Collect more with `hjd-al round`, or run `hjd-al add-votes FILE`."
        )
    row_by_key = {item.key: row for row, item in enumerate(items)}
    votes = replace(votes, item_keys=np.array([row_by_key[key] for key in votes.item_keys.tolist()]))

    clusters = store.clusters.get_cluster_ids(np.array(list(row_by_key)))
    comparer = ModelComparer(question, votes, clusters, epsilon=epsilon, seed=context.settings.seed)
    probabilities = _score_items(context, items)
    if has_predictor := store.results.get_predictor_bytes() is not None:
        probabilities[PREDICTOR_NAME] = _predict_unseen_items(context, comparer, compared_items)
    comparison = comparer.compare_models(probabilities)
    comparison.notes = [
        f"{name} is left out, because it scored fewer than {MIN_COMPARED_ITEMS} of the items with votes."
        for name in probabilities
        if name not in comparison.models
    ]
    if context.settings.estimator.kind != "calibrated" and context.settings.judge.model:
        comparison.notes.append('The judge scores items without their votes only if estimator.kind = "calibrated".')
    if not has_predictor:
        comparison.notes.append("To compare the predictor too, run `hjd-al update` first.")
    if not comparison.models:
        remedy = "Add a model's answers for the items with votes: `hjd-al add-scores FILE --name NAME`."
        raise InputError(" ".join(["There is no model to compare.", *comparison.notes, remedy]))
    if omitted_count := sum(len(voted_item.votes) for voted_item in voted_items) - len(votes):
        comparison.notes.append(f"Left out: {format_count(omitted_count, 'vote')} from before a label was added.")
    comparison.notes += describe_pooled_versions(store)
    return comparison


def _score_items(context: ProjectContext, items: Sequence[Item]) -> dict[str, Floats]:
    """Return the probabilities of the judges and the added scores, each of shape (n_subtasks, n_items, n_labels).

    The judges see no vote and no explanation. Their prompts are those of an update, so no reply is paid for twice.
    """
    llms = context.settings.llms
    sources = create_enabled_sources(context.settings, context.store)
    judges = [source for source in sources if isinstance(source, ZeroShotJudgeSource)]
    dry_run_clients = context.models.create_clients(llms, dry_run=True)
    for judge in judges:
        if not judge.is_local:
            judge.score_items(items, dry_run_clients)
    usages = [client.usage for client in dry_run_clients.llms.values() if client.usage.new_prompts]
    for line in describe_usage_forecast(usages):
        context.progress.say(line)
    clients = context.models.create_clients(llms)
    scores: dict[str, Sequence[Floats]] = {}
    for judge in judges:
        with use_shared_model([clients.llms[judge.name]]):
            scores |= judge.score_items(items, clients).scores
    for source in sources:
        if isinstance(source, ExternalScoreSource):
            scores |= source.score_items(items, clients).scores
    return {name: softmax(np.array(subtask_scores), axis=-1) for name, subtask_scores in scores.items()}


def _predict_unseen_items(context: ProjectContext, comparer: ModelComparer, voted_items: Sequence[VotedItem]) -> Floats:
    """Return predictions that have not seen their item's votes, shape (n_subtasks, n_items, n_labels).

    They are the latest update's predictions of the held-out items, and NaN for the others. If those are few, a head is
    cross-fitted to all items instead.
    """
    store = context.store
    question = get_question(context.settings.task)
    items = [voted_item.item for voted_item in voted_items]
    estimates = store.results.get_estimates()
    stored_items = {item.key: item for item in store.items.get_items([item.key for item in items])}
    rows = [(estimates[item.key].prediction if item.key in estimates else None) or {} for item in items]
    if context.settings.predictor.kind == "head" and sum(map(bool, rows)) < _MIN_HELD_OUT_ITEMS:
        train_mask = np.array([voted_item.split == "train" for voted_item in voted_items])
        text_hashes = np.array([item.text_hash for item in items])
        return comparer.cross_fit_head(compute_head_features(context, items), train_mask, text_hashes)
    probabilities = np.array([[row.get(label, np.nan) for label in question.labels] for row in rows])
    return question.split_by_subtask(
        convert_pair_order(question, [stored_items[item.key] for item in items], probabilities)
    )
