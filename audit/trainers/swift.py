"""ms-swift: its launches and configs, and what it does at `max_length`."""

import math
import os
from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.media import MediaUse, PixelLimit
from audit.core.records import Json, Layout
from audit.core.settings import FixSettings
from audit.environment.child import Child, ChildFault
from audit.formats.discovery.inspection import Inspection
from audit.launch.command import Command
from audit.trainers import swift_output
from audit.trainers.asked import AskedTrainer
from audit.trainers.base import AtLimit, Reading, RequestedLength
from audit.trainers.children import Children, Launch
from audit.trainers.config import Dataset, TrainerConfig, Written
from audit.trainers.inside.swift_programs import PROGRAMS, VARIABLES
from audit.trainers.parsing import child_variables, spare_for
from audit.trainers.session import ModelParts, Session
from audit.trainers.swift_columns import SwiftSession, layout_for, renamed_media
from audit.trainers.swift_settings import (
    MEGATRON_CHECKPOINTS,
    classes_of,
    dataset_words,
    datasets_of,
    doubts_about,
    generates,
    is_on,
    kind_of,
    mapping_in,
    plain_parts,
    start_for,
    with_checkpoints_model,
)

_OWN_KEYS = ("dataset", "cached_dataset", "tuner_type", "train_type", "rlhf_type")
_LAZY_BY_DEFAULT_UNLESS = ("streaming", "packing", "group_by_length")
_TAKEN_FOR_SFT = "Other actions: this config was read as for `sft`. For `pt` or `rlhf`, scan the whole command."
_STAND_IN = "ModelScope's files of the model"  # a doubt
_USUAL_ANSWER_ROOM = 512
_SWAPS = "feeds another row in the place of each, without a word."
_CUTS = {
    "right": AtLimit("ms-swift cuts off the end, with its EOS."),
    "left": AtLimit(
        "ms-swift cuts off the start, with the template's opening and the system prompt.",
        cuts_ends=False,
        cuts_starts=True,
    ),
    "split": AtLimit("ms-swift slices each into several."),
}


