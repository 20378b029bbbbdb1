import gzip
import json
import os
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.formats.test_round_trips import COMPRESSORS
from tests.helpers import SMOL, chat, digest, fix_checked, message, prose, run, write_jsonl

ROWS = [{"text": "short"}, {"text": prose(99)}]


def files_of(result):
    return {file["file"]: file["split"] for file in result.report["statistics"]["files"]}


def test_strays_are_listed_with_reasons():
    write_jsonl("d/train.jsonl", ROWS)
    strays = {
        "README.md": "hi",
        "notes.txt": "hi",
        "dataset_info.json": "{}",
        "stats.json": '{"rows": 2, "by": "me"}',
        "a.png": "",
        ".git/x.json": "",
    }
    for name, content in strays.items():
        Path("d", name).parent.mkdir(exist_ok=True)
        Path("d", name).write_text(content)
    audit.scan("d", out="d/report")
    result = audit.scan("d")
    assert files_of(result) == {"train.jsonl": "train"}
    skipped = {item["file"]: item["reason"] for item in result.report["skipped"]}
    assert skipped.keys() >= strays.keys() - {".git/x.json"} | {".git", "report/report.json"}
    assert skipped["report/examples/part-000000.parquet"] == "an earlier report"
    fix_checked("d", "chunk", max_length=32)
    assert digest("fixed").keys() == {"train.jsonl", *strays} - {".git/x.json"}


def test_globs_several_paths_and_nested_splits():
    for name in ("d/en/train/0.jsonl", "d/en/dev/0.jsonl", "d/de/my_test.jsonl", "e/extra[1].jsonl"):
        write_jsonl(name, ROWS)
    assert files_of(audit.scan("d")) == {
        "de/my_test.jsonl": "test",
        "en/dev/0.jsonl": "validation",
        "en/train/0.jsonl": "train",
    }
    assert list(files_of(audit.scan("d/en/*/0.jsonl"))) == ["dev/0.jsonl", "train/0.jsonl"]
    assert list(files_of(audit.scan(["d/de", "e/extra[1].jsonl"]))) == ["d/de/my_test.jsonl", "e/extra[1].jsonl"]
    assert list(files_of(audit.scan("d", exclude="en/*"))) == ["de/my_test.jsonl"]
    os.symlink("..", "d/en/loop")
    assert len(files_of(audit.scan("d"))) == 3


def test_files_may_differ_in_shape():
    write_jsonl("d/a.jsonl", [{"body": prose(99), "title": "t"}])
    write_jsonl("d/b.jsonl", [{"messages": chat(*[9] * 8)}])
    pq.write_table(pa.table({"input_ids": [[5] * 99]}), "d/c.parquet")
    Path("d/empty.jsonl").touch()
    options = {"model": SMOL, "max_length": 80, "column": "text=body", "ignore": ["loader-mismatch"]}
    assert [shape["shape"] for shape in audit.scan("d", **options).report["shapes"]] == ["text", "chat", "tokens"]
    assert fix_checked("d", "chunk", **options).changed == 3


@pytest.mark.parametrize("target", [None, "jsonl"])
def test_a_hub_snapshot_still_loads(target):
    Path("blobs").mkdir()
    Path("d/data").mkdir(parents=True)
    for split in ("train", "extra"):
        pq.write_table(pa.Table.from_pylist(ROWS), f"blobs/{split}")
        os.symlink(f"../../blobs/{split}", f"d/data/{split}-00000-of-00001.parquet")
    card = {
        "configs": [
            {
                "config_name": "default",
                "data_files": [
                    {"split": "train", "path": "data/train-*"},
                    {"split": "extra", "path": "data/extra-*.parquet"},
                ],
            }
        ],
        "dataset_info": {
            "splits": [{"name": split, "num_examples": 2, "num_bytes": 9} for split in ("train", "extra")]
        },
    }
    Path("d/README.md").write_text(f"---\n{json.dumps(card)}\n---\n# Card\n")
    assert set(files_of(audit.scan("d")).values()) == set(datasets.load_dataset("d")) == {"train", "extra"}
    fix_checked("d", "chunk", max_length=32, format=target)
    assert all(len(split) > 2 for split in datasets.load_dataset("fixed").values())
    assert Path("fixed/README.md").read_text().endswith("---\n# Card\n")


def test_an_emptied_file_is_left_out_and_an_emptied_split_is_refused():
    write_jsonl("d/train-0.jsonl", ROWS[1:])
    write_jsonl("d/train-1.jsonl", ROWS)
    assert fix_checked("d", "drop", max_length=32).manifest["emptied_files"] == ["train-0.jsonl"]
    write_jsonl("d/test.jsonl", ROWS[1:])
    with pytest.raises(audit.AuditError, match="No row of the split test"):
        audit.fix("d", strategy="drop", max_length=32)


