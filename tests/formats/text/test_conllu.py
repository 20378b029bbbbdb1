"""CoNLL-U: which lines are words, and that what a fix writes is valid."""

from pathlib import Path

import pytest

import audit
from tests.helpers import BERT, counts, fix_checked, read_jsonl, scan_rows

SMALL = {"model": BERT, "max_length": 12}


def line(number, form, upos="_", xpos="_", head="_", deps="_", misc="_"):
    deprel = "_" if head == "_" else "dep" if head else "root"
    return "\t".join(map(str, [number, form, "_", upos, xpos, "_", head, deprel, deps, misc])) + "\n"


def sentence(name, groups, head_of=None):
    """Each group is `fog cannot.`, in four words with a range, and an empty node where there is a tree."""
    lines = f"# newpar\n# sent_id = {name}\n# text = {' '.join(['fog cannot.'] * groups)}\n# text_de = Nebel\n"
    for number in range(1, 4 * groups + 1):
        form, upos = [(".", "PUNCT"), ("fog", "NOUN"), ("can", "AUX"), ("not", "PART")][number % 4]
        head = head_of(number) if head_of else "_"
        if form == "can":
            lines += line(f"{number}-{number + 1}", "cannot", misc="SpaceAfter=No")
        lines += line(number, form, upos, f"x{number % 2}", head, f"{head}:dep" if head_of else "_")
        if form == "." and head_of:
            lines += line(f"{number}.1", "rain", "NOUN", deps=f"{number}:obl:covid-19")
    return lines + "\n"


def validated(path):
    """Each sentence's words, once the file has passed the format's rules."""
    content, names, sentences = Path(path).read_text(), [], []
    assert content.endswith("\n\n")
    for block in content[:-2].split("\n\n"):
        comments = dict(own[2:].split(" = ") for own in block.splitlines() if own[0] == "#" and "=" in own)
        nodes = [own.split("\t") for own in block.splitlines() if own[0] != "#"]
        words, ids = [node for node in nodes if node[0].isdigit()], {"0", "_", *(node[0] for node in nodes)}
        assert {len(node) for node in nodes} == {10} and [int(word[0]) for word in words] == [*range(1, len(words) + 1)]
        heads = [word[6] for word in words]
        assert set(heads) == {"_"} or (heads.count("0") == 1 and "_" not in heads)
        assert ids >= {*heads, *(edge.split(":")[0] for node in nodes for edge in node[8].split("|"))}
        text, inside = "", set()
        for number, form, *_, misc in nodes:
            if "." not in number and number not in inside:
                text += form + " " * (misc != "SpaceAfter=No")
            if "-" in number:
                inside = set(number.split("-"))
                assert ids >= inside
        assert comments["text"] == text.strip()
        names.append(comments["sent_id"])
        sentences.append([word[1] for word in words])
    assert len(set(names)) == len(names)
    return sentences


@pytest.mark.parametrize("name", ["a.conllu", "a.conll"])
def test_only_words_are_measured(name):
    Path(name).write_text(sentence("a", 2, lambda number: number - 1))
    row = {"tokens": ["fog", "can", "not", "."] * 2, "ner_tags": ["O"] * 8}
    result = audit.scan(name, model=BERT)
    assert (
        result.ok and result.examples["length"].to_list() == scan_rows([row], model=BERT).examples["length"].to_list()
    )
    assert result.report["shapes"][0]["columns"] == {"words": "FORM", "label": "UPOS"}


@pytest.mark.parametrize("column", ["tags=XPOS", "tags=xpos", "label=Xpos"])
def test_another_column_as_the_tags(column):
    Path("a.conllu").write_text(sentence("a", 2))
    assert not audit.scan("a.conllu", model=BERT, num_labels=2).ok
    assert audit.scan("a.conllu", model=BERT, num_labels=2, column=column).ok


@pytest.mark.parametrize("options", [{}, {"overlap": 3}, {"column": "tags=XPOS"}])
def test_a_sentence_without_a_tree_is_chunked(options):
    Path("a.conllu").write_text(sentence("a", 1) + sentence("b", 9))
    assert fix_checked("a.conllu", "chunk", **SMALL, **options).changed == 1
    assert Path("fixed/a.conllu").read_text().startswith(sentence("a", 1))
    assert Path("fixed/a.conllu").read_text().count("# newpar") == 2
    first, *parts = validated("fixed/a.conllu")
    assert len(parts) > 3 and ("overlap" in options or [word for part in parts for word in part] == first * 9)


@pytest.mark.parametrize(
    ("side", "head_of"), [("right", lambda number: number - 1), ("left", lambda number: (number + 1) % 37)]
)
def test_a_cut_that_leaves_a_whole_tree_is_made(side, head_of):
    Path("a.conllu").write_text(sentence("a", 9, head_of))
    assert fix_checked("a.conllu", "truncate", side=side, allow_loss=True, **SMALL).changed == 1
    [words] = validated("fixed/a.conllu")
    written = Path("fixed/a.conllu").read_text()
    assert 7 < len(words) <= 10 and ":obl:covid-19" in written and "Nebel" not in written


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_a_cut_that_would_break_the_tree_is_not(strategy):
    long = sentence("b", 9, lambda number: (number + 1) % 37)
    Path("a.conllu").write_text(sentence("a", 1) + long)
    result = fix_checked("a.conllu", strategy, allow_loss=True, **SMALL)
    assert result.changes["reason"].to_list() == ["a cut would break its dependency tree"]
    assert Path("fixed/.audit/dropped/a.conllu").read_text() == long
    audit.fix("a.conllu", strategy="chunk", format="jsonl", output="rows", **SMALL)
    assert [tag for row in read_jsonl("rows/a.jsonl") for tag in row["UPOS"]] == ["NOUN", "AUX", "PART", "PUNCT"] * 10


@pytest.mark.parametrize("bad", [line(1, "a") + line(3, "b"), line("x", "a"), "1 a _ X _ _ _ _ _ _\n"])
def test_a_malformed_sentence_is_a_bad_row(bad):
    Path("a.conllu").write_text(sentence("a", 1) + bad)
    assert counts(audit.scan("a.conllu", model=BERT)) == {"unreadable-row": 1}
