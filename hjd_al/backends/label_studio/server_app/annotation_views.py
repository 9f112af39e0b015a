"""Views that serve tasks and store annotations. Each accesses only the requesting user's data.

Annotations are written without Label Studio's signals, which are slow and maintain statistics that hjd-al does not use.
"""

import json
from contextlib import suppress
from typing import Any
from uuid import uuid4

from django.http import HttpResponse, JsonResponse
from django.utils import timezone
from pydantic import BaseModel, Field
from tasks.models import Annotation, Task

from hjd_al.backends.label_studio.server_app import submissions
from hjd_al.backends.label_studio.server_app.authorization import authorize_annotator
from hjd_al.backends.label_studio.server_app.responses import (
    DjangoRequest,
    DjangoResponse,
    HttpError,
    build_stream_path,
)
from hjd_al.backends.label_studio.server_app.sql import execute_statement, fetch_rows
from hjd_al.backends.label_studio.server_app.task_leases import (
    CANCELED_SKIP_ACTION,
    AnnotatorContext,
    get_latest_submission,
)
from hjd_al.backends.label_studio.server_app.write_lock import lock_task, lock_user
from hjd_al.util.hashing import compute_digest

PROGRESS_KEY = "hjd_al_progress"
_REDIRECT_HEADER = "X-Hjd-Go-To"
_FIRST_CHECK_ID = 2**30  # attention checks need ids, but are not tasks, so pulls and exports omit them
_MAX_ANSWER_BYTES = 100_000
_FORBIDDEN_MESSAGE = "Annotators can only open their own items and answers."
_BETWEEN_ROUNDS_MESSAGE = "You are done for now. More will come with the next round, and this page goes on by itself."
_LAST_ROUND_MESSAGE = "There are no more items for you, and no further round is planned. Thank you!"
_LEASE_LOST_MESSAGE = (
    "This item no longer has a place for you, because it was left open for a while or is no longer needed."
)


class _AnnotationPayload(BaseModel):
    """The only request fields that are stored. In particular, the author is never read from the request."""

    result: list[dict[str, Any]] = []
    lead_time: float | None = Field(None, allow_inf_nan=False)
    was_cancelled: bool = False


@lock_user
def serve_next_task(request: DjangoRequest) -> DjangoResponse:
    if request.GET.get("id") != "next_task":
        raise HttpError(_FORBIDDEN_MESSAGE)
    annotator = authorize_annotator(request, request.GET.get("project"))
    try:
        task_id = _assign_next_task(annotator)
    except submissions.QuotaUnavailableError:
        task_id = None
    if task_id is not None:
        return JsonResponse(
            _serialize_task(annotator, task_id), headers=build_config_version_header(annotator.project_id)
        )
    body = {"detail": "There is no item for you."}
    if annotator.submission:  # the labeling page shows their code, or why they must wait
        return JsonResponse(body, status=404, headers={_REDIRECT_HEADER: build_stream_path(annotator.project_id)})
    if annotator.count_remaining_answers() == 0:
        body["message"] = "You have given all the answers that were asked of you. Thank you!"
    elif annotator.policy.more_rounds is not None and not annotator.is_guest:  # guests get tasks as others fill them
        body["message"] = _BETWEEN_ROUNDS_MESSAGE if annotator.policy.more_rounds else _LAST_ROUND_MESSAGE
    return JsonResponse(body, status=404)


def build_config_version_header(project_id: int) -> dict[str, str]:
    """Return the header by which an open tab detects a changed labeling config, such as a new label."""
    [(label_config,)] = fetch_rows("SELECT label_config FROM project WHERE id = %s", project_id)
    return {"X-Hjd-Page": compute_digest(label_config)}


def serve_task(request: DjangoRequest, task_id: int) -> DjangoResponse:
    return JsonResponse(_serialize_task(_authorize_task(request, task_id), task_id))


def list_annotation_history(request: DjangoRequest, project_id: int) -> DjangoResponse:
    annotator = authorize_annotator(request, project_id)
    rows = [row for row in annotator.answer_rows if row.task_id not in annotator.policy.superseded][-100:]
    return JsonResponse([{"taskId": row.task_id, "annotationId": row.annotation_id} for row in rows], safe=False)


