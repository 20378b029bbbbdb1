"""axolotl: its config, its dataset types, and what it does at `sequence_len`."""

import os
from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json, Layout
from audit.core.settings import FixSettings
from audit.formats.discovery.inspection import Inspection
from audit.shapes.parts.template import field_role
from audit.trainers.asked import ESTIMATES, AskedTrainer
from audit.trainers.base import AtLimit, Reading, refused_layout
from audit.trainers.config import Dataset, Spelling, TrainerConfig, Written, loader_of

_PRETRAINING = "pretraining_dataset"
_LISTS = ("datasets", "test_datasets", _PRETRAINING)
_FOLLOWED_METHODS = (None, "dpo", "ipo", "kto", "orpo", "simpo")
_PLACE_KEYS = ("path", "data_files", "ds_type", "name", "split", "revision")
_STORED_IDS = ("input_ids", "attention_mask", "labels")
_COMPLETION_SLICES = 64
# Settings that change the tokens, in ways that asking for single rows does not show.
_NOT_HONOURED = {
    "eval_sequence_len": "evaluation rows were held to sequence_len",
    "use_pose": "the positions that it skips to were not checked",
    "processor_type": "rows were measured by the tokenizer alone",
    "skip_prepare_dataset": "rows were measured as if they were prepared",
    "streaming": "rows were measured as if they were not streamed",
    "shrink_embeddings": "ids were held to the model's own embedding",
}
_AT_LIMIT = {
    "drop": "axolotl drops these rows, and logs only their number.",
    "truncate": "axolotl cuts off the end, with its EOS (excess_length_strategy: truncate).",
    "raise": "axolotl raises on the first of them (excess_length_strategy: raise).",
}
_USUAL_SPEAKERS = {"human": "user", "gpt": "assistant"}
# The prompt's column, by the function that ends the name of a type such as chatml.intel.
_PROMPT_COLUMNS = {"intel": "question", "icr": "input", "prompt_pairs": "prompt"}


