"""The pairwise question, which asks for one of two texts or an optional tie."""

import re
from functools import cached_property

from hjd_al.questions.choice import Question
from hjd_al.questions.pair_sides import compile_token_pattern, has_position_word, swap_last_two, tokenize_name
from hjd_al.task import Item
from hjd_al.util.hashing import hash_texts


class PairwiseQuestion(Question):
    storage_kind = "pair"
    is_pairwise = True
    control_style = "sides"
    supported_estimators = ("calibrated", "votes")
    supported_predictors = ("head",)

    def find_settings_error(self) -> str | None:
        if self.task.options or self.task.preset:
            return "a pair has the same labels on every item: remove options and preset"
        if len(self.task.fields) < 2:
            return f"a pair compares the last two fields, but there is only {self.task.fields[0]!r}: name two"
        if len(self.labels) > 3:
            return f"a pair has a label for each text and perhaps one for a tie, but there are {len(self.labels)}"
        return None

    @property
    def has_positional_labels(self) -> bool:
        """Whether the labels name positions, as "left" and "right" do. Such a label cannot move with its text."""
        return any(has_position_word(f"{label} {self.task.descriptions.get(label, '')}") for label in self.labels[:2])

    def get_displayed_labels(self, *, swapped: bool) -> dict[str, str]:
        if not swapped:
            return super().get_displayed_labels(swapped=False)
        stored_labels = tuple(map(self.swap_label, self.labels))
        return dict(zip(self.labels if self.has_positional_labels else stored_labels, stored_labels, strict=True))

    def swap_label(self, label: str) -> str:
        first_label, second_label = self.labels[:2]
        return {first_label: second_label, second_label: first_label}.get(label, label)

    def is_order_reversed(self, item: Item) -> bool:
        """Compare hashes, so that the canonical order is independent of which text is better."""
        swapped_texts = swap_last_two(item.texts)
        return (hash_texts(swapped_texts), swapped_texts) < (hash_texts(item.texts), item.texts)

    def has_side_reference(self, text: str) -> bool:
        return has_position_word(text) or any(pattern.search(text) for pattern in self._side_name_patterns)

    @cached_property
    def _side_name_patterns(self) -> list[re.Pattern[str]]:
        """A pattern for each word that distinguishes the two labels or the two fields."""
        name_pairs = self.labels[:2], self.task.fields[-2:]
        words = {
            word
            for first_name, second_name in name_pairs
            for word in tokenize_name(first_name) ^ tokenize_name(second_name)
        }
        return list(map(compile_token_pattern, words))
