"""Set each task's overlap to match its missing votes.

Overlap counts slots, not votes: every annotation except a skip uses one, even a duplicate or invalid one.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hjd_al.backends.base import RemoteTask
from hjd_al.storage.campaign import VoteRequest


@dataclass(frozen=True, kw_only=True)
class StudioTask(RemoteTask):
    overlap: int
    is_closed: bool

    @property
    def used_slot_count(self) -> int:
        return sum(response.kind != "skip" for response in self.responses)

    @property
    def free_slot_count(self) -> int:
        return 0 if self.is_closed else max(0, self.overlap - self.used_slot_count)


def update_overlaps(
    tasks: Sequence[StudioTask],
    requests: Sequence[VoteRequest],
    spare_votes: int | None,
    set_overlap: Callable[[int, int, bool], None],
    *,
    min_overlap: int = 1,
) -> set[int]:
    """Give each task one free slot per missing vote, and return the keys of the items that were reopened.

    `set_overlap` takes a task's id, its overlap, and whether it is closed. With a `min_overlap` of 0, a closed task
    without answers counts as full, so that guests can answer it.
    """
    missing_votes = Counter({request.task_id: request.missing_votes for request in requests})
    missing_votes.update(_find_stale_locked_tasks(tasks, requests)[:spare_votes])
    reopened_items = set()
    for task in tasks:
        if (required_slots := missing_votes[task.task_id]) != task.free_slot_count:
            set_overlap(task.task_id, max(min_overlap, task.used_slot_count + required_slots), not required_slots)
            if task.used_slot_count and task.free_slot_count < required_slots:
                reopened_items.add(task.item)
    return reopened_items


def _find_stale_locked_tasks(tasks: Sequence[StudioTask], requests: Sequence[VoteRequest]) -> list[int]:
    """Return the ids of the overdue tasks that appear to be locked by an abandoned browser tab.

    An open tab locks a slot for up to a day. An extra slot bypasses the lock, and may cost a surplus vote. Tasks are
    served oldest first, so a task must be locked if an annotator reached a later round without answering it.
    """
    annotators_by_task = {task.task_id: {response.annotator for response in task.responses} for task in tasks}
    # `requests` has the oldest round first, so each annotator's latest round overwrites the others.
    latest_rounds = {annotator: r.round for r in requests for annotator in annotators_by_task.get(r.task_id or 0, ())}
    return [
        request.task_id
        for request in requests
        if request.task_id in annotators_by_task
        and request.is_overdue
        and any(
            latest_round > request.last_round and annotator not in annotators_by_task[request.task_id]
            for annotator, latest_round in latest_rounds.items()
        )
    ]
