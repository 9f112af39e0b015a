"""The `invite` command."""

from typing import Annotated

import typer
from typer import Argument, Option

from hjd_al.cli.app import (
    DirectoryOption,
    JsonFlag,
    app,
    open_project,
    print_result,
)
from hjd_al.errors import InputError
lazy from hjd_al.schemas import Invitation


@app.command("invite")
def invite(
    context: typer.Context,
    name: Annotated[str | None, Argument(metavar="NAME", help="Any name, or the person's e-mail address.")] = None,
    votes: Annotated[int | None, Option(min=1, help="The most votes that they can give.")] = None,
    guest: Annotated[
        bool, Option("--guest", help="Make them a guest, who answers items that the team has finished.")
    ] = False,
    revoke: Annotated[bool, Option("--revoke", help="End their access. Their votes stay.")] = False,
    study: Annotated[bool, Option("--study", help="Print the paid study's link. Give no NAME.")] = False,
    preview: Annotated[
        bool, Option("--preview", help="Print a link to try the paid study, which stores no vote. Give no NAME.")
    ] = False,
    as_json: JsonFlag = False,
    folder: DirectoryOption = None,
) -> None:
    """Print a personal link that opens on the first item, with no sign-up."""
    study = study or preview
    if study == (name is not None) or (study and (votes or guest or revoke)):
        raise InputError("Give a name, as in `hjd-al invite ann`, or --study or --preview alone for the paid study.")
    project = open_project(context, folder)
    if name is None:
        crowd_settings = project.settings.crowd
        result = Invitation(
            name=None, link=project.study_link(preview=preview), votes=crowd_settings.items, guest=crowd_settings.guests
        )
    else:
        result = project.invite(name, votes=votes, guest=guest, revoke=revoke)
    print_result(result, as_json, lambda _: result.link or f"{result.name} can no longer come in. Their votes stay.")
