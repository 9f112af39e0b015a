"""Each group's distribution under `population = "team"`: its members' votes, and an estimate of the missing ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from hjd_al.evidence.pair_order import swap_label_columns, to_canonical_voted_item
from hjd_al.questions import Question
from hjd_al.stats.posterior import normalize_rows
from hjd_al.task import VotedItem
from hjd_al.util.arrays import Floats


class TeamGroupEstimator:
    """Divides a stored MJD among the groups, because the store holds no per-group estimates."""

    def __init__(
        self,
        question: Question,
        voted_items: Sequence[VotedItem],
        group_names: Mapping[int, str | None],
        group_shifts: Mapping[str, Mapping[str, float]],
    ) -> None:
        """`group_names` is by annotator key. `group_shifts` has the logits of each exported group, by label."""
        self.question = question
        self.items_by_text_hash = defaultdict[int, list[VotedItem]](list)
        for voted_item in (to_canonical_voted_item(question, voted_item) for voted_item in voted_items):
            self.items_by_text_hash[voted_item.item.text_hash].append(voted_item)
        names = list(group_shifts)
        # Annotators in no exported group form a last group, whose shift is 0.
        self.group_indices = {
            vote.annotator: names.index(name) if (name := group_names.get(vote.annotator)) in names else len(names)
            for voted_item in voted_items
            for vote in voted_item.votes
        }
        shifts = [[shift[label] for label in question.labels] for shift in group_shifts.values()]
        self.shifts = question.split_by_subtask(np.array([*shifts, np.zeros(len(question.labels))]), 0)
        if question.is_multilabel:  # the shift is that of "selected" against "not selected"
            self.shifts[..., 1] = 0
        training_annotators = {
            vote.annotator for voted_item in voted_items if voted_item.split == "train" for vote in voted_item.votes
        }
        self.group_sizes = {
            split: np.bincount([self.group_indices[key] for key in members], minlength=len(names) + 1)
            for split, members in (("train", training_annotators), ("holdout", set(self.group_indices)))
        }
        self._distributions: dict[int, Floats] = {}  # by text hash

    def compute_distributions(self, voted_item: VotedItem, mjd: Mapping[str, float]) -> list[dict[str, float]]:
        """Return the label distribution of each group in `group_shifts`, for an item whose team MJD is `mjd`."""
        question = self.question

        def swap_if_reversed(probabilities: Floats) -> Floats:
            return (
                swap_label_columns(question, probabilities)
                if question.is_order_reversed(voted_item.item)
                else probabilities
            )

        text_hash = to_canonical_voted_item(question, voted_item).item.text_hash
        if text_hash not in self._distributions:
            subtask_mjds = question.split_by_subtask(
                swap_if_reversed(np.array([[mjd[label] for label in question.labels]]))
            )[:, 0]
            subtask_distributions = [
                self._estimate_subtask(
                    subtask.convert_votes(self.items_by_text_hash[text_hash]), subtask.labels, subtask_mjd, shifts
                )
                for subtask, subtask_mjd, shifts in zip(question.subtasks, subtask_mjds, self.shifts, strict=True)
            ]
            self._distributions[text_hash] = question.merge_subtasks(subtask_distributions)
        return [
            dict(zip(question.labels, row, strict=True))
            for row in swap_if_reversed(self._distributions[text_hash]).tolist()
        ]

    def _estimate_subtask(
        self, voted_items: Sequence[VotedItem], labels: Sequence[str], mjd: Floats, shifts: Floats
    ) -> Floats:
        """Return the exported groups' distributions on one subtask, shape (n_groups, n_labels).

        Args:
            voted_items: The items that share one text.
            labels: The subtask's labels.
            mjd: Shape (n_labels,).
            shifts: Shape (n_groups + 1, n_labels), with the ungrouped annotators last.
        """
        sizes = self.group_sizes[voted_items[0].split]
        member_counts = defaultdict[int, Floats](lambda: np.zeros(len(labels)))
        for vote in (vote for voted_item in voted_items for vote in voted_item.votes if not vote.not_offered):
            member_counts[vote.annotator][labels.index(vote.label)] += 1
        totals = np.zeros(shifts.shape)
        missing_counts = sizes.copy()
        for annotator, counts in member_counts.items():
            totals[self.group_indices[annotator]] += normalize_rows(counts)
            missing_counts[self.group_indices[annotator]] -= 1
        if missing_counts.any():
            expected_missing = np.maximum(sizes.sum() * mjd - totals.sum(0), 1e-12)
            relative_shifts = shifts - np.average(shifts, axis=0, weights=missing_counts)
            totals += missing_counts[:, None] * normalize_rows(expected_missing * np.exp(relative_shifts))
        return normalize_rows(totals[:-1])
