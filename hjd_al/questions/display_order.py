"""The order in which an item's fields and each question's labels are displayed to annotators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hjd_al.questions import get_question
from hjd_al.questions.pair_sides import has_position_word, swap_last_two, tokenize_name
from hjd_al.task import MAIN_QUESTION, Item, Task, format_heading
from hjd_al.util.hashing import derive_seed

SWAPPED_ID_SUFFIX = "~swapped"  # marks the id of a pair that a round's file lists in reverse order


class DisplayedField(NamedTuple):
    heading: str
    text: str


@dataclass(frozen=True, slots=True)
class DisplayOrder:
    """The fields and labels of one item, in the order displayed."""

    swapped: bool  # the last two texts are exchanged; stored with each vote as `Response.swapped`
    fields: list[DisplayedField]
    labels: dict[str, dict[str, str]]  # by question: displayed label -> stored label


def has_pairwise_question(tasks: Mapping[str, Task]) -> bool:
    """Return whether any question compares the last two fields, which are then displayed side by side."""
    return any(get_question(task).is_pairwise for task in tasks.values())


def build_display_order(tasks: Mapping[str, Task], item: Item, *, swapped: bool | None = None) -> DisplayOrder:
    """Return the display order of `item` for `tasks`, as given by `Settings.tasks`.

    Pass `swapped` to reproduce a stored order.
    """
    swapped = _should_swap(tasks, item) if swapped is None else swapped
    questions = {name: get_question(task) for name, task in tasks.items()}
    labels = {name: question.get_displayed_labels(swapped=swapped) for name, question in questions.items()}
    fields = tasks[MAIN_QUESTION].fields
    if swapped and not any(map(has_position_word, fields[-2:])):
        fields = swap_last_two(fields)  # a text keeps its name, so an explanation that uses the name stays true
    headings = list(map(format_heading, fields))
    if pairwise_labels := [labels[name] for name, question in questions.items() if question.is_pairwise]:
        headings[-2:] = _add_labels_to_headings(headings[-2:], list(pairwise_labels[0])[:2])
    texts = swap_last_two(item.texts) if swapped else item.texts
    return DisplayOrder(swapped, list(map(DisplayedField, headings, texts, strict=True)), labels)


def should_swap_in_files(tasks: Mapping[str, Task], item: Item) -> bool:
    """Return whether a round's file lists the item's last two texts in reverse order.

    A column name cannot move with its text, so the swap can be undone only if every question is pairwise.
    """
    return all(get_question(task).is_pairwise for task in tasks.values()) and _should_swap(tasks, item)


def _should_swap(tasks: Mapping[str, Task], item: Item) -> bool:
    """Return true for half of all pairs, by hash, unless another question names a position, such as "the first text".

    A pair and its reverse are displayed identically, so the order in the input file gives neither text an advantage.
    """
    other_tasks = [task for task in tasks.values() if not get_question(task).is_pairwise]
    question_texts = [
        text for task in other_tasks for text in (task.question, *task.labels, *task.descriptions.values())
    ]
    if not has_pairwise_question(tasks) or any(map(has_position_word, question_texts)):
        return False
    return derive_seed("shown", swap_last_two(item.texts)) < derive_seed("shown", item.texts)


def _add_labels_to_headings(headings: list[str], labels: list[str]) -> list[str]:
    """Append its label to each of the two headings, unless they share a word, as "Answer A" and "A is better" do."""
    distinctive_words = [
        tokenize_name(label) - tokenize_name(other_label) for label, other_label in (labels, labels[::-1])
    ]
    if all(words & tokenize_name(heading) for words, heading in zip(distinctive_words, headings, strict=True)):
        return headings
    return [f"{heading} ({label})" for heading, label in zip(headings, labels, strict=True)]
