import gzip
import json
from pathlib import Path

import datasets
import pytest

import audit
from audit.tokenizing.compiled import IS_FAST
from tests.helpers import GPT2, counts, encode, fix_checked, message, prose, read_jsonl, rows_with

TEXTS = ["café “fog”", "null", "N/A", "one; two, three", prose(60).replace("\n", "")]
JSONL = "".join(json.dumps({"id": n, "text": text}, ensure_ascii=False) + "\n" for n, text in enumerate(TEXTS))
CSV = "id,text\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS))
CLEAN = {
    "a.jsonl": JSONL,
    "a.json": "[\n" + ",\n".join(JSONL.splitlines()) + "\n]\n",
    "a.csv": CSV,
    "a.tsv": "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(TEXTS)),
    "a.txt": "\n".join(TEXTS) + "\n",
}
HABITS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


def lengths(name, **options):
    return audit.scan(name, **options).examples["length"].to_list()


def expected(texts=TEXTS):
    return [len(encode(GPT2, text)) for text in texts]


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("name", CLEAN)
def test_habits_of_saving(name, habit):
    Path(name).write_bytes(HABITS[habit](CLEAN[name]))
    assert lengths(name) == expected()
    assert fix_checked(name, "chunk", max_length=20, ignore=["loader-mismatch"]).changed == 1
    assert lengths("fixed")[:4] == expected()[:4]


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(',"', ';"').replace("id,", "id;"),
        "sep=|\n" + CSV.replace(',"', '|"').replace("id,", "id|"),
        "Export of the logbook\n\n" + CSV,
        "Export,\n,\n" + CSV,
        CSV.replace("id,text", " ID , Text "),
        CSV.replace("\n", ",\n"),
        CSV.replace("id,text", ",text"),
        "#" + CSV,
        "text\n" + "".join(f'"{text}"\n' for text in TEXTS),
    ],
)
def test_spreadsheet_habits(content):
    Path("a.csv").write_text(content)
    assert lengths("a.csv") == expected()
    fix_checked("a.csv", "chunk", max_length=20, ignore=["loader-mismatch"])
    assert Path("fixed/a.csv").read_text().startswith(content[: content.index("café")])


def test_quoted_newlines_and_line_numbers():
    Path("a.csv").write_text('id,text\n1,"a\n\nb"\n2,"never closed\n3,fine\n4,too,many\n5,"ok"\n')
    result = audit.scan("a.csv")
    assert result.examples["line"].to_list() == [2, 5, 6, 7, 8] and rows_with(result, "unreadable-row") == [1, 3]
    assert fix_checked("a.csv", "drop").dropped == 2
    assert Path("fixed/.audit/dropped/a.csv").read_text() == 'id,text\n2,"never closed\n4,too,many\n'


def test_bare_quote_marks_in_tsv():
    texts = ['"Stop, he said', "plain", 'and so it ended"', '5" nails', '"Fog" was all', "last"]
    Path("a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t0\n" for text in texts))
    assert lengths("a.tsv") == expected(texts)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_a_tsv_without_quoting_gets_none(strategy, side):
    texts = ['"Stop, he said', '"Fog"', 'He said "yes" and ' + '"no" ' * 60]
    Path("a.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t0\n" for text in texts))
    assert lengths("a.tsv") == expected(texts)
    fix_checked("a.tsv", strategy, max_length=20, side=side)
    loaded = list(datasets.load_dataset("fixed", split="train", quoting=3)["text"])
    assert loaded[:2] == texts[:2] and all(text in texts[2] for text in loaded[2:]) and max(expected(loaded)) <= 20


def test_one_bad_quote_does_not_unquote_a_tsv():
    Path("a.tsv").write_text('text\tlabel\n"a ""b"""\t0\n"never closed\t0\n')
    assert lengths("a.tsv") == expected(['a "b"', '"never closed'])


@pytest.mark.parametrize("rest", ["", ",0"])
def test_a_csv_without_a_header(rest):
    Path("a.csv").write_text(f"the keeper wrote of fog over the reef{rest}\nand a boat left{rest}\n")
    with pytest.raises(audit.AuditError, match="seems to have no header"):
        audit.scan("a.csv")


def test_a_title_that_passes_for_a_header_is_suspected():
    Path("a.csv").write_text("Export of May 3, 2024\ntext,label\nfog,0\n")
    with pytest.raises(audit.AuditError, match="Line 1 was read as the header"):
        audit.scan("a.csv")


def test_unicode_line_separators_stay_in_their_row():
    texts = ["a\u2028b\u2029c\x85d\x0ce"]
    Path("a.jsonl").write_text(json.dumps({"text": texts[0]}, ensure_ascii=False))
    Path("a.txt").write_text(texts[0])
    assert lengths("a.jsonl") == lengths("a.txt") == expected(texts)


