"""Personal links, and the participants of a paid study."""

import secrets
from dataclasses import asdict, astuple, dataclass, field

from sqlite_utils import Database

# Prolific's statuses. Only a submission that awaits review or was approved fills one of its places.
_ACCEPTED_STATUSES = ("AWAITING REVIEW", "APPROVED")
_ENDED_STATUSES = ("RETURNED", "REJECTED", "SCREENED OUT")
PLATFORM_STATUSES = (*_ACCEPTED_STATUSES, *_ENDED_STATUSES, "TIMED-OUT", "ACTIVE")

GUESTS_QUERY = """
    SELECT annotator FROM participants WHERE guest
    UNION SELECT annotators.key FROM annotators JOIN invites ON name = email WHERE guest"""
_GUEST_VOTES_QUERY = f"""
    SELECT count(*) FROM (
        SELECT DISTINCT item, annotator, annotation_pass FROM ledger
        WHERE kind = 'vote' AND server = ? AND annotator IN ({GUESTS_QUERY}))"""
_UNUSED_GUEST_VOTES_QUERY = """
    SELECT coalesce(sum(max(0, votes - (
        SELECT count(DISTINCT item || ' ' || annotation_pass) FROM ledger
        WHERE kind = 'vote' AND annotator = annotators.key))), 0)
    FROM invites LEFT JOIN annotators ON name = email WHERE guest AND NOT revoked AND NOT coalesce(excluded, 0)"""


@dataclass(frozen=True)
class Invite:
    name: str  # also the annotator's name, once they have answered
    max_votes: int | None = None
    guest: bool = False
    revoked: bool = False
    key: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)


@dataclass(frozen=True)
class Participant:
    """One submission to a paid study. A person who takes part in a pilot and in the main study has two."""

    annotator: int
    guest: bool
    finished: bool
    id: str  # on the platform that pays them
    minutes: float
    checks_passed: int
    checks_failed: int
    number: int = 0  # the index among the person's submissions
    study_id: str = ""
    session_id: str = ""  # the platform's id of the submission
    status: str = ""  # one of `PLATFORM_STATUSES`, once the platform's export is added
    server: str = ""
    submission_id: int | None = None  # on `server`
    votes: int | None = None  # None if it was last pulled before format 4
    skips: int | None = None
    active: bool = False  # unfinished and holding a slot, at the last pull
    withdrawn: bool = False
    caused_exclusion: bool = False  # the withdrawal has been acted on
    is_left_out: bool = field(default=False, compare=False)  # the person is excluded or erased; not stored here

    @property
    def has_answers(self) -> bool:
        return (self.votes, self.skips) != (0, 0)

    @property
    def is_released(self) -> bool:
        """Whether it has given up its study slot. The platform's status decides, if it is known.

        Someone who timed out there may still finish, but fills no slot.
        """
        if self.finished and self.status in (*_ACCEPTED_STATUSES, "TIMED-OUT"):
            return self.status == "TIMED-OUT"
        return bool(self.withdrawn or self.is_left_out or self.status in _ENDED_STATUSES)

    @property
    def fills_slot(self) -> bool:
        return bool(self.finished) and not self.is_released

    @property
    def is_working(self) -> bool:
        return bool(self.active) and not self.is_released

    @property
    def has_unknown_status(self) -> bool:
        """Whether its votes count although it is unfinished, and may have been returned on the platform."""
        is_counted = self.votes != 0 and not (self.is_left_out or self.withdrawn)
        return is_counted and not self.finished and self.status in ("", "ACTIVE")


class InviteRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def get_all(self) -> dict[str, Invite]:
        """Return the invites by name."""
        rows = self.db.execute("SELECT name, votes, guest, revoked, key FROM invites ORDER BY name")
        return {
            name: Invite(name, max_votes, bool(guest), bool(revoked), key)
            for name, max_votes, guest, revoked, key in rows
        }

    def save_invite(self, invite: Invite) -> None:
        with self.db.atomic():
            self.db.execute("INSERT OR REPLACE INTO invites VALUES (?, ?, ?, ?, ?)", astuple(invite))

    def list_participants(self) -> list[Participant]:
        """Return all submissions. Those of erased people have an empty id."""
        query = """SELECT participants.*, excluded OR erased AS is_left_out
                   FROM participants JOIN annotators ON key = annotator ORDER BY annotator, number"""
        return [Participant(**row) for row in self.db.query(query)]

    def save_participant(self, participant: Participant) -> None:
        row = asdict(participant)
        del row["is_left_out"]
        statement = f"INSERT OR REPLACE INTO participants ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        with self.db.atomic():
            self.db.execute(statement, list(row.values()))

    def deactivate_participants(self) -> None:
        """Record that nobody is at work, after the campaign has left the server that would report it."""
        with self.db.atomic():
            self.db.execute("UPDATE participants SET active = 0")

    def count_checks(self) -> dict[int, tuple[int, int]]:
        """Return each participant's passed and failed attention checks over all their submissions, by annotator key."""
        query = "SELECT annotator, sum(checks_passed), sum(checks_failed) FROM participants GROUP BY annotator"
        return {key: (passed_count, failed_count) for key, passed_count, failed_count in self.db.execute(query)}

    def count_finished_elsewhere(self, server: str) -> int:
        """Return the number of study slots that were filled before the campaign moved to `server`."""
        local_keys = {key for (key,) in self.db.execute("SELECT annotator FROM accounts WHERE server = ?", [server])}
        return sum(
            p.fills_slot and (p.server != server if p.server else p.annotator not in local_keys)
            for p in self.list_participants()
        )

    def get_guest_keys(self) -> set[int]:
        return {row[0] for row in self.db.execute(GUESTS_QUERY)}

    def count_guest_votes(self, server: str) -> int:
        return int(self.db.execute(_GUEST_VOTES_QUERY, [server]).fetchone()[0])

    def count_unused_guest_votes(self) -> int:
        """Return the number of votes that guests with a valid personal link can still cast."""
        return int(self.db.execute(_UNUSED_GUEST_VOTES_QUERY).fetchone()[0])

    def get_erased_name_digests(self) -> set[str]:
        return {row[0] for row in self.db.execute("SELECT email FROM annotators WHERE erased AND email IS NOT NULL")}

    def delete_invite(self, annotator: int) -> None:
        """Delete the invite of `annotator`. It is found by name, so call this before the name is erased."""
        self.db.execute("DELETE FROM invites WHERE name IN (SELECT email FROM annotators WHERE key = ?)", [annotator])
