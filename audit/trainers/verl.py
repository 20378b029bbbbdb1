"""verl: its Hydra config, for reinforcement learning and for SFT, and what each does at the limit."""

import re
from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.media import MediaUse, PixelLimit
from audit.core.quoting import listed
from audit.core.records import Json, Layout
from audit.core.settings import FixSettings
from audit.formats.discovery.inspection import Inspection
from audit.shapes.parts.template import field_role
from audit.trainers.asked import AskedTrainer
from audit.trainers.base import ESTIMATES, AtLimit, Reading, RequestedLength, refused_layout
from audit.trainers.config import Dataset, Spelling, TrainerConfig, Written
from audit.trainers.inside.verl_config import LIMIT, MODEL, PROGRAMS
from audit.trainers.verl_settings import Hydra, changes_for, doubts_about, with_changes, with_overrides

_ENDINGS = (".parquet", ".json", ".jsonl")
_USUAL_SPELLING = Spelling("role", "content", {})
_FOR_THE_ROLLOUT = ("data_source", "reward_model", "extra_info", "agent_name")
_MAY_MATTER = re.compile(
    r"data\.(?!\w*workers)|(actor_rollout_ref\.)?model\.(\w*path|custom_chat_template|override_config)$"
    r"|.*\.((prompt|response)_length|max_model_len|max_position_embeddings|\w*tool_\w*path|\w*agent_loop\w*)$"
    r"|engine\.\w*_parallel_size|reward\.(reward_model\.enable|reward_manager)"
)
_CUTS_PROMPTS = AtLimit(
    "verl cuts off the start of such a prompt, whatever data.truncation says, and raises on one that has images. "
    "Where only the model's positions are too few, it cuts the response short.",
    cuts_ends=False,
    cuts_starts=True,
)
_FILTERS_PROMPTS = AtLimit(
    "verl filters out a prompt that is over data.max_prompt_length, and names none. "
    "Where only the model's positions are too few, it cuts the response short.",
    cuts_ends=False,
    drops_long=True,
)


