"""Turns the declarations in `audit.core.settings` into typer options."""

import inspect
import os
from collections.abc import Callable
from dataclasses import Field, fields
from glob import glob
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from audit.core.settings import flag_of
from audit.core.storage import is_remote
from audit.launch.command import COMMAND_MARK

Command = TypeVar("Command", bound=Callable[..., None])


class TakesACommand(TyperCommand):
    """Keeps the `--` before a trainer's command, as the first of the paths."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if COMMAND_MARK in args:
            at = args.index(COMMAND_MARK)
            # As usual, it may also guard the names of files that look like options.
            are_paths = all(os.path.exists(word) or is_remote(word) or glob(word) for word in args[at + 1 :])
            args = args if are_paths else [*args[:at], COMMAND_MARK, *args[at:]]
        return super().parse_args(ctx, args)


def _parameter(option: Field[Any]) -> inspect.Parameter:
    about, flag = option.metadata, flag_of(option.name)
    default = f" Default: {option.default}." if isinstance(option.default, str) else ""
    declared = typer.Option(
        f"{flag}/--no-{flag[2:]}" if about["kind"] is bool else flag,
        help=about["about"] + default,
        metavar=about["value"] or None,
        show_default=False,
    )
    kind = list[str] if about["kind"] is list else about["kind"]
    # Every default is None, so that a flag that is not given leaves room for the other sources.
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, declared]
    )


def with_options(*groups: type, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a command that takes `**options` one option for each field of the settings classes."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [_parameter(option) for group in groups for option in fields(group) if option.name not in without]
        command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return decorate
