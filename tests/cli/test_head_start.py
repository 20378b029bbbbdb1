"""A tokenizer that is compiled on a guess is used only if the guess was right."""

import pytest

from audit.cli.head_start import guess_tokenizer, head_start
from audit.plan.plan import make_plan
from tests.helpers import GPT2, SMOL, encode, model_folder, prose, write_jsonl


@pytest.mark.parametrize("model", [GPT2, SMOL])
def test_a_guess_serves_only_its_own_model(model):
    write_jsonl("rows.jsonl", [{"text": prose(9)}])
    guessed = guess_tokenizer(["rows.jsonl", "--model", str(model_folder(GPT2)), "--python", "none"])
    with head_start(["rows.jsonl"], {"model": str(model_folder(model)), "python": "none"}, guessed) as chosen:
        engine = make_plan(["rows.jsonl"], chosen.settings, model=chosen).context.engine
    assert guessed and (chosen.compiling is guessed) == (model == GPT2)
    assert engine.encode([prose(9)])[0].tolist() == encode(model, prose(9))


@pytest.mark.parametrize("more", [["--help"], ["--tokenizer", "other"], ["--", "swift", "sft"], ["--model", "."]])
def test_nothing_is_compiled_where_a_guess_would_be_of_no_use(more):
    assert guess_tokenizer(["--python", "none", "--model", str(model_folder(GPT2)), *more]) is None
