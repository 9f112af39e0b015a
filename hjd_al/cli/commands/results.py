"""The commands that show, write and forecast results."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hjd_al.cli.app import (
    ColumnMapOption,
    CrowdFileArgument,
    DatasetConfigOption,
    DatasetSplitOption,
    DirectoryOption,
    ForceFlag,
    JsonFlag,
    QuestionOption,
    app,
    open_project,
    parse_assignments,
    parse_comma_list,
    print_result,
)
from hjd_al.cli.commands.vote_options import AnnotatorColumnsOption, ItemColumnsOption, LabelMapOption
from hjd_al.errors import InputError
lazy from hjd_al.cli.output import plan_tables, tables
lazy from hjd_al.cli.output.status import format_status
lazy from hjd_al.messages import format_count
lazy from hjd_al.messages.llms import describe_judging_forecast, describe_usage_forecast
lazy from hjd_al.messages.model_export import describe_model_export
lazy from hjd_al.project import Project
lazy from hjd_al.schemas import LLMUsage

JudgeFlag = Annotated[bool, Option("--judge", help="Also ask the judges about these items. It resumes when run again.")]
JudgeDryRunFlag = Annotated[
    bool, Option("--dry-run", help="With --judge: only forecast its prompts, time and cost, and write nothing.")
]


@app.command("status")
def status(
    context: typer.Context,
    details: Annotated[bool, Option("--details", help="Add the measurements behind the findings.")] = False,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Show progress, spend, quality and what to do next."""
    print_result(
        open_project(context, folder).status(),
        as_json,
        lambda project_status: format_status(project_status, details=details),
    )


@app.command("report")
def report(
    context: typer.Context,
    out: Annotated[Path | None, Option(help="The file to write.  [default: report.html in the project]")] = None,
    folder: DirectoryOption = None,
) -> None:
    """Write the HTML report from the latest update. Later commands keep it current."""
    print(f"Wrote {open_project(context, folder).report(out)}.")


@app.command("export")
def export(
    context: typer.Context,
    out: Annotated[Path, Argument(help="A .jsonl, .csv or .parquet file, or a folder for a Hugging Face data set.")],
    everything: Annotated[bool, Option("--all", help="Add the items without votes, with a prediction.")] = False,
    votes_only: Annotated[bool, Option("--votes-only", help="Leave out what models inferred, and run none.")] = False,
    ids_only: Annotated[bool, Option("--ids-only", help="Leave out the items' texts and the explanations.")] = False,
    single_votes: Annotated[
        bool, Option("--single-votes", help="Write a row for each vote, under pseudonyms.")
    ] = False,
    by: Annotated[
        str | None, Option(metavar="ATTRIBUTE", help="Add the MJDs of each group of annotators with this attribute.")
    ] = None,
    judge: JudgeFlag = False,
    dry_run: JudgeDryRunFlag = False,
    force: ForceFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Write the data set: each item's votes, MJD and explanations. Runs `update` first if that is due."""
    _validate_dry_run(dry_run=dry_run, judge=judge)
    project = open_project(context, folder)
    if dry_run:
        _print_judging_forecast(project, project.forecast_judging())
        return
    row_count = project.export(
        out,
        everything=everything,
        votes_only=votes_only,
        ids_only=ids_only,
        single_votes=single_votes,
        by=by,
        judge=judge,
        force=force,
    )
    print(f"Wrote {format_count(row_count, 'vote' if single_votes else 'item')} to {out}.")


@app.command("predict")
def predict(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="FILE", help="Items, in any format that `add` reads.")],
    out: Annotated[Path, Option(help="A .jsonl, .csv or .parquet file.")],
    columns: ColumnMapOption = None,
    split: DatasetSplitOption = None,
    config: DatasetConfigOption = None,
    annotator: Annotated[
        str | None, Option(metavar="NAME", help="Predict this person's answers. The file has only their pseudonym.")
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="ATTRIBUTE", help="Add a prediction for each group of annotators with this attribute."),
    ] = None,
    judge: JudgeFlag = False,
    dry_run: JudgeDryRunFlag = False,
    force: ForceFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Predict the distribution of each item in a file. Runs `update` first if that is due."""
    _validate_dry_run(dry_run=dry_run, judge=judge)
    project = open_project(context, folder)
    column_map = parse_assignments(columns, "--map")
    if dry_run:
        _print_judging_forecast(
            project, project.forecast_judging(source, columns=column_map, split=split, config=config)
        )
        return
    row_count = project.predict(
        source,
        out,
        columns=column_map,
        split=split,
        config=config,
        judge=judge,
        annotator=annotator,
        by=by,
        force=force,
    )
    print(f"Wrote {format_count(row_count, 'prediction')} to {out}.")


def _validate_dry_run(*, dry_run: bool, judge: bool) -> None:
    if dry_run and not judge:
        raise InputError("--dry-run forecasts the prompts of --judge. Add --judge, or run `hjd-al update --dry-run`.")


def _print_judging_forecast(project: Project, usages: list[LLMUsage]) -> None:
    print("\n".join(describe_judging_forecast(usages)))
    if update_lines := describe_usage_forecast(project.forecast()):
        print("\n".join(["An update is due first.", *update_lines]))


@app.command("export-model")
def export_model(
    context: typer.Context,
    out: Annotated[Path, Argument(metavar="DIR", help="A new folder, or that of an earlier export.")],
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Write the predictor with a model card, for use without hjd-al. Runs `update` first if that is due."""
    result = open_project(context, folder).export_model(out, question=question)
    print_result(result, as_json, lambda export: "\n".join(describe_model_export(export)))


