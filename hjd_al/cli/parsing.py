"""Typer subclasses that reject a repeated single-value option and do not truncate command summaries."""

import sys
from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption
from typer.models import CommandFunctionType

from hjd_al.errors import InputError

_OPTION_COUNTS_KEY = f"{__name__}.given"


class _StrictCommand(TyperCommand):
    def get_short_help_str(self, limit: int = 45) -> str:
        """Return the whole first sentence regardless of `limit`. The command list wraps it."""
        return super().get_short_help_str(sys.maxsize)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _reject_repeated_options(ctx, args)
        return super().parse_args(ctx, args)


class _StrictGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _reject_repeated_options(ctx, args)
        return super().parse_args(ctx, args)


class StrictTyper(typer.Typer):
    def __init__(self, **options: Any) -> None:
        super().__init__(cls=_StrictGroup, **options)

    def run_command_line(self, arguments: list[str], program_name: str) -> None:
        """Run the application. If `arguments` name a command, Typer does not build the parsers of the others."""
        command_name = arguments[2:3] if arguments[:1] == ["-C"] else arguments[:1]
        application = copy(self)
        if commands := [command for command in self.registered_commands if [command.name] == command_name]:
            application.registered_commands = commands
        application(arguments, prog_name=program_name)

    def command(self, *names: Any, **options: Any) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(*names, cls=_StrictCommand, **options)


def _reject_repeated_options(context: typer.Context, arguments: list[str]) -> None:
    """Raise `InputError` if a single-value option occurs more than once. Typer would keep the last value."""
    # The counts are shared with the parent context, because -C may come before or after the command.
    option_counts: Counter[str] = context.meta.setdefault(_OPTION_COUNTS_KEY, Counter())
    _, _, parameters = context.command.make_parser(context).parse_args(list(arguments))
    option_counts.update(p.opts[0] for p in parameters if isinstance(p, TyperOption) and not (p.multiple or p.is_flag))
    for option, occurrences in option_counts.items():
        if occurrences > 1:
            raise InputError(f"{option} takes one value, and was given {occurrences} times. Give it once.")
