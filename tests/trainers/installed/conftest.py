"""Tests against the trainers themselves. `make test-trainers` installs each, and names their interpreters."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from audit.environment.child import Child
from audit.runtime.local import local_executor
from tests.trainers.installed.tools import prepared_splits


class Reference:
    """The trainer's whole preparation. Importing a trainer takes longer than any test, so one process serves all."""

    def __init__(self, name, cache):
        self.python = os.environ.get(f"{name.upper()}_PYTHON") or pytest.skip(f"{name.upper()}_PYTHON is not set")
        own = Path(__file__).with_name(f"{name}_preparation.py")
        self.process = subprocess.Popen(
            [self.python, str(own if own.exists() else own.with_name("whole_preparation.py")), name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"HF_DATASETS_CACHE": str(cache)},
            text=True,
        )

    def __call__(self, config, split=0):
        return self.splits(config)[split]

    def splits(self, config):
        return prepared_splits(self.process, config if isinstance(config, list) else str(config))


class Running:
    """One trainer's reference and child. They serve module after module, until another trainer is wanted."""

    def __init__(self):
        self.name = self.reference = self.child = None
        self.ends = ExitStack()

    def turn_to(self, name, tmp_path_factory):
        if name != self.name:
            self.ends.close()
            self.name = self.child = None
            self.reference = Reference(name, tmp_path_factory.mktemp("cache"))
            self.ends.enter_context(self.reference.process)
            self.name = name

    def shared_child(self, *how):
        if not self.child:
            self.child = Child(*how)
            self.ends.callback(self.child.close)
            self.child.close = lambda: None
        return self.child


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A trainer's tests stay with one worker, so that it is imported once."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.xdist_group(getattr(item.module, "TRAINER", item.path.stem)))


@pytest.fixture(scope="session")
def running():
    own = Running()
    with own.ends:
        yield own


@pytest.fixture(scope="module")
def theirs(request, running, tmp_path_factory):
    """Also makes the module's scans share one child, into which each loads its own config."""
    running.turn_to(request.module.TRAINER, tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("audit.trainers.children.Child", running.shared_child)
        patch.setattr("audit.trainers.parsing.Child", running.shared_child)
        patch.setattr("audit.plan.plan._MOST_TRAINER_PROCESSES", 1)
        yield running.reference


@pytest.fixture
def forked_workers(monkeypatch):
    """As for a large dataset, where each worker asks its own copy of the trainer's process."""
    monkeypatch.setattr(
        "audit.pipeline.executors.local_executor", lambda context, *_: local_executor(context, workers=2, cpus=2)
    )
