"""The versions of a question's wording, and the round and the version of each vote.

A version is a distinct combination of the question, the guidelines and the label descriptions that annotators were
shown. Nothing is stored per vote, so projects of earlier formats get their versions from the same timestamps.
"""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlite_utils import Database

from hjd_al.storage.ledger import CORRECTION_PREFIX
from hjd_al.storage.provenance import SELECTING_ROUNDS_SUBQUERY
from hjd_al.storage.schema import NOW_EXPRESSION
from hjd_al.storage.sql import IS_MAIN_VOTE
from hjd_al.task import MAIN_QUESTION, VoteKey

_INSTRUCTIONS_PREFIX = "instructions "  # of keys in `meta`, followed by a timestamp
_SETTINGS_HISTORY_QUERY = f"""
    SELECT started_at,
        json_object('task', json_extract(settings, '$.task'), 'questions', json_extract(settings, '$.questions'))
    FROM {SELECTING_ROUNDS_SUBQUERY}
    UNION ALL SELECT substr(key, {len(_INSTRUCTIONS_PREFIX) + 1}), value FROM meta
    WHERE key LIKE '{_INSTRUCTIONS_PREFIX}%' ORDER BY 1"""
_REQUESTS_QUERY = """
    SELECT item, (SELECT 1 + count(*) FROM reannotations WHERE item = request.item AND round <= request.round),
        round, wanted, started_at
    FROM (SELECT item, round, wanted FROM selections
          UNION ALL SELECT item, reannotations.round, wanted FROM reannotations JOIN selections USING (item)
          UNION ALL SELECT item, round, wanted FROM amendments) AS request
    JOIN rounds ON number = round ORDER BY round"""
# A pull can be much later than the submission, as after a restore, so the server's own timestamp has priority.
_SUBMISSIONS_QUERY = f"""
    SELECT item, annotator, annotation_pass, server, server IN (SELECT marker FROM campaigns),
        item IN (SELECT item FROM tasks JOIN campaigns ON marker = campaign WHERE board = 'files')
            AND min(sequence) > coalesce((SELECT imported_until FROM selections WHERE item = ledger.item), 0),
        max({IS_MAIN_VOTE} OR kind = 'erased'), max(recorded_at),
        max(min(recorded_at, coalesce(strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(raw, '$.updated_at')), recorded_at)))
            FILTER (WHERE kind = 'vote' AND reference NOT LIKE '{CORRECTION_PREFIX}%')
    FROM ledger WHERE kind IN ('vote', 'skip', 'erased') GROUP BY 1, 2, 3, 4 ORDER BY min(sequence)"""


class Instructions(NamedTuple):
    """The wording of one question. `descriptions` omits the label names, which a rename changes."""

    question: str
    guidelines: str
    descriptions: tuple[str, ...]

    def normalize_whitespace(self) -> tuple[str, ...]:
        """Return a value that is equal for wordings that differ only in whitespace."""
        return tuple(" ".join(text.split()) for text in (self.question, self.guidelines, *self.descriptions))


def extract_instructions(settings: Mapping[str, Any], question: str) -> Instructions | None:
    """Read serialised `settings`. Return None if they lack `question`."""
    table = settings.get("task") if question == MAIN_QUESTION else (settings.get("questions") or {}).get(question)
    if table is None:
        return None
    descriptions = tuple(sorted(table.get("descriptions", {}).values()))
    return Instructions(table["question"], settings["task"].get("guidelines", ""), descriptions)


class VoteOrigin(NamedTuple):
    """Both fields are None for an imported vote that no round requested."""

    round: int | None = None  # the round that requested the vote
    version: int | None = None  # of the wording that its annotator saw


@dataclass(frozen=True)
class GuidelineHistory:
    voted_versions: list[int]  # those that votes were cast under, by last use, so the newest is last
    origins: dict[VoteKey, VoteOrigin]  # of votes and skips; it has a default for imported votes


class _RoundRequest(NamedTuple):
    round: int
    vote_count: int  # of the item's pass, including those that earlier rounds requested
    started_at: str