@lock_user
def create_annotation(request: DjangoRequest, task_id: int) -> DjangoResponse:
    payload = _parse_payload(request)
    annotator = _authorize_task(request, task_id)
    if _get_user_annotation(annotator, task_id):
        raise HttpError("You have answered this item already.", 409)
    _check_skip_limit(annotator, payload)
    submission = annotator.submission
    if submission and not submissions.holds_slot(annotator, submission):
        try:
            submissions.reserve_quota(annotator, submission)
        except submissions.QuotaUnavailableError:
            raise HttpError(_LEASE_LOST_MESSAGE) from None
    if task_id >= _FIRST_CHECK_ID:
        _store_check_answer(annotator, task_id, payload)
    else:
        lock_task(task_id)
        if not annotator.can_answer(task_id):
            raise HttpError(_LEASE_LOST_MESSAGE)
        _store_annotation(annotator, task_id, payload)
        annotator.set_lease_expiry([task_id], None)
    if submission:
        submissions.reserve_quota(annotator, submission)
    return JsonResponse(_get_user_annotation(annotator, task_id), status=201)


@lock_user
def update_annotation(request: DjangoRequest, annotation_id: int) -> DjangoResponse:
    """Handle Update and Skip on an earlier answer. Skip sets `was_cancelled`, and withdraws the vote."""
    payload = _parse_payload(request)
    annotator, task_id, annotation = _authorize_annotation(request, annotation_id)
    if annotator.submission and annotator.submission.has_outcome:
        raise HttpError("You have finished the study, so your answers can no longer be changed.")
    if annotation["was_cancelled"]:  # a skip holds no lease, so only `cancel_skip` can lead back to a vote
        return JsonResponse(annotation)
    _check_skip_limit(annotator, payload)
    if task_id >= _FIRST_CHECK_ID:
        _store_check_answer(annotator, task_id, payload)
    else:
        lock_task(task_id)
        if payload.was_cancelled and not annotator.is_guest:  # guests' votes use no overlap
            _reopen_task_if_at_overlap(task_id)
        _store_annotation(annotator, task_id, payload, annotation_id)
    annotator.leases.filter(task_id=task_id).update(draft=None)
    return JsonResponse(_get_user_annotation(annotator, task_id))


@lock_user
def cancel_skip(request: DjangoRequest, annotation_id: int) -> DjangoResponse:
    """Let the user answer a task that they skipped. The annotation stays a skip until their answer replaces it.

    It is not deleted, because it may withdraw a vote that was pulled, and a pulled vote survives a deletion.
    """
    annotator, task_id, annotation = _authorize_annotation(request, annotation_id)
    if not annotation["was_cancelled"] or (annotator.submission and annotator.submission.has_outcome):
        raise HttpError("This answer cannot be deleted.")
    if task_id >= _FIRST_CHECK_ID:
        _store_check_answer(annotator, task_id, None)
        return HttpResponse(status=204)
    annotator.annotations.filter(pk=annotation_id).update(last_action=CANCELED_SKIP_ACTION)
    annotator.discard_rows()
    if not annotator.can_answer(task_id):
        raise HttpError(_LEASE_LOST_MESSAGE)
    # An expired lease that was shown is the first that `acquire_leases` renews.
    annotator.leases.update_or_create(
        project_id=annotator.project_id,
        user_id=annotator.user.pk,
        task_id=task_id,
        defaults={"held_until": timezone.now(), "shown": True},
    )
    annotator.discard_rows()
    _assign_next_task(annotator)
    return HttpResponse(status=204)


@lock_user
def save_draft(request: DjangoRequest, task_id: int) -> DjangoResponse:
    """Store the user's draft. A user has one draft per task, so the draft's id is `task_id`."""
    payload = _parse_payload(request)
    annotator = _authorize_task(request, task_id)
    draft = {
        "id": task_id,
        "task": task_id,
        "annotation": None,
        "user": annotator.user.email,
        "created_username": annotator.user.email,
        "created_at": timezone.now().isoformat(),
        **payload.model_dump(include={"result", "lead_time"}),
    }
    annotator.leases.filter(task_id=task_id).update(draft=draft)
    _renew_leases(annotator)
    return JsonResponse(draft, status=200 if request.method == "PATCH" else 201)


