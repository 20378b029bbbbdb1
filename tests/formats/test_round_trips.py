"""Each format goes through `fix` and comes back in kind, for the loader that read the input."""

import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import datasets
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import audit
from audit.formats.tables.arrow_rows import bounded
from tests.helpers import GPT2, SMOL, chat, counts, digest, encode, fix_checked, prose, read_jsonl, write_jsonl

ROWS = [
    {"id": "a", "text": "short"},
    {"id": "b", "text": 'She said "fog, café" ' + prose(150)},
    {"id": "c", "text": "the end"},
]
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstandard.compress}


def delimited(rows, delimiter=","):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(rows[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


TEXT_FORMATS = {
    "data.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "lines.json": "".join(json.dumps(row) + "\n" for row in ROWS),
    "array.json": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "minified.json": json.dumps(ROWS, separators=(",", ":")),
    "data.csv": delimited(ROWS),
    "data.tsv": delimited(ROWS, "\t"),
}


def assert_repaired(rows):
    assert (rows[0], rows[-1]) == (ROWS[0], ROWS[-1]) and len(rows) > 4
    assert "".join(row["text"] for row in rows if row["id"] == "b") == ROWS[1]["text"]


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_text_formats(name, ending):
    Path(name + ending).write_bytes(COMPRESSORS[ending](TEXT_FORMATS[name].encode()))
    fix_checked(name + ending, "chunk", max_length=32)
    assert Path("fixed", name + ending).read_bytes()[:2] == Path(name + ending).read_bytes()[:2]
    assert_repaired(datasets.load_dataset("fixed", split="train").to_list())


def test_rows_under_a_key_keep_their_surroundings():
    Path("a.json").write_text(json.dumps({"version": [1.0], "data": ROWS, "after": {"x": "]"}}, indent=1))
    fix_checked("a.json", "chunk", max_length=32)
    fixed = json.loads(Path("fixed/a.json").read_text())
    assert_repaired(fixed.pop("data"))
    assert fixed == {"version": [1.0], "after": {"x": "]"}}


def test_two_keys_with_rows_need_a_choice():
    Path("a.json").write_text(json.dumps({"train": ROWS, "test": ROWS[:1]}))
    with pytest.raises(audit.AuditError, match="--field"):
        audit.scan("a.json")
    assert audit.scan("a.json", field="test").report["examples"] == 1


def test_other_json_documents():
    Path("strings.json").write_text(json.dumps([row["text"] for row in ROWS]))
    fix_checked("strings.json", "chunk", max_length=32)
    assert "".join(json.loads(Path("fixed/strings.json").read_text())) == "".join(row["text"] for row in ROWS)
    Path("indented.json").write_text("\n".join(json.dumps(row, indent=2) for row in ROWS))
    assert audit.scan("indented.json").examples["line"].to_list() == [1, 5, 9]


@pytest.mark.parametrize(("unit", "examples"), [("line", 4), ("paragraph", 3), ("file", 1)])
def test_text_files(unit, examples):
    long = prose(150).replace("\n", "")
    text = f"# Title\n\nfirst line\n{long}\n\n\nlast\n"
    Path("a.md").write_text(text)
    report = audit.scan("a.md", sample_by=unit).report
    assert report["examples"] == examples and unit in report["statistics"]["files"][0]["format"]
    fix_checked("a.md", "chunk", max_length=32, sample_by=unit)
    fixed = "".join(path.read_text() for path in sorted(Path("fixed").glob("*.md")))
    assert fixed == text if unit == "file" else fixed.replace("\n", "") == text.replace("\n", "")


def write_ipc(table, path, new=pa.ipc.new_file):
    with new(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


TABLE_FORMATS = {
    "a.parquet": (lambda table, path: pq.write_table(table, path, 2, compression="zstd"), pq.read_table),
    "file.arrow": (write_ipc, lambda path: pa.ipc.open_file(path).read_all()),
    "stream.arrow": (
        lambda t, path: write_ipc(t, path, pa.ipc.new_stream),
        lambda path: pa.ipc.open_stream(path).read_all(),
    ),
}


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
@pytest.mark.parametrize("name", TABLE_FORMATS)
def test_arrow_types_survive(name, kind):
    write, read = TABLE_FORMATS[name]
    columns = {key: pa.array([row[key] for row in ROWS], kind) for key in ("id", "text")}
    others = {"when": pa.array([1, 2, 3], pa.timestamp("ns")), "price": [Decimal("1.10")] * 3, "raw": [b"\xff"] * 3}
    write(pa.table(columns | others).replace_schema_metadata({"origin": "test"}), name)
    fix_checked(name, "chunk", max_length=32)
    fixed = read(f"fixed/{name}")
    assert fixed.schema.equals(read(name).schema, check_metadata=True)
    assert_repaired(fixed.select(["id", "text"]).to_pylist())
    if name == "a.parquet":
        assert pq.read_metadata("fixed/a.parquet").row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_nested_column(name):
    rows = [{"translation": {"en": row["text"], "de": row["id"]}} for row in ROWS] + [{"translation": None}]
    pq.write_table(pa.Table.from_pylist(rows), name) if "parquet" in name else write_jsonl(name, rows)
    assert fix_checked(name, "chunk", max_length=32, column="text=translation.en").dropped == 1
    pairs = datasets.load_dataset("fixed", split="train")["translation"]
    assert_repaired([{"id": pair["de"], "text": pair["en"]} for pair in pairs])


def test_a_field_name_is_not_taken_for_a_type():
    table = pa.record_batch({"item": [{"review": "x" * 400_000, "dictionary": "", "map<": ""}] * 16})
    assert [batch.size for batch in bounded(table)] == [2] * 8
    assert [batch.size for batch in bounded(pa.record_batch({"text": table["item"].field(0).dictionary_encode()}))] == [
        16
    ]
    pq.write_table(pa.table({"text": ["a"], "meta": [{"map<": 1}]}), "data.parquet")
    fix_checked("data.parquet", "drop", format="jsonl")
    assert read_jsonl("fixed/data.jsonl") == [{"text": "a", "meta": {"map<": 1}}]


def test_fixed_size_lists_become_lists_only_when_cut():
    features = datasets.Features({"input_ids": datasets.List(datasets.Value("int32"), length=10)})
    datasets.Dataset.from_dict({"input_ids": [list(range(10)), [60000] * 10]}, features).save_to_disk("saved")
    fix_checked("saved", "chunk", max_length=10)
    assert datasets.load_from_disk("fixed").features == features
    fix_checked("saved", "chunk", max_length=6)
    assert datasets.load_from_disk("fixed")["input_ids"] == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]


def test_save_to_disk_with_splits_features_and_caches():
    table = datasets.Dataset.from_list([row | {"label": 1} for row in ROWS]).cast_column(
        "label", datasets.ClassLabel(names=["x", "y"])
    )
    datasets.DatasetDict({"train": table, "holdout": table.select([2])}).save_to_disk(
        "saved", num_shards={"train": 3, "holdout": 1}
    )
    original = datasets.load_from_disk("saved")
    original["train"].map(lambda row: {"text": "cached"})
    report = audit.scan("saved").report
    assert {split["split"]: split["examples"] for split in report["statistics"]["splits"]} == {"train": 3, "holdout": 1}
    assert any("cache" in skipped["reason"] for skipped in report["skipped"])
    fix_checked("saved", "chunk", max_length=32)
    fixed = datasets.load_from_disk("fixed")
    assert fixed["train"].features == table.features and len(fixed["holdout"]) == 1
    assert fixed["train"]._fingerprint != original["train"]._fingerprint
    assert_repaired(fixed["train"].remove_columns("label").to_list())
    fix_checked("saved", "drop", max_length=32)
    assert datasets.load_from_disk("fixed")["train"]["id"] == ["a", "c"]
    audit.fix("saved", strategy="chunk", max_length=32, emit="ids", output="ids")
    assert datasets.load_from_disk("ids")["train"].column_names == ["input_ids", "labels"]
    audit.fix("saved", strategy="chunk", max_length=32, format="parquet", output="converted")
    assert datasets.load_dataset("parquet", data_dir="converted/train", split="train").features == table.features


def test_irregular_messages_that_datasets_stores_as_json():
    messages = chat(*[12] * 8)
    messages[1]["name"] = "keeper"
    datasets.load_dataset(
        "json", data_files=str(write_jsonl("a.jsonl", [{"messages": messages}])), split="train"
    ).save_to_disk("saved")
    fix_checked("saved", "chunk", model=SMOL, max_length=100)
    turns = [turn for row in datasets.load_from_disk("fixed")["messages"] for turn in row]
    assert [{key: value for key, value in turn.items() if value} for turn in turns] == messages


@pytest.mark.parametrize(
    "make",
    [
        datasets.Dataset.from_list,
        lambda rows: datasets.DatasetDict(train=datasets.Dataset.from_list(rows)),
        pa.Table.from_pylist,
        pl.DataFrame,
    ],
)
def test_datasets_in_memory(make):
    expected = [len(encode(GPT2, row["text"])) for row in ROWS]
    assert audit.scan(make(ROWS), model=GPT2).examples["length"].to_list() == expected
    assert fix_checked(make(ROWS), "chunk", max_length=32).changed == 1
    with pytest.raises(audit.AuditError, match="output="):
        audit.fix(make(ROWS), strategy="drop")


def test_a_selection_is_measured_as_selected():
    assert audit.scan(datasets.Dataset.from_list(ROWS).select([2, 0])).examples["length"].to_list() == [2, 1]


@pytest.mark.parametrize("target", ["parquet", "arrow", "jsonl"])
@pytest.mark.parametrize("name", ["array.json", "data.csv", "a.parquet"])
def test_conversion(name, target):
    Path(name).write_text(TEXT_FORMATS[name], newline="") if name in TEXT_FORMATS else pq.write_table(
        pa.Table.from_pylist(ROWS), name
    )
    fix_checked(name, "chunk", max_length=32, format=target)
    assert [path.suffix for path in Path("fixed").glob("[!.]*")] == [f".{target}"]
    assert_repaired(datasets.load_dataset("fixed", split="train").to_list())


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"a": 1}, {"b": 2}, "each other's keys"),
        (1, 1.5, "1 would become 1.0"),
        (1, "a", "no single type"),
        (1, 2**70, "no single type"),
    ],
)
def test_conversion_to_arrow_refuses_to_alter(first, second, cause):
    write_jsonl("a.jsonl", [{"text": "a", "extra": first}, {"text": "b", "extra": second}])
    with pytest.raises(audit.AuditError, match=f"extra.*{cause}"):
        audit.fix("a.jsonl", strategy="drop", format="parquet")
    assert [path.name for path in Path().iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize("value", [b"\xff", datetime(2020, 1, 1), float("nan")])
def test_conversion_to_json_refuses_to_alter(value):
    pq.write_table(pa.table({"text": ["a"], "extra": [value]}), "a.parquet")
    with pytest.raises(audit.AuditError, match="column extra"):
        audit.fix("a.parquet", strategy="drop", format="jsonl")


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.parquet", "a.arrow"])
@pytest.mark.parametrize("workers", [1, 2])
def test_pieces_make_no_difference(name, workers, monkeypatch):
    texts = [prose(3 + number * 7 % 60, number).replace("\n", "") for number in range(300)]
    if name == "a.jsonl":
        Path(name).write_text("\ufeff" + "".join(json.dumps({"text": t}) + "\r\n" + "\n" * (len(t) % 3) for t in texts))
    elif name == "a.txt":
        Path(name).write_text("\n".join(texts))
    else:
        (pq.write_table if name == "a.parquet" else write_ipc)(pa.table({"text": texts}), name)
    whole = audit.scan(name, out="whole", max_length=40).examples
    changes = audit.fix(name, strategy="chunk", max_length=40, output="one").changes
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 700)
    split = audit.scan(name, out="split", max_length=40, workers=workers)
    assert split.report["run"]["pieces"] > 20 and split.examples.equals(whole)
    assert audit.fix(name, strategy="chunk", max_length=40, output="many", workers=workers).changes.equals(changes)
    assert audit.scan("many", out=None).examples.drop("line").equals(audit.scan("one", out=None).examples.drop("line"))


