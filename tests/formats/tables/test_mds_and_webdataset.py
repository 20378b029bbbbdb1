"""MosaicML's MDS and WebDataset's tars, and the kinds of dataset that are refused by name."""

import gzip
import hashlib
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

import audit
from tests.helpers import SMOL, chat, counts, digest, fix_checked, message, prose, rows_with, write_jsonl

TEXTS = ["short é", prose(99), "end"]
ENCODERS = {
    "str": str.encode,
    "json": lambda value: json.dumps(value).encode(),
    "int": lambda value: struct.pack("<q", value),
    "bytes": lambda ids: np.array(ids, np.int64).tobytes(),
    "ndarray": lambda ids: bytes([33, 4, len(ids)]) + np.array(ids, np.int32).tobytes(),
    "ndarray:int32": lambda ids: bytes([4, len(ids)]) + np.array(ids, np.int32).tobytes(),
    "ndarray:int32:20": lambda ids: np.array(ids, np.int32).tobytes(),
    "pkl": bytes,
}
SIZES = {"int": 8, "ndarray:int32:20": 80}


def write_mds(name, columns, rows, compression=None):
    """A shard as MDSWriter lays it out, which is added to the index in its folder."""
    sizes = [SIZES.get(encoding) for encoding in columns.values()]
    config = {"column_names": list(columns), "column_encodings": list(columns.values()), "column_sizes": sizes}
    config |= {"compression": compression, "format": "mds", "hashes": ["sha1"], "size_limit": 1 << 26, "version": 2}
    samples = []
    for row in rows:
        cells = [ENCODERS[encoding](row[column]) for column, encoding in columns.items()]
        open_sizes = [len(cell) for cell, size in zip(cells, sizes, strict=True) if size is None]
        samples.append(np.array(open_sizes, "<u4").tobytes() + b"".join(cells))
    about = json.dumps(config, sort_keys=True).encode()
    offsets = np.cumsum([4 * len(rows) + 8 + len(about), *map(len, samples)])
    plain = np.array([len(rows), *offsets], "<u4").tobytes() + about + b"".join(samples)

    def listed(path, content):
        return {"basename": path.name, "bytes": len(content), "hashes": {"sha1": hashlib.sha1(content).hexdigest()}}

    path = Path(f"{name}.gz" if compression else name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(plain) if compression else plain)
    entry = config | {"samples": len(rows), "raw_data": listed(Path(name), plain)}
    entry["zip_data"] = listed(path, path.read_bytes()) if compression else None
    index = path.with_name("index.json")
    shards = json.loads(index.read_text())["shards"] if index.exists() else []
    index.write_text(json.dumps({"shards": [*shards, entry], "version": 2}, sort_keys=True))


def write_tar(name, samples):
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for number, sample in enumerate(samples):
            for ending, data in sample.items():
                info = tarfile.TarInfo(f"set/{number:03}.{ending}")
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


def read_tar(name):
    samples = {}
    with tarfile.open(name) as archive:
        for info in archive:
            stem, _, ending = info.name.partition(".")
            samples.setdefault(stem, {})[ending] = archive.extractfile(info).read()
    return samples


def npy(ids):
    np.save(stream := io.BytesIO(), np.array(ids, np.uint16))
    return stream.getvalue()


@pytest.mark.parametrize("encoding", ["ndarray", "ndarray:int32", "bytes", "json"])
def test_mds_of_ids_is_written_back_with_its_index(encoding):
    def write(folder, *shards):
        for number, lists in enumerate(shards):
            rows = [{"n": 7, "tokens": ids} for ids in lists]
            write_mds(f"{folder}/shard.{number:05}.mds", {"n": "int", "tokens": encoding}, rows)

    write("d", [[1, 2], list(range(10, 30))], [[3]], [[60000]])
    write("expected", [[1, 2], list(range(10, 20)), list(range(20, 30))], [[3]])
    fix_checked("d", "chunk", max_length=10)
    assert digest("fixed") == digest("expected")


