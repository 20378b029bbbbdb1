import json
import os
import subprocess
from pathlib import Path

import pytest

import audit
from audit.core.settings import resolve
from audit.environment.child import Child
from audit.plan.plan import make_plan
from tests.helpers import SMOL, chat, copy_model, counts, prose, rows_with, write_jsonl
from tests.trainers.installed.tools import alpaca_rows, turns

MODEL = ["--model", "model", "--model_type", "llama", "--template", "chatml"]
LIMIT = 160
IN_ORDER = ["--dataset_shuffle", "false"]
PACKED = ["--packing", "true", "--attn_impl", "flash_attn"]
CALL = json.dumps({"name": "tide", "arguments": {"port": "north"}})
TOOLS = json.dumps([{"name": "tide", "description": "The tide.", "parameters": {"type": "object", "properties": {}}}])


class RealSwift:
    def __init__(self, python, process):
        self.python, self._process = python, process

    def __call__(self, words):
        """For each split, the sequences of each example."""
        print(json.dumps([os.getcwd(), words[1:]]), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["splits"]

    def scan(self, words, **options):
        return audit.scan(["--", *words], python=self.python, **options)

    def fix(self, words, strategy="truncate", **options):
        audit.fix(["--", *words], python=self.python, strategy=strategy, output="fixed", allow_loss=True, **options)
        return json.loads(Path("fixed/.audit/manifest.json").read_text())["command"]

    def ours(self, words):
        plan, rows = make_plan(["--", *words], resolve({"python": self.python})[0]), []
        for planned in plan.pieces:
            for batch in planned.batches():
                sequences = plan.context.measurer(planned.layout).measure(batch).sequences
                rows += [
                    [[own.ids[row].tolist(), own.labels and own.labels[row].tolist()] for own in sequences]
                    for row in range(batch.size)
                ]
        return rows


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Importing it takes longer than any test, so one process is the reference, and one serves all scans."""
    python = os.environ.get("SWIFT_PYTHON") or pytest.skip("SWIFT_PYTHON is not set")
    cache, children = str(tmp_path_factory.mktemp("cache")), []

    def shared_child(*how):
        if not children:
            children.append(own := Child(*how))
            children.append(own.close)
            own.close = lambda: None
        return children[0]

    process = subprocess.Popen(
        [python, str(Path(__file__).with_name("whole_swift.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"HF_DATASETS_CACHE": cache, "MODELSCOPE_CACHE": cache, "HF_HUB_OFFLINE": "1"},
        text=True,
    )
    with process, pytest.MonkeyPatch.context() as patch:
        for module in ("children", "parsing", "swift"):
            patch.setattr(f"audit.trainers.{module}.Child", shared_child)
        patch.setattr("audit.plan.plan._MOST_TRAINER_PROCESSES", 1)
        patch.setattr("audit.trainers.swift.Swift.variables", {"HF_HUB_OFFLINE": "1"})  # It keeps ModelScope out too.
        yield RealSwift(python, process)
    for close in children[1:]:
        close()


@pytest.fixture
def swift(shared):
    copy_model(SMOL, Path("model"))
    return shared


def launch(action, rows, *flags, limit=LIMIT):
    write_jsonl("rows.jsonl", rows)
    return ["swift", action, *MODEL, "--dataset", "rows.jsonl", "--max_length", str(limit), *flags]


def unlimited(words):
    return [*words, "--max_length", "8000", *IN_ORDER]


def chats(count=12):
    return [{"id": row, "messages": chat(5 + 14 * row, 12, seed=row)} for row in range(count)]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def questions(**more):
    rows = ({"query": prose(5 + 14 * row, row), "response": prose(8, -row - 1)} for row in range(12))
    return [row | {key: make(at) for key, make in more.items()} for at, row in enumerate(rows)]


def agent_rows():
    middle = [said("tool_call", CALL), said("tool_response", '{"height": 3}'), said("assistant", prose(9))]
    return [{"tools": TOOLS, "messages": [said("user", prose(5 + 40 * row, row)), *middle]} for row in range(6)]


def rejected(row):
    return prose(9 + row, 50 + row)


FORMS = {
    "chats": ("sft", chats(), ["--system", "Be brief."]),
    "last round": (
        "sft",
        [{"messages": chat(9, 9, 20 * row + 5, 9)} for row in range(9)],
        ["--loss_scale", "last_round"],
    ),
    "sharegpt": ("sft", [{"conversations": turns(*["human", "gpt"] * size)} for size in range(1, 6)], []),
    "alpaca": ("sft", alpaca_rows(), []),
    "history": ("sft", questions(system=lambda row: "Be kind.", history=lambda row: [["Fog?", "Yes."]]), []),
    "renamed": (
        "sft",
        [{"ask": row["query"], "say": row["response"]} for row in questions()],
        ["--columns", '{"ask": "query", "say": "response"}'],
    ),
    "agent": ("sft", agent_rows(), ["--agent_template", "hermes", "--max_length", "400"]),
    "text": ("pt", [{"text": prose(20 * row + 9, row)} for row in range(12)], []),
    "text as messages": ("pt", [{"messages": [said("assistant", prose(20 * row + 9, row))]} for row in range(12)], []),
    "dpo": ("rlhf", [row | {"rejected_response": rejected(row["id"])} for row in chats()], []),
    "simpo": ("rlhf", questions(rejected_response=rejected), ["--rlhf_type", "simpo"]),
    "whole sides": (
        "rlhf",
        [row | {"rejected_messages": [row["messages"][0], said("assistant", rejected(row["id"]))]} for row in chats()],
        ["--rlhf_type", "orpo"],
    ),
    "rm": ("rlhf", questions(rejected_response=rejected), ["--rlhf_type", "rm"]),
    "kto": (
        "rlhf",
        [row | {"label": row["id"] % 2 == 0} for row in chats()],
        ["--rlhf_type", "kto", "--loss_type", "apo_zero_unpaired"],
    ),
    "grpo": (
        "rlhf",
        [{"messages": row["messages"][:1], "solution": prose(20, row["id"])} for row in chats()],
        ["--rlhf_type", "grpo", "--reward_funcs", "accuracy", "--per_device_train_batch_size", "8"],
    ),
    "ppo": ("rlhf", [{"query": row["query"]} for row in questions()], ["--rlhf_type", "ppo"]),
}


def without_labels(examples):
    return [[ids for ids, _ in example] for example in examples]


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_as_it_feeds_them_before_and_after_a_fix(swift, form):
    action, rows, flags = FORMS[form]
    words = launch(action, rows, *flags)
    whole, ours = swift(unlimited(words))[0], swift.ours(words)
    has_labels = form not in ("text", "text as messages", "rm", "grpo", "ppo")
    assert ours == whole if has_labels else without_labels(ours) == without_labels(whole)

    scan, limit = swift.scan(words), 400 if form == "agent" else LIMIT
    long = [row for row, example in enumerate(whole) if max(len(ids) for ids, _ in example) > limit]
    assert long and rows_with(scan, "too-long") == long
    assert list(counts(scan)) == ["too-long"]

    command = swift.fix(words, cut_answers=True)
    fixed = swift([*command, *IN_ORDER])[0]
    assert len(fixed) == len(rows) and fixed == swift(unlimited(command))[0]
    assert audit.scan("fixed/.audit/launch.yaml", python=swift.python).ok
