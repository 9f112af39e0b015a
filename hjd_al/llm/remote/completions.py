"""Parse a chat completion: its text, the log-probabilities of the option letters, and its token usage."""

import math
from typing import Any

from hjd_al.llm.base import CUT_OFF, LETTERS, MIN_LETTER_MASS, NO_LETTER, Reply
from hjd_al.llm.remote import verbalized_probabilities

LETTER_IMPUTED = "a letter was not among the listed tokens, and got the lowest listed score"
NO_LOGPROBS = "gave no log-probabilities"
EMPTY_REPLY = "empty reply"
REASONING_TRUNCATED = "reached the length limit before its answer"
_MIN_VALID_LOGPROB = -9000.0  # OpenAI writes -9999 for a token outside the top 20


def parse_letter_scores(completion: Any, option_count: int) -> Reply:
    choice = completion.choices[0]
    tokens = getattr(choice.logprobs, "content", None)
    top_tokens = [top for top in (tokens[0].top_logprobs or [] if tokens else []) if top.logprob > _MIN_VALID_LOGPROB]
    if not top_tokens:
        return Reply(failure=NO_LOGPROBS, transient=True)
    masses = [
        sum(math.exp(t.logprob) for t in top_tokens if t.token.strip() == letter) for letter in LETTERS[:option_count]
    ]
    top_token = max(top_tokens, key=lambda top: top.logprob).token
    if sum(masses) < MIN_LETTER_MASS or top_token.strip() == "<think>" or _has_reasoning_field(choice.message):
        return Reply(failure=NO_LETTER)
    # An unlisted letter's probability is at most that of the last listed token, and at most the remaining mass.
    remaining_mass = max(1 - sum(math.exp(top.logprob) for top in top_tokens), 1e-9)
    upper_bound = min(*(top.logprob for top in top_tokens), math.log(remaining_mass))
    scores = tuple(math.log(mass) if mass else upper_bound for mass in masses)
    return Reply(scores=scores, flaw="" if all(masses) else LETTER_IMPUTED)


def parse_verbalized_scores(completion: Any, option_count: int) -> Reply:
    text = _extract_answer(completion.choices[0].message)
    reply = verbalized_probabilities.parse_percentages(text, option_count)
    # Numbers in a truncated text may not be the final answer.
    if _is_truncated(completion) and (reply.failure or not text.rstrip("` \n").endswith("}")):
        return Reply(failure=REASONING_TRUNCATED)
    return reply


def parse_generated_text(completion: Any) -> Reply:
    text = _extract_answer(completion.choices[0].message)
    is_truncated = _is_truncated(completion)
    if is_truncated and (not text or _has_reasoning(completion)):
        return Reply(failure=REASONING_TRUNCATED)
    return Reply(text=text, flaw=CUT_OFF if is_truncated else "") if text else Reply(failure=EMPTY_REPLY)


def is_refusal(completion: Any) -> bool:
    choice = completion.choices[0]
    is_filtered = (choice.finish_reason or "").startswith(("content_filter", "refusal"))
    return is_filtered or bool(getattr(choice.message, "refusal", None))


def get_token_usage(completion: Any) -> tuple[int, int]:
    """Return (input tokens, output tokens). Gemini bills reasoning as output, but reports it only in the total."""
    if not (usage := completion.usage):
        return 0, 0
    tokens_in = usage.prompt_tokens or 0
    return tokens_in, max(usage.completion_tokens or 0, (usage.total_tokens or 0) - tokens_in)


def _extract_answer(message: Any) -> str:
    """Return the message text that follows any reasoning."""
    content = getattr(message, "content", None) or ""
    if isinstance(content, list):  # Mistral sends reasoning and text as separate parts
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    text: str = content.rpartition("</think>")[2].strip()
    return "" if text.startswith("<think>") else text


def _is_truncated(completion: Any) -> bool:
    return bool(completion.choices[0].finish_reason == "length")


def _has_reasoning_field(message: Any) -> bool:
    return any(getattr(message, name, None) for name in ("reasoning", "reasoning_content"))


def _has_reasoning(completion: Any) -> bool:
    message = completion.choices[0].message
    usage = completion.usage
    has_reasoning_tokens = usage and (
        getattr(usage.completion_tokens_details, "reasoning_tokens", 0)
        or get_token_usage(completion)[1] > (usage.completion_tokens or 0)
    )
    return bool(_has_reasoning_field(message) or has_reasoning_tokens or "</think>" in str(message.content))
