"""The single-choice question, which is also the base class of the other kinds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import exp

import numpy as np

from hjd_al.questions.subtasks import Subtask
from hjd_al.schemas import IntervalEstimate
from hjd_al.task import Item, Task, VotedItem
from hjd_al.util.arrays import Floats, Ints
lazy from hjd_al.stats.agreement import compute_krippendorff_alpha
lazy from hjd_al.stats.smoothing import DirichletSmoother


class Question:
    """A question whose answer is exactly one label. Subclasses override what differs for their kind."""

    alpha_kind = "nominal"
    disagreement_description = "the chance that two people from the crowd would choose different labels"
    score_note = ""  # tells users how to interpret evaluation scores for this kind
    storage_kind = "choice"  # a question with votes can change only to a kind with the same value
    supported_estimators: tuple[str, ...] = ("calibrated", "votes", "paper")
    supported_predictors: tuple[str, ...] = ("head", "fine-tune", "explain-then-predict")
    extra_export_keys: tuple[str, ...] = ()  # keys of an exported row that are specific to this kind
    is_pairwise = False  # the last two fields are displayed side by side, in either order
    is_multilabel = False  # an answer is any subset of the labels, including the empty one
    control_style = "list"  # the layout of the labels on the labelling page: a style name in page.css

    def __init__(self, task: Task) -> None:
        self.task = task
        self.labels = task.labels

    def find_settings_error(self) -> str | None:
        """Return a message if the task's labels or fields are invalid for this kind, or else None."""
        return None

    @property
    def scale(self) -> tuple[float, ...] | None:
        """The numeric value of each label, with NaN for an off-scale label. None if the labels are unordered."""
        return None

    def find_answer(self, spelling: str) -> str | None:
        """Return the answer that `spelling` in the settings denotes, or None."""
        return self.task.find_label(spelling)

    def find_label_by_value(self, spelling: str) -> str | None:
        """Return the label with the numeric value of `spelling`, if the labels form a numeric scale."""
        return None

    def get_displayed_labels(self, *, swapped: bool) -> dict[str, str]:
        """Map each label, in display order, to the label that is stored when an annotator selects it."""
        return {label: label for label in self.labels}

    def swap_label(self, label: str) -> str:
        """Return the label that is equivalent to `label` after the two compared texts are swapped."""
        return label

    def is_order_reversed(self, item: Item) -> bool:
        """Return whether `item` lists the two compared texts in the reverse of the canonical order that models use."""
        return False

    def has_side_reference(self, text: str) -> bool:
        """Return whether the explanation `text` is valid for only one order of the two compared texts."""
        return False

    def get_selected_labels(self, answer: str) -> tuple[str, ...]:
        """Return the labels in a vote's `answer`, in the task's order."""
        return (answer,)

    def get_label_indices(self, answer: str) -> tuple[int, ...]:
        """Return the indices of the labels in `answer`. They also serve as the sort key of answers."""
        return tuple(map(self.labels.index, self.get_selected_labels(answer)))

    def count_votes(self, voted_item: VotedItem) -> list[int]:
        """Return how many annotators selected each label."""
        label_counts = Counter(label for vote in voted_item.votes for label in self.get_selected_labels(vote.label))
        return [label_counts[label] for label in self.labels]

    @property
    def subtasks(self) -> Sequence[Subtask]:
        """The single-choice problems that the question is decomposed into."""
        return [Subtask(self.labels)]

    def count_subtask_votes(self, voted_items: Sequence[VotedItem]) -> Ints:
        """Return vote counts of shape (n_subtasks, n_items, n_subtask_labels)."""
        return np.stack([subtask.count_votes(voted_items) for subtask in self.subtasks])

    def split_by_subtask(self, values: Floats, totals: Ints | int = 1) -> Floats:
        """Convert `values` of shape (n_items, n_labels) to shape (n_subtasks, n_items, n_subtask_labels).

        `totals` is 1 for probabilities. For counts, it is each item's number of annotators.
        """
        return values[None]

    def merge_subtasks(self, subtask_values: Sequence[Floats] | Floats) -> Floats:
        """Merge one (n_items, n_subtask_labels, ...) array per subtask into shape (n_items, n_labels, ...)."""
        return subtask_values[0]

    @property
    def judge_options(self) -> tuple[str, ...]:
        """The answers that the judge chooses from."""
        return self.labels

    def apply_logit_offsets(self, mjd: Mapping[str, float], logit_offsets: Mapping[str, float]) -> dict[str, float]:
        """Return `mjd` with `logit_offsets` added to its logits, as for a group of annotators with that effect."""
        weights = {label: probability * exp(logit_offsets[label]) for label, probability in mjd.items()}
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        """The kinds of plot that the report uses for the items' label distributions."""
        return ({2: "histogram", 3: "triangle"}.get(len(self.labels), "strips"),)

    def compute_disagreement(self, probabilities: Floats) -> Floats:
        """Return each item's Gini impurity, summed over the subtasks. `disagreement_description` describes it to users.

        `probabilities` has shape (n_items, n_labels), and the result has shape (n_items,).
        """
        return np.asarray((1 - (self.split_by_subtask(probabilities) ** 2).sum(-1)).sum(0))

    def compute_alpha(self, counts: Ints) -> IntervalEstimate | None:
        """Return Krippendorff's alpha for one subtask's `counts` of shape (n_items, n_subtask_labels)."""
        return compute_krippendorff_alpha(counts)

    @property
    def smoother_class(self) -> type[DirichletSmoother]:
        """The class of the smoothing baseline, which is fitted to one subtask at a time."""
        return DirichletSmoother

    def compute_extra_metrics(self, reference: Floats, estimate: Floats) -> dict[str, Floats]:
        """Return per-item errors by metric name, for the metrics that are specific to this kind.

        `reference` and `estimate` have shape (n_items, n_labels).
        """
        return {}
