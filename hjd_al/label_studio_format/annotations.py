"""Parse Label Studio tasks and annotations, as returned by its API and its JSON export."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from hjd_al.storage.items import ItemRepository
from hjd_al.storage.ledger import QuestionAnswer, Response, ResponseKind
from hjd_al.task import Item, Split
from hjd_al.util.hashing import compute_digest
from hjd_al.util.text import replace_surrogates

ANSWER_KEYS = ("choices", "rating", "number", "selected")  # result keys under which controls store an answer
_MAX_SINGLE_SAVE_INTERVAL = timedelta(milliseconds=20)  # a new annotation's two timestamps are taken separately


def format_label_control(question: str) -> str:
    """Return the name of the Label Studio control that holds the choices for `question`."""
    return f"label_{question}" if question else "label"


def format_explanation_control(question: str) -> str:
    """Return the name of the Label Studio text area that holds the explanation for `question`."""
    return f"why_{question}" if question else "why"


def read_responses(
    task: dict[str, Any], item_key: int, read_answers: Callable[[dict[str, Any]], Mapping[str, QuestionAnswer]]
) -> Iterator[Response]:
    """Yield a response for each annotation of `task`, oldest first, so that an annotator's newest one counts.

    `read_answers` returns an annotation's answers by question. An empty label makes the annotation invalid.
    """
    for annotation in sorted(task["annotations"], key=_build_sort_key):
        answers = read_answers(annotation)
        author = _parse_user_id(annotation.get("completed_by"))
        editor = _parse_user_id(annotation.get("updated_by"))
        kind: ResponseKind = "vote" if answers and all(answer.label for answer in answers.values()) else "invalid"
        if "updated_by" in annotation and editor != author and _is_edited(annotation):  # or by a deleted user
            kind = "overwritten"
            answers = {} if annotation.get("was_cancelled") else answers
        elif annotation.get("was_cancelled"):
            kind = "skip"
        reference = str(annotation.get("id", f"{item_key} {author}"))
        yield Response(reference, item_key, author, kind, answers, raw=annotation)


def extract_explanation(annotation: dict[str, Any], control: str) -> str:
    return " ".join(filter(None, map(str.strip, extract_control_values(annotation, control, "text"))))


def build_task_meta(
    campaign_id: str, item: Item, split: Split, *, swapped: bool = False, annotation_pass: int = 1
) -> dict[str, Any]:
    """Return the `meta` that links a task to `item`. The hash is a string, as browsers round large integers."""
    meta = {
        "campaign": campaign_id,
        "item": item.key,
        "text": str(item.text_hash),
        "check": compute_digest(item.text_hash, split),
    }
    if annotation_pass > 1:
        meta["pass"] = annotation_pass
    return meta | {"swapped": True} if swapped else meta


def get_task_pass(task: dict[str, Any]) -> int:
    """Return the annotation pass of `task`, which is 1 unless `reannotate` created it."""
    annotation_pass = str(task.get("meta", {}).get("pass"))
    return int(annotation_pass) if re.fullmatch(r"[1-9][0-9]{0,2}", annotation_pass) else 1


def is_task_swapped(task: dict[str, Any]) -> bool:
    """Return whether `task` shows the two texts of a pair in the reverse of the item's order."""
    return task.get("meta", {}).get("swapped") is True


def is_task_held_out(task: dict[str, Any]) -> bool:
    """Return whether the item of `task` was held out, which is needed after a database is restored.

    The split is encoded in a digest, because annotators can read the task's `meta`.
    """
    stored_hash = str(task["meta"].get("text"))
    return bool(re.fullmatch(r"-?\d{1,19}", stored_hash)) and task["meta"].get("check") == compute_digest(
        int(stored_hash), "holdout"
    )


def extract_campaign_id(task: dict[str, Any]) -> str | None:
    """Return the campaign id in the `meta` of `task`, or None if `meta` has no valid item key."""
    meta = task.get("meta")
    return (
        str(meta.get("campaign"))
        if isinstance(meta, dict) and re.fullmatch(r"\d{1,18}", str(meta.get("item")))
        else None
    )


def match_tasks_to_items(tasks: Sequence[dict[str, Any]], items: ItemRepository) -> list[int | None]:
    """Return the item key for each task that has a campaign id, or None if no item matches.

    After a snapshot is restored, the key in `meta` may belong to another item or to none. The text hash then decides.
    """
    hashes_by_key = {
        item.key: str(item.text_hash) for item in items.get_items({int(task["meta"]["item"]) for task in tasks})
    }
    get_keys_by_hash = cache(
        lambda: {str(stored_hash): key for stored_hash, key in items.get_keys_by_text_hash().items()}
    )
    references = [(int(task["meta"]["item"]), task["meta"].get("text")) for task in tasks]
    return [
        key
        if key in hashes_by_key and stored_hash in (None, hashes_by_key[key])
        else get_keys_by_hash().get(str(stored_hash))
        for key, stored_hash in references
    ]


def extract_control_values(annotation: dict[str, Any], control: str, key: str) -> list[str]:
    values: list[Any] = []
    for result in extract_results(annotation):
        if result.get("from_name") == control:
            value = result["value"].get(key)
            values += value if isinstance(value, list) else [] if value in (None, "") else [value]
    return [replace_surrogates(str(value)) for value in values]


def extract_results(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the well-formed results of `annotation`. The API stores any JSON there, so the shape is checked."""
    results = annotation.get("result")
    result_list = results if isinstance(results, list) else []
    return [result for result in result_list if isinstance(result, dict) and isinstance(result.get("value"), dict)]


def _parse_user_id(user: Any) -> str | None:
    user = user.get("id") if isinstance(user, dict) else user
    return None if user is None else str(user)


def _parse_timestamp(annotation: dict[str, Any], key: str) -> datetime:
    return datetime.fromisoformat(annotation.get(key) or "1970-01-01T00:00:00Z")


def _build_sort_key(annotation: dict[str, Any]) -> tuple[datetime, int]:
    return _parse_timestamp(annotation, "updated_at"), int(annotation.get("id", 0))


def _is_edited(annotation: dict[str, Any]) -> bool:
    """Return whether `annotation` was saved again after its creation.

    A vote that a script submits on behalf of an annotator also has a different `updated_by`, but is saved only once.
    """
    return (
        _parse_timestamp(annotation, "updated_at") - _parse_timestamp(annotation, "created_at")
        > _MAX_SINGLE_SAVE_INTERVAL
    )
