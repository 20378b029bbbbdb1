"""Tells content from metadata, by a field's name and its values. A name only sets how many words make content."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from audit.core.records import EVERY_ITEM, Path
from audit.shapes.cells import decoded, letters

SPEAKER_KEYS = frozenset({"role", "from", "speaker"})
REASONING_KEYS = frozenset({"reasoning_content", "reasoning", "thinking"})
MEDIA_KEY = re.compile(r"(input_)?(image|audio|video)s?(_url)?|bytes")


class Meaning(Enum):
    OUTPUT = auto()  # what the model should write
    ANSWER = auto()  # the same, or what a reward compares its writing with
    INPUT = auto()  # shown to the model, however short
    CONTEXT = auto()  # the same, but a single word under such a name is a category
    QUESTION = auto()
    UNKNOWN = auto()
    TAG = auto()  # an id, an address or a category, unless it runs to a long sentence
    NOTE = auto()  # such as a title, unless it runs to a paragraph
    REFERENCE = auto()  # for grading or provenance, however long

    @property
    def is_content(self) -> bool:
        return self not in (Meaning.UNKNOWN, Meaning.TAG, Meaning.NOTE, Meaning.REFERENCE)


_NAMES = {
    Meaning.REFERENCE: r"((unit|public|private|hidden|generated)_)?tests?|reward_model|ground_truth"
    r"|(.*_)?test_(list|cases|code|setup_code|imports)|verification_info|(orig|original|seed)_.*|.*_parse|plausible_answers",
    Meaning.OUTPUT: r"(output|response|completion)s?|reply|chosen|rejected",
    Meaning.ANSWER: r"(answer|solution)s?|result|(canonical|final|gold|reference|correct)_(answer|solution)",
    Meaning.INPUT: r"system(_prompt|_message)?|history|inputs?|tools|functions|tool_calls?|function_call",
    Meaning.CONTEXT: r"(context|passage|document|paragraph|hint)s?|article|background|evidence|persona|choices|options"
    r"|premise|hypothesis|sentence\d|reasoning(_content)?|thinking",
    Meaning.QUESTION: r"(question|instruction|prompt|problem)s?|query",
    Meaning.TAG: r"(.*_)?(u?u?ids?|idx|index|key|hash|ur[li]s?|links?|date|time|timestamp|lang|language|source|split"
    r"|file|filename|path|labels?|categor(y|ies)|type|domain|tags?|version|dataset|model|scores?)|unnamed_.*",
    Meaning.NOTE: r"(.*_)?(titles?|topics?|subject|keywords|authors?|licen[cs]es?|citation|intent|names?|agent"
    r"|address|location|country|organi[sz]ation|affiliations?|venue|journal|publisher)",
}
_PATTERNS = {meaning: re.compile(names) for meaning, names in _NAMES.items()}
_CONTAINER_OF_NOTES = re.compile(r"(.*_)?(meta|metadata|kwargs|headers?)|(extra_)?info")
_LEAST_WORDS = {Meaning.CONTEXT: 2, Meaning.QUESTION: 2, Meaning.UNKNOWN: 6, Meaning.TAG: 12, Meaning.NOTE: 32}
_LEAST_IN_A_SENTENCE = {Meaning.UNKNOWN: 3, Meaning.TAG: 6}
_LONG = 1500  # characters, which are content even with no space among them
_MOST_FORMATTING = 250  # letters that a rendering may add, and so many more for each text that it joins:
_MARKERS_A_TEXT = 50
# Chinese, Japanese and Thai have no spaces, so two characters count as a word.
_WORD = re.compile("[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\\W\\d_][^\\s\u0e00-\u0eff\u3040-\u9fff]*")
_TAG = re.compile("[OX]|[BIES]-[A-Z_]+")
_NOTHING = re.compile(r"\s*(\[\]|\{\}|null|none|auto|nan|n/a|<no ?input>)?\s*", re.IGNORECASE)
_TARGET = re.compile(r"(.*_)?(target|output|response|completion)s?(_text)?")
_RENDERED = re.compile(r"(.*_)?(text|prompt|formatted|chat|conversation)(_.*)?")


@lru_cache(maxsize=1 << 12)
def _plain(key: str) -> str:
    return re.sub(r"[\s:-]+|(?<=[a-z])(?=[A-Z])", "_", key.strip()).lower()


@lru_cache(maxsize=1 << 12)
def meaning_of(key: str) -> Meaning:
    return next((meaning for meaning, names in _PATTERNS.items() if names.fullmatch(_plain(key))), Meaning.UNKNOWN)


def names_a_target(key: str) -> bool:
    """Too loose a name to go by, unless the rows have no other answer."""
    return bool(_TARGET.fullmatch(_plain(key)))


def meaning_along(path: Path, first: int) -> tuple[Meaning, int]:
    """Of the value at `path`, where nothing under the step `first` is fed; and the step whose key decides it."""
    keys = {at: step for at, step in enumerate(path) if isinstance(step, str) and step != EVERY_ITEM}
    last = max(keys, default=0)
    if path[last] in SPEAKER_KEYS:
        return Meaning.TAG, last
    is_a_note = any(_CONTAINER_OF_NOTES.fullmatch(_plain(key)) for key in keys.values())
    for at, key in keys.items():
        meaning = meaning_of(key)
        if at >= first and (meaning is Meaning.REFERENCE or (meaning.is_content and not is_a_note)):
            return meaning, at
    return Meaning.NOTE if is_a_note else meaning_of(str(path[last])), last


def may_hold_content(texts: list[str], meaning: Meaning) -> bool:
    """A quick look at a whole column, which rules out ids, addresses and categories."""
    if meaning is Meaning.REFERENCE:
        return False
    longest = max(map(len, texts), default=0)
    if meaning not in _LEAST_WORDS or longest >= _LONG:
        return True
    joined = "".join(texts)
    return any(space in joined for space in " \n\t") or not joined.isascii()


def is_content(text: str, meaning: Meaning) -> bool:
    if meaning not in _LEAST_WORDS:
        return meaning is not Meaning.REFERENCE and not _NOTHING.fullmatch(text)
    if len(text) >= _LONG:
        is_a_blob = meaning in (Meaning.TAG, Meaning.NOTE) or text.startswith(("data:", "http"))
        return not is_a_blob or words_in(text) >= _LEAST_WORDS[meaning]
    is_a_sentence = meaning in _LEAST_IN_A_SENTENCE and text.rstrip().endswith(tuple(".?!。？！"))
    return words_in(text) >= (_LEAST_IN_A_SENTENCE if is_a_sentence else _LEAST_WORDS)[meaning]


def words_in(text: str) -> int:
    return sum(not _TAG.fullmatch(word) for word in _WORD.findall(text))


def is_prose(text: str) -> bool:
    return is_content(text, Meaning.UNKNOWN)


def from_json(text: str) -> Any:
    """The list or object that a string spells, or else the string."""
    return decoded(text) if text.startswith(("{", "[")) else text


def strings_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(own := waiting.pop(), str):
            yield own
        elif isinstance(own, dict | list | tuple):
            waiting += reversed(own.values() if isinstance(own, dict) else own)


def is_a_copy(text: str, key: str, fed: list[str], may_be_a_part: bool) -> bool:
    """Whether `text` is one of the `fed` texts, a stretch of them, or some of them with only formatting added."""
    if text in fed:
        return True
    rest, parts = letters([text]).lower(), [letters([own]).lower() for own in fed]
    if rest in parts or (may_be_a_part and rest in "".join(parts)):
        return True
    joined = 0
    for part in sorted(filter(None, parts), key=len, reverse=True):
        if part in rest:
            rest, joined = rest.replace(part, "", 1), joined + 1
    if _RENDERED.fullmatch(_plain(key)):
        return joined > 0 and len(rest) <= _MOST_FORMATTING * (joined > 1) + _MARKERS_A_TEXT * joined
    return joined > 1 and len(rest) <= _MARKERS_A_TEXT * joined // 4
