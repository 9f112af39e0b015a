"""Compare groups of annotators, overall and on single items. The results name attributes, so they are private."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from hjd_al.estimation.vote_encoding import AttributesByAnnotator
from hjd_al.questions import Question
from hjd_al.schemas import DivisiveItem, GroupComparison
from hjd_al.stats.group_item_interaction import FALSE_DISCOVERY_RATE, compute_interaction_p_values, find_discoveries
from hjd_al.stats.groups import MIN_COMPARED_GROUP_SIZE, add_mean_ratings, compare_groups
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.vote_arrays import VoteArrays, build_membership_matrix
from hjd_al.storage.items import ItemRepository
from hjd_al.util.arrays import Floats, Ints

_MIN_TESTABLE_VOTES = 8  # on an item; no split of fewer votes has a p-value below 0.05


def compare_annotator_groups(
    question: Question,
    votes: VoteArrays,
    model: LabelBiasModel,
    attributes: AttributesByAnnotator,
    items: ItemRepository,
) -> dict[str, GroupComparison]:
    """Return the comparison of each attribute's groups. `model` is fitted to `votes`, with `same_items`."""
    groups_by_attribute = {
        name: {key: values[name] for key, values in attributes.items() if name in values}
        for name in sorted({name for values in attributes.values() for name in values})
    }
    if not groups_by_attribute:
        return {}
    scale = np.array(question.scale or [np.nan] * len(question.labels))
    rated_votes = votes.select_rows(votes.indicators @ np.isfinite(scale) > 0)
    comparisons = {
        name: compare_groups(model, votes.indicators, groups, question.labels, exclusive=not question.is_multilabel)
        for name, groups in groups_by_attribute.items()
    }
    if rated_votes:
        bounds = float(np.nanmin(scale)), float(np.nanmax(scale))
        positions = rated_votes.indicators @ np.nan_to_num((scale - bounds[0]) / np.ptp(bounds))[:, None]
        rating_model = LabelBiasModel(replace(rated_votes, indicators=positions), same_items=True)
        for name, groups in groups_by_attribute.items():
            add_mean_ratings(comparisons[name], rating_model, positions, groups, bounds)
    for name, (tested_count, divisive_items) in find_divisive_items(question, votes, groups_by_attribute).items():
        ids_by_key = {item.key: item.id for item in items.get_items(list(divisive_items))}
        comparisons[name].tested_items = tested_count
        comparisons[name].divisive_items = [
            divisive_item.model_copy(update={"id": ids_by_key[key]}) for key, divisive_item in divisive_items.items()
        ]
    return comparisons


def find_divisive_items(
    question: Question, votes: VoteArrays, groups_by_attribute: Mapping[str, Mapping[int, str]]
) -> dict[str, tuple[int, dict[int, DivisiveItem]]]:
    """Return, by attribute, the number of testable items, and the divisive items by key, strongest first.

    The false discovery rate is controlled over all pairs of an attribute and an item. The results' `id` is empty.
    """
    tests = {name: _ItemTests(question, votes, groups) for name, groups in groups_by_attribute.items()}
    masks = find_discoveries(
        np.concatenate([test.p_values for test in tests.values()]),
        np.concatenate([test.min_p_values for test in tests.values()]),
    )
    results = {}
    for (name, test), is_rejected, is_testable in zip(
        tests.items(), *(mask.reshape(len(tests), -1) for mask in masks), strict=True
    ):
        rows = sorted(np.flatnonzero(is_rejected).tolist(), key=test.p_values.__getitem__)
        results[name] = int(is_testable.sum()), {int(test.item_keys[row]): test.describe_item(row) for row in rows}
    return results


