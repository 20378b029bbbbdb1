"""What other programs may do to a run's input and folders, and systems that lack what Linux has."""

import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.runtime.output_folder import OutputFolder
from audit.runtime.workspace import uninterrupted
from tests.helpers import digest, prose, run, write_jsonl

ROWS = [{"text": prose(5 + number, number)} for number in range(40)]
FIX = {"strategy": "chunk", "max_length": 16, "output": "fixed"}
STEPS = {"measuring": "measure_all", "repairing": "refuse_faults", "writing": "assemble"}


def meanwhile(monkeypatch, step, action):
    """Does `action` just before that step of a fix."""
    from audit.fixing import run as fix

    original = getattr(fix, STEPS[step])
    monkeypatch.setattr(fix, STEPS[step], lambda *arguments: [action(), original(*arguments)][1])


def write(path, rows):
    if path.suffix == ".jsonl":
        write_jsonl(path, rows)
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)


CHANGES = {
    "vanishes": Path.unlink,
    "is emptied": lambda path: path.write_bytes(b""),
    "shrinks": lambda path: write(path, ROWS[:9]),
    "grows": lambda path: write(path, ROWS * 2),
    "loses its column": lambda path: write(path, [{"txet": row["text"]} for row in ROWS]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_an_input_that_changes_during_a_fix(name, change, step, monkeypatch):
    write(Path(name), ROWS)
    meanwhile(monkeypatch, step, lambda: CHANGES[change](Path(name)))
    with pytest.raises(audit.AuditError, match=f"^{name} changed during the run"):
        audit.fix(name, **FIX)
    assert not Path("fixed").exists()


@pytest.mark.parametrize("options", [{"dry_run": True}, {"workers": 2}])
def test_a_change_is_noticed_in_a_dry_run_and_with_workers(options, monkeypatch):
    paths = [write_jsonl(f"d/{name}.jsonl", ROWS) for name in "ab"]
    meanwhile(monkeypatch, "repairing", lambda: write(paths[1], ROWS[::-1]))
    with pytest.raises(audit.AuditError, match=r"^b\.jsonl changed during the run"):
        audit.fix("d", **FIX, **options)


@pytest.mark.parametrize("name", ["a.bin.meta", "README.md"])
def test_an_index_or_a_side_file_that_changes(name, monkeypatch):
    write_jsonl("d/a.bin", [{"tokens": [1] * 20}])
    with open("d/a.bin.meta", "wb") as index:
        np.save(index, np.array([[0, 20]]))
    Path("d/README.md").write_text("Tides.")
    meanwhile(monkeypatch, "writing", lambda: Path("d", name).write_bytes(b"other"))
    with pytest.raises(audit.AuditError, match=f"^{name} changed during the run"):
        audit.fix("d", **FIX)


@pytest.mark.parametrize("step", ["measuring", "repairing"])
def test_a_scan_into_the_same_report_folder_leaves_a_fix_alone(step, monkeypatch):
    write_jsonl("a.jsonl", ROWS)
    audit.fix("a.jsonl", **FIX | {"output": "expected"})
    audit.scan("a.jsonl", max_length=16)
    meanwhile(monkeypatch, step, lambda: run("scan", write_jsonl("b.jsonl", [{"input_ids": [1]}]), check=True))
    assert audit.fix(**FIX).manifest["run"]["reused_measurements"] == 1
    assert digest("fixed") == digest("expected")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks(code, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    write_jsonl("a.jsonl", ROWS)
    assert [audit.scan("a.jsonl", max_length=limit).ok for limit in (999, 16)] == [True, False]
    assert audit.fix(**FIX).ok and caplog.text.count("has no locks") == 3
    assert sorted(os.listdir()) == ["a.jsonl", "audit-report", "fixed"]
    with (
        OutputFolder("x", False).held() as first,
        OutputFolder("x", False).held(),
        pytest.raises(audit.AuditError, match="Another run"),
    ):
        first.publish()
    assert not Path("x").exists()


WITHOUT_UNIX = """
import os, signal, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp"]))
del signal.pthread_sigmask, signal.SIGKILL, os.sched_getaffinity
from audit.cli import main
main()
"""


def test_a_python_with_no_unix_modules():
    write_jsonl("a.jsonl", [{"input_ids": [1] * 20}])
    for arguments, status in ((["scan", "a.jsonl", "--max-length", "16"], 1), (["fix", "--strategy", "chunk"], 0)):
        done = subprocess.run([sys.executable, "-c", WITHOUT_UNIX, *arguments], capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    assert Path("a-fixed/a.jsonl").read_text().count("\n") == 2


def test_ctrl_c_waits_for_publishing_whichever_thread_it_reaches():
    steps = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        other = threading.Thread(target=signal.raise_signal, args=[signal.SIGINT])
        other.start()
        other.join()
        steps.append("published")
    assert steps == ["published"]