@lock_user
def discard_draft(request: DjangoRequest, task_id: int, annotation_id: int) -> DjangoResponse:
    """Accept a draft of an earlier answer without storing it: the page would show it in place of the vote."""
    _renew_leases(_authorize_task(request, task_id))
    return JsonResponse({}, status=201)


@lock_user
def delete_draft(request: DjangoRequest, task_id: int) -> DjangoResponse:
    _authorize_task(request, task_id).leases.filter(task_id=task_id).update(draft=None)
    return HttpResponse(status=204)


@lock_user
def record_activity(request: DjangoRequest, project_id: int) -> DjangoResponse:
    """Handle the request that an open page sends while its user reads or types."""
    _renew_leases(authorize_annotator(request, project_id))
    return HttpResponse(status=204)


def _renew_leases(annotator: AnnotatorContext) -> None:
    if annotator.submission:
        with suppress(submissions.QuotaUnavailableError):  # their next answer reports it
            submissions.reserve_quota(annotator, annotator.submission)
    else:
        annotator.acquire_leases(1, renew_only=True)


def _assign_next_task(annotator: AnnotatorContext) -> int | None:
    """Lease a task and return its id. Until the user answers it, a reload or a second tab gets the same one."""
    if submission := annotator.submission:
        submissions.reserve_quota(annotator, submission)
        if (check_index := submissions.find_due_check(annotator, submission)) is not None:
            return _FIRST_CHECK_ID + check_index
    else:
        annotator.acquire_leases(1)
    if not annotator.live_leases:
        return None
    lease = annotator.live_leases[0]
    execute_statement("UPDATE hjd_al_gate_place SET shown = TRUE WHERE id = %s", lease.lease_id)
    return lease.task_id


def _check_skip_limit(annotator: AnnotatorContext, payload: _AnnotationPayload) -> None:
    if payload.was_cancelled and annotator.submission and not submissions.can_skip(annotator, annotator.submission):
        raise HttpError("You have no skips left, so please choose the answer that fits best.")


def _authorize_task(request: DjangoRequest, task_id: int) -> AnnotatorContext:
    """Return the user's context for `task_id`. Raise `HttpError` if the task was never shown to them."""
    if task_id >= _FIRST_CHECK_ID:
        submission = get_latest_submission(request.user.pk)
        check_index = task_id - _FIRST_CHECK_ID
        if submission and check_index < len(submission.checks):
            annotator = authorize_annotator(request, submission.project_id)
            is_due = submissions.find_due_check(annotator, submission) == check_index
            if is_due or submission.checks[check_index].annotation:
                return annotator
    else:
        query = """SELECT project_id,
                       EXISTS (SELECT 1 FROM hjd_al_gate_place WHERE task_id = task.id AND user_id = %s AND shown)
                   FROM task WHERE id = %s"""
        [(project_id, was_shown)] = fetch_rows(query, request.user.pk, task_id) or [(None, False)]
        annotator = authorize_annotator(request, project_id)
        is_hidden = task_id in annotator.policy.superseded and _get_user_annotation(annotator, task_id)
        if not is_hidden and (was_shown or _get_user_annotation(annotator, task_id)):
            return annotator
    raise HttpError(_FORBIDDEN_MESSAGE)


def _authorize_annotation(request: DjangoRequest, annotation_id: int) -> tuple[AnnotatorContext, int, dict[str, Any]]:
    task_ids = Annotation.objects.filter(pk=annotation_id, completed_by=request.user).values_list("task_id", flat=True)
    if task_id := annotation_id if annotation_id >= _FIRST_CHECK_ID else task_ids.first():
        annotator = _authorize_task(request, task_id)
        if (annotation := _get_user_annotation(annotator, task_id)) and annotation["id"] == annotation_id:
            return annotator, task_id, annotation
    raise HttpError(_FORBIDDEN_MESSAGE)


def _get_user_annotation(annotator: AnnotatorContext, task_id: int) -> dict[str, Any] | None:
    annotation = None
    if annotator.submission and task_id >= _FIRST_CHECK_ID:
        annotation = annotator.submission.checks[task_id - _FIRST_CHECK_ID].annotation
    elif annotation_ids := [row.annotation_id for row in annotator.answer_rows if row.task_id == task_id]:
        annotation = Annotation.objects.values("id", "created_at", *_AnnotationPayload.model_fields).get(
            pk=annotation_ids[-1]
        )
    author = {"id": annotator.user.pk, "email": annotator.user.email, "first_name": "", "last_name": ""}
    return annotation and annotation | {
        "task": task_id,
        "completed_by": author,
        "created_username": annotator.user.email,
    }


