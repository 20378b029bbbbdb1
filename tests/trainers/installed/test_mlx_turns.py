import pytest

import audit
from tests.helpers import SMOL, chat, counts, write_jsonl
from tests.reasoning_chats import KEEPS_THE_LAST_REASONING, each_once, learnt, reasoning_chat, reasoning_model
from tests.trainers.installed.test_mlx import launch, splits

pytestmark = pytest.mark.usefixtures("forked_workers")

TRAINER = "mlx"
FLAGS = ["--model", "model", "--train", "--data", "data", "--batch-size", "1"]


def test_each_answer_is_learnt_once_after_a_split(theirs):
    reasoning_model()
    chats = [reasoning_chat(number, 1 + number) for number in range(3)]
    write_jsonl("data/train.jsonl", [{"messages": own} for own in chats])
    command = audit.fix(launch(theirs, *FLAGS), python=theirs.python, split_turns=True, output="fixed").manifest[
        "command"
    ]
    assert learnt([row["labels"] for row in splits(theirs, command[1:])[0]["rows"]], SMOL) == each_once(chats)
    assert counts(audit.scan(["--", *command], python=theirs.python)) == {}
    again = audit.fix(["--", *command], python=theirs.python, split_turns=True, output="again")
    assert again.changed == 0 and again.manifest["command"].count("--mask-prompt") == 1


def test_a_longer_prompt_masks_the_start_of_the_answer(theirs):
    reasoning_model(KEEPS_THE_LAST_REASONING.replace("assistant\n{% endif %}", "assistant\n<think>\n{% endif %}"))
    write_jsonl("data/train.jsonl", [{"messages": chat(4, 9)}])
    for masking, severity in (([], "warning"), (["--mask-prompt"], "error")):
        findings = audit.scan(launch(theirs, *FLAGS, *masking), python=theirs.python).findings
        assert [(own.rule, own.severity) for own in findings] == [("serving-mismatch", severity)]
