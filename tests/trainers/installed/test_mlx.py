"""Scans and fixes against mlx-lm's own `main`, `load_dataset` and batches."""

import json
from pathlib import Path

import pytest

import audit
from audit.core.settings import resolve
from audit.plan.plan import make_plan
from tests.helpers import SMOL, chat, counts, message, model_folder, prose, rows_with, write_jsonl
from tests.hub_server import hub_server
from tests.trainers.installed.tools import write_config
from tests.trainers.own_rows import rows_fed, tagged_chats

TRAINER = "mlx"
ROWS = {
    "chat": lambda row, words: {"messages": chat(4, 5, words, 6, seed=row * 4)},
    "completion": lambda row, words: {"prompt": prose(words, row), "completion": prose(6, row + 99)},
    "text": lambda row, words: {"text": prose(words, row)},
}


@pytest.fixture(autouse=True)
def _interpreter_from_the_program(monkeypatch):
    monkeypatch.delenv("AUDIT_PYTHON", raising=False)


@pytest.fixture
def flags():
    return ["--model", str(model_folder(SMOL)), "--train", "--data", "data"]


def write_data(shape, train=10):
    """Rows 1 and 6 of train.jsonl are long, and row 1 of the others."""
    for name, first, count in (("train", 0, train), ("valid", 20, 5), ("test", 40, 5)):
        rows = (ROWS[shape](first + row, 200 if row % 5 == 1 else 8 + row) for row in range(count))
        write_jsonl(f"data/{name}.jsonl", rows)


def launch(theirs, *words):
    return ["--", str(Path(theirs.python).with_name("mlx_lm.lora")), *words]


def splits(theirs, words):
    return theirs.splits(json.dumps(words))


def our_rows(paths, theirs):
    plan, rows = make_plan(paths, resolve({"python": theirs.python})[0]), []
    for planned in plan.pieces:
        for batch in planned.batches():
            own = plan.context.measurer(planned.layout).measure(batch).sequences[0]
            labels = own.labels or own.ids
            rows += [{"input_ids": own.ids[row].tolist(), "labels": labels[row].tolist()} for row in range(batch.size)]
    return rows


@pytest.mark.parametrize("shape", ROWS)
@pytest.mark.parametrize("masking", [[], ["--mask-prompt"]])
def test_ids_and_labels_are_its_own_and_a_fix_loads(shape, masking, flags, theirs):
    write_data(shape)
    words = [*flags, *masking, "--max-seq-length=128"]
    result = audit.scan(launch(theirs, *words))
    if shape == "text" and masking:
        assert "Prompt masking not supported" in json.dumps(result.report["findings"])
        return
    train, valid, _ = splits(theirs, words)
    assert our_rows(launch(theirs, *words), theirs) == train["rows"] + valid["rows"]
    assert counts(result)["too-long"] == 3 and result.report["budget"]["tokens_fed"] == train["tokens"]
    assert "train.jsonl:8, train.jsonl:9" in " ".join(result.report["not_checked"])

    command = audit.fix(launch(theirs, *words), strategy="truncate", output="fixed").manifest["command"]
    assert command == [word if word != "data" else "fixed" for word in launch(theirs, *words)[1:]]
    train, valid, _ = splits(theirs, command[1:])
    assert len(train["rows"]) == 10 and max(len(row["input_ids"]) for row in train["rows"] + valid["rows"]) <= 128
    assert Path("fixed/test.jsonl").read_bytes() == Path("data/test.jsonl").read_bytes()


@pytest.mark.parametrize("start", ["mlx_lm lora", "python -m mlx_lm lora", "python -m mlx_lm.lora"])
def test_each_way_to_start_it_with_a_config(start, flags, theirs):
    write_data("chat")
    program, *rest = start.split()
    start = [str(Path(theirs.python).with_name(program)), *rest]
    write_config({"max_seq_length": 128, "batch_size": 2, "test": True, "data": "elsewhere"})
    manifest = audit.fix(["--", *start, *flags, "-c", "train.yaml"], strategy="drop", output="fixed").manifest
    assert manifest["command"][: len(start)] == start
    assert [len(own["rows"]) for own in splits(theirs, manifest["command"][len(start) :])] == [8, 4, 4]


