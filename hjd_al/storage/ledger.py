"""The vote ledger: an append-only log of every response received.

A row is updated only to mark a retracted vote or to erase an annotator.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple

from sqlite_utils import Database

from hjd_al.storage.allocation import AllocationRepository
from hjd_al.storage.annotators import AnnotatorRepository
from hjd_al.storage.clusters import HELD_OUT_TEXTS_QUERY
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.label_codes import get_names_by_code
from hjd_al.storage.label_sets import LabelSetRepository
from hjd_al.storage.read_cache import cache_until_change
from hjd_al.task import MAIN_QUESTION, ExplanationSource, Item, Vote, VotedItem, VoteKey, split_selected_labels

ResponseKind = Literal["vote", "skip", "invalid", "overwritten", "ambiguous"]
CORRECTION_PREFIX = "correction "  # begins the reference of an imported vote that replaces another
ANSWER_COLUMNS = "label, explanation, explanation_source, further"  # the arguments of `decode_answers`
_IS_COUNTED = (
    "annotator NOT IN (SELECT key FROM annotators WHERE excluded) AND item NOT IN (SELECT item FROM withdrawals)"
)


class QuestionAnswer(NamedTuple):
    """The answer to one question."""

    label: str  # a label code, or the joined codes for a "multi" question; "" if there is no valid choice
    explanation: str = ""
    explanation_source: ExplanationSource = "human"


@dataclass(frozen=True, slots=True)
class Response:
    """The current state of one annotation, on a server or in a file."""

    reference: str  # identifies the annotation on its server
    item: int
    annotator: str | None  # None once the server has deleted the user
    kind: ResponseKind
    answers: Mapping[str, QuestionAnswer] = field(default_factory=dict)  # by question name; some may be absent
    raw: dict[str, Any] | None = None
    email: str | None = None
    swapped: bool = False  # the pair was shown in reverse order; labels refer to the stored order
    annotation_pass: int = 1  # as in `Vote`


@dataclass(frozen=True, slots=True)
class FinalAnswer:
    """An annotator's latest vote or skip on an item, whether it is counted or not."""

    item: int
    annotator: int
    label: str | None  # None for a skip
    seconds: float | None
    is_top_up: bool = False  # as in `Vote`


