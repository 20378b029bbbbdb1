# mypy: disable-error-code="import-not-found"
"""Runs verl's own checks of its settings, with which `main_ppo` begins."""

from __future__ import annotations

import copy
import io
import re
from contextlib import redirect_stdout
from typing import Any
from unittest.mock import patch

from hydra.errors import InstantiationException
from omegaconf import OmegaConf
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config
from verl.workers.config import HFModelConfig

from audit.trainers.inside.stage import Stage
from audit.trainers.inside.verl_datasets import Run

_CHECKS = "verl's checks of its settings"
_OWN_TARGET = re.compile(r"verl\.[\w.]+Config")
_CHECKED = re.compile(r"trainer\.(nnodes|n_gpus_per_node)|(actor_rollout_ref|critic|algorithm)\.(?!.*(path|dir)$).*")


def validate(run: Run, stand_ins: list[str], stage: Stage) -> None:
    """`stand_ins` are the settings whose values a script finds only as it runs."""
    if not run.generates or "async_training" in run.config:  # These trainers make no such call.
        return
    if unknown := [name for name in stand_ins if _CHECKED.fullmatch(name)]:
        stage.notes.append(f"{_CHECKS} were not run, since {unknown[0]} is known only when the script runs.")
        return
    config = copy.deepcopy(run.config)
    config.data.max_prompt_length = run.limit
    built = [OmegaConf.to_container(own) for own in (config.actor_rollout_ref.actor, config.critic)]
    if not run.trusts_code and not all(map(_OWN_TARGET.fullmatch, _targets(built))):
        stage.doubts[_CHECKS] = f"{_CHECKS} would run a _target_ that is your own code. Pass --trust-remote-code."
        return
    try:
        # The critic's model would be fetched, and its code run.
        with patch.object(HFModelConfig, "__post_init__", lambda _: None), redirect_stdout(io.StringIO()):
            try:
                validate_config(config, need_reference_policy(config), need_critic(config))
            except InstantiationException as wrapper:
                raise wrapper.__cause__ or wrapper from None
    except ImportError as error:
        stage.doubts[_CHECKS] = f"{_CHECKS} could not finish ({error}). Scan with the Python that trains."


def _targets(value: Any) -> list[str]:
    """What Hydra would call to build these settings."""
    if isinstance(value, dict):
        own = [str(value["_target_"])] if "_target_" in value else []
        return own + _targets(list(value.values()))
    return [name for item in value for name in _targets(item)] if isinstance(value, list) else []
