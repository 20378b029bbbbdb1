"""Runs in mlx-lm's interpreter: its own `main`, up to the model. Each line of input is a folder and a command."""

import json
import os
import sys
from unittest import mock


def fed(dataset, arguments):
    """Each row's ids and labels, and the tokens in all the batches of one pass."""
    rows = [dataset.process(dataset[row]) for row in range(len(dataset))]
    batches = iterate_batches(CacheDataset(dataset), arguments.batch_size, arguments.max_seq_length) if rows else ()
    return {
        "rows": [{"input_ids": ids, "labels": [-100] * offset + ids[offset:]} for ids, offset in rows],
        "tokens": sum(lengths[:, 1].sum().item() for _, lengths in batches),
    }


def prepared(words):
    with mock.patch.object(lora, "run") as run, mock.patch.object(sys, "argv", ["lora", *words]):
        lora.main()
    [arguments] = run.call_args.args
    return [fed(dataset, arguments) for dataset in load_dataset(arguments, load_tokenizer(arguments.model))]


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from mlx_lm import lora
    from mlx_lm.tuner.datasets import CacheDataset, load_dataset
    from mlx_lm.tuner.trainer import iterate_batches
    from mlx_lm.utils import load_tokenizer

    for line in sys.stdin:
        folder, command = json.loads(line)
        os.chdir(folder)
        try:
            reply = {"splits": prepared(json.loads(command))}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)
