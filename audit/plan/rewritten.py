"""From a fix's output back to a config that trains on it."""

from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import shell_command
from audit.core.secrets import hidden, without_secrets
from audit.core.settings import Settings, as_flags
from audit.trainers.base import Reading
from audit.trainers.config import Written, WrittenDataset


def rescan_command(config: str, settings: Settings) -> str:
    """The new config holds what the flags overrode."""
    flags = as_flags(replace(settings, model=None, max_length=None, exclude=()))
    return shell_command(["audit", "scan", storage.relative_to_here(config), *flags])


def write_config(
    reading: Reading, names: dict[str, str | None], holds_ids: bool, stage: str, output: str
) -> str | None:
    """Stages all that the trainer needs to train on the output. Returns the path that its config will have."""
    sources = reading.files_of or {"train": list(names)}
    files = {dataset: [name for own in stored if (name := names.get(own))] for dataset, stored in sources.items()}
    if reading.config and (emptied := [dataset for dataset, own in files.items() if not own]):
        raise AuditError(f"No row of {emptied[0]} would be left. Remove it from {reading.config.name}, or mend it.")
    datasets = tuple(WrittenDataset(own.name, own, own.is_eval, files.get(own.name, [])) for own in reading.datasets)
    values, contents = reading.trainer.rewritten(reading, Written(output, files, holds_ids, datasets))
    name = None
    if reading.config:
        # Among the data, a loader would take a file called train.yaml for the train split.
        name = f".audit/{reading.config.name}"
        contents[name] = reading.config.dumped(without_secrets(values)[0])
    for own, content in contents.items():
        storage.write_bytes(storage.join(stage, own), hidden(content.decode()).encode())
    return storage.join(output, name) if name else None
