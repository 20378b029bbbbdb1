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
from audit.environment.spare import spare_child, take_spare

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
    def process(self):
        return os.getpid()
    def variable(self, name):
        return os.environ.get(name), "wave" in sys.modules
    def sleep(self):
        import time
        time.sleep(600)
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


def has_ended(process):
    deadline, status = time.monotonic() + 60, Path(f"/proc/{process}/status")
    while time.monotonic() < deadline:
        try:
            if "zombie" in status.read_text():
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there does a child fork")


@on_linux
def test_a_copy_starts_as_the_child_is_and_then_goes_its_own_way(child):
    child.load("served:Counter", 5)
    child.call("add", 1)
    first, second = child.copy(), child.copy()
    assert first.has_loaded("served:Counter", 5) and not second.has_loaded("served:Counter", 6)
    assert [first.call("add", 10), second.call("add", 100), child.call("add", 0)] == [16, 106, 6]
    assert len({own.call("process") for own in (child, first, second)}) == 3


@on_linux
def test_a_copy_that_ends_or_hangs_is_told_and_spares_the_child(bare, monkeypatch):
    with closing(Child(str(bare / "bin/python"), {"PYTHONPATH": ""})) as child:
        scratch = child.load("served:Counter", 0)
        with pytest.raises(ChildFault, match=r"stopped without an answer, after printing: .*last words"):
            child.copy().call("leave")
        copy = child.copy()
        assert copy.has_loaded("served:Counter", 0)
        process = copy.call("process")
        with pytest.raises(ChildFault, match="gave no answer"):
            copy.call("sleep", effort=0.001)
        assert child.call("add", 1) == 1 and os.path.isdir(scratch)
    assert has_ended(process)


@on_linux
def test_copies_end_with_the_child_and_none_is_made_afterwards(child):
    child.load("served:Counter", 0)
    copy = child.copy()
    process = copy.call("process")
    child.close()
    assert has_ended(process) and child.copy() is None


@on_linux
def test_a_child_is_copied_behind_a_wrapper_and_in_a_deep_folder(bare, tmp_path, monkeypatch):
    wrapper, deep = tmp_path / "python", tmp_path / ("deep" * 40)
    calls = f"subprocess.call([{str(bare / 'bin/python')!r}, *sys.argv[1:]])"
    wrapper.write_text(f"#!{sys.executable}\nimport subprocess, sys\nsys.exit({calls})")
    wrapper.chmod(0o755)
    deep.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    with closing(Child(str(wrapper), {"PYTHONPATH": ""})) as child:
        child.load("served:Counter", 1)
        assert child.copy().call("add", 1) == 2


def test_a_child_imports_one_module_at_once_if_it_has_that(bare):
    for name, has_it in (("wave", True), ("absent", False)):
        with closing(Child(str(bare / "bin/python"), {"PYTHONPATH": ""}, first_import=name)) as child:
            child.load("served:Counter", 0)
            assert child.call("variable", "PYTHONPATH") == ("", has_it)


def test_a_spare_gets_its_variables_before_it_loads_and_goes_only_to_its_own_interpreter(bare):
    python = str(bare / "bin/python")
    with spare_child(str(bare)):
        child = take_spare(python, {"TIDE": "high"})
        assert take_spare(python, {}) is None
    with closing(child):
        scratch = child.load("served:Counter", 0)
        assert [child.call("variable", name)[0] for name in ("TIDE", "TMPDIR")] == ["high", scratch]
    with spare_child(str(bare)):
        assert take_spare(sys.executable, {}) is None and take_spare(python, {}) is None


def test_a_spare_that_is_not_taken_or_cannot_start_leaves_nothing(bare, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    with spare_child(str(bare)):
        assert list(scratch.iterdir())
    (broken := tmp_path / "python").write_text("no program")
    broken.chmod(0o755)
    with spare_child(str(broken)):
        assert not list(scratch.iterdir())
