"""Where a traceback ends: in which table or loss, in which model, and whether it was generating."""

from __future__ import annotations

import re
from dataclasses import dataclass

from audit.diagnose.search import NEARBY_CODE, Hit

_PLACES = {
    "position": re.compile(
        r"\b(wpe|position_embeddings?|embed_positions|positions_embed)[(\[]"
        r"|buffered_token_type_ids|\+=? position_(embeddings|bias)\b"
    ),
    "segment": re.compile(r"\btoken_type_embeddings\("),
    "token": re.compile(r"\b(wte|word_embeddings|embed_tokens|embed_in|tok_embeddings|shared)\("),
    "loss": re.compile(r"\b(loss_fct|loss_function|cross_entropy|nll_loss)\("),
}
_PREPARING = re.compile(
    r"\bin (_map_single|apply_function\w*|_generate_tables|_prepare_dataset|apply_chat_template|torch_call)\b"
    r"|_utils[/\\]fetch\.py|data_collator\.py|prompt_strategies[/\\]|[/\\]template[/\\]base\.py"
)
_RANK = re.compile(r"\[rank\d+\]:")
_BOUNDARY = re.compile(r"Traceback \(most recent call last\)|^(\[rank\d+\]: )?[\w.]+(Error|Exception): ")


@dataclass(frozen=True)
class Trace:
    """Empty where an error has no traceback."""

    place: str | None = None  # position, segment, token or loss
    frames: str = ""  # the lines that ran, the innermost first
    error: str = ""

    @property
    def is_preparing_rows(self) -> bool:
        return bool(_PREPARING.search(self.frames))


def trace_before(hit: Hit) -> Trace:
    """The traceback that ends at this line."""
    lines = _frames(hit.context_lines())
    places = [name for line in lines for name, pattern in _PLACES.items() if pattern.search(line)]
    text = "\n".join(lines)
    if not places and ".py" not in text:
        return Trace()
    return Trace(places[0] if places else None, text, hit.evidence)


def _frames(context: list[str]) -> list[str]:
    """The lines that ran, the innermost first. Ranks write over each other, so only this rank's lines count."""
    *earlier, error = context
    rank = _RANK.match(error)
    frames = []
    for line in reversed(earlier):
        if rank and not line.startswith(rank[0]):
            continue
        if _BOUNDARY.search(line):
            break
        if not re.match(NEARBY_CODE, line):
            frames.append(line)
    return frames
