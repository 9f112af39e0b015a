"""The MJD of Chen et al. (Appendix B.1): the judge's distribution, averaged over permutations of the prompt."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from math import factorial, lcm, perm

import numpy as np
lazy from scipy.special import softmax

from hjd_al.config.estimator_settings import EstimatorSettings
from hjd_al.config.settings import Settings
from hjd_al.errors import SettingsError
from hjd_al.evidence.base import ItemExplanations, LLMSource, SourceOutputs
from hjd_al.task import Item
from hjd_al.util.arrays import Floats
from hjd_al.util.hashing import derive_seed
lazy from hjd_al.estimation.data import Evidence
lazy from hjd_al.evidence.scoring import JudgeQuery, score_queries
lazy from hjd_al.llm.cached_client import CachedLLMClient
lazy from hjd_al.runtime.model_provider import ModelClients

PromptPermutation = tuple[tuple[int, ...], tuple[int, ...]]  # (explanation indices, option order)
_ITEM_BATCH_SIZE = 200  # bounds memory: an item can take thousands of prompts


class PermutationEnsembleSource(LLMSource):
    """The judge of the "paper" estimator. Its scores are probabilities, which that estimator returns as the MJDs."""

    def count_prompts(self, item_count: int, explanation_count: int, *, use_explanations: bool) -> int:
        mean_explanation_count = round(explanation_count / item_count)
        label_count = len(self.settings.task.labels)
        rng = np.random.default_rng(0)
        prompts = list_prompt_permutations(mean_explanation_count, label_count, self.settings.estimator, rng)
        return item_count * len(prompts)

    def score_items(self, items: Sequence[Item], clients: ModelClients) -> SourceOutputs:
        return self._score_explained_items(items, [()] * len(items), clients)

    def add_evidence(
        self,
        subtasks: Sequence[Evidence],
        items: Sequence[Item],
        explanations: ItemExplanations,
        clients: ModelClients,
        *,
        use_explanations: bool | None = None,
    ) -> list[Evidence]:
        return self._score_explained_items(items, explanations, clients).add_to_evidence(subtasks)

    def _score_explained_items(
        self, items: Sequence[Item], explanations: ItemExplanations, clients: ModelClients
    ) -> SourceOutputs:
        mjds = _compute_ensemble_mjds(items, explanations, self.settings, clients.llms[self.name])
        return SourceOutputs({self.name: [mjds]})


def _compute_ensemble_mjds(
    items: Sequence[Item], explanations: ItemExplanations, settings: Settings, llm_client: CachedLLMClient
) -> Floats:
    """Return MJDs of shape (n_items, n_labels), with NaN for an item on which every prompt failed."""
    label_count = len(settings.task.labels)
    mjds = np.full((len(items), label_count), np.nan)
    for start in range(0, len(items), _ITEM_BATCH_SIZE):
        rows = []
        queries = []
        for row in range(start, min(start + _ITEM_BATCH_SIZE, len(items))):
            rng = np.random.default_rng(derive_seed(settings.seed, items[row].text_hash))
            for explanation_indices, order in list_prompt_permutations(
                len(explanations[row]), label_count, settings.estimator, rng
            ):
                rows.append(row)
                queries.append(JudgeQuery(items[row], order, tuple(explanations[row][i] for i in explanation_indices)))
        logits, _ = score_queries(queries, settings, llm_client)
        is_scored = np.isfinite(logits).all(1)
        probabilities = to_probabilities(logits[is_scored], settings.estimator)
        item_rows = np.array(rows)[is_scored]
        sizes = np.array([len(q.explanations) for q in queries])[is_scored]
        for row in np.unique(item_rows).tolist():
            # Each "n in one" has equal weight, regardless of its number of prompts.
            item_mask = item_rows == row
            mjds[row] = np.mean(
                [probabilities[item_mask & (sizes == n)].mean(0) for n in np.unique(sizes[item_mask])], axis=0
            )
    return mjds


def list_prompt_permutations(
    explanation_count: int, label_count: int, estimator: EstimatorSettings, rng: np.random.Generator
) -> list[PromptPermutation]:
    """Return all permutations for each number of explanations in a prompt ("n in one").

    If they exceed `estimator.max_prompts`, return a balanced sample.
    """
    max_size = min(explanation_count, estimator.per_prompt or explanation_count, estimator.max_prompts)
    sizes = range(1, max_size + 1) or [0]
    selected: list[PromptPermutation] = []
    for index, size in enumerate(sizes):
        quota = (estimator.max_prompts - len(selected)) // (len(sizes) - index)
        if perm(explanation_count, size) * factorial(label_count) <= quota:
            selected += product(permutations(range(explanation_count), size), permutations(range(label_count)))
            continue
        sample: dict[PromptPermutation, None] = {}
        rotations = _iter_rotations(explanation_count, size, label_count, rng)
        while len(sample) < quota:
            sample[next(rotations)] = None
        selected += sample
    return selected


def to_probabilities(logits: Floats, estimator: EstimatorSettings) -> Floats:
    """Convert `logits`, of shape (n_prompts, n_labels), by a tempered softmax or by division by their sum."""
    if estimator.transform == "softmax":
        return np.asarray(softmax(logits / estimator.temperature, axis=1))
    if (logits <= 0).any():
        raise SettingsError(
            f'The judge gave a logit of {logits.min():.1f}, and "normalize" needs positive ones. '
            'Set estimator.transform = "softmax"; its answers so far are kept.'
        )
    return np.asarray(logits / logits.sum(1, keepdims=True))


def _iter_rotations(
    explanation_count: int, size: int, label_count: int, rng: np.random.Generator
) -> Iterator[PromptPermutation]:
    """Yield all cyclic rotations of random permutations, so that each element takes each position equally often."""
    while True:
        explanation_indices = rng.permutation(explanation_count)
        order = rng.permutation(label_count)
        for rotation in range(lcm(explanation_count or 1, label_count)):
            yield (
                tuple(np.roll(explanation_indices, rotation)[:size].tolist()),
                tuple(np.roll(order, rotation).tolist()),
            )
