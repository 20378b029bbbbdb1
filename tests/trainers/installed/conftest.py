"""Tests against LLaMA-Factory and axolotl. `make test-trainers` installs both, and names their interpreters."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from audit.trainers import children as pool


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
        print(
            json.dumps([os.getcwd(), config if isinstance(config, list) else str(config)]),
            file=self.process.stdin,
            flush=True,
        )
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["splits"]


@pytest.fixture(scope="module")
def theirs(request, tmp_path_factory):
    """Also makes the module's scans share one child, into which each loads its own config."""
    reference, children, start = Reference(request.module.TRAINER, tmp_path_factory.mktemp("cache")), [], pool.Child

    def shared_child(*how):
        if not children:
            children.append(own := start(*how))
            request.addfinalizer(own.close)
            own.close = lambda: None
        return children[0]

    with reference.process, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "Child", shared_child)
        patch.setattr("audit.trainers.parsing.Child", shared_child)
        patch.setattr("audit.plan.plan._MOST_TRAINER_PROCESSES", 1)
        yield reference
