"""Serialize the report's items as JSON for the page's script."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, zip_longest
from typing import Any

import numpy as np

from hjd_al.reporting.export.rows import list_exported_explanations
from hjd_al.reporting.question_results import QuestionResults
from hjd_al.task import Explanation, VotedItem, format_heading, format_pseudonym

_MAX_BYTES = 7_000_000  # leaves the page under 10 MB
_MAX_UNFILTERED_LABELS = 11
_MIN_DISPLAYED_SHARE = 0.05
_SAMPLED_ITEMS_PER_ANNOTATOR = 50

type FlaggedVotes = dict[int, dict[str, list[Any]]]  # by item key and pseudonym: [label indices, seconds]


@dataclass(frozen=True)
class ItemTable:
    json: str  # safe inside a script element
    row_count: int
    item_count: int
    flagged_counts: dict[str, tuple[int, int]]  # by pseudonym: (their items in the table, all their items)


def build_item_table(
    questions: Sequence[QuestionResults], redact: Callable[[str], str], flagged_pseudonyms: Sequence[str]
) -> ItemTable:
    """Serialize whole items up to `_MAX_BYTES`: a sample for each of `flagged_pseudonyms`, then the most disputed.

    The page may be shared, so it links votes to a pseudonym only for these annotators.
    """
    ranked = sorted(
        (rank, question_index, row)
        for question_index, results in enumerate(questions)
        for rank, row in enumerate(np.argsort(-results.disagreement, kind="stable").tolist())
    )
    voted_items = {
        (voted_item := questions[question_index].voted_items[row]).item.key: voted_item
        for _, question_index, row in ranked
    }
    unfaithful = questions[0].store.reviews.get_unfaithful_explanations()
    flagged_votes = [_read_flagged_votes(results, set(flagged_pseudonyms)) for results in questions]
    keys_by_annotator: dict[str, set[int]] = {annotator: set() for annotator in flagged_pseudonyms}
    for key, votes in chain.from_iterable(map(dict.items, flagged_votes)):
        for annotator in votes:
            keys_by_annotator[annotator].add(key)

    rows: dict[int, str] = {}
    total_bytes = 0
    for keys, max_bytes in ((_sample_keys(keys_by_annotator.values()), _MAX_BYTES // 2), (voted_items, _MAX_BYTES)):
        for key in filterfalse(rows.__contains__, keys):
            answers = [
                _serialize_answer(results, voted_items[key], unfaithful, redact, votes.get(key))
                for results, votes in zip(questions, flagged_votes, strict=True)
            ]
            row = _dump_script_json(_serialize_item(voted_items[key]) | {"answers": answers})
            if total_bytes + (row_bytes := len(row.encode())) > max_bytes and rows:
                break
            rows[key] = row
            total_bytes += row_bytes
    question_headers = [
        {
            "name": results.name,
            "text": redact(results.task.question),
            "labels": results.task.labels,
            "isMultiLabel": results.question.is_multilabel,
        }
        for results in questions
    ]
    header = {
        "fields": list(map(format_heading, questions[0].task.fields)),
        "questions": question_headers,
        "minShare": _MIN_DISPLAYED_SHARE,
    }
    data = f'{_dump_script_json(header)[:-1]},"items":[{",".join(rows[key] for key in voted_items if key in rows)}]}}'
    counts = {annotator: (len(keys & rows.keys()), len(keys)) for annotator, keys in keys_by_annotator.items() if keys}
    return ItemTable(data, len(rows), len(voted_items), counts)


def _read_flagged_votes(results: QuestionResults, flagged_pseudonyms: Collection[str]) -> FlaggedVotes:
    votes: FlaggedVotes = {}
    for answer in results.answers if flagged_pseudonyms else ():
        if (
            answer.label
            and answer.item in results.row_by_item_key
            and (annotator := format_pseudonym(answer.annotator)) in flagged_pseudonyms
        ):
            seconds = answer.seconds and round(answer.seconds, 1)
            votes.setdefault(answer.item, {})[annotator] = [results.question.get_label_indices(answer.label), seconds]
    return votes


def _sample_keys(key_sets: Iterable[set[int]]) -> list[int]:
    """Interleave a random sample of each set. The most disputed items alone would make anyone look careless."""
    rng = np.random.default_rng(0)
    samples = [rng.permutation(sorted(keys))[:_SAMPLED_ITEMS_PER_ANNOTATOR].tolist() for keys in key_sets]
    return [key for keys in zip_longest(*samples) for key in keys if key is not None]


def _dump_script_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _serialize_item(voted_item: VotedItem) -> dict[str, Any]:
    item = voted_item.item
    optional_fields = {"options": item.options, "group": item.group, "heldOut": voted_item.split == "holdout"}
    return {"id": item.id, "key": item.key, "texts": item.texts} | {k: v for k, v in optional_fields.items() if v}


def _serialize_answer(
    results: QuestionResults,
    voted_item: VotedItem,
    unfaithful: Collection[tuple[int, Explanation]],
    redact: Callable[[str], str],
    flagged_votes: dict[str, list[Any]] | None,
) -> dict[str, Any] | None:
    """Return the item's results for one question, or None if it has no votes on that question.

    Each entry of "shares" is [label index, vote count, percent, low, high]. Each entry of "explanations" is
    [label indices, is human, swapped, text].
    """
    if (row := results.row_by_item_key.get(voted_item.item.key)) is None:
        return None
    question_item = results.voted_items[row]
    estimate = results.estimates.get(voted_item.item.key)
    # An estimate may predate an exclusion, so human explanations are read from the votes only.
    generated = (
        [explanation for explanation in estimate.explanations if explanation.source == "model"] if estimate else []
    )
    explanations = list_exported_explanations(results.question, question_item, generated, unfaithful)
    shares = _serialize_shares(results, row, (estimate.interval if estimate else None) or {})
    omitted_share = np.nansum(np.delete(results.mjds[row], [label for label, *_ in shares]))
    optional_fields = {
        "mean": np.round(estimate.mean, 2).tolist() if estimate and estimate.mean else None,
        "omittedPercent": round(100 * omitted_share),
        "flaggedVotes": flagged_votes,
    }
    return {
        "voterCount": len(question_item.votes),
        "hasSplitVotes": len({vote.label for vote in question_item.votes}) > 1,
        "disagreement": round(float(results.disagreement[row]), 3),
        "topLabel": int(results.probabilities[row].argmax()),
        "shares": shares,
        "explanations": [
            [
                results.question.get_label_indices(explanation.label),
                int(explanation.source == "human"),
                int(explanation.swapped),
                redact(explanation.text),
            ]
            for explanation in sorted(
                explanations, key=lambda explanation: results.question.get_label_indices(explanation.label)
            )
        ],
    } | {name: value for name, value in optional_fields.items() if value}


def _serialize_shares(results: QuestionResults, row: int, intervals: dict[str, list[float]]) -> list[list[int]]:
    labels = results.task.labels
    entries = []
    for label_index, (vote_count, share) in enumerate(
        zip(results.counts[row].tolist(), results.mjds[row].tolist(), strict=True)
    ):
        if vote_count or share >= _MIN_DISPLAYED_SHARE or len(labels) <= _MAX_UNFILTERED_LABELS:
            values = [] if np.isnan(share) else [share, *intervals.get(labels[label_index], [])]
            entries.append([label_index, vote_count, *(round(100 * value) for value in values)])
    return entries