class Ledger:
    """`has_votes`, `get_voted_item_keys`, `list_voted_items` and `list_answers` apply to one question, and the rest to
    whole responses.

    With `vote_keys`, those four see only these votes and skips, even if a later pass has superseded them.
    """

    def __init__(
        self, db: Database, question: str = MAIN_QUESTION, vote_keys: frozenset[VoteKey] | None = None
    ) -> None:
        self.db = db
        self.question = question
        self._vote_keys = vote_keys

    def get_version(self) -> int:
        """Return a number that increases whenever the votes may have changed, or 0 if no vote is counted."""
        query = f"""SELECT coalesce(max(sequence) + sum(kind = 'retracted'), 0) FROM ledger
                    WHERE kind IN ('vote', 'deleted', 'retracted')
                    AND EXISTS (SELECT 1 FROM ledger WHERE kind = 'vote' AND {_IS_COUNTED})"""
        return int(self.db.execute(query).fetchone()[0])

    def record_responses(
        self, server: str, responses: Iterable[Response], *, complete: bool = False, from_file: bool = False
    ) -> Counter[str]:
        """Append the responses that are new or changed, and return their counts by kind.

        Args:
            server: The campaign id, or the name of the file source.
            responses: The current state of each annotation.
            complete: Whether `responses` is all that the server holds. If so, other annotations are recorded as
                deleted, and their votes are retained. If not, they may be from an old export, so an edit counts only if
                it is newer than the stored one.
            from_file: Whether the responses were read from a file, although `server` is a backend's campaign id.
        """
        with self.db.atomic():
            writer = _LedgerWriter(self.db, server, from_file=from_file)
            edit_times = {} if complete else self._get_edit_times(server)
            present_references = set()
            for response in responses:
                present_references.add(response.reference)
                if not _is_outdated(response, edit_times):
                    writer.record_response(response)
            if complete:
                writer.record_deletions(present_references)
        return writer.counts_by_kind

    def count_votes(self, *, only_counted: bool = False) -> tuple[int, int, int]:
        """Return the number of votes, of items with votes, and of annotators who voted."""
        condition = _IS_COUNTED if only_counted else "true"
        query = f"""SELECT count(*), count(DISTINCT item), count(DISTINCT annotator)
                    FROM (SELECT DISTINCT item, annotator FROM ledger WHERE kind = 'vote' AND {condition})"""
        vote_count, item_count, annotator_count = self.db.execute(query).fetchone()
        return vote_count, item_count, annotator_count

    def count_responses(self) -> int:
        """Return the number of rows of every kind, skips included."""
        return int(self.db.execute("SELECT count(*) FROM ledger").fetchone()[0])

    def count_corrections(self, limit: int) -> int:
        """Return how many of the latest `limit` votes follow another by the same annotator in one pass of an item."""
        query = """SELECT count(*) FROM (
                       SELECT item, annotator, annotation_pass, sequence FROM ledger WHERE kind = 'vote'
                       ORDER BY sequence DESC LIMIT ?
                   ) AS new WHERE EXISTS (
                       SELECT 1 FROM ledger WHERE item = new.item AND annotator = new.annotator
                       AND annotation_pass = new.annotation_pass AND kind = 'vote' AND sequence < new.sequence)"""
        return int(self.db.execute(query, [limit]).fetchone()[0])

    def has_votes(self) -> bool:
        """Return whether this question has any counted vote."""
        return any(True for _ in self._iter_vote_rows(_IS_COUNTED))

    def get_voted_item_keys(self) -> set[int]:
        """Return the keys of the items that `list_voted_items` returns."""
        return {vote_key[0] for vote_key, *_ in self._iter_vote_rows(_IS_COUNTED)}

    def list_voted_items(self, *, include_superseded: bool = False) -> list[VotedItem]:
        """Return every item with a counted vote on this question, in key order.

        With `include_superseded`, an annotator has a vote for each pass that they answered, oldest first.
        """
        voted_items = self._read_voted_items()
        if include_superseded or not self._has_later_passes():
            return voted_items
        return [replace(voted_item, votes=tuple(drop_superseded_votes(voted_item.votes))) for voted_item in voted_items]

    def list_answers(self, *, include_superseded: bool = False) -> list[FinalAnswer]:
        """Return the votes, and the skips by annotators who cast no vote on the item.

        `seconds` is that of the first submission, because an edit adds to the time. With `include_superseded`, each
        pass of an item has its own answers.
        """
        labels = {vote_key: label for vote_key, label, *_ in self._iter_vote_rows("true")}
        top_up_votes = AllocationRepository(self.db).get_top_up_votes()
        first_responses = self.db.execute(
            """SELECT item, annotator, annotation_pass, voted, iif(seconds + 0 > 0, seconds + 0.0, NULL) FROM (
                   SELECT item, annotator, annotation_pass, min(sequence), total(kind = 'vote') AS voted,
                       json_extract(raw, '$.lead_time') AS seconds
                   FROM ledger WHERE kind IN ('vote', 'skip')
                   AND annotator NOT IN (SELECT key FROM annotators WHERE erased) GROUP BY 1, 2, 3)"""
        )
        answers: dict[tuple[int, ...], FinalAnswer] = {}
        for item, annotator, annotation_pass, has_voted, seconds in first_responses:
            vote_key = item, annotator, annotation_pass
            answer_key = vote_key if include_superseded else vote_key[:2]
            # A skip in a later pass does not supersede a vote.
            if vote_key in labels or (not has_voted and answer_key not in answers and self._is_visible(vote_key)):
                label = labels.get(vote_key)
                answers[answer_key] = FinalAnswer(item, annotator, label, seconds, vote_key in top_up_votes)
        return list(answers.values())

    def get_erased_references(self, server: str) -> set[str]:
        query = (
            "SELECT reference FROM ledger WHERE server = ? AND annotator IN (SELECT key FROM annotators WHERE erased)"
        )
        return {row[0] for row in self.db.execute(query, [server])}

    def list_erased_annotator_items(self) -> list[Item]:
        """Return the items that an erased annotator responded to."""
        query = "SELECT DISTINCT item FROM ledger WHERE annotator IN (SELECT key FROM annotators WHERE erased)"
        return ItemRepository(self.db).get_items(row[0] for row in self.db.execute(query))

    def get_answered_item_keys(self) -> list[int]:
        """Return the keys of the items with any response, whether it counts or not."""
        return [row[0] for row in self.db.execute("SELECT DISTINCT item FROM ledger")]

    def get_held_out_text_hashes(self) -> set[int]:
        return {row[0] for row in self.db.execute(HELD_OUT_TEXTS_QUERY)}

    def get_voted_text_hashes(self) -> set[int]:
        query = "SELECT text_hash FROM items WHERE key IN (SELECT item FROM ledger WHERE kind = 'vote')"
        return {row[0] for row in self.db.execute(query)}

    def _get_edit_times(self, server: str) -> dict[str, str | None]:
        """Return the latest stored `updated_at` by reference."""
        query = "SELECT reference, max(json_extract(raw, '$.updated_at')) FROM ledger WHERE server = ? GROUP BY 1"
        return dict(self.db.execute(query, [server]))

    @cache_until_change
    def _read_voted_items(self) -> list[VotedItem]:
        votes_by_item = defaultdict(list)
        unoffered_by_vote = LabelSetRepository(self.db).get_unoffered_labels(self.question)
        allocation = AllocationRepository(self.db)
        fixed_sample_keys = allocation.get_fixed_sample_keys()
        top_up_votes = allocation.get_top_up_votes()
        for vote_key, label, explanation, source, swapped in self._iter_vote_rows(_IS_COUNTED):
            item, annotator, annotation_pass = vote_key
            not_offered = unoffered_by_vote.get((vote_key, label), ())
            is_top_up = vote_key in top_up_votes
            votes_by_item[item].append(
                Vote(item, annotator, label, explanation, source, not_offered, swapped, is_top_up, annotation_pass)
            )
        held_out_hashes = self.get_held_out_text_hashes()
        rounds = dict(self.db.execute("SELECT item, round FROM selections"))
        return [
            VotedItem(
                item,
                tuple(votes_by_item[item.key]),
                "holdout" if item.text_hash in held_out_hashes else "train",
                rounds.get(item.key),
                item.key in fixed_sample_keys,
            )
            for item in ItemRepository(self.db).get_items(sorted(votes_by_item))
        ]

    def _iter_vote_rows(self, condition: str) -> Iterator[tuple[VoteKey, str, str, ExplanationSource, bool]]:
        """Yield the votes of all passes on this question that satisfy the SQL `condition`, sorted by key.

        A row has the key, the label, the explanation, its source and `swapped`.
        """
        names = get_names_by_code(self.db, self.question)
        query = f"""SELECT item, annotator, annotation_pass, swapped, {ANSWER_COLUMNS} FROM votes WHERE {condition}
                    ORDER BY 1, 2, 3"""
        for row in self.db.execute(query):
            answer = row[4:7] if self.question == MAIN_QUESTION else decode_answers(*row[4:]).get(self.question)
            if answer and answer[0] and self._is_visible(vote_key := row[:3]):
                yield vote_key, names[answer[0]], answer[1], answer[2], bool(row[3])

    def _has_later_passes(self) -> bool:
        return bool(self.db.execute("SELECT 1 FROM ledger WHERE annotation_pass > 1").fetchone())

    def _is_visible(self, vote_key: VoteKey) -> bool:
        return self._vote_keys is None or vote_key in self._vote_keys


