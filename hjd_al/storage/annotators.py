"""Annotators: accounts, exclusion and erasure."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlite_utils import Database

from hjd_al.storage.sql import IS_CURRENT_PASS, IS_MAIN_VOTE, IS_SECONDARY_ONLY_VOTE
from hjd_al.task import format_pseudonym
from hjd_al.util.hashing import compute_digest
from hjd_al.util.text import normalize_text

_TEAM_MEMBERS_QUERY = f"""
    SELECT DISTINCT annotator FROM ledger JOIN annotators ON key = annotator
    WHERE NOT (excluded OR erased OR {IS_SECONDARY_ONLY_VOTE})
    AND (ledger.server IN (SELECT marker FROM campaigns)
         OR item IN (SELECT item FROM tasks JOIN campaigns ON marker = campaign WHERE board = 'files')
         AND sequence > coalesce((SELECT imported_until FROM selections WHERE item = ledger.item), 0))
    AND annotator NOT IN (SELECT annotator FROM participants WHERE guest)
    AND NOT EXISTS (SELECT 1 FROM invites WHERE name = email AND (guest OR revoked))"""
_ACTIVE_ANNOTATORS_QUERY = f"""{_TEAM_MEMBERS_QUERY}
    AND (item IN (SELECT item FROM (SELECT item, round FROM selections UNION ALL SELECT item, round FROM reannotations)
                  WHERE round >= (SELECT max(number) - 1 FROM rounds))
         OR item IN (SELECT item FROM amendments WHERE round >= (SELECT max(number) - 1 FROM rounds))
         AND recorded_at > (SELECT min(started_at) FROM rounds WHERE number >= (SELECT max(number) - 1 FROM rounds)))"""
# The access control counts the annotations that its server currently holds, except skips.
_AT_VOTE_LIMIT_QUERY = """
    WITH limits AS (
        SELECT annotators.key AS annotator, coalesce(votes, :max_votes) AS vote_limit
        FROM annotators LEFT JOIN invites ON name = email AND NOT revoked
        WHERE coalesce(votes, :max_votes) AND annotators.key NOT IN (SELECT annotator FROM participants))
    SELECT annotator FROM (
        SELECT annotator, vote_limit, item || ' ' || annotation_pass AS task, kind, max(sequence)
        FROM ledger JOIN limits USING (annotator)
        WHERE server = (SELECT marker FROM campaigns WHERE purpose = 'votes' AND has_gate) GROUP BY reference)
    GROUP BY annotator HAVING count(DISTINCT task) FILTER (WHERE kind NOT IN ('skip', 'deleted')) >= vote_limit"""
# Erasure finds tables by their foreign keys, so a new table needs no code of its own.
_ANNOTATOR_FOREIGN_KEYS_QUERY = """
    SELECT name, "from" FROM sqlite_master, pragma_foreign_key_list(name)
    WHERE type = 'table' AND "table" = 'annotators' AND name NOT IN ('ledger', 'accounts', 'participants')"""
# An explanation for a label reveals that someone chose it. A rejection stays if another vote could have caused it.
_DELETE_REVIEWS_STATEMENT = """
    DELETE FROM reviews WHERE text IN (SELECT explanation FROM ledger WHERE annotator = :key) OR (
        (item, label) IN (SELECT item, label FROM ledger WHERE annotator = :key)
        AND NOT (faithful IS 0 AND (item, label) IN (SELECT item, label FROM votes WHERE annotator != :key)))"""


@dataclass(frozen=True)
class AnnotatorRecord:
    key: int
    name: str  # the e-mail address, or else the id on the server or in the file
    excluded: bool


class AnnotatorRepository:
    def __init__(self, db: Database) -> None:
        self.db = db

    def list_all(self) -> list[AnnotatorRecord]:
        """Return the annotators who are not erased."""
        query = "SELECT key, coalesce(email, id), excluded FROM annotators WHERE NOT erased"
        return [AnnotatorRecord(key, name, bool(excluded)) for key, name, excluded in self.db.execute(query)]

    def index_by_identifier(self, normalize_name: Callable[[str], str] = str) -> dict[str, list[AnnotatorRecord]]:
        """Return the annotators who are not erased, by name, pseudonym and #N. An identifier may match several."""
        index = defaultdict(list)
        for annotator in self.list_all():
            for identifier in {normalize_name(annotator.name), *_format_aliases(annotator.key)}:
                index[identifier].append(annotator)
        return dict(index)

    def find_by_identifier(self, identifier: str) -> list[AnnotatorRecord]:
        """Return the annotators who are not erased and whose name, pseudonym or #N is `identifier`."""
        return self.index_by_identifier().get(normalize_text(identifier), [])

    def get_erased_keys(self) -> set[int]:
        return {row[0] for row in self.db.execute("SELECT key FROM annotators WHERE erased")}

    def get_identifying_names(self) -> set[str]:
        """Return the addresses, ids in files and link names of everyone who has responded or has a personal link."""
        query = """SELECT name FROM invites
                   UNION SELECT iif(email IS NULL, accounts.id, email) FROM annotators JOIN accounts ON annotator = key
                   WHERE NOT erased AND key IN (SELECT annotator FROM ledger)
                   UNION SELECT accounts.id FROM annotators JOIN accounts ON annotator = key
                   WHERE NOT erased AND email IS NOT NULL AND accounts.server NOT IN (SELECT marker FROM campaigns)"""
        return {row[0] for row in self.db.execute(query)}

    def get_erased_digests(self) -> set[str]:
        """Return the digests of the addresses and account ids of erased annotators."""
        query = "SELECT email, accounts.id FROM annotators JOIN accounts ON annotator = key WHERE erased"
        return {value for row in self.db.execute(query) for value in row if value}

    def is_erased(self, name: str) -> bool:
        """Return whether `name` is the pseudonym, address or id of an erased annotator."""
        query = """SELECT key FROM annotators JOIN accounts ON annotator = key
                   WHERE erased AND ? IN (email, accounts.id)"""
        matches_pseudonym = any(name in _format_aliases(key) for key in self.get_erased_keys())
        return matches_pseudonym or bool(self.db.execute(query, [compute_digest(name)]).fetchone())

    def get_emails(self, server: str) -> dict[str, str]:
        """Return the e-mail addresses by account id on `server`."""
        query = """SELECT accounts.id, email FROM accounts JOIN annotators ON key = annotator
                   WHERE accounts.server = ? AND email IS NOT NULL AND NOT erased"""
        return dict(self.db.execute(query, [server]))

    def get_or_create_key(self, server: str, account: str, email: str | None = None) -> int:
        """Return the key of the annotator who owns `account`, and add them if they are new.

        An `email` identifies one annotator on every server, whereas an account id is specific to its server.
        """
        query = "SELECT annotator FROM accounts WHERE server = ? AND id IN (?, ?)"
        row = self.db.execute(query, [server, account, compute_digest(account)]).fetchone()
        if row is None:
            query = "SELECT key, erased FROM annotators WHERE email IN (?, ?)"
            existing_row = email and self.db.execute(query, [email, compute_digest(email)]).fetchone()
            insert_statement = "INSERT INTO annotators (server, id) VALUES (?, ?) RETURNING key, erased"
            row = existing_row or self.db.execute(insert_statement, [server, account]).fetchall()[0]
            self.db.execute(
                "INSERT INTO accounts VALUES (?, ?, ?)",
                [server, compute_digest(account) if row[1] else account, row[0]],
            )
        if email:
            self.db.execute(
                "UPDATE annotators SET email = ? WHERE key = ? AND email IS NULL AND NOT erased", [email, row[0]]
            )
        return int(row[0])

    def link_to_invite(self, name: str) -> None:
        """Identify the annotator called `name` in imported files with the holder of the personal link `name`."""
        self.db.execute(
            """UPDATE annotators SET email = :name WHERE server = 'file' AND id = :name AND email IS NULL
               AND NOT erased AND NOT EXISTS (SELECT 1 FROM annotators WHERE email = :name)""",
            {"name": name},
        )

    def get_member_keys(self) -> set[int]:
        """Return the annotators who answered an item that the campaign sent, except guests and blocked ones."""
        return {row[0] for row in self.db.execute(_TEAM_MEMBERS_QUERY)}

    def get_active_keys(self) -> set[int]:
        """Return the annotators who answered an item of the last two rounds, except guests and blocked ones."""
        return {row[0] for row in self.db.execute(_ACTIVE_ANNOTATORS_QUERY)}

    def get_keys_at_vote_limit(self, max_votes: int | None) -> set[int]:
        """Return the annotators who reached their link's limit or `max_votes`, if the backend enforces limits."""
        return {row[0] for row in self.db.execute(_AT_VOTE_LIMIT_QUERY, {"max_votes": max_votes})}

    def find_items_answered_by_all(self, item_keys: Iterable[int], annotator_keys: set[int]) -> set[int]:
        """Return those of `item_keys` that can no longer be offered to any of `annotator_keys`."""
        query = f"""SELECT item FROM ledger WHERE item IN (SELECT value FROM json_each(?))
                    AND +annotator IN (SELECT value FROM json_each(?)) AND NOT {IS_SECONDARY_ONLY_VOTE}
                    AND {IS_CURRENT_PASS} GROUP BY item HAVING count(DISTINCT annotator) = ?"""
        values = [json.dumps(list(item_keys)), json.dumps(list(annotator_keys)), len(annotator_keys)]
        return {row[0] for row in self.db.execute(query, values)}

    def set_excluded(self, key: int, excluded: bool) -> None:
        with self.db.atomic():
            self.db.execute("UPDATE annotators SET excluded = ? WHERE key = ?", [excluded, key])

    def erase_annotator(self, key: int) -> None:
        """Delete the annotator's identity and answers. Empty ledger rows remain, so that nothing is pulled again.

        Those rows still distinguish votes from skips, because the budget and the retirement of items depend on that.
        """
        self.db.execute("UPDATE amendments SET replaces = NULL WHERE replaces = ?", [key])  # the requests remain
        self.db.execute(
            """UPDATE participants SET id = '', session_id = '', minutes = 0, checks_passed = 0, checks_failed = 0
               WHERE annotator = ?""",
            [key],
        )
        for table, column in self.db.execute(_ANNOTATOR_FOREIGN_KEYS_QUERY).fetchall():
            self.db.execute(f"DELETE FROM {table} WHERE {column} = ?", [key])
        self.db.execute(_DELETE_REVIEWS_STATEMENT, {"key": key})
        self.db.execute(
            f"""UPDATE ledger SET label = NULL, ticks = NULL, further = NULL, explanation = '', raw = NULL,
                kind = CASE WHEN kind IN ('skip', 'erased') THEN kind
                            WHEN {IS_MAIN_VOTE} THEN 'erased' ELSE 'invalid' END
                WHERE annotator = ?""",
            [key],
        )
        self.db.conn.create_function("digest", 1, lambda text: text and compute_digest(text))
        self.db.execute(
            """UPDATE accounts SET id = digest(id)
               WHERE annotator IN (SELECT key FROM annotators WHERE key = ? AND NOT erased)""",
            [key],
        )
        self.db.execute(
            "UPDATE annotators SET id = 'erased ' || key, email = digest(email), erased = 1 "
            "WHERE key = ? AND NOT erased",
            [key],
        )


def _format_aliases(annotator_key: int) -> tuple[str, str]:
    """Return the identifiers that an annotator has in addition to their name."""
    return format_pseudonym(annotator_key), f"#{annotator_key}"
