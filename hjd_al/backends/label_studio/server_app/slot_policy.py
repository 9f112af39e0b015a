"""Decide who holds a slot of a paid study. It imports no Django, so it can be tested without a server.

A study has `crowd.places` slots. They follow the platform's count, in which a returned submission frees its slot.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

NEARLY_COMPLETE_FRACTION = Fraction(4, 5)
MIN_SECONDS_BEFORE_DISPLACEMENT = 60  # an open page that is in use sends a request every 20 seconds


class SubmissionState(NamedTuple):
    submission_id: int
    idle_seconds: float  # since the participant's last request
    finished: bool = False
    withdrawn: bool = False  # on the withdrawal page
    displaced: bool = False  # another submission took the slot


@dataclass(frozen=True)
class SlotPolicy:
    """`released_ids` are the submissions that hjd-al knows to be returned, rejected, excluded or erased."""

    capacity: int
    idle_timeout_seconds: float
    released_ids: frozenset[int] = frozenset()

    def is_released(self, submission: SubmissionState) -> bool:
        """Return whether `submission` can neither hold a slot nor be continued."""
        return submission.withdrawn or submission.submission_id in self.released_ids

    def holds_slot(self, submission: SubmissionState) -> bool:
        is_active = not submission.displaced and submission.idle_seconds < self.idle_timeout_seconds
        return (submission.finished or is_active) and not self.is_released(submission)

    def is_closed(self, submissions: Iterable[SubmissionState]) -> bool:
        """Return whether waiting cannot free a slot, because finished submissions hold them all."""
        return sum(submission.finished and self.holds_slot(submission) for submission in submissions) >= self.capacity

    def find_slot(
        self, submissions: Iterable[SubmissionState], applicant: SubmissionState | None = None
    ) -> list[int] | None:
        """Return the ids of the submissions to displace so that a slot is free, or None if there is no slot.

        A platform sends a new participant to a full study only after someone has returned it, which it does not report.
        That is most likely whoever has been idle the longest. If not, the displaced `applicant` can in turn displace
        another, unless they have been idle past the timeout. `applicant` is None for a new participant.
        """
        holders = [submission for submission in submissions if self.holds_slot(submission)]
        if (excess_count := len(holders) + 1 - self.capacity) <= 0:
            return []
        if applicant and applicant.idle_seconds >= self.idle_timeout_seconds:
            return None
        candidates = sorted(
            (s for s in holders if not s.finished and s.idle_seconds >= MIN_SECONDS_BEFORE_DISPLACEMENT),
            key=lambda submission: -submission.idle_seconds,
        )
        return [s.submission_id for s in candidates[:excess_count]] if len(candidates) >= excess_count else None


def is_nearly_complete(answer_count: int, item_count: int) -> bool:
    """Return whether a participant may finish without a slot, and with whatever items remain."""
    return answer_count >= NEARLY_COMPLETE_FRACTION * item_count
