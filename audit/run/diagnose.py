"""`audit diagnose`: from a crash log to the scan that would settle it. It claims only what the log shows."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

from audit.core.quoting import printable, shortened
from audit.report.terminal import Style
from audit.run.summary.verdict import UNSEEN

_SCAN = "audit scan DATASET --model MODEL"
_TRACE_LINES = 80
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LOOKUPS = {
    "position": (r"\b(wpe|position_embeddings?|embed_positions|positions_embed)\(", "a row is too long"),
    "segment": (r"\btoken_type_embeddings\(", "a token_type_ids value is too large"),
    "token": (r"\b(wte|word_embeddings|embed_tokens|embed_in|tok_embeddings|shared)\(", "a token id is out of range"),
}


@dataclass(frozen=True)
class _Sign:
    name: str
    pattern: str
    from_data: str
    meaning: str
    flags: str = ""
    is_lookup: bool = False


_EITHER = "A lookup went past the end of a table: a row longer than the position table, or an id past the embedding."
_SIGNS = (
    _Sign(
        "length warning",
        r"longer than the specified maximum sequence length for this model \((\d+) > (\d+)\)",
        "yes",
        "A text had {0} tokens, and the tokenizer's model_max_length is {1}. That is only a warning, and explains no "
        "crash by itself. It is harmless if the trainer cuts or packs rows afterwards; if it packs, "
        "add --packed to the scan.",
    ),
    _Sign(
        "index assert",
        r"srcIndex < srcSelectDimSize|ind < ind_dim_size|idx_dim < index_size",
        "possibly",
        _EITHER,
        is_lookup=True,
    ),
    _Sign("index out of range", r"index out of range in self", "possibly", _EITHER, is_lookup=True),
    _Sign(
        "position size mismatch",
        r"(?:size of tensor a|expanded size of the tensor) \((\d+)\) "
        r"must match the (?:size of tensor b|existing size) \((\d+)\)",
        "possibly",
        "Two tensors of sizes {0} and {1} met. If one of these is the model's limit, a row is too long.",
    ),
    _Sign(
        "class-label assert",
        r"t >= 0 && t < n_classes|cur_target < n_classes|Target -?\d+ is out of bounds",
        "possibly",
        "A label was negative, or not below the number of classes (for a language model, the vocabulary's size). "
        "Either the label or the head's size is wrong.",
        " --num-labels CLASSES",
    ),
    _Sign(
        "invalid probabilities",
        r"probability tensor contains either",
        "not directly",
        "Sampling met logits that were NaN or infinite. That is no lookup past a table: suspect fp16 overflow, "
        "diverged weights or the sampling settings. On a GPU it is also reported as a device-side assert.",
    ),
    _Sign(
        "device-side assert",
        r"device-side assert triggered",
        "possibly",
        "A kernel failed a check, and this line does not say which. Data is one cause among several. The "
        "`Assertion` line names the check; a run on the CPU, or with CUDA_LAUNCH_BLOCKING=1, gives the true trace.",
        is_lookup=True,
    ),
    _Sign(
        "NCCL error",
        r"NCCL (?:[Ee]rror|WARN|communicator was aborted|watchdog)|[Nn]ccl\w*Error"
        r"|NCCL_ERROR_|Watchdog caught collective operation timeout",
        "not directly",
        "Communication between GPUs failed. Data causes that only by crashing one rank first, so look for an "
        "earlier error in every rank's log. Otherwise suspect the network, the driver or a hung rank.",
    ),
)


@dataclass(frozen=True)
class Diagnosis:
    sign: str
    line: int
    evidence: str
    from_data: str
    meaning: str
    lookup: str | None  # position, token or segment, where the trace shows it
    command: str


def log_lines(stream: io.BufferedReader) -> Iterable[str]:
    """PowerShell redirects output as UTF-16."""
    is_utf16 = stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", "replace", newline="\n")


def diagnose(lines: Iterable[str]) -> list[Diagnosis]:
    """The first appearance of each known sign, in the log's order."""
    anything = re.compile("|".join(sign.pattern for sign in _SIGNS)).search
    lookups = {name: re.compile(pattern).search for name, (pattern, _) in _LOOKUPS.items()}
    found: dict[str, Diagnosis] = {}
    lookup, lookup_line = None, 0
    for number, raw in enumerate(lines, 1):
        line = _COLOUR.sub("", raw).strip()
        if "Traceback (most recent call last)" in line:
            lookup = None
        elif "(" in line and (name := next((name for name, search in lookups.items() if search(line)), None)):
            lookup, lookup_line = name, number
        if not anything(line):
            continue
        for sign in _SIGNS:
            if sign.name not in found and (match := re.search(sign.pattern, line)):
                seen = lookup if sign.is_lookup and number - lookup_line < _TRACE_LINES else None
                evidence = printable(shortened(line[max(0, match.start() - 80) :], 240))
                meaning = sign.meaning.format(*match.groups()) + _about_trace(sign, seen)
                found[sign.name] = Diagnosis(
                    sign.name, number, evidence, sign.from_data, meaning, seen, _SCAN + sign.flags
                )
    return list(found.values())


def _about_trace(sign: _Sign, lookup: str | None) -> str:
    if lookup is None:
        return " No trace before it shows which table." if sign.meaning == _EITHER else ""
    cause = _LOOKUPS[lookup][1]
    if sign.name == "index out of range":
        return f" The trace shows that the {lookup} lookup failed, as it does when {cause}."
    return (
        f" The trace ends in the {lookup} lookup, which fails when {cause}. CUDA reports errors late, so that "
        "is certain only if CUDA_LAUNCH_BLOCKING=1 was set."
    )


def as_text(found: list[Diagnosis], style: Style) -> str:
    if not found:
        return (
            "Nothing in this log is a known sign of a fault in the data. That does not clear the data.\n"
            f"{style('Next', 'dim')}       {style(_SCAN, 'bold')}"
        )
    lines = []
    for diagnosis in found:
        lines.append(style(f"{diagnosis.sign}, line {diagnosis.line}", "bold"))
        for label, text in (
            ("Log", diagnosis.evidence),
            ("From data", diagnosis.from_data),
            ("Meaning", diagnosis.meaning),
        ):
            lines += style.labelled(label, text, indent=11)
        lines.append("")
    lines += style.labelled(
        "Caveat", f"A clean scan rules out these causes in the data, and no others. {UNSEEN}", indent=11
    )
    command = max((diagnosis.command for diagnosis in found), key=len)
    return "\n".join([*lines, f"{style('Next', 'dim')}       {style(command, 'bold')}"])