class GuidelineRepository:
    """`get_versions`, `get_round_versions` and `read_history` apply to one question."""

    def __init__(self, db: Database, question: str = MAIN_QUESTION) -> None:
        self.db = db
        self.question = question

    def record_instructions(self, settings: Mapping[str, Any]) -> None:
        """Record that the backend now shows the wording in `settings`, which can change without a new round."""
        latest = self.db.execute(f"{_SETTINGS_HISTORY_QUERY} DESC LIMIT 1").fetchone()
        previous = json.loads(latest[1]) if latest else {}
        current = {k: settings[k] for k in ("task", "questions")}
        names = [MAIN_QUESTION, *current["questions"]]
        if any(extract_instructions(previous, name) != extract_instructions(current, name) for name in names):
            with self.db.atomic():
                query = f"INSERT OR REPLACE INTO meta VALUES (? || {NOW_EXPRESSION}, ?)"
                self.db.execute(query, [_INSTRUCTIONS_PREFIX, json.dumps(current)])

    def copy_history(self, newer: GuidelineRepository) -> None:
        """Add the wordings that `newer` has recorded, which a restore does not take back from the annotators."""
        self.db.conn.executemany(
            "INSERT OR IGNORE INTO meta VALUES (?, ?)",
            newer.db.execute("SELECT * FROM meta WHERE key LIKE ?", [f"{_INSTRUCTIONS_PREFIX}%"]),
        )

    def get_versions(self) -> dict[int, Instructions]:
        """Return the versions, with or without votes, numbered from 1 by first use.

        A return to an earlier wording reuses its number.
        """
        return _Timeline(self.db, self.question).versions

    def get_round_versions(self) -> tuple[dict[int, int | None], int | None]:
        """Return the version that each round started under, by round number, and the current version."""
        timeline = _Timeline(self.db, self.question)
        rounds = self.db.execute("SELECT number, started_at FROM rounds")
        versions = {number: timeline.numbers[timeline.find_round_entry(started_at)] for number, started_at in rounds}
        return versions, timeline.numbers[-1]

    def read_history(self) -> GuidelineHistory:
        """Find each vote's round and version.

        A backend's vote has the wording of the page at its last submission. A vote that returns in a file has that of
        the round that requested it.
        """
        timeline = _Timeline(self.db, self.question)
        if not timeline.versions:
            return GuidelineHistory([], defaultdict(VoteOrigin))
        requests_by_pass = defaultdict(list)
        for item, annotation_pass, *columns in self.db.execute(_REQUESTS_QUERY):
            requests_by_pass[item, annotation_pass].append(_RoundRequest(*columns))
        query = "SELECT item, annotator, annotation_pass, server FROM votes"
        counted_servers = {row[:3]: row[3] for row in self.db.execute(query)}
        voters_by_pass = defaultdict[tuple[int, int], set[int]](set)
        origins = defaultdict[VoteKey, VoteOrigin](VoteOrigin)
        voted_entries = set()
        for row in self.db.execute(_SUBMISSIONS_QUERY):
            item, annotator, annotation_pass, server, is_backend, is_filed, has_rank, recorded_at, submitted_at = row
            vote_key = row[:3]
            voters = voters_by_pass[item, annotation_pass]
            if has_rank:
                voters.add(annotator)
            if counted_servers.get(vote_key, server) != server:
                continue
            request = _find_request(requests_by_pass[item, annotation_pass], len(voters), recorded_at)
            if is_backend:  # a guest's vote on an imported item has no request
                entry = timeline.find_submission_entry(submitted_at or recorded_at)
            elif is_filed and request:
                entry = timeline.find_round_entry(request.started_at)
            else:
                continue
            origins[vote_key] = VoteOrigin(request.round if request else None, timeline.numbers[entry])
            if vote_key in counted_servers:
                voted_entries.add(entry)
        newest_first = dict.fromkeys(timeline.numbers[entry] for entry in sorted(voted_entries, reverse=True))
        return GuidelineHistory(list(filter(None, reversed(newest_first))), origins)


class _Timeline:
    """The recorded wordings of one question, oldest first. `numbers` has each entry's version, or None if the
    question did not exist.
    """

    def __init__(self, db: Database, question: str) -> None:
        self.versions: dict[int, Instructions] = {}
        self.numbers: list[int | None] = []
        self._timestamps: list[str] = []
        number_by_text: dict[tuple[str, ...], int] = {}
        for timestamp, settings in db.execute(_SETTINGS_HISTORY_QUERY).fetchall() or [("", "{}")]:
            number = None
            if instructions := extract_instructions(json.loads(settings), question):
                number = number_by_text.setdefault(instructions.normalize_whitespace(), len(number_by_text) + 1)
                self.versions[number] = instructions
            self.numbers.append(number)
            self._timestamps.append(timestamp)

    def find_submission_entry(self, timestamp: str) -> int:
        """Return the index of the last entry before `timestamp`. A pull precedes a change in the same millisecond."""
        return max(0, bisect_left(self._timestamps, timestamp) - 1)

    def find_round_entry(self, started_at: str) -> int:
        return max(0, bisect_right(self._timestamps, started_at) - 1)


def _find_request(requests: Sequence[_RoundRequest], arrival_rank: int, recorded_at: str) -> _RoundRequest | None:
    """Return the request that the vote number `arrival_rank` of a pass answers, or None if it preceded all of them.

    A surplus vote, such as a guest's, belongs to the latest request.
    """
    earlier_requests = [request for request in requests if request.started_at <= recorded_at]
    default = earlier_requests[-1] if earlier_requests else None
    return next((request for request in earlier_requests if request.vote_count >= arrival_rank), default)
