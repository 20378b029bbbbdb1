# mypy: disable-error-code="import-not-found"
"""Has Hydra compose the config of a verl launch. This imports neither verl nor torch."""

from __future__ import annotations

import importlib.util
import os
import re
from typing import Any

MODEL, LIMIT = "audit_model", "audit_limit"  # Copies at the top of the config, where flags may override them.
# By entry module: the config that it composes unless --config-name is given.
CONFIG_NAMES = {
    "trainer.main_ppo": "ppo_trainer",
    "trainer.sft_trainer": "sft_trainer_engine",
    "trainer.sft_trainer_ray": "sft_trainer_engine",
    "experimental.fully_async_policy.fully_async_main": "fully_async_ppo_trainer",
    "experimental.one_step_off_policy.main_ppo": "one_step_off_ppo_trainer",
}
PROGRAMS = rf"(?:\S*/)?verl[./]({'|'.join(name.replace('.', '[./]') for name in CONFIG_NAMES)})(?:\.py)?"
# Other references stay as they are, since one may bring in a secret from the environment.
_RESOLVED = ("data", "model", "engine", "actor_rollout_ref.model", "actor_rollout_ref.rollout.max_model_len")
_FOLLOWING = {
    "actor_rollout_ref.rollout.prompt_length": "data.max_prompt_length",
    "actor_rollout_ref.rollout.response_length": "data.max_response_length",
}


def parse(program: str, arguments: list[str]) -> dict[str, Any]:
    """The whole config, which Hydra can read again as a primary one."""
    from omegaconf import OmegaConf

    config = _composed(program, arguments)
    apart = [
        key for key, usual in _FOLLOWING.items() if OmegaConf.select(config, key) != OmegaConf.select(config, usual)
    ]
    for key in (*_RESOLVED, *apart):
        if OmegaConf.is_config(value := OmegaConf.select(config, key)):
            OmegaConf.resolve(value)
        elif value is not None:
            OmegaConf.update(config, key, value)
    return {key: value for key, value in OmegaConf.to_container(config).items() if key != "hydra"}


def _composed(program: str, arguments: list[str]) -> Any:
    """The steps of `hydra.main`, short of making the run's folder and starting it."""
    from hydra import version
    from hydra._internal.hydra import Hydra
    from hydra._internal.utils import create_automatic_config_search_path, get_args_parser
    from hydra.core.config_search_path import SearchPathQuery
    from hydra.core.global_hydra import GlobalHydra
    from hydra.types import RunMode

    flags = get_args_parser().parse_args(arguments)
    if flags.multirun:
        raise ValueError("--multirun starts several runs. Scan each, with its own overrides")
    if flags.help or flags.hydra_help or flags.cfg or flags.info:
        raise SystemExit
    found, package = re.fullmatch(PROGRAMS, program), importlib.util.find_spec("verl")
    assert found and package and package.origin
    entry = found[1].replace("/", ".")
    module = os.path.join(os.path.dirname(package.origin), *entry.split(".")) + ".py"
    file = os.path.abspath(program) if program.endswith(".py") else module
    search_path = create_automatic_config_search_path(file, None, flags.config_path or "config")
    if flags.config_dir:
        search_path.prepend("command-line", f"file://{os.path.abspath(flags.config_dir)}", SearchPathQuery("schema"))
    version.setbase(None)
    try:
        hydra = Hydra.create_main_hydra2("audit", search_path)
        name = flags.config_name or CONFIG_NAMES[entry]
        config = hydra.compose_config(name, flags.overrides, RunMode.RUN, from_shell=True)
    finally:
        GlobalHydra.instance().clear()
    if "data" not in config:
        raise ValueError(f"The config {name} has no section called data")
    return config
