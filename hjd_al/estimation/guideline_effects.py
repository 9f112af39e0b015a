"""The effect of a change of guidelines, as logit offsets on the votes that were cast before it.

The estimator reads such a vote as softmax(log strengths + annotator effect + offset). The newest version has no offset,
so the MJDs describe it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hjd_al.estimation.data import Evidence
from hjd_al.questions import Question
from hjd_al.stats.version_contrast import MIN_ITEMS, estimate_contrast, estimate_logit_effect, select_common_items
from hjd_al.stats.vote_arrays import VoteArrays
from hjd_al.storage import Store
from hjd_al.storage.guidelines import GuidelineHistory
from hjd_al.task import Vote, VotedItem
from hjd_al.util.arrays import Floats, Mask


@dataclass(frozen=True)
class VersionPair:
    """The comparable votes of two versions, with a column of indicators for each label that both offered."""

    votes: VoteArrays
    is_new: Mask  # (n_votes,)
    is_offered: Mask  # (n_labels,)

    def select_rows(self, mask: Mask) -> VersionPair:
        return replace(self, votes=self.votes.select_rows(mask), is_new=self.is_new[mask])

    def select_common_items(self) -> VersionPair:
        return self.select_rows(select_common_items(self.votes.item_keys, self.is_new))


class VersionedVotes:
    """The first votes on `voted_items`, by version. They include superseded votes, and omit imported ones."""

    def __init__(self, question: Question, voted_items: Sequence[VotedItem], history: GuidelineHistory) -> None:
        self.question = question
        self.versions = history.voted_versions
        self._votes: dict[int, dict[tuple[int, int], Vote]] = {version: {} for version in self.versions}
        for voted_item in voted_items:
            for vote in voted_item.unconditional_votes:
                if (version := history.origins[vote.key].version) is not None:
                    self._votes[version][vote.item, vote.annotator] = vote  # a later pass replaces an earlier one
        self._item_keys = {version: {item for item, _ in votes} for version, votes in self._votes.items()}

    def find_linked_version(self, version: int) -> int | None:
        """Return the later version that has the most items in common with `version`, if it has `MIN_ITEMS`."""
        common_counts = {
            later_version: len(self._item_keys[version] & self._item_keys[later_version])
            for later_version in reversed(self.versions[self.versions.index(version) + 1 :])
        }
        candidates = [later_version for later_version, count in common_counts.items() if count >= MIN_ITEMS]
        return max(candidates, key=common_counts.__getitem__, default=None)

    def build_pair(self, old_version: int, new_version: int) -> VersionPair:
        """If one label is chosen, a vote for a label that not all votes were offered is omitted."""
        question = self.question
        votes = [*self._votes[old_version].values(), *self._votes[new_version].values()]
        is_offered = ~np.isin(question.labels, list({label for vote in votes for label in vote.not_offered}))
        indicators_by_answer = {
            answer: np.isin(question.labels, question.get_selected_labels(answer))[is_offered]
            for answer in {vote.label for vote in votes}
        }
        indicators = np.array([indicators_by_answer[vote.label] for vote in votes], float).reshape(-1, is_offered.sum())
        item_keys, annotator_keys = np.array([vote.key[:2] for vote in votes], np.int64).reshape(-1, 2).T
        is_new = np.arange(len(votes)) >= len(self._votes[old_version])
        pair = VersionPair(VoteArrays(item_keys, annotator_keys, indicators), is_new, is_offered)
        return pair if question.is_multilabel else pair.select_rows(indicators.any(1))

    def estimate_offsets(self) -> dict[int, Floats]:
        """Return the logit offsets, shape (n_labels,), of each version that is linked to a later one.

        Offsets add up along the links. A version without a link is pooled with the newest.
        """
        offsets: dict[int, Floats] = {}
        for version in reversed(self.versions[:-1]):
            if (linked_version := self.find_linked_version(version)) is not None:
                effect = _estimate_effect(self.question, self.build_pair(version, linked_version).select_common_items())
                offsets[version] = offsets.get(linked_version, 0) - effect
        return offsets


def select_training_votes(
    question: Question, voted_items: Sequence[VotedItem], history: GuidelineHistory
) -> VersionedVotes:
    """Return the votes from which the offsets are estimated. Held-out items must not affect the fit."""
    return VersionedVotes(question, [voted_item for voted_item in voted_items if voted_item.split == "train"], history)


def add_version_offsets(
    subtasks: list[Evidence], question: Question, voted_items: Sequence[VotedItem], swapped_keys: set[int], store: Store
) -> list[Evidence]:
    """Return `subtasks` with `EncodedVotes.logit_offsets` set for the votes of earlier versions.

    Args:
        voted_items: The first rows of each subtask, with pairs in canonical order.
        swapped_keys: The items whose stored order, in which the effect is estimated, is not the canonical one.
    """
    if len(store.guidelines.get_versions()) < 2:
        return subtasks
    history = store.guidelines.read_history()
    training_votes = select_training_votes(question, store.ledger.list_voted_items(include_superseded=True), history)
    offsets_by_version = training_votes.estimate_offsets()
    swapped_columns = [question.labels.index(question.swap_label(label)) for label in question.labels]
    offsets_by_vote = {
        (row, vote.annotator): offsets[swapped_columns] if vote.item in swapped_keys else offsets
        for row, voted_item in enumerate(voted_items)
        for vote in voted_item.votes
        if (offsets := offsets_by_version.get(history.origins[vote.key].version or 0)) is not None
    }
    return set_vote_offsets(subtasks, question, offsets_by_vote) if offsets_by_vote else subtasks


def set_vote_offsets(
    subtasks: Sequence[Evidence], question: Question, offsets_by_vote: Mapping[tuple[int, int], Floats]
) -> list[Evidence]:
    """`offsets_by_vote` has arrays of shape (n_labels,), by item row and annotator key."""
    no_offsets = np.zeros(len(question.labels))
    adjusted_subtasks = []
    for subtask, evidence in zip(question.subtasks, subtasks, strict=True):
        votes = evidence.votes
        annotator_keys = np.array(evidence.annotator_keys)[votes.annotator_indices]
        vote_keys = zip(votes.item_indices.tolist(), annotator_keys.tolist(), strict=True)
        logit_offsets = subtask.convert_logits(np.array([offsets_by_vote.get(key, no_offsets) for key in vote_keys]))
        adjusted_subtasks.append(replace(evidence, votes=replace(votes, logit_offsets=logit_offsets)))
    return adjusted_subtasks


def _estimate_effect(question: Question, pair: VersionPair) -> Floats:
    """Return the logits, shape (n_labels,), that the newer version adds. They are 0 for a label that it introduced."""
    effect = np.zeros(len(question.labels))
    if (contrast := estimate_contrast(pair.votes, pair.is_new)) is None:
        return effect
    if question.is_multilabel:
        for column, label_index in enumerate(np.flatnonzero(pair.is_offered)):
            votes = replace(pair.votes, indicators=pair.votes.indicators[:, [column]])
            label_contrast = contrast._replace(
                differences=contrast.differences[[column]], standard_errors=contrast.standard_errors[[column]]
            )
            effect[label_index] = estimate_logit_effect(votes, pair.is_new, label_contrast)[0]
        return effect
    trend = None
    if question.scale:
        values = np.array(question.scale)
        trend = np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))[pair.is_offered]
    effect[pair.is_offered] = estimate_logit_effect(pair.votes, pair.is_new, contrast, trend)
    return effect
