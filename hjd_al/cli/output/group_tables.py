"""Format the label shares of the pool, of annotators and of annotator groups as tables."""

from collections.abc import Mapping

from hjd_al.cli.output import guideline_tables, tables
from hjd_al.messages import format_count, format_estimate, format_percent_estimate
from hjd_al.messages.campaign import describe_withdrawals
from hjd_al.schemas import (
    AnnotatorImportResult,
    AnnotatorReport,
    GroupComparison,
    GroupPrevalence,
    GroupStats,
    IntervalEstimate,
    PrevalenceReport,
)

_MAX_LISTED_NAMES = 5
_MAX_SHARE_ROWS = 30
_MAX_LISTED_ITEMS = 10
_POPULATION_DESCRIPTIONS = {
    "crowd": "a large crowd of people like these",
    "team": "this team",
    "weighted": "a large crowd with the groups of [population]",
}


def format_annotator_import(result: AnnotatorImportResult) -> str:
    lines = list(describe_withdrawals(result))
    if result.attributes:
        lines.append(f"Stored {', '.join(result.attributes)} for {format_count(result.annotators, 'annotator')}.")
    if result.unknown:
        lines.append(
            f"Left out: {format_count(len(result.unknown), 'row')} about people who have not answered "
            f"here or were erased, such as {', '.join(map(repr, result.unknown[:_MAX_LISTED_NAMES]))}. "
            "Add the file again once they have."
        )
    return "\n".join([*lines, *map(str, result.left_out), *result.notes])


def format_prevalence(result: PrevalenceReport) -> str:
    rows = [["", "annotators", "votes", *result.shares, "mean" if result.mean else ""]]
    overall = GroupPrevalence(annotators=result.annotators, votes=result.votes, shares=result.shares, mean=result.mean)
    for name, group in [("everyone", overall), *result.groups.items()]:
        cells = [format_percent_estimate((group.shares or {}).get(label), ".1") for label in result.shares]
        mean = format_estimate(group.mean) if group.mean else ""
        rows.append([name, f"{group.annotators:,}", f"{group.votes:,}", *cells, mean])
    lines = [
        f"How {_POPULATION_DESCRIPTIONS[result.population]} would label the {format_count(result.items, 'item')}, "
        f"from a sample of {result.sampled_items:,}:",
        *tables.format_table(rows),
        "",
        "Brackets hold 95% intervals."
        + (" They include the doubt about how typical these people are." if result.population != "team" else ""),
    ]
    if any(group.shares is None for group in result.groups.values()):
        lines.append("A group without figures has voted on too few of the sampled items.")
    if len(result.groups) > 1:
        lines.append("Groups can differ although their intervals overlap: `hjd-al annotators` compares them directly.")
    return "\n".join([*lines, *result.notes])


def format_annotator_report(result: AnnotatorReport, *, details: bool = False) -> str:
    sections = [_format_group_findings(result.groups)] if result.groups else []
    sections += [tables.format_annotator_table(result), *guideline_tables.format_round_sections(result)]
    annotator_shares = [(annotator, annotator.shares) for annotator in result.people if annotator.shares]
    if len(annotator_shares) > _MAX_SHARE_ROWS and not details:
        sections.append("`hjd-al annotators --details` adds how often each person chose each label.")
    elif annotator_shares:
        rows = [["pseudonym", *annotator_shares[0][1]]]
        rows += [
            [annotator.pseudonym, *_format_shares_and_differences(label_shares, annotator.leaning)]
            for annotator, label_shares in annotator_shares
        ]
        heading = (
            "How often each person chose each label, and by how many percentage points that differs from the average "
            "annotator on the same items:"
        )
        sections.append("\n".join([heading, *tables.format_table(rows)]))
    return "\n\n".join(
        sections + [_format_group_comparison(name, comparison) for name, comparison in result.groups.items()]
    )


