"""The files that only one task has: CoNLL columns and SQuAD's nested JSON."""

import json
from pathlib import Path

import pytest

import audit
from tests.helpers import BERT, counts, fix_checked, prose, read_jsonl, rows_with, scan_rows
from tests.tasks import entities_of, question, tagged

SMALL = {"model": BERT, "max_length": 32}
SENTENCES = [tagged(size, size, names=True) for size in (3, 90, 4)]


def conll(sentences, gap=" ", newline="\n"):
    blocks = [
        "".join(f"{word}{gap}NN{gap}{tag}\n" for word, tag in zip(*row.values(), strict=True)) for row in sentences
    ]
    return f"-DOCSTART- -X- O\n\n# id = 1\n{chr(10).join(blocks)}\n".replace("\n", newline).encode()


@pytest.mark.parametrize(
    ("name", "gap", "newline"), [("a.conll", " ", "\n"), ("a.txt", " ", "\r\n"), ("a.tsv", "\t", "\n")]
)
def test_conll_is_cut_between_its_lines(name, gap, newline):
    Path(name).write_bytes(source := conll(SENTENCES, gap, newline))
    table = audit.scan(name, **SMALL).examples
    assert table["length"].to_list() == scan_rows(SENTENCES, **SMALL).examples["length"].to_list()
    assert table["line"][0] == 4
    fix_checked(name, "chunk", **SMALL)
    lines = Path("fixed", name).read_bytes().splitlines(keepends=True)
    assert list(filter(bytes.strip, lines)) == list(filter(bytes.strip, source.splitlines(keepends=True)))
    audit.fix("fixed", strategy="drop", format="jsonl", output="rows", **SMALL)
    rows = read_jsonl("rows/a.jsonl")
    assert len(rows) > 6 and [e for row in rows for e in entities_of(row)] == [
        e for row in SENTENCES for e in entities_of(row)
    ]


def test_a_conll_line_that_lacks_a_column():
    Path("a.conll").write_text("Oslo B-LOC\nis O\n\n# O\ncold\n\nfog O")
    result = audit.scan("a.conll", **SMALL)
    assert counts(result) == {"unreadable-row": 1} and result.examples["detail"][1] == "line 5 has 1 column, not 2"
    fix_checked("a.conll", "drop", **SMALL)
    assert Path("fixed/a.conll").read_text() == "Oslo B-LOC\nis O\n\nfog O\n"


@pytest.mark.parametrize("text", [prose(300), "1 O\n2 B\n3 O\n", "fog reef\ntide boat\n\nfog boat\n"])
def test_other_text_is_not_taken_for_conll(text):
    Path("a.txt").write_text(text)
    assert audit.scan("a.txt", model=BERT).report["shapes"][0]["description"] == "plain text"


def paragraph(row, more=()):
    [text], [start] = row["answers"].values()
    asked = {"id": row["id"], "question": row["question"], "answers": [{"text": text, "answer_start": start}]}
    return {"context": row["context"], "qas": [asked, *more]}


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_squad_stays_nested(strategy):
    short, long = question(2, 2, 0), question(90, 90, 1)
    first = {"id": "first", "question": "What?", "answers": [{"text": long["context"][:9], "answer_start": 0}]}
    wrong = first | {"id": "wrong"}
    articles = [{"title": "A", "paragraphs": [paragraph(short, [wrong]), paragraph(long, [first])]}, {"title": "B"}]
    Path("a.json").write_text(json.dumps({"version": "1.1", "data": articles, "after": 1}))
    scan = audit.scan("a.json", **SMALL)
    assert scan.report["examples"] == 5 and (counts(scan)["misplaced-span"], counts(scan)["unreadable-row"]) == (1, 1)
    fix_checked("a.json", strategy, **SMALL)
    fixed = json.loads(Path("fixed/a.json").read_text())
    [article] = fixed.pop("data")
    assert fixed == {"version": "1.1", "after": 1} and article["paragraphs"][0] == paragraph(short)
    found = {
        asked["id"]: own["context"][answer["answer_start"] :].startswith(answer["text"])
        for own in article["paragraphs"]
        for asked in own["qas"]
        for answer in asked["answers"]
    }
    assert found == {"q0": True, "q1": True, "first": True}
    aside = json.loads(Path("fixed/.audit/dropped/a.json").read_text())["data"]
    assert aside == [{"title": "A", "paragraphs": [{"context": short["context"], "qas": [wrong]}]}, {"title": "B"}]


def test_labels_in_a_file_beside_the_text():
    Path("data").mkdir()
    Path("data/train_text.txt").write_text(f"fog\nreef\n{'sea ' * 90}\ntide\nboat\n")
    Path("data/labels.txt").write_text("good\nbad\n")
    for labels, wrong in (("0 1 1 7 0", [3]), ("good bad bad good Bad", [4])):
        Path("data/train_labels.txt").write_text("\n".join(labels.split()))
        assert rows_with(audit.scan("data", num_labels=2, **SMALL), "label-out-of-range") == wrong
    fix_checked("data", "chunk", num_labels=2, **SMALL)
    texts, labels = (Path(f"fixed/train_{name}.txt").read_text().splitlines() for name in ("text", "labels"))
    assert len(texts) > 5 and labels == ["good", *["bad"] * (len(texts) - 2), "good"] and texts[-1] == "tide"
