"""Knows a secret when it sees one: by the name of its setting, by its place in a URL, or by its own form.

In text, a secret gives way to the name of a variable, as in `?token=${AUDIT_SECRET_TOKEN}`, from which it is read back.
"""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from audit.core.errors import AuditError
from audit.core.quoting import listed

_PREFIX = "AUDIT_SECRET_"
_VARIABLE = re.compile(rf"\$\{{({_PREFIX}\w+)\}}")
_URL = re.compile(r"\b[a-z][a-z0-9+]*://[^\s'\"<>]*[^\s'\"<>.,:;)]")
_LOGIN = re.compile(r"(?<=://)[^/?#]+(?=@)")
_PARAMETER = re.compile(r"(?<=[?&])([\w.%-]+)=([^&]+)")
_PLAIN_WORD = re.compile(r"[a-z]{1,8}|\d{1,4}")  # as in ?download=true
_ISSUED_KEY = re.compile(r"\b(hf_[A-Za-z0-9]{30,}|sk-[\w-]{30,}|gh[opsu]_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16})\b")
_SECRET_NAME = re.compile(
    r"(^|_)(token|secret|pass(word|wd|phrase)|credentials?|auth(orization)?|webhook_url|sig(nature)?|apikey)$"
    r"|(^|(api|access|account|secret|private|license|client|auth|wandb|openai)_)key(_id)?$"
)
# In small letters these name a column, as prompt_key does.
_SECRET_VARIABLE = re.compile(r"[A-Z0-9_]+_(KEY|PAT|PASS|PWD|DSN)")
# These name a tokenizer's tokens.
_TOKEN_OF_A_TOKENIZER = re.compile(r"(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|stop|image|video|audio|special)_token$")
_ASSIGNMENT = re.compile(r"([\w-]+)[\"']?(?:\s*[:=]\s*|(?<=token) +)[\"']?([\w.+/=-]{4,})(?![\w.+/=(\[-])")
_INLINE_SETTINGS = re.compile(r"([\w.+-]+=)?\{.*\}")
_INLINE_PAIR = re.compile(r"([\w-]+)([\"']?\s*:\s*[\"']?)([^\s\"',${}\[][^\s\"',}]*)")
_LISTED_VARIABLE = re.compile(r"(?<=[,=])([A-Z][A-Z0-9_]*)(=)([^\s\"',$][^\s\"',]*)")  # as in --export=ALL,HF_TOKEN=...
_NUMBERS_OR_TRUTH = re.compile(r"[\d,.]{0,15}|true|false", re.IGNORECASE)
_NO_VALUES = ("true", "false", "null", "none")
_VARIABLES_KEY = "env"


class Secret(NamedTuple):
    place: tuple[str, ...]  # the keys that lead to it in a config
    value: str


def is_secret_name(name: str) -> bool:
    plain = re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_NAME.search(plain) or _SECRET_VARIABLE.fullmatch(name)) and not _TOKEN_OF_A_TOKENIZER.search(
        plain
    )


def hidden(text: str, spares_links: bool = False) -> str:
    """`text` with a variable's name in place of each secret that shows itself as one.

    With `spares_links`, for a page that people read, a URL loses only the parameters that are named as secrets.
    """
    if _INLINE_SETTINGS.fullmatch(text):  # as in --model_init_kwargs '{"token": "..."}'
        text = _INLINE_PAIR.sub(_hidden_in_pair, text)
    text = _LISTED_VARIABLE.sub(_hidden_in_pair, text)
    return _ISSUED_KEY.sub(placeholder("key"), _URL.sub(lambda url: _hidden_in_url(url[0], spares_links), text))


def placeholder(name: str) -> str:
    return "${" + _PREFIX + re.sub(r"\W", "_", name.upper()) + "}"


def _hidden_in_pair(pair: re.Match[str]) -> str:
    name, colon, value = pair.groups()
    return name + colon + placeholder(name) if is_secret_name(name) and value.lower() not in _NO_VALUES else pair[0]


