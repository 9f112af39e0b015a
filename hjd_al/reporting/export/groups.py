"""MJD columns for annotator groups, which an export includes only on request."""

from collections.abc import Mapping

from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.storage.results import ResultRepository
from hjd_al.task import MAIN_QUESTION, normalize_name
lazy from hjd_al.estimation.estimators import create_estimator
lazy from hjd_al.stats.groups import MIN_DISCLOSED_GROUP_SIZE

LogitShift = Mapping[str, float]  # by label: the logit offsets that turn an MJD into a group's MJD


def get_group_columns(
    settings: Settings, results: ResultRepository, attribute: str
) -> Mapping[str, Mapping[str, LogitShift]]:
    """Return the logit shifts by question and column name, for the groups that are large enough to be named."""
    return {
        question: {f"mjd_{name}={group}": shift for (name, group), shift in shifts_by_group.items()}
        for question, shifts_by_group in find_group_shifts(settings, results, attribute).items()
    }


def find_group_shifts(
    settings: Settings, results: ResultRepository, attribute: str
) -> dict[str, dict[tuple[str, str], LogitShift]]:
    """Return the logit shifts by question and (attribute, group). Raises `InputError` if no group can be named."""
    summary = results.get_summary()
    if summary is None or not create_estimator(settings).uses_annotator_effects:
        raise InputError('Only the calibrated estimator knows who voted. Set estimator.kind = "calibrated".')
    shifts: dict[str, dict[tuple[str, str], LogitShift]] = {
        question: {(name, group): shift for group, shift in groups.items()}
        for question, question_summary in ({MAIN_QUESTION: summary} | summary.questions).items()
        for name, groups in question_summary.groups.items()
        if normalize_name(name) == normalize_name(attribute)
    }
    if shifts:
        return shifts
    raise InputError(
        f"The attribute {attribute!r} has no group that can be exported. A group needs "
        f"{MIN_DISCLOSED_GROUP_SIZE} people who voted, and must not leave fewer than {MIN_DISCLOSED_GROUP_SIZE} "
        f"others to be told by subtraction. Attributes with such groups: {', '.join(summary.groups) or 'none'}. "
        "Add attributes with `hjd-al add-annotators FILE`."
    )
