"""The commands that set a project up and collect votes."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hjd_al.cli.app import (
    ColumnMapOption,
    DatasetConfigOption,
    DatasetSplitOption,
    DirectoryOption,
    DryRunFlag,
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
lazy from hjd_al.campaign.round import validate_round_options
lazy from hjd_al.cli.output import status
lazy from hjd_al.config.paths import SETTINGS_FILE
lazy from hjd_al.project import Project
lazy from hjd_al.questions.rating import is_numeric_scale, sort_numeric_labels

_FOLLOW_NICENESS = 10  # annotators wait for the server, which may share the cores with an update


@app.command("init")
def init(
    context: typer.Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="The new project's folder.")],
    task: Annotated[str | None, Option(help="A ready-made task. The only one is nli.")] = None,
    kind: Annotated[
        str | None, Option(help="choice (one label), rating (a scale), multi (any labels) or pair (compare two texts).")
    ] = None,
    labels: Annotated[str | None, Option(help="Your own labels, separated by commas.")] = None,
    fields: Annotated[
        str | None, Option(help="The text columns of an item, separated by commas.  [default: text]")
    ] = None,
    options: Annotated[
        int | None, Option(min=2, max=26, help="In place of --labels: each item brings this many options of its own.")
    ] = None,
    question: Annotated[str | None, Option(help="What annotators are asked.")] = None,
    guidelines: Annotated[str | None, Option(help="Instructions for annotators and models, in Markdown.")] = None,
    models: Annotated[
        str, Option(help="The set of models: default, small for a quick try, or multilingual.")
    ] = "default",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set any key of hjd-al.toml. Repeatable.")
    ] = None,
) -> None:
    """Make a new project."""
    if labels and options:
        raise InputError("With --options, the labels are the positions A, B and so on. Leave --labels out.")
    if not task and not ((labels or options) and question):
        raise InputError('Pass --task nli, or your own task: --labels a,b --fields text --question "...".')
    task_options: dict[str, Any] = {
        "preset": task and task.lower(),
        "kind": kind and kind.lower(),
        "labels": parse_comma_list(labels) or list(ascii_uppercase[: options or 0]),
        "options": bool(options),
        "fields": parse_comma_list(fields if task else fields or "text"),
        "question": question,
        "guidelines": guidelines,
    }
    task_table = {key: value for key, value in task_options.items() if value}
    overrides = parse_assignments(settings, "--set")
    is_scale_inferred = not (kind or "task.kind" in overrides) and is_numeric_scale(task_options["labels"])
    if is_scale_inferred:
        task_table |= {"kind": "rating", "labels": sort_numeric_labels(task_options["labels"])}
    for key, value in {
        "kind": kind,
        "labels": labels,
        "fields": fields,
        "question": question,
        "guidelines": guidelines,
    }.items():
        if value and f"task.{key}" in overrides:
            raise InputError(f"task.{key} was given twice, by --{key} and by --set. Give it once.")
    with Project.create(context.obj / folder, task_table, models=models, settings=overrides) as project:
        if is_scale_inferred:
            print(
                "The labels are all numbers, so they are taken as a rating scale. "
                'If their order means nothing, set kind = "choice" under [task].'
            )
        print(f"Made {project.folder / SETTINGS_FILE}. Next, go to {project.folder} and run `hjd-al add FILE`.")


@app.command("add")
def add(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="FILE", help="CSV, TSV, JSON, JSON Lines, Parquet, xlsx or a data set.")],
    columns: ColumnMapOption = None,
    split: DatasetSplitOption = None,
    config: DatasetConfigOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Add items: one column for each of the task's fields, and an optional id."""
    result = open_project(context, folder).add(
        source, columns=parse_assignments(columns, "--map"), split=split, config=config
    )
    print_result(result, as_json, lambda import_result: status.format_import_result(import_result, "item"))


