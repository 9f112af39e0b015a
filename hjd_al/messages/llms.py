"""Messages about LLM usage, cost and failures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hjd_al.messages import format_cost, format_count
from hjd_al.schemas import LLMSpend, LLMUsage, ReviewRates, UpdateSummary

_ROLE_DESCRIPTIONS = {"judge": "scores the labels", "explainer": "writes reasons for votes"}


def describe_usage_forecast(usages: Sequence[LLMUsage]) -> list[str]:
    return [
        f"The {usage.role} has about {format_count(usage.new_prompts, 'new prompt')} to answer: "
        f"{_format_token_usage(usage)}."
        for usage in usages
    ]


def describe_judging_forecast(usages: Sequence[LLMUsage]) -> list[str]:
    """Describe the prompts of `--judge`, with their duration if the model's speed is known."""
    if not usages:
        return ["No prompt is left to send to the judges."]
    return [
        f"{line} " + _describe_duration(usage)
        for line, usage in zip(describe_usage_forecast(usages), usages, strict=True)
    ]


def describe_spend(spend: LLMSpend) -> str:
    name = Path(spend.model).name if Path(spend.model).is_absolute() else spend.model  # a report may be shared
    role_clause = f", the LLM that {_ROLE_DESCRIPTIONS[spend.role]}," if spend.role in _ROLE_DESCRIPTIONS else ""
    return (
        f"The {spend.role} ({name}){role_clause} has answered {format_count(spend.replies, 'prompt')}: "
        f"{_format_token_usage(spend)}."
    )


def describe_failures(summary: UpdateSummary) -> Iterator[str]:
    for usage in summary.llms:
        yield from describe_usage_failures(usage)


def describe_usage_failures(usage: LLMUsage) -> Iterator[str]:
    prompt_total = format_count(usage.prompts, "prompt")
    for cause, number in usage.failures.items():
        yield f"The {usage.role} failed on {number:,} of {prompt_total}, which are left out: {cause}."
    for cause, number in usage.flaws.items():
        yield f"Of the {usage.role}'s {prompt_total}, {number:,} had a flawed reply: {cause}."


def describe_retry(summary: UpdateSummary) -> Iterator[str]:
    if summary.worth_retrying and any(usage.failures for usage in summary.llms):
        yield "Run `hjd-al update` to try the failed prompts again."


def describe_review(rates: ReviewRates | None) -> Iterator[str]:
    if rates and rates.answered:
        yield (
            f"Of {format_count(rates.answered, 'generated explanation')} that people reviewed, {rates.faithful:,} "
            f"({rates.faithful / rates.answered:.0%}) are faithful to the text, and the others are no longer used. "
            f"Of the faithful ones, {rates.support_their_label:,} support their own label "
            f"and {rates.support_another_label:,} another."
        )


def _describe_duration(usage: LLMUsage) -> str:
    if usage.seconds is None:
        return "No update has timed it yet, so the duration is unknown."
    minutes = round(usage.seconds / 60)
    duration = f"about {minutes / 60:,.1f} hours" if minutes > 90 else f"about {format_count(minutes, 'minute')}"
    return f"At its speed so far, that takes {duration if minutes else 'less than a minute'}."


def _format_token_usage(usage: LLMUsage | LLMSpend) -> str:
    cost = "" if usage.cost is None else f", costing {format_cost(usage.cost)}"
    return f"{usage.tokens_in:,} tokens in and {usage.tokens_out:,} out{cost}"
