"""Match the rows of a platform's export, such as Prolific's demographic data, to a paid study's submissions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from hjd_al.storage.invitations import PLATFORM_STATUSES, Participant
from hjd_al.task import normalize_name

PARTICIPANT_COLUMN = "participant id"
SUBMISSION_COLUMN = "submission id"
STATUS_COLUMN = "status"
# In Prolific's export, these describe the submission and not the person. Some identify people.
SUBMISSION_COLUMNS = {
    *(PARTICIPANT_COLUMN, SUBMISSION_COLUMN, STATUS_COLUMN, "started at", "completed at", "reviewed at"),
    *("archived at", "time taken", "completion code", "custom study tncs accepted at"),
}
_CONSENT_REVOKED = "consent revoked"
_STATUSES_BY_SPELLING = {normalize_name(status): status for status in PLATFORM_STATUSES}


class SubmissionStatusReader:
    def __init__(self, participants: Iterable[Participant]) -> None:
        self._participants_by_key = defaultdict[int, list[Participant]](list)
        for participant in participants:
            self._participants_by_key[participant.annotator].append(participant)
        self._rows = defaultdict[Participant, list[tuple[str, bool]]](list)  # status, and whether it is a withdrawal

    def read_row(self, annotator_key: int, cells: Mapping[str, str]) -> bool:
        """Record a row whose `cells` are by normalized column name. Return whether it has a submission's status."""
        submissions = self._participants_by_key[annotator_key]
        status = _STATUSES_BY_SPELLING.get(normalize_name(cells.get(STATUS_COLUMN, "")), "")
        is_withdrawal = status == "RETURNED" or _CONSENT_REVOKED in map(normalize_name, cells.values())
        if session_id := cells.get(SUBMISSION_COLUMN, "").strip():
            submissions = [s for s in submissions if s.session_id == session_id] or [
                s for s in submissions if not s.session_id
            ]
        for submission in submissions if status or is_withdrawal else ():
            self._rows[submission].append((status, is_withdrawal))
        return bool(status and self._participants_by_key[annotator_key])

    def list_updated_participants(self) -> list[Participant]:
        """Return the submissions that have a row, with its status.

        Without submission ids, several rows can match one submission. A finished one is then the one that was not
        withdrawn, and an unfinished one the one that was.
        """
        participants = []
        for participant, rows in self._rows.items():
            status, is_withdrawal = sorted(rows, key=lambda row: row[1])[0 if participant.finished else -1]
            participants.append(
                replace(
                    participant, status=status or participant.status, withdrawn=participant.withdrawn or is_withdrawal
                )
            )
        return participants