class _AnnotationState(NamedTuple):
    """The columns of a ledger row that decide whether its annotation has changed."""

    item: int
    annotator: int
    kind: str  # a `ResponseKind`, or "deleted", "retracted" or "erased"
    label: str | None = None  # this and the next two fields are the answer to the main question
    explanation: str = ""
    explanation_source: ExplanationSource = "human"
    secondary_json: str | None = None  # the other answers, by question name
    swapped: bool = False
    annotation_pass: int = 1


class _LedgerWriter:
    """Appends the changes to one server's annotations. Create and use it inside one transaction."""

    def __init__(self, db: Database, server: str, *, from_file: bool) -> None:
        self.db = db
        self.server = server
        self.counts_by_kind: Counter[str] = Counter()
        self._label_set_key = LabelSetRepository(db).register_current_set(server, from_file=from_file)
        annotators = AnnotatorRepository(db)
        self._get_or_create_key = cache(annotators.get_or_create_key)
        self._erased_keys = annotators.get_erased_keys()
        self._latest_states = self._read_latest_states()

    def record_response(self, response: Response) -> None:
        """Append a row for `response`, unless it equals the latest stored state of its annotation."""
        stored_state = self._latest_states.get(response.reference)
        annotator_key = self._resolve_annotator_key(response, stored_state)
        if annotator_key in self._erased_keys:
            if stored_state is None:  # an empty row identifies the annotation after its account is deleted
                empty_state = _AnnotationState(response.item, annotator_key, "invalid")
                self._append_row(response.reference, empty_state._replace(annotation_pass=response.annotation_pass))
            return

        state = _encode_response(response, annotator_key)
        if stored_state is not None:
            state = state._replace(kind=_resolve_kind(state, stored_state, is_user_deleted=response.annotator is None))
        raw = response.raw
        if state.kind == "overwritten":  # the text is another user's, and their erasure would miss this row
            state = state._replace(explanation="", secondary_json=None)
            raw = {key: value for key, value in (raw or {}).items() if key != "result"}
        if state == stored_state:
            return

        self._append_row(response.reference, state, raw)
        if stored_state is not None and state.kind == "skip":
            self._retract_votes(response.reference, state)
        self._latest_states[response.reference] = state
        self.counts_by_kind[state.kind] += 1

    def record_deletions(self, present_references: Set[str]) -> None:
        """Append a "deleted" row for each stored annotation that is not in `present_references`."""
        for reference, state in self._latest_states.items():
            if reference in present_references or reference.startswith(CORRECTION_PREFIX):  # no server holds those
                continue
            if state.kind != "deleted" and state.annotator not in self._erased_keys:
                empty_state = _AnnotationState(state.item, state.annotator, "deleted")
                self._append_row(reference, empty_state._replace(annotation_pass=state.annotation_pass))
                self.counts_by_kind["deleted"] += 1

    def _read_latest_states(self) -> dict[str, _AnnotationState]:
        """Return the state in each annotation's last row, by reference, in the order of those rows."""
        query = """SELECT reference, max(sequence), item, annotator, kind, coalesce(label, ticks), explanation,
                       explanation_source, further, swapped, annotation_pass
                   FROM ledger WHERE server = ? GROUP BY reference ORDER BY 2"""
        rows = self.db.execute(query, [self.server])
        return {reference: _AnnotationState(*columns) for reference, _, *columns in rows}

    def _resolve_annotator_key(self, response: Response, stored_state: _AnnotationState | None) -> int:
        if response.annotator is None and stored_state is not None:
            return stored_state.annotator
        account = response.annotator or f"unknown {response.reference}"
        return self._get_or_create_key(self.server, account, response.email)

    def _retract_votes(self, reference: str, state: _AnnotationState) -> None:
        """Mark all earlier versions of an annotation as retracted, after its annotator changed it to a skip."""
        self.db.execute(
            """UPDATE ledger SET kind = 'retracted'
               WHERE item = ? AND annotator = ? AND kind = 'vote' AND server = ? AND reference = ?""",
            [state.item, state.annotator, self.server, reference],
        )

    def _append_row(self, reference: str, state: _AnnotationState, raw: dict[str, Any] | None = None) -> None:
        # The column `label` refers to one label, so an answer with zero or several labels is stored in `ticks`.
        is_single_label = state.label is not None and len(split_selected_labels(state.label)) == 1
        self.db.conn.execute(
            """INSERT INTO ledger (server, reference, item, annotator, kind, label, ticks, explanation,
                   explanation_source, further, swapped, annotation_pass, raw, offer)
               VALUES (:server, :reference, :item, :annotator, :kind, :single_label, :joined_labels, :explanation,
                   :explanation_source, :secondary_json, :swapped, :annotation_pass, :raw, :label_set_key)""",
            {
                **state._asdict(),
                "server": self.server,
                "reference": reference,
                "single_label": state.label if is_single_label else None,
                "joined_labels": None if is_single_label else state.label,
                "raw": json.dumps(raw) if raw else None,
                "label_set_key": self._label_set_key,
            },
        )


