"""Messages about changes of the guidelines, and the table of figures by round and by version."""

from collections.abc import Sequence
from itertools import groupby

from hjd_al.messages import format_count
from hjd_al.task import MAIN_QUESTION_ALIAS
lazy from hjd_al.schemas import GuidelineChange, IntervalEstimate, ReannotationResult, VersionDifference, VoteGroupStats


def needs_attention(change: GuidelineChange) -> bool:
    """Return whether votes that clearly differ from the newer ones still count without a measured adjustment."""
    difference = change.effect if change.is_measured else change.gap
    return bool(change.votes and difference and difference.differs) and not (change.is_measured and change.is_adjusted)


def format_question_prefix(name: str) -> str:
    """Return the prefix of a message about `name`, a key of `ProjectStatus.guideline_changes`."""
    return "" if name == MAIN_QUESTION_ALIAS else f"Question “{name}”: "


def describe_change(change: GuidelineChange, *, has_mjds: bool = True, has_advice: bool = True) -> str:
    """Describe one earlier version: what differs under the later one, how the MJDs treat it, and what to do."""
    versions = f"version {change.version} to version {change.newer_version}"
    if change.effect and change.is_measured:
        sentences = [
            f"From {versions} of the guidelines, on the {format_count(change.effect.items, 'item')} answered under "
            f"both, {_describe_difference(change.effect)}."
        ]
        if not change.effect.differs:
            sentences.append("That is no clear effect.")
    elif change.gap:
        sentences = [
            f"From {versions} of the guidelines, {_describe_difference(change.gap)}.",
            "That is more than chance would give, but the rounds differ in their items too."
            if change.gap.differs
            else "Other items and people could explain that.",
        ]
    else:
        sentences = [f"The guidelines changed from {versions}, and too few items have votes to compare them."]
    if change.votes and has_mjds:
        votes_text = f"{format_count(change.votes, 'vote')} of version {change.version}"
        if not change.is_adjusted:
            sentences.append(f"The MJDs pool the {votes_text} with the newer ones.")
        elif change.is_measured:
            sentences.append(f"The MJDs follow the newer version: the remaining {votes_text} count with that effect.")
        else:
            sentences.append(f"The MJDs adjust the {votes_text} only as far as the few items with both versions show.")
    if change.round_to_reannotate and has_advice:
        sentences.append(
            f"To measure the effect on the same items, run `hjd-al reannotate --round {change.round_to_reannotate}`."
        )
    return " ".join(sentences)


def _describe_difference(difference: VersionDifference) -> str:
    """Describe the mean rating, and the label whose share changed most relative to its interval."""

    def compute_strength(estimate: IntervalEstimate) -> float:
        return round(abs(estimate.value) / (estimate.high - estimate.value), 6)

    # The two labels of a binary question are equally strong, so the one that rose is named.
    label, share = max(difference.shares.items(), key=lambda entry: (compute_strength(entry[1]), entry[1].value))
    share_clause = (
        f"the share of “{label}” changed by {100 * share.value:+z.1f} percentage points "
        f"({100 * share.low:+z.1f} to {100 * share.high:+z.1f})"
    )
    if mean := difference.mean:
        return (
            f"the mean rating changed by {mean.value:+z.2f} ({mean.low:+z.2f} to {mean.high:+z.2f}), and {share_clause}"
        )
    return share_clause


def describe_reannotation(result: ReannotationResult) -> str:
    lines = list(result.notes)
    if result.items:
        lines.append(
            f"Round {result.round} asks again for {format_count(result.votes, 'vote')} on "
            f"{format_count(result.items, 'item')}, under version {result.guideline_version} of the guidelines. "
            "A new answer supersedes the same person's earlier one."
        )
    if result.already_sent:
        lines.append(f"Already sent again under these guidelines: {format_count(result.already_sent, 'item')}.")
    if result.beyond_budget:
        lines.append(
            f"The budget does not cover {format_count(result.beyond_budget, 'more item')}. "
            "Raise budget.votes and run this again to send the rest."
        )
    return "\n".join(lines)


def build_group_table(groups: Sequence[VoteGroupStats], *, by_round: bool) -> list[list[str]]:
    """Return a header and a row for each round, or for each version."""
    labels = max((list(group.shares) for group in groups), key=len)
    has_means = any(group.mean is not None for group in groups)
    header = ["round", "version"] if by_round else ["version", "rounds"]
    rows = [[*header, "items", "votes", "people", "alpha", *(["mean"] if has_means else []), *labels]]
    for group in groups:
        alpha = group.alpha
        rows.append(
            [
                str(group.number or "imported"),
                _format_ranges(group.guideline_versions if by_round else group.rounds),
                *(f"{count:,}" for count in (group.items, group.votes, group.annotators)),
                f"{alpha.value:z.2f} ({alpha.low:z.2f} to {alpha.high:z.2f})" if alpha else "-",
                *(["-" if group.mean is None else f"{group.mean:z.2f}"] if has_means else []),
                *(f"{group.shares[label]:.1%}" if label in group.shares else "-" for label in labels),
            ]
        )
    return rows


def _format_ranges(numbers: Sequence[int]) -> str:
    """Format ascending `numbers` as in "1-3, 5"."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda entry: entry[1] - entry[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs) or "-"
