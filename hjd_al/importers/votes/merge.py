"""Merge a file's votes with the stored votes, without silently replacing any."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from hjd_al.errors import InputError
from hjd_al.importers.votes.context import VoteImportContext
from hjd_al.schemas import ImportResult
from hjd_al.storage.annotators import AnnotatorRecord
from hjd_al.storage.imports import SourcedResponse
from hjd_al.storage.ledger import CORRECTION_PREFIX, QuestionAnswer, Response
from hjd_al.task import VoteKey, format_pseudonym
from hjd_al.util.hashing import compute_digest

_SHARED_ACCOUNT_REASON = (
    "it shares an account with a later annotation of its item, and an account has one vote. "
    "If several people used the account, add their votes from a table that tells them apart"
)


def merge_votes(votes: list[SourcedResponse], context: VoteImportContext) -> ImportResult:
    """Store `votes` and return the counts. Call it inside a transaction, so that an `InputError` rolls it back."""
    store = context.store
    external_votes = [vote for vote in votes if vote.server == context.server]
    counted_votes = store.imports.get_counted_votes()
    if not context.options.server:
        _reject_reimported_export(store.annotators.list_all(), external_votes, counted_votes)
    _reject_reformatted_ids(external_votes, counted_votes, context.server)
    latest_votes = _select_latest_votes(votes, cache(store.annotators.get_or_create_key), context)
    if not latest_votes:
        raise InputError(context.import_log.format_error("it has no votes. Put one vote in each row under the header."))
    erased_annotators = store.annotators.get_erased_keys()
    for vote in (vote for (_, annotator_key, _), vote in latest_votes.items() if annotator_key in erased_annotators):
        reason = "it bears the name of someone who was erased. If that is another person, give them another name"
        context.import_log.record_skipped(vote.location, reason, "vote")
    if pass_hint := next(
        filter(None, (context.matcher.pass_ids.describe_old_id(v.response) for v in external_votes)), ""
    ):
        context.import_log.notes["pass"] = pass_hint
    references = {vote.response.reference for vote in votes}
    stored_keys = [vote_key for vote_key in latest_votes if vote_key in counted_votes]
    # These votes omit some stored answers, so they can only amend the stored vote.
    partial_keys = {
        vote_key
        for vote_key in stored_keys
        if counted_votes[vote_key].response.answers.keys() - latest_votes[vote_key].response.answers.keys()
    }
    changes = {
        vote_key: latest_votes[vote_key]
        for vote_key in stored_keys
        if _merge_and_detect_change(latest_votes[vote_key], counted_votes[vote_key], references, context)
    }
    extended_keys = {vote_key for vote_key, vote in changes.items() if _is_extension(vote, counted_votes[vote_key])}

    complete_votes = (
        vote
        for vote_key, vote in latest_votes.items()
        if vote.server == context.server and vote_key not in partial_keys
    )
    store.ledger.record_responses(context.server, (vote.response for vote in complete_votes))
    for campaign_id in {vote.server for vote in votes} - {context.server}:
        store.ledger.record_responses(campaign_id, (vote.response for vote in votes if vote.server == campaign_id))
    rejected_keys = _apply_corrections(changes, store.imports.get_counted_votes(), context) if changes else set()
    erased_count = sum(annotator_key in erased_annotators for _, annotator_key, _ in latest_votes)
    new_count = len(latest_votes) - len(stored_keys) - erased_count
    return ImportResult(
        rows=len(latest_votes),
        new=new_count,
        erased=erased_count,
        replaced=len(changes.keys() - rejected_keys - extended_keys),
        extended=len(extended_keys - rejected_keys),
        left_out=context.import_log.list_skipped(),
        notes=list(context.import_log.notes.values()),
    )


def _select_latest_votes(
    votes: list[SourcedResponse], get_annotator_key: Callable[..., int], context: VoteImportContext
) -> dict[VoteKey, SourcedResponse]:
    """Return the latest vote of each annotator on each item, with their answers to all questions merged."""
    latest_votes: dict[VoteKey, SourcedResponse] = {}
    for vote in votes:
        response = vote.response
        if response.kind != "vote":
            continue
        vote_key = response.item, _resolve_annotator_key(vote, get_annotator_key, context), response.annotation_pass
        previous_vote = latest_votes.get(vote_key)
        latest_votes[vote_key] = vote
        if previous_vote is None:
            continue
        previous_answers = previous_vote.response.answers
        answers = response.answers
        common_questions = previous_answers.keys() & answers.keys()
        if vote.server == context.server:
            vote.response = replace(response, answers={**previous_answers, **answers})
        if not common_questions:
            continue
        if previous_vote.response.reference != response.reference:
            context.import_log.record_skipped(previous_vote.location, _SHARED_ACCOUNT_REASON, "annotation")
        elif all(previous_answers[name] == answers[name] for name in common_questions):
            if common_questions == answers.keys():
                context.import_log.record_skipped(vote.location.rstrip(","), "it repeats an earlier vote", vote.unit)
        else:
            raise InputError(
                f"{previous_vote.location} and {vote.location} are different votes by {response.annotator!r} on one "
                "item. Keep one, or give them different annotators."
            )
    return latest_votes


def _resolve_annotator_key(
    vote: SourcedResponse, get_annotator_key: Callable[..., int], context: VoteImportContext
) -> int:
    response = vote.response
    # After its user is deleted, an annotation of this campaign is identified only by its reference.
    if response.annotator is None and (author := context.store.imports.get_author(vote.server, response)):
        return author
    return get_annotator_key(vote.server, response.annotator or f"unknown {response.reference}", response.email)


def _merge_and_detect_change(
    vote: SourcedResponse, stored_vote: SourcedResponse, references: set[str], context: VoteImportContext
) -> bool:
    """Return whether `vote` changes `stored_vote`.

    An external vote is first updated in place with the stored answers and explanations that it lacks.
    """
    if vote.server == context.server:
        if not context.options.replace:
            _reject_conflict(vote, stored_vote, references, context.matcher.pass_ids.describe_old_id(vote.response))
        vote.response = _merge_responses(vote.response, stored_vote.response)
    return _normalize_answers(stored_vote) != _normalize_answers(vote)


def _reject_conflict(vote: SourcedResponse, stored_vote: SourcedResponse, references: set[str], pass_hint: str) -> None:
    """Raise `InputError` if `vote` answers a question of `stored_vote` differently, or may be another annotator's."""
    response = vote.response
    stored_response = stored_vote.response
    common_questions = stored_response.answers.keys() & response.answers.keys()
    if not common_questions:
        return
    may_be_other_annotator = (
        stored_vote.server == vote.server
        and not response.email
        and not stored_response.reference.startswith(CORRECTION_PREFIX)
        and stored_response.reference not in references
    )
    has_conflict = any(stored_response.answers[name].label != response.answers[name].label for name in common_questions)
    if has_conflict or may_be_other_annotator:
        raise InputError(
            f"{vote.location} differs from a stored vote by {response.annotator!r} on that item. If it is a "
            f"correction, pass --replace. If these are other people with the same ids, pass --server NAME."
            + (pass_hint and f" {pass_hint}")
        )


