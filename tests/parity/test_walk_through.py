import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.helpers import PROJECT


def shown_commands(page):
    """Each command of the page's console blocks, with the lines that it is shown to print."""
    blocks = re.findall(r"```console\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
    return [step.splitlines() for block in blocks for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


def run_page(page):
    """Returns what each command printed, which must hold every line that the page shows."""
    shutil.copytree(PROJECT / "examples", "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    del environment["AUDIT_PYTHON"]  # The suite sets it, and a reader has not.
    printed = {}
    for command, *shown in shown_commands(page):
        done = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment)
        printed[command] = done.stdout
        assert [line for line in shown if line not in done.stdout.splitlines()] == [], done.stdout + done.stderr
    return printed


def test_the_readme_prints_what_it_shows():
    assert len(run_page("README.md")) == 1


def test_the_walk_through_prints_what_it_shows():
    printed = run_page("docs/walk-through.md")
    assert len(printed) == 8 and "position" in printed["audit diagnose train.log"].partition("audit scan")[0]
