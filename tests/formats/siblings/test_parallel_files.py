"""Files that are the columns of one table, line for line: translations, and texts with their labels."""

import bz2
import gzip
import lzma
from pathlib import Path

import pytest

import audit
from audit.fixing import run as fixing
from tests.helpers import BERT, GPT2, T5, fix_checked, read_jsonl, rows_with, run

EN = [f"{n} " + "house " * (60 if n == 2 else 1 + n % 4) + "end" for n in range(12)]
RU = [f"{n} " + "дом " * (60 if n == 5 else 1 + n % 4) + "конец" for n in range(12)]
DE = [line.replace("дом", "Haus").replace("конец", "Ende") for line in RU]
OPTIONS = {"model": T5, "max_length": 32, "max_target_length": 32, "column": ["source=en", "target=de"]}
CODECS = {".gz": gzip, ".xz": lzma, ".bz2": bz2}


def write(name, lines, encoding="utf-8", newline="\n"):
    path, content = Path(name), "".join(line + newline for line in lines).encode(encoding)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(CODECS[path.suffix].compress(content) if path.suffix in CODECS else content)


def read(name, encoding="utf-8", newline="\n"):
    path = Path(name)
    content = CODECS[path.suffix].decompress(path.read_bytes()) if path.suffix in CODECS else path.read_bytes()
    return content.decode(encoding).split(newline)[:-1]


def without(lines, *rows):
    return [line for row, line in enumerate(lines) if row not in rows]


@pytest.fixture
def pair():
    write("data/train.en", EN)
    write("data/train.de", DE)


@pytest.mark.parametrize(
    ("en", "de", "encoding", "newline"),
    [
        ("train.en", "train.de", "utf-8", "\r\n"),
        ("train.en.gz", "train.de.xz", "utf-16", "\n"),
        ("train.en", "train.de.bz2", "utf-8-sig", "\r"),
    ],
)
def test_a_dropped_line_leaves_every_side(en, de, encoding, newline):
    write(f"data/{en}", EN)
    write(f"data/{de}", DE, encoding, newline)
    assert fix_checked("data", "drop", **OPTIONS).dropped == 2
    assert read(f"fixed/{en}") == without(EN, 2, 5)
    assert read(f"fixed/{de}", encoding, newline) == without(DE, 2, 5)
    assert read(f"fixed/.audit/dropped/{en}") == [EN[2], EN[5]]
    assert read(f"fixed/.audit/dropped/{de}", encoding, newline) == [DE[2], DE[5]]


def test_each_side_has_an_encoding_of_its_own():
    russian = [f"{n} Это предложение, и оно очень хорошее." for n in range(12)]
    write("data/train.en", EN)
    write("data/train.ru", russian, "cp1251")
    options = OPTIONS | {"column": ["source=en", "target=ru"], "max_target_length": 64}
    audit.fix("data", strategy="drop", output="fixed", **options)
    assert read("fixed/train.ru", "cp1251") == without(russian, 2)
    audit.fix("data", strategy="drop", output="converted", format="jsonl", **options)
    assert [row["ru"] for row in read_jsonl("converted/train.jsonl")] == without(russian, 2)


def test_each_split_is_cut_or_copied_with_all_its_sides(pair):
    write("data/train.de", DE, newline="\r\n")
    write("data/valid.en", EN[:2])
    write("data/valid.de.gz", DE[:2])
    assert fix_checked("data", "truncate", side="right", cut_answers=True, **OPTIONS).changed == 2
    en, de = read("fixed/train.en"), read("fixed/train.de", newline="\r\n")
    assert without(en, 2) == without(EN, 2) and EN[2].startswith(en[2]) and len(en[2]) < len(EN[2])
    assert without(de, 5) == without(DE, 5) and DE[5].startswith(de[5]) and len(de[5]) < len(DE[5])
    assert (read("fixed/valid.en"), read("fixed/valid.de.gz")) == (EN[:2], DE[:2])
    assert audit.scan("data", split="validation", **OPTIONS).report["examples"] == 2


@pytest.mark.parametrize(("side", "row"), [("en", 0), ("de", 7), ("en", 11), ("de", 11)])
def test_an_empty_line_is_an_example_and_no_shift(pair, side, row):
    write(f"data/train.{side}", ["" if n == row else line for n, line in enumerate(EN if side == "en" else DE)])
    fix_checked("data", "drop", **OPTIONS)
    assert (read("fixed/train.en"), read("fixed/train.de")) == (without(EN, 2, 5, row), without(DE, 2, 5, row))


