"""Plan and select the next round's batch: top-up votes, held-out items and the selector's training items."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hjd_al.campaign_state import CampaignState
from hjd_al.config.round_settings import TARGET_LABEL_SELECTOR
from hjd_al.errors import SettingsError
from hjd_al.estimation.estimators import create_estimator
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import LLMUsage
from hjd_al.selection.holdout_split import PoolSplit, split_pool
from hjd_al.selection.pool import ExplanationsByItem, Pool
from hjd_al.selection.sampling import compute_held_out_target, sample_stable_keys
from hjd_al.selection.strategies import get_selector_spec
from hjd_al.selection.target_label import JUDGED_CANDIDATES_PER_ITEM, TargetLabelSearch
from hjd_al.selection.top_ups import select_top_ups
from hjd_al.storage.campaign import Selection, TopUp
from hjd_al.storage.inclusion_probabilities import SamplingRepository
from hjd_al.storage.provenance import COLD_START_METHODS
from hjd_al.util.arrays import Ints

# If round.votes is 1, up to one in five training items gets more votes, to estimate the dispersion.
DISPERSION_ITEMS = 20
DISPERSION_VOTES = 3
_DISPERSION_ITEM_INTERVAL = 5
_HORIZON_ROUNDS = 10

# Maps the candidate keys and an item count to the selected keys, each with its selection method.
ItemChooser = Callable[[Ints, int, np.random.Generator], dict[int, str]]


@dataclass(frozen=True)
class BatchPlan:
    """The composition of the next round, limited by the pool size and the budget."""

    item_count: int  # new items
    held_out_count: int  # included in `item_count`
    top_ups: list[TopUp]
    extra_votes: tuple[int, ...] = ()  # beyond `round.votes`, one entry per training item that gets any
    held_out_votes: int | None = None  # per item, if the budget covers fewer than configured

    @property
    def top_up_votes(self) -> int:
        return sum(top_up.added_votes for top_up in self.top_ups)


def plan_next_batch(state: CampaignState) -> BatchPlan:
    """Return the largest batch that `round.size`, the pool and the remaining budget allow."""
    settings = state.settings
    sent_count = sum(not request.imported_votes for request in state.requests)
    votes_per_item = settings.round.fixed_votes
    remaining_budget = math.inf if state.remaining_budget is None else state.remaining_budget
    top_ups = select_top_ups(state)
    remaining_budget -= max(sum(top_up.added_votes for top_up in top_ups), state.reserved_votes)
    if not state.can_add_items or remaining_budget < votes_per_item:
        return BatchPlan(0, 0, top_ups)
    max_size = settings.round.size
    if not state.allocation:  # otherwise top-ups use the credit of earlier rounds
        max_size = max(1, max_size - math.ceil(len(top_ups) / votes_per_item))
    future_count = int(min(state.pool_size, remaining_budget / settings.round.votes))  # items of this and later rounds
    horizon = max(1, min(sent_count + future_count, _HORIZON_ROUNDS * settings.round.size))
    previous_held_out = sum(request.split == "holdout" for request in state.requests)
    allocate_extra_votes = _build_extra_vote_allocator(state)
    pool_split = split_pool(settings, state.store)
    for size in range(min(max_size, state.pool_size), 0, -1):
        target = compute_held_out_target(settings.holdout.share, sent_count + size, horizon)
        held_out_count = min(max(0, target - previous_held_out), (size + 1) // 2, len(pool_split.held_out_keys))
        held_out_count = max(held_out_count, size - len(pool_split.train_keys))  # only held-out clusters may remain
        train_count = size - held_out_count
        extra_votes = allocate_extra_votes(train_count)
        cost = held_out_count * settings.holdout_votes + train_count * settings.round.votes + sum(extra_votes)
        if cost <= remaining_budget:
            return BatchPlan(size, held_out_count, top_ups, extra_votes)
    # The remaining budget does not cover all the votes of a held-out item.
    if len(pool_split.train_keys):
        return BatchPlan(1, 0, top_ups)
    return BatchPlan(1, 1, top_ups, held_out_votes=votes_per_item)


def forecast_selection_usage(context: ProjectContext, plan: BatchPlan) -> list[LLMUsage]:
    """Return the LLM usage of selecting `plan`. Random candidates stand in for the shortlist, so no encoder runs."""
    settings = context.settings
    train_count = plan.item_count - plan.held_out_count
    if settings.selector.kind != TARGET_LABEL_SELECTOR or not train_count:
        return []
    pool_split = split_pool(settings, context.store)
    candidate_count = len(pool_split.train_keys) - (0 if pool_split.is_disjoint else plan.held_out_count)
    if candidate_count <= train_count:  # the selector does not run
        return []
    shortlist_size = min(JUDGED_CANDIDATES_PER_ITEM * train_count, candidate_count)
    keys = sample_stable_keys(pool_split.train_keys, shortlist_size, settings.seed)
    return TargetLabelSearch.from_context(context).forecast_judging(context.store.items.get_items(keys.tolist()))


def select_next_batch(context: ProjectContext, choose: ItemChooser | None = None) -> BatchPlan:
    """Select and store the next round, and return its plan. `choose` defaults to `choose_items`."""
    settings = context.settings
    store = context.store
    choose = choose or partial(choose_items, context)
    store.clusters.link_mirrors(settings.tasks)
    state = CampaignState.read(settings, store)
    plan = plan_next_batch(state)
    if not plan.item_count:
        state.add_round([], plan.top_ups, {})
        return plan
    pool_split = split_pool(settings, store)
    rng = np.random.default_rng([settings.seed, state.last_round + 1])

    held_out_indices = rng.choice(len(pool_split.held_out_keys), plan.held_out_count, replace=False)
    held_out_keys = pool_split.held_out_keys[held_out_indices]
    held_out_votes = min(plan.held_out_votes or settings.holdout_votes, _get_max_initial_votes(state))
    selections = [Selection(key, "holdout", held_out_votes) for key in held_out_keys.tolist()]

    candidate_keys = np.setdiff1d(pool_split.train_keys, held_out_keys, assume_unique=True)
    methods_by_key = choose(candidate_keys, plan.item_count - plan.held_out_count, rng)
    train_count = len(methods_by_key)
    selections += _build_training_selections(state, plan, list(methods_by_key), rng)

    is_uniform = get_selector_spec(context).has_equal_probabilities or train_count == len(candidate_keys)
    with store.transaction():
        state.add_round(selections, plan.top_ups, methods_by_key)
        _record_probabilities(store.sampling, pool_split, train_count, plan.held_out_count, is_uniform=is_uniform)
    return plan


def _build_training_selections(
    state: CampaignState, plan: BatchPlan, keys: list[int], rng: np.random.Generator
) -> list[Selection]:
    settings = state.settings.round
    if state.allocation:
        vote_counts, in_sample = state.allocation.get_initial_votes(np.array(keys, int))
        vote_counts = np.minimum(vote_counts, _get_max_initial_votes(state))
        if vote_counts.sum() > len(keys) * settings.votes:  # a fractional mean; later rounds complete the sample
            vote_counts = np.minimum(vote_counts, int(settings.votes))
    else:
        vote_counts, in_sample = np.full(len(keys), settings.fixed_votes), np.zeros(len(keys), bool)
    vote_counts[rng.choice(len(keys), len(plan.extra_votes), replace=False)] += np.array(plan.extra_votes, dtype=int)
    return [
        Selection(key, "train", vote_count, in_fixed_sample)
        for key, vote_count, in_fixed_sample in zip(keys, vote_counts.tolist(), in_sample.tolist(), strict=True)
    ]


def _get_max_initial_votes(state: CampaignState) -> int:
    """Return the most votes to request on a new item: under adaptive allocation, one per available annotator."""
    if state.allocation and state.has_answers:
        return max(state.settings.round.initial_votes, state.available_annotators.total)
    return sys.maxsize


def _record_probabilities(
    sampling: SamplingRepository, pool_split: PoolSplit, train_count: int, held_out_count: int, *, is_uniform: bool
) -> None:
    """Record the round's inclusion probabilities. The training items count as sampled only if `is_uniform` is set."""
    sampled_count = train_count if is_uniform else 0
    if pool_split.is_disjoint:
        held_out_probability = held_out_count / max(1, len(pool_split.held_out_keys))
        probability = sampled_count / max(1, len(pool_split.train_keys))
        sampling.record_probability(probability, by_selector=is_uniform, held_out_probability=held_out_probability)
    else:
        probability = (sampled_count + held_out_count) / len(pool_split.train_keys)
        sampling.record_probability(probability, by_selector=is_uniform)


