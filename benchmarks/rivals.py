"""What audit is compared with. Each runs as a whole process, and prints its totals as JSON."""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def _parquet_files(dataset: str) -> list[str]:
    return sorted(map(str, Path(dataset).rglob("*.parquet"))) or [dataset]


def recipe(dataset: str, model: str, processes: str) -> dict[str, int]:
    """load_dataset, AutoTokenizer and a batched map, keeping only what a scan keeps."""
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = load_dataset("parquet", data_files=_parquet_files(dataset), split="train")

    def measure(batch: dict[str, Any]) -> dict[str, list[int]]:
        if "messages" in batch:
            ids = tokenizer.apply_chat_template(batch["messages"])["input_ids"]
        else:
            ids = tokenizer(batch["text"])["input_ids"]
        return {"length": list(map(len, ids)), "max_id": [max(row, default=0) for row in ids]}

    workers = int(processes) if processes != "1" else None
    table = rows.map(measure, batched=True, num_proc=workers, remove_columns=rows.column_names).data.to_pydict()
    return {"examples": len(table["length"]), "tokens": sum(table["length"]), "largest_id": max(table["max_id"])}


def floor(dataset: str, model: str) -> dict[str, int]:
    """Two threads that read, encode with tokenizers 1.x and reduce, and do nothing else."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy as np
    import pyarrow.parquet as pq
    import tokenizers

    tokenizers.set_max_threads(1)
    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json").compile()

    def measure(path: str) -> tuple[int, int, int]:
        examples = tokens = largest = 0
        for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"], use_threads=False):
            rows = [np.from_dlpack(row.ids_dlpack) for row in tokenizer.encode_batch(batch.column(0).to_pylist())]
            lengths = np.fromiter(map(len, rows), np.int64)
            maxima = np.maximum.reduceat(np.concatenate(rows), (lengths.cumsum() - lengths)[lengths > 0])
            examples, tokens, largest = examples + len(rows), tokens + int(lengths.sum()), max(largest, maxima.max())
        return examples, tokens, int(largest)

    with ThreadPoolExecutor(2) as pool:
        examples, tokens, largest = zip(*pool.map(measure, _parquet_files(dataset)), strict=True)
    return {"examples": sum(examples), "tokens": sum(tokens), "largest_id": max(largest)}


def compile_only(model: str) -> dict[str, int]:
    """What any scan that needs the tokenizer must do before its first row."""
    import tokenizers

    return {"size": tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json").compile().get_vocab_size()}


def semchunk(dataset: str, model: str) -> dict[str, int]:
    """Only chunks the texts, with two processes. It writes nothing."""
    import pyarrow.parquet as pq
    import semchunk
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    texts = [text for path in _parquet_files(dataset) for text in pq.read_table(path)["text"].to_pylist()]
    chunker = semchunk.chunkerify(lambda text: len(tokenizer.encode(text)), 512)
    return {"chunks": sum(map(len, chunker(texts, processes=2)))}


if __name__ == "__main__":
    rivals: dict[str, Any] = {"recipe": recipe, "floor": floor, "compile": compile_only, "semchunk": semchunk}
    print(json.dumps(rivals[sys.argv[1]](*sys.argv[2:])))
