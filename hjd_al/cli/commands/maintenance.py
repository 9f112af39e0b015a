"""Commands that check and repair a running campaign."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hjd_al.cli.app import DirectoryOption, ForceFlag, JsonFlag, QuestionOption, app, open_project, print_result
from hjd_al.errors import HjdError, InputError
lazy from hjd_al.campaign import recovery
lazy from hjd_al.cli.output import group_tables, status, tables
lazy from hjd_al.cli.output.progress import TerminalProgress
lazy from hjd_al.config.paths import REPORT_FILE
lazy from hjd_al.diagnostics import run_health_checks
lazy from hjd_al.messages import format_count
lazy from hjd_al.reporting.html import freshness

_INITIAL_REVIEW_COUNT = 50
AnnotatorArgument = Annotated[
    str, Argument(help="A pseudonym, e-mail address or name, as `hjd-al annotators` lists them.")
]
UndoFlag = Annotated[bool, Option("--undo", help="Take it back.")]


@app.command("doctor")
def doctor(context: typer.Context, as_json: JsonFlag = False, folder: DirectoryOption = None) -> None:
    """Check the settings, database, server and models, before votes or money are spent."""
    result = run_health_checks(folder or context.obj, TerminalProgress())
    print_result(result, as_json, tables.format_diagnostics)
    raise typer.Exit(any(check.state == "failed" for check in result.checks))


@app.command("annotators")
def annotators(
    context: typer.Context,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a list for paying people: ids, votes and minutes.")
    ] = None,
    force: ForceFlag = False,
    round_number: Annotated[int | None, Option("--round", metavar="N", help="Only the votes of this round.")] = None,
    details: Annotated[bool, Option("--details", help="List each person's label shares, however many people.")] = False,
    question: QuestionOption = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Show how much, how fast and how each person votes, flag what looks careless, and compare groups."""
    if out and round_number is not None:
        raise InputError("--out lists the work of all rounds, so it cannot go with --round. Pass one of them.")
    project = open_project(context, folder)
    if out:
        row_count_text = format_count(project.pay_list(out, force=force), "row")
        project.progress.say(f"Wrote {row_count_text} to {out}. It names people, so keep it private.")
    result = project.annotators(question=question, round=round_number)
    print_result(result, as_json, lambda report: group_tables.format_annotator_report(report, details=details))


@app.command("reannotate")
def reannotate(
    context: typer.Context,
    round_number: Annotated[int, Option("--round", metavar="N", help="The round whose items to send again.")],
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Send a round's items out again under the present guidelines, as far as the budget allows."""
    print_result(open_project(context, folder).reannotate(round_number), as_json, status.format_reannotation)


@app.command("review")
def review(
    context: typer.Context,
    send: Annotated[
        int | None, Option(min=0, help="How many more to send.  [default: 50 the first time, then none]")
    ] = None,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Have people check generated explanations in Label Studio, and pull their answers."""
    project = open_project(context, folder)
    if send is None:
        send = 0 if project.status().review else _INITIAL_REVIEW_COUNT
    print_result(project.review(send), as_json, status.format_review_report)


@app.command("exclude")
def exclude(
    context: typer.Context,
    who: AnnotatorArgument,
    undo: UndoFlag = False,
    ask_again: Annotated[
        bool, Option("--ask-again", help="Have others vote in their place, as far as the budget allows.")
    ] = False,
    folder: DirectoryOption = None,
) -> None:
    """Leave a person's votes out of all results. They stay stored."""
    replacements = open_project(context, folder).exclude(who, undo=undo, ask_again=ask_again)
    print(f"The votes of {who} {'count again' if undo else 'no longer count'}. Run `hjd-al update` for new estimates.")
    if ask_again:
        print(f"The next `hjd-al round` asks for {format_count(replacements.asked, 'vote')} in their place.")
    if replacements.beyond_budget:
        print(f"To replace {replacements.beyond_budget:,} more, raise budget.votes by as many and run this again.")


@app.command("erase")
def erase(
    context: typer.Context,
    who: AnnotatorArgument,
    yes: Annotated[bool, Option("--yes", help="Confirm that this cannot be undone.")] = False,
    folder: DirectoryOption = None,
) -> None:
    """Remove a person's name, votes and explanations for good."""
    if not yes:
        raise InputError("Erasing cannot be undone, and deletes the snapshots. Pass --yes, or use `hjd-al exclude`.")
    open_project(context, folder).erase(who)
    print(
        f"Erased {who}. The next `hjd-al round` deletes their answers in Label Studio. "
        "Delete the rest yourself: their account there, answers on a former server, earlier exports and backups."
    )


@app.command("withdraw")
def withdraw(
    context: typer.Context,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The items' ids.")],
    undo: UndoFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Take items out of the campaign and its results. The votes that they still lack go back to the budget."""
    item_count_text = format_count(open_project(context, folder).withdraw(ids, undo=undo), "item")
    print(
        f"{'Brought back' if undo else 'Withdrew'} {item_count_text}. "
        "The next `hjd-al round` applies that to the open items."
    )


@app.command("rename-label")
def rename_label(
    context: typer.Context, old: str, new: str, question: QuestionOption = None, folder: DirectoryOption = None
) -> None:
    """Give a label a new name. Its votes keep their meaning."""
    recovery.rename_project_label(folder or context.obj, old, new, question)
    _sync_report(context, folder)
    print(f"{old} is now called {new}. The next `hjd-al round` shows that to the annotators.")


@app.command("move")
def move(context: typer.Context, folder: DirectoryOption = None) -> None:
    """Continue the campaign on another server or board, or after its Label Studio project was deleted."""
    open_project(context, folder).move()
    print("Run `hjd-al round` to send the unfinished items, and `hjd-al studio` for the new links.")


@app.command("restore")
def restore(
    context: typer.Context,
    snapshot: Annotated[str, Argument(help="A name in snapshots/, such as round-0003, or a path.")],
    folder: DirectoryOption = None,
) -> None:
    """Take the project back to an earlier snapshot. A copy of the present database is kept."""
    backup_path = recovery.restore_snapshot(folder or context.obj, snapshot)
    _sync_report(context, folder)
    print(
        f"Restored {snapshot}. `hjd-al round` fetches the later votes from Label Studio again. "
        "Repeat any `add`, `add-votes`, `add-scores` or `withdraw` that you ran after the snapshot."
    )
    if backup_path:
        print(f"The old database is {backup_path}.")


def _sync_report(context: typer.Context, directory: Path | None) -> None:
    """Refresh the report after a repair, or mark it as outdated if the project cannot be opened yet."""
    if freshness.is_report(path := (directory or context.obj) / REPORT_FILE):
        try:
            open_project(context, directory).sync_report()
        except HjdError:
            freshness.mark_outdated(path)
