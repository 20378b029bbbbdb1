"""Every shape. To add one, write its file and name it here."""

from audit.core.errors import AuditError
from audit.core.records import Layout
from audit.shapes.base import Shape
from audit.shapes.chat import Chat, JudgedChat, RewardedChat
from audit.shapes.choices import Choices
from audit.shapes.embedding import Embedding
from audit.shapes.prompt import Completion, Kto, Preference, Prompt
from audit.shapes.question import Question
from audit.shapes.seq2seq import Seq2Seq
from audit.shapes.spans import Spans
from audit.shapes.speech import Speech
from audit.shapes.tagging import Tagging
from audit.shapes.text import Classification, UnlabelledText
from audit.shapes.tokens import Tokens

# Where the columns suggest several, the first wins.
SHAPES: list[Shape] = [
    Tokens(),
    Speech(),
    Preference(),
    Seq2Seq(),
    Kto(),
    Completion(),
    JudgedChat(),
    RewardedChat(),
    Chat(),
    Tagging(),
    Question(),
    Choices(),
    Embedding(),
    Spans(),
    Classification(),
    UnlabelledText(),
    Prompt(),
]


def shape_named(name: str) -> Shape:
    for shape in SHAPES:
        if shape.name == name:
            return shape
    raise AuditError(f"--shape takes one of {', '.join(shape.name for shape in SHAPES)}; not {name!r}.")


def shape_of(layout: Layout) -> Shape:
    return shape_named(layout.shape)
