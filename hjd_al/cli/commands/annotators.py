"""Commands for annotator attributes and label prevalence."""

from typing import Annotated

import typer
from typer import Argument, Option

from hjd_al.cli.app import (
    ColumnMapOption,
    DirectoryOption,
    JsonFlag,
    QuestionOption,
    app,
    open_project,
    parse_assignments,
    parse_comma_list,
    print_result,
)
lazy from hjd_al.cli.output import group_tables


@app.command("add-annotators")
def add_annotators(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="FILE", help="A table with `annotator` and a column for each attribute.")],
    only: Annotated[str | None, Option(help="The columns to read, separated by commas.  [default: all]")] = None,
    columns: ColumnMapOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Store attributes of the annotators, such as an age group, to compare groups of them."""
    result = open_project(context, folder).add_annotators(
        source, columns=parse_assignments(columns, "--map"), only=parse_comma_list(only)
    )
    print_result(result, as_json, group_tables.format_annotator_import)


@app.command("shares")
def shares(
    context: typer.Context,
    by: Annotated[str | None, Option(metavar="ATTRIBUTE", help="Also for each group of annotators.")] = None,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Estimate the share of each label among all items, with 95% intervals."""
    print_result(
        open_project(context, folder).shares(by=by, question=question), as_json, group_tables.format_prevalence
    )
