"""The order of the options in a judge prompt, where the option texts constrain it."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from hjd_al.questions import get_question
from hjd_al.task import Item, Task

# A capital that stands alone, as in "B is better", or any letter that ends a name, as in "model_b".
_NAMED_LETTER = re.compile(r"(?<![^\W_])(?:[A-Z](?![^\W_])|(?<!['\u2019])[a-z]\W*$)")
_NUMBERED = re.compile(r"\W*\d")


def resolve_option_order(task: Task, item: Item, requested_order: Sequence[int]) -> tuple[int, ...]:
    """Return the label index for each letter: `requested_order`, unless that would mislead the judge.

    Given the option "A. B", the reply "B" could mean the letter or the label. An option that is named after a letter
    is therefore always listed at that letter. A numeric scale is never shuffled.
    """
    texts = [task.get_label_text(item, label) for label in get_question(task).judge_options]
    original_order = tuple(range(len(texts)))
    if get_question(task).is_pairwise:  # the texts are named after the letters, and are swapped instead
        return original_order
    letter_references = [
        (position, label)
        for label, text in enumerate(texts)
        for position in _find_referenced_positions(text, len(texts))
    ]
    label_by_position = dict(letter_references)
    # One letter alone is more often a word, as in "A dog".
    if len(label_by_position) > 1 or any(len(texts[label]) == 1 for label in label_by_position.values()):
        if len(set(label_by_position.values())) < len(letter_references):  # as with "both A and B"
            return original_order
        remaining_labels = (label for label in requested_order if label not in label_by_position.values())
        return tuple(
            label_by_position[position] if position in label_by_position else next(remaining_labels)
            for position in original_order
        )
    is_scale = not task.options and sum(bool(_NUMBERED.match(text)) for text in texts) > len(texts) / 2
    return original_order if is_scale else tuple(requested_order)


def _find_referenced_positions(text: str, option_count: int) -> list[int]:
    """Return the sorted positions of the option letters that `text` mentions."""
    positions = {ascii_uppercase.index(match[0].upper()) for match in _NAMED_LETTER.findall(text)}
    return sorted(position for position in positions if position < option_count)
