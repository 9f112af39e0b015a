"""Inverse-probability weights of the voted items, and the part of the pool that they represent."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hjd_al.errors import InputError
from hjd_al.messages import format_count
from hjd_al.stats.prediction_powered import compute_cumulative_inclusion
from hjd_al.storage import Store
from hjd_al.storage.clusters import ClusterRepository
from hjd_al.storage.items import ItemRepository
from hjd_al.util.arrays import Floats, Ints, Mask

MIN_SAMPLE_SIZE = 10


@dataclass(frozen=True)
class SamplingWeights:
    weights: Floats  # (n_texts,): number of texts that each voted text represents, up to a common factor
    sample_size: int  # number of voted texts that represent others
    last_item_key: int  # items added after this one had an inclusion probability of 0
    notes: list[str]
    clusters: Ints | None = None  # (n_texts,): set if whole clusters were sampled


def compute_sampling_weights(
    store: Store, text_keys: Ints, is_imported: Mask, exit_rounds: Ints, held_out: Mask | bool = False
) -> SamplingWeights:
    """Compute the inverse-probability weight of each voted text.

    A randomly drawn text has weight 1 / its inclusion probability over all rounds. One that left the pool in another
    way is weighted by the share of that probability which it lost by leaving. Each text then has an expected weight of
    1, however the others were selected. If clusters were reserved for the held-out split, their texts have separate
    inclusion probabilities.

    Args:
        store: The project's store.
        text_keys: Shape (n_texts,). Item keys of the voted texts.
        is_imported: Shape (n_texts,). True for a text that no round selected.
        exit_rounds: Shape (n_texts,). The last round that could have drawn each text.
        held_out: Shape (n_texts,), or one value for all texts.
    """
    round_by_item = store.sampling.get_sampled_rounds()
    is_drawn = np.isin(text_keys, list(round_by_item))
    if is_drawn.sum() < MIN_SAMPLE_SIZE:
        return _build_uniform_weights(store.items, is_drawn | is_imported)
    draws = store.sampling.list_all()
    response_rates = _compute_response_rates(round_by_item, set(text_keys.tolist()))
    split_probabilities = [
        (draw.probability, draw.probability if draw.held_out_probability is None else draw.held_out_probability)
        for draw in draws
    ]
    probabilities = np.array(split_probabilities).T * [response_rates.get(draw.round, 0) for draw in draws]
    cumulative = np.stack(list(map(compute_cumulative_inclusion, probabilities)))
    split = np.where(held_out, 1, 0)
    first_draw = np.searchsorted([draw.last_item for draw in draws], text_keys)
    draw_after_exit = np.maximum(first_draw, np.searchsorted([draw.round for draw in draws], exit_rounds, side="right"))
    inclusion = cumulative[split, first_draw]
    weights = np.where(is_drawn, 1, cumulative[split, draw_after_exit]) / np.where(inclusion > 0, inclusion, np.inf)

    notes = []
    clusters = None
    if (
        any(draw.held_out_probability is not None for draw in draws)
        and (is_drawn & (split == 0)).sum() < MIN_SAMPLE_SIZE
    ):
        weights = weights * split
        is_drawn = is_drawn & (split == 1)
        clusters = store.clusters.get_cluster_ids(text_keys)
        _require_enough_clusters(store.clusters, clusters[is_drawn])
        notes.append("Only the held-out groups of items stand for all items, and the intervals allow for that.")
    if other_count := int((~is_drawn & is_imported).sum()):
        notes.append(
            f"Nothing is assumed of how the {format_count(other_count, 'item')} with imported votes were chosen: "
            "they teach the predictor, and stand for no other item."
        )
    if other_count := int((~is_drawn & ~is_imported).sum()):
        notes.append(
            f"The selector chose {format_count(other_count, 'item')} without a known chance: "
            "they teach the predictor, and stand for no other item. "
            'With selector.kind = "explanation" or "random", every item would.'
        )
    if pending_count := len(round_by_item.keys() - set(text_keys.tolist())):
        notes.append(
            f"Assumed: the {format_count(pending_count, 'drawn item')} without votes are like those that have some."
        )
    if not all(draw.is_recorded for draw in draws):
        notes.append("Assumed: all items were in the pool during the rounds that an earlier hjd-al ran.")
    last_item = max(
        draw.last_item for draw, probability in zip(draws, probabilities.max(0), strict=True) if probability
    )
    return SamplingWeights(weights, int(is_drawn.sum()), last_item, notes, clusters)


def _require_enough_clusters(cluster_repository: ClusterRepository, drawn_clusters: Ints) -> None:
    if len(np.unique(drawn_clusters)) < MIN_SAMPLE_SIZE or cluster_repository.count_oversized_clusters(0):
        group_count = len(np.unique(drawn_clusters))
        raise InputError(
            f"Only the held-out items were drawn at random, and they are from {format_count(group_count, 'group')}. "
            f"To stand for all items, they must be from {MIN_SAMPLE_SIZE}, and no group may have over a quarter of the "
            'items. Run `hjd-al round` with selector.kind = "explanation" or "random", which draw from all groups.'
        )


def _compute_response_rates(round_by_item: dict[int, int], voted_keys: Collection[int]) -> dict[int, float]:
    """Return the share of drawn items that have votes, by round number."""
    sent_counts = Counter(round_by_item.values())
    answered_counts = Counter(number for item, number in round_by_item.items() if item in voted_keys)
    return {number: answered_counts[number] / sent_counts[number] for number in sent_counts}


def _build_uniform_weights(item_repository: ItemRepository, is_sampled: Mask) -> SamplingWeights:
    if is_sampled.sum() < MIN_SAMPLE_SIZE:
        raise InputError(
            f"Shares need votes on {MIN_SAMPLE_SIZE} items that were drawn at random or imported, and there are "
            f"{is_sampled.sum()}. Held-out items are drawn at random, and so are those of the selectors "
            '"explanation", "content" and "random". Collect more with `hjd-al round`.'
        )
    note = (
        "Assumed: the items with imported votes are a random sample of all items. "
        "If they were chosen for what they say, the shares are wrong."
    )
    return SamplingWeights(is_sampled.astype(float), int(is_sampled.sum()), item_repository.count_items(), [note])