def test_a_line_that_is_blank_on_every_side_is_set_aside():
    write("data/train.en", [EN[0], "", EN[1]])
    write("data/train.de", [DE[0], "", DE[1]])
    assert fix_checked("data", "drop", **OPTIONS).dropped == 1
    assert (read("fixed/train.de"), read("fixed/.audit/dropped/train.de")) == (DE[:2], [""])


def test_more_blank_lines_at_the_end_of_one_side_are_no_rows(pair):
    write("data/train.de", [*DE, "", ""])
    assert audit.scan("data", **OPTIONS).report["examples"] == 12


def test_conversion_makes_one_file(pair):
    audit.fix("data", strategy="drop", format="jsonl", output="fixed", **OPTIONS)
    assert [path.name for path in Path("fixed").glob("train*")] == ["train.jsonl"]
    assert read_jsonl("fixed/train.jsonl") == without([{"en": a, "de": b} for a, b in zip(EN, DE, strict=True)], 2, 5)


@pytest.mark.parametrize("lines", [11, 5000])
def test_sides_of_different_lengths_are_a_fault(lines):
    write("data/train.en", ["a"] * (lines + 1))
    write("data/train.de.gz", ["b"] * lines)
    with pytest.raises(audit.AuditError, match=f"train.en has {lines + 1:,} lines and train.de.gz has {lines:,},"):
        audit.fix("data", strategy="drop", output="fixed", **OPTIONS)
    assert not Path("fixed").exists()


def test_a_fault_names_its_side(pair):
    Path("data/train.de").write_bytes("\n".join(RU).encode().replace("7 д".encode(), b"7 \xd0"))
    result = audit.scan("data", **OPTIONS)
    assert (
        rows_with(result, "unreadable-row") == [7] and "train.de, the byte at offset 2" in result.examples["detail"][7]
    )
    Path("data/train.de").write_bytes(gzip.compress("\n".join(DE).encode())[:-20])
    with pytest.raises(audit.AuditError, match=r"train\.en goes with train\.de, which is corrupt"):
        audit.scan("data", **OPTIONS)


@pytest.mark.parametrize("model", [T5, GPT2, BERT])
@pytest.mark.parametrize(("stem", "source", "target"), [("train", "en", "de"), ("train.id-en", "id", "en")])
def test_the_message_gives_the_flags(model, stem, source, target):
    write(f"data/{stem}.{source}", EN)
    write(f"data/{stem}.{target}", DE)
    with pytest.raises(audit.AuditError, match=f"--column source={source} --column target={target}"):
        audit.scan("data", model=model)


@pytest.mark.parametrize("endings", [("src", "tgt"), ("eng_Latn", "deu_Latn"), ("article", "abstract")])
@pytest.mark.parametrize("dataset", ["data", "data/train.*"])
def test_other_endings(endings, dataset):
    write(f"data/train.{endings[0]}", EN)
    write(f"data/train.{endings[1]}", DE)
    columns = [f"source={endings[0]}", f"target={endings[1]}"]
    assert audit.scan(dataset, **OPTIONS | {"column": columns}).report["examples_with_errors"] == 2


def test_vocabularies_are_no_sides_and_alignments_follow(pair):
    write("data/vocab.en", ["house", "end"])
    write("data/vocab.de", ["Haus"])
    write("data/train.align", [f"0-0 1-{n}" for n in range(12)])
    with pytest.raises(audit.AuditError, match=r"train\.align seems to have an entry for each row"):
        audit.fix("data", strategy="truncate", output="fixed", **OPTIONS)
    audit.fix("data", strategy="drop", output="fixed", **OPTIONS)
    assert read("fixed/train.align") == without(read("data/train.align"), 2, 5)


def test_to_name_one_side_is_to_name_all(pair):
    audit.fix("data/train.de", strategy="drop", output="fixed", **OPTIONS)
    assert (read("fixed/train.en"), read("fixed/train.de")) == (without(EN, 2, 5), without(DE, 2, 5))


def test_saved_work_does_not_outlive_a_change_to_the_second_side(pair):
    assert audit.scan("data", out="report", **OPTIONS).report["examples_with_errors"] == 2
    assert audit.scan("data", out="report", **OPTIONS).report["run"]["reused_pieces"] == 1
    write("data/train.de", [*DE[:5], "kurz", *DE[6:]])
    assert audit.scan("data", out="report", **OPTIONS).report["examples_with_errors"] == 1


