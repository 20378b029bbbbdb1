# mypy: disable-error-code="import-not-found"
"""axolotl's own checks of a config, and the settings that are neither applied nor known to leave the data alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import axolotl
from axolotl.integrations.base import BasePlugin, PluginManager
from axolotl.integrations.config import merge_input_args
from axolotl.utils.config import normalize_cfg_datasets, normalize_config, prepare_plugins, validate_config
from axolotl.utils.dict import DictDefault

PACKAGE = Path(axolotl.__file__).parent
LISTS = ("datasets", "test_datasets", "pretraining_dataset")
GENERATING_METHODS = ("grpo", "gdpo")
FORMATTING_SOURCES = ("prompt_strategies", "prompters.py", "prompt_tokenizers.py", "utils/chat_templates")
_PREPARING_SOURCES = (*FORMATTING_SOURCES, "utils/data", "loaders/tokenizer.py")
# Their checks need the files, packages or devices of the machine that trains.
_OF_THE_LAUNCH = ("deepspeed", "deepcompile", "context_parallel_size", "sequence_parallel_degree", "use_ray")
_OWN_PLUGINS = "axolotl.integrations."
_DATA_HOOKS = ("load_datasets", "get_collator_cls_and_kwargs", "get_trainer_cls")
# The collator reads these, but they change no token, or else they have a doubt of their own.
_ACCOUNTED_FOR = {"batch_flattening", "model_config_type", "plugins", "processor_type", "reward_model"}
# Preference datasets lose these in validation. Where that matters, the loader or each row raises.
_SHOWN_BY_THE_ROWS = {"ds_type", "roles", "message_property_mappings", "message_field_role", "message_field_content"}


def checked(values: dict[str, Any], trusts_code: bool) -> Any:
    """The config as the trainer holds it. Raises what its checks raise."""
    cfg = DictDefault({key: value for key, value in values.items() if key not in _OF_THE_LAUNCH})
    cfg.output_dir = os.environ["AUDIT_SCRATCH"]
    plugins = PluginManager.get_instance()
    plugins.plugins.clear()
    if trusts_code:
        prepare_plugins(cfg)
    else:  # Its own are only made, for the settings that they add. None of their hooks is called.
        for name in cfg.plugins or ():
            if name.startswith(_OWN_PLUGINS):
                plugins.register(name)
    cfg = validate_config(cfg)
    normalize_config(cfg)
    normalize_cfg_datasets(cfg)
    return cfg


def ignored(values: dict[str, Any], cfg: Any) -> list[str]:
    """What validation drops without a word, unless it is plainly a slip for a setting that leaves the data alone."""
    fields = merge_input_args()[1].model_fields
    known = {*fields, *(field.alias for field in fields.values() if field.alias)}
    for plugin in cfg.plugins or ():
        known.update(re.findall(r"(?m)^    (\w+): ", _own_plugins_source(plugin, "args.py")))
    found = []
    for key in (key for key, value in values.items() if key not in known and value is not None):
        meant = next(iter(get_close_matches(key, known, 1, 0.8)), None)
        if meant is None or meant in _prepared_with():
            found.append(f"{key} (a slip for {meant}?)" if meant else key)
    for key in (*LISTS, "special_tokens"):
        found += _dropped(values.get(key), cfg[key], key)
    return found


def acting_later(cfg: Any) -> list[str]:
    """What may change the tokens once they are prepared: the collator's settings, and code that replaces a step."""
    collator = (PACKAGE / "core/builders/causal.py").read_text().partition("def build_collator")[2]
    keys = _settings_in(collator) - _prepared_with() - _ACCOUNTED_FOR | {"trainer_cls"}
    rollouts = ["trl.rollout_func"] if cfg.trl and cfg.trl.rollout_func else []
    return [*sorted(key for key in keys if cfg[key]), *rollouts, *filter(_may_touch_the_data, cfg.plugins or ())]


def _may_touch_the_data(plugin: str) -> bool:
    if made := PluginManager.get_instance().plugins.get(plugin):
        return any(getattr(type(made), hook) is not getattr(BasePlugin, hook) for hook in _DATA_HOOKS)
    source = _own_plugins_source(plugin, "*.py")
    return not source or any(f"def {hook}(" in source for hook in _DATA_HOOKS)


def _own_plugins_source(plugin: str, files: str) -> str:
    """For one that cannot be imported here, since it needs packages that only training does."""
    if not plugin.startswith(_OWN_PLUGINS):
        return ""
    return "".join(file.read_text() for file in (PACKAGE / "integrations" / plugin.split(".")[2]).glob(files))


def _dropped(given: Any, kept: Any, place: str) -> Iterator[str]:
    if isinstance(given, list) and isinstance(kept, list):
        for index, (one, other) in enumerate(zip(given, kept, strict=False)):
            yield from _dropped(one, other, f"{place}[{index}]")
    elif isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            if key in kept:
                yield from _dropped(value, kept[key], f"{place}.{key}")
            elif value is not None and key not in _SHOWN_BY_THE_ROWS:
                yield f"{place}.{key}"


def _prepared_with() -> set[str]:
    """The settings that its preparation reads, and that a rehearsal therefore applies."""
    sources = (PACKAGE / part for part in _PREPARING_SOURCES)
    files = (file for source in sources for file in (source.rglob("*.py") if source.is_dir() else [source]))
    return {key for file in files for key in _settings_in(file.read_text())}


def _settings_in(source: str) -> set[str]:
    return set(re.findall(r'\bcfg(?:\.get\(\s*"|\["|\.)(\w+)', source))
