"""Sets going what takes long and needs little of this program, before the rest of it is imported."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import pairwise
from typing import Any

from audit.core.settings import resolve
from audit.environment.interpreters import likely_interpreter
from audit.environment.spare import spare_child
from audit.launch.command import COMMAND_MARK, SCRIPT_ENDINGS, YAML_ENDINGS, command_words
from audit.model.files import locate
from audit.plan.chosen_model import ChosenModel, compiling_model
from audit.tokenizing.compiled import Compiling
from audit.tokenizing.tokenizer import load_tokenizer


def guess_tokenizer(arguments: Sequence[str]) -> Compiling | None:
    """Sets a model folder's tokenizer compiling before typer, which takes a fifth of a second, has read the arguments.

    A wrong guess costs only time: it is used only if it is the tokenizer that the run then loads.
    """
    after = dict(pairwise(arguments))
    is_plain = {COMMAND_MARK, "--tokenizer", "--help", "-h"}.isdisjoint(arguments)
    if is_plain and os.path.isdir(model := after.get("--model", "")):
        with suppress(Exception):
            if not likely_interpreter(resolve({"python": after.get("--python")})[0].python):
                return Compiling(load_tokenizer(locate(model, tokenizer=True), "none", remote_code=False))
    return None


@contextmanager
def head_start(
    dataset: Sequence[str], options: Mapping[str, Any], guessed: Compiling | None
) -> Iterator[ChosenModel | None]:
    """The trainer's interpreter, for a launch or a config; or else the named model's tokenizer."""
    is_a_file_of_a_run = len(dataset) == 1 and dataset[0].lower().endswith((*YAML_ENDINGS, *SCRIPT_ENDINGS))
    if is_a_file_of_a_run or command_words(dataset):
        with spare_child(resolve(options)[0].python):
            yield None
    else:
        yield compiling_model(dataset, options, guessed, lambda: import_module("audit.api")) if dataset else None
