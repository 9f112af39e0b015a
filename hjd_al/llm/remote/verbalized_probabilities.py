"""Verbalized probabilities: percentages that a judge writes as text, for servers without log-probabilities."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from hjd_al.llm.base import LETTERS, Reply
from hjd_al.prompts.templates import LETTER_INSTRUCTION

MISSING_PROBABILITIES = "did not state a probability for each option"
WRONG_TOTAL = "the stated percentages did not add up to 100, and were scaled"
REPLY_TOKENS_PER_OPTION = 7
_MIN_PROBABILITY = 0.005  # a stated 0% means less than half a percent, and its logarithm must be finite
_FLAT_JSON_OBJECT = re.compile(r"\{[^{}]*\}")
_LETTER_AND_REST = re.compile(r"\b([A-Z])\b\W*?[:=.)](.*?)(?=\b[A-Z]\b\W*?[:=]|$)", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\d.])-?\d*\.?\d+")


def build_percentage_prompt(question: str, option_count: int) -> str:
    json_fields = ", ".join(f'"{letter}": <percent>' for letter in LETTERS[:option_count])
    return (
        f"{question.removesuffix(LETTER_INSTRUCTION).rstrip()}\n\n"
        "Many people answer this question, and they may disagree. Estimate the percentage of them who choose "
        f"each option. The percentages add up to 100. Reply with JSON only: {{{json_fields}}}"
    )


def build_response_format(option_count: int) -> dict[str, Any]:
    """Return the JSON schema of a reply. Small models follow the format only if the server enforces it."""
    letters = list(LETTERS[:option_count])
    percentages = {letter: {"type": "integer", "minimum": 0, "maximum": 100} for letter in letters}
    schema = {"type": "object", "properties": percentages, "required": letters, "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "percentages", "strict": True, "schema": schema}}


def get_max_reply_tokens(option_count: int) -> int:
    """Return the token limit of a reply, which allows for a code fence and a short comment."""
    return 64 + 2 * REPLY_TOKENS_PER_OPTION * option_count


def parse_percentages(text: str, option_count: int) -> Reply:
    """Return log-probabilities from the last JSON object in `text`, or else from lines such as "A: 70%"."""
    letters = LETTERS[:option_count]
    json_values = _parse_last_json_object(text)
    value_by_letter = json_values or _parse_letter_lines(text)
    values = [value_by_letter.get(letter, 0) for letter in letters]
    total = sum(values)
    has_valid_total = any(math.isclose(total, expected_total, rel_tol=0.05) for expected_total in (1, 100))
    # To avoid accepting unrelated numbers, require either the exact JSON keys or a valid total.
    if not (0 < total < math.inf and min(values) >= 0 and (has_valid_total or set(json_values) == set(letters))):
        return Reply(text=text, failure=MISSING_PROBABILITIES)
    scores = tuple(math.log(max(value / total, _MIN_PROBABILITY)) for value in values)
    return Reply(text=text, scores=scores, flaw="" if has_valid_total else WRONG_TOTAL)


def _parse_last_json_object(text: str) -> dict[str, float]:
    for candidate in reversed(_FLAT_JSON_OBJECT.findall(text)):
        with suppress(ValueError):
            return {key.strip().upper(): float(str(value).rstrip("% ")) for key, value in json.loads(candidate).items()}
    return {}


def _parse_letter_lines(text: str) -> dict[str, float]:
    """Return the last number after each letter, because the label between them can also contain a number."""
    return {
        letter: float(numbers[-1])
        for letter, rest in _LETTER_AND_REST.findall(text)
        if (numbers := _NUMBER.findall(rest))
    }
