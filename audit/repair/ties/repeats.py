"""Cuts a column that repeats the example's text along with it, so that the two still say the same."""

from audit.core.records import Row
from audit.measure.fields.meaning import Meaning, meaning_of, strings_in
from audit.shapes.builder import Builder

_SHORTEST = 16  # characters; a shorter text may stand in another column by chance


def repeating(others: Row, source: Row) -> Row:
    """Those of `others` that repeat a column of `source`, or hold whole texts of it."""
    texts = [text for text in strings_in(source) if len(text) >= _SHORTEST]
    return {
        name: value
        for name, value in others.items()
        if value and meaning_of(name) is not Meaning.REFERENCE
        if value in source.values() or (isinstance(value, str) and any(text in value for text in texts))
    }


def repeats_cut(columns: Row, source: Row, output: Row, builder: Builder) -> Row:
    """New values for the `repeating` columns, where they change."""
    changed = {}
    for name, value in columns.items():
        if (twin := next((own for own in source if source[own] == value), None)) is not None:
            changed[name] = output[twin]
        else:
            changed[name] = _text_cut(value, source, output, builder)
    return {name: value for name, value in changed.items() if value != columns[name]}


def _text_cut(value: str, source: Row, output: Row, builder: Builder) -> str:
    before, after = list(strings_in(source)), list(strings_in(output))
    gone = [text for text in before if len(text) >= _SHORTEST and text in value and text not in after]
    shortened = [text for text in after if text not in before]
    for text in sorted(gone, key=len, reverse=True):
        left = next((own for own in shortened if _is_cut_from(own, text)), "")
        if not left and text == value:  # It stood for the chat's first question, which is now another.
            dialogue = builder.dialogue(output)
            return next((turn.words for turn in (dialogue.turns if dialogue else ()) if turn.speaker == "user"), "")
        value = value.replace(text, left)
    return value


def _is_cut_from(part: str, whole: str) -> bool:
    characters = iter(whole)
    shares_an_end = whole.startswith(part[:_SHORTEST]) or whole.endswith(part[-_SHORTEST:]) or part in whole
    return shares_an_end and all(character in characters for character in part)
