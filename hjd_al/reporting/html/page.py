"""Render the report's template from the store."""

import re
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from markupsafe import Markup

from hjd_al import messages
from hjd_al.analysis.status import read_status
from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.messages.model_comparison import build_comparison_tables, summarize_comparison
from hjd_al.messages.quality import format_model_name
from hjd_al.messages.status import TOPIC_HEADINGS, build_status_messages, filter_message_texts, get_question_summaries
from hjd_al.pipeline.fingerprint import compute_input_fingerprint
from hjd_al.reporting.export.redaction import build_redactor
from hjd_al.reporting.html.annotators import build_annotator_table
from hjd_al.reporting.html.budget_options import BudgetComparison, compare_budget_options
from hjd_al.reporting.html.freshness import compute_fingerprint, is_report
from hjd_al.reporting.html.groups import summarize_group_differences
from hjd_al.reporting.html.guidelines import build_round_tables
from hjd_al.reporting.html.items import build_item_table
from hjd_al.reporting.question_results import QuestionResults, read_question_results
from hjd_al.schemas import SMOOTHED_VOTES, ProjectStatus, UpdateSummary
from hjd_al.storage import Store
from hjd_al.util.atomic import write_text_atomically
from hjd_al.util.jinja import create_environment
lazy from hjd_al.reporting.html import charts, distributions


@dataclass(frozen=True)
class _QuestionSection:
    """The template data for one question."""

    results: QuestionResults
    summary: UpdateSummary | None
    budget_comparison: BudgetComparison | None
    plots: list[distributions.DistributionPlot]  # of the votes, the MJDs and the predictions
    charts: dict[str, str]


def write_report(settings: Settings, store: Store, output_path: Path, project_name: str) -> Path:
    if output_path.is_dir() or (output_path.exists() and output_path.stat().st_size and not is_report(output_path)):
        raise InputError(
            f"{output_path} exists and is not an hjd-al report, so no report was written. "
            "Move it, or use `report --out`."
        )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_text_atomically(output_path, _render_report(settings, store, project_name))
    return output_path


def delete_report(path: Path) -> bool:
    """Delete `path` if it is a report, and return whether it was."""
    if exists := is_report(path):
        path.unlink()
    return exists


def _render_report(settings: Settings, store: Store, project_name: str) -> str:
    status = read_status(settings, store)
    redact = build_redactor(settings, store)
    redacted_messages = [message._replace(text=redact(message.text)) for message in build_status_messages(status)]
    all_questions = read_question_results(settings, store)
    voted_questions = [results for results in all_questions if results.voted_items]
    annotator_table = build_annotator_table(voted_questions or all_questions, store)
    flagged_pseudonyms = [row.stats.pseudonym for row in annotator_table.rows if row.is_flagged]
    item_groups = (voted_item.item.group for results in voted_questions for voted_item in results.voted_items)
    environment = create_environment(__package__, autoescape=True)
    environment.filters |= {
        "format_count": messages.format_count,
        "format_estimate": messages.format_estimate,
        "format_percent_estimate": messages.format_percent_estimate,
        "format_percentage_points": messages.format_percentage_points,
        "render_inline_code": _render_inline_code,
        "redact": redact,
        "summarize_group_differences": summarize_group_differences,
        "summarize_comparison": summarize_comparison,
        "build_comparison_tables": build_comparison_tables,
    }
    return environment.get_template("report.html.jinja").render(
        project_name=project_name,
        fingerprint=compute_fingerprint(settings, store, status),
        today=date.today().isoformat(),
        settings=settings,
        status=status,
        get_messages=partial(filter_message_texts, redacted_messages),
        topic_headings=TOPIC_HEADINGS,
        MIN_PLOTTED_ITEMS=distributions.MIN_PLOTTED_ITEMS,
        MAX_STRIPS=distributions.MAX_STRIPS,
        SMOOTHED_VOTES=SMOOTHED_VOTES,
        sections=[_build_section(results, settings, status) for results in voted_questions],
        annotator_table=annotator_table,
        round_tables=build_round_tables(voted_questions),
        input_fingerprint=compute_input_fingerprint(settings, store),
        has_attributes=bool(store.attributes.get_all()),
        item_group_count=len(set(filter(None, item_groups))),
        item_table=build_item_table(voted_questions, redact, flagged_pseudonyms) if voted_questions else None,
    )


def _build_section(results: QuestionResults, settings: Settings, status: ProjectStatus) -> _QuestionSection:
    summary = get_question_summaries(status.summary).get(results.name)
    return _QuestionSection(
        results,
        summary,
        compare_budget_options(settings, results, summary) if summary else None,
        [
            distributions.build_distribution_plot(results, probabilities)
            for probabilities in (results.first_vote_shares, results.mjds, results.predictions)
        ],
        _plot_quality_charts(summary) if summary else {},
    )


def _plot_quality_charts(summary: UpdateSummary) -> dict[str, str]:
    cross_validation = summary.proof
    held_out = summary.held_out
    svg_by_name = {}
    bins = {
        "MJDs, on left-out votes": cross_validation.calibration if cross_validation else [],
        "predictor, on held-out items": held_out.calibration if held_out else [],
    }
    if any(len(series) > 1 for series in bins.values()):
        svg_by_name["calibration"] = charts.plot_calibration(bins)
    if held_out and len(held_out.curve) > 1:
        svg_by_name["curve"] = charts.plot_learning_curve(held_out.curve)
    if cross_validation:
        gains = {"all models": cross_validation.models_gain} | {
            format_model_name(source): gain for source, gain in cross_validation.model_gains.items()
        }
        if cross_validation.explanations_gain:
            gains["the explanations"] = cross_validation.explanations_gain
        svg_by_name["gains"] = charts.plot_model_gains(gains)
    return svg_by_name


def _render_inline_code(sentence: str) -> Markup:
    """Escape `sentence`, and convert its backtick spans to code elements."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(Markup.escape(sentence))))  # noqa: S704 (escaped first)
