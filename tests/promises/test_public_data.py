"""Figures that transformers gave for public datasets."""

import json

import pytest

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, XLMR, counts, encode, fix_checked, fix_rows, scan_rows

CUT = {"answer-cut-off", "no-stop-token"}
GSM = {"column": {"source": "question", "target": "answer"}}


@pytest.mark.parametrize(
    ("name", "model", "options", "limit", "figures", "others"),
    [
        ("gsm8k", GPT2, {"column": "text=answer"}, 128, (1319, 128972, 302, 272), {"unended-text"}),
        ("gsm8k", T5, GSM, 128, (1319, 80180, 189, 19), {"unknown-tokens"}),
        ("banking77", BERT, {}, 32, (3080, 46414, 82, 134), {"duplicate-example"}),
        (
            "humaneval",
            GPT2,
            {"column": "completion=canonical_solution"},
            512,
            (164, 44036, 1141, 9),
            CUT,
        ),
        ("books", GPT2, {"sample_by": "file"}, 1024, (2, 128558, 78412, 2), set()),
        ("openai_toy_chat", SMOL, {}, 512, (5, 8276, 8033, 1), CUT),
        (
            "glaive_toolcall_en",
            SMOL,
            {},
            512,
            (300, 142069, 11632, 97),
            {*CUT, "template-drops-content", "duplicate-example"},
        ),
    ],
)
def test_figures_and_no_false_alarms(data, name, model, options, limit, figures, others):
    result = audit.scan(data / name, model=model, max_length=limit, **options)
    report, found = result.report, counts(result)
    assert (report["examples"], report["tokens"], result.examples["length"].max(), found.pop("too-long")) == figures
    assert set(found) == others


def test_targets(data):
    result = audit.scan(data / "gsm8k", model=T5, max_target_length=128, **GSM)
    targets = result.examples["target_length"]
    assert (targets.sum(), targets.max(), counts(result)["too-long"]) == (138162, 314, 339)


@pytest.mark.parametrize("model", [GPT2, BERT, XLMR, "phi-3-mini"])
def test_books_chunk_without_loss(data, model):
    model = model if "/" in model else data / "models" / model
    books = [path.read_text() for path in sorted((data / "books").iterdir())]
    _, rows = fix_rows(
        [{"book": n, "text": text} for n, text in enumerate(books)], "chunk", model=model, max_length=128
    )
    sizes = audit.scan("fixed", model=model).examples["length"].to_list()
    if isinstance(model, str):
        assert sizes == [len(encode(model, row["text"])) for row in rows]
    for number, book in enumerate(books):
        assert "".join(row["text"] for row in rows if row["book"] == number) == book
        own = [size for size, row in zip(sizes, rows, strict=True) if row["book"] == number]
        assert max(own) <= 128 and min(own) >= 8 and sum(own[:-1]) / len(own[:-1]) >= 0.9 * 128


def test_glaive_keeps_its_conversations(data):
    answers = {}
    for strategy in ("truncate", "chunk"):
        result = fix_checked(data / "glaive_toolcall_en", strategy, model=SMOL, max_length=512, metadata="tools")
        assert result.kept + result.changed >= 277
        with open("fixed/glaive_toolcall_en_demo.json") as stream:
            turns = [turn["from"] for row in json.load(stream) for turn in row["conversations"]]
        answers[strategy] = turns.count("gpt") + turns.count("function_call")
        assert answers[strategy] == result.manifest["answers"] - result.manifest["answers_lost"]
    assert answers["chunk"] > answers["truncate"]


def test_robertuito(data):
    result = scan_rows(
        [{"text": "hola " * size + "hola"} for size in (125, 126)], model=data / "models/robertuito-uncased"
    )
    assert result.examples["length"].to_list() == [128, 129]
    assert counts(result) == {"too-long": 1, "misleading-max-length": 1}


def test_every_file_is_scanned_or_refused_with_a_reason(data):
    scanned = 0
    for path in sorted(path for path in data.rglob("*") if path.is_file()):
        try:
            scanned += audit.scan(path, model=SMOL).report["examples"] > 0
        except audit.AuditError as error:
            assert path.name in str(error)
            assert "holds no text" in str(error) or "--column" in str(error), error
    assert scanned >= 12
