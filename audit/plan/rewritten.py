"""From a fix's output back to a config that trains on it."""

from dataclasses import replace

from audit.core import storage
from audit.core.quoting import shell_command
from audit.core.secrets import hidden, without_secrets
from audit.core.settings import Settings, as_flags
from audit.plan.plan import Plan, make_plan
from audit.trainers.base import Reading
from audit.trainers.config import TrainerConfig, Written


def rescan_command(config: str, settings: Settings) -> str:
    return shell_command(["audit", "scan", storage.relative_to_here(config), *as_flags(_for_the_output(settings))])


def _for_the_output(settings: Settings) -> Settings:
    """The new config holds what the flags overrode."""
    return replace(settings, model=None, max_length=None, exclude=())


def write_config(reading: Reading, written: Written, stage: str) -> TrainerConfig | None:
    """Stages all that the trainer needs to train on `written.output`. Returns its config, as it will lie there."""
    values, contents = reading.trainer.rewritten(reading, written)
    config = None
    if reading.config:
        # Among the data, a loader would take a file called train.yaml for the train split.
        name = f".audit/{reading.config.name}"
        contents[name] = reading.config.dumped(without_secrets(values)[0])
        config = replace(reading.config, path=storage.join(written.output, name), values=values, parser=None)
    for own, content in contents.items():
        storage.write_bytes(storage.join(stage, own), hidden(content.decode()).encode())
    return config


def plan_of_output(plan: Plan, config: TrainerConfig) -> Plan:
    """As a scan of the rewritten config would make it, but with the trainer's processes that are running."""
    return make_plan([config.path], _for_the_output(plan.settings), config=config, running=plan.context.session)
