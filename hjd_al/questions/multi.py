"""The multilabel question, whose answer is any subset of the labels, including the empty one."""

from collections.abc import Mapping, Sequence
from math import exp

import numpy as np

from hjd_al.questions.choice import Question
from hjd_al.questions.subtasks import NOT_SELECTED, SELECTED, BinaryLabelSubtask, Subtask
from hjd_al.task import EMPTY_SELECTION, LABEL_SEPARATOR, join_selected_labels, split_selected_labels
from hjd_al.util.arrays import Floats, Ints

MAX_MULTILABEL_LABELS = 50


class MultilabelQuestion(Question):
    """A multilabel question, decomposed into one binary subtask per label (binary relevance)."""

    storage_kind = "multi"
    extra_export_keys = ("voters",)
    is_multilabel = True
    control_style = "ticks"
    alpha_kind = "nominal, averaged over the labels"
    disagreement_description = "the expected number of labels that only one of two people from the crowd would tick"
    score_note = "Each label is scored as ticked or not ticked, and the scores are averaged over the labels."
    supported_estimators = ("calibrated", "votes")
    supported_predictors = ("head",)

    def find_settings_error(self) -> str | None:
        if self.task.options or self.task.preset:
            return 'a "multi" question has the same labels on every item: remove options and preset'
        if len(self.labels) > MAX_MULTILABEL_LABELS:
            return f'a "multi" question takes at most {MAX_MULTILABEL_LABELS} labels: split it into several questions'
        if invalid_labels := [label for label in self.labels if LABEL_SEPARATOR in label or label == EMPTY_SELECTION]:
            return (
                f"files join ticks by {LABEL_SEPARATOR} and write none as {EMPTY_SELECTION}: "
                f"rename the label {invalid_labels[0]!r}"
            )
        return None

    def find_answer(self, spelling: str) -> str | None:
        labels = [self.task.find_label(name) for name in split_selected_labels(spelling)]
        return join_selected_labels(filter(None, labels)) if all(labels) else None

    def get_selected_labels(self, answer: str) -> tuple[str, ...]:
        selected_labels = split_selected_labels(answer)
        return tuple(label for label in self.labels if label in selected_labels)

    @property
    def subtasks(self) -> Sequence[Subtask]:
        return [BinaryLabelSubtask((SELECTED, NOT_SELECTED), label, index) for index, label in enumerate(self.labels)]

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        return ("strips",)

    def split_by_subtask(self, values: Floats, totals: Ints | int = 1) -> Floats:
        return np.stack([values.T, totals - values.T], axis=-1)

    def merge_subtasks(self, subtask_values: Sequence[Floats] | Floats) -> Floats:
        return np.stack([values[:, 0] for values in subtask_values], axis=1)

    @property
    def judge_options(self) -> tuple[str, ...]:
        """The labels and the empty selection.

        One prompt serves all labels: its probabilities and hidden state are calibrated separately for each label.
        """
        return (*self.labels, EMPTY_SELECTION)

    def apply_logit_offsets(self, mjd: Mapping[str, float], logit_offsets: Mapping[str, float]) -> dict[str, float]:
        return {
            label: probability / (probability + (1 - probability) * exp(-logit_offsets[label]))
            for label, probability in mjd.items()
        }
