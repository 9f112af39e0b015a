"""Select the earlier items that get further votes in the next round."""

import math

import numpy as np

from hjd_al.allocation.inputs import read_vote_gains
from hjd_al.allocation.policy import AllocationPolicy
from hjd_al.campaign_state import CampaignState
from hjd_al.storage.campaign import TopUp


def select_top_ups(state: CampaignState) -> list[TopUp]:
    """Return the further votes that `round.top_up` calls for, within the remaining budget."""
    if state.allocation:
        return _allocate_adaptively(state, state.allocation)
    settings = state.settings.round
    round_budget = settings.size * settings.votes
    if state.remaining_budget is not None:
        round_budget = min(round_budget, state.remaining_budget)
    return _select_by_gain(state, int(min(float(settings.top_up) * round_budget, round_budget - settings.votes)))


def _allocate_adaptively(state: CampaignState, policy: AllocationPolicy) -> list[TopUp]:
    if not state.spendable_votes:
        return []
    items = policy.items
    gains = read_vote_gains(state.settings, state.store, items.keys)
    if not state.can_add_items:
        quota = max(1, policy.compute_quota(state.pending_top_up_votes))
    elif state.settings.budget.target_error:  # top-ups wait, or the target would be reached on part of the items
        quota = min(policy.missing_sample_votes, policy.round_votes)
    else:
        quota = policy.compute_quota(state.pending_top_up_votes, gains)
    max_per_item = None
    if state.pending_study_votes:
        # A participant can start only if a full quota of different items is open.
        max_per_item = 1
        if not state.can_add_items:
            open_count = len(state.open_requests)
            items_each = state.settings.crowd.items
            quota = items_each * math.ceil((open_count + quota) / items_each) - open_count
    increments = policy.allocate_votes(min(quota, state.spendable_votes), gains, max_per_item)
    added_votes = increments.fixed_sample + increments.top_ups
    return [
        TopUp(int(items.keys[row]), int(items.vote_counts[row]), int(added_votes[row]), bool(policy.sample_mask[row]))
        for row in np.flatnonzero(added_votes)
    ]


def _select_by_gain(state: CampaignState, max_count: int) -> list[TopUp]:
    """Return the completed training requests with the highest gain from one more vote that an annotator can cast."""
    if max_count <= 0:
        return []
    settings = state.settings
    store = state.store
    active_annotators = store.annotators.get_active_keys()
    available_annotators = active_annotators - store.annotators.get_keys_at_vote_limit(settings.annotators.max_votes)
    if active_annotators and not available_annotators:
        return []
    gains = {item: estimate.next_vote_gain or 0 for item, estimate in store.results.get_estimates().items()}
    fixed_sample_keys = store.allocation.get_fixed_sample_keys()
    completed_requests = [
        request
        for request in state.requests
        if request.split == "train" and request.task_id and request.is_active and not request.missing_votes
        if request.item not in fixed_sample_keys and request.received_votes < (settings.round.max_votes or math.inf)
    ]
    exhausted_keys = store.annotators.find_items_answered_by_all(
        [request.item for request in completed_requests], available_annotators
    )
    eligible_requests = [
        request for request in completed_requests if request.item in gains and request.item not in exhausted_keys
    ]
    eligible_requests.sort(key=lambda request: -gains[request.item])
    return [TopUp(request.item, request.received_votes) for request in eligible_requests[:max_count]]
