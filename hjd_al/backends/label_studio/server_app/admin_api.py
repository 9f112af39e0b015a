"""Administrative endpoints that hjd-al calls with the owner's token.

The lists of tasks and users have the same values as Label Studio's, whose serializers would make each poll delay the
annotators' requests.
"""

from collections import defaultdict

from django.http import JsonResponse
from rest_framework.utils.encoders import JSONEncoder
from tasks.models import Annotation, Task
from users.models import User

from hjd_al.backends.label_studio.server_app.authorization import ERASED_PREFIX
from hjd_al.backends.label_studio.server_app.models import Campaign, Place, Submission
from hjd_al.backends.label_studio.server_app.policy import ParticipantRecord, Policy
from hjd_al.backends.label_studio.server_app.responses import DjangoRequest, DjangoResponse
from hjd_al.backends.label_studio.server_app.task_leases import get_policy
from hjd_al.backends.label_studio.server_app.write_lock import lock_exclusively
from hjd_al.util.hashing import compute_digest

_ANNOTATION_COLUMNS = (
    "id",
    "result",
    "completed_by",
    "updated_by",
    "was_cancelled",
    "created_at",
    "updated_at",
    "lead_time",
)


def update_policy(request: DjangoRequest, project_id: int) -> DjangoResponse:
    policy = Policy.model_validate_json(request.body)
    with lock_exclusively():
        sized_task_ids = {policy.last_sized_task, get_policy(project_id).last_sized_task}
        policy.last_sized_task = max((task_id for task_id in sized_task_ids if task_id is not None), default=None)
        Campaign(project_id=project_id, rules_json=policy.model_dump_json()).save()
        blocked_user_ids = User.objects.filter(email__in=policy.barred).values("pk")
        Place.objects.filter(user_id__in=blocked_user_ids).update(held_until=None)
        released = Submission.objects.filter(
            pk__in=policy.slot_policy.released_ids, project_id=project_id, finished=False, displaced=False
        )
        Place.objects.filter(user_id__in=released.values("user_id")).update(held_until=None)
        for user_id, name in User.objects.filter(is_superuser=False).values_list("pk", "email"):
            if compute_digest(name) in policy.erased:
                _erase_user(user_id)
    return JsonResponse({})


def list_tasks(request: DjangoRequest, project_id: int) -> DjangoResponse:
    """Return the tasks with their annotations, or only those that changed after the query's `changed_since`."""
    tasks = Task.objects.filter(project_id=project_id)
    if timestamp := request.GET.get("changed_since"):
        tasks = tasks.filter(updated_at__gt=timestamp)
    rows = list(tasks.order_by("pk").values("id", "meta", "overlap", "is_labeled"))
    annotations_by_task = defaultdict(list)
    for annotation in Annotation.objects.filter(task__in=tasks).order_by("pk").values("task", *_ANNOTATION_COLUMNS):
        annotations_by_task[annotation.pop("task")].append(annotation)
    body = [row | {"annotations": annotations_by_task[row["id"]]} for row in rows]
    return JsonResponse(body, JSONEncoder, safe=False)  # Django's encoder would cut timestamps to milliseconds


def count_tasks(request: DjangoRequest, project_id: int) -> DjangoResponse:
    return JsonResponse({"total": Task.objects.filter(project_id=project_id).count()})


def list_emails(request: DjangoRequest) -> DjangoResponse:
    """Return the addresses of the members who were not removed, by user id."""
    members = User.objects.filter(om_through__isnull=False, om_through__deleted_at=None)
    return JsonResponse(dict(members.values_list("pk", "email")))


def list_participants(request: DjangoRequest, project_id: int) -> DjangoResponse:
    """Return a record for each submission that is no preview, oldest first."""
    emails = dict(User.objects.values_list("pk", "email"))
    slot_policy = get_policy(project_id).slot_policy
    submissions = list(Submission.objects.filter(project_id=project_id, preview=False).order_by("pk"))
    skip_flags = _group_skip_flags(project_id, submissions)
    records = [
        ParticipantRecord(
            account=str(submission.user_id),
            name=emails[submission.user_id],
            id=submission.external_id,
            guest=submission.guest,
            minutes=(submission.seen_at - submission.started_at).total_seconds() / 60,
            finished=submission.finished,
            about=submission.about,
            checks=submission.checks,
            submission_id=submission.pk,
            study_id=submission.study_id,
            session_id=submission.session_id,
            votes=skip_flags[submission.pk].count(False),
            skips=skip_flags[submission.pk].count(True),
            active=not submission.finished and slot_policy.holds_slot(submission.state),
            withdrawn=submission.withdrawn,
        ).model_dump()
        for submission in submissions
        if submission.user_id in emails
    ]
    return JsonResponse(records, safe=False)


def _group_skip_flags(project_id: int, submissions: list[Submission]) -> defaultdict[int, list[bool]]:
    """Return whether each annotation is a skip, by submission id. `submissions` is ordered by id."""
    submissions_by_user = defaultdict(list)
    for submission in submissions:
        submissions_by_user[submission.user_id].append(submission)
    annotations = Annotation.objects.filter(project_id=project_id, completed_by__in=list(submissions_by_user))
    skip_flags = defaultdict(list)
    for annotation_id, user_id, is_skip in annotations.values_list("pk", "completed_by", "was_cancelled"):
        earlier = [s for s in submissions_by_user[user_id] if s.previous_annotation_id < annotation_id]
        skip_flags[earlier[-1].pk].append(is_skip)
    return skip_flags


def _erase_user(user_id: int) -> None:
    """Remove the user's personal data, but keep the account, by which hjd-al knows whose answers to delete."""
    User.objects.filter(pk=user_id).update(email=f"{ERASED_PREFIX}{user_id}", username="", first_name="", last_name="")
    Submission.objects.filter(user_id=user_id).update(external_id="", session_id="", about={}, checks_json=[])
    Place.objects.filter(user_id=user_id).delete()
