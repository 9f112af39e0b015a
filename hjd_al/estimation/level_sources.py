"""Which sources state the share of people who would choose each label, so that their level can be used."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from hjd_al.config.sources import ENCODER_OUTPUTS, STATED_SOURCES
from hjd_al.estimation.data import Evidence, LevelSources
from hjd_al.questions import Question
from hjd_al.task import VotedItem
from hjd_al.util.arrays import Floats

_MIN_ONE_HOT_PROBABILITY = 0.98  # below 1, because a probability of 0 is raised to a floor before its logarithm
_MAX_ONE_HOT_SHARE = 0.9  # of the scored items
_MAX_SINGLE_CHOICE_TOTAL = 1.01
_MAX_MULTIPLE_SELECTION_SHARE = 0.1  # of the votes, for a single-choice source in a "multi" question


def add_level_sources(
    question: Question, subtasks: Sequence[Evidence], voted_items: Sequence[VotedItem]
) -> list[Evidence]:
    """Return `subtasks` with their `level_sources`."""
    evidence = subtasks[0]
    selection_sizes = [
        len(question.get_selected_labels(vote.label))
        for voted_item in voted_items
        if voted_item.split == "train"
        for vote in voted_item.votes
    ]
    allows_single_choice = sum(size > 1 for size in selection_sizes) <= _MAX_MULTIPLE_SELECTION_SHARE * len(
        selection_sizes
    )
    names = tuple(
        name
        for name in evidence.scores
        if name not in ENCODER_OUTPUTS
        # A judge's log-probabilities are those of its own answer, so its stated split replaces them.
        and STATED_SOURCES.get(name) not in evidence.scores
        and _has_label_shares(
            question,
            np.array([subtask.scores[name][evidence.train] for subtask in subtasks]),
            allows_single_choice=allows_single_choice,
        )
    )
    mirrored_labels = np.array([question.labels.index(question.swap_label(label)) for label in question.labels])
    level_sources = LevelSources(names, mirrored_labels if question.is_pairwise else None)
    return [replace(subtask, level_sources=level_sources) for subtask in subtasks]


def _has_label_shares(question: Question, scores: Floats, *, allows_single_choice: bool) -> bool:
    """Return whether the softmax of `scores`, (n_subtasks, n_items, n_subtask_labels), can be a crowd's shares."""
    scores = scores[:, np.isfinite(scores).all((0, 2))]
    if not scores.size:
        return False
    probabilities = softmax(scores, axis=2)
    # Plain labels give the share of items on which a label wins, which understates every minority label.
    if (probabilities.max(2) >= _MIN_ONE_HOT_PROBABILITY).all(0).mean() >= _MAX_ONE_HOT_SHARE:
        return False
    label_probabilities = question.merge_subtasks(probabilities)
    if not allows_single_choice and label_probabilities.sum(1).max() <= _MAX_SINGLE_CHOICE_TOTAL:
        return False
    label_logits = question.merge_subtasks(scores - scores.mean(2, keepdims=True))
    return not (_has_imputed_column(label_probabilities) or _has_imputed_column(label_logits))


def _has_imputed_column(values: Floats) -> bool:
    """Return whether a column of `values` is each row's mean, as for a label added after the scores were imported."""
    return bool((np.abs(values - values.mean(1, keepdims=True)).max(0) < 1e-3).any()) and values.shape[1] > 1