def _cut_short(path):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    elif path.suffix == ".arrow":
        with pa.ipc.new_stream(str(path), pa.Table.from_pylist(ROWS).schema) as writer:
            writer.write_table(pa.Table.from_pylist(ROWS))
    else:
        path.write_bytes(gzip.compress(b'{"text": "a"}\n' * 99) if path.suffix == ".gz" else json.dumps(ROWS).encode())
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    "name", ["b.parquet", "b.arrow", "b.jsonl.gz", "b.json", "pointer.parquet", "pointer.jsonl", "link.jsonl"]
)
def test_a_broken_file_is_named_and_the_run_cannot_end_clean(name):
    write_jsonl("d/a.jsonl", ROWS)
    if "pointer" in name:
        Path("d", name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    else:
        os.symlink("gone", f"d/{name}") if "link" in name else _cut_short(Path("d", name))
    result = audit.scan("d")
    assert not result.ok and name in message(result, "unreadable-file") and result.report["examples"] >= 2
    assert ("git lfs pull" in message(result, "unreadable-file")) == ("pointer" in name)
    assert run("scan", "d", "--fail-on", "never").returncode == 2
    with pytest.raises(audit.AuditError, match=name):
        audit.fix("d", strategy="drop")
    assert audit.fix("d", strategy="drop", exclude=name).kept == 2


def test_a_missing_shard_is_named():
    datasets.Dataset.from_list(ROWS).save_to_disk("d", num_shards=2)
    Path("d/data-00001-of-00002.arrow").unlink()
    assert "data-00001-of-00002.arrow is missing" in message(audit.scan("d"), "unreadable-file")


@pytest.mark.parametrize(
    ("name", "cause"), [("nowhere", "nothing at"), ("empty", "No data files"), ("empty.jsonl", "no rows")]
)
def test_nothing_to_scan_is_never_clean(name, cause):
    Path("empty").mkdir()
    Path("empty.jsonl").touch()
    with pytest.raises(audit.AuditError, match=cause):
        audit.scan(name)


@pytest.mark.parametrize("output", ["d", "d/fixed", ".", "link/fixed", "link"])
def test_the_output_never_overlaps_the_input(output):
    write_jsonl("d/a.jsonl", ROWS)
    os.symlink("d", "link")
    with pytest.raises(audit.AuditError, match="overlaps"):
        audit.fix("d", strategy="drop", output=output, overwrite=True)


def test_overwrite_replaces_only_what_fix_wrote():
    write_jsonl("d/a.jsonl", ROWS)
    write_jsonl("mine/keep.jsonl", ROWS)
    with pytest.raises(audit.AuditError, match="not written by"):
        audit.fix("d", strategy="drop", output="mine", overwrite=True)
    audit.fix("d", strategy="drop")
    with pytest.raises(audit.AuditError, match="--overwrite"):
        audit.fix("d", strategy="drop")
    assert audit.fix("d", strategy="drop", max_length=9, overwrite=True).dropped == 1
    Path("d-fixed/mine.txt").touch()
    with pytest.raises(audit.AuditError, match=r"mine\.txt"):
        audit.fix("d", strategy="drop", overwrite=True)
    assert sorted(os.listdir()) == ["d", "d-fixed", "mine"]


def test_out_never_deletes_a_users_files():
    write_jsonl("d/a.jsonl", ROWS)
    write_jsonl("out/mine.jsonl", ROWS)
    for _ in range(2):
        audit.scan("d", out="out")
    assert Path("out/mine.jsonl").exists()
    for name in ("out/examples/mine.jsonl", "other/report.html", "third/examples/part-000000.parquet"):
        write_jsonl(name, ROWS)
        with pytest.raises(audit.AuditError, match="not written by audit"):
            audit.scan("d", out=name.partition("/")[0])
        assert Path(name).exists()
    with pytest.raises(audit.AuditError, match="the dataset itself"):
        audit.scan("d", out="d")


def test_files_that_may_be_data_are_never_passed_in_silence():
    write_jsonl("d/train.jsonl", ROWS)
    write_jsonl("d/train_config_v2.json", ROWS)
    Path("d/more.jsonl.zip").write_bytes(b"PK")
    Path("d/vectors.idx").write_text("not Megatron's")
    result = audit.scan("d")
    assert result.report["examples"] == 4 and result.report["verdict"]["status"] == "incomplete"
    assert "more.jsonl.zip" in message(result, "skipped-data")


def test_a_corpus_of_text_keeps_all_its_files():
    Path("d").mkdir()
    for name in ("notes.txt", "a.md", "b.md"):
        Path("d", name).write_text(prose(20))
    Path("d/stats.json").write_text('{"files": 3}')
    assert list(files_of(audit.scan("d"))) == ["a.md", "b.md", "notes.txt"]


def test_the_card_decides_the_splits():
    write_jsonl("d/a.jsonl", ROWS)
    write_jsonl("d/b.jsonl", ROWS[1:])
    files = [{"split": "train", "path": "**/a.jsonl"}, {"split": "test", "path": ["b.jsonl"]}]
    Path("d/README.md").write_text(
        f"---\n{json.dumps({'configs': [{'config_name': 'default', 'data_files': files}]})}\n---\n"
    )
    assert files_of(audit.scan("d")) == {"a.jsonl": "train", "b.jsonl": "test"}
    with pytest.raises(audit.AuditError, match="split test"):
        audit.fix("d", strategy="drop", max_length=32)
    audit.fix("d", strategy="truncate", max_length=32, format="parquet")
    assert datasets.load_dataset("d-fixed").num_rows == {"train": 2, "test": 1}


def test_saved_splits_after_conversion_and_exclusion():
    datasets.DatasetDict(dict.fromkeys(("train", "holdout"), datasets.Dataset.from_list(ROWS))).save_to_disk("d")
    audit.fix("d", strategy="drop", format="jsonl", output="converted")
    assert datasets.load_dataset("converted").num_rows == {"train": 2, "holdout": 2}
    audit.fix("d", strategy="drop", exclude="holdout/*")
    assert datasets.load_from_disk("d-fixed").num_rows == {"train": 2}


@pytest.mark.parametrize(
    ("name", "warns"),
    [("train.en", True), ("part-00000", True), ("a.jsonl.part", True), ("meta.pkl", False), ("prepare.py", False)],
)
def test_a_file_of_unknown_kind_may_be_data(name, warns):
    write_jsonl("d/train.jl", ROWS)
    write_jsonl(f"d/{name}", ROWS)
    Path("d/_SUCCESS").touch()
    assert audit.scan("d").report["verdict"]["status"] == ("incomplete" if warns else "clean")


def test_absent_shards_are_named():
    for number in (0, 2):
        write_jsonl(f"d/train-0000{number}-of-00003.jsonl", ROWS)
    assert "only 2 of the 3 files train-*-of-00003" in " ".join(audit.scan("d").report["not_checked"])
    write_jsonl("d/train-00001-of-00003.jsonl", ROWS)
    assert "absent" not in " ".join(audit.scan("d").report["not_checked"])


def test_an_empty_compressed_file_is_cut_short():
    write_jsonl("d/a.jsonl", ROWS)
    Path("d/b.jsonl.gz").touch()
    assert "b.jsonl.gz is corrupt or cut short" in message(audit.scan("d"), "unreadable-file")


@pytest.mark.parametrize(("ending", "stays"), [("parquet", True), ("jsonl", True), ("csv", False)])
def test_a_file_that_loses_every_row(ending, stays):
    Path("d").mkdir()
    for name, rows in (("a", ROWS[1:]), ("b", ROWS)):
        getattr(datasets.Dataset.from_list(rows), f"to_{ending.replace('jsonl', 'json')}")(f"d/{name}.{ending}")
    result = fix_checked("d", "drop", max_length=32)
    assert Path(f"fixed/a.{ending}").exists() == stays and f"Every row of a.{ending}" in result.manifest["notes"][0]
    assert datasets.load_dataset("fixed", split="train").to_list() == ROWS[:1]
    assert audit.scan("fixed").findings == []


def test_a_saved_shard_that_loses_every_row():
    datasets.Dataset.from_list(ROWS[::-1]).save_to_disk("d", num_shards=2)
    fix_checked("d", "drop", max_length=32)
    assert datasets.load_from_disk("fixed").to_list() == ROWS[:1]


def test_a_config_is_never_emptied():
    write_jsonl("d/en/train.jsonl", ROWS)
    write_jsonl("d/de/train.jsonl", ROWS[1:])
    configs = [{"config_name": name, "data_files": f"{name}/*"} for name in ("en", "de")]
    Path("d/README.md").write_text(f"---\n{json.dumps({'configs': configs})}\n---\n")
    with pytest.raises(audit.AuditError, match=r"split train of the config de .* --exclude 'de/\*'"):
        audit.fix("d", strategy="drop", max_length=32)


def test_an_unlabelled_split_can_be_left_out():
    write_jsonl("d/train.jsonl", [{"text": "a", "label": 0}])
    write_jsonl("d/test.jsonl", [{"text": prose(99), "label": -1}])
    options = {"strategy": "truncate", "num_labels": 2, "max_length": 32}
    with pytest.raises(audit.AuditError, match=r"Mend that cause; or leave it out with --exclude test\.jsonl"):
        audit.fix("d", **options)
    assert audit.fix("d", exclude="test.jsonl", **options).kept == 1


def test_a_column_that_is_null_throughout_the_first_file():
    write_jsonl("d/a.jsonl", [{"text": "a", "note": None}])
    write_jsonl("d/b.jsonl", [{"text": "a", "note": "b"}])
    assert "fails on note" in message(audit.scan("d"), "loader-mismatch")
    with pytest.raises(datasets.exceptions.DatasetGenerationError):
        datasets.load_dataset("d")


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_that_loses_every_row_is_not_cut_short(ending):
    write_jsonl("d/b.jsonl", ROWS)
    Path(f"d/a.jsonl{ending}").write_bytes(COMPRESSORS[ending](json.dumps(ROWS[1]).encode()))
    assert fix_checked("d", "drop", max_length=32).manifest["emptied_files"] == [f"a.jsonl{ending}"]
