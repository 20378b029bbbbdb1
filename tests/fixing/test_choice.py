"""A fix of a config that chooses among its rows, under a trainer whose config simply lists the rows that it takes."""

import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import audit
from audit.core import storage
from audit.fixing.picking import picked
from audit.measure.texts import TextMeasurer
from audit.trainers.base import Trainer
from audit.trainers.config import Dataset
from audit.trainers.registry import TRAINERS
from audit.trainers.rehearsal import Rehearsal, TakenRows
from tests.helpers import GPT2, digest, prose, read_jsonl, write_jsonl
from tests.trainers.installed.tools import write_config

LONG = (2, 9)
ROWS = [{"id": row, "text": prose(60 if row in LONG else 6, row)} for row in range(12)]


class Picker(Trainer):
    name = title = "picker"
    log_mark = r"picker\.py"
    model_key = "checkpoint"
    limit_key = "window"

    def recognises(self, values):
        return "picks" in values

    def read(self, reading):
        datasets = tuple(
            Dataset(
                f"picks[{number}]",
                (reading.config.located(entry["path"]),),
                is_eval=entry["split"] != "train",
                entry=entry,
                choosing=("rows",) if "rows" in entry else (),
            )
            for number, entry in enumerate(reading.values["picks"])
        )
        return replace(reading, datasets=datasets)

    def layout(self, reading, found, request):
        column = reading.dataset_of[found.file.path].entry.get("column", "text")
        return super().layout(reading, found, replace(request, shape="text", columns={"text": column}))

    def rehearse(self, reading, session, files):
        if "broken" in reading.values:
            return Rehearsal(refusal="The picker is broken.")
        taken = {}
        for number, dataset in enumerate(reading.datasets):
            file = [own.path for own in files].index(dataset.paths[0])
            rows = dataset.entry.get("rows", range(len(files[file].lengths)))
            taken.setdefault(dataset.entry["split"], []).extend((file, row, number) for row in rows)
        refusal = "Too few rows." if len(taken["train"]) < reading.values.get("fewest", 0) else None
        return Rehearsal(refusal, {split: TakenRows(*np.array(own).T) for split, own in taken.items()})

    def rewritten(self, reading, written):
        picks = [
            {key: value for key, value in own.source.entry.items() if key != "rows"}
            | {"path": reading.config.spelled(storage.join(written.output, own.files[0]))}
            for own in written.datasets
        ]
        return reading.values | {"picks": picks}, {}


@pytest.fixture(autouse=True)
def picker():
    TRAINERS.append(trainer := Picker())
    yield trainer
    TRAINERS.remove(trainer)


def config(train, validation=None, path="rows.jsonl", **values):
    if not os.path.exists(path):
        write_jsonl(path, ROWS)
    picks = [
        {"path": path, "split": split} | ({} if rows == "all" else {"rows": list(rows)})
        for split, rows in {"train": train, "validation": validation}.items()
        if rows
    ]
    return write_config({"checkpoint": GPT2, "window": 32, "picks": picks} | values)


def fix(config, strategy="drop", **options):
    return audit.fix(config, strategy=strategy, output="fixed", **options).manifest


def paths(manifest):
    return {own["split"]: own["path"] for own in yaml.safe_load(Path(manifest["config"]).read_text())["picks"]}


def ids(manifest):
    return {split: [row["id"] for row in read_jsonl(path)] for split, path in paths(manifest).items()}


def test_each_split_keeps_its_own_rows_and_the_others_are_set_aside():
    manifest = fix(config(range(8), range(8, 11)))
    assert ids(manifest) == {"train": [0, 1, 3, 4, 5, 6, 7], "validation": [8, 10]}
    assert [row["id"] for row in read_jsonl("fixed/.audit/dropped/rows.jsonl")] == [2, 9, 11]
    assert [manifest[key] for key in ("rows", "kept", "changed", "dropped", "output_rows")] == [12, 9, 0, 3, 9]
    assert [(own["split"], own["rows"], own["dropped"]) for own in manifest["splits"]] == [
        ("train", 8, 1),
        ("validation", 3, 1),
    ]
    lines = Path("rows.jsonl").read_bytes().splitlines(keepends=True)
    assert Path(paths(manifest)["validation"]).read_bytes() == lines[8] + lines[10]


