"""Campaigns on arrays, in which the product's `AllocationPolicy` takes votes from each item's queue of voters."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hjd_al.allocation.policy import AllocationPolicy, TrainingItems, VoteGains
from hjd_al.config.round_settings import RoundSettings
from hjd_al.estimation.data import EncodedVotes
from hjd_al.util.arrays import Ints

ROUND_COUNT = 3  # with new items


class Allocation(NamedTuple):
    """The votes of the items that were selected so far, which are the first ones. Each array has shape (n_items,)."""

    vote_counts: Ints
    top_up_counts: Ints  # included in `vote_counts`

    def encode_votes(self, queues: list[Ints], label_count: int) -> tuple[EncodedVotes, tuple[int, ...]]:
        """Return the votes and their annotators' keys. `queues` has each item's (annotator key, label) rows."""
        keys, labels = np.concatenate([queue[:n] for queue, n in zip(queues, self.vote_counts, strict=False)]).T
        annotator_keys, annotator_indices = np.unique(keys, return_inverse=True)
        items, ranks = np.nonzero(np.arange(self.vote_counts.max()) < self.vote_counts[:, None])
        is_top_up = ranks >= (self.vote_counts - self.top_up_counts)[items]
        is_offered = np.ones((len(items), label_count), bool)
        votes = EncodedVotes.from_indices(items, labels, annotator_indices, is_offered, is_top_up)
        return votes, tuple(annotator_keys.tolist())


# Maps the votes so far, and whether new items remain, to the gains, or to None if the target error is reached.
ComputeGains = Callable[[Allocation, bool], VoteGains | None]


def allocate_uniformly(capacities: Ints, mean_votes: float) -> Allocation:
    """`capacities`, shape (n_items,), are the numbers of available voters."""
    totals = np.floor(mean_votes * np.arange(len(capacities) + 1)).astype(int)
    return Allocation(np.minimum(np.diff(totals), capacities), np.zeros_like(capacities))


def allocate_adaptively(
    capacities: Ints,
    mean_votes: float,
    min_votes: int,
    seed: int,
    compute_gains: ComputeGains,
    *,
    has_target_error: bool = False,
) -> Allocation:
    """Run rounds until the policy requests no vote. With `has_target_error`, top-ups follow the last new item."""
    item_count = len(capacities)
    round_size = math.ceil(item_count / ROUND_COUNT)
    settings = RoundSettings(size=round_size, votes=mean_votes, top_up="auto", min_votes=min_votes)
    vote_counts = np.zeros(0, int)
    top_up_counts = np.zeros(0, int)
    in_sample = np.zeros(0, bool)
    while True:
        keys = np.arange(len(vote_counts))
        available = capacities[keys] - vote_counts
        items = TrainingItems(keys, vote_counts, vote_counts, 0 * keys, available, in_sample, top_up_counts > 0)
        new_keys = np.arange(len(keys), min(item_count, len(keys) + round_size))
        has_new_items = len(new_keys) > 0
        policy = AllocationPolicy(settings, seed, items, ignores_mean=has_target_error and not has_new_items)
        if quota := policy.compute_quota():
            if (gains := compute_gains(Allocation(vote_counts, top_up_counts), has_new_items)) is None:
                break
            if has_target_error and has_new_items:
                quota = policy.missing_sample_votes
            increments = policy.allocate_votes(quota, gains)
            vote_counts = vote_counts + increments.fixed_sample + increments.top_ups
            top_up_counts = top_up_counts + increments.top_ups
        elif not has_new_items:
            break
        new_counts, new_in_sample = policy.get_initial_votes(new_keys)
        vote_counts = np.r_[vote_counts, np.minimum(new_counts, capacities[new_keys])]
        in_sample = np.r_[in_sample, new_in_sample]
        top_up_counts = np.r_[top_up_counts, np.zeros_like(new_counts)]
    return Allocation(vote_counts, top_up_counts)
