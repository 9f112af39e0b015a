"""Parse a model's scores, and infer whether they are probabilities, percentages or logits."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from hjd_al.errors import InputError
from hjd_al.importers.tables.columns import format_cell
from hjd_al.util.arrays import Floats, Mask

type ScoreScale = Literal["probabilities", "percentages", "logits"]

MAX_SCORE = 1e6
_DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MIN_PROBABILITY = -1e-4  # the bounds allow for floating-point error,
_MAX_PROBABILITY = 1.01  # which is up to 0.008 in bfloat16
_SUM_TOLERANCE = 0.025  # scores that were rounded to whole percents
_MIN_ROW_FRACTION = 0.75  # of rows that must fit a scale; a model's stated percentages do not always sum to 100
_MAX_USUAL_LOGIT = 10  # of a binary classifier


def parse_score(cell: Any, location: str) -> float:
    """Parse a number with a decimal point or a decimal comma. "85%" gives 0.85."""
    cell_text = format_cell(cell).strip().replace("\N{MINUS SIGN}", "-")
    digits = cell_text.removesuffix("%").strip()
    with suppress(ValueError):
        number = float(digits.replace(",", ".") if _DECIMAL_COMMA_PATTERN.fullmatch(digits) else digits)
        if abs(number) <= MAX_SCORE:
            return number / 100 if cell_text.endswith("%") else number
    raise InputError(
        f"{location} has the score {cell_text[:40]!r}. Write a probability or a logit as a number such as 0.25, "
        f"between -{MAX_SCORE:,.0f} and {MAX_SCORE:,.0f}."
    )


def infer_score_scale(scores: Floats, locations: Sequence[str], *, is_multilabel: bool) -> ScoreScale:
    """Infer the scale of `scores`, of shape (n_rows, n_labels). `locations` names each row.

    Raises `InputError` if most rows fit one scale and another row does not, so that one wrong value, such as
    the missing-value code -99, cannot turn the whole table into logits.
    """
    if _is_in_unit_range(scores).all():
        return "probabilities"
    if is_multilabel and np.abs(scores).max() < 1:  # cosine similarities, of which few are negative
        return "logits"
    upper_bounds: dict[ScoreScale, int] = {"probabilities": 1, "percentages": 100}
    for scale, upper_bound in upper_bounds.items():
        fractions = scores / upper_bound
        in_range = _is_in_unit_range(fractions)
        if not is_multilabel:
            fits_scale = in_range & (np.abs(fractions.sum(axis=1) - 1) <= _SUM_TOLERANCE)
        else:
            fits_scale = in_range & (scale == "probabilities" or scores.max() > _MAX_USUAL_LOGIT)
        if fits_scale.mean() < _MIN_ROW_FRACTION:
            continue
        if not in_range.all():
            raise InputError(
                f"{locations[int(in_range.argmin())]} has a score outside 0 to {upper_bound}, but most rows hold "
                f"{scale}. Correct it, or leave the cell empty."
            )
        return scale
    return "logits"


def _is_in_unit_range(scores: Floats) -> Mask:
    """Return a mask of shape (n_rows,) that is true where all of a row's scores lie between 0 and 1."""
    return np.asarray(((scores >= _MIN_PROBABILITY) & (scores <= _MAX_PROBABILITY)).all(axis=1))