@app.command("evaluate")
def evaluate(
    context: typer.Context,
    crowd: CrowdFileArgument,
    columns: ColumnMapOption = None,
    label_map: LabelMapOption = None,
    annotators: AnnotatorColumnsOption = None,
    item_columns: ItemColumnsOption = None,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Measure how close the MJDs and the predictor come to a large crowd whose votes you have."""
    result = open_project(context, folder).evaluate(
        crowd,
        columns=parse_assignments(columns, "--map"),
        label_map=parse_assignments(label_map, "--map-label"),
        annotators=parse_comma_list(annotators),
        item_columns=parse_comma_list(item_columns),
        question=question,
    )
    print_result(result, as_json, tables.format_evaluation)


@app.command("simulate")
def simulate(
    context: typer.Context,
    crowd: CrowdFileArgument,
    selectors: Annotated[
        str | None, Option(help="Those to compare with random, separated by commas.  [default: all]")
    ] = None,
    allocations: Annotated[
        bool, Option("--allocations", help='Compare round.top_up = "auto" with the same votes on every item instead.')
    ] = False,
    trials: Annotated[
        int | None, Option(min=2, help="How often to repeat the campaign.  [default: 10, or 3 with fine-tuning]")
    ] = None,
    rounds: Annotated[
        int | None, Option(min=1, help="Rounds in each trial.  [default: 10, if the budget and the items last]")
    ] = None,
    team: Annotated[int | None, Option(min=1, help="Take all votes from this many of the crowd's people.")] = None,
    out: Annotated[Path | None, Option(help="The folder for results.  [default: simulation/ in the project]")] = None,
    columns: ColumnMapOption = None,
    label_map: LabelMapOption = None,
    annotators: AnnotatorColumnsOption = None,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Rehearse the campaign on recorded votes, and compare the selectors. It resumes when run again."""
    result = open_project(context, folder).simulate(
        crowd,
        selectors=parse_comma_list(selectors),
        allocations=allocations,
        trials=trials,
        rounds=rounds,
        team=team,
        out=out,
        question=question,
        columns=parse_assignments(columns, "--map"),
        label_map=parse_assignments(label_map, "--map-label"),
        annotators=parse_comma_list(annotators),
    )
    print_result(result, as_json, tables.format_simulation)


@app.command("plan")
def plan(
    context: typer.Context,
    votes: Annotated[
        int | None,
        Argument(min=1, help="The votes you can pay for.  [default: the rest of the budget, or the target's]"),
    ] = None,
    items: Annotated[int | None, Option(min=1, help="The size of the data set that you want.")] = None,
    people: Annotated[
        int | None, Option(min=1, help="How many people will vote.  [default: the present team, or else 3]")
    ] = None,
    seconds_per_vote: Annotated[
        float | None, Option(min=0, help="How long one vote takes.  [default: as measured here, or else 30]")
    ] = None,
    vote_price: Annotated[float | None, Option(min=0, help="What one vote costs.")] = None,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Say how many items to label, with how many votes each and how many people, and what that costs."""
    project = open_project(context, folder)
    if not (votes := votes or project.status().budget_left or None) and not project.settings.budget.target_error:
        raise InputError("Say how many votes you can pay for, as in `hjd-al plan 3000`.")
    result = project.plan(
        votes, items=items, people=people, seconds_per_vote=seconds_per_vote, vote_price=vote_price, question=question
    )
    print_result(result, as_json, plan_tables.format_plan)
