"""Individual votes as parallel arrays, and statistics of the vote counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from hjd_al.task import VotedItem
from hjd_al.util.arrays import Floats, Ints, Mask

_MAX_RATIO_TO_MEDIAN = 3


@dataclass(frozen=True)
class VoteArrays:
    """Parallel arrays with one row per vote. The item and annotator keys may be any integers."""

    item_keys: Ints
    annotator_keys: Ints
    indicators: Floats  # (n_votes, n_labels): 1 for each selected label

    @classmethod
    def from_voted_items(
        cls,
        voted_items: Sequence[VotedItem],
        labels: Sequence[str],
        get_selected_labels: Callable[[str], Sequence[str]],
    ) -> Self:
        """Encode the votes on `voted_items`. `get_selected_labels` maps a vote's answer to its labels.

        Votes that were cast before a label was added are not comparable with the others, and are omitted.
        """
        votes = [vote for voted_item in voted_items for vote in voted_item.votes if not vote.not_offered]
        indicators_by_answer = {
            answer: np.isin(labels, get_selected_labels(answer)) for answer in {vote.label for vote in votes}
        }
        item_keys, annotator_keys = (
            np.array([(vote.item, vote.annotator) for vote in votes], dtype=np.int64).reshape(-1, 2).T
        )
        return cls(
            item_keys,
            annotator_keys,
            np.array([indicators_by_answer[vote.label] for vote in votes], dtype=float).reshape(-1, len(labels)),
        )

    def __len__(self) -> int:
        return len(self.item_keys)

    def select_rows(self, mask: Mask) -> Self:
        return type(self)(self.item_keys[mask], self.annotator_keys[mask], self.indicators[mask])


def select_typical_items(vote_counts: Ints, first_vote_counts: Ints | None = None) -> Mask:
    """Return a mask of the items with votes, except outliers such as a gold item that every annotator answers.

    Both arrays have shape (n_items,). `first_vote_counts` omits top-ups, so that no disputed item is an outlier.
    """
    has_votes = vote_counts > 0
    tested_counts = vote_counts if first_vote_counts is None else first_vote_counts
    return np.asarray(has_votes & (tested_counts <= _MAX_RATIO_TO_MEDIAN * np.median(vote_counts[has_votes])))


def compute_votes_per_item(vote_counts: Ints, first_vote_counts: Ints | None = None) -> float:
    """Return the mean of `vote_counts` over the typical items."""
    return float(vote_counts[select_typical_items(vote_counts, first_vote_counts)].mean())


def build_membership_matrix(keys: Ints) -> tuple[Ints, csr_array]:
    """Return the unique `keys`, and a sparse indicator matrix, (n_unique_keys, n_rows), that sums by key."""
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    return unique_keys, csr_array(
        (np.ones(len(keys)), (key_indices, np.arange(len(keys)))), shape=(len(unique_keys), len(keys))
    )
