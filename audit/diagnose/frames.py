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
_LANGUAGE_LOSS = re.compile(r"For(Causal|Masked)LMLoss|shift_labels|\b(masked_)?lm_(loss|logits)\b")
_GENERATING = re.compile(r"\.generate\(|\bin generate\b|generation[/\\_]utils\.py")
_PREPARING = re.compile(
    r"\bin (_map_single|apply_function\w*|_generate_tables|_prepare_dataset|apply_chat_template|torch_call)\b"
    r"|_utils[/\\]fetch\.py|data_collator\.py|prompt_strategies[/\\]|[/\\]template[/\\]base\.py"
)
_MODEL_FILE = re.compile(r"\bmodeling_(\w+)\.py")
_RANK = re.compile(r"\[rank\d+\]:")
_BOUNDARY = re.compile(r"Traceback \(most recent call last\)|^(\[rank\d+\]: )?[\w.]+(Error|Exception): ")


@dataclass(frozen=True)
class Trace:
    place: str | None  # position, segment, token or loss
    model_files: tuple[str, ...]  # as in modeling_NAME.py, the innermost first
    is_language_loss: bool
    is_generating: bool
    is_preparing_rows: bool
    missing_key: str | None

    @property
    def lookup(self) -> str | None:
        return None if self.place == "loss" else self.place


def trace_before(hit: Hit) -> Trace | None:
    """The traceback that ends at this line, if there is one."""
    lines = _frames(hit.context_lines())
    places = [name for line in lines for name, pattern in _PLACES.items() if pattern.search(line)]
    text = "\n".join(lines)
    if not places and ".py" not in text:
        return None
    return Trace(
        places[0] if places else None,
        tuple(_MODEL_FILE.findall(text)),
        bool(_LANGUAGE_LOSS.search(text)),
        bool(_GENERATING.search(text)),
        bool(_PREPARING.search(text)),
        hit.evidence.partition("KeyError: ")[2] or None,
    )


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
