"""Files with a line for each row of a data file stay in step with it, or the fix is refused."""

import gzip
import json
from pathlib import Path

import pytest

import audit
from audit.formats import streams
from tests.helpers import GPT2, write_jsonl

TEXTS = [" ".join([f"w{n}"] * (40 if n in (2, 5) else 2 + n)) for n in range(10)]
LABELS = [str(n) for n in range(10)]


def write(files):
    for name, lines in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(f"{line}\n" for line in lines))


def fix(strategy, dataset="data", **options):
    return audit.fix(dataset, strategy=strategy, model=GPT2, max_length=32, output="fixed", overwrite=True, **options)


def lines(name):
    return Path("fixed", name).read_text().splitlines()


@pytest.mark.parametrize("strategy", ["chunk", "drop", "truncate"])
@pytest.mark.parametrize(
    ("text", "labels", "dataset"),
    [
        ("train_text.txt", "train_labels.txt", "data"),
        ("train.txt", "train.gold", "data"),
        ("text/train.txt", "labels/train.txt", "data"),
        ("train.txt", "train.labels", "data/train.txt"),
    ],
)
def test_labels_follow_their_lines(strategy, text, labels, dataset):
    write({f"data/{text}": TEXTS, f"data/{labels}": LABELS})
    result = fix(strategy, dataset)
    assert lines(labels) == [line.split()[1][1:] for line in lines(text)]
    assert result.manifest["output_rows"] == len(lines(text))


def test_an_excluded_table_of_labels_follows_out_of_a_loaders_way():
    write_jsonl("data/rows.jsonl", [{"text": text} for text in TEXTS])
    write({"data/labels.csv": ["label", *LABELS]})
    fix("drop", exclude="labels.csv")
    assert lines(".audit/siblings/labels.csv") == ["label", *(label for label in LABELS if label not in "25")]


def test_tags_for_each_word_follow_a_drop_and_stop_a_cut():
    write({"data/train.txt": TEXTS, "data/train.ner": [" ".join("O" for _ in text.split()) for text in TEXTS]})
    with pytest.raises(audit.AuditError, match=r"train.ner seems to have an entry for each row.*--strategy drop"):
        fix("truncate")
    assert not Path("fixed").exists()
    fix("drop")
    assert [len(line.split()) for line in lines("train.ner")] == [len(line.split()) for line in lines("train.txt")]
    fix("chunk", copy_column="train.ner")
    assert len(lines("train.ner")) == len(lines("train.txt"))


@pytest.mark.parametrize("names", [("train.en.txt", "train.de.txt"), ("left.txt", "right.txt")])
def test_a_translation_that_is_measured_too_stops_the_fix(names):
    write({f"data/{names[0]}": TEXTS, f"data/{names[1]}": [" ".join("a" * len(text.split()[:20])) for text in TEXTS]})
    with pytest.raises(audit.AuditError, match=f"{names[1]} seems to have an entry for each row"):
        fix("drop")


def test_an_array_of_labels_cannot_follow():
    write({"data/train.txt": TEXTS, "data/train_labels.json": [json.dumps(list(range(10)))]})
    with pytest.raises(audit.AuditError, match="cannot follow"):
        fix("drop", "data/train.txt")


def test_shards_and_splits_of_equal_length_are_no_siblings():
    write({f"data/{name}.txt": TEXTS for name in ("train-0", "train-1", "test", "xaa", "xab")})
    assert fix("chunk").changed == 10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1251"])
def test_a_compressed_sibling_in_any_encoding_follows(encoding):
    labels = [f"класс{n % 3}" for n in range(999)] + [""]
    write({"data/train.txt": TEXTS * 100})
    Path("data/train.labels.gz").write_bytes(gzip.compress("".join(f"{own}\n" for own in labels).encode(encoding)))
    fix("drop")
    written = gzip.decompress(Path("fixed/train.labels.gz").read_bytes()).decode(encoding).splitlines()
    assert written == [label for row, label in enumerate(labels) if row % 10 not in (2, 5)]


@pytest.mark.parametrize(
    ("text", "other", "entries"),
    [
        ("train.txt", "train.labels", ["0", "1"] * 4 + ["0"]),
        ("train.txt", "train_labels.json", [json.dumps([0] * 9)]),
        ("train.src.txt", "train.tgt.txt", ["a b"] * 9),
        ("train.en.txt", "train.de.txt", ["a b"] * 9),
    ],
)
def test_a_pair_of_different_lengths_is_refused(text, other, entries):
    write({f"data/{text}": TEXTS, f"data/{other}": entries})
    dataset = f"data/{text}" if other.endswith("json") else "data"
    with pytest.raises(audit.AuditError, match=f"{text} has 10 rows and {other} has 9,"):
        fix("drop", dataset)
    assert fix("drop", dataset, copy_column=other).dropped == 2


@pytest.mark.parametrize("content", [b"\x80\x04\0\0\0", b"0\n1\n" * 5 + b"0\n"])
def test_labels_that_cannot_be_matched_to_rows_stop_a_drop(content):
    """A pickle; and a line for the empty text at the end, which is no row."""
    write({"data/train.txt": [*TEXTS, ""]})
    Path("data/train.labels").write_bytes(content)
    with pytest.raises(audit.AuditError, match=r"train\.labels seems to have an entry for each row"):
        fix("drop")


def test_lists_of_classes_and_other_languages_are_no_siblings():
    write({"data/en.txt": TEXTS, "data/de.txt": ["a b"] * 30, "data/en.labels": ["good", "bad", "fair"]})
    assert fix("drop").dropped == 2


def test_a_sibling_that_comes_out_short_is_not_published(monkeypatch):
    write({"data/train.txt": TEXTS, "data/train.gold": LABELS})
    write_blocks = streams.write_blocks
    monkeypatch.setattr(streams, "write_blocks", lambda form, lines, path: write_blocks(form, list(lines)[1:], path))
    with pytest.raises(audit.AuditError, match=r"train\.gold would have 7 lines for the 8 rows of train\.txt"):
        fix("drop")
    assert not Path("fixed").exists()
