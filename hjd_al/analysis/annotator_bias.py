"""Label bias of each annotator and each annotator group."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from hjd_al.analysis.annotator_groups import compare_annotator_groups
from hjd_al.analysis.flag_disparities import find_flag_disparities
from hjd_al.questions import get_question
from hjd_al.schemas import AnnotatorReport, IntervalEstimate
from hjd_al.stats.groups import build_difference_intervals
from hjd_al.stats.linear_mixed_model import LabelBiasModel
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.storage import Store
from hjd_al.storage.ledger import FinalAnswer
from hjd_al.task import Task, VotedItem, drop_top_up_votes, format_pseudonym


def add_label_biases(
    report: AnnotatorReport, task: Task, store: Store, voted_items: Sequence[VotedItem], answers: Sequence[FinalAnswer]
) -> AnnotatorReport:
    """Return a copy of `report` with label shares, label biases, group comparisons and flag disparities.

    The copy includes annotator attributes, so it is for the project's owner and not for the HTML report or an export.
    """
    question = get_question(task)
    attributes = store.attributes.get_all()
    label_counts = Counter[tuple[int, str]]()
    vote_counts = Counter[int]()
    get_selected_labels = cache(question.get_selected_labels)
    for answer in answers:
        if answer.label and not answer.is_top_up:
            vote_counts[answer.annotator] += 1
            for label in get_selected_labels(answer.label):
                label_counts[answer.annotator, label] += 1
    biases_by_annotator = {}
    groups = {}
    if votes := VoteArrays.from_voted_items(drop_top_up_votes(voted_items), task.labels, question.get_selected_labels):
        model = LabelBiasModel(votes, same_items=True)
        biases_by_annotator = _estimate_centered_biases(model, task.labels)
        groups = compare_annotator_groups(question, votes, model, attributes, store.items)

    key_by_pseudonym = {format_pseudonym(annotator.key): annotator.key for annotator in store.annotators.list_all()}
    annotators = []
    for annotator in report.people:
        key = key_by_pseudonym[annotator.pseudonym]
        label_shares = (
            {label: label_counts[key, label] / vote_counts[key] for label in task.labels} if vote_counts[key] else None
        )
        updates = {
            "shares": label_shares,
            "leaning": biases_by_annotator.get(key),
            "attributes": attributes.get(key, {}),
        }
        annotators.append(annotator.model_copy(update=updates))
    disparities = find_flag_disparities(annotators, store)
    return report.model_copy(update={"people": annotators, "groups": groups, "flag_disparities": disparities})


def _estimate_centered_biases(model: LabelBiasModel, labels: tuple[str, ...]) -> dict[int, dict[str, IntervalEstimate]]:
    """Return each annotator's bias relative to the mean of all annotators, by annotator key and label."""
    if (annotator_count := len(model.annotators)) < 2:
        return {}
    means, margins = model.estimate_posterior(np.eye(annotator_count) - 1 / annotator_count)
    return {
        key: dict(zip(labels, build_difference_intervals(mean, margin), strict=True))
        for key, mean, margin in zip(model.annotators.tolist(), means, margins, strict=True)
    }
