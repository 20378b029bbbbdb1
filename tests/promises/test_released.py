"""What a release offered and stored keeps working. The files in `released/` are only ever added to."""

import inspect
import json
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import polars as pl
import pytest
import typer.main

import audit
from audit.api import Options
from audit.cli.commands import app
from audit.report.files import read_stored
from audit.report.schema.fix import Manifest
from audit.report.schema.scan import ScanReport
from audit.rules.base import RULES
from tests.helpers import PROJECT, read_jsonl, run

RELEASED = PROJECT / "tests" / "released"
DOCUMENTS = ("report/report.json", "fixed/.audit/manifest.json")
TABLES = ("report/examples", "fixed/.audit/changes")


def interface():
    for name in audit.__all__:
        yield f"audit.{name}"
        item = getattr(audit, name)
        if inspect.isfunction(item):
            yield from (f"audit.{name}({parameter})" for parameter in inspect.signature(item).parameters)
        elif inspect.isclass(item):
            members = [*vars(item), *(field.name for field in (fields(item) if is_dataclass(item) else ()))]
            yield from (f"audit.{name}.{member}" for member in members if not member.startswith("_"))
    yield from (f"option {name}" for name in Options.__annotations__)
    yield from (f"rule {name}" for name in RULES)
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts))
        yield from (f"audit {name} {flag}" for flag in flags if flag.startswith("-"))


def test_no_name_is_taken_away():
    assert set((RELEASED / "interface.txt").read_text().splitlines()) - set(interface()) == set()


def keys(value, path=""):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")} | {path}
    return {found for item in value for found in keys(item, path)} | {path} if isinstance(value, list) else {path}


@pytest.fixture(params=sorted(RELEASED.glob("format-*")), ids=lambda folder: folder.name)
def stored(request):
    """A dataset, its scan and its fix, as that release left them in the working folder."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    for document in map(Path, DOCUMENTS):
        document.write_text(document.read_text().replace("{FOLDER}", str(Path.cwd())))
    return request.param


def test_a_stored_scan_is_followed_and_a_stored_fix_replaced(stored):
    assert "the limit is 16" in run("show", "train.jsonl:1", "--out", "report").stdout
    assert run("fix", "--strategy", "chunk", "--out", "report", "--output", "fixed", "--overwrite").returncode == 0
    chunks = [row["body"] for row in read_jsonl("fixed/train.jsonl")[1:]]
    source = json.loads(Path("data/train.jsonl").read_text().splitlines()[1])["body"]
    assert len(chunks) > 1 and "".join(chunks) == source


def test_what_was_stored_is_read_with_every_key_that_has_a_type(stored):
    for name, schema in zip(DOCUMENTS, (ScanReport, Manifest), strict=True):
        assert list(missing_keys(read_stored(str(Path(name).absolute())), schema)) == []


def missing_keys(value, kind):
    if is_typeddict(kind) and isinstance(value, dict):
        yield from kind.__required_keys__ - value.keys()
        for key, own in get_type_hints(kind).items():
            yield from missing_keys(value.get(key), own)
    elif get_origin(kind) in (list, dict) and value:
        for item in value.values() if isinstance(value, dict) else value:
            yield from missing_keys(item, get_args(kind)[-1])
    else:
        for choice in get_args(kind):
            yield from missing_keys(value, choice)


def test_no_key_or_column_is_taken_away(stored):
    settings = json.loads(Path(DOCUMENTS[0]).read_text())["settings"]
    audit.scan("data", out="report", **{name: settings[name] for name in ("model", "max_length", "column")})
    audit.fix(strategy="chunk", out="report", output="fixed", overwrite=True)
    for name in DOCUMENTS:
        before, now = (keys(json.loads(Path(folder, name).read_text())) for folder in (stored, "."))
        assert before - now == set()
    for name in TABLES:
        before, now = (pl.read_parquet(Path(folder, name, "part-000000.parquet")).schema for folder in (stored, "."))
        assert {column: now.get(column) for column in before} == dict(before)
