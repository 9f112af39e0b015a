"""Score the labels by first-token probability: without explanations and, if they are informative, with each."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import log_softmax

from hjd_al.config.settings import Settings
from hjd_al.config.sources import STATED_SOURCES
from hjd_al.evidence.base import ItemExplanations, LLMSource, SourceOutputs
from hjd_al.questions import get_question
from hjd_al.questions.subtasks import Subtask
from hjd_al.task import Explanation, Item
from hjd_al.util.arrays import Floats
from hjd_al.util.hashing import derive_seed
lazy from hjd_al.estimation.data import Evidence
lazy from hjd_al.estimation.estimators import has_too_many_judge_options
lazy from hjd_al.evidence.score_test import (
    estimate_score_test_fraction,
    has_informative_explanations,
    sample_score_test_rows,
)
lazy from hjd_al.evidence.scoring import JudgeQuery, score_queries
lazy from hjd_al.llm.cached_client import CachedLLMClient
lazy from hjd_al.runtime.model_provider import ModelClients

_MIN_ITEMS_TO_DISTILL = 20  # with fewer, the judge's weight cannot be estimated from the votes


class ZeroShotJudgeSource(LLMSource):
    """A judge that sees only the item."""

    def is_enabled(self) -> bool:
        is_calibrated = self.settings.estimator.kind == "calibrated"
        return is_calibrated and bool(self.model_name) and not has_too_many_judge_options(self.settings.task)

    def count_prompts(self, item_count: int, explanation_count: int, *, use_explanations: bool) -> int:
        scored_item_count = item_count + self.count_items_to_distill(item_count)
        scoring_count = 2 if self.settings.judge.uses_both_scorings else 1
        return scored_item_count * scoring_count * len(list_option_orders(self.settings)) * self._pair_order_count

    def count_items_to_distill(self, train_item_count: int) -> int:
        predictor = self.settings.predictor
        if predictor.kind != "head" or train_item_count < _MIN_ITEMS_TO_DISTILL:
            return 0
        # The limit amortizes the cost over the first rounds. A local judge delays the round, so it gets fewer items.
        return min(predictor.distil, train_item_count // 2 if self.is_local else train_item_count)

    def score_items(self, items: Sequence[Item], clients: ModelClients) -> SourceOutputs:
        return self._build_outputs(ZeroShotScores.from_items(items, self.settings, clients.llms[self.name]))

    def _build_outputs(self, zero_shot: ZeroShotScores) -> SourceOutputs:
        """Return the outputs of `zero_shot` and, with scoring = "both", the stated probabilities as a second source.

        Log-probabilities are those of the model's own answer, whereas stated ones estimate the crowd's split.
        """
        outputs = zero_shot.to_outputs(self.name)
        if not self.settings.judge.uses_both_scorings or zero_shot.llm_client.scoring == "stated":
            return outputs
        stated = ZeroShotScores.from_items(zero_shot.items, self.settings, zero_shot.llm_client, stated=True)
        if np.isnan(stated.log_probabilities).all():
            return outputs
        return replace(outputs, scores=outputs.scores | stated.to_outputs(STATED_SOURCES[self.name]).scores)

    @property
    def _pair_order_count(self) -> int:
        return 2 if get_question(self.settings.task).is_pairwise else 1


class ExplanationJudgeSource(ZeroShotJudgeSource):
    """A judge that also scores each explanation, if a score test on a sample of the items finds them informative."""

    def count_prompts(self, item_count: int, explanation_count: int, *, use_explanations: bool) -> int:
        zero_shot_count = super().count_prompts(item_count, explanation_count, use_explanations=use_explanations)
        fraction = 1 if use_explanations else estimate_score_test_fraction(item_count, self.settings.holdout.share)
        return zero_shot_count + round(fraction * explanation_count) * self._pair_order_count

    def add_evidence(
        self,
        subtasks: Sequence[Evidence],
        items: Sequence[Item],
        explanations: ItemExplanations,
        clients: ModelClients,
        *,
        use_explanations: bool | None = None,
    ) -> list[Evidence]:
        # The judge sees a pair in both orders, and an explanation that names a side would be false in one of them.
        question = get_question(self.settings.task)
        explanations = [[e for e in row if not question.has_side_reference(e.text)] for row in explanations]

        zero_shot = ZeroShotScores.from_items(items, self.settings, clients.llms[self.name])
        zero_shot_evidence = self._build_outputs(zero_shot).add_to_evidence(subtasks)
        test_rows = sample_score_test_rows(subtasks[0], self.settings.seed)
        test_explanations = {row: explanations[row] for row in test_rows}
        test_evidence = zero_shot.add_explanation_shifts(zero_shot_evidence, test_explanations)
        if use_explanations is None:
            use_explanations = has_informative_explanations(test_evidence)
        if not use_explanations:
            return zero_shot_evidence
        other_explanations = {row: explanations[row] for row in range(len(items)) if row not in test_rows}
        return zero_shot.add_explanation_shifts(test_evidence, other_explanations)


@dataclass(frozen=True)
class ZeroShotScores:
    """A judge's scores for the items, from prompts without explanations."""

    items: Sequence[Item]
    settings: Settings
    llm_client: CachedLLMClient
    log_probabilities: Floats  # (n_items * n_orders, n_options)
    hidden_states: Floats | None  # (n_items, hidden_size), if the judge exposes them

    @classmethod
    def from_items(
        cls, items: Sequence[Item], settings: Settings, llm_client: CachedLLMClient, *, stated: bool = False
    ) -> ZeroShotScores:
        orders = list_option_orders(settings)
        scores, states = score_queries(
            [JudgeQuery(item, order) for item in items for order in orders], settings, llm_client, stated=stated
        )
        return cls(
            items, settings, llm_client, log_softmax(scores, axis=1), _compute_mean_hidden_states(states, len(orders))
        )

    def to_outputs(self, source_name: str) -> SourceOutputs:
        """Return the scores, averaged over the option orders, with the hidden states as features."""
        scores = [self._get_subtask_scores(subtask).mean(1) for subtask in get_question(self.settings.task).subtasks]
        features = {} if self.hidden_states is None else {source_name: self.hidden_states}
        return SourceOutputs({source_name: scores}, features)

    def add_explanation_shifts(
        self, subtask_evidence: Sequence[Evidence], explanations_by_row: Mapping[int, Sequence[Explanation]]
    ) -> list[Evidence]:
        """Return the evidence with each explanation's shift of the judge's log-probabilities.

        Each explanation has a separate prompt, so that leaving out a vote needs no new prompt.
        """
        orders = list_option_orders(self.settings)
        entries = [
            (row, e, choose_order_index(e, len(orders)))
            for row in explanations_by_row
            for e in explanations_by_row[row]
        ]
        queries = [JudgeQuery(self.items[row], orders[rotation], (e,)) for row, e, rotation in entries]
        log_probabilities = log_softmax(score_queries(queries, self.settings, self.llm_client)[0], axis=1)

        def apply_shifts(subtask: Subtask, evidence: Evidence) -> Evidence:
            baseline = self._get_subtask_scores(subtask)
            votes = deepcopy(evidence.votes)
            counts = evidence.counts
            # Votes for one label on an item are exchangeable, so each explanation goes to the next unassigned vote.
            next_vote = (counts.cumsum() - counts.ravel()).reshape(counts.shape)
            for (row, explanation, rotation), explained_scores in zip(
                entries, subtask.convert_judge_scores(log_probabilities), strict=True
            ):
                cell = row, subtask.labels.index(subtask.get_label(explanation.label))
                # Both terms of a shift use the same option order, so position bias cancels.
                votes.explanation_shifts[next_vote[cell]] = explained_scores - baseline[row, rotation]
                votes.has_human_explanation[next_vote[cell]] = explanation.source == "human"
                next_vote[cell] += 1
            return replace(evidence, votes=votes)

        return list(map(apply_shifts, get_question(self.settings.task).subtasks, subtask_evidence, strict=True))

    def _get_subtask_scores(self, subtask: Subtask) -> Floats:
        """Return log-probabilities of shape (n_items, n_orders, n_subtask_labels)."""
        return subtask.convert_judge_scores(self.log_probabilities).reshape(len(self.items), -1, len(subtask.labels))


