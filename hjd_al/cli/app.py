"""The Typer application, and the options and helper functions that its commands share."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
lazy from pydantic import BaseModel

from hjd_al.cli.parsing import StrictTyper
from hjd_al.errors import InputError
from hjd_al.util.version import VERSION
lazy from hjd_al.cli.output.progress import TerminalProgress
lazy from hjd_al.project import Project

app = StrictTyper(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

DirectoryOption = Annotated[
    Path | None, Option("-C", metavar="DIR", help="The project's folder, if not the current one.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
ColumnMapOption = Annotated[
    list[str] | None, Option("--map", metavar="NAME=COLUMN", help="Your file's COLUMN holds NAME. Repeatable.")
]
DatasetSplitOption = Annotated[str | None, Option(help="The split of a Hugging Face data set.")]
DatasetConfigOption = Annotated[str | None, Option(help="The config of a Hugging Face data set.")]
QuestionOption = Annotated[
    str | None, Option("--question", metavar="NAME", help="Use this further question instead of the main one.")
]
ForceFlag = Annotated[bool, Option("--force", help="Replace a file that this project did not write.")]
CrowdFileArgument = Annotated[
    Path, Argument(help="A file with many votes for each item, which stands for the true split.")
]
DryRunFlag = Annotated[bool, Option("--dry-run", help="Say what would happen and cost, and change nothing.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hjd-al {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    folder: DirectoryOption = None,
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Estimate how a large crowd would label each item, from a few votes.

    The estimate for an item is called its MJD (model judgment distribution). Start with `hjd-al init`, and
    `hjd-al status` then tells you each next step.
    """
    context.obj = folder or Path()
    import_sqlite_utils_core()


def open_project(context: typer.Context, directory: Path | None) -> Project:
    return context.with_resource(Project(directory or context.obj, TerminalProgress()))


def import_sqlite_utils_core() -> None:
    """Import sqlite-utils without pandas, click and dateutil, which would double the time of a short command.

    It imports pandas to map one column type, and the others for its own command line.
    """
    if "pandas" in sys.modules or sys.get_lazy_imports() != "normal":
        return
    import_module("numpy")  # its imports must not be filtered
    sys.modules["pandas"] = None  # type: ignore[assignment]  # makes importing it fail
    sys.set_lazy_imports_filter(lambda importer, *_: importer.startswith("sqlite_utils."))
    sys.set_lazy_imports("all")
    try:
        import_module("sqlite_utils")
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)
        del sys.modules["pandas"]


def print_result[Result: BaseModel](result: Result, as_json: bool, format_result: Callable[[Result], str]) -> None:
    print(result.model_dump_json(indent=2) if as_json else format_result(result))


def parse_comma_list(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def parse_assignments(assignments: list[str] | None, option: str) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable `option` into a dictionary."""
    if invalid_assignments := [assignment for assignment in assignments or [] if "=" not in assignment]:
        raise InputError(f"{option} {invalid_assignments[0]} has no value. Write it as {option} NAME=VALUE.")
    values: dict[str, str] = {}
    for name, value in (assignment.split("=", 1) for assignment in assignments or []):
        if values.setdefault(name, value) != value:
            raise InputError(f"{option} {name} was given twice, with different values. Give it once.")
    return values
