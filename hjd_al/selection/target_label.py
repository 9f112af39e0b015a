"""The "target-label" selector: relevance feedback for one label.

A regression on sentence embeddings ranks the candidates. Its prior mean is the similarity to the label's description,
so it needs no votes to start. Until the label has examples, the judge reranks the top candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import log_softmax
lazy from sklearn.linear_model import Ridge

from hjd_al.config.settings import Settings
from hjd_al.evidence.base import EvidenceSource
from hjd_al.evidence.external_scores import ExternalScoreSource
from hjd_al.evidence.judge import ZeroShotJudgeSource
from hjd_al.evidence.pair_order import convert_pair_order, to_canonical_item
from hjd_al.messages.llms import describe_usage_forecast
from hjd_al.predictors.registry import load_predictor
from hjd_al.runtime.context import ProjectContext
from hjd_al.schemas import LLMUsage
from hjd_al.task import Item, Task
from hjd_al.util.arrays import Floats, Ints

JUDGED_CANDIDATES_PER_ITEM = 4
_MIN_EXAMPLES = 5  # the label's vote shares, summed over the training items
# These were chosen on the development thirds of ConvAbuse and HS-Brexit, for embeddings of unit length.
_RIDGE_PENALTY = 0.5
_DESCRIPTION_WEIGHT = 0.05  # prior mean change in the label's share per standard deviation
_SCORE_SCALE = 0.14  # of a standardized score as a feature, which sets how fast the votes can change its weight
_IMPORTED_SCORE_WEIGHT = 3 * _DESCRIPTION_WEIGHT  # a model that was asked the question outweighs a similarity


def compares_fields(task: Task) -> bool:
    """Return whether the label is a relation between an item's texts, which their separate embeddings cannot show."""
    return bool(task.preset or task.options or task.kind == "pair")


