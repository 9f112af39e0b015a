"""Whose distribution `predict` gives: the target population's, one annotator's, or also each group's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hjd_al.config.settings import Settings
from hjd_al.errors import InputError
from hjd_al.reporting.export.groups import find_group_shifts
from hjd_al.storage import Store
from hjd_al.storage.results import ResultRepository
from hjd_al.task import MAIN_QUESTION, format_pseudonym


@dataclass(frozen=True)
class Perspective:
    """The default is the target population alone."""

    annotator_key: int | None = None
    omitted_questions: frozenset[str] = frozenset()  # the secondary questions that this annotator did not answer
    groups: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)  # by question: (attribute, group)

    def list_group_suffixes(self, question: str) -> dict[str, tuple[str, str]]:
        """Return each group of `question` by the suffix of its columns."""
        return {f"_{attribute}={name}": (attribute, name) for attribute, name in self.groups.get(question, ())}


def resolve_annotator_perspective(settings: Settings, store: Store, annotator_key: int) -> Perspective:
    """Return the perspective of one annotator."""
    omitted_questions = set()
    for name in settings.question_names:
        voted_items = store.for_question(name).ledger.list_voted_items()
        if all(vote.annotator != annotator_key for voted_item in voted_items for vote in voted_item.votes):
            omitted_questions.add(name)
    if MAIN_QUESTION in omitted_questions:
        raise InputError(
            f"There is no prediction for {format_pseudonym(annotator_key)}: they are excluded, or have no vote on the "
            "question in [task]. `hjd-al annotators` lists everyone's votes."
        )
    return Perspective(annotator_key, frozenset(omitted_questions))


def resolve_group_perspective(settings: Settings, results: ResultRepository, attribute: str) -> Perspective:
    """Return the perspective of each group of `attribute` that is large enough to be named."""
    shifts = find_group_shifts(settings, results, attribute)
    return Perspective(groups={question: list(shifts_by_group) for question, shifts_by_group in shifts.items()})


def validate_perspective_options(settings: Settings, annotator: object, by: str | None, *, judge: bool) -> None:
    if annotator is not None and by is not None:
        raise InputError("--annotator predicts for one person, and --by for each group. Pass one of them.")
    if settings.estimator.kind != "calibrated" or not (settings.predictor.kind == "head" or judge):
        raise InputError(
            '--annotator and --by need estimator.kind = "calibrated", and either predictor.kind = "head" or --judge, '
            f'but the settings have "{settings.estimator.kind}" and "{settings.predictor.kind}".'
        )