def test_compressed_mds_under_a_joint_index():
    for split in ("b", "a"):
        write_mds(f"d/{split}/shard.00000.mds", {"text": "str"}, [{"text": text} for text in TEXTS], "gz")
    shards = [Path(f"d/{split}/index.json").read_text().replace("shard.0", f"{split}/shard.0") for split in "ba"]
    Path("d/index.json").write_text(json.dumps({"shards": [json.loads(text)["shards"][0] for text in shards]}))
    result = fix_checked("d", "chunk", max_length=32)
    shards = json.loads(Path("fixed/index.json").read_text())["shards"]
    assert [shard["raw_data"]["basename"] for shard in shards] == ["b/shard.00000.mds", "a/shard.00000.mds"]
    assert sum(shard["samples"] for shard in shards) == result.manifest["output_rows"] > 6
    stored = Path("fixed", shards[0]["zip_data"]["basename"]).read_bytes()
    for key, content in (("zip_data", stored), ("raw_data", gzip.decompress(stored))):
        assert shards[0][key]["bytes"] == len(content)
        assert shards[0][key]["hashes"] == {"sha1": hashlib.sha1(content).hexdigest()}
    assert Path("fixed/a/index.json").exists()


def test_a_shard_and_its_compressed_copy_count_once():
    write_mds("d/shard.00000.mds", {"text": "str"}, [{"text": "a"}], "gz")
    Path("d/shard.00000.mds").write_bytes(gzip.decompress(Path("d/shard.00000.mds.gz").read_bytes()))
    assert fix_checked("d", "drop").kept == 1
    assert json.loads(Path("fixed/index.json").read_text())["shards"][0]["compression"] is None


def test_mds_in_pieces_and_alone(monkeypatch):
    rows = [{"messages": chat(*[3 + number % 9] * 4, seed=number)} for number in range(30)]
    write_mds("d/shard.00000.mds", {"messages": "json"}, rows)
    assert fix_checked("d", "truncate", model=SMOL, max_length=80).changed
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 999)
    audit.fix("d/shard.00000.mds", strategy="truncate", model=SMOL, max_length=80, output="many")
    assert digest("many") == digest("fixed")


def test_what_mds_cannot_do_is_named():
    write_mds("sized/shard.00000.mds", {"tokens": "ndarray:int32:20"}, [{"tokens": list(range(20))}])
    with pytest.raises(audit.AuditError, match="fixed shape"):
        audit.fix("sized", strategy="chunk", max_length=10)
    fix_checked("sized", "chunk", max_length=10, format="parquet")
    assert list(digest("fixed")) == ["shard.00000.parquet"]
    write_mds("pickled/shard.00000.mds", {"id": "str", "row": "pkl"}, [{"id": "a", "row": b"x"}])
    with pytest.raises(audit.AuditError, match="pickled column row"):
        audit.scan("pickled")
    write_mds("bare/shard.00000.mds", {"tokens": "bytes"}, [{"tokens": list(range(20))}])
    with pytest.raises(audit.AuditError, match="looks like int64, not int32"):
        audit.scan("bare", dtype="int32")
    write_mds("bare/shard.00001.mds", {"tokens": "bytes"}, [{"tokens": [1]}])
    Path("bare/shard.00001.mds").unlink()
    assert "shard.00001.mds is missing" in message(audit.scan("bare"), "unreadable-file")


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_webdataset_of_text(name):
    write_tar(name, [{"txt": text.encode(), "json": b'{"n":  1}'} for text in TEXTS] + [{"txt": b"\xff"}])
    assert rows_with(audit.scan(name), "unreadable-row") == [3]
    fix_checked(name, "chunk", max_length=32)
    samples = read_tar(f"fixed/{name}")
    assert len(samples) > 4 and list(samples)[:2] == ["set/000", "set/001-part000000"]
    assert b" ".join(sample["txt"] for sample in samples.values()).split() == " ".join(TEXTS).encode().split()
    assert {sample["json"] for sample in samples.values()} == {b'{"n":  1}'}
    assert read_tar(f"fixed/.audit/dropped/{name}") == {"set/003": {"txt": b"\xff"}}