@pytest.mark.parametrize("bucket_bytes", [100, 1 << 20])
def test_order_repeats_and_the_change_log(bucket_bytes, monkeypatch):
    monkeypatch.setattr("audit.fixing.picking.BUCKET_BYTES", bucket_bytes)
    manifest = fix(config([7, 2, 0, 7, 2, 5], [10, 9]), "chunk")
    log = {row["row"]: row for row in pq.read_table("fixed/.audit/changes").to_pylist()}
    twos, nines = [2] * len(log[2]["output_rows"]), [9] * len(log[9]["output_rows"])
    assert len(twos) > 1 and ids(manifest) == {"train": [7, *twos, 0, 7, *twos, 5], "validation": [10, *nines]}
    assert manifest["output_rows"] == 5 + 2 * len(twos) + len(nines)
    for row in LONG:
        written = read_jsonl(f"fixed/{log[row]['output_file']}")
        assert (
            " ".join(written[place]["text"] for place in log[row]["output_rows"]).split() == ROWS[row]["text"].split()
        )
    assert log[1]["output_file"] is None and "no split" in log[1]["reason"]


def test_a_choice_of_every_row_leaves_the_layout_as_it_is():
    manifest = fix(config(range(12)), "truncate")
    assert manifest["files"] == ["rows.jsonl"] and ids(manifest) == {"train": list(range(12))}


def test_rows_that_no_split_takes_are_no_loss():
    write_jsonl("many.jsonl", [{"id": row, "text": prose(60 if row >= 50 else 6, row)} for row in range(150)])
    assert ids(fix(config([0, 1, 50], path="many.jsonl"))) == {"train": [0, 1]}
    with pytest.raises(audit.AuditError, match=r"100 of 110 rows .* too-long"):
        fix(config(range(40, 150), path="many.jsonl"), overwrite=True)


def test_a_split_that_would_be_emptied():
    with pytest.raises(audit.AuditError, match=r"No row of picks\[1\] would be left .2 rows: too-long"):
        fix(config(range(8), [9]), allow_loss=True)


@pytest.mark.parametrize("options", [{"format": "parquet"}, {"format": "parquet", "emit": "ids"}])
def test_another_form(options, picker, monkeypatch):
    if "emit" in options:
        monkeypatch.setattr(picker, "layout", lambda *given: Trainer.layout(picker, *given))
    manifest = fix(config([5, 2, 1], [10, 8]), **options)
    tables = {split: pq.read_table(path) for split, path in paths(manifest).items()}
    assert {split: table.num_rows for split, table in tables.items()} == {"train": 2, "validation": 2}
    assert "emit" in options or tables["train"]["id"].to_pylist() == [5, 1]


def test_typed_columns_are_put_in_order():
    kinds = pa.array([f"kind {row}" for row in range(12)]).dictionary_encode()
    pq.write_table(pa.Table.from_pylist(ROWS).append_column("source", kinds), "rows.parquet", row_group_size=3)
    table = pq.read_table(paths(fix(config([11, 4, 2, 0, 4], path="rows.parquet")))["train"])
    assert table["source"].to_pylist() == ["kind 11", "kind 4", "kind 0", "kind 4"]
    assert table.schema == pq.read_schema("rows.parquet")


def test_a_field_declared_as_metadata_may_go_with_the_rows_set_aside():
    write_jsonl("rows.jsonl", [row | ({"remark": prose(30)} if row["id"] in LONG else {}) for row in ROWS])
    assert fix(config("all"), metadata="remark")["dropped"] == 2


def test_a_dry_run_gives_the_same_figures():
    dry, real = (fix(config(range(8), range(8, 12)), "chunk", dry_run=dry_run) for dry_run in (True, False))
    assert dry["splits"] == real["splits"] and dry["output_rows"] == real["output_rows"] > 12


