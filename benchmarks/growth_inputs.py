"""The kinds of input of benchmarks/growth.py. Each is made from its size alone."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.saved_keys import write_keys

_SENTENCE = "the tide turned and a small boat left harbour while keeper wrote of fog over northern reef."
_TOOL_TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}
<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
_SCAN = "scan data"
_CHUNK = "fix data --output fixed --strategy chunk --max-length 256"


class Kind(NamedTuple):
    title: str
    size: int
    unit: str
    arguments: str  # of `audit`; none for saved keys
    write: Callable[[Path, int], None]


KINDS: dict[str, Kind] = {}


def kind(title: str, size: int, unit: str, arguments: str) -> Callable[[Callable[[Path, int], None]], None]:
    def register(write: Callable[[Path, int], None]) -> None:
        KINDS[write.__name__.replace("_", "-")] = Kind(title, size, unit, arguments, write)

    return register


def _prose(words: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(_SENTENCE.split(), k=words))


def _write(folder: Path, rows: Iterable[dict[str, Any]], name: str = "train.jsonl") -> None:
    (folder / "data").mkdir(exist_ok=True)
    (folder / "data" / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@kind("two chats with tool calls", 50, "calls each", f"{_SCAN} --chat-template tools.jinja")
def tool_calls(folder: Path, size: int) -> None:
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Look these up."}]
    for number in range(size):
        call = {"type": "function", "function": {"name": "look", "arguments": {"key": number}}}
        messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "found"}]
    _write(
        folder, [{"messages": [*messages, {"role": "assistant", "content": end}]} for end in ("Done.", "That is all.")]
    )
    (folder / "tools.jinja").write_text(_TOOL_TEMPLATE)


@kind("20 rows of Parquet", 400, "unused columns", _SCAN)
def wide_parquet(folder: Path, size: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    (folder / "data").mkdir()
    columns = {f"c{number}": list(range(20)) for number in range(size)}
    pq.write_table(pa.table({"text": [_prose(30, row) for row in range(20)], **columns}), folder / "data/train.parquet")


@kind("a file for each row", 500, "rows", _SCAN)
def tiny_files(folder: Path, size: int) -> None:
    for number in range(size):
        _write(folder, [{"text": _prose(10 + number % 90, number)}], f"train-{number:06}.jsonl")


@kind("the same rows in one file", 500, "rows", _SCAN)
def one_file(folder: Path, size: int) -> None:
    _write(folder, ({"text": _prose(10 + number % 90, number)} for number in range(size)))


@kind("chunking a text beside a column of its size", 12_000, "words", _CHUNK)
def large_neighbour(folder: Path, size: int) -> None:
    _write(folder, [{"text": _prose(size), "metadata": _prose(size, 1)}])


@kind("chunking a run of flags", 10_000, "flags", _CHUNK)
def flags(folder: Path, size: int) -> None:
    _write(folder, [{"text": "🇫🇷" * size}])


@kind("one row of DNA", 3_000_000, "letters", _SCAN)
def dna(folder: Path, size: int) -> None:
    _write(folder, [{"text": random.Random(0).randbytes(size).translate(b"ACGT" * 64).decode()}])


@kind("chunking a text that is a list", 1000, "paragraphs", f"{_CHUNK} --column text=paragraphs[*]")
def paragraphs(folder: Path, size: int) -> None:
    _write(folder, [{"paragraphs": [_prose(20, number) for number in range(size)]}])


@kind("chunking a chat", 200, "exchanges", _CHUNK)
def long_chat(folder: Path, size: int) -> None:
    turns = [{"role": ("user", "assistant")[at % 2], "content": _prose(15, at)} for at in range(2 * size)]
    _write(folder, [{"messages": turns}])


@kind("chunking a chat that is one string", 200, "exchanges", _CHUNK)
def written_chat(folder: Path, size: int) -> None:
    _write(folder, [{"text": "".join(f"\n\nHuman: {_prose(15, at)}\n\nAssistant: {_prose(15)}" for at in range(size))}])


@kind("a written chat that ends in blank lines", 20_000, "lines", f"{_CHUNK} --cut-answers")
def blank_lines(folder: Path, size: int) -> None:
    _write(folder, [{"text": f"Human: {_prose(15)}\n\nAssistant: {_prose(300)}" + "\n" * size}])


@kind("chunking a text beside a table of its terms", 500, "terms", _CHUNK.replace("256", "4096"))
def many_keys(folder: Path, size: int) -> None:
    terms = {f"term{number}": {"votes": 3, "forms": ["a", "b", "c", "d"]} for number in range(size)}
    _write(folder, [{"text": _prose(10 * size), "metadata": terms}])


@kind("finding a few duplicates", 1_000_000, "examples", "")
def few_copies(folder: Path, size: int) -> None:
    write_keys(folder, size, 0.001)


@kind("finding duplicates where 99% are one example", 1_000_000, "examples", "")
def many_copies(folder: Path, size: int) -> None:
    write_keys(folder, size, 0.99)


if __name__ == "__main__":
    KINDS[sys.argv[1]].write(Path(sys.argv[3]), int(sys.argv[2]))
