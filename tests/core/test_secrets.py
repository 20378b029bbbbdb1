"""Secrets are known however a command or a card spells them."""

from pathlib import Path

import pytest

import audit
from audit.core.secrets import hidden, public_words
from tests.helpers import GPT2, prose, write_jsonl

SECRET = "s3cr3tvalue99"


@pytest.mark.parametrize(
    "words",
    [
        [f"COMET_KEY={SECRET}"],
        ["--hfToken", SECRET],
        [f"--export=ALL,HF_TOKEN={SECRET},DEBUG=1"],
        ["--model_init_kwargs", f'{{"token": "{SECRET}"}}'],
        [f'--runtime-env-json={{"env_vars": {{"WANDB_API_KEY": "{SECRET}"}}}}'],
        [f"+tracker={{password:{SECRET}}}"],
    ],
)
def test_a_secret_inside_a_command(words):
    public = public_words(["train", *words])
    assert SECRET not in " ".join(public) and list(map(hidden, public)) == public


def test_settings_that_only_look_like_secrets_stay():
    words = ["data.prompt_key=question", "--special_tokens", '{"pad_token": "<pad>", "token": true}', "--export=A=b"]
    assert public_words(words) == words


def test_a_card_keeps_its_links_and_loses_its_secrets():
    Path("data").mkdir()
    write_jsonl("data/train.jsonl", [{"text": prose(9)}, {"text": prose(90)}])
    card = "See https://example.org/forum?id=H1xPR3NtPB and https://example.org/rows?token={}\n"
    Path("data/README.md").write_text(card.format(SECRET))
    audit.fix("data", strategy="truncate", model=GPT2, max_length=32, output="fixed")
    assert Path("fixed/README.md").read_text() == card.format("${AUDIT_SECRET_TOKEN}")
