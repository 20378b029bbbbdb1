import gzip
import json
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import GPT2, SMOL, counts, digest, encode, fix_checked, prose, read_jsonl, rows_with, write_jsonl

SEQUENCES = [[1, 2, 3], list(range(10, 30)), [60000], [7, 8]]


def write_megatron(stem, sequences, documents, dtype="uint16", code=8):
    lengths = np.array(list(map(len, sequences)), "<i4")
    pointers = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    np.concatenate(sequences).astype(dtype).tofile(f"{stem}.bin")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sequences), len(documents))
    Path(f"{stem}.idx").write_bytes(
        header + lengths.tobytes() + pointers.tobytes() + np.array(documents, "<i8").tobytes()
    )


def write_llmc(name, ids, magic=20240520, version=1, dtype="uint16"):
    header = np.zeros(256, np.int32)
    header[:3] = magic, version, len(ids)
    Path(name).write_bytes(header.tobytes() + np.array(ids, dtype).tobytes())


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
    assert counts(result) == {"id-out-of-range": 1, "no-stop-token": 2}
    assert result.examples["max_id"].to_list() == [3, 28, 60000]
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


@pytest.mark.parametrize("kind", ["megatron", "internevo", "bare", "llmc", "npy"])
def test_pieces_make_no_difference(kind, monkeypatch):
    sequences = [[*range(1, 2 + number * 13 % 90), 50256] for number in range(200)]
    if kind == "bare":
        np.concatenate(sequences).astype(np.uint16).tofile("a.bin")
    elif kind == "llmc":
        write_llmc("a.bin", np.roll(np.concatenate(sequences), 1))
    elif kind == "npy":
        with open("a.bin", "wb") as stream:
            np.save(stream, np.concatenate(sequences))
    else:
        write_internevo("a.bin", sequences) if kind == "internevo" else write_megatron("a", sequences, range(0, 201, 2))
    options = {"dtype": "uint16", "max_length": 50}
    audit.fix("a.bin", strategy="chunk", output="one", **options)
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 101)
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


EOS = 50256
VERSIONS = {"gpt-2": (20240520, 1, "uint16"), "llama-3": (20240801, 7, "uint32")}


@pytest.mark.parametrize("version", VERSIONS)
def test_llmc_shards_are_written_back_with_a_true_header(version):
    write_llmc("a.bin", [5, 6, EOS, 1, 2, EOS, *range(10, 24), EOS, 60000, EOS], *VERSIONS[version])
    result = audit.scan("a.bin", dtype="uint16")
    assert result.examples["length"].to_list() == [2, 3, 15, 2, 1] and rows_with(result, "id-out-of-range") == [3]
    fix_checked("a.bin", "chunk", max_length=8)
    write_llmc("kept", [5, 6, EOS, 1, 2, EOS, *range(10, 17), EOS, *range(17, 24), EOS], *VERSIONS[version])
    write_llmc("dropped", [EOS, 60000], *VERSIONS[version])
    assert Path("fixed/a.bin").read_bytes() == Path("kept").read_bytes()
    assert Path("fixed/.audit/dropped/a.bin").read_bytes() == Path("dropped").read_bytes()


@pytest.mark.parametrize("eos", [EOS, 3])
def test_a_shard_that_begins_within_a_document(eos):
    write_llmc("a.bin", [*range(10, 24), eos, *range(30, 44)])
    fix_checked("a.bin", "chunk", max_length=8, eos_id=eos)
    write_llmc("expected", [id for start in (10, 17, 30, 37) for id in (eos, *range(start, start + 7))])
    assert Path("fixed/a.bin").read_bytes() == Path("expected").read_bytes()


def test_llama_shards_open_their_documents_with_bos():
    write_llmc("a.bin", [7, 128000, 1, 2, 128000, 3], *VERSIONS["llama-3"])
    assert audit.scan("a.bin", vocab_size=128256).examples["length"].to_list() == [1, 3, 2]
    assert audit.scan("a.bin", vocab_size=128256, eos_id=2).examples["length"].to_list() == [3, 3]


