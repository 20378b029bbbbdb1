import pytest

import audit
from tests.helpers import SMOL, counts
from tests.reasoning_chats import as_history, as_sharegpt, each_once, learnt, reasoning_chat
from tests.trainers.installed.test_llamafactory import ALPACA, SHAREGPT, configure

pytestmark = pytest.mark.usefixtures("forked_workers")

TRAINER = "llamafactory"
CHATS = [reasoning_chat(number, 1 + number % 3, words=30) for number in range(8)]


@pytest.mark.parametrize("settings", [{"train_on_prompt": True}, {"mask_history": True, "val_size": 2}])
def test_each_answer_is_learnt_once_after_a_split(theirs, settings):
    chats = [{"conversations": as_sharegpt(own), "tools": ""} for own in CHATS[:4]]
    datasets = {"chats": (chats, SHAREGPT), "alpaca": (list(map(as_history, CHATS[4:])), ALPACA)}
    options = {"python": theirs.python, "split_turns": True, "out": None}
    manifest = audit.fix(
        configure(datasets, template="qwen3", cutoff_len=128, **settings), output="fixed", **options
    ).manifest
    splits = [[row["labels"] for row in rows] for rows in theirs.splits(manifest["command"][-1])]
    assert learnt([labels for rows in splits for labels in rows], SMOL) == each_once(CHATS)
    training, held_out = (
        {mark.removeprefix("reason").removeprefix("answer")[0] for mark in learnt(own, SMOL)} for own in splits
    )
    assert len(held_out) == settings.get("val_size", 0) and training.isdisjoint(held_out)
    assert "reasoning-stripped" not in counts(audit.scan(manifest["config"], python=theirs.python))
    assert audit.fix(manifest["config"], output="again", **options).changed == 0


@pytest.mark.parametrize(
    ("template", "system", "differs"), [("qwen", False, True), ("qwen", True, False), ("chatml", False, False)]
)
def test_the_template_that_is_saved(theirs, template, system, differs):
    """`chatml` replaces the tokenizer's template, and `qwen` leaves it with its own system prompt."""
    messages = [{"role": "system", "content": "Be brief."}] * system + CHATS[1]
    config = configure(
        {"chats": ([{"conversations": as_sharegpt(messages), "tools": ""}], SHAREGPT)}, template=template
    )
    findings = audit.scan(config, python=theirs.python).report["findings"]
    shown = [own["renderings"] for own in findings if own["rule"] == "serving-mismatch"]
    assert ["You are Qwen" in own["trained"] and "SmolLM" in own["served"] for own in shown] == [True] * differs