def test_only_the_changed_cell_of_a_json_row_is_rewritten():
    start, end = b'{ "n":1.10, "big":123456789012345678901234567890,"text" : ', b' ,"e":"\\u00e9"}\r\n'
    untouched = b'{"text":   "caf\\u00e9", "n": 1e2}\r\n'
    Path("a.jsonl").write_bytes(untouched + start + json.dumps(prose(99)).encode() + end + b"{broken \xff\r\n")
    result = fix_checked("a.jsonl", "chunk", max_length=32)
    first, *rest = Path("fixed/a.jsonl").read_bytes().splitlines(keepends=True)
    assert first == untouched and all(line.startswith(start) and line.endswith(end) for line in rest)
    assert Path("fixed/.audit/dropped/a.jsonl").read_bytes() == b"{broken \xff\r\n" and result.dropped == 1
    assert "".join(row["text"] for row in read_jsonl("fixed/a.jsonl")[1:]) == prose(99)


def test_only_the_changed_cell_of_a_csv_row_is_rewritten():
    Path("a.csv").write_text(f'id,text,note\n007,"{prose(99)}","say ""hi"""\n"008",null, N/A\n')
    fix_checked("a.csv", "truncate", max_length=8)
    _, changed, untouched = Path("fixed/a.csv").read_text().splitlines()
    assert changed.startswith('007,"') and changed.endswith('","say ""hi"""') and untouched == '"008",null, N/A'
    assert counts(audit.scan("a.csv")) == {"loader-mismatch": 1}