def _hidden_in_url(url: str, spares_links: bool) -> str:
    def parameter(found: re.Match[str]) -> str:
        name, value = found.groups()
        is_plain = (spares_links or _PLAIN_WORD.fullmatch(value)) and not is_secret_name(name)
        return found[0] if is_plain else f"{name}={placeholder(name)}"

    # Other stores put a container or a revision before the @, and have no password there.
    def login(found: re.Match[str]) -> str:
        return placeholder("login") if url.startswith("http") or ":" in found[0] else found[0]

    return _PARAMETER.sub(parameter, _LOGIN.sub(login, url))


def variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(_VARIABLE.findall(text)))


def restored(address: str) -> str:
    """An address as a report gives it, with its secrets taken from their variables."""
    if unset := [name for name in variables_in(address) if name not in os.environ]:
        raise AuditError(
            f"A secret was left out of {address}. Put it in the variable {unset[0]}, or name the whole address."
        )
    return _VARIABLE.sub(lambda found: os.environ[found[1]], address)


def without_secrets(values: Any, place: tuple[str, ...] = ()) -> tuple[Any, list[Secret]]:
    """A config's values, less the settings that hold a secret; and those."""
    if isinstance(values, str):
        return hidden(values), [Secret(place, values)] if hidden(values) != values else []
    if isinstance(values, list):
        items = [without_secrets(item, place) for item in values]
        return [item for item, _ in items], [secret for _, own in items for secret in own]
    if not isinstance(values, dict):
        return values, []
    kept, secrets = {}, []
    for key, value in values.items():
        if _is_secret_setting((*place, str(key)), value):
            secrets.append(Secret((*place, str(key)), str(value)))
        else:
            kept[key], own = without_secrets(value, (*place, str(key)))
            secrets += own
    return kept, secrets


def _is_secret_setting(place: tuple[str, ...], value: Any) -> bool:
    if value is None or isinstance(value, bool | dict) or value == "":
        return False
    # Nothing says what a variable is for, so any text in one may be a secret.
    is_a_variable = place[-2:-1] == (_VARIABLES_KEY,) and not _NUMBERS_OR_TRUTH.fullmatch(str(value))
    return is_a_variable or is_secret_name(place[-1])


def split_secret_words(words: Sequence[str]) -> tuple[list[str], list[Secret]]:
    """A command's words, less each `NAME=value`, `--name=value` and `--name value` that gives a secret; and those."""
    kept: list[str] = []
    secrets = []
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        name, has_value, value = word.partition("=")
        takes_next = word.startswith("--") and not has_value and bool(remaining) and not remaining[0].startswith("-")
        value = remaining[0] if takes_next else value
        if value and value.lower() not in _NO_VALUES and is_secret_name(name.lstrip("-+")):
            secrets.append(Secret((_VARIABLES_KEY, name) if name.isupper() else (name.lstrip("-+"),), value))
            del remaining[: int(takes_next)]
        else:
            kept.append(hidden(word))
    return kept, secrets


def public_words(words: Sequence[str]) -> list[str]:
    return split_secret_words(words)[0]


def holds_a_secret(text: str) -> bool:
    """For a script or a file of settings, in any syntax."""
    assigned = (name for name, value in _ASSIGNMENT.findall(text) if value.lower() not in _NO_VALUES)
    return any(map(is_secret_name, assigned)) or hidden(text) != text


def how_to_supply(secrets: list[Secret]) -> list[str]:
    """The sentence that goes with a copy of a config or a command, if it had secrets."""
    steps = "; ".join(dict.fromkeys(map(_way_to_supply, secrets)))
    return [f"What may be secret was left out. When you train, {steps}."] if steps else []


def _way_to_supply(secret: Secret) -> str:
    name = secret.place[-1]
    if not _is_secret_setting(secret.place, secret.value):
        return f"replace {listed(variables_in(hidden(secret.value)))} in {name}"
    if secret.place[-2:-1] == (_VARIABLES_KEY,):
        return f"set the variable {name}"
    if name in ("hub_token", "hf_hub_token", "hf_token", "token"):
        return f"set the variable HF_TOKEN in place of {name}"
    return f"pass {'.'.join(secret.place)} on the trainer's command line"
