"""A new shape, format and rule, each defined in one place; and the recipes of docs/development.md, as they run."""

import gzip
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import audit
from audit.formats import registry as formats
from audit.formats import streams
from audit.formats.base import Claim, RawBatch
from audit.formats.text.base import TextFormat
from audit.rules import base as rules
from audit.rules.base import row_rule
from audit.shapes import registry as shapes
from audit.shapes.base import Shape
from audit.shapes.builder import Builder, Example, SequenceKind
from audit.shapes.header import Role
from tests.helpers import GPT2, PROJECT, counts, encode, fix_checked, read_jsonl, rows_with
from tests.media.clips import Clips
from tests.trainers.test_recipe import Tiller


class Debate(Shape):
    name = "debate"
    description = "a motion with three speeches"
    needs = tuple(Role(name, (name,), ("text",)) for name in ("motion", "pro", "con", "ruling"))

    def builder(self, layout, formatting):
        return DebateBuilder(layout, formatting)


class DebateBuilder(Builder):
    sequences = (SequenceKind("pro"), SequenceKind("con"), SequenceKind("ruling"))

    def build(self, row):
        motion = self.text(row, "motion")
        return Example(tuple(f"{motion}\n{self.text(row, kind.name)}" for kind in self.sequences))

    def passages(self, row):
        return self.cell_passages(row, {"motion": "context"})


class Pairs(TextFormat):
    """Lines such as `text=Hello|id=1`."""

    name = "pairs"
    claim = Claim(endings=(".pairs",))

    def read(self, piece, columns):
        for lines in streams.read_lines(piece):
            yield PairsBatch(lines, piece.file.dialect)

    def write(self, file, batches, target):
        streams.write_lines(file.dialect, batches, target)
        return [target]


class PairsBatch(RawBatch):
    def __init__(self, lines, dialect):
        super().__init__(lines, dialect)
        self.parsed = [dict(cell.split("=") for cell in line.decode().split("|")) for line in lines]

    def edited(self, row, patches):
        rows = [self.parsed[row] | patch for patch in patches]
        return ["|".join(f"{key}={value}" for key, value in row.items()).encode() for row in rows]


def add_rule():
    @row_rule(
        name="too-short",
        severity="error",
        title="shorter than four tokens",
        happens="The row teaches next to nothing.",
        why="The example has fewer than four tokens.",
        advice="Let `audit fix` set it aside.",
    )
    def too_short(rows, bounds):
        return rows["length"] < 4


@pytest.fixture
def extended():
    shapes.SHAPES.append(Debate())
    formats.FORMATS.append(Pairs())
    add_rule()
    yield
    shapes.SHAPES.pop()
    formats.FORMATS.pop()
    del rules.RULES[rules.ROW_RULES.pop().name]


def test_scan_and_fix_work_with_a_new_shape_format_and_rule(extended):
    motion, ruling = "tide " * 60, "The ayes have it, by a long way."
    rows = [("Fog is good.", "Yes.", "No.", ruling), (motion, "Yes.", "No.", ruling), ("a", "b", "c", "d")]
    Path("debates.pairs").write_text("".join("motion={}|pro={}|con={}|ruling={}\n".format(*row) for row in rows))

    scan = audit.scan("debates.pairs", model=GPT2, max_length=32)
    assert scan.report["shapes"][0]["shape"] == "debate" and counts(scan) == {"too-long": 1, "too-short": 1}
    assert scan.examples["length"][1] == len(encode(GPT2, f"{motion}\n{ruling}")) and rows_with(scan, "too-short") == [
        2
    ]
    assert "The row teaches next to nothing." in Path("audit-report/report.html").read_text()

    result = fix_checked("debates.pairs", "truncate", max_length=32, shape="debate")
    assert (result.kept, result.changed, result.dropped) == (1, 1, 1)
    assert re.fullmatch(
        rf"motion=tide( tide)+\|pro=Yes.\|con=No.\|ruling={ruling}",
        Path("fixed/debates.pairs").read_text().splitlines()[1],
    )


def test_a_new_text_format_is_decompressed_and_decoded_for_it(extended):
    motions = [f"Żółw {number} płynie we mgle." for number in range(300)]
    lines = "".join(f"motion={motion}|pro=Yes.|con=No.|ruling=Carried.\n" for motion in motions)
    Path("debates.pairs.gz").write_bytes(gzip.compress(lines.encode("utf-16")))
    audit.fix("debates.pairs.gz", model=GPT2, shape="debate", strategy="drop", format="jsonl", output="fixed")
    assert [row["motion"] for row in read_jsonl("fixed/debates.jsonl")] == motions


def test_the_docs_show_the_five_recipes_as_they_run():
    def source(*classes):
        return "\n\n".join(map(inspect.getsource, classes))

    rule = textwrap.dedent(inspect.getsource(add_rule).partition("\n")[2])
    recipes = [source(Debate, DebateBuilder), source(Pairs, PairsBatch), rule, source(Tiller), source(Clips)]
    assert re.findall(r"```python\n(.*?)```", (PROJECT / "docs/development.md").read_text(), re.DOTALL) == recipes


def test_no_file_but_its_own_names_a_shape_or_a_format():
    names = [shape.name for shape in shapes.SHAPES] + [known.name for known in formats.FORMATS]
    test = re.compile(rf"""\.(shape|format)(\.name)? *(==|!=|in|not in) *\(?["']({"|".join(names)})["']""")
    sources = [
        path
        for path in (PROJECT / "audit").rglob("*.py")
        if {"shapes", "formats"}.isdisjoint(path.relative_to(PROJECT).parts)
    ]
    assert len(sources) > 50 and [path.name for path in sources if test.search(path.read_text())] == []
