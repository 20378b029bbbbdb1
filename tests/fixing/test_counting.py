"""A fix publishes nothing unless its counts add up, and what it wrote reads back with the rows that it should have."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.core import storage
from audit.fixing.repair import repair_all
from audit.formats.registry import format_named
from tests.helpers import GPT2, prose, write_jsonl

TEXTS = ["short"] * 7 + [prose(40, seed).replace("\n", " ") for seed in range(3)]
FIX = {"model": GPT2, "max_length": 16, "strategy": "drop", "output": "fixed"}
WRITERS = {
    "jsonl": lambda path: write_jsonl(path, [{"text": text} for text in TEXTS]),
    "csv": lambda path: path.write_text("text,id\n" + "".join(f'"{text}",a\n' for text in TEXTS)),
    "parquet": lambda path: pq.write_table(pa.table({"text": TEXTS}), path),
}


def dataset(ending):
    WRITERS[ending](Path(f"a.{ending}"))
    return f"a.{ending}"


def lose_a_row(monkeypatch, name, is_set_aside=False):
    """The format's writer leaves out the first row of each output file, or of each with rows set aside."""
    kind = format_named(name)
    write = kind.write

    def lossy(file, batches, target):
        tables = list(batches)
        if ("/dropped/" in target) == is_set_aside:
            tables[0] = tables[0].slice(1)
        return write(file, iter(tables), target)

    monkeypatch.setattr(kind, "write", lossy)


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize(("start", "rows"), [("", 7), (".audit/dropped/", 3)])
def test_a_writer_that_loses_a_row(ending, start, rows, monkeypatch):
    name = dataset(ending)
    lose_a_row(monkeypatch, ending, is_set_aside=bool(start))
    with pytest.raises(audit.AuditError, match=f"^{start}{name} should have {rows} rows, and {rows - 1} were read"):
        audit.fix(name, **FIX)
    assert os.listdir() == [name]


def test_a_table_of_several_files_that_loses_a_row(monkeypatch):
    for name in ("train.en", "train.de"):
        Path(name).write_text("".join(f"{text}\n" for text in TEXTS))
    lose_a_row(monkeypatch, "parallel-text")
    with pytest.raises(audit.AuditError, match=r"^train\.en should have 7 rows, and 6 were read"):
        audit.fix("train.en", column=["source=en", "target=de"], **FIX)


def test_a_row_lost_in_a_conversion_leaves_the_earlier_output(monkeypatch):
    audit.fix(dataset("csv"), **FIX)
    lose_a_row(monkeypatch, "parquet")
    with pytest.raises(audit.AuditError, match=r"^a\.parquet should have 7 rows, and 6 were read"):
        audit.fix("a.csv", format="parquet", overwrite=True, workers=2, **FIX)
    assert sorted(os.listdir("fixed")) == [".audit", "a.csv"]


def test_an_output_that_is_cut_short(monkeypatch):
    kind = format_named("parquet")
    write = kind.write

    def cut_short(file, batches, target):
        paths = write(file, batches, target)
        os.truncate(target, 50)
        return paths

    monkeypatch.setattr(kind, "write", cut_short)
    with pytest.raises(audit.AuditError, match=r"^a\.parquet should have 7 rows, and cannot be read back \(is corrupt"):
        audit.fix(dataset("jsonl"), format="parquet", **FIX)
    assert not Path("fixed").exists()


def test_a_copy_that_is_cut_short(monkeypatch):
    size = Path(dataset("jsonl")).stat().st_size
    monkeypatch.setattr(storage, "copy", lambda old, new: storage.write_bytes(new, storage.read_bytes(old, 20)))
    with pytest.raises(audit.AuditError, match=rf"a\.jsonl has {size} bytes, and its copy has 20\."):
        audit.fix("a.jsonl", **FIX | {"max_length": 99})
    assert not Path("fixed").exists()


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_reader_that_gives_the_repair_fewer_rows_than_were_measured(dry_run, monkeypatch):
    pq.write_table(pa.table({"text": TEXTS}), "a.parquet")
    kind = format_named("parquet")
    read = kind.read

    def without_the_last(piece, columns):
        return (type(batch)(batch.table.slice(0, batch.size - 1)) for batch in read(piece, columns))

    def repair_with_it(*given):
        monkeypatch.setattr(kind, "read", without_the_last)
        return repair_all(*given)

    monkeypatch.setattr("audit.fixing.run.repair_all", repair_with_it)
    with pytest.raises(audit.AuditError, match=r"^a\.parquet had 10 rows .* for 9: 7 kept, 0 changed and 2 set aside"):
        audit.fix("a.parquet", dry_run=dry_run, **FIX)
    assert not Path("fixed").exists()


def test_a_lone_row_set_aside_is_not_taken_for_a_document():
    rows = [{"notes": [{"a": 1}, {"a": 2}], "text": text} for text in TEXTS[:8]]
    assert audit.fix(write_jsonl("a.json", rows), **FIX).dropped == 1


def test_rows_set_aside_from_an_array_have_a_header_of_their_own():
    np.save("a.npy", np.array([[5, 6], [7, 60_000], [8, 9]], np.int32))
    audit.fix("a.npy", **FIX)
    assert np.load("fixed/.audit/dropped/a.npy").tolist() == [[7, 60_000]]


def test_a_blank_row_is_set_aside_though_it_reads_back_as_none():
    for name in ("train.en", "train.de"):
        Path(name).write_text("one\n\ntwo\n")
    assert audit.fix("train.en", column=["source=en", "target=de"], **FIX).dropped == 1
    assert Path("fixed/.audit/dropped/train.de").read_text() == "\n"


BROKEN = {
    "jsonl": '{"text": "sound"}\n{"text": "open\n' * 3,
    "csv": "text,id\n" + "".join(f'sound,a\n"open{row},b\n"shut" x,c\n' for row in range(3)) + "sound,a\n" * 9,
}


@pytest.mark.parametrize("ending", BROKEN)
def test_records_that_cannot_be_parsed_are_checked_too(ending, monkeypatch):
    Path(name := f"a.{ending}").write_text(BROKEN[ending])
    dropped = audit.fix(name, **FIX | {"output": "sound"}).dropped
    assert dropped >= 3
    lose_a_row(monkeypatch, ending, is_set_aside=True)
    with pytest.raises(audit.AuditError, match=f"^.audit/dropped/{name} should have {dropped} rows"):
        audit.fix(name, **FIX)


def test_open_quote_marks_that_close_each_other_once_set_aside():
    Path("a.csv").write_text('text,id\n"open,a\n"sound",b\n"sound",b\n"sound",b\nshut",c,d\n')
    assert audit.fix("a.csv", **FIX).dropped == 2
    assert Path("fixed/.audit/dropped/a.csv").read_text() == 'text,id\n"open,a\nshut",c,d\n'
