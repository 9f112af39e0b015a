"""All status messages of a campaign as one list, from which `status`, the report and the card select."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from hjd_al.messages import campaign, forecasts, guidelines, judge_level, labels, llms, predictions, quality
from hjd_al.schemas import ProjectStatus, UpdateSummary
from hjd_al.task import MAIN_QUESTION

MessageTopic = Literal["progress", "warning", "quality", "limit", "budget", "detail", "next"]
TOPIC_HEADINGS: dict[MessageTopic, str] = {
    "quality": "How good are the estimates?",
    "limit": "What limits them?",
    "budget": "What should I buy next?",
}


class StatusMessage(NamedTuple):
    topic: MessageTopic
    question: str | None  # None if the message is about the whole campaign
    text: str  # commands are enclosed in backticks


def build_status_messages(status: ProjectStatus) -> list[StatusMessage]:
    messages = _build_messages(
        None,
        {
            "progress": [
                *campaign.describe_progress(status),
                *map(llms.describe_spend, status.spend),
                *llms.describe_review(status.review),
            ],
            "warning": [
                *_describe_staleness(status),
                *campaign.describe_dropped_items(status),
                *campaign.describe_blockers(status),
            ],
            "next": [campaign.describe_next_command(status)],
        },
    )
    for name, changes in status.guideline_changes.items():
        prefix = guidelines.format_question_prefix(name)
        for change in changes:
            topic: MessageTopic = "warning" if guidelines.needs_attention(change) else "progress"
            messages.append(StatusMessage(topic, None, prefix + guidelines.describe_change(change)))
    return messages + build_summary_messages(status.summary if status.counted.votes else None, status)


def build_summary_messages(summary: UpdateSummary | None, status: ProjectStatus | None = None) -> list[StatusMessage]:
    up_to_date = status is None or status.up_to_date
    messages: list[StatusMessage] = []
    for name, question_summary in get_question_summaries(summary).items():
        quality_lines = list(quality.describe_quality(question_summary, up_to_date=up_to_date))
        budget_lines = [*quality.describe_budget_options(question_summary)]
        if not messages:
            quality_lines.insert(0, quality.describe_terms(question_summary))
        quality_lines += judge_level.describe_level(question_summary)
        quality_lines += predictions.describe_prediction_precision(question_summary.prediction_precisions)
        if question_summary.held_out:
            quality_lines.append(quality.describe_predictor(question_summary.held_out))
        if question_summary.vote_comparison:
            budget_lines.append(forecasts.describe_vote_comparison(question_summary.vote_comparison))
        budget_lines += forecasts.describe_more_items(question_summary)
        messages += _build_messages(
            name,
            {
                "warning": [
                    *llms.describe_failures(question_summary),
                    *llms.describe_retry(question_summary),
                    *question_summary.notes,
                    *judge_level.describe_discrepancy(question_summary),
                ],
                "quality": [*quality_lines, *labels.describe_label_counts(question_summary)],
                "limit": [
                    *quality.describe_error_sources(question_summary),
                    *labels.describe_rare_labels(question_summary, name, status),
                ],
                "budget": budget_lines,
                "detail": [
                    *quality.describe_details(question_summary),
                    *judge_level.describe_level_details(question_summary),
                    *forecasts.describe_doubling_gain(question_summary),
                    *predictions.describe_prediction_details(question_summary.prediction_precisions),
                ],
            },
        )
    return messages


def get_question_summaries(summary: UpdateSummary | None) -> dict[str, UpdateSummary]:
    """Return the summaries of the questions that have votes, by question name."""
    summaries = {MAIN_QUESTION: summary, **summary.questions} if summary else {}
    return {name: question_summary for name, question_summary in summaries.items() if question_summary.items}


def filter_message_texts(
    messages: Iterable[StatusMessage], topic: MessageTopic, question: str | None = None
) -> list[str]:
    return [message.text for message in messages if (message.topic, message.question) == (topic, question)]


def _build_messages(question: str | None, by_topic: Mapping[MessageTopic, Iterable[str]]) -> list[StatusMessage]:
    return [StatusMessage(topic, question, text) for topic, lines in by_topic.items() for text in lines]


def _describe_staleness(status: ProjectStatus) -> list[str]:
    if status.up_to_date:
        return []
    if status.summary is None:
        return ["Nothing is estimated yet. `hjd-al update` does that from the votes so far."]
    return ["The estimates are from before the latest votes or settings. `hjd-al update` renews them."]
