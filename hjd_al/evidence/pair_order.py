"""Convert pairwise items to and from a canonical order, which is independent of the order in the input file.

Votes are swapped before an update and results after it, so a mirrored pair gets exactly the mirrored result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hjd_al.questions import Question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.storage.results import ItemEstimate
from hjd_al.task import Explanation, Item, VotedItem
from hjd_al.util.arrays import Floats


def to_canonical_item(question: Question, item: Item) -> Item:
    return swap_item_texts(item) if question.is_order_reversed(item) else item


def sort_canonical_voted_items(question: Question, voted_items: Iterable[VotedItem]) -> list[VotedItem]:
    """Return the items in canonical pair order, sorted by content, so that no result depends on their arrival order."""
    return sorted(
        (to_canonical_voted_item(question, voted_item) for voted_item in voted_items),
        key=lambda voted_item: (voted_item.item.text_hash, voted_item.item.id),
    )


def to_canonical_voted_item(question: Question, voted_item: VotedItem) -> VotedItem:
    if not question.is_order_reversed(voted_item.item):
        return voted_item
    votes = tuple(
        replace(vote, label=question.swap_label(vote.label), swapped=not vote.swapped) for vote in voted_item.votes
    )
    return replace(voted_item, item=swap_item_texts(voted_item.item), votes=votes)


def swap_explanation_sides(question: Question, explanation: Explanation) -> Explanation:
    return replace(explanation, label=question.swap_label(explanation.label), swapped=not explanation.swapped)


def swap_estimate_sides(question: Question, estimate: ItemEstimate) -> ItemEstimate:
    def swap_labels[T](by_label: dict[str, T] | None) -> dict[str, T] | None:
        return by_label and {label: by_label[question.swap_label(label)] for label in by_label}

    return replace(
        estimate,
        mjd=swap_labels(estimate.mjd),
        interval=swap_labels(estimate.interval),
        prediction=swap_labels(estimate.prediction),
        explanations=[swap_explanation_sides(question, explanation) for explanation in estimate.explanations],
    )


def swap_label_columns(question: Question, values: Floats) -> Floats:
    """Return `values`, of shape (n_items, n_labels), with the columns of mirrored labels exchanged."""
    return values[:, [question.labels.index(question.swap_label(label)) for label in question.labels]]


def convert_pair_order(question: Question, items: Sequence[Item], values: Floats) -> Floats:
    """Convert `values`, of shape (n_items, n_labels), from the items' stored order to canonical order, or back.

    If the two texts of a pair are equal, its mirrored labels get equal values.
    """
    if not question.is_pairwise:
        return values
    swap_weights = [
        0.5 if item.texts[-1] == item.texts[-2] else float(question.is_order_reversed(item)) for item in items
    ]
    weight = np.array(swap_weights)[:, None]
    return np.asarray(weight * swap_label_columns(question, values) + (1 - weight) * values)


def to_symmetric_effect(question: Question, annotator_effect: Floats) -> dict[str, float]:
    """Return `annotator_effect`, of shape (n_labels,), averaged over both pair orders and keyed by label.

    The canonical order is arbitrary, so an effect toward one of its sides has no meaning.
    """
    symmetric_effect = (annotator_effect + swap_label_columns(question, annotator_effect[None])[0]) / 2
    return dict(zip(question.labels, symmetric_effect.tolist(), strict=True))
