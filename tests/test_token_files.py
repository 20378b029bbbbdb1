import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest

import audit
from tests.helpers import GPT2, SMOL, counts, fix_checked, read_jsonl, rows_with

SEQUENCES = [[1, 2, 3], list(range(10, 30)), [60000], [7, 8]]


def write_megatron(stem, sequences, documents, dtype="uint16", code=8):
    lengths = np.array(list(map(len, sequences)), "<i4")
    pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    np.concatenate(sequences).astype(dtype).tofile(f"{stem}.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sequences), len(documents))
    Path(f"{stem}.idx").write_bytes(
        header + lengths.tobytes() + pointers.tobytes() + np.array(documents, "<i8").tobytes()
    )


def write_internevo(name, sequences):
    lines = [json.dumps({"tokens": ids}).encode() + b"\n" for ids in sequences]
    Path(name).write_bytes(b"".join(lines))
    with open(f"{name}.meta", "wb") as stream:
        np.save(stream, np.array([[len(b"".join(lines[:n])), len(ids)] for n, ids in enumerate(sequences)], np.int32))


@pytest.mark.parametrize(("dtype", "code"), [("uint16", 8), ("int32", 4)])
def test_megatron(dtype, code):
    write_megatron("a", SEQUENCES, [0, 2, 3, 4], dtype, code)
    assert audit.scan("a.bin").examples["length"].to_list() == [3, 20, 1, 2]
    fix_checked("a.bin", "chunk", max_length=10)
    write_megatron("expected", [[1, 2, 3], list(range(10, 20)), list(range(20, 30)), [7, 8]], [0, 3, 4], dtype, code)
    for ending in ("bin", "idx"):
        assert Path(f"fixed/a.{ending}").read_bytes() == Path(f"expected.{ending}").read_bytes()


@pytest.mark.parametrize("ending", ["bin", "idx"])
def test_cut_short_megatron(ending):
    write_megatron("a", SEQUENCES, [0, 4])
    Path(f"a.{ending}").write_bytes(Path(f"a.{ending}").read_bytes()[:-2])
    with pytest.raises(audit.AuditError, match=r"a\.bin is corrupt or cut short"):
        audit.scan("a.bin")


def test_internevo():
    write_internevo("a.bin", [[-1, -2, 3], [-5, *range(10, 29)], [1, -60000, 2]])
    result = audit.scan("a.bin", model=GPT2)
    assert counts(result) == {"id-out-of-range": 1} and result.examples["max_id"].to_list() == [3, 28, 60000]
    fix_checked("a.bin", "chunk", max_length=10)
    write_internevo("expected.bin", [[-1, -2, 3], [-5, *range(10, 19)], list(range(19, 29))])
    assert read_jsonl("fixed/a.bin") == read_jsonl("expected.bin")
    assert np.array_equal(np.load("fixed/a.bin.meta"), np.load("expected.bin.meta"))


def test_a_stale_meta_is_named_and_can_be_rebuilt():
    write_internevo("a.bin", SEQUENCES[:2])
    Path("a.bin").write_text('{"tokens": [1, 2]}\n')
    with pytest.raises(audit.AuditError, match=r"does not match its \.meta"):
        audit.scan("a.bin")
    Path("a.bin.meta").unlink()
    audit.fix("a.bin", strategy="drop")
    assert np.load("a-fixed/a.bin.meta").tolist() == [[0, 2]]


def test_bare_ids():
    eos = 50256
    np.array([1, 2, eos, *range(10, 24), eos, 60000, eos, *range(30, 40)], np.uint16).tofile("a.bin")
    with pytest.raises(audit.AuditError, match="--dtype"):
        audit.scan("a.bin")
    result = audit.scan("a.bin", dtype="uint16")
    assert result.examples["length"].to_list() == [3, 15, 2, 10] and rows_with(result, "id-out-of-range") == [2]
    fix_checked("a.bin", "chunk", max_length=8, dtype="uint16")
    expected = [1, 2, eos, *range(10, 17), eos, *range(17, 24), eos, *range(30, 37), eos, 37, 38, 39, eos]
    assert np.fromfile("fixed/a.bin", np.uint16).tolist() == expected
    assert "narrow-id-type" in counts(audit.scan("a.bin", dtype="uint16", model=SMOL, vocab_size=70000, eos_id=eos))


@pytest.mark.parametrize("kind", ["megatron", "internevo", "bare"])
def test_pieces_make_no_difference(kind, monkeypatch):
    sequences = [[*range(1, 2 + number * 13 % 90), 50256] for number in range(200)]
    if kind == "bare":
        np.concatenate(sequences).astype(np.uint16).tofile("a.bin")
    else:
        write_internevo("a.bin", sequences) if kind == "internevo" else write_megatron("a", sequences, range(0, 201, 2))
    options = {"dtype": "uint16", "max_length": 50}
    audit.fix("a.bin", strategy="chunk", output="one", **options)
    monkeypatch.setattr("audit.run.plan.piece_bytes", lambda total: 101)
    assert audit.scan("a.bin", **options).examples["length"].to_list() == list(map(len, sequences))
    audit.fix("a.bin", strategy="chunk", output="many", **options)
    for path in Path("one").glob("a.*"):
        assert path.read_bytes() == Path("many", path.name).read_bytes()


def test_a_compressed_token_file_is_not_read_as_ids():
    Path("a.bin.gz").write_bytes(gzip.compress(bytes(100)))
    with pytest.raises(audit.AuditError, match="Decompress it first"):
        audit.scan("a.bin.gz", dtype="uint16")


@pytest.mark.parametrize("name", ["a_text_document", "a_text_document.idx"])
def test_megatron_by_its_prefix_or_index(name):
    write_megatron("a_text_document", SEQUENCES, [0, 4])
    assert audit.scan(name).report["examples"] == 4