def _serialize_task(annotator: AnnotatorContext, task_id: int) -> dict[str, Any]:
    """Return the task as JSON, without its counts and `meta`, which could reveal its split or others' answers."""
    annotation = _get_user_annotation(annotator, task_id)
    submission = annotator.submission
    if submission and task_id >= _FIRST_CHECK_ID:
        data = submission.checks[task_id - _FIRST_CHECK_ID].data
        draft = None
    else:
        query = """SELECT data, (SELECT draft FROM hjd_al_gate_place WHERE task_id = task.id AND user_id = %s)
                   FROM task WHERE id = %s"""
        data, draft = (text and json.loads(text) for text in fetch_rows(query, annotator.user.pk, task_id)[0])
    if submission:
        data |= {PROGRESS_KEY: submissions.describe_progress(annotator, submission, is_answered=bool(annotation))}
    return {
        "id": task_id,
        "project": annotator.project_id,
        "data": data,
        "annotations": [annotation] if annotation else [],
        "drafts": [draft] if draft and not annotation else [],  # the page prefers a draft to the answer that counts
        "predictions": [],
        "allow_postpone": False,  # the user's lease would bring the same task back
        "unique_lock_id": uuid4(),
    }


def _store_check_answer(annotator: AnnotatorContext, task_id: int, payload: _AnnotationPayload | None) -> None:
    assert annotator.submission is not None
    annotation = payload and payload.model_dump() | {"id": task_id, "created_at": timezone.now().isoformat()}
    annotator.submission.checks_json[task_id - _FIRST_CHECK_ID]["annotation"] = annotation
    annotator.submission.save()


def _store_annotation(
    annotator: AnnotatorContext, task_id: int, payload: _AnnotationPayload, annotation_id: int | None = None
) -> None:
    """Overwrite `annotation_id`, or else a cancelled skip of the task, or else insert an annotation."""
    columns = payload.model_dump() | {"result_count": len(payload.result), "updated_by": annotator.user}
    annotation_ids = (row.annotation_id for row in annotator.annotation_rows if row.task_id == task_id)
    if annotation_id := annotation_id or next(annotation_ids, None):
        Annotation.objects.filter(pk=annotation_id).update(**columns, last_action=None, updated_at=timezone.now())
    else:
        annotation = Annotation(
            task_id=task_id, project_id=annotator.project_id, completed_by=annotator.user, **columns
        )
        Annotation.objects.bulk_create([annotation])
    annotator.discard_rows()
    _update_task_status(task_id)


def _reopen_task_if_at_overlap(task_id: int) -> None:
    """Call before a vote is withdrawn. A task that hjd-al closed below its overlap stays closed."""
    vote_count = Annotation.objects.filter(task_id=task_id, was_cancelled=False).count()
    Task.objects.filter(pk=task_id, overlap=vote_count).update(is_labeled=False)


def _update_task_status(task_id: int) -> None:
    """Update the task's counts and `updated_at`, by which hjd-al finds new answers. A closed task stays closed."""
    skip_flags = [
        flag for (flag,) in fetch_rows("SELECT was_cancelled FROM task_completion WHERE task_id = %s", task_id)
    ]
    vote_count = skip_flags.count(False)
    statement = """UPDATE task SET updated_at = %s, total_annotations = %s, cancelled_annotations = %s,
                       is_labeled = is_labeled OR overlap <= %s WHERE id = %s"""
    execute_statement(statement, timezone.now(), vote_count, skip_flags.count(True), vote_count, task_id)


def _parse_payload(request: DjangoRequest) -> _AnnotationPayload:
    if len(request.body) > _MAX_ANSWER_BYTES:
        raise HttpError("This answer is too long. Shorten your reason.", 413)
    try:
        # Python's JSON parser accepts the lone surrogates that a browser can send; pydantic's does not.
        payload = _AnnotationPayload.model_validate(json.loads(request.body))
    except ValueError, RecursionError:
        raise HttpError("This is not an answer that the labelling page would send.", 400) from None
    if payload.was_cancelled:  # Skip sends whatever is selected, which the user did not submit
        payload.result = []
    return payload
