"""Create and update a paid study's submissions, with their slots and item quotas. Writes need a write lock."""

import random

from django.db import transaction
from django.db.models import Max
from django.utils import timezone
from tasks.models import Task

from hjd_al.backends.label_studio.server_app.models import Place, Submission
from hjd_al.backends.label_studio.server_app.policy import AttentionCheck, ScheduledCheck, StudyPolicy
from hjd_al.backends.label_studio.server_app.responses import HttpError
from hjd_al.backends.label_studio.server_app.slot_policy import SubmissionState, is_nearly_complete
from hjd_al.backends.label_studio.server_app.task_leases import AnnotatorContext
from hjd_al.backends.label_studio.server_app.write_lock import require_exclusive_lock

_NOT_STARTED_MESSAGE = (
    "You have not started it, so you can return it. If you leave this page open, it tries again by itself."
)
_INTERRUPTED_MESSAGE = (
    "You were away for a while, and your remaining items went to others. This page tries again by itself. "
    "If you cannot wait, send the researcher a message: your answers so far are saved."
)
ENDED_MESSAGE = (
    "This study has ended for you, so there are no more items and no completion code. Your answers so far are saved. "
    "Send the researcher a message about payment for them."
)


class QuotaUnavailableError(HttpError):
    """No study slot or too few items are free. If `is_transient`, a dropout or the next round can resolve it."""

    def __init__(self, message: str, *, is_transient: bool = True) -> None:
        super().__init__(message, 429 if is_transient else 403, auto_refresh=is_transient)


def reserve_first_quota(annotator: AnnotatorContext, study: StudyPolicy, **columns: object) -> None:
    """Create a submission with `columns`, and give it a study slot and a full quota of items."""
    crowd = study.settings
    Submission.objects.filter(user_id=annotator.user.pk).update(displaced=True)  # only the latest can be continued
    previous_annotation_id = annotator.annotations.aggregate(id=Max("pk"))["id"] or 0
    if not _take_slot(annotator, _read_submission_states(annotator.project_id)):
        raise QuotaUnavailableError(f"All places in this study are taken at present. {_NOT_STARTED_MESSAGE}")
    _create_submission(
        annotator,
        study,
        _schedule_checks(study),
        guest=crowd.guests,
        items=crowd.items,
        previous_annotation_id=previous_annotation_id,
        **columns,
    )
    if annotator.acquire_leases(crowd.items) < crowd.items:
        raise QuotaUnavailableError(f"This study has too few items for you at present. {_NOT_STARTED_MESSAGE}")


def create_preview(annotator: AnnotatorContext, study: StudyPolicy) -> None:
    """Create a submission whose items are copies that are stored like attention checks, so they get no vote."""
    tasks = Task.objects.filter(project_id=annotator.project_id).exclude(pk__in=annotator.policy.retired)
    sample = tasks.order_by("?").values_list("data", flat=True)[: study.settings.items]
    pages = [AttentionCheck(data=data, expected="") for data in sample]
    if not pages:
        raise HttpError("There are no items to preview yet. Run `hjd-al round`, and open this link again.", 404)
    for check in reversed(_schedule_checks(study)):
        pages.insert(check.after, check)
    checks = [ScheduledCheck(data=page.data, expected=page.expected, after=0) for page in pages]
    _create_submission(annotator, study, checks, preview=True, guest=False, items=0, external_id="preview", about={})


def reserve_quota(annotator: AnnotatorContext, submission: Submission) -> None:
    """Renew the submission's slot, lease its remaining items, and record whether it is finished.

    An active participant whose items were withdrawn finishes early if no others remain, since that is not their fault.
    """
    if submission.finished:
        return
    if is_released(annotator, submission):
        raise QuotaUnavailableError(ENDED_MESSAGE, is_transient=False)
    remaining_count = annotator.count_remaining_answers() or 0
    if holds_slot(annotator, submission) or is_nearly_complete(len(annotator.answer_rows), submission.items):
        lease_count = annotator.acquire_leases(remaining_count)
    else:
        lease_count = _resume_submission(annotator, submission, remaining_count)
    submission.seen_at = timezone.now()
    submission.displaced = False
    submission.finished = not lease_count and all(check.annotation for check in submission.checks)
    submission.save(update_fields=["seen_at", "displaced", "finished"])


def holds_slot(annotator: AnnotatorContext, submission: Submission) -> bool:
    return annotator.policy.slot_policy.holds_slot(submission.state)


