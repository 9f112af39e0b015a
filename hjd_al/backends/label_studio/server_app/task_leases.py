"""Read and write the leases (`Place` rows) that `LeasePolicy` selects. Writes need a write lock."""

from collections.abc import Collection, Generator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from random import Random
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone
from tasks.models import Annotation
from users.models import User

from hjd_al.backends.label_studio.server_app.lease_policy import LeasePolicy, TaskState
from hjd_al.backends.label_studio.server_app.models import Place, Submission, parse_policy
from hjd_al.backends.label_studio.server_app.policy import Policy
from hjd_al.backends.label_studio.server_app.sql import execute_statement, fetch_rows, format_ids, iter_rows
from hjd_al.backends.label_studio.server_app.write_lock import require_exclusive_lock

_RNG = Random()  # noqa: S311

# `Annotation.last_action` of a skip that its author has cancelled. Label Studio Community does not use that column.
CANCELED_SKIP_ACTION = "rejected"

_TASK_STATES_QUERY = """
    SELECT id, overlap, is_labeled,
        (SELECT count(*) FROM task_completion WHERE task_id = task.id AND NOT was_cancelled),
        (SELECT count(*) FROM hjd_al_gate_place WHERE task_id = task.id AND held_until > %s AND user_id != %s),
        {guest_vote_count}
    FROM task WHERE project_id = %s AND {condition} ORDER BY id"""
_GUEST_VOTE_COUNT_QUERY = """
    (SELECT count(*) FROM task_completion
     WHERE task_id = task.id AND NOT was_cancelled AND completed_by_id + 0 IN ({guest_ids}))"""

type QuerySet = Any  # Django has no type information


class AnnotationRow(NamedTuple):
    annotation_id: int
    task_id: int
    is_skip: bool
    last_action: str | None


class LeaseRow(NamedTuple):
    lease_id: int
    task_id: int
    is_live: bool


def get_policy(project_id: int) -> Policy:
    rows = fetch_rows("SELECT rules_json FROM hjd_al_gate_campaign WHERE project_id = %s", project_id)
    return parse_policy(rows[0][0]) if rows else Policy()


def get_latest_submission(user_id: int) -> Submission | None:
    query = "SELECT * FROM hjd_al_gate_participant WHERE user_id = %s ORDER BY id DESC LIMIT 1"
    return next(iter(Submission.objects.raw(query, [user_id])), None)


