"""A sentence that is set aside leaves the start of its document behind."""

from pathlib import Path

import pytest

from tests.helpers import BERT, fix_checked


def conll(words, name):
    return f"{name} O\n" + "fog B-LOC\n" * words + "\n"


def conllu(words, name):
    lines = (f"{at}\tfog\tfog\tNOUN\t_\t_\t{at - 1}\tdep\t_\t_\n" for at in range(1, words + 1))
    return f"# sent_id = {name}\n{''.join(lines)}\n"


@pytest.mark.parametrize("batch_rows", [1, 2, 99])
@pytest.mark.parametrize(
    ("name", "opener", "sentence"),
    [("a.conll", "-DOCSTART- {}\n\n", conll), ("a.conllu", "# newdoc id = {}\n", conllu)],
)
def test_a_document_keeps_its_opening_line(name, opener, sentence, batch_rows, monkeypatch):
    monkeypatch.setattr("audit.formats.tables.cells.BATCH_ROWS", batch_rows)

    def written(documents):
        return "".join(
            opener.format(key) + "".join(sentence(words, f"{key}{words}") for words in sizes)
            for key, sizes in documents.items()
        )

    Path(name).write_text(written({"a": [2], "b": [40, 41, 3, 42, 4], "c": [43], "d": [5], "e": [44]}))
    assert fix_checked(name, "drop", model=BERT, max_length=16, workers=1).dropped == 5
    assert Path("fixed", name).read_text() == written({"a": [2], "b": [3, 4], "d": [5]})
