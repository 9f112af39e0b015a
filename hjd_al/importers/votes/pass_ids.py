"""The item ids in a round's file of reannotated items, such as `17~pass2`.

The suffix distinguishes a new answer from an earlier one that is imported again, even if their labels are equal.
"""

import re
from functools import cached_property

from hjd_al.errors import InputError
from hjd_al.questions.display_order import SWAPPED_ID_SUFFIX
from hjd_al.storage.items import ItemRepository
from hjd_al.storage.ledger import Response
from hjd_al.storage.reannotations import ReannotationRepository

_MARKED_ID = re.compile(rf"(.+)~pass([1-9][0-9]{{0,2}})({SWAPPED_ID_SUFFIX})?", re.DOTALL)


def format_pass_suffix(annotation_pass: int) -> str:
    return f"~pass{annotation_pass}" if annotation_pass > 1 else ""


class PassIdParser:
    def __init__(self, items: ItemRepository, reannotations: ReannotationRepository) -> None:
        self._items = items
        self._reannotations = reannotations

    def split_id(self, marked_id: str) -> tuple[str, int]:
        """Return `marked_id` without its pass suffix, and that pass. An item's own id is never split."""
        match = _MARKED_ID.fullmatch(marked_id)
        if not match or self._items.get_key(marked_id.removesuffix(SWAPPED_ID_SUFFIX)):
            return marked_id, 1
        return match[1] + (match[3] or ""), int(match[2])

    def require_pass(self, item_key: int, annotation_pass: int, location: str) -> None:
        """Raise `InputError` unless `reannotate` has started `annotation_pass` for the item."""
        if annotation_pass > self._current_passes.get(item_key, 1):
            raise InputError(
                f"{location} has an id with {format_pass_suffix(annotation_pass)}, but that item was not sent out for "
                "that pass. Correct the id or, after a restore, repeat `hjd-al reannotate` first."
            )

    def describe_old_id(self, response: Response) -> str:
        """Return a hint if `response` is for an earlier pass than its item's latest, or else an empty string."""
        current_pass = self._current_passes.get(response.item, 1)
        if response.annotation_pass >= current_pass:
            return ""
        return (
            "Some ids refer to the time before `hjd-al reannotate`. "
            f"New answers need the ids of the new round's file, with {format_pass_suffix(current_pass)}."
        )

    @cached_property
    def _current_passes(self) -> dict[int, int]:
        return self._reannotations.get_current_passes()
