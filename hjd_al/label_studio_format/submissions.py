"""Parse annotations that were submitted through the project's own labeling page."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from hjd_al.label_studio_format.annotations import (
    extract_control_values,
    extract_explanation,
    format_explanation_control,
    format_label_control,
    get_task_pass,
    is_task_swapped,
    read_responses,
)
from hjd_al.questions import get_question
from hjd_al.storage import Store
from hjd_al.storage.ledger import QuestionAnswer, Response
from hjd_al.task import EMPTY_SELECTION, MAIN_QUESTION, Task, join_selected_labels

SIDE_CHOICE_VALUES = ("shown.1", "shown.2")  # a pair's first two choices; their labels depend on the task


class SubmissionParser:
    """Converts the annotations of this project's Label Studio tasks to responses with label codes."""

    def __init__(self, tasks: Mapping[str, Task], store: Store) -> None:
        self._questions = {name: get_question(task) for name, task in tasks.items()}
        self._spellings = {name: store.for_question(name).labels.get_codes_by_spelling() for name in tasks}
        self._codes = {name: store.for_question(name).labels.get_codes() for name in tasks}

    def iter_responses(self, task: dict[str, Any], item_key: int) -> Iterator[Response]:
        swapped = is_task_swapped(task)
        annotation_pass = get_task_pass(task)
        for response in read_responses(task, item_key, partial(self._parse_answers, swapped=swapped)):
            yield replace(response, swapped=swapped, annotation_pass=annotation_pass)

    def get_codes_by_value(self, name: str, *, swapped: bool) -> dict[str, str]:
        """Return the label code for each value that a choice of the question `name` may have."""
        if not (question := self._questions[name]).is_pairwise:
            return self._spellings[name]
        side_codes = (self._codes[name][label] for label in question.get_displayed_labels(swapped=swapped).values())
        return self._spellings[name] | dict(zip(SIDE_CHOICE_VALUES, side_codes, strict=False))

    def _parse_answers(self, annotation: dict[str, Any], *, swapped: bool) -> dict[str, QuestionAnswer]:
        """Return the answers by question. A secondary question may be absent if it was added to the page later."""
        answers = {}
        for name in self._questions:
            values = extract_control_values(annotation, format_label_control(name), "choices")
            if values or name == MAIN_QUESTION:
                explanation = extract_explanation(annotation, format_explanation_control(name))
                answers[name] = QuestionAnswer(self._encode_answer(name, values, swapped=swapped), explanation)
        return answers

    def _encode_answer(self, name: str, values: list[str], *, swapped: bool) -> str:
        """Return the code for `values`, or "" if they are invalid, as "None of these" together with a label is."""
        question = self._questions[name]
        codes = self.get_codes_by_value(name, swapped=swapped)
        if question.is_multilabel and values == [EMPTY_SELECTION]:
            return EMPTY_SELECTION
        has_valid_count = len(values) == 1 or (question.is_multilabel and len(values) > 1)
        is_valid = has_valid_count and all(value in codes for value in values)
        return join_selected_labels(codes[value] for value in values) if is_valid else ""
