"""`--help` as plain text: examples first, then the options by purpose. No name is ever cut to fit."""

from __future__ import annotations

import shutil
import textwrap
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

from audit.cli.plain_values import take_plain_values
from audit.core.settings import PANELS

_WIDEST_PAGE, _NARROWEST_PAGE = 100, 50
_TEXT_COLUMN = 26


def _entry(name: str, about: str, width: int) -> list[str]:
    indent = " " * _TEXT_COLUMN
    lines = textwrap.wrap(about, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    if lines and len(name) + 4 <= _TEXT_COLUMN:
        return [f"  {name}".ljust(_TEXT_COLUMN) + lines[0].lstrip(), *lines[1:]]
    return [f"  {name}", *lines]


def _is_option(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def _name(parameter: Any) -> str:
    if not _is_option(parameter):
        return str(parameter.metavar)
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return f"{names} {parameter.metavar}" if parameter.metavar else names


def _sections(command: Any, context: Any) -> dict[str, list[tuple[str, str]]]:
    sections: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, own in getattr(command, "commands", {}).items():
        sections["Commands"].append((name, own.help.partition(". ")[0].removesuffix(".") + "."))
    for parameter in command.get_params(context):
        panel = getattr(parameter, "rich_help_panel", None)
        title = "Arguments" if not _is_option(parameter) else panel if panel in PANELS else "Options"
        sections[title].append((_name(parameter), parameter.help or ""))
    return {title: sections[title] for title in ("Commands", "Arguments", *PANELS, "Options") if title in sections}


def _print_help(command: Any, context: Any) -> None:
    width = max(min(shutil.get_terminal_size().columns - 1, _WIDEST_PAGE), _NARROWEST_PAGE)
    sections = _sections(command, context)
    arguments = [name for name, _ in sections.get("Arguments", ())] or ["COMMAND"]
    lines = [f"Usage: {context.command_path} {' '.join(arguments)} [OPTIONS]", "", *textwrap.wrap(command.help, width)]
    # An example stays on one line, so that it can be copied.
    lines += ["", "Examples:", *(f"  {example}" for example in command.epilog.splitlines())]
    for title, entries in sections.items():
        lines += ["", f"{title}:", *(line for name, about in entries for line in _entry(name, about, width))]
    print("\n".join(lines), end="\n" if "Commands" in sections else "")


class Command(TyperCommand):
    """Its `epilog` holds the examples, one a line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        take_plain_values(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_help(self, ctx)


class Program(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        take_plain_values(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _print_help(self, ctx)
