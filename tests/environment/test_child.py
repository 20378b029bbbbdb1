"""Finding an interpreter, and asking a child process in it."""

import os
import subprocess
import sys
import time
import venv
from contextlib import closing
from pathlib import Path

import pytest

from audit import AuditError
from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import find_environment

SERVED = """
import os, sys
class Counter:
    def __init__(self, start):
        print("noise", flush=True)
        self.count = start
    def description(self):
        return os.getcwd()
    def add(self, more):
        self.count += more
        return self.count
    def prompt(self):
        return input()
    def refuse(self):
        raise ValueError("far " * 200 + "trust_remote_code=True")
    def leave(self):
        sys.exit("last words")
"""
KILLED_PARENT = """
import os, sys
from audit.environment.child import Child
child = Child(sys.executable)
print(child.load("served:Counter", 0), flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment that has one small module, and neither this package nor its dependencies."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    next(folder.glob("lib/*/site-packages")).joinpath("served.py").write_text(SERVED)
    return folder


@pytest.fixture
def child(bare):
    with closing(Child(str(bare / "bin/python"), {"PYTHONPATH": ""})) as own:
        yield own


def test_an_environment_is_named_by_its_folder_or_its_program_or_is_the_active_one(bare, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(bare))
    for named in (str(bare), str(bare / "bin/python"), None):
        assert find_environment(named, "served").python == str(bare / "bin/python")
    assert find_environment("none", "served") is None and find_environment(None, "absent") is None


def test_a_named_interpreter_must_exist_and_may_have_to_have_the_package(bare):
    assert find_environment(str(bare), "absent", may_lack=True) is None
    for named, may_lack in ((str(bare), False), ("no/such/python", True)):
        with pytest.raises(AuditError, match="not a Python interpreter that has absent"):
            find_environment(named, "absent", may_lack)


def test_the_object_outlives_its_exceptions_and_its_folder_goes_with_it(child):
    scratch = child.load("served:Counter", 5)
    with pytest.raises(ChildFault, match="EOFError") as prompted:
        child.call("prompt")
    with pytest.raises(ChildFault, match="ValueError: far") as refused:
        child.call("refuse")
    assert refused.value.wants_trust and not prompted.value.wants_trust
    assert [child.call("add", 2), child.call("add", 3)] == [7, 10] and os.path.isdir(scratch)
    child.close()
    assert not os.path.exists(scratch)


def test_an_exit_is_told_with_its_last_words(child):
    child.load("served:Counter", 0)
    with pytest.raises(ChildFault, match="status 1, after printing: last words") as fault:
        child.call("leave")
    assert not fault.value.kinds


@pytest.mark.parametrize(
    "target", ["tokenizing.probe:TokenizerProbe", "media.processor_child:load", "trainers.inside.rows:RowServer"]
)
def test_our_modules_for_a_child_need_none_of_our_dependencies(child, target):
    with pytest.raises(ChildFault, match=r"TypeError: .* required positional"):
        child.load(f"audit.{target}")


def test_a_child_clears_up_after_a_parent_that_was_killed():
    Path("served.py").write_text(SERVED)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])}
    run = subprocess.run([sys.executable, "-c", KILLED_PARENT], env=variables, capture_output=True, text=True)
    scratch, deadline = run.stdout.strip(), time.monotonic() + 60
    while os.path.exists(scratch) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert "audit-" in scratch and not os.path.exists(scratch)
