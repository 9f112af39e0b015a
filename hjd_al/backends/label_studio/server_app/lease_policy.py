"""Decide which tasks a user may lease and answer. It imports no Django, so it can be tested without a server.

A task has `overlap` slots, and each vote or live lease takes one. A guest instead takes an extra slot on a full
task, out of `Policy.guest_votes`.
"""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import NamedTuple

from hjd_al.backends.label_studio.server_app.policy import Policy

MAX_CANDIDATES = 2000  # the oldest available tasks to choose among, so that a huge round does not slow each request


class TaskState(NamedTuple):
    """A task that the user has not answered, at the time of their request."""

    task_id: int
    overlap: int
    is_labeled: bool  # closed to everyone but guests
    vote_count: int  # includes guests' votes, and no skips
    other_lease_count: int  # live leases of other users
    has_own_lease: bool
    guest_vote_count: int = 0  # read only for guests

    @property
    def free_slot_count(self) -> int:
        return self.overlap - self.vote_count - self.other_lease_count


@dataclass(frozen=True)
class LeasePolicy:
    """The lease decisions for one user.

    `remaining_answers` is None for a user without a limit. `remaining_guest_votes` is `policy.guest_votes` minus other
    guests' leases and all guests' votes, and None for a user who is not a guest.
    """

    policy: Policy
    remaining_answers: int | None = None
    remaining_guest_votes: int | None = None

    @property
    def is_guest(self) -> bool:
        return self.remaining_guest_votes is not None

    def can_answer(self, task: TaskState) -> bool:
        """Return whether the user has quota left, and a slot of `task` is theirs or still free."""
        return self._limit_to_quota(1) == 1 and self._is_available(task)

    def select_tasks(
        self, count: int, leased: Iterable[TaskState], candidates: Iterable[TaskState], rng: Random
    ) -> list[int]:
        """Return the ids of at most `count` tasks to lease.

        `leased` has the user's live and expired leases, which are renewed first and in that order. `candidates`
        is ordered by id, and is read only as far as needed.
        """
        count = self._limit_to_quota(count)
        renewed = [task.task_id for task in leased if self._is_available(task)][:count]
        if len(renewed) == count:
            return renewed
        available = (task for task in candidates if task.task_id not in renewed and self._is_available(task))
        shuffled = list(islice(available, None if self.is_guest else MAX_CANDIDATES))
        rng.shuffle(shuffled)  # breaks ties at random, so that each user shares tasks with many others
        added = [task.task_id for task in sorted(shuffled, key=self._get_priority)[: count - len(renewed)]]
        rng.shuffle(added)
        return renewed + added

    def _limit_to_quota(self, count: int) -> int:
        return min(limit for limit in (count, self.remaining_answers, self.remaining_guest_votes) if limit is not None)

    def _is_available(self, task: TaskState) -> bool:
        last_sized_task = self.policy.last_sized_task
        if task.task_id in self.policy.retired or (last_sized_task is not None and task.task_id > last_sized_task):
            return False
        is_full = task.vote_count >= task.overlap
        if self.is_guest:
            return is_full or task.has_own_lease
        # If the overlap was lowered below the number of leases, those who answer first get the slots.
        return not task.is_labeled and not is_full and (task.free_slot_count > 0 or task.has_own_lease)

    def _get_priority(self, task: TaskState) -> tuple[int, ...]:
        """Return a sort key: the oldest round first, or for a guest the fewest guest votes."""
        if self.is_guest:
            return (task.guest_vote_count + task.other_lease_count,)
        round_index = bisect(self.policy.round_starts, task.task_id)
        # Users with a limit take the emptiest tasks, or the last slots would pile up on too few tasks to fill a quota.
        return round_index, 0 if self.remaining_answers is None else -task.free_slot_count
