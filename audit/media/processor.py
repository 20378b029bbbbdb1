"""The model's processor, which runs in a child process of the training environment. Its answers are kept on disk."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from audit.core import storage
from audit.core.media import ProcessorSpec, Size
from audit.core.records import Json
from audit.environment.child import Child, ChildFault
from audit.media.faults import Broken, NotSetUp

CHILD_SOURCE = Path(__file__).with_name("processor_child.py")
_SIZES_A_REQUEST = 256


class Processor:
    """Starts only when it meets a size that no run has asked about."""

    def __init__(self, spec: ProcessorSpec) -> None:
        self._spec = spec
        self._saved = storage.cache_folder() / "processors" / spec.digest
        self._loaded: set[Path] = set()
        self._answers: dict[Size, Json] = {}
        self._child: Child | None = None
        self._failure: str | None = None
        self._about: Json = {}

    @property
    def placeholder(self) -> str:
        return str(self._about["placeholder"])

    @property
    def expands_each_alone(self) -> bool:
        return bool(self._about["expands_each_alone"])

    def learn(self, sizes: Iterable[Size]) -> None:
        wanted = set(sizes)
        if wanted - self._answers.keys():
            self._load_saved()
        new = sorted(wanted - self._answers.keys())
        for start in range(0, len(new), _SIZES_A_REQUEST):
            if self._failure is None:
                self._ask(new[start : start + _SIZES_A_REQUEST])

    def expansion(self, size: Size) -> str:
        """The text that replaces the placeholder, for a size that was learnt. Raises MediaFault."""
        if size not in self._answers:
            raise NotSetUp(f"the processor failed in {self._spec.python} ({self._failure})")
        if refusal := self._answers[size].get("refusal"):
            raise Broken(f"the processor refuses an image of {size.width:,} x {size.height:,} ({refusal[:200]})")
        return str(self._answers[size]["text"])

    def _ask(self, sizes: list[Size]) -> None:
        spec, about = self._spec, self._about
        try:
            if self._child is None:
                self._child = Child(spec.python, {"OMP_NUM_THREADS": "1"})
                about = self._child.load("audit.media.processor_child:load", spec.folder, spec.trust_remote_code)
            answers = self._child.call("answer", list(map(tuple, sizes)))
        except (ChildFault, OSError) as error:
            self._failure = str(error)[:300]
            return
        # Thousands of sizes share a few answers.
        groups: dict[str, list[Size]] = {}
        for size, answer in zip(sizes, answers, strict=True):
            groups.setdefault(json.dumps(answer), []).append(size)
        record = {"about": about, "groups": [(json.loads(answer), own) for answer, own in groups.items()]}
        self._take_in(record)
        with suppress(OSError):
            storage.write_bytes(str(path := self._saved / f"{os.urandom(8).hex()}.json"), json.dumps(record).encode())
            self._loaded.add(path)

    def _load_saved(self) -> None:
        for path in set(self._saved.glob("*.json")) - self._loaded:
            self._loaded.add(path)
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._take_in(json.loads(path.read_bytes()))

    def _take_in(self, record: Json) -> None:
        self._about = record["about"]
        for answer, sizes in record["groups"]:
            self._answers.update(dict.fromkeys((Size(*size) for size in sizes), answer))