def test_a_second_side_that_changes_during_a_fix_stops_it(pair, monkeypatch):
    assemble = fixing.assemble
    monkeypatch.setattr(fixing, "assemble", lambda *given: write("data/train.de", RU) or assemble(*given))
    with pytest.raises(audit.AuditError, match=r"^train\.de changed during the run"):
        audit.fix("data", strategy="drop", output="fixed", **OPTIONS)


def test_show_prints_both_sides_under_the_name_of_either(pair):
    audit.scan("data", out="audit-report", **OPTIONS)
    shown = run("show", "train.de:3").stdout
    assert "house" in shown and "Haus" in shown


@pytest.mark.parametrize(
    ("ending", "encoding", "last"), [(".gz", "utf-8", RU[11]), ("", "utf-8", ""), ("", "cp1251", RU[11])]
)
def test_labels_stay_with_their_texts(ending, encoding, last):
    texts, labels = [*RU[:11], last] * 40, [str(n % 3) for n in range(12)] * 40
    write(f"data/train_text.txt{ending}", texts, encoding)
    write(f"data/train_labels.txt{ending}", labels)
    result = fix_checked("data", "drop", model=BERT, max_length=32, encoding=encoding)
    gone = [row for row, text in enumerate(texts) if text in ("", RU[5])]
    assert (result.kept, result.dropped) == (480 - len(gone), len(gone))
    assert read(f"fixed/train_text.txt{ending}", encoding) == without(texts, *gone)
    assert read(f"fixed/train_labels.txt{ending}") == without(labels, *gone)
    assert read(f"fixed/.audit/dropped/train_labels.txt{ending}") == [labels[row] for row in gone]


def test_labels_of_another_length_are_a_fault_and_a_list_of_classes_is_none():
    write("data/text.txt", EN)
    write("data/labels.txt", ["good", "bad"] * 5)
    with pytest.raises(audit.AuditError, match=r"text\.txt has 12 lines and labels\.txt has 10,"):
        audit.fix("data", strategy="drop", output="fixed", model=BERT, max_length=32)
    write("data/labels.txt", ["good", "bad"])
    audit.fix("data", strategy="drop", output="fixed", model=BERT, max_length=32)
    assert (read("fixed/text.txt"), read("fixed/labels.txt")) == (without(EN, 2), ["good", "bad"])


def test_two_texts_share_their_labels_and_labels_can_be_renamed():
    for name, lines in {"premise": EN, "hypothesis": DE, "labels": ["1", "2"] * 6}.items():
        write(f"data/train_{name}.txt", lines)
    audit.fix("data", strategy="drop", output="fixed", model=BERT, max_length=32, remap_labels=["1=0", "2=1"])
    assert read("fixed/train_premise.txt") == without(EN, 2, 5)
    assert read("fixed/train_hypothesis.txt") == without(DE, 2, 5)
    assert read("fixed/train_labels.txt") == without(["0", "1"] * 6, 2, 5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_first_side_may_have_a_byte_order_mark(pair, encoding):
    write("data/train.en", EN, encoding)
    fix_checked("data", "drop", **OPTIONS)
    assert (read("fixed/train.en", encoding), read("fixed/train.de")) == (without(EN, 2, 5), without(DE, 2, 5))


def test_a_blank_last_line_does_not_make_a_header_a_label():
    labels = [str(n % 3) for n in range(12)]
    write("data/train_text.txt", [*EN, ""])
    write("data/train_labels.txt", ["label", *labels])
    audit.fix("data", strategy="drop", output="fixed", model=BERT, max_length=32)
    assert read("fixed/train_text.txt") == [*without(EN, 2), ""]
    assert read("fixed/train_labels.txt") == ["label", *without(labels, 2)]


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_a_side_that_is_not_measured_is_not_left_beside_a_part(pair, strategy):
    options = {"strategy": strategy, "output": "fixed", "model": BERT, "max_length": 32, "column": "text=en"}
    write("data/train.de", [f"Satz {n}" for n in range(12)])
    with pytest.raises(audit.AuditError, match=r"train\.en:2 is too long, and its column de .* --copy-column de"):
        audit.fix("data", **options)
    assert audit.fix("data", copy_column="de", **options).changed == 1
    assert len(read("fixed/train.de")) == len(read("fixed/train.en"))
