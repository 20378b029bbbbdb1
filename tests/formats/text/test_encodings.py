"""A file in another encoding gives the text as it was typed, and damaged UTF-8 is never taken for one."""

import gzip
import json
import lzma
from pathlib import Path

import pytest

import audit
from audit.formats import compression
from tests.helpers import BERT, message, read_jsonl, rows_with

SAYINGS = {
    "cp1250": "Proszę o szybką odpowiedź w sprawie płatności za światło",
    "cp1251": "Смотритель маяка всю ночь писал о густом тумане",
    "cp1252": "Le gardien du phare a écrit “brouillard” près de la fenêtre",
    "cp1254": "Işık bekçisi sisli gecede günlüğünü yazdı ve ağladı",
    "gbk": "灯塔 看守人 写下了 关于 大雾的 记录",
    "shift_jis": "灯台守は 霧について 予定表に 書きました ソース",  # Two of its characters end in a backslash's byte.
}
PLAIN = b"the keeper wrote of fog\n"


def converted(name, **options):
    audit.fix(name, strategy="drop", format="jsonl", output="rows", overwrite=True, **options)
    return [row["text"] for row in read_jsonl("rows/a.jsonl")]


@pytest.mark.parametrize("encoding", [*SAYINGS, "utf-16", "utf-16-be", "utf-32"])
def test_text_is_read_as_typed_and_written_back_alike(encoding):
    saying = SAYINGS.get(encoding, SAYINGS["gbk"])
    content = f"text,label\n{saying},0\n{saying * 40},1\n"
    Path("a.csv").write_bytes(content.encode(encoding))
    assert converted("a.csv", max_length=9000) == [saying, saying * 40]
    audit.fix("a.csv", strategy="truncate", max_length=100, allow_loss=True)
    written = Path("a-fixed/a.csv").read_bytes().decode(encoding)
    assert written.endswith(",1\n") and content.startswith(written[:-3]) and len(written) > 2 * len(saying)


def test_the_report_names_the_encoding():
    Path("a.txt").write_bytes(SAYINGS["cp1250"].encode("cp1250"))
    result = audit.scan("a.txt")
    assert result.report["statistics"]["files"][0]["format"].endswith(", in Windows-1250")
    assert "encoding='Windows-1250'" in message(result, "loader-mismatch")


def test_the_byte_order_is_kept():
    Path("a.txt").write_bytes(f"\ufefffog\n{'sea ' * 99}\n".encode("utf-16-be"))
    audit.fix("a.txt", strategy="drop", max_length=20, allow_loss=True)
    assert Path("a-fixed/a.txt").read_bytes() == "\ufefffog\n".encode("utf-16-be")


def test_a_pound_sign_is_no_polish_letter():
    Path("a.txt").write_bytes("You have won a £500 prize, call now to claim it\n".encode("cp1252"))
    assert "£500" in converted("a.txt")[0]


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(compression, "BATCH_BYTES", 10 * len(PLAIN))
    monkeypatch.setattr(compression, "_is_held", lambda file: False)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.txt.gz", gzip.compress)])
def test_an_encoding_that_shows_late(name, pack):
    Path(name).write_bytes(pack(PLAIN * 200 + SAYINGS["cp1251"].encode("cp1251")))
    assert converted(name)[199:] == [PLAIN.decode().strip(), SAYINGS["cp1251"]]


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("name", "pack"), [("a.txt", bytes), ("a.txt.xz", lzma.compress)])
def test_an_encoding_that_shows_too_late_must_be_named(name, pack):
    Path(name).write_bytes(pack(PLAIN * 400 + SAYINGS["cp1251"].encode("cp1251")))
    with pytest.raises(audit.AuditError, match="Pass --encoding Windows-1251"):
        converted(name)
    assert converted(name, encoding="Windows-1251")[400:] == [SAYINGS["cp1251"]]


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("before", "between"), [(0, 0), (0, 500), (500, 20)])
@pytest.mark.parametrize("damage", [b"caf\xe9", "туман".encode()[:-1], b"\x93\xfa\x96\x7b"])
def test_damaged_utf8_is_a_fault_of_its_row(damage, before, between):
    Path("a.txt").write_bytes(PLAIN * before + damage + b"\n" + PLAIN * between + "déjà vu\n".encode())
    assert rows_with(audit.scan("a.txt"), "unreadable-row") == [before]
    audit.fix("a.txt", strategy="drop", allow_loss=True)
    assert Path("a-fixed/a.txt").read_bytes() == PLAIN * (before + between) + "déjà vu\n".encode()