@pytest.mark.parametrize("size", [500, -2, -3])
def test_a_cut_short_llmc_shard(size):
    write_llmc("a.bin", [EOS, 1, 2, 3])
    Path("a.bin").write_bytes(Path("a.bin").read_bytes()[:size])
    with pytest.raises(audit.AuditError, match="corrupt or cut short"):
        audit.scan("a.bin", dtype="uint16")


def _zipped(name):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("data.pkl", "x")


HEADED = {
    "GGUF": lambda name: Path(name).write_bytes(b"GGUF\3\0\0\0" + bytes(40)),
    "zip archive": _zipped,
    "pickle": lambda name: Path(name).write_bytes(pickle.dumps(list(range(99)))),
    "safetensors": lambda name: Path(name).write_bytes(struct.pack("<Q", 56) + b'{"input_ids":{"dtype":"I32"}}'),
    "Parquet": lambda name: pq.write_table(pa.table({"input_ids": SEQUENCES}), name),
    "Arrow": lambda name: pa.ipc.new_stream(name, pa.schema({"text": pa.string()})).close(),
    "gzip": lambda name: Path(name).write_bytes(gzip.compress(bytes(100))),
    "20240522": lambda name: write_llmc(name, [1, 2], magic=20240522),
    "version 2": lambda name: write_llmc(name, [1, 2], version=2),
    "holds text": lambda name: Path(name).write_text(prose(99)),
}


@pytest.mark.parametrize("what", HEADED)
def test_other_headers_are_never_read_as_ids(what):
    HEADED[what]("a.bin")
    with pytest.raises(audit.AuditError, match=what):
        audit.scan("a.bin", dtype="uint16")


@pytest.mark.parametrize("written", ["uint16", "uint32", "int64"])
@pytest.mark.parametrize("vocabulary", ["characters", "words", "large"])
def test_ids_of_the_wrong_width_are_refused(written, vocabulary):
    text = prose(300)
    ids = np.array([*(text.encode() if vocabulary == "characters" else encode(GPT2, text)), 0], np.int64)
    if vocabulary == "large":
        ids = ids * 7 % (60_000 if written == "uint16" else 200_000)
    ids.astype(written).tofile("a.bin")
    options = {"eos_id": 0, "vocab_size": int(ids.max()) + 1, "packed": True}
    assert audit.scan("a.bin", dtype=written, **options).ok
    for given in ("int16", "uint16", "int32", "uint32", "int64"):
        if np.dtype(given).itemsize != np.dtype(written).itemsize:
            with pytest.raises(audit.AuditError, match=f"looks like {written}, not {given}"):
                audit.scan("a.bin", dtype=given, **options)


def test_wider_ids_are_not_read_as_bytes():
    np.array([*encode(GPT2, prose(50)), EOS], np.uint16).tofile("words.bin")
    np.array(list(prose(50).encode()), np.uint16).tofile("characters.bin")
    with pytest.raises(audit.AuditError, match="cannot be uint8"):
        audit.scan("words.bin", dtype="uint8")
    with pytest.raises(audit.AuditError, match="looks like uint16"):
        audit.scan("characters.bin", dtype="uint8", eos_id=10, vocab_size=256)


def test_padding_and_tiny_vocabularies_are_no_sign_of_another_width():
    np.array([*range(100, 121), EOS, *[0] * 500, EOS], np.uint16).tofile("padded.bin")
    np.random.default_rng(0).integers(0, 5, 1000).astype(np.uint16).tofile("bases.bin")
    assert audit.scan("padded.bin", dtype="uint16").report["examples"] == 2
    assert audit.scan("bases.bin", dtype="uint16", eos_id=4).report["tokens"] == 1000


