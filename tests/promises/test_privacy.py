"""Markers stand for what is private, and none may reach a file of a report or an output."""

import json
import os
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import audit
from audit.core.secrets import hidden, holds_a_secret, without_secrets
from tests.core.test_web_files import serving
from tests.helpers import BERT, GPT2, SMOL, prose, run, write_jsonl

MARKER = "zqxjmarker"


def content_of(path):
    """Compressed tables too."""
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist()).encode()
    if path.suffix == ".arrow":
        return str(pa.ipc.open_stream(path.read_bytes()).read_all().to_pylist()).encode()
    return path.read_bytes()


def marked_files(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if MARKER.encode() in (content_of(path) + bytes(path)).lower()]


def chat(question, answer, role="assistant"):
    return {"messages": [{"role": "user", "content": question}, {"role": role, "content": answer}]}


LONG = f"{MARKER} {prose(200)} {MARKER}"
TEXTS = {
    "text": (GPT2, [{"text": LONG}, {"text": MARKER}, {"text": MARKER}, {"text": [MARKER]}]),
    "chat": (SMOL, [chat(LONG, MARKER), chat(MARKER, MARKER, MARKER), chat("Hi", "Ho")]),
    "classes": (BERT, [{"text": f"row {row}", "label": f"{MARKER}{row % 4}"} for row in range(9)]),
    "question": (
        BERT,
        [{"question": "Who?", "context": LONG, "answers": {"text": [MARKER], "answer_start": [3]}}] * 2,
    ),
    "spans": (BERT, [{"text": "a b c", "spans": [[0, 1, "X"]]}, {"text": MARKER, "spans": [MARKER]}]),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_no_text_of_a_row_is_in_a_report_without_excerpts(kind):
    model, rows = TEXTS[kind]
    write_jsonl("d/train.jsonl", rows)
    with open("d/train.jsonl", "a") as stream:
        stream.write(f'{{"text": {MARKER}\n')
    Path("d/test.json").write_text(f"{MARKER} [1]")
    options = {"model": model, "max_length": 64, "num_labels": 2 if kind == "classes" else None}
    shown = audit.scan("d", **options)
    assert marked_files("audit-report")
    withheld = audit.scan("d", excerpts=False, **options)
    assert not marked_files("audit-report") and MARKER not in str(withheld)
    assert [(own.rule, own.count) for own in withheld.findings] == [(own.rule, own.count) for own in shown.findings]


def test_a_copy_still_names_its_original_without_excerpts():
    write_jsonl("d/train.jsonl", [{"text": MARKER}] * 2)
    assert "train.jsonl:0" in audit.scan("d", model=GPT2, excerpts=False).examples["detail"][1]


def test_the_page_and_the_logs_of_a_fix_have_no_text_without_excerpts():
    answers = {"text": ["a"], "answer_start": [0]}
    write_jsonl("d/train.jsonl", [*TEXTS["question"][1], {"question": "Q", "context": "a", "answers": answers}])
    audit.fix("d", strategy="drop", model=BERT, excerpts=False, allow_loss=True, output="fixed")
    assert [path.parent.name for path in marked_files("fixed/.audit")] == ["dropped"]


def test_a_config_is_copied_without_its_secrets():
    write_jsonl("d/train.jsonl", [{"text": "short"}, {"text": "also short"}, {"text": prose(200)}])
    secrets = {"hub_token": f"{MARKER}1", "env": {"WANDB_API_KEY": f"{MARKER}2", "ANY": MARKER, "OMP_NUM_THREADS": 2}}
    config = {"model_name_or_path": GPT2, "dataset_name": "d", "max_length": 64, "eos_token": "<|endoftext|>"}
    for name in ("sft.yaml", "d/sft.yaml"):
        Path(name).write_text(yaml.safe_dump(config | secrets))
    audit.scan("sft.yaml")
    fixed = audit.fix("sft.yaml", strategy="truncate")
    assert not marked_files("audit-report", fixed.output)
    copied = yaml.safe_load(Path(fixed.manifest["config"]).read_text())
    assert (copied["env"], copied["eos_token"]) == ({"OMP_NUM_THREADS": 2}, "<|endoftext|>")
    assert all(name in str(fixed) for name in ("HF_TOKEN", "WANDB_API_KEY", "ANY"))


def test_a_script_with_a_secret_stays_behind():
    write_jsonl("d/train.jsonl", [{"text": "short"}, {"text": prose(200)}])
    Path("d/upload.sh").write_text(f"export HF_TOKEN={MARKER}\n")
    Path("d/make.py").write_text("token = next(words)\n")
    fixed = audit.fix("d", strategy="truncate", model=GPT2, max_length=64)
    assert not marked_files(fixed.output) and fixed.manifest["files"] == ["make.py", "train.jsonl"]
    assert "upload.sh" in str(fixed)


def test_a_token_in_an_address_is_left_out_and_can_be_supplied(monkeypatch):
    write_jsonl("d/train.jsonl", [{"text": "short"}, {"text": prose(200)}])
    with serving(query := f"download=true&token={MARKER}") as (address, _):
        scan = audit.scan(url := f"{address}/d/train.jsonl?{query}", model=GPT2, max_length=64)
        assert "export AUDIT_SECRET_TOKEN" in str(scan)
        with pytest.raises(audit.AuditError, match="AUDIT_SECRET_TOKEN"):
            audit.fix(strategy="chunk")
        assert audit.fix(url, strategy="chunk", output="named").changed == 1  # At the scan's limit.
        monkeypatch.setitem(os.environ, "AUDIT_SECRET_TOKEN", MARKER)
        assert audit.fix(strategy="chunk", output="followed").changed == 1
        assert run(*shlex.split(scan.report["next_command"])[1:]).returncode == 0
    assert not marked_files("audit-report", "named", "followed", "train-fixed")


@pytest.mark.parametrize(
    "address",
    [
        f"https://me:{MARKER}@host/a.jsonl",
        f"https://{MARKER}@host/a.jsonl",
        f"https://host/a.jsonl?X-Amz-Signature={MARKER}%2F&dl=1",
        f"ray://host:1?k={MARKER}",
        f"hf_{MARKER * 4}",
    ],
)
def test_secrets_are_known_in_a_sentence(address):
    assert MARKER not in hidden(f"Cannot reach {address}: try again.")
    assert MARKER not in json.dumps(without_secrets({"datasets": [{"path": address}]})[0])


def test_ordinary_settings_are_no_secrets():
    values = {"pad_token": "PAD_ME", "role_key": "from", "max_new_tokens": 9, "tokens": ["<a>"], "use_auth_token": True}
    values |= {"path": "hf://datasets/org/name@main/a.jsonl", "url": "https://host/a.csv?download=true"}
    assert without_secrets(values) == (values, []) and not holds_a_secret(yaml.safe_dump(values))
