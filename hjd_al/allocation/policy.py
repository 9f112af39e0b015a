"""Decide how many votes each training item gets, on arrays.

Each training item earns `round.votes` and is first sent for `round.min_votes`. The difference is a credit, which later
rounds spend greedily by the expected reduction in squared error. A random sample of the items is exempt.
"""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hjd_al.config.round_settings import RoundSettings
from hjd_al.util.arrays import Floats, Ints, Mask, hash_keys
from hjd_al.util.hashing import derive_seed

FIXED_SAMPLE_SHARE = 1 / 8
# Three votes barely identify the dispersion around a good prior, so a few items of the fixed sample get more.
DEEP_SAMPLE_SHARE = 1 / 8  # of the fixed sample
DEEP_SAMPLE_MAX_ITEMS = 10
DEEP_SAMPLE_VOTES = 8
# A round keeps part of the credit for the items whose next votes turn out to disagree.
_CREDIT_SHARE_PER_ROUND = 1 / 2
_MIN_ROUND_SHARE = 1 / 4  # of `round.size * round.votes`; a smaller credit is spent in one round
_EARLY_STOP_MARGIN = 4  # the expected error has a relative standard deviation of about 3 / sqrt(votes)
_MIN_VOTES_FOR_DISPERSION = 3  # per item


def meets_target_error(
    error: float, target_error: float, vote_count: int, item_count: int, *, has_new_items: bool
) -> bool:
    """Return whether the expected `error` of `item_count` items ends the campaign. Both errors are in points.

    It must be clearly below the target while new items remain, so that chance does not cut the data set short, and
    while the items have too few votes to identify the dispersion.
    """
    is_early = has_new_items or vote_count < _MIN_VOTES_FOR_DISPERSION * item_count
    margin = _EARLY_STOP_MARGIN / math.sqrt(vote_count) if is_early else 0
    return error * (1 + margin) <= target_error


def compute_sample_quantiles(item_keys: Ints, seed: int) -> Floats:
    """Return a pseudorandom number in [0, 1] per key. Those below `FIXED_SAMPLE_SHARE` form the fixed sample."""
    return hash_keys(item_keys, derive_seed(seed, "fixed sample")) / 2.0**64


@dataclass(frozen=True)
class TrainingItems:
    """The training items that were selected or have votes, oldest first. Each array has shape (n_items,).

    Attributes:
        vote_counts: The votes received and pending, including those of excluded annotators.
        counted_votes: The votes received that count.
        imported_votes: The votes that the item had before it was first sent; 0 if a round selected it.
        available_annotators: How many more votes can be requested now; 0 while votes are pending.
        in_fixed_sample: Whether the item was stored as a member.
        has_top_ups: Whether the item's earlier votes decided its number of votes, here or before an import.
    """

    keys: Ints
    vote_counts: Ints
    counted_votes: Ints
    imported_votes: Ints
    available_annotators: Ints
    in_fixed_sample: Mask
    has_top_ups: Mask


@dataclass(frozen=True)
class VoteGains:
    """The latest update's forecast of what further votes achieve. Each array has shape (n_items,).

    Attributes:
        reductions: The expected reduction in squared error from one more vote.
        impurities: The Gini impurity of the MJD, which is the variance of one vote.
        vote_counts: The counted votes that the update saw; 0 for an item without an estimate.
    """

    reductions: Floats
    impurities: Floats
    vote_counts: Ints

    def forecast_reduction(self, row: int, vote_number: int) -> float:
        """Return the expected error reduction of the item's vote number `vote_number`, counted from 1.

        It matches a Dirichlet posterior of concentration c to the item. Its next vote removes impurity / (c + 1)^2,
        and the k-th further vote removes c * (c + 1) / ((c + k - 1) * (c + k)) times that.
        """
        reduction = float(self.reductions[row])
        if reduction <= 0:
            return 0.0
        concentration = max(math.sqrt(self.impurities[row] / reduction) - 1, 0.1)
        total = concentration + max(1, vote_number - int(self.vote_counts[row]))
        return reduction * concentration * (concentration + 1) / ((total - 1) * total)


class VoteIncrements(NamedTuple):
    """The further votes of one round, each of shape (n_items,)."""

    fixed_sample: Ints
    top_ups: Ints


