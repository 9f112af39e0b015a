"""Encoding of the votes and the target population as arrays for the estimator."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from hjd_al.config.settings import PopulationSetting, PopulationTargets
from hjd_al.estimation.data import EncodedVotes, Evidence, TargetPopulation
from hjd_al.questions import Question
from hjd_al.questions.subtasks import Subtask
from hjd_al.stats.groups import find_disclosable_groups
from hjd_al.task import VotedItem, normalize_name
from hjd_al.util.arrays import Floats, Ints

AttributesByAnnotator = Mapping[int, Mapping[str, str]]
_RAKING_ITERATIONS = 50
# Below this, a head on all options' features is as accurate and faster. Its time is cubic in the number of items.
_MIN_SHARED_OPTION_HEAD_ITEMS = 2000
_MIN_UNANIMOUS_ITEMS = 10
# Notes appear in the report, so they must not name an attribute or a group.
_NOT_WEIGHTED_NOTE = (
    "The MJDs are not weighted to [population], because no annotator is known to be in its groups. "
    "Add their attributes with `hjd-al add-annotators FILE`."
)
_GROUP_ABSENT_NOTE = (
    "[population] asks for a group in which nobody has voted, and the other groups stand in for it. "
    "`hjd-al annotators` shows the groups that have."
)
_UNANIMOUS_NOTE = (
    "Everyone chose one label, the same on every item, so agreement and the worth of the votes cannot be measured. "
    "If you expected other labels, check the question and how the votes were imported."
)


def encode_evidence(
    question: Question,
    voted_items: Sequence[VotedItem],
    text_hashes: Ints,
    population: PopulationSetting,
    attributes: AttributesByAnnotator,
) -> tuple[list[Evidence], list[str]]:
    """Return the evidence for each subtask of `question`, and notes for the user.

    `text_hashes`, shape (n_items,), has the hashes of `voted_items`, followed by those of any items without votes.
    """
    train_mask = np.array(
        [voted_item.split == "train" for voted_item in voted_items] + [False] * (len(text_hashes) - len(voted_items))
    )
    train_annotators = {
        vote.annotator for voted_item in voted_items if voted_item.split == "train" for vote in voted_item.votes
    }
    annotator_keys = _sort_annotators(question, voted_items)
    target_population, notes = build_target_population(population, annotator_keys, train_annotators, attributes)
    if is_unanimous(voted_items):
        notes.append(_UNANIMOUS_NOTE)
    scale = None if question.scale is None else np.array(question.scale)
    votes_by_subtask = _encode_votes(question, voted_items, annotator_keys)
    shares_option_head = question.task.options and train_mask.sum() >= _MIN_SHARED_OPTION_HEAD_ITEMS
    return [
        Evidence(
            subtask_votes,
            text_hashes,
            train_mask,
            target_population=target_population,
            scale=scale,
            annotator_keys=tuple(annotator_keys),
            option_sources=("encoder",) if shares_option_head else (),
        )
        for subtask_votes in votes_by_subtask
    ], notes


def is_unanimous(voted_items: Sequence[VotedItem]) -> bool:
    """Return whether all votes give the same answer, on enough items to rule out chance."""
    return (
        len(voted_items) >= _MIN_UNANIMOUS_ITEMS
        and len({vote.label for voted_item in voted_items for vote in voted_item.votes}) == 1
    )


def _sort_annotators(question: Question, voted_items: Sequence[VotedItem]) -> list[int]:
    """Return the annotator keys sorted by their votes, so that the result does not depend on insertion order."""
    get_label_indices = cache(question.get_label_indices)
    votes_by_annotator = defaultdict(list)
    for row, voted_item in enumerate(voted_items):
        for vote in voted_item.votes:
            votes_by_annotator[vote.annotator].append((row, get_label_indices(vote.label)))
    return sorted(votes_by_annotator, key=votes_by_annotator.__getitem__)


def _encode_votes(
    question: Question, voted_items: Sequence[VotedItem], annotator_keys: Sequence[int]
) -> list[EncodedVotes]:
    """Return the votes of each subtask. Each distinct answer is converted once."""
    votes = [vote for voted_item in voted_items for vote in voted_item.votes]
    item_indices = np.repeat(np.arange(len(voted_items)), [len(voted_item.votes) for voted_item in voted_items])
    index_by_annotator = {annotator: index for index, annotator in enumerate(annotator_keys)}
    annotator_indices = np.array([index_by_annotator[vote.annotator] for vote in votes])
    is_top_up = np.array([vote.is_top_up for vote in votes])
    vote_by_answer = {(vote.label, vote.not_offered): vote for vote in votes}
    index_by_answer = {answer: index for index, answer in enumerate(vote_by_answer)}
    answer_indices = np.array([index_by_answer[vote.label, vote.not_offered] for vote in votes])

    def encode_subtask(subtask: Subtask) -> EncodedVotes:
        answers = list(map(subtask.convert_vote, vote_by_answer.values()))
        label_indices = np.array([subtask.labels.index(answer.label) for answer in answers])
        is_offered = np.array([[label not in answer.not_offered for label in subtask.labels] for answer in answers])
        return EncodedVotes.from_indices(
            item_indices, label_indices[answer_indices], annotator_indices, is_offered[answer_indices], is_top_up
        )

    return list(map(encode_subtask, question.subtasks))


def build_target_population(
    population: PopulationSetting,
    annotator_keys: Sequence[int],
    train_annotators: set[int],
    attributes: AttributesByAnnotator,
) -> tuple[TargetPopulation, list[str]]:
    """Return the target population, and notes on target shares that cannot be met.

    `train_annotators` has the keys of the annotators who voted on a training item.
    """
    groups: dict[str, list[str | None]] = {}
    for name in sorted({name for values in attributes.values() for name in values}):
        group_by_annotator = {key: values[name] for key, values in attributes.items() if name in values}
        if disclosable_groups := find_disclosable_groups(group_by_annotator, train_annotators):
            groups[name] = [
                group if (group := group_by_annotator.get(key)) in disclosable_groups else None
                for key in annotator_keys
            ]
    if not isinstance(population, dict):
        return TargetPopulation(population == "team", None, groups), []
    normalized_attributes = [
        {
            normalize_name(attribute): normalize_name(value)
            for attribute, value in attributes.get(key, {}).items()
            if key in train_annotators
        }
        for key in annotator_keys
    ]
    weights, notes = _compute_raking_weights(population, normalized_attributes)
    return TargetPopulation(False, weights, groups), notes


def _compute_raking_weights(
    targets: PopulationTargets, annotator_attributes: Sequence[Mapping[str, str]]
) -> tuple[Floats | None, list[str]]:
    """Fit annotator weights to the marginal shares in `targets`, by raking (iterative proportional fitting).

    Returns:
        Weights of shape (n_annotators,), and notes. An annotator in no listed group has weight 0. The weights are None
            if that applies to every annotator.
    """
    memberships = {
        name: np.array(
            [
                [attributes.get(normalize_name(name)) == normalize_name(group) for attributes in annotator_attributes]
                for group in target_shares
            ]
        )
        for name, target_shares in targets.items()
    }
    is_listed = [
        memberships[name][np.array(list(target_shares.values())) > 0].any(0) for name, target_shares in targets.items()
    ]
    weights = np.all(is_listed, axis=0) * 1.0
    if not weights.any():
        return None, [_NOT_WEIGHTED_NOTE]
    for _ in range(_RAKING_ITERATIONS):
        for name, target_shares in targets.items():
            group_weight = memberships[name] @ weights
            weights *= (
                np.divide(list(target_shares.values()), group_weight, out=0 * group_weight, where=group_weight > 0)
                @ memberships[name]
            )
    has_empty_group = any(
        target_share and not group_weight
        for name, target_shares in targets.items()
        for target_share, group_weight in zip(target_shares.values(), memberships[name] @ weights, strict=True)
    )
    return weights, [_GROUP_ABSENT_NOTE] if has_empty_group else []