class _ItemTests:
    """Tests each group against the rest on each dichotomy of the labels, with a Bonferroni correction for each item."""

    def __init__(self, question: Question, votes: VoteArrays, group_by_annotator: Mapping[int, str]) -> None:
        self._labels = question.labels
        self.item_keys, by_item = build_membership_matrix(votes.item_keys)
        annotators, annotator_indices = np.unique(votes.annotator_keys, return_inverse=True)
        groups = np.array([group_by_annotator.get(key, "") for key in annotators.tolist()], dtype=object)
        sizes = Counter(filter(None, groups))
        self._names = sorted(name for name, size in sizes.items() if size >= MIN_COMPARED_GROUP_SIZE)
        self._names = self._names[:1] if len(sizes) == 2 else self._names  # the second test would equal the first
        if by_item.sum(1).max() < _MIN_TESTABLE_VOTES:
            self._names = []
        self._item_rows = np.searchsorted(self.item_keys, votes.item_keys)
        self._columns = np.column_stack([votes.indicators, np.ones(len(votes))])
        self._grouped_totals = by_item @ ((groups != "")[annotator_indices, None] * self._columns)
        self._vote_indices_by_group = defaultdict[str, list[int]](list)
        for vote_index, name in enumerate(groups[annotator_indices].tolist() if self._names else ()):
            self._vote_indices_by_group[name].append(vote_index)
        self._get_cached_counts = cache(self._count_votes)

        self.p_values = np.ones(len(self.item_keys))
        self.min_p_values = np.ones(len(self.item_keys))
        self._group_indices = np.zeros(len(self.item_keys), int)  # of each item's smallest p-value
        test_counts = np.zeros(len(self.item_keys))
        dichotomies = _list_dichotomies(question)
        for group_index, name in enumerate(self._names):
            rows, counts = self._count_votes(name)
            if not len(rows):
                continue
            for dichotomy in dichotomies:
                p_values, min_p_values = compute_interaction_p_values((counts @ dichotomy).astype(int))
                test_counts[rows] += min_p_values <= FALSE_DISCOVERY_RATE  # the other tests can never reject
                self._group_indices[rows[p_values < self.p_values[rows]]] = group_index
                self.p_values[rows] = np.minimum(self.p_values[rows], p_values)
                self.min_p_values[rows] = np.minimum(self.min_p_values[rows], min_p_values)
        self.p_values = np.minimum(self.p_values * np.maximum(test_counts, 1), 1)
        self.min_p_values = np.minimum(self.min_p_values * np.maximum(test_counts, 1), 1)

    def describe_item(self, row: int) -> DivisiveItem:
        name = self._names[self._group_indices[row]]
        rows, counts = self._get_cached_counts(name)
        group_votes, other_votes = (
            dict(zip(self._labels, side[:-1], strict=True)) for side in counts[rows.searchsorted(row)].tolist()
        )
        return DivisiveItem(id="", group=name, votes=group_votes, other_votes=other_votes, p_value=self.p_values[row])

    def _count_votes(self, name: str) -> tuple[Ints, Floats]:
        """Return the rows of the items with votes from both the group and the rest, and their counts.

        The counts have shape (n_rows, 2, n_labels + 1): the group's and the rest's label counts, then their vote count.
        The time is linear in the group's votes, because an attribute may have thousands of groups.
        """
        vote_indices = self._vote_indices_by_group[name]
        rows, by_row = build_membership_matrix(self._item_rows[vote_indices])
        group_counts = by_row @ self._columns[vote_indices]
        counts = np.stack([group_counts, self._grouped_totals[rows] - group_counts], axis=1)
        is_shared = counts[..., -1].all(1)
        return rows[is_shared], counts[is_shared]


def _list_dichotomies(question: Question) -> list[Floats]:
    """Return (n_labels + 1, 2) matrices that map the result of `_count_votes` to the columns of a 2 x 2 table.

    Ratings are split at each step of the scale. Any other label is set against the remaining votes.
    """
    label_count = len(question.labels)
    scale = np.array([*(question.scale or [np.nan] * label_count), np.nan])
    dichotomies = [
        np.column_stack([scale <= value, scale > value]) * 1.0 for value in np.unique(scale[np.isfinite(scale)])[:-1]
    ]
    *indicators, total = np.eye(label_count + 1)
    dichotomies += [
        np.column_stack([indicator, total - indicator])
        for indicator, value in zip(indicators, scale, strict=False)
        if np.isnan(value)
    ]
    return dichotomies[:1] if label_count == 2 and not question.is_multilabel else dichotomies
