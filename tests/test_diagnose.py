import json
from pathlib import Path

import pytest

from audit.run.diagnose import diagnose
from tests.helpers import run

ASSERT = "indexSelectLargeIndex: block: [1,0,0], thread: [2,0,0] Assertion `srcIndex < srcSelectDimSize` failed."
WARNING = (
    "Token indices sequence length is longer than the specified maximum sequence length for this model (4158 > 2048)."
)
NCCL = "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:1191, unhandled system error"


def trace(call, error):
    return [
        "Traceback (most recent call last):",
        '  File "modeling.py", line 9, in forward',
        f"    x = self.{call}(ids)",
        error,
    ]


@pytest.mark.parametrize(
    ("log", "signs"),
    [
        ([ASSERT] * 50, [("index assert", "possibly", None)]),
        ([WARNING, NCCL], [("length warning", "yes", None), ("NCCL error", "not directly", None)]),
        (trace("wpe", "IndexError: index out of range in self"), [("index out of range", "possibly", "position")]),
        (
            trace("embed_tokens", "IndexError: index out of range in self"),
            [("index out of range", "possibly", "token")],
        ),
        (trace("mlp", "CUDA error: device-side assert triggered"), [("device-side assert", "possibly", None)]),
        (
            trace("wte", "KeyError") + trace("mlp", "index out of range in self"),
            [("index out of range", "possibly", None)],
        ),
        (["Assertion `t >= 0 && t < n_classes` failed."], [("class-label assert", "possibly", None)]),
        (["nccl.NcclError: NCCL_ERROR_UNHANDLED_CUDA_ERROR"], [("NCCL error", "not directly", None)]),
        (["Assertion `probability tensor contains either `inf`"], [("invalid probabilities", "not directly", None)]),
        (["NCCL Error 1: unhandled cuda error"], [("NCCL error", "not directly", None)]),
        (["Assertion `idx_dim >= 0 && idx_dim < index_size` failed."], [("index assert", "possibly", None)]),
        (["NCCL INFO Using network Socket", "loss 2.3", "torch.OutOfMemoryError"], []),
    ],
)
def test_signs(log, signs):
    assert [(found.sign, found.from_data, found.lookup) for found in diagnose(log)] == signs


def test_a_cuda_trace_is_not_taken_as_proof():
    [found] = diagnose(trace("wpe", "CUDA error: device-side assert triggered"))
    assert found.lookup == "position" and "certain only if CUDA_LAUNCH_BLOCKING=1" in found.meaning


def test_from_a_file_or_a_pipe():
    piped = run("diagnose", input=f"\x1b[31m{WARNING}\x07\n").stdout
    assert "4158 tokens" in piped and "--packed" in piped and "\x07" not in piped
    assert piped.endswith("audit scan DATASET --model MODEL\n")
    Path("log").write_bytes(f"start\n{NCCL}\n".encode("utf-16"))
    assert json.loads(run("diagnose", "log", "--json").stdout)["signs"][0]["line"] == 2
    assert "does not clear the data" in run("diagnose", input="fine\n").stdout
    assert run("diagnose", "missing.log").returncode == 2
