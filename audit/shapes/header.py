"""A file's columns, the roles that they can play, and what the user said about them.

That is all that a shape looks at to recognise itself. The roles that only one shape has stand in that shape's file.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeAlias

from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import EVERY_ITEM, Column, Path
from audit.media.registry import chat_media
from audit.shapes import cells

Found: TypeAlias = dict[str, Column]  # by the name of the role

_TEXT_NAMES = ("content", "sentence", "body", "document", "code", "tweet", "review")
_STEP = re.compile(r"\[(-?\d+|\*?)\]|\.([^.\[\]]+)")


@dataclass(frozen=True)
class Role:
    name: str  # as --column takes it
    usual_names: tuple[str, ...]
    kinds: tuple[str, ...]  # of the values that it takes; the first is the usual one
    owns_its_name: bool = False  # a column with the role's very name is meant as such, even if its values are bad


TALK = ("text", "messages", "message", "null")
TEXT = Role("text", ("text",), ("text", "null"))
TEXT_PAIR = Role("text_pair", ("text_pair",), ("text",))
LABEL = Role("label", ("label", "labels", "category"), ("integer", "number", "boolean", "text", "ids", "texts", "list"))
MESSAGES = Role("messages", ("messages", "conversations", "conversation", "chat", "dialogue"), ("messages",), True)
PROMPT = Role("prompt", ("prompt", "instruction"), TALK)
INPUT = Role("input", ("input", "context"), ("text",))
HISTORY = Role("history", ("history",), ("list", "texts", "messages", "null"))
COMPLETION = Role("completion", ("completion", "output", "response"), TALK)
SOURCE = Role(
    "source", ("source", "src", "source_text", "input_text", "inputs", "input", "article", "document"), ("text",)
)
TARGET = Role("target", ("target", "tgt", "target_text", "targets", "output", "highlights", "summary"), ("text",))
SYSTEM = Role("system", ("system",), ("text",))
TOOLS = Role("tools", ("tools",), ("text", "texts", "list", "other", "null"))
FUNCTIONS = Role("functions", ("functions",), ("list", "text", "null"))  # OpenAI's older form of tools
# They take no kind, because their usual names count only for a model that takes such media, which no shape knows.
_MEDIA = tuple(Role(medium.role, medium.usual_columns, ("none",)) for medium in chat_media())
TEMPLATE_OPTIONS = Role("chat_template_kwargs", ("chat_template_kwargs",), ("text", "other", "null"))
CHAT_EXTRAS = (SYSTEM, TOOLS, FUNCTIONS, TEMPLATE_OPTIONS, *_MEDIA)

_BOOKKEEPING = re.compile(
    r"(.*[_.])?(id|uid|uuid|idx|url|date|timestamp|lang|language|source|split|file|path|label|category)"
    r"|meta(data)?\..*|unnamed:.*"
)


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def is_bookkeeping(column: Column) -> bool:
    """A list of strings named `source` is an article's sentences, not where it came from."""
    return column.kind != "texts" and bool(_BOOKKEEPING.fullmatch(plain_name(column.name)))


class NoShape(AuditError):
    """The columns suggest no shape, or more than one."""


@dataclass(frozen=True)
class Request:
    """What the user said about the shape, and what the model is like."""

    shape: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    encoder_decoder: bool = False
    classifies: bool = False  # the model is an encoder, or has a classification head
    hears: bool = False  # the model reads a recording
    embeds: bool = False  # the model is a sentence-transformers model
    model_type: str | None = None
    head: int | None = None  # the outputs of its classification head
    is_multi_label: bool = False  # its config fixes a loss that needs a value for each of those
    has_chat_template: Callable[[], bool] = bool  # asked only where it matters, since it loads the tokenizer
    has_no_trainer: bool = False  # so a row is read as it was meant, and not as some trainer would read it

    @property
    def has_head(self) -> bool:
        return self.head is not None


