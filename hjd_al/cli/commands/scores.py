"""The commands that add another model's scores, and compare the models."""

from typing import Annotated
lazy import json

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
    print_result,
)
from hjd_al.cli.commands.vote_options import LabelMapOption
from hjd_al.errors import InputError
lazy from hjd_al.cli.output.tables import format_table
lazy from hjd_al.messages import format_count
lazy from hjd_al.messages.model_comparison import build_comparison_tables, summarize_comparison
lazy from hjd_al.schemas import ModelComparison, ScoreImportResult


@app.command("add-scores")
def add_scores(
    context: typer.Context,
    name: Annotated[str, Option(help="What to call these scores, such as the model's name.")],
    source: Annotated[
        str | None, Argument(metavar="FILE", help="A table with `item_id`, and `label` or a column for each label.")
    ] = None,
    question: QuestionOption = None,
    replace: Annotated[bool, Option("--replace", help="Replace all earlier scores of this name.")] = False,
    remove: Annotated[bool, Option("--remove", help="Remove the scores of this name. Give no FILE.")] = False,
    columns: ColumnMapOption = None,
    label_map: LabelMapOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Store any model's labels, probabilities or logits. The votes decide how much weight they get."""
    if remove == (source is not None):
        raise InputError("Give either a FILE with scores, or --remove.")
    project = open_project(context, folder)
    if source is None:
        project.remove_scores(name, question=question)
        print(json.dumps({"removed": name}) if as_json else f"Removed {name}. The next update does without it.")
    else:
        result = project.add_scores(
            source,
            name,
            question=question,
            columns=parse_assignments(columns, "--map"),
            label_map=parse_assignments(label_map, "--map-label"),
            replace=replace,
        )
        print_result(result, as_json, _format_score_import)


@app.command("compare-models")
def compare_models(
    context: typer.Context,
    epsilon: Annotated[
        float,
        Option(help="The margin that a model is allowed: 0.1 against a crowd, 0.15 skilled people, 0.2 experts."),
    ] = 0.1,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Score each model against the votes, and test whether it could replace an annotator."""
    comparison = open_project(context, folder).compare_models(epsilon=epsilon, question=question)
    print_result(comparison, as_json, _format_comparison)


def _format_comparison(comparison: ModelComparison) -> str:
    sections = [summarize_comparison(comparison) + comparison.notes]
    sections += [
        [f"{table.caption}:", *format_table(table.rows), table.legend] for table in build_comparison_tables(comparison)
    ]
    return "\n\n".join(map("\n".join, sections))


def _format_score_import(result: ScoreImportResult) -> str:
    lines = [f"Stored the {result.read_as} of {result.name} for {format_count(result.items, 'item')}."]
    lines += [*map(str, result.left_out), *result.notes]
    if result.voted_without_scores:
        lines.append(
            f"The file lacks {format_count(result.voted_without_scores, 'item')} with votes, so it cannot help there."
        )
    lines.append("The next update gives them their weight, and `hjd-al compare-models` scores them against the votes.")
    return "\n".join(lines)
