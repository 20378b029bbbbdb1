"""The settings and the words with which mlx-lm trains on a fix's output."""

import os
from collections.abc import Sequence

from audit.core import storage
from audit.core.errors import Refusal
from audit.core.records import Json
from audit.trainers.config import TrainerConfig, Written, WrittenDataset, loader_of
from audit.trainers.mlx_datasets import FEATURES, SOURCE, USE


def with_output(config: TrainerConfig, written: Written) -> Json:
    if not config.values.get("hf_dataset") and (folder := _loadable_folder(written.datasets)) is not None:
        return config.values | {"data": config.spelled(os.path.normpath(storage.join(written.output, folder)))}
    sources: dict[int, Json] = {}
    for dataset in written.datasets:
        entry = dataset.source.entry
        if not dataset.files:
            raise Refusal(f"{dataset.name} was not read, so the output would lack it. Download it, and name its files.")
        features = {key: entry[key] for key in FEATURES if key in entry}
        usual: Json = {"path": loader_of(dataset.files[0]), "config": {"data_files": {}}} | features
        source = sources.setdefault(entry.get(SOURCE, 0), usual)
        source[f"{entry[USE]}_split"] = entry[USE]
        paths = [config.spelled(storage.join(written.output, name)) for name in dataset.files]
        source["config"]["data_files"][entry[USE]] = paths
    if any("train_split" in source and "valid_split" not in source for source in sources.values()):
        raise Refusal(
            "mlx-lm loads the repaired files only through hf_dataset, which needs rows to validate on. Nothing was "
            "written. Name the dataset under hf_dataset in a config, with a train_split and a valid_split."
        )
    kept = {key: value for key, value in config.values.items() if key != "data"}
    return kept | {"hf_dataset": list(sources.values())}


def _loadable_folder(datasets: Sequence[WrittenDataset]) -> str | None:
    """Where the files have the names that it looks for in a folder."""
    folder = os.path.dirname("".join(datasets[0].files[:1]))
    are_named = all(own.files == [os.path.join(folder, f"{own.source.entry[USE]}.jsonl")] for own in datasets)
    return folder if are_named else None


def with_flags(words: Sequence[str], flags: Json) -> list[str]:
    """Each flag keeps its place and gets its new value; None removes it. A flag may be cut short."""
    changed, unseen, rest = [], dict(flags), iter(words)
    for word in rest:
        is_short = word.startswith("-c")
        spelt = "--config" if is_short else word.partition("=")[0]
        flag = next((own for own in flags if len(spelt) > 2 and own.startswith(spelt)), None)
        if flag is None:
            changed.append(word)
            continue
        if word in (spelt, "-c"):
            next(rest, None)
        unseen.pop(flag, None)
        changed += [] if flags[flag] is None else [flag, str(flags[flag])]
    return changed + [word for flag, value in unseen.items() if value is not None for word in (flag, str(value))]
