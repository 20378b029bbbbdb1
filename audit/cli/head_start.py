"""Sets going what takes long and needs little of this program, before the rest of it is imported."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from audit.core.settings import resolve
from audit.environment.spare import spare_child
from audit.launch.command import SCRIPT_ENDINGS, YAML_ENDINGS, command_words
from audit.plan.chosen_model import ChosenModel, compiling_model


@contextmanager
def head_start(dataset: Sequence[str], options: Mapping[str, Any]) -> Iterator[ChosenModel | None]:
    """The trainer's interpreter, for a launch or a config; or else the named model's tokenizer."""
    is_a_file_of_a_run = len(dataset) == 1 and dataset[0].lower().endswith((*YAML_ENDINGS, *SCRIPT_ENDINGS))
    if is_a_file_of_a_run or command_words(dataset):
        with spare_child(resolve(options)[0].python):
            yield None
    else:
        yield compiling_model(dataset, options, lambda: import_module("audit.api")) if dataset else None
