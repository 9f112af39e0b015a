"""Find the item of a vote in a round's file of pairs, or in a survey with a column for each item."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from hjd_al.errors import InputError
from hjd_al.importers.matching import ItemMatcher
from hjd_al.importers.tables.columns import format_cell
from hjd_al.importers.votes.pass_ids import PassIdParser
from hjd_al.questions.display_order import SWAPPED_ID_SUFFIX, has_pairwise_question, should_swap_in_files
from hjd_al.questions.pair_sides import swap_item_texts
from hjd_al.storage import Store
from hjd_al.storage.items import ItemRepository
from hjd_al.task import MAIN_QUESTION, Item, Task
from hjd_al.util.hashing import hash_texts

_SEGMENT_BOUNDARY = re.compile(r"\s[-\u2013\u2014]\s|(?<=[?:.])\s|\n")  # between a question and the quoted text
_MAX_BOUNDARIES = 20


def is_swapped_in_file(tasks: Mapping[str, Task], item: Item, items: ItemRepository) -> bool:
    """Return whether a round's file swaps the pair `item`. It never does if another item has the marked id."""
    return should_swap_in_files(tasks, item) and not items.get_key(item.id + SWAPPED_ID_SUFFIX)


class VoteMatcher(ItemMatcher):
    """Matches votes to items, including swapped pairs and survey columns. `tasks` holds all questions."""

    def __init__(self, tasks: Mapping[str, Task], store: Store) -> None:
        super().__init__(tasks[MAIN_QUESTION], store)
        self.tasks = tasks
        self.pass_ids = PassIdParser(store.items, store.reannotations)
        self._wildcard_column = self._renumbered_column = ""  # the last column of each kind in `find_column_item`

    def match_row(self, cells: dict[str, Any], location: str, task_id: str = "") -> tuple[int, bool, int]:
        """Return the key of the row's item, whether it is a swapped pair, and the annotation pass that its id marks."""
        column = "item_id" if "item_id" in cells else "id"
        item_id, annotation_pass = self.pass_ids.split_id(format_cell(cells.get(column)).strip())
        key, is_swapped = self._match_order(
            cells | {column: item_id} if annotation_pass > 1 else cells, location, task_id
        )
        self.pass_ids.require_pass(key, annotation_pass, location)
        return key, is_swapped, annotation_pass

    def _match_order(self, cells: dict[str, Any], location: str, task_id: str) -> tuple[int, bool]:
        """Return the result of `find_item_and_order`, but raise `InputError` if the order of a pair is ambiguous."""
        key, is_swapped = self.find_item_and_order(cells, location, task_id)
        if is_swapped or key not in self._keys_sent_swapped:
            return key, is_swapped
        side_fields = list(self.task.fields[-2:])
        if not any(format_cell(cells.get(name)).strip() for name in side_fields):
            item_id = self.store.items.get_items([key])[0].id[:60]
            raise InputError(
                f"{location} has the id {item_id!r}, but that pair was sent only with its texts swapped, as "
                f"{item_id + SWAPPED_ID_SUFFIX!r}. Restore the ids of the round's file. If the labels refer to the "
                f"item's own order, add the columns {side_fields} in that order."
            )
        return key, False

    def restore_order(self, item: Item) -> Item:
        """Return the stored item for a row that a round's file has marked, and any other `item` unchanged."""
        item_id, annotation_pass = self.pass_ids.split_id(item.id)
        item = replace(item, id=item_id) if annotation_pass > 1 else item
        if item.id.endswith(SWAPPED_ID_SUFFIX) and len(item.texts) > 1 and not self.store.items.get_key(item.id):
            restored = replace(swap_item_texts(item), id=item.id.removesuffix(SWAPPED_ID_SUFFIX))
            key = self.store.items.get_key(restored.id)
            if key and (key in self._keys_sent_swapped or self.store.items.get_items([key])[0].texts == restored.texts):
                return restored
        return item

    def find_column_item(self, column: str, wildcard: str, description: str) -> str:
        """Return the id of the item that a survey's column is about.

        It tries the column's name as an id, then a text that `description` quotes, then `wildcard` as an id.
        """
        if self._has_id(column):
            return column
        if key := self._find_quoted_item(description):
            copies = self._get_copies(key)[0] if key in self._copies_by_original else [key]
            if self._get_key(wildcard) in copies:
                return wildcard
            item_id = self.store.items.get_items([key])[0].id
            self._renumbered_column = column
        elif self._has_id(wildcard):
            item_id = wildcard
            self._wildcard_column = column
        else:
            raise InputError(
                f"the column {column[:60]!r} matches --item-columns, but no item has its name or its question text. "
                "Rename it to an item's id, or pass a pattern that matches only the items' columns."
            )
        if self._wildcard_column and self._renumbered_column:
            raise InputError(
                f"no item has the question text of the column {self._wildcard_column[:60]!r}, and the column "
                f"{self._renumbered_column[:60]!r} shows that the columns' numbers are not the items' ids. "
                "Rename the first to its item's id, or leave it out of --item-columns."
            )
        return item_id

    def _find_quoted_item(self, description: str) -> int | None:
        """Return the item whose text is the longest prefix or suffix of `description` that ends at a boundary."""
        boundaries = list(islice(_SEGMENT_BOUNDARY.finditer(description), _MAX_BOUNDARIES))
        segments = [description, *(description[match.end() :] for match in boundaries)]
        segments += [description[: match.start()] for match in boundaries]
        for segment in sorted(filter(None, segments), key=len, reverse=True):
            for candidate in (segment, segment.strip("\"'\u201c\u201d \n")):
                if key := self._keys_by_text.get(hash_texts((candidate,))):
                    return key
        return None

    def _has_id(self, item_id: str) -> bool:
        item_id, _ = self.pass_ids.split_id(item_id)
        return bool(self._get_key(item_id) or self._get_key(item_id.removesuffix(SWAPPED_ID_SUFFIX)))

    @cached_property
    def _keys_sent_swapped(self) -> set[int]:
        """Keys of the pairs sent only in a round's file, with swapped texts. Such tasks have negative ids."""
        sent_tasks = self.store.campaign.get_sent_tasks() if has_pairwise_question(self.tasks) else set()
        keys = {key for task_id, key in sent_tasks if task_id < 0} - {key for task_id, key in sent_tasks if task_id > 0}
        return {
            item.key
            for item in self.store.items.get_items(keys)
            if is_swapped_in_file(self.tasks, item, self.store.items)
        }