def test_a_bad_byte_in_a_utf8_file_is_a_bad_row():
    Path("a.jsonl").write_bytes('{"text": "café"}\n'.encode() + b'{"text": "caf\xe9"}\n')
    assert rows_with(audit.scan("a.jsonl"), "unreadable-row") == [1]


def test_text_around_a_json_array_is_named():
    Path("a.json").write_text(f"```json\n{json.dumps([{'text': 'a'}], indent=1)}\n```\n")
    with pytest.raises(audit.AuditError, match="begins with '```json'"):
        audit.scan("a.json")


def test_a_row_of_mixed_encodings_is_a_bad_row():
    Path("a.txt").write_bytes(b"fine\ncaf\xc3\xa9 and caf\xe9\n")
    assert rows_with(audit.scan("a.txt"), "unreadable-row") == [1]


def test_a_named_encoding():
    Path("a.csv").write_bytes("text\n灯台の記録\n".encode("shift_jis"))
    assert lengths("a.csv", encoding="shift_jis") == expected(["灯台の記録"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n'.encode("utf-16"), "utf-16"),
        ("a.jsonl", '{"text": "café"}\n'.encode("cp1252"), "Windows-1252"),
        ("a.jsonl", b'{"text": "a", "n": 1}\n{"text": "b", "n": "2"}\n', "changes type"),
        ("a.jsonl", b'{"text": "a", "n": NaN}\n', "NaN"),
        ("a.jsonl", b'{"text": "a", "n": "2024-01-01"}\n', "timestamps"),
        ("a.json", b'{"data": [{"text": "a"}]}', "field='data'"),
        ("a.json", b'[{"text": "a"},]', "comma"),
        ("a.csv", b"text;n\na;1\n", "sep=';'"),
        ("a.csv", b"Title\ntext,n\na,1\n", "skiprows=1"),
        ("a.csv", b"text,n\nnull,1\n", "into None"),
        ("a.csv", b"text,n\na,007\n", "leading zeros"),
        ("a.tsv", b'text\tn\n"a\t1\nb"\t2\n', "quoting=3"),
    ],
)
def test_the_loader_warning_is_true(name, content, cause):
    Path("in").mkdir()
    Path("in", name).write_bytes(content)
    assert cause in message(audit.scan("in"), "loader-mismatch")

    try:
        loaded = datasets.load_dataset("in", split="train").to_list()
    except Exception:
        return
    if name.endswith("sv"):
        audit.fix("in", strategy="drop", output="exact", format="jsonl")
        written = read_jsonl("exact/a.jsonl")
        assert [{key: str(value) for key, value in row.items()} for row in loaded] != written
    else:
        assert loaded != ([{"text": "a"}] if name == "a.json" else list(map(json.loads, content.splitlines())))


@pytest.mark.skipif(not IS_FAST, reason="slow on tokenizers 0.2x")
def test_a_very_long_row_works():
    text = prose(3000) * 3400
    assert len(text) > 50_000_000
    Path("a.jsonl").write_text(f'{{"text": "a"}}\n{json.dumps({"text": text})}\n{{"text": "b"}}\n')
    result = audit.fix("a.jsonl", strategy="chunk")
    assert (result.kept, result.changed) == (2, 1)
    assert "".join(row["text"] for row in read_jsonl("a-fixed/a.jsonl")) == f"a{text}b"


def test_deep_nesting_is_a_bad_row():
    Path("a.jsonl").write_text('{"text": "a"}\n{"text": "b", "x": ' + "[" * 100_000 + "]" * 100_000 + "}\n")
    result = audit.scan("a.jsonl")
    assert counts(result) == {"unreadable-row": 1} and "nested too deeply" in result.examples["detail"][1]


@pytest.mark.parametrize("filling", [b"a", b"\n", b'{"text": "a"}\n'])
def test_a_small_file_that_expands_hugely(filling):
    Path("a.jsonl.gz").write_bytes(gzip.compress(filling * (2**24 // len(filling))) * 200)
    with pytest.raises(audit.AuditError, match=r"a\.jsonl\.gz expands to more than 250 times"):
        audit.scan("a.jsonl.gz")


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", b'{"text": "'), ("a.json", b'[{"text": "'), ("a.csv", b"text\n")]
)
def test_a_row_past_the_size_limit(name, start):
    with open(name, "wb") as stream:
        stream.write(start + b"a" * 2**21)
        stream.truncate(270 << 20)
    with pytest.raises(audit.AuditError, match="more than 256 MiB"):
        audit.scan(name)