class Verl(AskedTrainer):
    name = "verl"
    title = "verl"
    log_mark = r"verl[/\\.](?:trainer|utils|workers)[/\\.]|actor_rollout_ref"
    programs = PROGRAMS
    preparation = "audit.trainers.inside.ask_verl:VerlPreparation"
    command_parser = "audit.trainers.inside.verl_config:parse"
    tested_version = "0.9.1"
    model_key = MODEL
    limit_key = LIMIT
    variables = {"VERL_USE_EXTERNAL_MODULES": ""}  # noqa: RUF012

    def recognises(self, values: Json) -> bool:
        data = values.get("data")
        return "actor_rollout_ref" in values or (isinstance(data, dict) and "train_files" in data)

    def leaves_data_alone(self, setting: str) -> bool:
        return "." in setting and not _MAY_MATTER.match(setting)

    def with_own_keys(self, config: TrainerConfig) -> TrainerConfig:
        hydra = Hydra(config)
        if "defaults" in config.values or not hydra.get(hydra.model_key, str):
            raise AuditError(
                f"{config.name} is not a whole config of verl's, with {hydra.model_key}. Scan the launch, so that "
                "Hydra composes it: audit scan -- python -m verl.trainer.main_ppo --config-path DIR --config-name NAME"
            )
        own = {MODEL: hydra.get(hydra.model_key, str), LIMIT: hydra.length(hydra.limit_key)}
        return config.with_values(**own, trust_remote_code=hydra.get(f"{hydra.model_section}.trust_remote_code", bool))

    def read(self, reading: Reading) -> Reading:
        if reading.config is None:
            return reading
        hydra, tokens = Hydra(reading.config), reading.limit.tokens or 0
        origin = reading.limit.origin if reading.settings.max_length else f"{hydra.limit_key}:"
        limit, at_limit = (_prompt_limit if hydra.generates else _chat_limit)(hydra, RequestedLength(tokens, origin))
        doubts = doubts_about(hydra, reading.settings.trust_remote_code)
        if hydra.has_own_class and not reading.settings.trust_remote_code:
            doubts[ESTIMATES] = (
                "data.custom_cls is your own code, so it was not run and lengths are estimates. "
                "To check the rows as it builds them, pass --trust-remote-code."
            )
        datasets = (*_datasets(hydra, "train"), *_datasets(hydra, "val"))
        return replace(reading, limit=limit, at_limit=at_limit, datasets=datasets, doubts=doubts)

    def dataset_layout(self, reading: Reading, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        assert reading.config
        hydra = Hydra(reading.config)
        is_read = found.file.path.endswith(_ENDINGS if hydra.generates else (".parquet", ".parq", ".pq"))
        if not (is_read or hydra.has_own_class):
            kinds = listed(_ENDINGS) if hydra.generates else "Parquet"
            return refused_layout(found, f"verl raises: this trainer reads only {kinds} files")
        media = tuple(name for name in dataset.media if name in present)  # To verl, a null is not an absent column.
        return super().dataset_layout(reading, replace(dataset, media=media), found, present)

    def setup(self, reading: Reading, config: TrainerConfig) -> Json:
        """The limit is left out of the config, so that saved lengths serve any limit."""
        hydra = Hydra(config)
        model = {"path": config.values[MODEL], "trust_remote_code": bool(config.values["trust_remote_code"])}
        whole = with_changes(config.values, {hydra.limit_key: None})
        command = config.command
        return {
            "values": model | {LIMIT: config.values[LIMIT]},
            "config": whole,
            "stand_ins": list(command.stand_ins) if command else [],
            "program": command.program if command else "",
        }

    def media_use(self, reading: Reading, dataset: Dataset | None) -> MediaUse:
        limits = {role: PixelLimit("max_pixels in the entry of each") for role in ("images", "videos")}
        columns = dict(zip(limits, dataset.media, strict=False)) if dataset and dataset.media else None
        return MediaUse(columns=columns, pixel_limits=limits, pads_for="qwen.*|glm4v.*")

    def fix_settings(self, reading: Reading, settings: FixSettings) -> FixSettings:
        if settings.emit == "ids":
            raise AuditError("verl trains on messages, never on stored ids. Leave out --emit ids.")
        formats = ("parquet", "json", "jsonl") if "actor_rollout_ref" in reading.values else ("parquet",)
        if reading.config and settings.format not in (None, *formats):
            raise AuditError(f"This trainer of verl's reads only {listed(formats)}. Leave out --format.")
        return settings

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        if reading.config is None:
            return {}, {}
        return with_changes(reading.values, changes_for(Hydra(reading.config), written)), {}

    def rewritten_arguments(self, reading: Reading, values: Json, config: str) -> list[str]:
        assert reading.config and reading.config.command
        return with_overrides(reading.config.command.arguments, Hydra(reading.config), values)


def _prompt_limit(hydra: Hydra, limit: RequestedLength) -> tuple[RequestedLength, AtLimit]:
    assert limit.tokens
    filters = hydra.get("data.filter_overlong_prompts", bool)
    key = "actor_rollout_ref.rollout.prompt_length"
    if (own := hydra.count(key)) and (own < limit.tokens or not filters):
        limit, filters = RequestedLength(own, f"{key}:"), False
    response = hydra.count("actor_rollout_ref.rollout.response_length") or hydra.length("data.max_response_length")
    at_limit = _FILTERS_PROMPTS if filters else _CUTS_PROMPTS
    overrides = "actor_rollout_ref.model.override_config"
    stretched = hydra.count(f"{overrides}.max_position_embeddings")
    stretched = stretched or hydra.count(f"{overrides}.model_config.max_position_embeddings")
    positions = hydra.count("actor_rollout_ref.rollout.max_model_len") or stretched
    if positions and response < positions < (limit.tokens or 0) + response:
        origin = f"the rollout's {positions:,} positions, less {response:,} for the response, are"
        limit = RequestedLength(positions - response, origin)
    return limit._replace(answer_room=0 if stretched else response), at_limit


def _chat_limit(hydra: Hydra, limit: RequestedLength) -> tuple[RequestedLength, AtLimit]:
    assert limit.tokens
    sizes = ("ulysses_sequence_parallel_size", "ulysses_parallel_size", "context_parallel_size", "tensor_parallel_size")
    most = (hydra.count("data.max_token_len_per_gpu") or 0) * max(hydra.count(f"engine.{own}") or 1 for own in sizes)
    if hydra.get("data.use_dynamic_bsz", bool) and 0 < most < limit.tokens:
        raises = AtLimit("verl raises on a row that does not fit a micro-batch.", cuts_ends=False)
        return RequestedLength(most, "data.max_token_len_per_gpu, on the GPUs that share a row:"), raises
    truncation = hydra.get("data.truncation", str)
    if truncation == "error":
        return limit, AtLimit("verl raises when it comes to such a row, which may be hours in.", cuts_ends=False)
    if truncation == "left" and hydra.get("data.pad_mode", str) == "right":
        return limit, AtLimit("verl cuts off the start without a word.", cuts_ends=False, cuts_starts=True)
    return limit, AtLimit("verl cuts off the end without a word, and the answer's stop token with it.")


def _datasets(hydra: Hydra, prefix: str) -> list[Dataset]:
    """One for each file, since verl loads them apart."""
    key, config = f"data.{prefix}_files", hydra.config
    paths = hydra.paths(key)
    choosing = (f"data.{prefix}_max_samples",) if hydra.cap(prefix) and not hydra.draws_anew else ()
    usual = replace(_with_columns(hydra), is_eval=prefix == "val", choosing=choosing)
    return [
        replace(
            usual,
            name=f"{key}[{place}]" if len(paths) > 1 else key,
            paths=() if path.startswith("hdfs:") else (config.located(path),),
        )
        for place, path in enumerate(paths)
    ]


def _with_columns(hydra: Hydra) -> Dataset:
    if hydra.has_own_class:
        return Dataset("", (), reads_every_column=True)

    def column(kind: str, usual: str) -> str:
        return hydra.get(f"data.{kind}_key", str) or usual

    media: tuple[str, ...] = (column("image", "images"), column("video", "videos"))
    if hydra.generates:
        media += (column("audio", "audios"),)
        shape, needs = "prompt", {"prompt": column("prompt", "prompt")}
        may_have = {field_role(name): name for name in (*media, *_FOR_THE_ROLLOUT)}
    else:
        shape, needs = "chat", {"messages": column("messages", "messages")}
        may_have = {field_role(name): name for name in (*media, column("enable_thinking", "enable_thinking"))}
        may_have["tools"] = column("tools", "tools")
    return Dataset("", (), shape=shape, needs=needs, may_have=may_have, media=media, spelling=_USUAL_SPELLING)
