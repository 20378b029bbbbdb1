"""Reads and changes verl's nested settings, by the dotted names that Hydra's overrides have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import Json
from audit.trainers.config import TrainerConfig, Value, Written
from audit.trainers.inside.verl_config import LIMIT, MODEL

# Of the section `data`, those that the tested version has in its configs or reads in its datasets.
_KNOWN = re.compile(
    r"(train|val)_(files|max_samples)|(train|val|gen)_batch_size|max_(prompt_|response_)?length|shuffle|seed"
    r"|(prompt|reward_fn|image|video|audio|messages|tools|enable_thinking)_key|enable_thinking_default|tokenizer"
    r"|return_(raw_input_ids|raw_chat|full_prompt|multi_modal_inputs)|filter_(overlong_)?prompts|\w*workers|truncation"
    r"|(tool_config|function_tool)_path|(apply_chat_template|mm_processor|need_tools)_kwargs|image_patch_size|use_shm"
    r"|validation_shuffle|trust_remote_code|custom_cls|cache_dir|micro_batch_size_per_gpu|max_token_len_per_gpu"
    r"|use_dynamic_bsz|pad_mode|balance_dp_token|ignore_input_ids_mismatch"
)
_FLAGS_WITH_A_VALUE = re.compile(r"--config-(path|name|dir)|-c[pnd]")


@dataclass(frozen=True)
class Hydra:
    config: TrainerConfig

    @property
    def generates(self) -> bool:
        return "actor_rollout_ref" in self.config.values

    @property
    def model_section(self) -> str:
        return "actor_rollout_ref.model" if self.generates else "model"

    @property
    def model_key(self) -> str:
        return f"{self.model_section}.path"

    @property
    def limit_key(self) -> str:
        return "data.max_prompt_length" if self.generates else "data.max_length"

    @property
    def has_own_class(self) -> bool:
        return bool(self.get("data.custom_cls.path", str))

    @property
    def draws_anew(self) -> bool:
        """Whether a cap on the rows leaves each run with others."""
        return bool(_at(self.config.values, "data.shuffle")) and _at(self.config.values, "data.seed") is None

    def get(self, key: str, kind: type[Value]) -> Value | None:
        return self.config.get(key, kind, {key: _at(self.config.values, key)})

    def count(self, key: str) -> int | None:
        """None also for a reference to another setting."""
        value = _at(self.config.values, key)
        return value if type(value) is int and value > 0 else None

    def length(self, key: str) -> int:
        if not (tokens := self.count(key)):
            raise AuditError(f"{key} takes a number of tokens, not {_at(self.config.values, key)}. Correct it.")
        return tokens

    def cap(self, prefix: str) -> int:
        return max(self.get(f"data.{prefix}_max_samples", int) or 0, 0)

    def paths(self, key: str) -> list[str]:
        stated = _at(self.config.values, key) or []
        paths = stated if isinstance(stated, list) else [stated]
        if not all(isinstance(path, str) and path for path in paths):
            raise AuditError(f"{key} takes a path or a list of paths. Correct it.")
        return paths


def doubts_about(hydra: Hydra, trusts_code: bool) -> dict[str, str]:
    doubts = {}
    unknown = [f"data.{key}" for key in hydra.get("data", dict) or () if not _KNOWN.fullmatch(str(key))]
    if unknown and not hydra.has_own_class:
        doubts["some settings"] = f"Not understood: {listed(unknown, 12)}. verl's own datasets read no such setting."
    if _at(hydra.config.values, key := f"{hydra.model_section}.external_lib") and not trusts_code:
        doubts["the launch's own code"] = f"{key} may change the tokenizer, and was not run. Pass --trust-remote-code."
    if hydra.get("custom_reward_function.path", str) and "async_training" not in hydra.config.values:
        doubts["the reward function"] = (
            "This trainer passes over custom_reward_function in silence. Set reward.custom_reward_function instead."
        )
    if hydra.config.command and hydra.config.command.variables.get("VERL_USE_EXTERNAL_MODULES"):
        doubts["external modules"] = "VERL_USE_EXTERNAL_MODULES may change how rows are built, and was not loaded."
    return doubts


def changes_for(hydra: Hydra, written: Written) -> Json:
    """The settings of a run on a fix's output."""
    config = hydra.config
    if "${" in written.output:
        raise AuditError("Hydra would take the ${ in the output's path for a reference. Choose another --output.")
    changes = {hydra.model_key: config.values[MODEL], hydra.limit_key: config.values[LIMIT]}
    for prefix, is_eval in (("train", False), ("val", True)):
        datasets = [dataset for dataset in written.datasets if dataset.is_eval == is_eval]
        if unread := [dataset.name for dataset in datasets if not dataset.files]:
            raise AuditError(
                f"{listed(unread)} was not read, so the run would lack it. Download it, and name the copy."
            )
        paths = [config.spelled(storage.join(written.output, name)) for own in datasets for name in own.files]
        changes[f"data.{prefix}_files"] = paths[0] if len(paths) == 1 else paths or None
        if any(dataset.source.choosing for dataset in datasets):
            changes[f"data.{prefix}_max_samples"] = -1
    return changes


def with_changes(values: Json, changes: Json) -> Json:
    """As verl's own config, so without the copies at its top."""
    changed = {key: value for key, value in values.items() if key not in (MODEL, LIMIT, "trust_remote_code")}
    for key, value in changes.items():
        *sections, last = key.split(".")
        holder = changed
        for section in sections:
            holder[section] = dict(holder[section])
            holder = holder[section]
        holder[last] = value
    return changed


def with_overrides(arguments: Sequence[str], before: Hydra, after: Json) -> list[str]:
    """The user's words, with an override for each setting that a fix has changed."""
    of_data = [f"data.{prefix}_{name}" for prefix in ("train", "val") for name in ("files", "max_samples")]
    keys = [
        key
        for key in (*of_data, before.model_key, before.limit_key)
        if _at(after, key) != _at(before.config.values, key)
    ]
    new = {key: f"{key}={_spelled(_at(after, key))}" for key in keys}
    words, end, missing = list(arguments), len(arguments), dict(new)
    for place, word in enumerate(arguments):
        if word.startswith("-") or (place and _FLAGS_WITH_A_VALUE.fullmatch(arguments[place - 1])):
            continue
        end = place + 1  # Hydra takes overrides only in one unbroken run.
        if (key := word.partition("=")[0].lstrip("+")) in new:
            words[place] = word[: word.index(key)] + new[key]
            missing.pop(key, None)
    return [*words[:end], *missing.values(), *words[end:]]


def _at(values: Any, key: str) -> Any:
    for step in key.split("."):
        values = values.get(step) if isinstance(values, dict) else None
    return values


def _spelled(value: Any) -> str:
    """In the grammar of overrides, where a backslash is special only before a quote."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"[\w.-]*/[\w./-]*", value, re.ASCII):
        return value
    return "'" + re.sub(r"(\\*)(')", r"\1\1\\\2", value) + "'"
