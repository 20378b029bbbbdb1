# mypy: disable-error-code="import-not-found"
"""Whether verl could reward a response to a row. No scorer runs: one may execute code or call a service."""

from __future__ import annotations

import builtins
from types import FunctionType
from typing import Any

from omegaconf import OmegaConf
from verl.utils.reward_score import default_compute_score


class _HasScorer(Exception):
    pass


def _stop_at_import(*_: Any) -> None:
    raise _HasScorer


class RewardCheck:
    def __init__(self, config: Any) -> None:
        def stated(key: str, older_key: str) -> Any:
            """Only the fully asynchronous trainer still reads the older names."""
            older = OmegaConf.select(config, older_key) if "async_training" in config else None
            return OmegaConf.select(config, f"reward.{key}") if older is None else older

        self._has_function = bool(stated("custom_reward_function.path", "custom_reward_function.path"))
        is_by_model = stated("reward_model.enable", "reward_model.enable") and not self._has_function
        is_by_own_code = stated("reward_manager.source", "reward_model.reward_loop_source") != "register"
        has_own_agents = OmegaConf.select(config, "actor_rollout_ref.rollout.agent.agent_loop_config_path")
        self._reads_columns = not (is_by_model or is_by_own_code or has_own_agents)
        # The dispatch imports the scorer that it has chosen, and this copy of it ends there.
        names = {"__builtins__": vars(builtins) | {"__import__": _stop_at_import}}
        self._dispatch = FunctionType(default_compute_score.__code__, names, None, default_compute_score.__defaults__)

    def check(self, example: dict[str, Any]) -> None:
        """Raises where the reward manager would."""
        if not self._reads_columns:
            return
        if "data_source" not in example:
            raise LookupError("its reward manager reads the column data_source, and there is none")
        if not isinstance(wanted := example.get("reward_model"), dict) or "ground_truth" not in wanted:
            raise LookupError("its reward manager reads reward_model.ground_truth, and there is none")
        if self._has_function:
            return
        try:
            self._dispatch(example["data_source"], "", "")
        except (_HasScorer, NameError):  # A scorer that was added by hand may have been imported earlier.
            return
        except (NotImplementedError, AttributeError) as error:
            cause = "unknown" if str(example["data_source"] or "").strip() else "blank"
            raise type(error)(
                f"data_source is {cause}, so it has no reward. Correct it, or set reward.custom_reward_function.path"
            ) from error
