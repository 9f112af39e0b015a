"""Format the status of a campaign and the results of its commands as text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from hjd_al.cli.output.tables import format_table
from hjd_al.messages import format_count, format_estimate
from hjd_al.messages.guidelines import describe_reannotation
from hjd_al.messages.llms import describe_review, describe_usage_forecast
from hjd_al.messages.status import (
    TOPIC_HEADINGS,
    StatusMessage,
    build_status_messages,
    build_summary_messages,
    filter_message_texts,
    get_question_summaries,
)
lazy from hjd_al.schemas import (
    SMOOTHED_VOTES,
    CrossValidation,
    HeldOutQuality,
    ImportResult,
    LLMUsage,
    ProjectStatus,
    ReannotationResult,
    ReviewReport,
    RoundReport,
    UpdateSummary,
)

_MAX_LINE_WIDTH = 110
_RESPONSE_KIND_DESCRIPTIONS = {
    "skip": "skipped",
    "invalid": "without a valid label",
    "overwritten": "edited by someone else (the original counts, if it was pulled)",
    "ambiguous": "cast on an edited page that showed another label's name (asked again)",
    "deleted": "deleted on the server (kept here)",
}


def format_import_result(result: ImportResult, noun: str) -> str:
    line = f"Added {format_count(result.new, noun)}"
    if result.replaced:
        line += f", and corrected {result.replaced:,}"
    if result.extended:
        line += f", and gave more answers to {format_count(result.extended, 'stored vote')}"
    if unchanged_count := result.rows - result.new - result.replaced - result.extended - result.erased:
        line += (
            f"; {unchanged_count:,} "
            f"{'was there already, and is' if unchanged_count == 1 else 'were there already, and are'} up to date"
        )
    return " ".join([f"{line}.", "\n".join([*map(str, result.left_out), *result.notes])]).strip()


def format_usage_forecast(usages: Sequence[LLMUsage]) -> str:
    return "\n".join(describe_usage_forecast(usages)) or "The LLMs have nothing new to answer."


def format_update_summary(result: UpdateSummary) -> str:
    return "\n".join(_format_results(result, build_summary_messages(result))).strip()


def format_round_report(report: RoundReport) -> str:
    project_status = report.status
    is_dry_run = report.dry_run
    all_findings = build_status_messages(report.status)
    lines = ["Dry run: nothing was changed."] if is_dry_run else []
    earlier_rounds = project_status.round - 1 if report.has_requests and not is_dry_run else project_status.round
    if report.pulled or earlier_rounds:
        lines.append(f"{'Would pull' if is_dry_run else 'Pulled'} {_format_pulled_counts(report)}.")
    if report.reopened:
        lines.append(f"Offered {format_count(report.reopened, 'item')} again, for lack of valid votes.")
    lines += report.notes
    if report.updated and is_dry_run:
        lines += ["Would update the estimates and the predictor.", format_usage_forecast(report.forecast)]
    elif report.forecast:
        lines.append(format_usage_forecast(report.forecast))
    if report.sent:
        held_out_text = f", {report.held_out:,} of them held out to test the predictor" if report.held_out else ""
        lines.append(f"{'Would send' if is_dry_run else 'Sent'} {format_count(report.sent, 'item')}{held_out_text}.")
    if report.top_ups:
        lines.append(
            f"{'Would ask' if is_dry_run else 'Asked'} for {format_count(report.top_up_votes, 'more vote')} on "
            f"{format_count(report.top_ups, 'earlier item')}."
        )
    result_lines = _format_results(project_status.summary, all_findings) if report.updated and not is_dry_run else []
    return "\n".join(
        [*lines, "", *_format_progress(project_status, all_findings), *result_lines, *_format_next_steps(all_findings)]
    ).strip()


def format_reannotation(result: ReannotationResult) -> str:
    all_findings = build_status_messages(result.status)
    progress_lines = _format_progress(result.status, all_findings)
    return "\n".join([describe_reannotation(result), "", *progress_lines, *_format_next_steps(all_findings)])


def format_status(project_status: ProjectStatus, *, details: bool = False) -> str:
    all_findings = build_status_messages(project_status)
    lines = [
        *_format_progress(project_status, all_findings),
        *_format_results(
            project_status.summary if project_status.counted.votes else None, all_findings, details=details
        ),
    ]
    if not details and any(finding.topic == "detail" for finding in all_findings):
        lines += ["", "`hjd-al status --details` shows the measurements behind this."]
    return "\n".join(lines + _format_next_steps(all_findings))


def format_review_report(report: ReviewReport) -> str:
    if report.rates is None:
        return "There are no generated explanations to review."
    lines = [f"Sent {format_count(report.sent, 'explanation')} for review."] if report.sent else []
    lines += describe_review(report.rates)
    if pending_count := report.rates.sent - report.rates.answered:
        lines.append(f"{pending_count:,} are waiting at {report.link}\nRun `hjd-al review` again to pull the answers.")
    return "\n".join(lines)


def _format_pulled_counts(report: RoundReport) -> str:
    votes_text = format_count(report.pulled.get("vote", 0) - report.corrected, "new vote")
    if report.corrected:
        votes_text += f" and {format_count(report.corrected, 'correction')} of earlier votes"
    return votes_text + "".join(
        f"; {report.pulled[kind]:,} {text}"
        for kind, text in _RESPONSE_KIND_DESCRIPTIONS.items()
        if kind in report.pulled
    )


def _format_progress(project_status: ProjectStatus, all_findings: Sequence[StatusMessage]) -> list[str]:
    lines = list(map(_wrap_line, filter_message_texts(all_findings, "progress")))
    if project_status.link and project_status.votes_out:  # not a finding: the report must not reveal the server
        lines.append(
            f"{'Newest batch' if project_status.board == 'files' else 'Labelling link'}: {project_status.link}"
        )
    return lines + _format_section("Needs attention", filter_message_texts(all_findings, "warning"))


def _format_results(
    result: UpdateSummary | None, all_findings: Sequence[StatusMessage], *, details: bool = False
) -> list[str]:
    lines = []
    for name, question_summary in get_question_summaries(result).items():
        lines += [
            "",
            _wrap_line(_format_estimate_heading(name, question_summary)),
            *_format_section("Needs attention", filter_message_texts(all_findings, "warning", name)),
        ]
        for topic, heading in TOPIC_HEADINGS.items():
            lines += _format_section(heading, filter_message_texts(all_findings, topic, name))
        if details:
            lines += _format_section(
                "Details, with 95% intervals in brackets", filter_message_texts(all_findings, "detail", name)
            )
            lines += _format_cross_validation(question_summary.proof) + _format_learning_curve(
                question_summary.held_out
            )
    return lines


def _format_estimate_heading(question: str, result: UpdateSummary) -> str:
    human_count, model_count = (result.explanations.get(source, 0) for source in ("human", "model"))
    line = f'Question "{question}": estimates' if question else "Estimates"
    line += f" for {format_count(result.items, 'item')}, from {format_count(result.votes, 'vote')}"
    if human_count or model_count:
        line += (
            f" and {format_count(human_count + model_count, 'explanation')} ({human_count:,} by people, "
            f"{model_count:,} by a model)"
        )
    return f"{line}.{' More generated explanations are to come.' if result.explanations_pending else ''}"


def _format_next_steps(all_findings: Sequence[StatusMessage]) -> list[str]:
    return ["", *(_wrap_line(f"Next: {text}") for text in filter_message_texts(all_findings, "next"))]


def _format_section(heading: str, lines: Iterable[str]) -> list[str]:
    bullets = [_wrap_line(f"- {line}", indent="  ") for line in lines]
    return ["", heading, *bullets] if bullets else []


def _wrap_line(line: str, indent: str = "") -> str:
    """Wrap `line` only on a terminal, so that a program that reads the output finds each sentence on one line."""
    if not sys.stdout.isatty():
        return line
    width = min(_MAX_LINE_WIDTH, shutil.get_terminal_size().columns)
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def _format_learning_curve(quality: HeldOutQuality | None) -> list[str]:
    if quality is None or len(quality.curve) < 2:
        return []
    rows = [[f"{point.votes:,}", f"{point.log_loss:.3f}", format_estimate(point.gain, "+")] for point in quality.curve]
    heading = "Learning curve of a simple predictor on the held-out items, by how many votes it learnt from:"
    return ["", heading, *format_table([["votes", "log-loss", "gain over the overall label shares"], *rows])]


def _format_cross_validation(cross_validation: CrossValidation | None) -> list[str]:
    if cross_validation is None:
        return []
    rows = [["", "log-loss", "gain over smoothed", "Brier score", "gain over smoothed"]]
    for method in cross_validation.methods:
        is_baseline = method.name == SMOOTHED_VOTES
        rows.append(
            [
                method.name,
                "-" if method.log_loss is None else f"{method.log_loss:.3f}",
                "" if is_baseline or method.log_loss_gain is None else format_estimate(method.log_loss_gain, "+"),
                f"{method.brier:.3f}",
                "" if is_baseline else format_estimate(method.brier_gain, "+"),
            ]
        )
    heading = (
        f"Predicting a left-out vote, on {format_count(cross_validation.items, 'item')}. Smoothed votes are the other "
        "votes, pulled toward the overall label shares. The Brier score is a squared error, so lower is better."
    )
    return ["", _wrap_line(heading), *format_table(rows)]