CACHES = [
    "corpus/cache/GPTDataset_indices/0a1b-GPTDataset-train-description.txt",
    "corpus/cache/GPTDataset_indices/0a1b-GPTDataset-train-shuffle_index.npy",
    "elsewhere/0a1b-BlendedDataset-train-description.txt",
    "index-cache/0a1b_doc_idx.npy",
    "corpus_train_indexmap_10ns_8sl_1234s_doc_idx.npy",
    "last_run_prepared/0a1b/data-00000-of-00001.arrow",
]


@pytest.mark.parametrize("named", ["d", "d/corpus", "d/*"])
def test_a_trainers_cache_is_neither_scanned_nor_copied(named):
    for name in CACHES:
        write_jsonl(f"d/{name}", [{"text": "a"}])
    write_megatron("d/corpus", SEQUENCES, [0, 4])
    result = audit.scan(named)
    assert result.report["examples"] == 4 and counts(result) == {"id-out-of-range": 1}
    audit.fix(named, strategy="drop", output="fixed")
    assert list(digest("fixed")) == ["corpus.bin", "corpus.idx"]


def test_a_folder_of_data_comes_before_a_prefix_of_its_name():
    write_jsonl("corpus/a.jsonl", [{"text": "a"}])
    write_megatron("corpus", SEQUENCES, [0, 4])
    assert audit.scan("corpus").report["examples"] == 1


@pytest.mark.parametrize("name", ["a.npy", "a.bin"])
def test_a_stream_in_npy(name):
    with open(name, "wb") as stream:
        np.save(stream, np.array([1, EOS, *range(10, 24), EOS, 60000, EOS], np.int32))
    fix_checked(name, "chunk", max_length=8)
    fixed = np.load(f"fixed/{name}")
    assert fixed.dtype == np.int32 and fixed.tolist() == [1, EOS, *range(10, 17), EOS, *range(17, 24), EOS]


def test_rows_in_npy():
    rows = np.arange(60, dtype=np.uint16).reshape(3, 20)
    rows[1, 5] = 60000
    np.save("a.npy", rows)
    fix_checked("a.npy", "truncate", max_length=8)
    assert np.array_equal(np.load("fixed/a.npy"), rows[::2, :8])
    assert np.array_equal(np.load("fixed/.audit/dropped/a.npy"), rows[1:2])
    fix_checked("a.npy", "chunk", max_length=10)
    assert np.array_equal(np.load("fixed/a.npy"), rows[::2].reshape(4, 10))
    with pytest.raises(audit.AuditError, match="all of one length"):
        audit.fix("a.npy", strategy="chunk", max_length=13, output="uneven")
    assert not Path("uneven").exists()
    fix_checked("a.npy", "chunk", max_length=13, format="parquet")


def test_npy_without_a_header_is_bare_ids():
    np.array([1, 2, EOS, 3, EOS], np.uint16).tofile("part-0.npy")
    assert audit.scan("part-0.npy", dtype="uint16").examples["length"].to_list() == [3, 2]


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.ones(3), "float64 values"), (np.ones((2, 2, 2), int), "shape"), (np.ones((2, 3), int).T, "by columns")],
)
def test_other_arrays_are_refused(array, cause):
    np.save("a.npy", array)
    with pytest.raises(audit.AuditError, match=cause):
        audit.scan("a.npy")


def test_arrays_beside_other_files():
    Path("d").mkdir()
    np.save("d/input_ids.npy", np.ones((2, 3), int))
    Path("d/metadata.json").write_text('{"rows": 2}')
    assert audit.scan("d").report["tokens"] == 6
    np.save("d/labels.npy", np.ones((2, 3), int))
    with pytest.raises(audit.AuditError, match="belongs to the ids in another file"):
        audit.fix("d", strategy="drop")
    write_jsonl("d/train.jsonl", [{"text": "a"}])
    result = audit.scan("d")
    assert result.report["examples"] == 1 and "skipped-data" in counts(result)
