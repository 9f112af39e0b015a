"""The single-choice subtasks of a question. The estimator, the head and the analyses process one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from hjd_al.task import Vote, VotedItem, split_selected_labels
from hjd_al.util.arrays import Floats, Ints

SELECTED = "ticked"
NOT_SELECTED = "not ticked"


@dataclass(frozen=True)
class Subtask:
    """A single-choice problem. This base class represents an entire question whose answer is one label."""

    labels: tuple[str, ...]

    def get_label(self, answer: str) -> str:
        """Return the subtask's label for an answer to the whole question."""
        return answer

    def is_answered_by(self, vote: Vote) -> bool:
        """Return whether the annotator of `vote` was offered this subtask."""
        return True

    def convert_votes(self, voted_items: Sequence[VotedItem]) -> Sequence[VotedItem]:
        """Return the same items, with each vote converted to an answer to this subtask."""
        return [
            replace(voted_item, votes=tuple(map(self.convert_vote, voted_item.votes))) for voted_item in voted_items
        ]

    def convert_vote(self, vote: Vote) -> Vote:
        return vote

    def convert_judge_scores(self, log_probabilities: Floats) -> Floats:
        """Convert the judge's log-probabilities from shape (n_rows, n_options) to (n_rows, n_subtask_labels)."""
        return log_probabilities

    def convert_logits(self, label_logits: Floats) -> Floats:
        """Convert a model's logits from shape (n_rows, n_labels) to (n_rows, n_subtask_labels)."""
        return label_logits

    def count_votes(self, voted_items: Sequence[VotedItem]) -> Ints:
        """Return vote counts of shape (n_items, n_subtask_labels).

        A row is zero if none of the item's annotators was offered this subtask.
        """
        label_count = len(self.labels)
        get_column = cache(lambda answer: self.labels.index(self.get_label(answer)))
        cells = [
            row * label_count + get_column(vote.label)
            for row, voted_item in enumerate(voted_items)
            for vote in voted_item.votes
            if self.is_answered_by(vote)
        ]
        return np.bincount(np.array(cells, int), minlength=len(voted_items) * label_count).reshape(-1, label_count)


@dataclass(frozen=True)
class BinaryLabelSubtask(Subtask):
    """The binary problem of whether one label of a "multi" question is selected."""

    label: str
    label_index: int  # index in the question's labels

    def get_label(self, answer: str) -> str:
        return SELECTED if self.label in split_selected_labels(answer) else NOT_SELECTED

    def is_answered_by(self, vote: Vote) -> bool:
        return self.label not in vote.not_offered

    def convert_judge_scores(self, log_probabilities: Floats) -> Floats:
        with np.errstate(invalid="ignore"):  # a prompt that failed has NaN
            log_complement = np.logaddexp.reduce(np.delete(log_probabilities, self.label_index, axis=1), axis=1)
        return np.column_stack([log_probabilities[:, self.label_index], log_complement])

    def convert_logits(self, label_logits: Floats) -> Floats:
        return np.outer(label_logits[:, self.label_index], [1, 0])

    def convert_vote(self, vote: Vote) -> Vote:
        not_offered = () if self.is_answered_by(vote) else (SELECTED,)
        label = self.get_label(vote.label)
        return Vote(vote.item, vote.annotator, label, not_offered=not_offered, is_top_up=vote.is_top_up)
