# mypy: disable-error-code="import-not-found"
"""Rows to ids, by mlx-lm's own functions. rows.py and words.py describe the interfaces."""

from __future__ import annotations

import inspect
import os
import sys
from types import SimpleNamespace
from typing import Any
from unittest import mock

from mlx_lm import lora, tokenizer_utils
from mlx_lm.tuner import datasets
from mlx_lm.utils import load_tokenizer

from audit.trainers.inside.mlx_rehearsal import MlxRehearsal
from audit.trainers.inside.stage import Stage

_IGNORED = -100


def parse_command(program: str, arguments: list[str]) -> dict[str, Any]:
    """Its `main` merges flags, config and defaults, and is stopped where the run would begin."""
    words = arguments[1:] if program == "mlx_lm" else arguments
    argv = mock.patch.object(sys, "argv", [program, *words])
    with mock.patch.object(lora, "run") as run, argv, mock.patch.dict(os.environ):
        lora.main()
    usual = {key: value for key, value in lora.CONFIG_DEFAULTS.items() if key not in ("model", "data")}
    return {key: value for key, value in vars(run.call_args.args[0]).items() if key not in usual or value != usual[key]}


def _arguments(values: dict[str, Any]) -> SimpleNamespace:
    defaults = {key: value for key, value in lora.CONFIG_DEFAULTS.items() if values.get(key) is None}
    return SimpleNamespace(**values | defaults)


class MlxPreparation:
    resized_to = None

    def __init__(self, setup: dict[str, Any]) -> None:
        arguments = _arguments(setup["values"])
        self._wrapped = load_tokenizer(arguments.model, {"trust_remote_code": bool(arguments.trust_remote_code)})
        self.tokenizer = self._wrapped._tokenizer
        self._settings = {
            name: SimpleNamespace(**entry, mask_prompt=arguments.mask_prompt)
            for name, entry in setup["datasets"].items()
        }
        templates = os.path.join(os.path.dirname(inspect.getfile(lora)), "chat_templates")
        self.sources = [inspect.getfile(datasets), inspect.getfile(tokenizer_utils), templates]

    def encode(self, dataset: str, row: dict[str, Any]) -> dict[str, Any]:
        """The row has the columns of its file's shape, with None for each that it lacks."""
        shaped = datasets.create_dataset([row], self._wrapped, self._settings[dataset])
        ids, unlearnt = shaped.process({key: value for key, value in row.items() if value is not None})
        return {"sequences": [(ids, [_IGNORED] * min(unlearnt, len(ids)) + ids[unlearnt:])]}

    def rehearse(self, setup: dict[str, Any], stage: Stage) -> None:
        MlxRehearsal(setup, stage).run(_arguments(setup["values"]), self._wrapped)
