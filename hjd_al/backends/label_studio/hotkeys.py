"""Assign a hotkey to each choice. For None, Label Studio assigns the next unused key of 1, 2, 3..."""

import re
from collections.abc import Iterator, Mapping, Sequence

from hjd_al.questions import Question
from hjd_al.task import MAIN_QUESTION

_LETTERS = "qwetasdfgzxcvbiopjklm"  # unused by Label Studio, without the review page's y and n
_MODIFIERS = ("", "shift+")  # browsers use the digits with Alt and Ctrl
Hotkeys = list[str | None]


def assign_hotkeys(texts: Sequence[str]) -> Hotkeys:
    """Return the hotkeys for a single question's choices.

    A choice such as "0" or "2 stars" gets its digit, and the other choices then get letters.
    """
    digits = _extract_digits(texts)
    return _resolve_hotkeys(digits, "", iter(_LETTERS)) if any(digits) else digits


def assign_page_hotkeys(questions: Mapping[str, Question]) -> dict[str, Hotkeys]:
    """Return the hotkeys by question name.

    Questions with numeric labels get digits, or the first question if there is none. The others get letters.
    """
    letters = iter(_LETTERS)
    modifiers = iter(_MODIFIERS)
    digits = {name: _extract_digits(_list_choice_names(question)) for name, question in questions.items()}
    main_question = questions[MAIN_QUESTION]
    keys = dict[str, Hotkeys]()
    if main_question.task.options:  # its keys differ from item to item
        next(modifiers)
        letters = iter(_LETTERS[len(main_question.labels) :])
        keys[MAIN_QUESTION] = []
    elif not (main_question.is_pairwise or any(map(any, digits.values()))):
        keys[MAIN_QUESTION] = digits[MAIN_QUESTION]
    for name, question_digits in digits.items():
        if name not in keys:
            keys[name] = _resolve_hotkeys(
                question_digits, next(modifiers, None) if any(question_digits) else None, letters
            )
    return keys


def _list_choice_names(question: Question) -> list[str]:
    """Return the name of each choice, or an empty string where no hotkey can be derived from it."""
    if question.is_pairwise:  # a label such as "1" is swapped with its text, but hotkeys are not
        return [""] * len(question.labels)
    if question.scale and not any(_extract_digits(question.labels)):
        return [f"{point:g}" for point in question.scale]
    return [*question.labels, ""] if question.is_multilabel else list(question.labels)


def _extract_digits(texts: Sequence[str]) -> Hotkeys:
    matches = [re.match(r"\+?(\d)(?![.,]?\d)", text) for text in texts]
    return [str(int(match[1])) if match else None for match in matches]


def _resolve_hotkeys(digits: Hotkeys, modifier: str | None, letters: Iterator[str]) -> Hotkeys:
    return [
        modifier + digit if digit and modifier is not None and digits.count(digit) == 1 else next(letters, None)
        for digit in digits
    ]
