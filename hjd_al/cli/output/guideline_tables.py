"""Format the figures by round and by version of the guidelines."""

from hjd_al.cli.output.tables import format_table
from hjd_al.messages.guidelines import build_group_table, describe_change
from hjd_al.schemas import AnnotatorReport


def format_round_sections(result: AnnotatorReport) -> list[str]:
    sections = []
    if result.rounds:
        heading = "Agreement and label shares by round, with the version of the guidelines:"
        sections.append("\n".join([heading, *format_table(build_group_table(result.rounds, by_round=True))]))
    if len(result.guideline_versions) > 1:
        rows = format_table(build_group_table(result.guideline_versions, by_round=False))
        sections.append("\n".join(["By version:", *rows, *map(describe_change, result.guideline_changes)]))
    return sections
