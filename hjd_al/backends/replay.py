"""Backend that answers immediately by replaying recorded votes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress, islice

import numpy as np

from hjd_al.backends.base import Backend, RemoteTask
from hjd_al.importers.votes.reference import CrowdItem, stack_crowd_counts
from hjd_al.questions import Question
from hjd_al.storage.campaign import VoteRequest
from hjd_al.storage.ledger import QuestionAnswer, Response
from hjd_al.task import MAIN_QUESTION, Item, join_selected_labels
from hjd_al.util.hashing import derive_seed


class ReplayBackend(Backend):
    """Draws each item's votes without replacement, in an order that depends only on the seed.

    An item whose recorded votes are exhausted receives skips.
    """

    def __init__(
        self,
        question: Question,
        reference_by_id: Mapping[str, CrowdItem],
        codes: Mapping[str, str],
        votes_per_item: int,
        seed: int,
        team: Collection[str] | None = None,
    ) -> None:
        """`codes` maps labels to their stored codes. If `team` is set, only those annotators vote."""
        self.keeps_reference = False  # if set without a `team`, only the first half of an item's votes can be drawn
        self.reference_by_id = reference_by_id
        self.codes = codes
        self.votes_per_item = votes_per_item
        self.seed = seed
        self.team = team
        self.question = question
        self.remote_tasks: dict[int, RemoteTask] = {}
        self.reference_by_key: dict[int, CrowdItem] = {}

    def fetch_tasks(self) -> list[RemoteTask]:
        return list(self.remote_tasks.values())

    def post_items(self, items: Sequence[Item]) -> None:
        for item in items:
            self.reference_by_key[item.key] = self.reference_by_id[item.id]
            self.collect_votes(item.key, self.votes_per_item)

    def request_votes(self, requests: Sequence[VoteRequest], spare_votes: int | None) -> set[int]:
        for request in requests:
            if request.missing_votes and request.item in self.remote_tasks:
                self.collect_votes(request.item, request.requested_votes)
        return set()

    def collect_votes(self, item_key: int, requested_votes: int) -> None:
        responses = self._draw_votes(item_key, requested_votes)
        if len(responses) < requested_votes:
            # Each skip has its own annotator, so that annotators for additional votes never run out.
            references = (f"{item_key} {requested_votes + offset}" for offset in range(requested_votes))
            responses += [Response(reference, item_key, reference, "skip") for reference in references]
        self.remote_tasks[item_key] = RemoteTask(item_key, item_key, responses)

    def iter_drawable_votes(self, reference_item: CrowdItem) -> Iterator[tuple[str | None, str]]:
        """Yield the annotator and the answer of each vote that a campaign can receive, in order."""
        limit = math.ceil(reference_item.vote_count / 2) if self.keeps_reference and self.team is None else None
        return islice(self._iter_shuffled_votes(reference_item), limit)

    def _draw_votes(self, item_key: int, vote_count: int) -> list[Response]:
        reference_item = self.reference_by_key[item_key]
        unused_explanations = list(reference_item.explanations)
        votes = []
        for index, (annotator, label) in enumerate(islice(self.iter_drawable_votes(reference_item), vote_count)):
            code = join_selected_labels(self.codes[selected] for selected in self.question.get_selected_labels(label))
            answer = QuestionAnswer(code)
            if explanation := next((unused for unused in unused_explanations if unused.label == label), None):
                unused_explanations.remove(explanation)
                answer = QuestionAnswer(code, explanation.text, explanation.source)
            reference = f"{item_key} {index}"
            votes.append(Response(reference, item_key, annotator or reference, "vote", {MAIN_QUESTION: answer}))
        return votes

    def _iter_shuffled_votes(self, reference_item: CrowdItem) -> Iterator[tuple[str | None, str]]:
        """Yield the annotator (None if unknown) and the answer of each recorded vote, in seeded random order.

        Counts do not record which labels were selected together, so each subtask is sampled independently.
        """
        rng = np.random.default_rng(derive_seed(self.seed, reference_item.id))
        if answers := reference_item.answers_by_annotator:
            names = sorted(name for name in answers if self.team is None or name in self.team)
            yield from ((names[index], answers[names[index]]) for index in rng.permutation(len(names)))
            return
        remaining_counts = stack_crowd_counts(self.question, [reference_item])[:, 0]
        for _ in range(reference_item.vote_count):
            label_indices = [rng.choice(len(counts), p=counts / counts.sum()) for counts in remaining_counts]
            vote = np.eye(remaining_counts.shape[1], dtype=int)[label_indices]
            remaining_counts = remaining_counts - vote
            label_indicators = self.question.merge_subtasks(vote[:, None])[0]
            yield None, join_selected_labels(compress(self.question.labels, label_indicators))
