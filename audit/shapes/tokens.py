"""Token ids that were stored beforehand, with their labels and masks."""

from dataclasses import replace

from audit.core.records import ANSWER_POSITIONS, Column, Layout
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Formatting
from audit.shapes.header import LABEL, TEXT, Found, Header, Role
from audit.shapes.text import text_columns

INPUT_IDS = Role("input_ids", ("input_ids", "tokens", "token_ids"), ("ids",), owns_its_name=True)
# Each has one value for every id.
_COMPANIONS = (
    Role("labels", ("labels",), ("ids",)),
    Role("attention_mask", ("attention_mask",), ("ids",)),
    Role("token_type_ids", ("token_type_ids",), ("ids",)),
    Role("position_ids", ("position_ids",), ("ids",)),
    Role("completion_mask", ("completion_mask", "loss_mask"), ("ids",)),
    Role("assistant_masks", ("assistant_masks",), ("ids",)),
)
_ANSWER_POSITIONS = tuple(Role(name, (name,), ("integer",)) for name in ANSWER_POSITIONS)
_OTHERS = (
    Role("length", ("length",), ("integer",)),
    Role("seq_lengths", ("seq_lengths",), ("ids",)),
    Role("decoder_input_ids", ("decoder_input_ids",), ("ids",)),
)


class Tokens(Shape):
    name = "tokens"
    description = "stored token ids"
    needs = (INPUT_IDS,)
    may_have = (*_COMPANIONS, *_ANSWER_POSITIONS, LABEL, TEXT, *_OTHERS)
    tokenizes = False

    def find(self, header: Header) -> Found:
        found = super().find(header)
        if "text" not in found and (text := text_columns(header).get("text")):
            found["text"] = text
        if "label" in found and found["label"].kind in ("ids", "texts", "list"):
            del found["label"]
        return found

    def is_suggested(self, header: Header, found: Found) -> bool:
        """A user who names a text column alone wants that text measured."""
        return "input_ids" in found and ("text" not in header.given or "input_ids" in header.given)

    def layout(self, header: Header, found: Found) -> Layout:
        if header.request.encoder_decoder:  # Its labels are a sequence of their own.
            found = {"target_ids" if role == "labels" else role: column for role, column in found.items()}
        others = [column for column in header.columns if column not in found.values()]
        parallel = [found[role.name] for role in _COMPANIONS if role.name in found]
        parallel += [column for column in others if _is_as_long(column, found["input_ids"])]
        layout = layout_of(self.name, found)
        json_columns = dict.fromkeys([*layout.json_columns, *(column.name for column in parallel if column.as_json)])
        return replace(layout, parallel=tuple(column.name for column in parallel), json_columns=tuple(json_columns))

    def can_chunk(self, layout: Layout) -> bool:
        """Not where the row has one answer, which only one chunk could hold."""
        return layout.columns.keys().isdisjoint(("target_ids", *ANSWER_POSITIONS))

    def builder(self, layout: Layout, formatting: Formatting) -> None:
        return None


def _is_as_long(column: Column, ids: Column) -> bool:
    pairs = [(a, b) for a, b in zip(column.lengths, ids.lengths, strict=False) if a > 0 and b > 0]
    return bool(pairs) and sum(a == b for a, b in pairs) >= 0.9 * len(pairs)
