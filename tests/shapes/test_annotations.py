"""What `audit show` says of a row, beside its tokens."""

import pytest

from tests.helpers import (
    BERT,
    run,
    write_jsonl,
)
from tests.tasks import question


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ({"tokens": ["Oslo", "is"], "ner_tags": ["B-LOC", "O"]}, "Oslo/⟦B-LOC⟧ is/⟦O⟧"),
        ({"text": "To Oslo.", "entities": [[3, 7, "LOC"]]}, "LOC, characters 3 to 7\nTo ⟦Oslo⟧."),
        (question(0, 1), "⟦st|.|lisbon|harbour⟧|"),
        ({"question": "a", "choices": ["b", "c"], "answer": 1}, "choice 1\n[CLS]|a|[SEP]|c|[SEP]|"),
        ({"query": "a", "pos": ["b"], "neg": ["c", "d"]}, "neg[1]\n[CLS]|d|[SEP]|"),
    ],
)
def test_show_speaks_in_the_terms_of_the_task(row, shown):
    write_jsonl("data.jsonl", [row])
    assert shown in run("show", "data.jsonl:0", "--model", BERT).stdout