def list_option_orders(settings: Settings) -> list[tuple[int, ...]]:
    """Return evenly spaced rotations of the labels. An ordinal scale is only reversed, to keep it monotonic."""
    question = get_question(settings.task)
    label_count = len(question.judge_options)
    order_count = 1 if question.is_pairwise else min(settings.judge.orders, label_count)  # a pair's texts are swapped
    if question.scale:
        return [tuple(range(label_count)), tuple(reversed(range(label_count)))][:order_count]
    return [
        tuple(np.roll(np.arange(label_count), -(label_count * rotation // order_count)).tolist())
        for rotation in range(order_count)
    ]


def choose_order_index(explanation: Explanation, order_count: int) -> int:
    """Return the index of an explanation's option order. It depends only on the text, not on later votes."""
    return derive_seed(explanation.text) % order_count


def _compute_mean_hidden_states(states: Sequence[Floats | None], order_count: int) -> Floats | None:
    """Return the mean over the option orders, of shape (n_items, hidden_size), or None if all states are None."""
    hidden_size = next((len(state) for state in states if state is not None), 0)
    if not hidden_size:
        return None
    rows = np.stack([np.full(hidden_size, np.nan, np.float32) if state is None else state for state in states])
    return rows if order_count == 1 else np.asarray(rows.reshape(-1, order_count, hidden_size).mean(1))
