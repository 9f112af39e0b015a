"""Send multiple-choice prompts to the judge, and map its option letters back to labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hjd_al.config.settings import Settings
from hjd_al.evidence.pair_order import swap_explanation_sides, swap_label_columns
from hjd_al.llm.base import Prompt
from hjd_al.llm.cached_client import CachedLLMClient
from hjd_al.models.script_detection import supports_script
from hjd_al.prompts.option_order import resolve_option_order
from hjd_al.prompts.pairwise import create_prompt_builder
from hjd_al.questions import get_question
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.task import Explanation, Item
from hjd_al.util.arrays import Floats


@dataclass(frozen=True, slots=True)
class JudgeQuery:
    item: Item
    order: tuple[int, ...]  # the label index of each letter, if the labels may be permuted
    explanations: tuple[Explanation, ...] = ()


def score_queries(
    queries: Sequence[JudgeQuery], settings: Settings, llm_client: CachedLLMClient, *, stated: bool = False
) -> tuple[Floats, list[Floats | None]]:
    """Return logits of shape (n_queries, n_labels), NaN for a failed query, and each query's hidden state.

    With `stated`, they are from `CachedLLMClient.score_stated_if_capable`.
    """
    score = _score_both_pair_orders if get_question(settings.task).is_pairwise else _score_single_order
    return score(queries, settings, llm_client, stated=stated)


def _score_both_pair_orders(
    queries: Sequence[JudgeQuery], settings: Settings, llm_client: CachedLLMClient, *, stated: bool
) -> tuple[Floats, list[Floats | None]]:
    """Average the scores over both orders of the two texts, so that the judge's position bias cancels."""
    question = get_question(settings.task)
    swapped_queries = [
        JudgeQuery(swap_item_texts(q.item), q.order, tuple(swap_explanation_sides(question, e) for e in q.explanations))
        for q in queries
    ]
    scores, states = _score_single_order([*queries, *swapped_queries], settings, llm_client, stated=stated)
    original_scores, swapped_scores = np.split(scores, 2)
    differences = [
        None if original is None or swapped is None else original - swapped
        for original, swapped in zip(states[: len(queries)], states[len(queries) :], strict=True)
    ]
    return (original_scores + swap_label_columns(question, swapped_scores)) / 2, differences


def _score_single_order(
    queries: Sequence[JudgeQuery], settings: Settings, llm_client: CachedLLMClient, *, stated: bool
) -> tuple[Floats, list[Floats | None]]:
    prompt_builder = create_prompt_builder(settings, llm_client.settings)
    option_count = len(get_question(settings.task).judge_options)
    queries_by_row = {
        row: replace(q, order=resolve_option_order(settings.task, q.item, q.order))
        for row, q in enumerate(queries)
        if supports_script(llm_client.settings.model, q.item)
    }
    prompts = [
        Prompt(prompt_builder.build_judge_prompt(q.item, q.order, q.explanations), group=str(q.item.text_hash))
        for q in queries_by_row.values()
    ]
    scores = np.full((len(queries), option_count), np.nan)
    states: list[Floats | None] = [None] * len(queries)
    score_prompts = llm_client.score_stated_if_capable if stated else llm_client.score
    for (row, query), reply in zip(queries_by_row.items(), score_prompts(prompts, option_count), strict=True):
        if not reply.failure:
            scores[row, list(query.order)] = reply.scores
            states[row] = reply.state
    return scores, states