class Swift(AskedTrainer):
    name = "swift"
    title = "ms-swift"
    log_mark = r"swift[/\\.](?:cli|pipelines|llm|trainers|rlhf_trainers|template)[/\\.]|\[(?:INFO|WARNING):swift\]"
    programs = PROGRAMS
    usual_start = "swift"
    preparation = "audit.trainers.inside.ask_swift:SwiftPreparation"
    command_parser = "audit.trainers.inside.swift_words:read_command"
    tested_version = "4.6.0"
    model_key = "model"
    limit_key = "max_length"
    mixing_keys = ("interleave_prob",)
    variables = {"LOG_LEVEL": "ERROR", "MODELSCOPE_LOG_LEVEL": "40"}  # noqa: RUF012

    def recognises(self, values: Json) -> bool:
        names_model = any(isinstance(values.get(key), str) for key in ("model", *MEGATRON_CHECKPOINTS))
        return names_model and any(key in values for key in _OWN_KEYS)

    def with_own_keys(self, config: TrainerConfig) -> TrainerConfig:
        return with_checkpoints_model(config)

    def read(self, reading: Reading) -> Reading:
        if reading.config is None:
            return replace(reading, at_limit=_at_limit({}, None))
        config, told = self._places(reading, reading.config)
        model, settings, limit = told["model"], reading.settings, reading.limit
        datasets, doubts = datasets_of(config, told["parts"])
        doubts |= doubts_about(config, settings.trust_remote_code)
        if model.get("twin"):
            doubts[_STAND_IN] = (
                f"ModelScope did not give {config.values['model']}, so {model['twin']} on Hugging Face stood in. "
                "Download it and name its folder, or train with --use_hf true."
            )
        if not limit.tokens and model.get("context"):
            tokens = config.values.get("max_model_len") or model["context"]
            limit = RequestedLength(int(tokens), f"{self.title}'s default, the model's context:")
        if generates(config):
            stated = (config.get(key, int) for key in ("response_length", "max_new_tokens", "max_completion_length"))
            limit = limit._replace(answer_room=next(filter(None, stated), _USUAL_ANSWER_ROOM))
        is_on_modelscope = not is_on(config.values, "use_hf") and not os.path.exists(settings.model or "")
        settings = replace(
            settings,
            model=model.get("twin") or (is_on_modelscope and model.get("folder")) or settings.model,
            revision=None if is_on_modelscope else config.get("model_revision", str),
            num_labels=classes_of(config) or settings.num_labels,
            packed=config.values.get("truncation_strategy") == "split",
        )
        at_limit = _at_limit(config.values | {"rlhf_type": kind_of(config)}, model.get("is_multimodal"))
        names_action = config.command or not config.values.keys().isdisjoint(("rlhf_type", "use_chat_template"))
        reading = replace(reading, config=config, settings=settings, notes=() if names_action else (_TAKEN_FOR_SFT,))
        reading = replace(reading, own_start=told.get("program", ""))  # Only its parsers can tell which.
        return replace(reading, limit=limit, at_limit=at_limit, datasets=datasets, doubts=doubts)

    def _places(self, reading: Reading, config: TrainerConfig) -> tuple[TrainerConfig, Json]:
        """Also the config with the child that told them."""
        words = [word for _, word in dataset_words(config)]
        parts = {word: plain_parts(config, word) for word in words}
        if not (found := self._environment(reading.settings.python, config.command)):
            return config, {"parts": parts, "model": {}}
        variables = child_variables(config.command) | self.variables
        child = (
            config.parser or spare_for(found.python, config.command, self.variables) or Child(found.python, variables)
        )
        setup = self._whole_setup(reading, config) | {"words": words}
        try:
            told = child.load("audit.trainers.inside.swift_places:SwiftPlaces", setup)
        except ChildFault as fault:
            launch = Launch(self.title, found, self.preparation, variables, setup, self.tested_version)
            raise launch.explained(fault, was_loading=True) from None
        return replace(config, parser=child), told

    def dataset_layout(self, reading: Reading, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        assert reading.config is not None
        return layout_for(reading.config, dataset, found, present) or self._detected_layout(reading, found)

    def media_use(self, reading: Reading, dataset: Dataset | None) -> MediaUse:
        if (config := reading.config) is None:
            return MediaUse()
        known = _variables(config)
        # A flag and a variable may both bound an image, and the lower one decides.
        bounds = [_pixel_limit("--max_pixels", config.values.get("max_pixels"))]
        bounds += [_pixel_limit("MAX_PIXELS", known["MAX_PIXELS"])] if "MAX_PIXELS" in known else []
        of_images = min(bounds, key=lambda limit: limit.value or math.inf)
        of_videos = _pixel_limit("VIDEO_MAX_PIXELS", known.get("VIDEO_MAX_PIXELS"))
        return MediaUse(
            folders=(config.located(known["ROOT_IMAGE_DIR"]),) if known.get("ROOT_IMAGE_DIR") else (),
            columns=renamed_media(config, dataset) if dataset else None,
            pixel_limits={"images": of_images, "videos": of_videos},
            adds_placeholders=True,
            pads_for=".*" if config.values.get("deepspeed") else "qwen.*|glm4v.*",
        )

    def setup(self, reading: Reading, config: TrainerConfig) -> Json:
        own = {str(name): str(value) for name, value in (config.get(VARIABLES, dict) or {}).items()}
        values, command = config.values, config.command
        if _STAND_IN in reading.doubts:
            values = values | {"model": reading.settings.model, "use_hf": True}
        processes = command and (command.processes or int(own.get("NPROC_PER_NODE", 1)) * int(own.get("NNODES", 1)))
        return {
            "values": values,
            "start": tuple(start_for(config)),
            "processes": processes,
            "variables": child_variables(Command((), (), (), config.folder, own)),
            "datasets": {
                dataset.name: dataset.entry | {"is_eval": dataset.is_eval, "is_read": dataset.name in reading.files_of}
                for dataset in reading.datasets
            },
        }

    def resize_step(self, reading: Reading) -> int:
        return 128

    def _asking(self, reading: Reading, model: ModelParts, children: Children) -> Session:
        return SwiftSession(**vars(super()._asking(reading, model, children)))

    def fix_settings(self, reading: Reading, settings: FixSettings) -> FixSettings:
        if settings.emit == "ids":
            raise AuditError(f"{self.title} trains on messages, and loads no stored ids. Leave out --emit ids.")
        return settings

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        return swift_output.rewritten(reading.config, written) if reading.config else ({}, {})

    def rewritten_arguments(self, reading: Reading, values: Json, config: str) -> list[str]:
        assert reading.config is not None
        return swift_output.arguments(reading.config, values, config)


def _variables(config: TrainerConfig) -> Json:
    """As the run will have them."""
    inherited = os.environ | (config.command.variables if config.command else {})
    of_the_model = {str(name).upper(): value for name, value in mapping_in(config.values, "model_kwargs").items()}
    return (config.get(VARIABLES, dict) or {}) | inherited | of_the_model


def _pixel_limit(name: str, value: object) -> PixelLimit:
    return PixelLimit(name, int(str(value)) if str(value).isdecimal() else None)


def _at_limit(values: Json, is_multimodal: bool | None) -> AtLimit:
    kind = values.get("rlhf_type")
    if (strategy := values.get("truncation_strategy") or ("left" if kind == "grpo" else "delete")) in _CUTS:
        return _CUTS[strategy]
    is_lazy = is_on(values, "lazy_tokenize")
    if "lazy_tokenize" not in values and not any(is_on(values, key) for key in _LAZY_BY_DEFAULT_UNLESS):
        if is_multimodal is None and kind not in ("grpo", "gkd"):
            return AtLimit(f"ms-swift deletes them; or under a multimodal model, it {_SWAPS}", False, drops_long=True)
        is_lazy = bool(is_multimodal)
    if kind in ("grpo", "gkd"):
        return AtLimit(f"ms-swift {_SWAPS}", False, drops_long=True)
    if is_lazy:
        fate = "raises on the first of them, since strict is set." if is_on(values, "strict") else _SWAPS
        return AtLimit(f"In lazy mode ms-swift {fate}", False, drops_long=True)
    if is_on(values, "strict") and not (is_on(values, "streaming") and is_on(values, "packing")):
        return AtLimit("ms-swift raises on the first of them, since strict is set.", False, drops_long=True)
    return AtLimit("ms-swift deletes them, and logs only how many.", False, drops_long=True)
