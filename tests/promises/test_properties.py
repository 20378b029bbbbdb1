"""The promises, over every shape and generated rows, strategies and limits, against an independent count of tokens."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import audit
from audit.shapes.registry import SHAPES
from tests.generators import CASES, Fix
from tests.helpers import fix_checked, read_jsonl, write_jsonl
from tests.media_files import recording

ALWAYS_MENDED = ("text", "tagging", "spans", "qa")  # Nothing that they keep whole is longer than the least limit.


def test_every_shape_has_a_generator():
    assert {case.shape for case in CASES.values()} == {shape.name for shape in SHAPES}


@pytest.mark.parametrize("case", CASES)
@given(
    choices=st.data(),
    strategy=st.sampled_from(["truncate", "chunk", "chunk", "drop"]),
    limit=st.integers(20, 140),
    side=st.sampled_from(["right", "left"]),
    overlap=st.sampled_from([0, 0, 3, 12]),
    cut_answers=st.booleans(),
)
def test_the_promises(case, choices, strategy, limit, side, overlap, cut_answers):
    shape, model, anchor, generated, length_of, check_meaning = CASES[case]
    rows = [anchor, *choices.draw(st.lists(generated, min_size=1, max_size=6))]
    if "audio" in anchor:
        path = str(Path(anchor["audio"]).absolute())
        recording(path)
        rows = [row | {"audio": path} for row in rows]
    source = write_jsonl("data.jsonl", rows).read_bytes()
    options = {"model": model, "max_length": limit, "max_target_length": limit}
    overlap *= strategy == "chunk"

    scan = audit.scan("data.jsonl", out=None, **options)
    table = scan.examples
    assert scan.report["statistics"]["files"][0]["shape"] == shape
    for row, measured in zip(rows, table["length"], strict=True):
        assert None in row.values() or measured == length_of(row)

    # By chance, every row of a class may be a bad one.
    repair = {"side": side, "overlap": overlap, "cut_answers": cut_answers, "allow_loss": True}
    result = fix_checked("data.jsonl", strategy, **repair, **options)
    fixed = read_jsonl("fixed/data.jsonl")
    assert max(map(length_of, fixed)) <= limit

    assert Path("data.jsonl").read_bytes() == source
    changes = {change["row"]: change for change in result.changes.to_dicts()}
    replaced = {index for change in changes.values() for index in change["output_rows"]}
    untouched = [row for index, row in enumerate(fixed) if index not in replaced]
    assert untouched == [row for index, row in enumerate(rows) if index not in changes]
    aside = [rows[index] for index, change in changes.items() if change["action"] == "dropped"]
    assert aside == (read_jsonl("fixed/.audit/dropped/data.jsonl") if aside else [])
    for index, change in changes.items():
        outputs = [fixed[number] for number in change["output_rows"]]
        if shape in ALWAYS_MENDED and strategy != "drop" and "empty-example" not in table["findings"][index]:
            assert outputs, change["reason"]
        if outputs:
            check_meaning(rows[index], outputs, Fix(strategy == "chunk" and not overlap, cut_answers))
