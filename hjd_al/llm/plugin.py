"""Adapter for a user-supplied LLM that validates its replies before they are stored permanently."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hjd_al.errors import ModelError
from hjd_al.llm.base import LLM, Prompt, Reply, ReplyBatches

_MAX_LOGIT_GAP = 30.0  # a logit of -inf is replaced by the largest logit minus this


class PluginLLM:
    def __init__(self, llm: LLM) -> None:
        self.llm = llm

    def write(self, prompts: Sequence[Prompt], max_tokens: int, temperature: float, one_sentence: bool) -> ReplyBatches:
        for batch in self.llm.write(prompts, max_tokens, temperature, one_sentence):
            yield [(index, _sanitize_reply(reply, ())) for index, reply in batch]

    def score(self, prompts: Sequence[Prompt], options: int) -> ReplyBatches:
        for batch in self.llm.score(prompts, options):
            yield [(index, _sanitize_reply(reply, _validate_scores(reply, options))) for index, reply in batch]


def _validate_scores(reply: Reply, option_count: int) -> tuple[float, ...]:
    if reply.failure:
        return ()
    scores = np.asarray(reply.scores, float)
    if scores.shape != (option_count,) or not np.isfinite(scores.max()):
        raise ModelError(
            f"The plug-in gave the scores {scores.tolist()}. Give {option_count} logits, or a Reply with a failure."
        )
    return tuple(np.where(np.isneginf(scores), scores.max() - _MAX_LOGIT_GAP, scores).tolist())


def _sanitize_reply(reply: Reply, scores: tuple[float, ...]) -> Reply:
    return replace(reply, scores=scores, state=None, tokens_in=int(reply.tokens_in), tokens_out=int(reply.tokens_out))