@dataclass
class AnnotatorContext:
    """One user in one Label Studio project, for one transaction. After changing its rows, call `discard_rows`."""

    user: Any
    project_id: int

    @cached_property
    def policy(self) -> Policy:
        return get_policy(self.project_id)

    @cached_property
    def submission(self) -> Submission | None:
        """The user's latest submission, if they are a participant of the paid study."""
        return get_latest_submission(self.user.pk)

    @property
    def is_guest(self) -> bool:
        return bool(self.submission.guest) if self.submission else self.user.email in self.policy.guests

    @property
    def annotations(self) -> QuerySet:
        return Annotation.objects.filter(project_id=self.project_id, completed_by=self.user)

    @property
    def leases(self) -> QuerySet:
        return Place.objects.filter(project_id=self.project_id, user_id=self.user.pk)

    @cached_property
    def annotation_rows(self) -> list[AnnotationRow]:
        query = """SELECT id, task_id, was_cancelled, last_action FROM task_completion
                   WHERE completed_by_id = %s AND project_id + 0 = %s ORDER BY id"""  # + 0 selects the user's index
        return [AnnotationRow(*row) for row in fetch_rows(query, self.user.pk, self.project_id)]

    @property
    def answer_rows(self) -> list[AnnotationRow]:
        """The user's votes and skips, without the skips that they have cancelled and their earlier submissions."""
        previous_id = self._previous_annotation_id
        return [
            r for r in self.annotation_rows if r.annotation_id > previous_id and r.last_action != CANCELED_SKIP_ACTION
        ]

    @cached_property
    def lease_rows(self) -> list[LeaseRow]:
        """The user's live and expired leases, in the order in which their tasks are shown."""
        query = """SELECT id, task_id, held_until > %s FROM hjd_al_gate_place
                   WHERE user_id = %s AND project_id = %s AND held_until IS NOT NULL ORDER BY shown DESC, id"""
        return [LeaseRow(*row) for row in fetch_rows(query, timezone.now(), self.user.pk, self.project_id)]

    @property
    def live_leases(self) -> list[LeaseRow]:
        return [lease for lease in self.lease_rows if lease.is_live]

    def discard_rows(self) -> None:
        for name in ("annotation_rows", "lease_rows"):
            vars(self).pop(name, None)

    def count_remaining_answers(self) -> int | None:
        """Return how many more tasks the user may answer, or None for no limit. Only participants' skips count."""
        if self.submission:
            return max(0, int(self.submission.items) - len(self.answer_rows))
        link = self.policy.links.get(self.user.email)
        limit = (link and link.votes) or self.policy.annotators.max_votes
        return None if limit is None else max(0, limit - sum(not row.is_skip for row in self.answer_rows))

    def acquire_leases(self, count: int, *, renew_only: bool = False) -> int:
        """Renew the user's leases and add others, up to `count`. Return how many they have."""
        previous_ids = [lease.task_id for lease in self.lease_rows]
        leased = sorted(self._read_own_tasks(previous_ids), key=lambda task: previous_ids.index(task.task_id))
        candidates = self._read_candidates()
        task_ids = self._build_lease_policy().select_tasks(count, leased, [] if renew_only else candidates, _RNG)
        candidates.close()  # releases the cursor before the writes
        expires_at = timezone.now() + timedelta(minutes=self.policy.annotators.idle_minutes)
        self.set_lease_expiry(set(previous_ids) - set(task_ids), None)
        if self.set_lease_expiry(task_ids, expires_at) < len(task_ids):
            existing_ids = set(self.leases.filter(task_id__in=task_ids).values_list("task_id", flat=True))
            Place.objects.bulk_create(
                Place(project_id=self.project_id, task_id=task_id, user_id=self.user.pk, held_until=expires_at)
                for task_id in task_ids
                if task_id not in existing_ids
            )
        return len(task_ids)

    def set_lease_expiry(self, task_ids: Collection[int], expires_at: datetime | None) -> int:
        """Renew the user's leases on `task_ids`, or release them if `expires_at` is None. Return how many exist."""
        if not task_ids:
            return 0
        vars(self).pop("lease_rows", None)
        statement = f"""UPDATE hjd_al_gate_place SET held_until = %s {"" if expires_at else ", draft = NULL"}
                        WHERE user_id = %s AND task_id IN ({format_ids(task_ids)})"""
        return execute_statement(statement, expires_at, self.user.pk)

    def can_answer(self, task_id: int) -> bool:
        tasks = self._read_own_tasks([task_id])
        return bool(tasks) and self._build_lease_policy().can_answer(tasks[0])

    @property
    def _previous_annotation_id(self) -> int:
        return int(self.submission.previous_annotation_id) if self.submission else 0

    def _build_lease_policy(self) -> LeasePolicy:
        return LeasePolicy(
            self.policy, self.count_remaining_answers(), self._count_remaining_guest_votes() if self.is_guest else None
        )

    def _read_own_tasks(self, task_ids: Collection[int]) -> list[TaskState]:
        tasks = list(self._read_tasks(f"id IN ({format_ids(task_ids)})")) if task_ids else []
        if not all(task.has_own_lease for task in tasks):
            require_exclusive_lock()
        return tasks

    def _read_candidates(self) -> Generator[TaskState]:
        require_exclusive_lock()
        yield from self._read_tasks("TRUE" if self.is_guest else "NOT is_labeled")

    def _read_tasks(self, condition: str) -> Generator[TaskState]:
        """Yield the tasks that match the SQL `condition` and that the user has not answered, lazily and by id."""
        leased_ids = {lease.task_id for lease in self.live_leases}
        previous_id = self._previous_annotation_id
        answered_ids = {
            row.task_id
            for row in self.annotation_rows
            if row.last_action != CANCELED_SKIP_ACTION or row.annotation_id <= previous_id
        }
        guest_vote_count = _GUEST_VOTE_COUNT_QUERY.format(guest_ids=format_ids(self._guest_ids)) if self.is_guest else 0
        query = _TASK_STATES_QUERY.format(guest_vote_count=guest_vote_count, condition=condition)
        for task_id, *state, guest_votes in iter_rows(query, timezone.now(), self.user.pk, self.project_id):
            if task_id not in answered_ids:
                overlap, is_labeled, vote_count, lease_count = state
                yield TaskState(
                    task_id, overlap, is_labeled, vote_count, lease_count, task_id in leased_ids, guest_votes
                )

    @cached_property
    def _guest_ids(self) -> list[int]:
        participants = Submission.objects.filter(project_id=self.project_id, guest=True).values("user_id")
        guests = User.objects.filter(Q(email__in=self.policy.guests) | Q(pk__in=participants))
        return list(guests.values_list("pk", flat=True))

    def _count_remaining_guest_votes(self) -> int:
        require_exclusive_lock()  # all guests draw on one total
        guest_ids = self._guest_ids
        votes = Annotation.objects.filter(project_id=self.project_id, completed_by__in=guest_ids, was_cancelled=False)
        leases = Place.objects.filter(project_id=self.project_id, held_until__gt=timezone.now(), user_id__in=guest_ids)
        return max(0, int(self.policy.guest_votes - votes.count() - leases.exclude(user_id=self.user.pk).count()))
