"""The report's tables by round and by version of the guidelines."""

from collections.abc import Sequence
from dataclasses import dataclass

from hjd_al.analysis.guidelines import compute_round_stats
from hjd_al.messages import CaptionedTable
from hjd_al.messages.guidelines import build_group_table
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.storage.guidelines import Instructions

_MAX_ROUNDS = 20  # each needs a bootstrap, and the report is written after every round


@dataclass(frozen=True)
class RoundTables:
    tables: list[CaptionedTable]  # by round and, if there are several versions, by version
    versions: dict[int, Instructions]  # empty if there is only one
    is_truncated: bool


def build_round_tables(questions: Sequence[QuestionResults]) -> dict[str, RoundTables]:
    """Return the tables by question name, for the questions that have several rounds or versions."""
    tables_by_question = {}
    for results in questions:
        rounds, versions = compute_round_stats(results.task, results.store, max_rounds=_MAX_ROUNDS)
        if len(rounds) > 1 or len(versions) > 1:
            tables = [CaptionedTable("By round", build_group_table(rounds, by_round=True))]
            instructions = {}
            if len(versions) > 1:
                tables.append(CaptionedTable("By version", build_group_table(versions, by_round=False)))
                wordings = results.store.guidelines.get_versions()
                instructions = {group.number: wordings[group.number] for group in versions if group.number}
            tables_by_question[results.name] = RoundTables(tables, instructions, len(rounds) == _MAX_ROUNDS)
    return tables_by_question