def _format_group_findings(comparisons: Mapping[str, GroupComparison]) -> str:
    """Return the significant differences, the mean gaps of over half their margin, and the divisive items."""
    groups = {}
    similar_attributes = []
    for attribute, comparison in comparisons.items():
        compared_groups = [(name, group) for name, group in comparison.groups.items() if group.difference]
        is_mirrored = len(comparison.groups) == 2 and not comparison.alone
        for name, group in compared_groups[:1] if is_mirrored else compared_groups:
            groups[f"  {attribute} = {name} ({group.people:,} people)"] = group
        if compared_groups and not any(group.differs for _, group in compared_groups):
            similar_attributes.append(attribute)
    lines = [f"{heading}: {_describe_group_difference(group)}" for heading, group in groups.items() if group.differs]
    if lines:
        lines.insert(0, "Groups that differ from the rest, on the same items:")
    gaps = {heading: group.mean_difference for heading, group in groups.items() if group.mean_difference}
    ratios = {heading: gap.margin_ratio for heading, gap in gaps.items()}
    if unclear_headings := [heading for heading in gaps if ratios[heading] > 0.5 and not groups[heading].differs]:
        lines.append("The strongest gaps from the rest that could still be chance:")
        lines += [
            f"{heading}: mean rating {_format_rating(gaps[heading], '+')}"
            for heading in sorted(unclear_headings, key=ratios.__getitem__, reverse=True)[:_MAX_LISTED_NAMES]
        ]
    if similar_attributes:
        lines.append(f"No clear difference by {', '.join(similar_attributes)}.")
    return "\n".join([*lines, *_format_divisive_items(comparisons)])


def _describe_group_difference(group: GroupStats) -> str:
    if group.mean_difference and group.mean_difference.excludes_zero:
        return f"mean rating {_format_rating(group.mean_difference, '+')}"
    return ", ".join(
        f"{label!r} {_format_percentage_points(difference)} percentage points"
        for label, difference in (group.difference or {}).items()
        if difference.excludes_zero
    )


def _format_divisive_items(comparisons: Mapping[str, GroupComparison]) -> list[str]:
    def format_votes(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{label}: {count}" for label, count in counts.items() if count) or "no label"

    found = [(attribute, item) for attribute, comparison in comparisons.items() for item in comparison.divisive_items]
    if not found:
        if tested_count := max(comparison.tested_items for comparison in comparisons.values()):
            return [
                "No item clearly divides groups more than their usual gap, of up to "
                f"{format_count(tested_count, 'item')} with enough votes to tell."
            ]
        return ["No item has enough votes from each group to tell whether it divides them more than usual."]
    rows = [["item", "group", "its votes", "the others' votes"]]
    rows += [
        [item.id, f"{attribute} = {item.group}", format_votes(item.votes), format_votes(item.other_votes)]
        for attribute, item in sorted(found, key=lambda pair: pair[1].p_value)[:_MAX_LISTED_ITEMS]
    ]
    lines = ["Items that divide groups more than their usual gap. About 1 in 20 may be listed by chance:"]
    lines += tables.format_table(rows)
    if len(found) > _MAX_LISTED_ITEMS:
        lines.append(f"--json lists all {len(found):,}.")
    return lines


def _format_group_comparison(attribute: str, comparison: GroupComparison) -> str:
    if not comparison.groups:
        return f"By {attribute}: no group has two people who share items with others, so none is compared."
    has_means = any(group.mean for group in comparison.groups.values())
    rows = [[attribute, "people", "mean rating", *next(iter(comparison.groups.values())).shares, ""]]
    for name, group in comparison.groups.items():
        conclusion = "differs" if group.differs else "no clear difference" if group.difference else "cannot be compared"
        rows.append(
            [
                name,
                f"{group.people:,}",
                _format_rating(group.mean),
                *map(format_percent_estimate, group.shares.values()),
                conclusion,
            ]
        )
        if group.difference:
            differences = map(_format_percentage_points, group.difference.values())
            rows.append(["  against the rest", "", _format_rating(group.mean_difference, "+"), *differences, ""])
    lines = [f"By {attribute}, on the voted items. Each person counts once, however many votes they cast:"]
    lines += tables.format_table(rows if has_means else [row[:2] + row[3:] for row in rows])
    if comparison.alone:
        lines.append(f"Not shown: {format_count(comparison.alone, 'group')} of one person.")
    return "\n".join(lines)


def _format_shares_and_differences(
    shares: Mapping[str, float], differences: Mapping[str, IntervalEstimate] | None
) -> list[str]:
    return [
        f"{share:.0%}" + (f", {_format_percentage_points(differences[label])}" if differences else "")
        for label, share in shares.items()
    ]


def _format_rating(estimate: IntervalEstimate | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    return f"{estimate.value:{sign}z.2f} ({estimate.low:{sign}z.2f} to {estimate.high:{sign}z.2f})"


def _format_percentage_points(estimate: IntervalEstimate) -> str:
    return f"{100 * estimate.value:+z.0f} ({100 * estimate.low:+z.0f} to {100 * estimate.high:+z.0f})"
