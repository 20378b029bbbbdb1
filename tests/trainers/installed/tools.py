import json
import os
from pathlib import Path

import yaml

from audit.core.settings import resolve
from audit.plan.plan import make_plan
from tests.helpers import prose


def write_config(values, name="train.yaml"):
    Path(name).write_text(yaml.safe_dump(values))
    return name


def changed_config(path, name, **changes):
    return write_config(yaml.safe_load(Path(path).read_text()) | changes, name)


def our_sequences(config, python):
    """For each row, the ids and labels of each of its sequences."""
    plan = make_plan([str(Path(config).absolute())], resolve({"python": python})[0])
    rows = []
    for planned in plan.pieces:
        for batch in planned.batches():
            sequences = plan.context.measurer(planned.layout).measure(batch).sequences
            rows += [
                [(own.ids[row].tolist(), own.labels and own.labels[row].tolist()) for own in sequences]
                for row in range(batch.size)
            ]
    return rows


def column(result, name):
    return result.examples[name].to_list()


def supervised(labels):
    return sum(label != -100 for label in labels[1:])


def alpaca_rows(count=12):
    return [
        {"instruction": prose(5 + 14 * row, row), "input": prose(row % 3 * 9, row), "output": prose(6 + 2 * row, -row)}
        for row in range(count)
    ]


def turns(*speakers, words=20, keys=("from", "value")):
    call = json.dumps({"name": "tide", "arguments": {"port": "north"}})
    texts = (call if speaker == "function_call" else prose(words + at, at) for at, speaker in enumerate(speakers))
    return [dict(zip(keys, turn, strict=True)) for turn in zip(speakers, texts, strict=True)]


def prepared_splits(process, launch):
    """Asks a process that runs a trainer's whole preparation. `launch` is a config's path, or a command's words."""
    print(json.dumps([os.getcwd(), launch]), file=process.stdin, flush=True)
    reply = json.loads(process.stdout.readline())
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply["splits"]
