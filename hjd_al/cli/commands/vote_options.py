"""The options that describe a file of votes, shared by `add-votes`, `evaluate` and `simulate`."""

from typing import Annotated

from typer import Option

LabelMapOption = Annotated[
    list[str] | None,
    Option(
        "--map-label",
        metavar="SPELLING=LABEL",
        help="Read SPELLING as that label, or as no answer if LABEL is empty. Repeatable.",
    ),
]
AnnotatorColumnsOption = Annotated[
    str | None, Option(metavar="COLUMNS", help="With a column for each annotator: their names, as in ann,bo or rater*.")
]
ItemColumnsOption = Annotated[
    str | None, Option(metavar="COLUMNS", help="With a column for each item: their names, as in Q1,Q2 or Q*.")
]
