"""Rows that are measured in bulk get LLaMA-Factory's own ids and labels."""

import shutil
from pathlib import Path

import pytest

from audit.core.settings import resolve
from audit.plan.plan import make_plan
from audit.trainers.children import Children
from tests.helpers import SMOL, XLMR, prose
from tests.tokenizing.test_shortcuts import current_tokenizer
from tests.trainers.awkward_chats import chats, framed_share, text_rows
from tests.trainers.installed.test_llamafactory import assert_exact_before_and_after_a_fix, configure

TRAINER = "llamafactory"
TAGS = {"role_tag": "from", "content_tag": "value"} | {f"{role}_tag": role for role in ("user", "assistant", "system")}
CHATS = {"formatting": "sharegpt", "columns": {"messages": "turns"}, "tags": TAGS}


@pytest.mark.parametrize(
    "values",
    [
        {"template": "qwen3"},
        {"template": "qwen3", "mask_history": True, "enable_thinking": False},
        {"template": "llama2", "train_on_prompt": True},
        {"template": "falcon"},  # It keeps the final EOS apart.
        {"template": "vicuna", "model_name_or_path": XLMR},  # It has a normalizer and a prefix space.
    ],
)
def test_chats_and_instructions(theirs, values):
    turns = [{"turns": own} for own in chats(keys=("from", "value"))]
    alpaca = [dict(zip(("instruction", "input", "output"), texts, strict=True)) for texts in text_rows(3)]
    config = configure({"chats": (turns, CHATS), "alpaca": (alpaca, {})}, **{"model_name_or_path": SMOL} | values)
    assert framed_share([config], theirs.python) > 0.4


def test_a_fix_of_rows_that_were_measured_in_bulk_fits(theirs):
    rows = [{"instruction": prose(9 + row % 130, row), "input": "", "output": prose(6, -row)} for row in range(300)]
    config = configure({"alpaca": (rows, {})})
    assert framed_share([config], theirs.python) > 0.9
    assert_exact_before_and_after_a_fix(theirs, config)


def test_preferences(theirs):
    rows = [dict(zip(("instruction", "good", "bad"), texts, strict=True)) for texts in text_rows(3)]
    about = {"ranking": True, "columns": {"prompt": "instruction", "chosen": "good", "rejected": "bad"}}
    assert framed_share([configure({"pairs": (rows, about)}, stage="dpo")], theirs.python) > 0.5


def test_the_engine_that_met_the_words_while_it_loaded_gives_its_ids(theirs, monkeypatch):
    shutil.copytree(current_tokenizer("qwen3"), "qwen3", copy_function=shutil.copyfile)
    Path("qwen3/config.json").write_text('{"model_type": "qwen3", "vocab_size": 151936}')
    monkeypatch.setattr(Children, "is_loading", lambda _: True)  # The child that the tests share is quick to load.
    rows = [{"instruction": prose(700, row), "input": "", "output": prose(600, -row)} for row in range(900)]
    config = configure({"alpaca": (rows, {})}, model_name_or_path=str(Path("qwen3").absolute()), template="qwen3")
    shortcut = make_plan([config], resolve({"python": theirs.python})[0]).context.early_engine.shortcut
    assert shortcut.encode([prose(90)], False) and not shortcut.given_up
    assert framed_share([config], theirs.python) > 0.7
