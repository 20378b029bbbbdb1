import os
from pathlib import Path

import pytest

import audit
from audit.runtime.local import available_cpus
from audit.tokenizing.engine import Engine
from tests.helpers import BERT, GPT2, SMOL, chat, copy_model, prose, write_jsonl


@pytest.fixture
def encoded(monkeypatch):
    texts = []
    original = Engine.encode
    monkeypatch.setattr(
        Engine, "encode", lambda self, batch, *more: texts.extend(batch) or original(self, batch, *more)
    )
    return texts


def test_another_limit_and_a_fix_reuse_the_lengths(encoded):
    write_jsonl("a.jsonl", [{"text": "first"}, {"text": "fits easily"}, {"text": prose(99)}])
    assert audit.scan("a.jsonl").ok and "fits easily" in encoded
    encoded.clear()
    assert not audit.scan("a.jsonl", max_length=16).ok
    assert audit.fix(strategy="chunk").changed == 1
    assert encoded and "fits easily" not in encoded


def test_saved_work_is_never_stale():
    copy_model(GPT2, "model")
    path = write_jsonl("a.jsonl", [{"text": "hello", "other": "one two three"}])

    def tokens(**options):
        return audit.scan("a.jsonl", model="model", **options).report["tokens"]

    assert [tokens(), tokens(add_eos=True), tokens(column="other"), tokens(template="{text} b c d"), tokens()] == [
        1,
        2,
        3,
        5,
        1,
    ]
    before = path.stat()
    path.write_text(path.read_text().replace("hello", "x y z"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tokens() == 3
    Path("model/added_tokens.json").write_text('{"x y z": 50257}')
    assert tokens(vocab_size=60000) == tokens() == 1


def test_a_changed_template_is_measured_again():
    write_jsonl("a.jsonl", [{"messages": chat(1, 1)}])
    for words in (1, 2):
        Path("t.jinja").write_text(" a" * words)
        assert audit.scan("a.jsonl", model=SMOL, chat_template="t.jinja").report["tokens"] == words


def test_damaged_saved_work_is_done_again():
    write_jsonl("a.jsonl", [{"text": "one two"}])
    audit.scan("a.jsonl")
    next(Path("audit-report").rglob("*.arrow")).write_bytes(b"")
    report = audit.scan("a.jsonl").report
    assert (report["tokens"], report["run"]["reused_pieces"]) == (2, 0)


def test_a_file_that_changes_during_the_run(monkeypatch):
    path = write_jsonl("a.jsonl", [{"text": "one"}])
    monkeypatch.setattr("audit.report.files.write_scan_report", lambda *_: path.write_text("{}\n"))
    with pytest.raises(audit.AuditError, match="changed during the run"):
        audit.scan("a.jsonl")


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"jobs/cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
    ],
)
def test_the_pool_respects_a_quota(files, most, tmp_path):
    for name, content in (files | {"membership": "0::/jobs/one"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    assert available_cpus(tmp_path, tmp_path / "membership") == (most or available_cpus(tmp_path / "none"))


def test_two_scans_whose_tokenizers_differ_only_in_feeding_type_ids():
    write_jsonl("a.jsonl", [{"sentence1": "fog", "sentence2": "reef", "label": 0}])
    for name, inputs in (("fed", ["input_ids", "token_type_ids"]), ("unfed", ["input_ids"])):
        copy_model(BERT, name, {"type_vocab_size": 1}, {"model_input_names": inputs})
    results = [audit.scan("a.jsonl", model=name) for name in ("fed", "unfed", "fed")]
    assert [result.ok for result in results] == [False, True, False]
