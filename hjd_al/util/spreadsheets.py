"""Escape CSV cells against formula injection in spreadsheet applications."""

import re
from typing import Any

# Leading apostrophes also match, so that a text that starts with '= is distinguishable from an escaped one.
_FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?$)(\s*[=+@-]|[\t\r])")


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def strip_formula_escape(cell: str) -> str:
    """Return the original text of a cell that `escape_formula` returned."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
