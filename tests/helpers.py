import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import tokenizers

from audit.model.files import locate

PROJECT = Path(__file__).parent.parent
GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
T5 = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = [sys.executable, "-m", "audit"]
_SENTENCE = "the tide turned and a small boat left harbour while keeper wrote of fog over northern reef"
_WORDS = _SENTENCE.split()


def run(*arguments, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert "Traceback" not in done.stderr and "unexpectedly" not in done.stderr, done.stderr
    return done


def need_tool(name):
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("TESTS_REQUIRE_TOOLS") else pytest.skip)(f"{name} is not installed")
    return path


def model_folder(name):
    return locate(str(name), tokenizer=True).folders[0]


def copy_model(name, target, config=None, tokenizer_config=None):
    shutil.copytree(model_folder(name), target, copy_function=shutil.copyfile)
    os.chmod(target, 0o755)
    for file, changes in (("config.json", config), ("tokenizer_config.json", tokenizer_config)):
        if changes:
            path = Path(target, file)
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
    return Path(target).absolute()


@cache
def _reference(name):
    backend = json.loads((model_folder(name) / "tokenizer.json").read_bytes())
    if name == SMOL:  # transformers 5 rebuilds it as a GPT-2 tokenizer, which does not split digits apart.
        backend["pre_tokenizer"] = backend["pre_tokenizer"]["pretokenizers"][-1]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(backend))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def encode(name, text, special=True):
    """Straight from the tokenizers library, with none of the product's code between."""
    return _reference(name).encode_batch([text], add_special_tokens=special)[0].ids


def smol_length(messages, prompt=False):
    """SmolLM2's template, written out by hand."""
    if messages[0]["role"] != "system":
        default = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
        messages = [{"role": "system", "content": default}, *messages]
    text = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    return len(encode(SMOL, text + ("<|im_start|>assistant\n" if prompt else ""), False))


def prose(words, seed=0):
    chance = random.Random(seed)
    parts = []
    for _ in range(words):
        parts += [chance.choice(_WORDS), chance.choices([" ", ", ", ". ", ".\n\n"], [40, 2, 3, 1])[0]]
    return "".join(parts[:-1])


def chat(*sizes, system=None, seed=0):
    """Alternating user and assistant turns with so many words."""
    turns = [
        {"role": ("user", "assistant")[index % 2], "content": f"turn {index} {prose(size, seed + index)}"}
        for index, size in enumerate(sizes)
    ]
    return ([{"role": "system", "content": system}] if system else []) + turns


def write_jsonl(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().split(b"\n") if line.strip()]


def counts(result):
    return {finding.rule: finding.count for finding in result.findings}


def rows_with(result, rule):
    return [row["row"] for row in result.examples.iter_rows(named=True) if rule in row["findings"]]


def message(result, rule):
    return next(finding.message for finding in result.findings if finding.rule == rule)


def digest(folder, skip=".audit"):
    """The content of every file below `folder`, by name."""
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file() and not (skip and str(path.relative_to(folder)).startswith(skip))
    }


def scan_rows(rows, **options):
    import audit

    return audit.scan(write_jsonl("data.jsonl", rows), **{"model": GPT2} | options)


_FIX_ONLY = ("side", "overlap", "cut_answers", "emit", "format", "copy_column", "allow_loss")


def fix_checked(dataset, strategy, output="fixed", **options):
    """Fixes, and holds the result to the promises: it scans clean, the counts add up, a second fix is idle."""
    import audit

    options = {"model": GPT2} | options
    shared = {name: value for name, value in options.items() if name not in _FIX_ONLY}
    before = audit.scan(dataset, out=None, **shared)
    result = audit.fix(dataset, strategy=strategy, output=output, overwrite=True, out=None, **options)
    assert result.kept + result.changed + result.dropped == before.report["examples"]
    assert result.changed + result.dropped == before.report["examples_with_errors"] == len(result.changes)
    after = audit.scan(output, out=None, **shared)
    assert after.ok, after
    assert after.report["examples"] == result.manifest["output_rows"]
    assert after.report["tokens"] == result.manifest["tokens_after"]
    again = audit.fix(output, strategy=strategy, output=f"{output}-again", overwrite=True, out=None, **options)
    assert (again.changed, again.dropped) == (0, 0)
    assert digest(f"{output}-again") == digest(output)
    return result


def fix_rows(rows, strategy, **options):
    result = fix_checked(write_jsonl("data.jsonl", rows), strategy, **options)
    return result, read_jsonl("fixed/data.jsonl")
