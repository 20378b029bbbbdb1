"""What the names of two files say about whether they belong together."""

import os
import re

from audit.core import storage

CLASS_WORDS = frozenset({"label", "labels", "tag", "tags", "class", "classes"})
LABEL_WORDS = CLASS_WORDS | {"score", "scores", "target", "targets", "y"}
PAIR_WORDS = LABEL_WORDS | {"src", "source", "tgt", "trg", "ref", "answers", "out"}
_LANGUAGES = re.compile("en|de|fr|es|it|pt|nl|ru|cs|pl|ro|fi|tr|ar|hi|zh|ja|ko|vi")
# What the other file of a pair is called, and endings, which tell no file from its partner.
_PLAIN_WORD = re.compile(r"texts?|sentences?|inputs?|data|x|txt|jsonl?|[ct]sv|npy|pkl|parquet|gz|gzip|zstd?|bz|xz")
# Files that differ in these are different shards or splits.
_PART_WORD = re.compile(r"\d+|train|training|test|testing|dev|val|valid|validation|eval")


def words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+|\d+", name.lower().removesuffix(".bz2")))


def part(name: str) -> frozenset[str]:
    return frozenset(filter(_PART_WORD.fullmatch, words(name)))


def family(name: str) -> frozenset[str]:
    """Equal for `train_text.txt` and `train.labels.gz`: the words that do not say which file of a pair it is."""
    telling = words(name) - PAIR_WORDS
    return frozenset(word for word in telling if not _PLAIN_WORD.fullmatch(word) and not _LANGUAGES.fullmatch(word))


def are_near(first: str, second: str) -> bool:
    """In one folder, or under one name in two."""
    return os.path.dirname(first) == os.path.dirname(second) or _stem(first) == _stem(second)


def is_named_after(other: str, name: str) -> bool:
    return storage.basename(other).startswith(_stem(name)) or are_named_as_a_pair(other, name)


def _stem(name: str) -> str:
    return storage.basename(name).partition(".")[0]


def are_named_as_a_pair(first: str, second: str) -> bool:
    differing = words(first) ^ words(second)
    return bool(differing & PAIR_WORDS) or len(list(filter(_LANGUAGES.fullmatch, differing))) == 2
