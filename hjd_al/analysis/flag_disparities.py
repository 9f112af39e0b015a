"""Find annotator groups with a disproportionate rate of flags or failed attention checks."""

from collections.abc import Iterable
from typing import Literal

from hjd_al.schemas import AnnotatorStats, FlagDisparity
from hjd_al.stats.groups import find_overflagged_groups
from hjd_al.stats.response_patterns import MIN_VOTES_TO_FLAG
from hjd_al.storage import Store
from hjd_al.task import format_pseudonym


def find_flag_disparities(annotators: Iterable[AnnotatorStats], store: Store) -> list[FlagDisparity]:
    """Test the flag rate of each group among the `annotators` who could be flagged, excluded or not.

    The result names groups, so it is private.
    """
    attributes = {format_pseudonym(key): values for key, values in store.attributes.get_all().items()}
    outcomes: dict[Literal["flags", "attention checks"], dict[str, bool]] = {
        "flags": {
            annotator.pseudonym: bool(annotator.flags)
            for annotator in annotators
            if annotator.votes >= MIN_VOTES_TO_FLAG
        },
        "attention checks": {
            format_pseudonym(key): failed_count > 0
            for key, (passed_count, failed_count) in store.invites.count_checks().items()
            if passed_count or failed_count
        },
    }
    return [
        FlagDisparity(
            attribute=attribute,
            group=group,
            cause=cause,
            flagged=flagged_count,
            people=size,
            others_flagged=sum(is_flagged.values()) - flagged_count,
            others=len(is_flagged) - size,
        )
        for cause, is_flagged in outcomes.items()
        for attribute in sorted({name for values in attributes.values() for name in values})
        for group, flagged_count, size in find_overflagged_groups(
            [attributes.get(annotator, {}).get(attribute, "") for annotator in is_flagged], list(is_flagged.values())
        )
    ]
