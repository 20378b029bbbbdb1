"""What a log says about its run: the trainer, the model, the data and the limits."""

import re
from dataclasses import dataclass

from audit.core.quoting import printable
from audit.diagnose.search import Hits
from audit.trainers.registry import TRAINERS


@dataclass(frozen=True)
class Program:
    """A training program that a log may show."""

    name: str
    mark: str  # one of its modules or commands: its bare name may be only that of a folder
    is_followed: bool = False  # `audit scan` takes its name, and reads its config
    always_has_config: bool = False
    packs: bool = False
    stores_ids: bool = False


# Those that `audit scan` does not follow.
_OTHERS = (
    Program("InternEvo", r"internlm[/\\](?:core|train|data)[/\\]", packs=True, stores_ids=True),
    Program("Megatron", r"megatron[/\\]training|pretrain_gpt\.py", packs=True, stores_ids=True),
    Program("OpenChatKit", r"dist_clm_train\.py", packs=True),
)

_WORD = r"""(?P<value>[^\s'",]+)"""
_QUOTED = r"""['"](?P<value>[^'"]+)['"]"""
_NUMBER = "(?P<value>[1-9][0-9]{0,8})"
_YAML_FILE = r"""(?P<value>[^\s'",=]+\.ya?ml)"""


def _setting(keys: str) -> list[str]:
    """As a dump, a command line or YAML shows it. A bare `key=name` is left out: that is code in a traceback."""
    return [
        rf"""(?:^|[ ('"{{])(?:{keys})['"]?(?:=|: )\[?{_QUOTED}""",
        rf"""--(?:{keys})(?:[= ] *|', '){_WORD}""",
        rf"""--(?:{keys})[= ] *{_QUOTED}""",
        rf"""^[ -]*(?:{keys}): {_WORD}$""",
    ]


def _number(keys: str) -> str:
    return rf"""(?:^|[ ('".-])(?:{keys})(?:['"]?: |[= ]|', '){_NUMBER}"""


# For each fact, the most trusted pattern first.
_PATTERNS = {
    "model": [
        *_setting("model_name_or_path|base_model|model_id_or_path"),
        rf"actor_rollout_ref\.model\.path={_WORD}",
        rf"(?:from|of) the model checkpoint at {_WORD} (?:and|were) ",
        r"LOAD REPORT from: (?P<value>.+)",
        r"from cache at .*[/\\]models--(?P<value>[^/\\ ]+)[/\\]snapshots",
        r"loading configuration file https://huggingface\.co/(?P<value>[^ ]+)/resolve/",
        r"loading configuration file (?P<value>[^ ]+)[/\\]config\.json$",
        *_setting("_name_or_path|model_name|model_path|model"),
    ],
    "dataset": [
        rf"Failed to (?:load JSON from|read) file {_QUOTED}",
        rf"data\.train_files={_WORD}",
        *_setting("train_files?|data_files|data_path|train_folder|dataset_name|dataset"),
    ],
    "config": [
        rf'"axolotl_config_path": {_QUOTED}',
        rf"""(?:llamafactory-cli train|launcher\.py|axolotl(?: |\.cli\.)(?:train|preprocess))[', ]+{_YAML_FILE}""",
        rf"trl (?:sft|dpo|kto|grpo) --config[= ]{_YAML_FILE}",
    ],
    # A bare max_length is as often a generation setting.
    "limit": [
        _number("cutoff_len|sequence_len|max_seq_length|max_prompt_length"),
        rf"(?:--max_length(?:[= ]|', ')|Arguments\(.* max_length=){_NUMBER}",
    ],
    "new_tokens": [_number("max_new_tokens")],
    "classes": [_number("num_labels")],
    "model_type": [r'"model_type": "(?P<value>[a-z0-9_-]+)"'],
}
_LONGEST_VALUE = 500
_DATA_PATH = re.compile(r"^[/~.]|^[A-Z]:\\|\.(jsonl?|parquet|arrow|[ct]sv|txt|bin|gz|zst)$")


@dataclass(frozen=True)
class Facts:
    trainer: Program | None
    values: dict[str, str]  # by the names in _PATTERNS


def _programs() -> list[Program]:
    """Each comes before those that it builds on."""
    followed = [Program(trainer.name, trainer.log_mark, True, not trainer.is_library) for trainer in TRAINERS]
    return sorted([*_OTHERS, *followed], key=lambda program: not program.always_has_config)


def wanted() -> list[str]:
    return [*(program.mark for program in _programs()), *(own for patterns in _PATTERNS.values() for own in patterns)]


def read_facts(hits: Hits) -> Facts:
    trainer = next((trainer for trainer in _programs() if hits[trainer.mark]), None)
    values = {}
    for name, patterns in _PATTERNS.items():
        found = (hit.groups["value"] for pattern in patterns for hit in hits[pattern])
        if value := next((value for value in found if _is_usable(name, value)), None):
            values[name] = value
    if "model" in values and "/" not in values["model"]:
        values["model"] = values["model"].replace("--", "/", 1)  # as the hub's cache spells it
    return Facts(trainer, values)


def _is_usable(name: str, value: str) -> bool:
    """A log is not to be trusted: no value may pass for an option, or send the scan to another machine."""
    if value.startswith(("-", "[", "{", "$")) or "://" in value or "::" in value:
        return False
    if len(value) > _LONGEST_VALUE or printable(value) != value or value in ("None", "null"):
        return False
    return name != "dataset" or bool(_DATA_PATH.search(value))