def _merge_responses(response: Response, stored_response: Response) -> Response:
    """Return `response` with each stored answer that it omits, or repeats without an explanation."""
    answers = dict(stored_response.answers)
    for name, answer in response.answers.items():
        if name not in answers or answers[name].label != answer.label or answer.explanation:
            answers[name] = answer
    return replace(response, answers=answers, swapped=stored_response.swapped or response.swapped)


def _is_extension(vote: SourcedResponse, stored_vote: SourcedResponse) -> bool:
    """Return whether `vote` answers more questions than `stored_vote`, and the shared ones identically."""
    return _normalize_answers(stored_vote).items() < _normalize_answers(vote).items()


def _apply_corrections(
    changes: dict[VoteKey, SourcedResponse], counted_votes: dict[VoteKey, SourcedResponse], context: VoteImportContext
) -> set[VoteKey]:
    """Record `changes` as corrections, and return the keys of those that are rejected.

    The ledger counts an annotator's vote from the first server that had one, and ignores an annotation that is no newer
    than its stored copy. A correction is therefore a new entry on the server of the vote that it corrects.
    """
    corrections = defaultdict(list)
    rejected_keys = set()
    for vote_key, vote in changes.items():
        stored_vote = counted_votes.get(vote_key)
        response = vote.response
        if stored_vote is None or _normalize_answers(stored_vote) == _normalize_answers(vote):
            continue
        stored_response = stored_vote.response
        loses_explanation = any(
            answer.explanation and answer != response.answers.get(name)
            for name, answer in stored_response.answers.items()
        )
        if context.options.replace or (vote.server == context.server and not loses_explanation):
            reference = CORRECTION_PREFIX + compute_digest(stored_response.reference, response.reference)
            corrections[stored_vote.server].append(
                replace(response, reference=reference, annotator=stored_response.annotator, raw=None)
            )
        else:
            rejected_keys.add(vote_key)
            reason = "another version of that vote is stored. Pass --replace to take the file's"
            context.import_log.record_skipped(vote.location.rstrip(","), reason, "vote")
    for server, responses in corrections.items():
        context.store.ledger.record_responses(server, responses, from_file=True)
    return rejected_keys