@dataclass(frozen=True)
class TargetLabelSearch:
    """The search for items of `label`. `context` is scoped to the label's question."""

    context: ProjectContext
    label: str
    train_items: list[Item]
    train_shares: Floats  # (n_train_items,): the label's share of each item's votes

    @classmethod
    def from_context(cls, context: ProjectContext) -> TargetLabelSearch:
        question_name, label = context.settings.resolve_target_label()
        context = context.for_question(question_name)
        question = context.settings.main_question
        items = []
        shares = []
        for voted_item in context.store.ledger.list_voted_items():
            votes = [vote for vote in voted_item.votes if label not in vote.not_offered]
            if voted_item.split == "train" and votes:
                items.append(voted_item.item)
                shares.append(sum(label in question.get_selected_labels(vote.label) for vote in votes) / len(votes))
        return cls(context, label, items, np.array(shares))

    def select_items(self, candidates: Sequence[Item], count: int, rng: np.random.Generator) -> Ints:
        """Return the indices of the `count` candidates with the highest expected share of the label."""
        if self._has_examples and compares_fields(self._settings.task) and (predict := load_predictor(self.context)):
            return _rank_descending(predict(candidates).probabilities[:, self._label_index], rng)[:count]
        ranking = _rank_descending(self._predict_shares(candidates), rng)
        if not (judge := self._judge):
            return ranking[:count]
        shortlist = ranking[: JUDGED_CANDIDATES_PER_ITEM * count]
        items = [candidates[index] for index in shortlist]
        for line in () if judge.is_local else describe_usage_forecast(self.forecast_judging(items)):
            self.context.progress.say(line)
        self.context.models.encoders.release_models()
        judge_scores = self._score_items(judge, items)
        return shortlist[np.argsort(-judge_scores, kind="stable")[:count]]  # a failed prompt has NaN, which sorts last

    def forecast_judging(self, shortlist: Sequence[Item]) -> list[LLMUsage]:
        """Return the usage of reranking `shortlist`, or an empty list if no prompt would be sent. No model runs."""
        if not (judge := self._judge):
            return []
        clients = self.context.models.create_clients(self._settings.llms, dry_run=True)
        judge.score_items([to_canonical_item(self._settings.main_question, item) for item in shortlist], clients)
        usage = clients.llms[judge.role].usage
        return [usage] if usage.new_prompts else []

    @property
    def _has_examples(self) -> bool:
        return bool(self.train_shares.sum() >= _MIN_EXAMPLES)

    @property
    def _judge(self) -> ZeroShotJudgeSource | None:
        """The judge that reranks the shortlist. None once the label has examples."""
        judge = ZeroShotJudgeSource(self._settings, "judge")
        return judge if judge.is_enabled() and not self._has_examples else None

    @property
    def _settings(self) -> Settings:
        return self.context.settings

    @property
    def _label_index(self) -> int:
        return self._settings.task.labels.index(self.label)

    def _predict_shares(self, candidates: Sequence[Item]) -> Floats:
        """Return the posterior mean of a Bayesian linear regression up to a constant, shape (n_candidates,)."""
        settings = self._settings
        store = self.context.store
        encoders = self.context.models.encoders
        items = [*self.train_items, *candidates]
        texts = [text for item in items for text in (*item.texts, *item.options[self._label_index :][:1])]
        embeddings = encoders.embed_texts(settings.selector.model, texts, role="selector")
        embeddings = embeddings.reshape(len(items), -1, embeddings.shape[1])
        description = ": ".join(filter(None, [self.label, settings.task.descriptions.get(self.label)]))
        similarities = (
            embeddings.sum(1) @ encoders.embed_texts(settings.selector.model, [description], role="selector")[0]
        )
        imported_scores = [
            self._score_items(ExternalScoreSource(name, settings.main_question, store.scores, store.items), items)
            for name in store.scores.list_names()
        ]
        scores = np.column_stack(list(map(_standardize_scores, [similarities, *imported_scores])))
        prior_means = scores @ [_DESCRIPTION_WEIGHT, *[_IMPORTED_SCORE_WEIGHT] * len(imported_scores)]
        if not (train_count := len(self.train_items)):
            return np.asarray(prior_means)
        features = np.hstack(
            [embeddings.reshape(len(items), -1) / np.sqrt(embeddings.shape[1]), _SCORE_SCALE * scores],
            dtype=np.float32,
        )
        ridge = Ridge(_RIDGE_PENALTY).fit(features[:train_count], self.train_shares - prior_means[:train_count])
        return np.asarray(prior_means[train_count:] + ridge.predict(features[train_count:]))

    def _score_items(self, source: EvidenceSource, items: Sequence[Item]) -> Floats:
        """Return the label's probability by `source`, shape (n_items,), with NaN for an item that it cannot score."""
        question = self._settings.main_question
        canonical_items = [to_canonical_item(question, item) for item in items]
        outputs = source.score_items(canonical_items, self.context.models.create_clients(self._settings.llms))
        # A judge may give both log-probabilities and stated probabilities.
        by_scoring = np.exp(log_softmax(np.array(list(outputs.scores.values())), axis=-1))
        probabilities = np.ma.masked_invalid(by_scoring).mean(0).filled(np.nan)
        return convert_pair_order(question, items, question.merge_subtasks(probabilities))[:, self._label_index]


def _standardize_scores(scores: Floats) -> Floats:
    """Scale `scores` to a mean of 0 and a variance of 1. NaN becomes 0."""
    known_scores = scores[np.isfinite(scores)]
    if not len(known_scores):
        return np.zeros(len(scores))
    return np.asarray(np.nan_to_num((scores - known_scores.mean()) / max(float(known_scores.std()), 1e-6)))


def _rank_descending(scores: Floats, rng: np.random.Generator) -> Ints:
    """Return the indices of `scores` from the highest to the lowest, with ties in random order."""
    return np.lexsort((rng.random(len(scores)), -scores))
