"""Runs that are really killed, interrupted, starved or raced."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest

from tests.helpers import COMMAND, GPT2, digest, need_tool, prose, run, write_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Runs the command in a forked child that is killed just before its Nth change to the file system.
KILL_AT_EACH_STEP = """
import os, signal, sys
import audit.fixing.run, audit.api
from audit.cli import main
for line in sys.stdin:
    remaining = int(line)
    def hook(event, _):
        global remaining
        if event in ("os.rename", "os.remove", "os.rmdir", "os.link", "ctypes.dlsym"):
            remaining -= 1
            if remaining == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.addaudithook(hook)
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def report_state(folder="audit-report"):
    report = json.loads(Path(folder, "report.json").read_text())
    flagged = pl.read_parquet(f"{folder}/examples/*.parquet")["findings"].list.len().sum()
    assert report["verdict"]["text"] in Path(folder, "report.html").read_text()
    return report["examples_with_errors"], flagged


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_kill_at_every_step_leaves_the_old_result_or_the_new(command):
    write_jsonl("d/a.jsonl", [{"input_ids": [1] * size} for size in (2, 6, 12)])
    base = ["scan", "d"] if command == "scan" else ["fix", "d", "--strategy", "drop", "--overwrite"]
    folder, state = ("audit-report", report_state) if command == "scan" else ("d-fixed", lambda: digest("d-fixed"))
    run(*base, "--max-length", 4)
    new, source = state(), digest("d")
    run(*base, "--max-length", 8)
    old = state()
    shutil.copytree(folder, "earlier")
    seen = []
    arguments = [sys.executable, "-c", KILL_AT_EACH_STEP, *base, "--max-length", "4"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as server:

        def run_until(step):
            print(step, file=server.stdin)
            return int(server.stdout.readline())

        for step in range(1, 500):
            shutil.rmtree(folder)
            shutil.copytree("earlier", folder)
            if run_until(step) != -signal.SIGKILL:
                break
            seen.append(state())
            assert run_until(-1) == (1 if command == "scan" else 0) and state() == new
    assert old in seen and new in seen and all(found in (old, new) for found in seen)
    assert digest("d") == source and sorted(os.listdir()) == sorted(["d", "earlier", folder])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A dataset of many pieces, with the output of an unbroken run."""
    folder = tmp_path_factory.mktemp("large")
    texts = [prose(150, seed) for seed in range(200)]
    write_jsonl(folder / "d/a.jsonl", ({"text": f"{number} {texts[number % 200]}"} for number in range(8000)))
    arguments = [folder / "d", "--model", GPT2, "--max-length", 64, "--workers", 2]
    run("scan", *arguments, "--out", folder / "report")
    run("fix", *arguments, "--strategy", "chunk", "--output", folder / "fixed", "--out", folder / "report")
    return folder, arguments


def arguments_for(command, large):
    return [command, *large[1], "--json", *(["--strategy", "chunk", "--output", "fixed"] if command == "fix" else [])]


@contextmanager
def paused_part_way(arguments):
    """The command and its workers, stopped once some pieces are done."""
    pattern = "*/repairs/*.json" if arguments[0] == "fix" else "*/*/measures/*.json"
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            while len(list(Path().glob(pattern))) < 2:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.001)
            os.killpg(process.pid, signal.SIGSTOP)
            yield process, list(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def assert_resumes(command, large):
    assert not Path("fixed").exists() and not Path("audit-report/report.json").exists()
    result = json.loads(run(*arguments_for(command, large)).stdout)
    if command == "fix":
        assert digest("fixed") == digest(large[0] / "fixed") and os.listdir() == ["fixed"]
        assert digest("fixed/.audit/changes") == digest(large[0] / "fixed/.audit/changes")
    else:
        assert digest("audit-report/examples") == digest(large[0] / "report/examples")
    return result["run"]["reused_repairs" if command == "fix" else "reused_pieces"]


@pytest.mark.parametrize("command", ["scan", "fix"])
@pytest.mark.parametrize("fault", ["kill", "ctrl-c", "dead worker"])
def test_a_broken_run_resumes(command, fault, large):
    with paused_part_way(arguments_for(command, large)) as (process, workers):
        assert len(workers) == 2
        if fault == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid if fault == "kill" else workers[0], signal.SIGKILL)
        os.killpg(process.pid, signal.SIGCONT)
        # This returns only when the workers, which share the pipe, are gone too.
        said = process.communicate(timeout=120)[1]
    assert process.returncode == {"kill": -9, "ctrl-c": 130, "dead worker": 2}[fault]
    assert "Traceback" not in said and (fault == "kill" or "run the same command" in said)
    assert assert_resumes(command, large) >= 2


@pytest.mark.parametrize("command", ["scan", "fix"])
def test_two_runs_do_not_mix(command, large):
    with paused_part_way(arguments_for(command, large)) as (first, _):
        second = run(*arguments_for(command, large), "--max-length", 32)
        os.killpg(first.pid, signal.SIGCONT)
        first.communicate(timeout=120)
    assert second.returncode == 2 and "Another run is writing" in second.stderr
    ours, theirs = ("fixed", "fixed") if command == "fix" else ("audit-report/examples", "report/examples")
    assert digest(ours) == digest(large[0] / theirs)


@pytest.mark.parametrize(
    ("command", "most_bytes"), [("scan", 1000), ("scan", 60_000), ("fix", 100_000), ("fix", 3_000_000)]
)
def test_a_file_that_cannot_grow(command, most_bytes, large):
    done = run(
        *arguments_for(command, large), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes,) * 2)
    )
    assert done.returncode == 2 and "Free some space" in done.stderr
    assert_resumes(command, large)


def test_a_disk_that_is_really_full(large):
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=2m none disk && cd disk || exit 77
        "$@"; echo "status $?"; ls; mount -o remount,size=200m . && "$@" >/dev/null && cp -r fixed .."""
    arguments = [
        need_tool("unshare"),
        "-rm",
        "sh",
        "-c",
        script,
        "sh",
        *COMMAND,
        *map(str, arguments_for("fix", large)),
    ]
    done = subprocess.run(arguments, capture_output=True, text=True)
    if (done.returncode == 77 or "unshare:" in done.stderr) and not os.environ.get("TESTS_REQUIRE_TOOLS"):
        pytest.skip("this user may not mount a file system")
    assert done.stdout == "status 2\n" and "No space left on device" in done.stderr and "Traceback" not in done.stderr
    assert digest("fixed") == digest(large[0] / "fixed")
