"""Read the arrays that `AllocationPolicy` needs from the store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hjd_al.allocation.policy import TrainingItems, VoteGains
from hjd_al.config.settings import Settings
from hjd_al.storage import Store
from hjd_al.storage.allocation import AllocationRepository
from hjd_al.storage.campaign import VoteRequest
from hjd_al.util.arrays import Ints


class AvailableAnnotators(NamedTuple):
    """The annotators who can still vote in rounds."""

    keys: set[int]  # those who have answered before
    newcomer_count: int  # those who are expected and have not

    @property
    def total(self) -> int:
        return len(self.keys) + self.newcomer_count


def read_training_items(
    allocation_repository: AllocationRepository, requests: Sequence[VoteRequest], annotators: AvailableAnnotators
) -> TrainingItems:
    """Return the items that rounds selected for training, then one imported training item per text."""
    tallies = allocation_repository.get_training_tallies()
    answered_counts = allocation_repository.count_answers_by_item(annotators.keys)
    fixed_sample_keys = allocation_repository.get_fixed_sample_keys()
    top_up_keys = allocation_repository.get_top_up_keys() | allocation_repository.get_adaptive_import_keys()
    rows = []

    def append_row(key: int, vote_count: int, imported_votes: int, *, is_open: bool) -> None:
        tally = tallies.get(key)
        available_count = annotators.total - answered_counts.get(key, 0) if tally and not is_open else 0
        counted_votes = tally.counted_votes if tally else 0
        flags = key in fixed_sample_keys, key in top_up_keys
        rows.append((key, vote_count, counted_votes, imported_votes, available_count, *flags))

    for request in requests:
        vote_count = request.received_votes + request.missing_votes
        if request.split == "train" and vote_count and not request.is_withdrawn:
            is_open = bool(request.missing_votes) or not request.is_active
            append_row(request.item, vote_count, request.imported_votes, is_open=is_open)
    text_hashes = {tallies[request.item].text_hash for request in requests if request.item in tallies}
    for key, tally in tallies.items():
        if tally.text_hash not in text_hashes:
            text_hashes.add(tally.text_hash)
            append_row(key, tally.received_votes, tally.received_votes, is_open=False)
    *counts, in_fixed_sample, has_top_ups = np.array(rows, dtype=np.int64).reshape(-1, 7).T
    keys, vote_counts, counted_votes, imported_votes, available_counts = counts
    return TrainingItems(
        keys, vote_counts, counted_votes, imported_votes, available_counts, in_fixed_sample > 0, has_top_ups > 0
    )


def read_vote_gains(settings: Settings, store: Store, item_keys: Ints) -> VoteGains:
    """Return the latest update's gains, summed over the questions, since one vote answers them all."""
    reductions = np.zeros(len(item_keys))
    impurities = np.zeros(len(item_keys))
    vote_counts = np.zeros(len(item_keys), int)
    for name, spec in settings.question_specs.items():
        estimates_by_key = store.for_question(name).results.get_estimates()
        for row, key in enumerate(item_keys.tolist()):
            if (estimate := estimates_by_key.get(key)) and estimate.mjd and estimate.vote_count:
                mjd = np.array([[estimate.mjd.get(label, 0) for label in spec.question.labels]])
                impurities[row] += 1 - np.square(spec.question.split_by_subtask(mjd)).sum(-1).mean()
                reductions[row] += estimate.next_vote_gain or 0
                vote_counts[row] = max(vote_counts[row], estimate.vote_count)
    return VoteGains(reductions, impurities, vote_counts)
