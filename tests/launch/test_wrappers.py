"""The trainer's program is found behind launchers, which give the processes and the interpreter."""

import os
import shlex
from pathlib import Path

import pytest

from audit.launch.wrappers import unwrap


def unwrapped(line):
    def is_trainer(program, arguments):
        return (program, *arguments[:1]) == ("trl", "sft") or program in ("axolotl.cli.train", "src/train.py")

    return unwrap(shlex.split(line), is_trainer, os.getcwd())


@pytest.mark.parametrize(
    ("line", "start", "processes"),
    [
        ("trl sft x", "trl", None),
        ("A=1 NPROC_PER_NODE=4 NNODES=2 trl sft x", "trl", 8),
        ("env -u B A=1 uv run --with trl trl sft x", "trl", None),
        ("python3 -u -m axolotl.cli.train x", "-m axolotl.cli.train", None),
        ("accelerate launch -m --num_processes=3 axolotl.cli.train x", "-m axolotl.cli.train", 3),
        ("accelerate launch --config_file eight.yaml -m axolotl.cli.train x", "-m axolotl.cli.train", 8),
        ("torchrun --nnodes 2 --nproc-per-node 4 src/train.py x", "src/train.py", 8),
        ("python -m torch.distributed.run --nproc_per_node=2 src/train.py x", "src/train.py", 2),
        ("torchrun --nproc_per_node auto src/train.py x", "src/train.py", None),
        ("deepspeed --num_gpus 2 src/train.py x", "src/train.py", 2),
        ("srun deepspeed --include a:0,1@b:0 src/train.py x", "src/train.py", 3),
    ],
)
def test_launchers(line, start, processes):
    Path("eight.yaml").write_text("num_processes: 8\n")
    command = unwrapped(line)
    assert (" ".join(command.start), command.arguments[-1], command.processes) == (start, "x", processes)


@pytest.mark.parametrize("line", ["echo trl sft", "python mine.py trl sft", "trl env", "A=1", ""])
def test_other_programs_are_no_launch(line):
    assert unwrapped(line) is None


@pytest.mark.parametrize(
    "line",
    [".venv/bin/trl sft", "PATH=.venv/bin trl sft", "uv run trl sft", ".venv/bin/torchrun src/train.py"],
)
def test_the_programs_path_gives_the_interpreter(line):
    Path(".venv/bin").mkdir(parents=True)
    for name in ("python", "trl", "torchrun"):
        Path(".venv/bin", name).write_text("#!/bin/sh\n")
        Path(".venv/bin", name).chmod(0o755)
    assert unwrapped(line).python == os.path.realpath(".venv/bin/python")


def test_variables_and_the_working_folder():
    command = unwrapped("CUDA_VISIBLE_DEVICES=0,1 env -C sub B='x y' trl sft")
    assert (command.variables["B"], command.visible_gpus, command.folder) == ("x y", 2, os.path.abspath("sub"))