def choose_items(
    context: ProjectContext,
    keys: Ints,
    item_count: int,
    rng: np.random.Generator,
    explanations_by_item: ExplanationsByItem | None = None,
) -> dict[int, str]:
    """Return `item_count` of `keys`, each mapped to the selection method that chose it."""
    if item_count in (0, len(keys)):
        return dict.fromkeys(keys[:item_count].tolist(), "remainder")
    settings = context.settings.selector
    selector = get_selector_spec(context)
    # Only a random sample of a large pool is ranked, so that no round waits for the entire pool to be embedded.
    candidate_count = max(settings.candidates or selector.max_candidates, item_count)
    candidate_keys = sample_stable_keys(keys, candidate_count, context.settings.seed)
    pool = Pool(context, candidate_keys, explanations_by_item)
    indices = selector.select(pool, item_count, rng)
    is_valid = (
        indices.dtype.kind in "iu" and indices.shape == (item_count,) and len(set(indices.tolist())) == item_count
    )
    if not is_valid or indices.min() < 0 or indices.max() >= len(candidate_keys):
        raise SettingsError(
            f"{settings.kind} must return {item_count} different positions from 0 to {len(candidate_keys) - 1}."
        )
    method = settings.kind if selector.has_input(pool) else COLD_START_METHODS[settings.kind]
    return dict.fromkeys(candidate_keys[indices].tolist(), method)


def _build_extra_vote_allocator(state: CampaignState) -> Callable[[int], tuple[int, ...]]:
    """Return a function from the number of new training items to the extra votes that some of them get.

    No extra votes are requested until a second annotator has voted, because a single annotator could never complete
    such an item.
    """
    settings = state.settings
    store = state.store
    if settings.round.votes > 1 or not create_estimator(settings).fits_dispersion:
        return lambda _: ()
    annotator_count = len(
        store.annotators.get_active_keys() - store.annotators.get_keys_at_vote_limit(settings.annotators.max_votes)
    )
    votes_by_item = {
        voted_item.item.key: len(voted_item.votes)
        for voted_item in store.ledger.list_voted_items()
        if voted_item.split == "train"
    }
    for request in state.requests:
        if request.split == "train":
            votes_by_item[request.item] = votes_by_item.get(request.item, 0) + request.missing_votes
    multi_vote_items = sum(vote_count > 1 for vote_count in votes_by_item.values())
    extra_votes = min(DISPERSION_VOTES, annotator_count) - 1

    def allocate_extra_votes(new_item_count: int) -> tuple[int, ...]:
        target = min(DISPERSION_ITEMS, (len(votes_by_item) + new_item_count) // _DISPERSION_ITEM_INTERVAL)
        return (extra_votes,) * min(new_item_count, target - multi_vote_items) if extra_votes > 0 else ()

    return allocate_extra_votes
