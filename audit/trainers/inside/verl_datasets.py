# mypy: disable-error-code="import-not-found,import-untyped"
"""Makes verl's dataset for a run, from its files or from one row, with the limit lifted."""

from __future__ import annotations

import copy
import os
from typing import Any
from unittest.mock import patch

import datasets
import pandas as pd
import pyarrow as pa
from omegaconf import OmegaConf
from verl.tools.function_tool import load_function_tools_from_path
from verl.tools.schemas import OpenAIFunctionToolSchema
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.utils.import_utils import load_extern_object

from audit.trainers.inside.verl_config import LIMIT

_NO_LIMIT = 1 << 40
# Shared memory would get a copy of each file, and a tool may start a service when it is made.
_FOR_A_SCAN = {"use_shm": False, "tool_config_path": None, "function_tool_path": None}
_FOR_PROMPTS = {"filter_overlong_prompts": False, "max_prompt_length": _NO_LIMIT}
_FOR_CHATS = {"pad_mode": "no_padding", "max_length": _NO_LIMIT}


class Run:
    def __init__(self, setup: dict[str, Any]) -> None:
        values = setup["values"]
        self.config, self.generates = OmegaConf.create(setup["config"]), "actor_rollout_ref" in setup["config"]
        self.data, self.trusts_code = self.config.data, setup["trusts_code"]
        self.limit: int = values[LIMIT]
        holder = self.config.actor_rollout_ref if self.generates else self.config
        self.model = OmegaConf.to_container(holder.model, resolve=True) | values
        self.usual_agent = OmegaConf.select(self.config, "actor_rollout_ref.rollout.agent.default_agent_loop")

        own_class = OmegaConf.select(self.data, "custom_cls.path")
        self.has_own_class = bool(own_class and self.trusts_code)
        self._class = RLHFDataset if self.generates else MultiTurnSFTDataset
        if self.has_own_class:
            self._class = load_extern_object(own_class, self.data.custom_cls.name)
        named = own_class, self.data.get("tool_config_path"), self.data.get("function_tool_path")
        self.own_files = [os.path.abspath(path) for path in named if path and os.path.isfile(path)]
        lifted = _FOR_A_SCAN | (_FOR_PROMPTS if self.generates else _FOR_CHATS)
        self._lifted = OmegaConf.create(OmegaConf.to_container(self.data, resolve=True) | lifted)

    def dataset(self, files: Any, model: Any, most: int = -1) -> Any:
        """As `create_rl_dataset` and `create_sft_dataset` make it. The second comes only with the training engines."""
        named = {"data_files" if self.generates else "parquet_files": copy.deepcopy(files)}
        return self._class(
            **named, tokenizer=model.tokenizer, processor=model.processor, config=self._lifted, max_samples=most
        )

    def dataset_of_row(self, row: dict[str, Any], model: Any) -> Any:
        table = pa.Table.from_pylist([row])
        with (
            patch.object(datasets, "load_dataset", lambda *_, **__: {"train": datasets.Dataset(table)}),
            patch.object(pd, "read_parquet", lambda *_, **__: table.to_pandas(types_mapper=pd.ArrowDtype)),
        ):
            return self.dataset("row.parquet", model)

    def tool_schemas(self) -> tuple[list[dict[str, Any]], list[str]]:
        """Those that a prompt is shown; and why others are not known."""
        schemas, unknown = [], []
        if path := self.data.get("tool_config_path"):
            for tool in OmegaConf.to_container(OmegaConf.load(path), resolve=True)["tools"]:
                if tool.get("tool_schema"):
                    schemas.append(OpenAIFunctionToolSchema.model_validate(tool["tool_schema"]))
                else:
                    unknown.append(f"{tool.get('class_name')} is never started by a scan: give it a tool_schema.")
        if (path := self.data.get("function_tool_path")) and self.trusts_code:
            schemas += [tool.tool_schema for tool in load_function_tools_from_path(path)]
        elif path:
            unknown.append("function_tool_path is your own code: pass --trust-remote-code.")
        return [schema.model_dump(exclude_unset=True, exclude_none=True) for schema in schemas], unknown
