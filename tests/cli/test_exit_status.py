"""Streams that cannot be written, and Ctrl-C at awkward moments."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import COMMAND, run, write_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")

SCAN = ["scan", "a.jsonl", "--max-length", "4"]
FIX = ["fix", "a.jsonl", "--max-length", "4", "--strategy", "chunk"]


@pytest.fixture(autouse=True)
def _dataset(_own_folder):
    write_jsonl("a.jsonl", [{"input_ids": [1] * 6}])


def redirected(arguments, redirection):
    return subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "arguments",
    [["--version"], ["--help"], ["rules"], ["diagnose", os.devnull], ["show", "a.jsonl:0"], [*SCAN, "--json"], FIX],
    ids=lambda arguments: arguments[0],
)
def test_a_result_that_cannot_be_written(arguments, redirection):
    done = redirected(arguments, redirection)
    assert done.returncode == 2
    assert done.stderr.startswith("error: Cannot write to standard output") and done.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", [["--help"], SCAN])
def test_a_reader_that_has_left(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, b"")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_lost_messages_do_not_change_the_status(redirection):
    runs = [redirected(arguments, redirection) for arguments in (SCAN, FIX, ["scan", "nowhere"], ["--wrong"])]
    assert [(done.returncode, bool(done.stdout)) for done in runs] == [(1, True), (0, True), (2, False), (2, False)]
    assert Path("a-fixed/a.jsonl").exists()


def test_a_pipe_that_does_not_block_gets_the_whole_result():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writer, False)
    with subprocess.Popen([*COMMAND, "rules", "--markdown"], stdout=writer) as process, open(reader, "rb", 0) as pipe:
        os.close(writer)
        printed = b"".join(iter(lambda: pipe.read(1), b""))
    assert process.returncode == 0 and printed.decode() == run("rules", "--markdown").stdout


def test_a_closed_stdin_is_not_an_empty_log():
    done = redirected(["diagnose"], "<&-")
    assert done.returncode == 2 and "Name a log file" in done.stderr


INTERRUPT_AT = """
import signal, sys
sys.dont_write_bytecode = True
moment = sys.argv.pop(1)
def hook(event, about):
    if event == "import" and about[0] == moment:
        signal.raise_signal(signal.SIGINT)
from audit.cli import main
sys.addaudithook(hook)
main()
"""


@pytest.mark.parametrize("moment", ["typer", "numpy.linalg", "pyarrow.lib"])
def test_ctrl_c_during_start_up(moment):
    done = subprocess.run([sys.executable, "-c", INTERRUPT_AT, moment, *SCAN], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, "")
    assert done.stderr.startswith("Interrupted.") and done.stderr.count("\n") == 1
