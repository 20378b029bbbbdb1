import pytest

import audit
from tests.helpers import SMOL, chat, counts
from tests.reasoning_chats import as_sharegpt, each_once, learnt, reasoning_chat
from tests.trainers.installed.test_axolotl import configure

pytestmark = pytest.mark.usefixtures("forked_workers")

TRAINER = "axolotl"
CHATS = [reasoning_chat(number, 1 + number, words=40) for number in range(3)]
SHAREGPT = {"message_property_mappings": {"role": "from", "content": "value"}, "message_field_training": "learn"}


@pytest.mark.parametrize(("spelt", "entry"), [(list, {}), (as_sharegpt, SHAREGPT)])
def test_each_answer_is_learnt_once_after_a_split(theirs, spelt, entry):
    config = configure(
        [{"messages": spelt(own)} for own in CHATS], {"type": "chat_template"} | entry, chat_template="qwen3"
    )
    options = {"python": theirs.python, "split_turns": True}
    assert counts(audit.scan(config, python=theirs.python))["reasoning-stripped"] == 2
    manifest = audit.fix(config, output="fixed", **options).manifest
    assert learnt([row["labels"] for row in theirs(manifest["command"][-1])], SMOL) == each_once(CHATS)
    assert "reasoning-stripped" not in counts(audit.scan(manifest["config"], python=theirs.python))
    assert audit.fix(manifest["config"], output="again", **options).changed == 0


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_datasets_own_template_is_not_saved(theirs, is_saved):
    named = {"chat_template": "chatml"}
    config = configure([{"messages": chat(4, 5)}], {"type": "chat_template"} | named, **(named if is_saved else {}))
    assert ("serving-mismatch" in counts(audit.scan(config, python=theirs.python))) == (not is_saved)