def drop_superseded_votes(votes: Iterable[Vote]) -> list[Vote]:
    """Return each annotator's last vote on each item. `votes` lists earlier passes first."""
    return list({(vote.item, vote.annotator): vote for vote in votes}.values())


def _is_outdated(response: Response, edit_times: Mapping[str, str | None]) -> bool:
    """Return whether `response` has an edit time, and it is no later than that of its stored annotation."""
    updated_at = (response.raw or {}).get("updated_at")
    return bool(updated_at and updated_at <= (edit_times.get(response.reference) or ""))


def _resolve_kind(state: _AnnotationState, stored_state: _AnnotationState, *, is_user_deleted: bool) -> str:
    """Return the kind to store for an annotation that was in `stored_state` and is now in `state`."""
    repeats_label = state.kind in ("vote", "ambiguous") and state.label == stored_state.label
    if repeats_label and stored_state.kind in ("vote", "ambiguous"):
        return stored_state.kind  # as decided when the label was first pulled
    if stored_state.kind == "overwritten" and is_user_deleted and (repeats_label or state.kind == "skip"):
        return "overwritten"  # once the author and the editor are both deleted, the edit appears to be the author's
    return state.kind


def _encode_response(response: Response, annotator_key: int) -> _AnnotationState:
    """Convert `response` to the stored format: columns for the main question's answer, and JSON for the others."""
    main_answer = response.answers.get(MAIN_QUESTION, QuestionAnswer(""))
    secondary_answers = {
        name: answer for name, answer in response.answers.items() if name != MAIN_QUESTION and answer.label
    }
    return _AnnotationState(
        item=response.item,
        annotator=annotator_key,
        kind=response.kind,
        label=main_answer.label or None,
        explanation=main_answer.explanation,
        explanation_source=main_answer.explanation_source,
        secondary_json=json.dumps(secondary_answers, sort_keys=True) if secondary_answers else None,
        swapped=response.swapped,
        annotation_pass=response.annotation_pass,
    )


def decode_answers(
    label: str | None, explanation: str, explanation_source: ExplanationSource, secondary_json: str | None
) -> dict[str, QuestionAnswer]:
    """Convert the `ANSWER_COLUMNS` of a row of the view `votes` to answers by question name."""
    answers = {MAIN_QUESTION: QuestionAnswer(label, explanation, explanation_source)} if label else {}
    if secondary_json:
        answers |= {name: QuestionAnswer(*values) for name, values in json.loads(secondary_json).items()}
    return answers