@dataclass(frozen=True)
class AllocationPolicy:
    """With `ignores_mean`, the credit is unlimited, as when the campaign runs until `budget.target_error`."""

    settings: RoundSettings
    seed: int
    items: TrainingItems
    ignores_mean: bool = False

    @property
    def round_votes(self) -> int:
        return math.ceil(self.settings.size * self.settings.votes)

    @cached_property
    def credit(self) -> int:
        """The votes that bring the mean to `round.votes`. A surplus of imported votes does not reduce the others'."""
        items = self.items
        imported_surplus = max(0, items.imported_votes.sum() - self.settings.votes * (items.imported_votes > 0).sum())
        earned_votes = math.floor(self.settings.votes * len(items.keys) + imported_surplus + 1e-9)
        return max(0, earned_votes - int(items.vote_counts.sum()))

    @cached_property
    def sample_mask(self) -> Mask:
        """The items that get no top-ups. An imported one joins the fixed sample once a round completes its votes."""
        items = self.items
        is_drawn = self._quantiles < FIXED_SAMPLE_SHARE
        return items.in_fixed_sample | (is_drawn & (items.imported_votes > 0) & ~items.has_top_ups)

    @property
    def missing_sample_votes(self) -> int:
        return int(self._sample_deficits.sum())

    @property
    def spendable_votes(self) -> int:
        """The number of further votes that the credit or `round.min_votes` calls for and that annotators can cast."""
        capacity = int(self._top_up_capacities.sum()) + self.missing_sample_votes
        return capacity if self.ignores_mean else min(capacity, max(self.credit, int(self._minimum_deficits.sum())))

    def compute_quota(self, pending_votes: int = 0, gains: VoteGains | None = None) -> int:
        """Return the number of further votes for one round, before the budget's limit.

        Args:
            pending_votes: The further votes that earlier rounds requested and that have not arrived.
            gains: If given, the credit of the items without an estimate is kept for them.
        """
        if self.ignores_mean:
            return min(self.spendable_votes, self.round_votes)
        credit = self.credit
        if gains:
            credit -= int(np.maximum(self.settings.votes - self.items.vote_counts[gains.vote_counts == 0], 0).sum())
        credit = max(credit, int(self._minimum_deficits.sum())) + pending_votes
        share = max(_CREDIT_SHARE_PER_ROUND * credit, min(credit, _MIN_ROUND_SHARE * self.round_votes))
        return max(0, min(math.ceil(share) - pending_votes, self.round_votes, self.spendable_votes))

    def allocate_votes(self, quota: int, gains: VoteGains, max_per_item: int | None = None) -> VoteIncrements:
        """Divide `quota` votes, or `spendable_votes` if that is less, among the items.

        The order is: the fixed sample, items below `round.min_votes`, and the largest expected error reduction.
        """
        sample_votes = self._fill_sample(quota, max_per_item)
        top_ups = self._select_top_ups(quota - int(sample_votes.sum()), gains, max_per_item)
        # The sample's imported items also get what the other items cannot take.
        return VoteIncrements(self._fill_sample(quota - int(top_ups.sum()), max_per_item, is_capped=False), top_ups)

    def get_initial_votes(self, item_keys: Ints) -> tuple[Ints, Mask]:
        """Return the votes that each new training item is sent for, and whether it is in the fixed sample."""
        in_sample = compute_sample_quantiles(item_keys, self.seed) < FIXED_SAMPLE_SHARE
        return np.where(in_sample, self.settings.fixed_votes, self.settings.initial_votes), in_sample

    @cached_property
    def _quantiles(self) -> Floats:
        return compute_sample_quantiles(self.items.keys, self.seed)

    @cached_property
    def _sample_deficits(self) -> Ints:
        """The votes that each item of the sample lacks and can get now."""
        settings = self.settings
        targets = np.where(self.sample_mask, settings.fixed_votes, 0)
        # Items that already have more votes come first, so that the choice is stable while the sample grows.
        is_deep = self.items.in_fixed_sample & (self.items.vote_counts > settings.fixed_votes)
        order = np.lexsort((self._quantiles, ~is_deep))
        deep_count = min(DEEP_SAMPLE_MAX_ITEMS, round(DEEP_SAMPLE_SHARE * int(self.sample_mask.sum())))
        deep_rows = order[self.sample_mask[order]][:deep_count]
        targets[deep_rows] = max(settings.fixed_votes, min(DEEP_SAMPLE_VOTES, settings.max_votes or DEEP_SAMPLE_VOTES))
        deficits = np.maximum(targets - self.items.vote_counts, np.where(self.sample_mask, self._minimum_deficits, 0))
        return np.asarray(np.minimum(deficits, self.items.available_annotators))

    @cached_property
    def _minimum_deficits(self) -> Ints:
        """The votes that each item lacks of `round.min_votes`, after an import or an exclusion, and can get now."""
        return np.clip(self.settings.initial_votes - self.items.counted_votes, 0, self.items.available_annotators)

    @cached_property
    def _top_up_capacities(self) -> Ints:
        capacities = np.where(self.sample_mask, 0, self.items.available_annotators)
        if self.settings.max_votes is None:
            return capacities
        return np.clip(self.settings.max_votes - self.items.counted_votes, 0, capacities)

    def _fill_sample(self, quota: int, max_per_item: int | None, *, is_capped: bool = True) -> Ints:
        """Complete the sample's items in an order that no vote affects.

        With `is_capped`, imported items take about their share of `quota`, since a small budget cannot complete all.
        """
        deficits = np.minimum(self._sample_deficits, max_per_item or quota)
        is_imported = self.items.imported_votes > 0
        order = np.lexsort((self._quantiles, is_imported))
        ordered_deficits = deficits[order]
        earlier_votes = ordered_deficits.cumsum() - ordered_deficits
        votes = np.zeros_like(deficits)
        votes[order] = np.clip(quota - earlier_votes, 0, ordered_deficits)
        if is_capped:
            votes[order[earlier_votes >= deficits[~is_imported].sum() + FIXED_SAMPLE_SHARE * quota]] = 0
        return np.asarray(votes)

    def _select_top_ups(self, quota: int, gains: VoteGains, max_per_item: int | None) -> Ints:
        capacities = np.minimum(self._top_up_capacities, max_per_item or quota)
        top_ups = np.zeros_like(capacities)

        def compute_sort_key(row: int) -> tuple[bool, float, int]:
            vote_number = int(self.items.counted_votes[row] + top_ups[row]) + 1
            return vote_number > self.settings.initial_votes, -gains.forecast_reduction(row, vote_number), row

        heap = [compute_sort_key(row) for row in np.flatnonzero(capacities).tolist()]
        heapq.heapify(heap)
        for _ in range(min(quota, int(capacities.sum()))):
            *_, row = heapq.heappop(heap)
            top_ups[row] += 1
            if top_ups[row] < capacities[row]:
                heapq.heappush(heap, compute_sort_key(row))
        return np.asarray(top_ups)