def is_released(annotator: AnnotatorContext, submission: Submission) -> bool:
    return annotator.policy.slot_policy.is_released(submission.state)


def withdraw_submission(submission: Submission) -> None:
    """Record the withdrawal, and free the slot and the items. hjd-al excludes the votes at its next pull."""
    submission.withdrawn = True
    submission.save(update_fields=["withdrawn"])
    if not Submission.objects.filter(user_id=submission.user_id, pk__gt=submission.pk).exists():
        Place.objects.filter(user_id=submission.user_id).update(held_until=None, draft=None)


def find_due_check(annotator: AnnotatorContext, submission: Submission) -> int | None:
    """Return the index of the attention check that is due, or None."""
    answered_count = len(annotator.answer_rows) if annotator.live_leases else submission.items
    return next(
        (n for n, check in enumerate(submission.checks) if not check.annotation and check.after <= answered_count),
        None,
    )


def describe_progress(annotator: AnnotatorContext, submission: Submission, *, is_answered: bool) -> str:
    """Return the text above an item. Its counts include attention checks."""
    checks = submission.checks
    completed_count = len(annotator.answer_rows) + sum(bool(check.annotation) for check in checks)
    total_count = submission.items + len(checks)
    text = f"{completed_count} of {total_count} done" if is_answered else f"Item {completed_count + 1} of {total_count}"
    return f"{'Preview: ' * submission.preview}{text}{'' if can_skip(annotator, submission) else ', no skips left'}"


def can_skip(annotator: AnnotatorContext, submission: Submission) -> bool:
    """A skipped attention check has failed, and does not count as a skip."""
    previewed_answers = [check.annotation for check in submission.checks if check.annotation and not check.expected]
    skip_count = sum(row.is_skip for row in annotator.answer_rows) + sum(a["was_cancelled"] for a in previewed_answers)
    return submission.max_skips is None or bool(skip_count < submission.max_skips)


def _resume_submission(annotator: AnnotatorContext, submission: Submission, remaining_count: int) -> int:
    """Give a submission that lost its slot another one and its full remaining quota, or change nothing and raise."""
    require_exclusive_lock()
    states = _read_submission_states(annotator.project_id)
    if annotator.policy.slot_policy.is_closed(states):
        raise QuotaUnavailableError(ENDED_MESSAGE, is_transient=False)
    with transaction.atomic():
        if not _take_slot(annotator, states, submission.state):
            raise QuotaUnavailableError(_INTERRUPTED_MESSAGE)
        if annotator.acquire_leases(remaining_count) < remaining_count:
            raise QuotaUnavailableError(_INTERRUPTED_MESSAGE)
    return remaining_count


def _take_slot(
    annotator: AnnotatorContext, states: list[SubmissionState], applicant: SubmissionState | None = None
) -> bool:
    """Return whether a study slot is free, after displacing idle submissions if necessary."""
    if displaced_ids := annotator.policy.slot_policy.find_slot(states, applicant):
        displaced = Submission.objects.filter(pk__in=displaced_ids)
        displaced.update(displaced=True)
        Place.objects.filter(user_id__in=displaced.values("user_id")).update(held_until=None)
    return displaced_ids is not None


def _read_submission_states(project_id: int) -> list[SubmissionState]:
    now = timezone.now()
    rows = Submission.objects.filter(project_id=project_id, preview=False)
    return [
        SubmissionState(pk, (now - seen_at).total_seconds(), *flags)
        for pk, seen_at, *flags in rows.values_list("pk", "seen_at", "finished", "withdrawn", "displaced")
    ]


def _create_submission(
    annotator: AnnotatorContext, study: StudyPolicy, checks: list[ScheduledCheck], **columns: object
) -> None:
    now = timezone.now()
    annotator.submission = Submission.objects.create(
        project_id=annotator.project_id,
        user_id=annotator.user.pk,
        checks_json=[check.model_dump() for check in checks],
        max_skips=study.settings.max_skips,
        code=study.settings.code,
        redirect=study.settings.redirect,
        started_at=now,
        seen_at=now,
        **columns,
    )


def _schedule_checks(study: StudyPolicy) -> list[ScheduledCheck]:
    """Schedule one check at random in each equal interval of the items, and none before the first item."""
    interval = (study.settings.items - 1) / max(1, len(study.checks))
    return [
        ScheduledCheck(**check.model_dump(), after=1 + int(interval * (index + random.random())))  # noqa: S311
        for index, check in enumerate(random.sample(study.checks, len(study.checks)))
    ]