def test_what_cannot_be_scanned_in_memory_says_why():
    with pytest.raises(audit.AuditError, match="transform"):
        audit.scan(datasets.Dataset.from_list(ROWS).with_transform(dict))
    with pytest.raises(audit.AuditError, match="Select the columns"):
        audit.scan(pa.table({"text": ["a"], "nothing": [{}]}))


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(("codec", "frame"), [("lz4", b"\x04\x22\x4d\x18"), ("zstd", b"\x28\xb5\x2f\xfd")])
def test_arrow_keeps_its_compression(codec, frame, new_writer):
    table = pa.Table.from_pylist(ROWS)
    with new_writer("data.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table)
    fix_checked("data.arrow", "chunk", max_length=32)
    assert frame in Path("fixed/data.arrow").read_bytes()
    assert_repaired(datasets.load_dataset("fixed", split="train").to_list())


@pytest.mark.parametrize(("value", "unit"), [(253402214400_000_001, "us"), (1_700_000_000_000_000_001, "ns")])
def test_int96_timestamps_keep_their_range_or_their_nanoseconds(value, unit):
    table = pa.Table.from_pylist(ROWS).append_column("seen", pa.array([value] * 3, pa.timestamp(unit)))
    pq.write_table(table, "data.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    fix_checked("data.parquet", "chunk", max_length=32)
    output = pq.ParquetFile("fixed/data.parquet", coerce_int96_timestamp_unit=unit)
    assert output.schema[2].physical_type == "INT96"
    assert set(output.read()["seen"].cast(pa.int64()).to_pylist()) == {value}
    assert pq.read_schema("fixed/data.parquet").types == pq.read_schema("data.parquet").types


@pytest.mark.parametrize("target", ["parquet", "arrow"])
def test_conversion_and_deep_nesting(target):
    def nested(depth):
        Path("data.jsonl").write_text('{"text": "a", "x": ' + "[" * depth + "1" + "]" * depth + "}")
        return "data.jsonl"

    assert fix_checked(nested(31), "drop", format=target).kept == 1
    for depth in (32, 900):
        with pytest.raises(audit.AuditError, match="column x is nested more than"):
            audit.fix(nested(depth), strategy="drop", format=target)


def test_threads_give_what_processes_give(monkeypatch):
    """Off Linux, the workers are threads."""
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 2000)
    pq.write_table(pa.Table.from_pylist([{"messages": chat(*[20] * 6, seed=n)} for n in range(60)]), "data.parquet")
    options = {"model": SMOL, "max_length": 100, "workers": 3}
    fix_checked("data.parquet", "chunk", output="forked", **options)
    monkeypatch.setattr("audit.runtime.local.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.delattr("audit.runtime.local._processes")
    assert fix_checked("data.parquet", "chunk", **options).manifest["run"]["pieces"] > 3
    assert digest("fixed") == digest("forked")