def test_a_config_alone_with_feature_names(flags, theirs):
    rows = [{"q": prose(9, row), "a": prose(4, -row), "id": row or "first"} for row in range(8)]
    write_jsonl("data/train.jsonl", rows)
    values = {"model": flags[1], "data": "data", "prompt_feature": "q", "completion_feature": "a", "mask_prompt": True}
    config = write_config(values)
    assert our_rows([config], theirs) == splits(theirs, ["-c", config, "--train"])[0]["rows"]
    assert audit.scan(config, python=theirs.python).ok
    command = audit.fix(config, python=theirs.python, strategy="drop", output="fixed").manifest["command"]
    assert command[0] == "mlx_lm.lora" and len(splits(theirs, command[1:])[0]["rows"]) == 8
    misspelt = audit.scan(write_config(values | {"max_seq_len": 9}), python=theirs.python)
    assert misspelt.report["verdict"]["status"] == "incomplete"
    assert "Not understood: max_seq_len" in " ".join(misspelt.report["not_checked"])


def test_the_first_row_decides_the_shape(flags, theirs):
    write_jsonl("data/train.jsonl", [ROWS["text" if row in (0, 2, 3) else "chat"](row, 9) for row in range(5)])
    result = audit.scan(launch(theirs, *flags))
    assert rows_with(result, "trainer-rejects") == [1, 4]
    with pytest.raises(RuntimeError, match="KeyError: 'text'"):
        splits(theirs, flags)


@pytest.mark.parametrize(
    ("valid", "said", "is_mended"),
    [(4, "line 5 of data/valid.jsonl is blank", True), (3, "at least batch_size=4", False), (0, "no row", False)],
)
def test_what_stops_the_run(valid, said, is_mended, flags, theirs):
    write_data("chat")
    lines = "".join(json.dumps(ROWS["chat"](30 + row, 9)) + "\n" for row in range(valid))
    Path("data/valid.jsonl").write_text(lines + "\n" * is_mended)
    assert said in message(audit.scan(launch(theirs, *flags)), "trainer-refuses")
    with pytest.raises(RuntimeError):
        splits(theirs, flags)
    if is_mended:
        command = audit.fix(launch(theirs, *flags), strategy="drop", output="fixed").manifest["command"]
        assert len(splits(theirs, command[1:])[1]["rows"]) == 4


def test_a_fix_keeps_the_slices_of_hf_dataset(flags, theirs):
    write_jsonl("a/rows.jsonl", tagged_chats(range(20)))
    write_jsonl("b/train.jsonl", ({"talk": row["messages"]} for row in tagged_chats(range(30, 40))))
    first = {"path": "json", "config": {"data_files": "a/rows.jsonl"}}
    second = {"path": "b", "chat_feature": "talk", "train_split": "train[:5]", "valid_split": "train[5:]"}
    words = [*flags[:3], "-c", write_config({"hf_dataset": [first, second], "max_seq_length": 160, "batch_size": 2})]
    command = audit.fix(launch(theirs, *words), strategy="drop", output="fixed").manifest["command"]
    before, after = ([rows_fed(own["rows"]) for own in splits(theirs, own)] for own in (words, command[1:]))
    assert before[1] == [18, 19, *range(35, 40)]
    assert after == [[number for number in numbers if number % 4 != 2] for numbers in before]


@pytest.mark.parametrize(("held_out", "ending", "rows"), [("valid", "-0.jsonl", 4), ("validation", ".jsonl", 0)])
def test_a_hub_name_as_data(held_out, ending, rows, flags, theirs):
    write_jsonl(f"served/main/train{ending}", tagged_chats(range(8)))
    write_jsonl("served/main/held.jsonl", tagged_chats(range(20, 25)))
    files = [{"split": "train", "path": f"train{ending}"}, {"split": held_out, "path": "held.jsonl"}]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": files}]})
    Path("served/main/README.md").write_text(f"---\n{card}\n---\n")
    with hub_server("served") as address:
        hub = [f"HF_ENDPOINT={address}", f"HF_HUB_CACHE={Path('hub').absolute()}", "HF_HUB_OFFLINE=0"]
        words = ["--", *hub, *launch(theirs, *flags[:4], "org/logs", "--max-seq-length", "160")[1:]]
        command = audit.fix(words, strategy="drop", output="fixed").manifest["command"]
    train, valid, _ = splits(theirs, command[1:])
    assert rows_fed(train["rows"]) == [0, 1, 3, 4, 5, 7] and len(valid["rows"]) == rows


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--train", "--max-length", "9"], "unrecognized arguments"),
        (["--data", "data"], "without --train or --test"),
        (["--train", "--data", "data/train.jsonl"], "no train.jsonl in"),
        (["--train", "--data", "absent"], "no folder absent"),
    ],
)
def test_launches_that_are_refused(words, said, theirs):
    write_data("text")
    with pytest.raises(audit.AuditError, match=said):
        audit.scan(launch(theirs, *words))