def test_a_run_that_was_stopped_is_resumed(monkeypatch):
    path = config([5, 2, 1], [10, 9])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("audit.fixing.run.check_output", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        fix(path, "chunk")
    assert fix(path, "chunk")["run"]["reused_repairs"] == 1
    resumed = digest("fixed")
    assert fix(path, "chunk", overwrite=True)["run"]["reused_repairs"] == 0 and digest("fixed") == resumed


def refused(path, words, **options):
    for dry_run in (True, False):
        with pytest.raises(audit.AuditError, match=words):
            fix(path, dry_run=dry_run, **options)
        assert not [name for name in os.listdir() if "fixed" in name]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda picks: picks[0].update(rows=[0, 1, 2]), "train would take 3 rows for its 7"),
        (lambda picks: picks[1].update(split="train"), "validation would take 0 rows for its 3"),
        (lambda picks: picks.append(picks[0]), "train would take 14 rows for its 7"),
        (lambda picks: picks.append({"path": "extra.jsonl", "split": "train"}), "train would take 9 rows for its 7"),
        (lambda picks: picks[1].update(path="nowhere.jsonl"), "could not be scanned: There is nothing at"),
    ],
)
def test_a_config_that_is_rewritten_wrongly_is_not_published(spoil, words, picker, monkeypatch):
    def spoilt(reading, written):
        values, contents = Picker.rewritten(picker, reading, written)
        spoil(values["picks"])
        return values, contents

    write_jsonl("extra.jsonl", [{"text": "Fog."}, {"text": "Rain."}])
    monkeypatch.setattr(picker, "rewritten", spoilt)
    refused(config(range(8), range(8, 12)), words)


def reverse_the_rows(monkeypatch):
    monkeypatch.setattr("audit.fixing.assemble.picked", lambda tables, rows, *rest: picked(tables, rows[::-1], *rest))


def test_files_that_hold_the_wrong_rows_are_not_published(monkeypatch):
    reverse_the_rows(monkeypatch)
    refused(config([0, 1], [5, 6]), r"rows\.jsonl:0 would not be fed as rows\.jsonl:0 was")


def test_a_refusal_that_no_repair_mends():
    refused(config("all", broken=True), "picker would not start. The picker is broken.")


def test_a_refusal_that_the_repair_would_cause():
    refused(config("all", fewest=11), "Too few rows")


def test_a_choice_that_could_not_be_rehearsed():
    refused(config(range(8), broken=True), r"chooses among the rows \(rows\).* The picker is broken")


def test_an_evaluation_split_that_would_lie_in_the_training_data():
    refused(config(range(8), [3, 4, 5, 9]), "split-overlap")


def test_a_file_that_two_datasets_read_in_different_ways():
    write_jsonl("both.jsonl", [{"text": prose(5, row), "body": prose(5 + 60 * (row == 5), -row)} for row in range(6)])
    picks = [{"path": "both.jsonl", "split": "train", "rows": [0, 1, 2]}]
    picks.append({"path": "both.jsonl", "split": "validation", "rows": [3, 4, 5], "column": "body"})
    path = write_config({"checkpoint": GPT2, "window": 32, "picks": picks})
    refused(path, r"would still find too-long .*both\.jsonl:2", ignore="content-left-out")
    refused(path, "format the rows of both.jsonl in different ways", emit="ids", ignore="content-left-out")


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_few_untouched_rows_are_tokenized_again(is_spoilt, monkeypatch):
    texts = [prose(60 if row == 7 else 12, row) for row in range(100)]
    rows = [{"id": row, "text": f"{row} {texts[row % 100]}", "url": "x" * 600} for row in range(2500)]
    order = random.Random(0).sample(range(len(rows)), 2400)
    path = config(order, path=str(write_jsonl("many.jsonl", rows)))
    audit.scan(path, workers=1)
    sizes, measure = [], TextMeasurer.measure
    monkeypatch.setattr(TextMeasurer, "measure", lambda self, batch: sizes.append(batch.size) or measure(self, batch))
    if is_spoilt:
        reverse_the_rows(monkeypatch)
        with pytest.raises(audit.AuditError, match="would not be fed as"):
            fix(path, "truncate", workers=1)
    else:
        assert ids(fix(path, "truncate", workers=1)) == {"train": order}
    assert 0 < sum(sizes) < 300
