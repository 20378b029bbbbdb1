"""The budget, against TRL's packing and transformers' samplers."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset
from transformers.trainer_pt_utils import get_length_grouped_indices
from trl import pack_dataset

import audit
from tests.helpers import SMOL

CHANCE = np.random.default_rng(0)
LENGTHS = {
    "few": CHANCE.integers(1, 400, 300),
    "long tail": CHANCE.lognormal(4, 1, 4500).astype(int) + 1,
    "short": CHANCE.integers(5, 26, 3080),
    "sorted": np.sort(CHANCE.integers(1, 300, 6000)),
    "too many to look at": CHANCE.lognormal(3, 0.8, 40_000).astype(int) + 1,
}


def stored(lengths):
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    table = pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.full(offsets[-1], 7, np.int32))})
    pq.write_table(table, "a.parquet", row_group_size=1700)
    return Dataset(table)


def budget_at(limit, **options):
    return audit.scan("a.parquet", max_length=limit, vocab_size=8, **options).report["budget"]


@pytest.mark.parametrize("kind", LENGTHS)
@pytest.mark.parametrize("limit", [128, 2048])
def test_packed_sequences(kind, limit):
    theirs = len(pack_dataset(stored(LENGTHS[kind]), limit))
    assert budget_at(limit)["packed_sequences"] == pytest.approx(theirs, rel=0.02)


def test_packed_chats(data):
    result = audit.scan(data / "glaive_toolcall_en", model=SMOL, max_length=1024)
    theirs = len(pack_dataset(stored(result.examples["length"].to_numpy()), 1024))
    assert result.report["budget"]["packed_sequences"] == theirs


@pytest.mark.parametrize(("kind", "batch_size"), [("few", 8), ("long tail", 32)])
def test_padding(kind, batch_size):
    stored(LENGTHS[kind])
    lengths, generator = np.minimum(LENGTHS[kind], 256), torch.Generator().manual_seed(0)

    def share(order):
        batches = (lengths[order[start : start + batch_size]] for start in range(0, len(order), batch_size))
        return 1 - lengths.sum() / sum(len(batch) * batch.max() for batch in batches)

    shuffled = [share(torch.randperm(len(lengths), generator=generator).tolist()) for _ in range(20)]
    grouped = [share(get_length_grouped_indices(lengths.tolist(), batch_size, generator=generator)) for _ in range(20)]
    budget = budget_at(256, batch_size=batch_size)
    assert budget["padding_share"] == pytest.approx(np.mean(shuffled), abs=0.01)
    assert budget["grouped_padding_share"] == pytest.approx(np.mean(grouped), abs=0.01)
