"""The report's annotator table. The report may be shared, so it has pseudonyms and no names, ids or attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

from hjd_al.analysis.annotators import compute_annotator_stats
from hjd_al.analysis.flag_disparities import find_flag_disparities
from hjd_al.messages import format_count
from hjd_al.messages.campaign import describe_annotator_flags
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.schemas import AnnotatorStats, IntervalEstimate
from hjd_al.storage import Store
from hjd_al.task import format_pseudonym

_MAX_UNFLAGGED_ROWS = 2000  # limits the page size if every vote is by a new annotator


@dataclass(frozen=True)
class AnnotatorRow:
    stats: AnnotatorStats  # for the first question that the annotator answered
    role: str
    note: str
    is_flagged: bool  # false once the annotator is excluded


@dataclass(frozen=True)
class AnnotatorTable:
    rows: list[AnnotatorRow]  # flagged annotators first, then by descending vote count
    omitted_count: int  # annotators without a row, none of whom is flagged
    alphas: dict[str, tuple[str, IntervalEstimate]]  # by question: the kind of Krippendorff's alpha, and its value
    unevenly_flagged: list[str]  # questions with a flag disparity; the page must not name the group


def build_annotator_table(questions: Sequence[QuestionResults], store: Store) -> AnnotatorTable:
    reports = {
        results.name: compute_annotator_stats(results.task, results.store, results.voted_items, results.answers)
        for results in questions
    }
    stats_by_annotator: dict[str, dict[str, AnnotatorStats]] = {}
    for name, report in reports.items():
        for annotator in report.people:
            stats_by_annotator.setdefault(annotator.pseudonym, {})[name] = annotator
    participants = {format_pseudonym(key): failed for key, (_, failed) in store.invites.count_checks().items()}
    guests = {name for name, invite in store.invites.get_all().items() if invite.guest}
    rows = []
    for annotator_pseudonym, stats_by_question in stats_by_annotator.items():
        stats = next(
            (question_stats for question_stats in stats_by_question.values() if question_stats.votes),
            next(iter(stats_by_question.values())),
        )
        failed_checks = participants.get(annotator_pseudonym, 0)
        role = "paid participant" if annotator_pseudonym in participants else "guest" if stats.name in guests else ""
        is_flagged = (
            bool(failed_checks or any(question_stats.flags for question_stats in stats_by_question.values()))
            and not stats.excluded
        )
        rows.append(AnnotatorRow(stats, role, _format_note(stats, stats_by_question, failed_checks), is_flagged))
    rows.sort(key=lambda row: (not row.is_flagged, -row.stats.votes))
    listed_rows = rows[: sum(row.is_flagged for row in rows) + _MAX_UNFLAGGED_ROWS]
    return AnnotatorTable(
        listed_rows,
        len(rows) - len(listed_rows),
        {name: (report.alpha_kind, report.alpha) for name, report in reports.items() if report.alpha},
        [name for name, report in reports.items() if find_flag_disparities(report.people, store)],
    )


def _format_note(
    primary_stats: AnnotatorStats, stats_by_question: dict[str, AnnotatorStats], failed_checks: int
) -> str:
    notes = [describe_annotator_flags(primary_stats)]
    notes += [
        f"on “{name}”, {describe_annotator_flags(stats)}"
        for name, stats in stats_by_question.items()
        if set(stats.flags) - set(primary_stats.flags)
    ]
    if failed_checks:
        notes.append(f"failed {format_count(failed_checks, 'attention check')}")
    return "; ".join(filter(None, notes))
