"""The English negations that the explanation checks and the quotation rules share, as regular expressions.

Each adds words of its own. A change to either alters which explanations are generated or accepted.
"""

NEGATION_WORDS = "no|not|never|none|nothing|neither|nor|cannot"
NEGATION_SUFFIX = "n['’]t"  # noqa: RUF001
