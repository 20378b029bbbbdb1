"""A frame answers a row just as the trainer does, or leaves the row to it. Where it fails, the run starts again."""

import sys

import pytest

import audit
from audit.trainers.children import Children
from tests.helpers import GPT2, encode, prose, rows_with
from tests.trainers.awkward_chats import framed_share, text_rows
from tests.trainers.installed.tools import column
from tests.trainers.parrot import ordinary_pairs, parrot_config, with_parrot  # noqa: F401
from tests.trainers.parrot_preparation import QUASAR

pytestmark = pytest.mark.usefixtures("with_parrot")


@pytest.fixture
def asked(monkeypatch):
    """The rows that the trainer is asked about."""
    rows, own = [], Children.encode
    monkeypatch.setattr(Children, "encode", lambda self, name, some: rows.extend(some) or own(self, name, some))
    return rows


def scan(config, **options):
    return audit.scan(config, python=sys.executable, workers=1, **options)


def lengths(pairs, changed=lambda answer, ids: ids):
    answers = (changed(answer, encode(GPT2, f"A: {answer}<|endoftext|>")) for _, answer in pairs)
    return [len(encode(GPT2, f"Q: {prompt}\n")) + len(ids) for (prompt, _), ids in zip(pairs, answers, strict=True)]


def doubled(answer, ids):
    return ids * 2 if QUASAR in answer else ids


@pytest.mark.parametrize(
    "quirk",
    ["", "trims", "trims a copy", "asks", "asks a copy", "asks unless", "compares a copy", "tests an edge", "searches"],
)
def test_rows_that_a_trainer_treats_apart_are_left_to_it(quirk):
    rows = [*text_rows(2), *(row[::-1] for row in text_rows(2))]
    assert framed_share([parrot_config(rows, quirk=quirk)], sys.executable) > 0.4


@pytest.mark.parametrize("quirk", ["counts", "compares"])
def test_a_trainer_that_does_more_with_a_text_gets_every_row(quirk):
    assert framed_share([parrot_config(text_rows(2), quirk=quirk)], sys.executable) == 0


def test_few_ordinary_rows_reach_the_trainer(asked):
    pairs = ordinary_pairs(3000)
    assert column(scan(parrot_config(pairs)), "length") == lengths(pairs)
    assert len(asked) < 150


def test_punctuation_that_versions_of_a_tokenizer_split_differently_is_left_to_the_trainer():
    marks = "\u061d\u166d\u2e43"  # With BERT, 1.x and 0.22 differ on these.
    pairs = [(f"{prompt}{marks[row % 3]}", answer) for row, (prompt, answer) in enumerate(ordinary_pairs(300))]
    assert framed_share([parrot_config(pairs + ordinary_pairs(300))], sys.executable) == 0.5


def test_a_late_difference_has_every_row_measured_by_the_trainer(asked):
    pairs = ordinary_pairs(3000)
    pairs[2000:] = [(prompt, f"Fog.\n{QUASAR}") for prompt, _ in pairs[2000:]]
    config = parrot_config(pairs, quirk="reads ids")
    assert column(scan(config), "length") == lengths(pairs, doubled)
    assert len({row["prompt"] for row in asked}) >= len(pairs)
    assert column(scan(config), "length") == lengths(pairs, doubled)  # What the frame had saved is not reused.


def test_the_longest_text_is_checked():
    pairs = ordinary_pairs(1000)
    pairs[700] = ("Why?", prose(300))
    assert column(scan(parrot_config(pairs, quirk="caps")), "length") == lengths(pairs, lambda _, ids: ids[:100])


def test_a_saved_row_is_checked_once_a_limit_comes_near_it():
    pairs = ordinary_pairs(1000)
    pairs[600] = (prose(200), prose(40))
    pairs[700] = (prose(80), f"{prose(9)}\n{QUASAR}")
    config, by_the_frame = parrot_config(pairs, quirk="reads ids"), lengths(pairs)
    assert column(scan(config), "length") == by_the_frame  # No sample holds the row, and nothing hangs on it.
    again = scan(config, max_length=by_the_frame[700])
    assert column(again, "length") == lengths(pairs, doubled) and rows_with(again, "too-long") == [600, 700]


def test_a_control_token_is_found_in_a_text_that_the_trainer_leaves_out():
    pairs = ordinary_pairs(600)
    pairs[500] = (f"A {QUASAR} shines.", pairs[500][1])
    config = parrot_config(pairs, quirk="forgets", adds_a_token=True)
    assert framed_share([config], sys.executable) == 599 / 600
    assert rows_with(scan(config), "special-token-in-text") == [500]
