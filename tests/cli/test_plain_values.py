"""The short way to read a command line gives what typer's own gives."""

import subprocess
import sys

import pytest
import typer.main

from audit.cli import help as help_module
from audit.cli.commands import app
from tests.helpers import GPT2, write_jsonl

NAMES = list(typer.main.get_command(app).commands)


def parsed(name, arguments):
    command = typer.main.get_command(app).commands[name]
    try:
        values = command.make_context(name, list(arguments)).params
    except Exception as error:
        return type(error).__name__, str(error)
    return {
        key: list(value) if isinstance(value, list | tuple) else (type(value), value) for key, value in values.items()
    }


def command_lines(name):
    yield from ([], ["a"], ["a", "b"])
    for parameter in typer.main.get_command(app).commands[name].params:
        for flag in filter(lambda word: word.startswith("-"), [*parameter.opts, *parameter.secondary_opts]):
            yield from ([["a", flag]] if parameter.is_flag else (["a", flag, value] for value in ("007", "1_0", "x")))


@pytest.mark.parametrize("name", NAMES)
def test_every_option_is_read_as_typer_reads_it(name, monkeypatch):
    lines = list(command_lines(name))
    quick = [parsed(name, line) for line in lines]
    monkeypatch.setattr(help_module, "take_plain_values", lambda parameters: None)
    assert quick == [parsed(name, line) for line in lines]


def test_an_ordinary_scan_does_not_import_pydantic():
    write_jsonl("a.jsonl", [{"text": "Fog came in."}])
    command = [sys.executable, "-X", "importtime", "-m", "audit", "scan", "a.jsonl", "--model", GPT2]
    done = subprocess.run([*command, "--max-length", "64", "--python", "none"], capture_output=True, text=True)
    assert done.returncode == 0 and "pydantic" not in done.stderr