class Axolotl(AskedTrainer):
    name = "axolotl"
    title = "axolotl"
    log_mark = r"axolotl(?: train |[/\\.](?:cli|train|utils|core|prompt_strategies))"
    preparation = "audit.trainers.inside.ask_axolotl:AxolotlPreparation"
    tested_version = "0.19.0"
    model_key = "base_model"
    limit_key = "sequence_len"
    default_limit = 512
    variables = {"AXOLOTL_DO_NOT_TRACK": "1", "AXOLOTL_IS_PREPROCESS": "1", "AXOLOTL_LOG_LEVEL": "ERROR"}  # noqa: RUF012

    def recognises(self, values: Json) -> bool:
        return self.model_key in values and any(key in values for key in _LISTS)

    def read(self, reading: Reading) -> Reading:
        config, settings = reading.config, reading.settings
        if config is None:
            return replace(reading, at_limit=_at_limit("drop", False, settings.packed, False))
        if streamed := config.values.get(_PRETRAINING):
            one = streamed if isinstance(streamed, dict) else {"path": streamed}
            config = config.with_values(**{_PRETRAINING: streamed if isinstance(streamed, list) else [one]})
        excess = config.get("excess_length_strategy", str) or "drop"
        if excess not in _AT_LIMIT:
            raise AuditError(f"excess_length_strategy in {config.name} takes drop, truncate or raise. Correct it.")
        datasets = tuple(_dataset(config, name, *place) for name, place in _places(config).items())
        are_sliced = [dataset.entry.get("type") == "completion" for dataset in datasets]
        packed = bool(config.values.get("sample_packing")) if streamed else all(are_sliced)
        spare = 1 if config.values.get("pretraining_sample_concatenation") else 2
        tokenizer = config.get("tokenizer_config", str)
        return replace(
            reading,
            config=config,
            settings=replace(
                settings,
                packed=packed,
                tokenizer=tokenizer and config.local_or_named(tokenizer),
                revision=config.get("revision_of_model", str),
            ),
            limit=self.less_spare(reading.limit, spare if streamed and not packed else 0),
            at_limit=_at_limit(excess, bool(streamed), packed, any(are_sliced)),
            datasets=datasets,
            doubts=_not_followed(config, settings.trust_remote_code),
        )

    def dataset_layout(self, reading: Reading, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        if not reading.values.get("rl") and not dataset.name.startswith(_PRETRAINING):
            if set(_STORED_IDS) <= set(present):
                return Layout("tokens", {name: name for name in _STORED_IDS}, parallel=_STORED_IDS[1:])
            if not dataset.entry.get("type"):
                why = "a dataset with no type needs input_ids, attention_mask and labels"
                return refused_layout(found, f"axolotl raises: {why}")
        return super().dataset_layout(reading, dataset, found, present)

    def setup(self, reading: Reading, config: TrainerConfig) -> Json:
        unused = ("skip_prepare_dataset", "deepspeed", *(() if reading.settings.trust_remote_code else ("plugins",)))
        values = {key: value for key, value in config.values.items() if key not in unused}
        # Otherwise a dataset with no type holds stored ids.
        formats_all = values.get("rl") or values.get(_PRETRAINING)
        formatted = [dataset.name for dataset in reading.datasets if formats_all or dataset.entry.get("type")]
        return {"values": values, "datasets": {name: at for name, at in _places(config).items() if name in formatted}}

    def resize_step(self, reading: Reading) -> int:
        return 32 if reading.values.get("resize_token_embeddings_to_32x") else 1

    def fix_settings(self, reading: Reading, settings: FixSettings) -> FixSettings:
        if settings.emit == "ids" and (reading.values.get(_PRETRAINING) or reading.settings.packed):
            raise AuditError(
                "axolotl does not slice stored ids, so long documents would be lost. Leave out --emit ids."
            )
        return settings

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        if (config := reading.config) is None:
            return {}, {}
        # A prepared copy of an earlier output would be loaded in place of this one.
        values = {key: value for key, value in config.values.items() if key != "dataset_prepared_path"}
        for name, (key, index) in _places(config).items():
            if files := [config.spelled(storage.join(written.output, own)) for own in written.files.get(name, ())]:
                entries = values[key] = list(values[key])
                kept = {own: value for own, value in entries[index].items() if own not in _PLACE_KEYS}
                entries[index] = _place(key, files, config.spelled(written.output)) | (
                    {} if written.holds_ids else kept
                )
        return values, {}


def _places(config: TrainerConfig) -> dict[str, tuple[str, int]]:
    """For each dataset that is read: its list in the config, and its index there."""
    # Of several datasets for pre-training, the trainer reads the first.
    counts = {_PRETRAINING: 1} if config.values.get(_PRETRAINING) else {"datasets": len(config.entries("datasets"))}
    counts["test_datasets"] = len(config.entries("test_datasets"))
    return {f"{key}[{index}]": (key, index) for key, count in counts.items() for index in range(count)}


def _dataset(config: TrainerConfig, name: str, key: str, index: int) -> Dataset:
    entry = config.entries(key)[index]
    path, files = config.required("path", entry), entry.get("data_files")
    # Beside a local folder, the files are named from the working folder.
    is_beside = files and key != _PRETRAINING and os.path.isdir(config.located(path))
    paths = config.loaded_paths("json" if is_beside else path, files)
    is_eval, subset = key == "test_datasets", entry.get("name")
    split = None if files or loader_of(path) else config.get("split", str, entry) or ("test" if is_eval else "train")
    dataset = Dataset(name, paths, is_eval, split, subset if isinstance(subset, str) else None, entry)
    if key == _PRETRAINING and entry.get("type", "pretrain") == "pretrain":
        return replace(dataset, shape="text", needs={"text": entry.get("text_column") or "text"})
    return _typed(dataset, entry, config)


def _typed(dataset: Dataset, entry: Json, config: TrainerConfig) -> Dataset:
    """With the columns that its type reads, which a repair may cut. Any other type is given all of them."""
    method, kind = config.values.get("rl"), entry.get("type")
    if method in ("dpo", "ipo", "simpo", "kto"):
        known = _preference(dataset, entry, config, method == "kto")
    elif isinstance(kind, dict):
        needs = {"prompt": kind.get("field_instruction") or "instruction"}
        needs["completion"] = kind.get("field_output") or "output"
        may_have = {role: kind.get(f"field_{role}") or role for role in ("input", "system")}
        known = replace(dataset, shape="completion", needs=needs, may_have=may_have)
    else:
        known = None if method else _supervised(dataset, entry, config)
    return known or replace(dataset, reads_every_column=True)


def _supervised(dataset: Dataset, entry: Json, config: TrainerConfig) -> Dataset | None:
    kind = str(entry.get("type")).partition(":")[0]
    if kind == "alpaca":
        needs = {"prompt": "instruction", "completion": "output"}
        return replace(dataset, shape="completion", needs=needs, may_have={"input": "input"})
    if kind == "completion":
        return replace(dataset, shape="text", needs={"text": entry.get("field") or "text"})
    if kind == "chat_template":
        needs = {"messages": entry.get("field_messages") or "messages"}
        may_have = {"system": "system", "tools": "tools", field_role("images"): "images"}
        return replace(dataset, shape="chat", needs=needs, may_have=may_have, spelling=_spelling(entry, config))
    return None


def _preference(dataset: Dataset, entry: Json, config: TrainerConfig, is_kto: bool) -> Dataset | None:
    kind, shape = entry.get("type"), "kto" if is_kto else "preference"
    answers = ("completion", "label") if is_kto else ("chosen", "rejected")
    if isinstance(kind, dict):
        needs = {role: kind.get(f"field_{role}") or role for role in ("prompt", *answers)}
        return replace(dataset, shape=shape, needs=needs, may_have={"system": kind.get("field_system") or "system"})
    if kind in ("chat_template", "chat_template.default", "chat_template.argilla_chat"):
        needs = {role: entry.get(f"field_{role}") or role for role in answers}
        if not kind.endswith("argilla_chat"):
            needs["prompt"] = entry.get("field_messages") or "messages"
        return replace(dataset, shape=shape, needs=needs, spelling=_spelling(entry, config))
    family, _, function = str(kind).partition(".")
    if family in ("chatml", "llama3") and function in _PROMPT_COLUMNS:
        needs = {"prompt": _PROMPT_COLUMNS[function]} | {role: role for role in answers}
        return replace(dataset, shape=shape, needs=needs, may_have={"system": "system"})
    return None


def _spelling(entry: Json, config: TrainerConfig) -> Spelling:
    keys = config.get("message_property_mappings", dict, entry) or {}
    role, content = (entry.get(f"message_field_{key}") or keys.get(key) or key for key in ("role", "content"))
    roles = config.get("roles", dict, entry) or {}
    speakers = {str(name): speaker for speaker, names in roles.items() for name in names or ()}
    return Spelling(role, content, speakers or _USUAL_SPEAKERS, training_key=entry.get("message_field_training"))


def _at_limit(excess: str, is_pretraining: bool, packed: bool, slices_some: bool) -> AtLimit:
    if is_pretraining:
        return AtLimit("" if packed else "axolotl cuts off the end.")
    if packed:
        return AtLimit(most_slices=_COMPLETION_SLICES)
    sliced = " Only those of type completion it slices instead." if slices_some else ""
    return AtLimit(_AT_LIMIT[excess] + sliced, cuts_ends=excess == "truncate")


def _not_followed(config: TrainerConfig, trusts_code: bool) -> dict[str, str]:
    values, method = config.values, config.get("rl", str)
    doubts = {
        key: f"{key} is not honoured: {how}."
        for key, how in _NOT_HONOURED.items()
        if values.get(key) and not (key == "streaming" and values.get(_PRETRAINING))
    }
    if values.get("plugins") and not trusts_code:
        doubts["plugins"] = "plugins is not honoured, since it runs Python code. Pass --trust-remote-code."
    if method in ("orpo", "simpo"):
        doubts["the ids of each pair"] = f"rl: {method} is not honoured in full: pairs were joined as for dpo."
    rewards = next((key for key in ("reward_model", "process_reward_model") if values.get(key)), None)
    if unfollowed := rewards or (method not in _FOLLOWED_METHODS and f"rl: {method}"):
        doubts[ESTIMATES] = f"Lengths are estimates: {unfollowed} is not honoured."
    return doubts


def _place(key: str, files: list[str], output: str) -> Json:
    loader = loader_of(files[0])
    if key == _PRETRAINING:
        return {"path": loader, "data_files": files, "split": "train"}
    place = {"path": files[0]} if len(files) == 1 else {"path": output, "data_files": files}
    return place | {"ds_type": loader, "split": "train"}