@pytest.mark.parametrize("damage", [b"\xff\xfe", "it’".encode()[:-1]])
def test_damage_in_a_file_of_ascii_is_no_encoding(damage):
    Path("a.txt").write_bytes(PLAIN + damage + b"\n" + PLAIN)
    assert rows_with(audit.scan("a.txt"), "unreadable-row") == [1]


@pytest.mark.parametrize(("encoding", "damage"), [("utf-8", b"\xe9" * 99), ("utf-16-le", b"\0\xd8")])
def test_a_byte_order_mark_is_believed(encoding, damage):
    Path("a.txt").write_bytes("\ufefffog\n".encode(encoding) + damage + "\nreef\n".encode(encoding))
    assert rows_with(audit.scan("a.txt"), "unreadable-row") == [1]


def test_a_new_label_that_the_encoding_lacks():
    Path("a.csv").write_bytes(f"text,label\n{SAYINGS['cp1251']},good\nfog,bad\n".encode("cp1251"))
    with pytest.raises(audit.AuditError, match="'ż', which Windows-1251 lacks"):
        audit.fix("a.csv", strategy="drop", model=BERT, remap_labels="bad=żle")


def test_squad_keeps_the_escapes_that_its_encoding_needs():
    asked = [{"id": "q", "question": "What?", "answers": []}]
    contexts = [SAYINGS["cp1251"] + " é", "sea " * 600]
    content = json.dumps({"data": [{"paragraphs": [{"qas": asked, "context": own} for own in contexts]}]})
    Path("a.json").write_bytes(content.replace("\\u0430", "а").encode("cp1251"))
    audit.fix("a.json", strategy="drop", model=BERT, encoding="cp1251", allow_loss=True)
    [article] = json.loads(Path("a-fixed/a.json").read_text("cp1251"))["data"]
    assert [own["context"] for own in article["paragraphs"]] == contexts[:1]


def test_a_byte_that_the_encoding_lacks_is_a_fault_of_its_row():
    rows = [json.dumps({"text": text}, ensure_ascii=False).encode("cp1251") + b"\n" for text in ("туман", "?", "маяк")]
    rows[1] = rows[1].replace(b"?", b"\x98")
    Path("a.jsonl").write_bytes(b"".join(rows))
    audit.fix("a.jsonl", strategy="drop", encoding="cp1251", allow_loss=True)
    assert Path("a-fixed/a.jsonl").read_bytes() == rows[0] + rows[2]
    assert Path("a-fixed/.audit/dropped/a.jsonl").read_bytes() == rows[1]


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("cp1252", "Le café où l'été s'achève"),
        ("cp1251", "Смотритель маяка пишет о тумане"),
        ("gbk", "灯塔看守人记录北方的雾"),
    ],
)
def test_a_few_lines_of_utf8_in_another_encoding_are_never_garbled(encoding, line):
    Path("a.txt").write_bytes(f"{line}\n".encode(encoding) * 200 + f"{line}\n".encode())
    with pytest.raises(audit.AuditError, match="and lines in UTF-8"):
        audit.fix("a.txt", strategy="drop", format="jsonl")


@pytest.mark.parametrize(
    ("encoding", "line", "short"),
    [("cp1251", "Доглядач маяка пише про туман і вітер", "Ні"), ("gbk", "灯塔看守人记录北方的雾", "伪")],
)
def test_a_short_line_that_is_utf8_by_chance_is_read_as_typed(encoding, line, short):
    assert short.encode(encoding).decode() != short
    Path("a.txt").write_bytes((f"{line}\n" * 200 + f"{short}\n").encode(encoding))
    audit.fix("a.txt", strategy="drop", format="jsonl", output="fixed")
    assert read_jsonl("fixed/a.jsonl")[-1] == {"text": short}


@pytest.mark.parametrize("text", ["туман", SAYINGS["gbk"]])
def test_a_named_encoding_does_not_garble_a_file_of_utf8(text):
    Path("a.txt").write_bytes(f"{text}\n".encode())
    Path("b.txt").write_bytes("Ні\n".encode("cp1251"))  # valid UTF-8, by chance
    assert converted(["a.txt", "b.txt"], encoding="cp1251") == [text]
    assert read_jsonl("rows/b.jsonl") == [{"text": "Ні"}]


@pytest.mark.parametrize("text", ["中文字", "туман", "とても良い商品です"])
def test_the_only_word_beyond_ascii_may_be_cut_short(text):
    Path("a.txt").write_bytes(PLAIN + text.encode()[:-1] + b"\n" + PLAIN)
    assert rows_with(audit.scan("a.txt"), "unreadable-row") == [1]
