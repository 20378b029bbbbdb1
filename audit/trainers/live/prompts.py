"""For a trainer that generates as it trains, as TRL's GRPO and RLOO do: its prompts, and the room that they leave."""

import copy
from dataclasses import replace
from typing import Any

from audit.core.errors import AuditError
from audit.core.records import Row
from audit.core.settings import Settings
from audit.environment.serve import described
from audit.model.limits import ModelFacts

_OWN_PROMPTS = {"rollout_func": "rollout_func", "environment_factories": "environment_factory"}  # attribute: argument
_INSTEAD = "Scan the dataset itself with audit.scan, and pass reserve= the tokens that it generates."


def generates(trainer: Any) -> bool:
    return hasattr(trainer, "_tokenize_prompts")


def with_room_to_generate(settings: Settings, trainer: Any, facts: ModelFacts) -> Settings:
    """A prompt and its longest completion must fit the model together, and vLLM's window if the trainer sets one."""
    arguments = trainer.args
    generation = getattr(trainer, "generation_config", None)  # `generation_kwargs` may have changed its length.
    room = getattr(generation, "max_new_tokens", None) or trainer.max_completion_length or 1
    limit = facts.limits.max_length
    window = arguments.use_vllm and arguments.vllm_mode == "colocate" and arguments.vllm_max_model_length
    if window and window < (limit or window + 1):
        settings, limit = replace(settings, max_length=window), window
    step = getattr(trainer, "pad_to_multiple_of", None)
    if step and limit and limit == facts.crash_length:  # Both halves are padded, and padding takes positions too.
        padded = room + -room % step
        room = padded + (limit - padded) % step
    if limit and room >= limit:
        raise AuditError(
            f"Completions of {room:,} tokens leave a prompt none of {limit:,} positions. Lower max_completion_length."
        )
    return replace(settings, reserve=room)


class PromptBuilder:
    """Asks a copy of the trainer, which adds its own template, tools and cue to answer."""

    def __init__(self, trainer: Any) -> None:
        for attribute, argument in _OWN_PROMPTS.items():
            if getattr(trainer, attribute, None):
                raise AuditError(f"The trainer's {argument} builds the prompts during training. {_INSTEAD}")
        self._tokenize = copy.copy(trainer)._tokenize_prompts

    def fed(self, features: list[Any]) -> list[Row]:
        if any(row.get("image") is not None or row.get("images") for row in features):
            raise AuditError(f"The trainer puts the images into its prompts during training. {_INSTEAD}")
        try:
            prompts = copy.deepcopy([row["prompt"] for row in features])
            return [{"input_ids": list(ids)} for ids in self._tokenize(prompts)[0]]
        except Exception as error:
            rejected: list[Row] = [{"rejection": f"the trainer raised {described(error)} as it built the prompt"}]
        if len(features) == 1:
            return rejected
        alone = [self.fed([row])[0] for row in features]
        return alone if any("rejection" in row for row in alone) else rejected * len(features)
