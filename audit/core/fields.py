"""What becomes of a field of a row: it is fed, it is metadata, or it is content that is left out."""

import re
from typing import NamedTuple, TypedDict

from audit.core.quoting import counted, listed
from audit.core.records import EVERY_ITEM, Path

FED, METADATA, LEFT_OUT = "fed", "metadata", "left-out"
FATES = (LEFT_OUT, FED, METADATA)
_MOST_EXPLAINED = 3

# Why a field has its fate. The report stores these words.
IN_THE_EXAMPLE = "it is part of the example, or acts on it"
DECLARED = "--metadata names it"
NOT_TEXT = "its name and values are not those of content"
A_COPY = "its text is already in what is fed"
FOR_GRADING = "it serves to grade answers, or tells where the row came from"
BESIDE_IDS = "the stored ids are fed in its place"
NOT_CHOSEN = "another column was chosen as the whole text"
OLD_REASONING = "the template strips the reasoning of earlier turns"
UNREAD = "nothing reads it"
UNMEASURED_IDS = "it holds token ids too, and only one such column is measured"
DROPPED_BY_TEMPLATE = "the chat template leaves it out"
DROPPED_BY_TRAINER = "the trainer's formatting leaves it out"


class FieldIntent(NamedTuple):
    """What the user's flags and config say about which fields are meant."""

    metadata: tuple[str, ...] = ()
    names_columns: bool = False
    names_shape: bool = False  # so prompts alone are known to be for generation
    shows_text: bool = True  # false under --no-excerpts
    is_estimated: bool = False  # the trainer was not asked, so what it does with the columns that it reads is unknown


class FieldFate(NamedTuple):
    """A field may have one fate in some rows or turns, and another in others."""

    field: str  # as --metadata takes it
    fate: str
    reason: str
    speaker: str = ""  # set where the whole text of this speaker's turns is left out
    holds_objects: bool = False  # set where it is left out, and could not be read as text either

    @property
    def title(self) -> str:
        return f"{self.field} of {self.speaker} turns" if self.speaker else self.field


class StoredField(TypedDict):
    field: str
    speaker: str | None
    fate: str  # fed, metadata or left-out
    reason: str
    rows: int
    remedy: str | None  # for what is left out


def losses_in_words(lost: list[StoredField]) -> str:
    titles = [FieldFate(own["field"], LEFT_OUT, "", own["speaker"] or "").title for own in lost]
    sentences = [
        f"{title} is never fed, in {counted(own['rows'], 'row')}: {own['reason']}. {own['remedy']}"
        for title, own in zip(titles[:_MOST_EXPLAINED], lost, strict=False)
    ]
    more = f" The same goes for {listed(titles[_MOST_EXPLAINED:])}." if titles[_MOST_EXPLAINED:] else ""
    return " ".join(f"The field {sentence}" for sentence in sentences) + more


def field_name(path: Path) -> str:
    """As in `messages[*].tool_calls`."""
    steps = ("[*]" if isinstance(step, int) or step == EVERY_ITEM else f".{step}" for step in path)
    return re.sub(r"(\[\*\])+$", "", "".join(steps)[1:])


def without_indexes(field: str) -> str:
    """`messages[*].id` and `messages.id` name the same field."""
    return re.sub(r"\[\*?\]", "", field)