@dataclass(frozen=True)
class Header:
    file: str
    columns: Sequence[Column]
    request: Request
    given: Found = field(default_factory=dict)  # by --column
    assumed: Found = field(default_factory=dict)  # for being the only column of its kind
    reserved: Sequence[Column] = ()  # the fields of a template

    @cached_property
    def free(self) -> list[Column]:
        taken = {column.name for column in (*self.given.values(), *self.assumed.values(), *self.reserved)}
        return [column for column in self.columns if column.name not in taken]

    @property
    def listing(self) -> str:
        return listed((f"{column.name} ({column.kind})" for column in self.columns), 30)

    @property
    def is_classified(self) -> bool:
        return "label" in self.given or (self.request.classifies and self.usual(LABEL) is not None)

    @property
    def feeds_a_language_model(self) -> bool:
        """Its trainer reads a `text` or `prompt` column, whatever other task's columns lie beside that."""
        has_text = self.named("text", "text") or self.named("prompt", "text", "messages")
        return not (self.request.classifies or self.given) and has_text is not None

    def named(self, name: str, *kinds: str) -> Column | None:
        return find_column([column for column in self.free if not kinds or column.kind in kinds], name)

    def nested(self, name: str) -> Column | None:
        """A column of objects, whose keys are listed as columns of their own. Its outline has those keys."""
        inner = [column for column in self.free if plain_name(column.name).startswith(f"{plain_name(name)}.")]
        if not inner:
            return None
        size = len(name.strip())
        return Column(inner[0].name[:size], "object", outline={own.name[size + 1 :]: own.outline for own in inner})

    def usual(self, role: Role) -> Column | None:
        """The free column with one of the role's usual names."""
        fitting = next(filter(None, (self.named(name, *role.kinds) for name in role.usual_names)), None)
        return fitting or (self.named(role.name) if role.owns_its_name else None)

    def told(self, *roles: Role) -> Found:
        return {role.name: self.given[role.name] for role in roles if role.name in self.given}

    def find(self, *roles: Role) -> Found:
        known = self.assumed | self.given
        return {role.name: column for role in roles if (column := known.get(role.name) or self.usual(role))}

    def lone(self, kind: str) -> Column | None:
        """The only column of its kind that may hold the example."""
        likely = [column for column in self.free if column.kind == kind and not is_bookkeeping(column)]
        if kind == "ids":
            likely = [column for column in likely if re.search("ids?$|token", plain_name(column.name))]
        # A title beside a body could be part of the example, so that is left to the user.
        elif len(likely) > 1 and not find_column(likely, "title") and not find_column(likely, "summary"):
            likely = [column for column in likely if plain_name(column.name) in _TEXT_NAMES]
        return likely[0] if len(likely) == 1 else None

    def resolve(self, spelling: str, flag: str) -> Column:
        """The column that the user names, or the text inside one, as in `answers.text[0]`."""
        located = locate(self.columns, spelling)
        if located is None:
            raise NoShape(f"{self.file} has no column {spelling}. Its columns are {self.listing}. Correct {flag}.")
        column, path = located
        if path and isinstance(cells.read(column.outline, path), list):
            path = (*path, EVERY_ITEM)
        as_json = column.as_json or column.kind == "text"
        return replace(column, kind="text", path=path, as_json=as_json) if path else column


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    exact = (column for column in columns if column.name == name)
    return next(exact, None) or next((c for c in columns if plain_name(c.name) == plain_name(name)), None)


def as_text(column: Column) -> Column:
    """A list of strings is read as one text."""
    return replace(column, kind="text", path=(EVERY_ITEM,)) if column.kind == "texts" else column


def locate(columns: Sequence[Column], spelling: str) -> tuple[Column, Path] | None:
    """The longest start of `spelling` that names a column, and the indexes and keys after it."""
    ends = [len(spelling), *(step.start() for step in reversed(list(_STEP.finditer(spelling))))]
    for end in ends:
        column, rest = find_column(columns, spelling[:end]), spelling[end:]
        if column and not _STEP.sub("", rest):
            break
    else:
        return None
    steps = [key or index or EVERY_ITEM for index, key in _STEP.findall(rest)]
    path = tuple(int(step) if step.removeprefix("-").isdecimal() else step for step in steps)
    if not path or column.kind in ("message", "other"):
        return column, path
    is_a_key = isinstance(path[0], str) and path[0] != EVERY_ITEM
    if column.kind in ("texts", "list", "messages"):
        return column, ((EVERY_ITEM, *path) if is_a_key else path)
    # A CSV file holds its lists as JSON text.
    return (column, path) if column.kind == "text" and not is_a_key else None