def _normalize_answers(vote: SourcedResponse) -> dict[str, QuestionAnswer]:
    """Return the answers of `vote` for comparison, with the source reset wherever the explanation is empty."""
    answers = vote.response.answers
    return {name: answer if answer.explanation else QuestionAnswer(answer.label) for name, answer in answers.items()}


def _reject_reformatted_ids(
    votes: list[SourcedResponse], counted_votes: dict[VoteKey, SourcedResponse], server: str
) -> None:
    """Raise `InputError` if an id such as 007 also votes on an item as 7, as spreadsheets rewrite it.

    That annotator's votes would otherwise count twice.
    """

    @cache
    def normalize_numeric_id(annotator: str) -> str:
        return match[1] if (match := re.fullmatch(r"0*(\d+)(?:\.0+)?", annotator)) else annotator

    stored_accounts = {
        (item, vote.response.annotator or "") for (item, _, _), vote in counted_votes.items() if vote.server == server
    }
    spellings = {(item, normalize_numeric_id(annotator)): annotator for item, annotator in stored_accounts}
    for vote in votes:
        item = vote.response.item
        annotator = vote.response.annotator or ""
        other_spelling = spellings.setdefault((item, normalize_numeric_id(annotator)), annotator)
        if other_spelling != annotator and (item, annotator) not in stored_accounts:
            raise InputError(
                f"{vote.location} has the annotator {annotator!r}, and {other_spelling!r} has voted on that item too. "
                "If they are one person, write the id the same way; if not, give one of them another."
            )


def _reject_reimported_export(
    annotators: list[AnnotatorRecord], votes: list[SourcedResponse], counted_votes: dict[VoteKey, SourcedResponse]
) -> None:
    """Raise `InputError` if `votes` come from this project's export.

    Its pseudonyms would be stored as new annotators, and every vote would count twice.
    """
    names = {annotator.name for annotator in annotators}
    pseudonyms = {format_pseudonym(annotator.key) for annotator in annotators} - names
    if pseudonymous := [vote.response for vote in votes if vote.response.annotator in pseudonyms]:
        stored_answers = {
            (item, format_pseudonym(annotator), name, answer.label)
            for (item, annotator, _), vote in counted_votes.items()
            for name, answer in vote.response.answers.items()
        }
        file_answers = [
            (response.item, response.annotator, name, answer.label)
            for response in pseudonymous
            for name, answer in response.answers.items()
        ]
        if sum(file_answer in stored_answers for file_answer in file_answers) > len(file_answers) / 2:
            raise InputError(
                "it holds this project's own votes, under their pseudonyms. "
                "If they are other people's, pass --server NAME."
            )
