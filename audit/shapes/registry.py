"""A row to the strings that a model sees. Stored token ids need no such step, and have no shape class."""

from audit.core.records import Layout
from audit.shapes.base import Formatting, Shape
from audit.shapes.conversations import Chat, ChatPrompt
from audit.shapes.strings import Completion, Preference, Prompt, Seq2Seq, Templated, Text

_OF_STRINGS: dict[str, type[Shape]] = {
    "text": Text,
    "classification": Text,
    "prompt": Prompt,
    "completion": Completion,
    "kto": Completion,
    "preference": Preference,
    "seq2seq": Seq2Seq,
}

DESCRIPTIONS = {
    "text": "plain text",
    "tokens": "stored token ids",
    "chat": "chat",
    "completion": "prompt and completion",
    "prompt": "prompts alone",
    "preference": "preference pairs",
    "kto": "KTO rows",
    "seq2seq": "source and target",
    "classification": "classification",
}


def shape_for(layout: Layout, formatting: Formatting) -> Shape:
    if layout.template:
        return Templated(layout, formatting)
    if layout.conversational:
        return (Chat if layout.shape == "chat" else ChatPrompt)(layout, formatting)
    return _OF_STRINGS[layout.shape](layout, formatting)