@pytest.mark.parametrize(
    ("ending", "encode"),
    [
        ("input_ids.npy", npy),
        ("npy", npy),
        ("json", lambda ids: json.dumps({"input_ids": ids}).encode()),
        ("json.gz", lambda ids: gzip.compress(json.dumps(ids).encode(), mtime=0)),
    ],
)
def test_webdataset_of_ids(ending, encode):
    write_tar("a.tar", [{ending: encode(ids)} for ids in ([1, 2], list(range(10, 30)), [60000])])
    column = {"npy": "input_ids=npy", "json.gz": "input_ids=json"}.get(ending, ())
    fix_checked("a.tar", "truncate", max_length=10, column=column)
    assert list(read_tar("fixed/a.tar").values()) == [{ending: encode(ids)} for ids in ([1, 2], list(range(10, 20)))]


def test_a_picture_stays_with_its_caption():
    write_tar(
        "a.tar", [{"jpg": b"\xff\xd8" + bytes([number]), "txt": text.encode()} for number, text in enumerate(TEXTS)]
    )
    assert "not-measured" in counts(audit.scan("a.tar"))
    audit.fix("a.tar", strategy="drop", max_length=32)
    assert [sample["jpg"][2] for sample in read_tar("a-fixed/a.tar").values()] == [0, 2]
    with pytest.raises(audit.AuditError, match="holds bytes"):
        audit.fix("a.tar", strategy="drop", format="parquet", output="converted")


@pytest.mark.parametrize("damage", ["in a file", "between files", "in a header"])
def test_a_damaged_tar_is_never_whole(damage):
    write_tar("a.tar", [{"txt": b"a"}] * 3)
    content = Path("a.tar").read_bytes()
    damaged = {"in a file": content[:1536], "between files": content[:2048]}
    Path("a.tar").write_bytes(damaged.get(damage, content[:2048] + b"X" + content[2049:]))
    with pytest.raises(audit.AuditError, match="corrupt or cut short"):
        audit.fix("a.tar", strategy="drop")


def test_other_tars():
    Path("d").mkdir()
    write_tar("d/a.tar", [{"jsonl": b'{"text": "a"}\n'}])
    with pytest.raises(audit.AuditError, match="Unpack it first"):
        audit.scan("d")
    write_jsonl("d/train.jsonl", [{"text": "a"}])
    assert counts(audit.scan("d")) == {"skipped-data": 1}


FOREIGN = {
    "litdata": {
        "index.json": b'{"chunks": [{"chunk_bytes": 9}], "config": {}}',
        "chunk-0-0.bin": b"\1\0\0\0\x0c\0\0\0",
    },
    "Lance": {"_versions/1.manifest": b"x", "_versions/latest_version_hint.json": b"{}", "data/0a.lance": b"LANC"},
    "datatrove": {"0_shuffled.ds": b"\1\0", "0_shuffled.ds.index": bytes(8), "0_shuffled.ds.metadata": b"gpt2|2"},
    "GGUF": {"model.gguf": b"GGUF\3\0\0\0"},
    "Brotli": {"shard.00000.mds.br": b"x"},
}


@pytest.mark.parametrize("what", FOREIGN)
def test_datasets_that_are_not_read_are_refused_by_name(what):
    for name, content in FOREIGN[what].items():
        Path("d/set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d/set", name).write_bytes(content)
    for named in ("d", "d/set", *(f"d/set/{name}" for name in FOREIGN[what] if not name.startswith("_"))):
        with pytest.raises(audit.AuditError, match=what):
            audit.scan(named, dtype="uint16")
    write_jsonl("d/train.jsonl", [{"text": "a"}])
    assert audit.scan("d").ok == (what == "GGUF") and audit.scan("d", exclude="set/*").ok
