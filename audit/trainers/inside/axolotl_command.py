# mypy: disable-error-code="import-not-found, import-untyped"
"""axolotl's own reading of a launch. words.py describes the interface."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import fire
from axolotl.cli import config as loading
from axolotl.cli.args import TrainerCliArgs
from axolotl.cli.utils import build_command

_MODULE = "axolotl.cli.train"


class _Call(NamedTuple):
    """Of the function that trains."""

    config: str
    overrides: dict[str, Any]


class _Merged(BaseException):
    """Carries the config out once the overrides are in it, before any plugin runs."""


def read_command(program: str, arguments: list[str]) -> dict[str, Any]:
    config, overrides = _through_fire(arguments) if program == _MODULE else _through_click(arguments[1:])
    if "://" in str(config):
        raise ValueError("Its config is on a server. Download that, and name the file")
    of_logging = {field.name for field in dataclasses.fields(TrainerCliArgs)}

    def stop(cfg: Any) -> NoReturn:
        raise _Merged(cfg.to_dict() | {"axolotl_config_path": str(cfg.axolotl_config_path)})

    try:
        with mock.patch.object(loading, "prepare_plugins", stop):
            loading.load_cfg(config, **{key: value for key, value in overrides.items() if key not in of_logging})
    except _Merged as merged:
        return dict(merged.args[0])
    raise ImportError("load_cfg no longer calls prepare_plugins")


def _through_fire(arguments: list[str]) -> _Call:
    calls = []

    def do_cli(config: str = "examples/", **overrides: Any) -> None:
        calls.append(_Call(config, overrides))

    fire.Fire(do_cli, arguments)
    return calls[0]


def _through_click(arguments: list[str]) -> _Call:
    """`axolotl train` hands every word that it does not know to the launcher, which then starts the module."""
    from axolotl.cli import main

    if main.train.make_context("train", list(arguments)).params["sweep"]:
        raise ValueError("--sweep starts several runs. Scan the config of each")
    with mock.patch.object(main, "launch_training") as launch:
        main.train.main(arguments, standalone_mode=False)
    config, launcher, _, overrides, for_the_launcher, _ = launch.call_args.args
    if launcher == "accelerate":
        from accelerate.commands.launch import launch_command_parser as launchers_parser
    elif launcher == "torchrun":
        from torch.distributed.run import get_args_parser as launchers_parser
    elif for_the_launcher:
        raise ValueError(f"It ignores {for_the_launcher[0]} without a word. Its own flags are written with dashes")
    else:
        return _Call(config, overrides)
    if (script := launchers_parser().parse_args([*for_the_launcher, "-m", _MODULE]).training_script) != _MODULE:
        raise ValueError(f"{launcher} would take {script} for the script to run")
    return _through_fire(build_command([config], overrides))