@app.command("add-votes")
def add_votes(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="FILE", help="A table, or a Label Studio export.")],
    columns: ColumnMapOption = None,
    label_map: LabelMapOption = None,
    split: DatasetSplitOption = None,
    config: DatasetConfigOption = None,
    annotators: AnnotatorColumnsOption = None,
    item_columns: ItemColumnsOption = None,
    annotator_name: Annotated[str, Option(metavar="NAME", help="The annotator of every vote in the file.")] = "",
    model_explanations: Annotated[bool, Option("--model-explanations", help="A model wrote the explanations.")] = False,
    holdout: Annotated[bool, Option("--holdout", help="Keep some of these items to test the predictor on.")] = False,
    replace: Annotated[bool, Option("--replace", help="Let the file correct votes that were added before.")] = False,
    server: Annotated[
        str, Option(metavar="NAME", help="Name this source, if other people elsewhere have the same ids.")
    ] = "",
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Add votes made elsewhere: item_id, annotator, label and an optional explanation."""
    result = open_project(context, folder).add_votes(
        source,
        columns=parse_assignments(columns, "--map"),
        label_map=parse_assignments(label_map, "--map-label"),
        split=split,
        config=config,
        annotators=parse_comma_list(annotators),
        item_columns=parse_comma_list(item_columns),
        annotator_name=annotator_name,
        model_explanations=model_explanations,
        hold_out=holdout,
        server=server,
        replace=replace,
        question=question,
    )
    print_result(result, as_json, lambda import_result: status.format_import_result(import_result, "vote"))


@app.command("studio")
def studio(
    context: typer.Context,
    host: Annotated[
        str | None, Option(help="The address to listen on: 0.0.0.0 lets other machines in.  [default: as last time]")
    ] = None,
    port: Annotated[
        int | None,
        Option(min=1, max=65535, help="The port to listen on.  [default: as last time, or a free one from 8080]"),
    ] = None,
    public_url: Annotated[
        str | None, Option(help='The proxy address that annotators use, or "" for none.  [default: as last time]')
    ] = None,
    folder: DirectoryOption = None,
) -> None:
    """Run the project's private Label Studio, and print the annotators' links."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # each must stop the server too
        signal.signal(signal_number, signal.default_int_handler)
    project = open_project(context, folder)
    with suppress(KeyboardInterrupt), project.studio(host=host, port=port, public_url=public_url) as server:
        print(
            f"Invite link (to sign up, once): {server.invite_link}\nLabelling link: {server.labelling_link}", flush=True
        )
        if server.study_link:
            print(f"Study link: {server.study_link}", flush=True)
        if server.wait:
            project.progress.say("Leave this running, and use `hjd-al round` in another terminal. Ctrl-C stops it.")
            server.wait()


@app.command("round")
def round_(
    context: typer.Context,
    wait: Annotated[bool, Option("--wait", help="Wait until enough votes are in, then start the next round.")] = False,
    follow: Annotated[
        bool, Option("--follow", help="Keep sending rounds until the budget or the items run out.")
    ] = False,
    now: Annotated[bool, Option("--now", help="Start the next round, however few votes are in.")] = False,
    close_stalled: Annotated[
        bool, Option("--close-stalled", help="Stop waiting for votes that no present annotator can give.")
    ] = False,
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Fetch new votes and, once enough are in, update the estimates and send out the next items."""
    validate_round_options(now=now, wait=wait, follow=follow, close_stalled=close_stalled, dry_run=dry_run)
    project = open_project(context, folder)
    if follow:
        os.nice(_FOLLOW_NICENESS)
    report = (
        project.preview_round(now=now)
        if dry_run
        else project.round(now=now, wait=wait, follow=follow, close_stalled=close_stalled)
    )
    print_result(report, as_json, status.format_round_report)


@app.command("update")
def update(
    context: typer.Context, dry_run: DryRunFlag = False, as_json: JsonFlag = False, folder: DirectoryOption = None
) -> None:
    """Bring the estimates and the predictor up to date with the stored votes. It needs no Label Studio."""
    project = open_project(context, folder)
    if dry_run:
        usages = project.forecast()
        print(
            f"[{', '.join(usage.model_dump_json(indent=2) for usage in usages)}]"
            if as_json
            else status.format_usage_forecast(usages)
        )
    else:
        print_result(project.update(), as_json, status.format_update_summary)
