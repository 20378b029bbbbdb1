"""Seeded mutation of every format. Any outcome but a result or a clear refusal is a fault, as is a lost row."""

import gzip
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.formats.ids.test_token_files import write_internevo, write_llmc, write_megatron
from tests.formats.tables.test_mds_and_webdataset import write_mds, write_tar
from tests.formats.test_round_trips import delimited, write_ipc
from tests.formats.text.test_conllu import sentence
from tests.helpers import GPT2, SMOL, chat, prose

CASES = int(os.environ.get("FUZZ_CASES", 630))
ROWS = [{"id": "1", "text": 'say "é", then'}, {"id": "2", "text": prose(40)}, {"id": "3", "text": "end"}]
IDS = [[1, 2, 3], list(range(5, 45)), [7, 8]]
PIECES = [
    b'"',
    b'""',
    b"\\",
    b"\n",
    b"\r",
    b"\r\n",
    b",",
    b"\t",
    b";",
    b"{",
    b"}",
    b"[",
    b"]",
    b":",
    b"\0",
    b"\xff",
    b"\xe9",
    b" ",
    b"null",
    b"-1",
    b"\\ud800",
    b"\xef\xbb\xbf",
]


def saved(content):
    return lambda name: Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


SEEDS = {
    "a.jsonl": saved(lines(ROWS)),
    "ids.jsonl": saved(lines({"input_ids": ids, "labels": ids, "attention_mask": [1] * len(ids)} for ids in IDS)),
    "chat.jsonl": saved(
        lines({"messages": chat(*sizes, system="s"), "tools": "[]"} for sizes in ([1, 1], [3] * 6, [1, 1]))
    ),
    "a.jsonl.gz": saved(gzip.compress(lines(ROWS).encode(), mtime=0)),
    "utf16.jsonl": saved(lines(ROWS).encode("utf-16")),
    "array.json": saved(json.dumps(ROWS, indent=1)),
    "key.json": saved(json.dumps({"v": 1, "data": ROWS, "z": [2]})),
    "a.csv": saved(delimited(ROWS)),
    "a.tsv": saved(delimited(ROWS, "\t")),
    "a.txt": saved("\n\n".join(row["text"] for row in ROWS)),
    "a.conllu": saved(sentence("a", 1) + sentence("b", 6) + sentence("c", 6, lambda number: number - 1)),
    "cp1251.csv": saved(delimited([row | {"id": "густой туман"} for row in ROWS]).replace("é", "e").encode("cp1251")),
    "a.parquet": lambda name: pq.write_table(pa.Table.from_pylist(ROWS), name, compression="none"),
    "a.arrow": lambda name: write_ipc(pa.table({"input_ids": IDS}), name, pa.ipc.new_stream),
    "megatron.bin": lambda name: write_megatron(name[:-4], IDS, [0, 1, 3]),
    "intern.bin": lambda name: write_internevo(name, IDS),
    "bare.bin": lambda name: np.array([1, 50256, *range(40), 50256, 5], np.uint16).tofile(name),
    "llmc.bin": lambda name: write_llmc(name, [50256, 1, 50256, *range(400), 50256, 5]),
    "stream.npy": lambda name: np.save(name, np.array([1, 50256, *range(200), 50256, 5], np.uint16)),
    "text.mds": lambda name: write_mds(name, {"id": "json", "text": "str"}, ROWS),
    "ids.mds": lambda name: write_mds(name, {"tokens": "ndarray"}, [{"tokens": ids} for ids in IDS]),
    "a.tar": lambda name: write_tar(name, [{"txt": row["text"].encode(), "cls": b"1"} for row in ROWS]),
    "rows.npy": lambda name: np.save(name, np.arange(320, dtype=np.uint16).reshape(-1, 32)),
}


def mutated(content, chance):
    """Half of the mutants keep their size, since most binary formats notice any other at once."""
    keeps_size = chance.random() < 0.5
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, size = chance.randrange(len(content) + 1), chance.choice([0, 1, 1, 1, 8])
        new = chance.choice(
            [chance.choice(PIECES), chance.randbytes(size), content[chance.randrange(len(content) + 1) :][:20], b""]
        )
        if keeps_size:
            content = (content[:at] + new + content[at + len(new) :])[: len(content)]
        else:
            content = content[:at] if chance.random() < 0.05 else content[:at] + new + content[at + size :]
    return content


@pytest.mark.parametrize("name", SEEDS)
def test_mutations(name):
    chance = random.Random(name)
    repaired_mutants = 0
    for case in range(CASES // len(SEEDS)):
        shutil.rmtree("in", ignore_errors=True)
        Path("in").mkdir()
        SEEDS[name](f"in/{name}")
        victim = chance.choice(sorted(Path("in").iterdir()))
        seed = victim.read_bytes()
        content = mutated(seed, chance) if case else seed
        if name.endswith(".gz") and case % 2:  # Its checksum stops every mutant that was made from outside.
            content = gzip.compress(mutated(gzip.decompress(seed), chance), mtime=0)
        victim.write_bytes(content)
        options = {
            "model": SMOL if "chat" in name else GPT2,
            "max_length": 45 if "chat" in name else 16,
            "dtype": "uint16",
        }
        options["sample_by"] = chance.choice(["line", "paragraph", "file"])
        print(case, options, content)
        try:
            before = audit.scan("in", **options).report
            result = audit.fix("in", strategy="chunk", overwrite=True, **options)
        except audit.AuditError:
            assert content != seed, "the unchanged seed must work"
            continue
        assert result.kept + result.changed + result.dropped == before["examples"]
        # Only the main column is named: an optional one may have gone with the rows that were set aside.
        columns = dict(list(before["shapes"][0]["columns"].items())[:1])
        after = audit.scan("in-fixed", column=columns, **options).report
        assert (after["examples"], after["examples_with_errors"]) == (result.manifest["output_rows"], 0)
        assert after["tokens"] == result.manifest["tokens_after"]
        repaired_mutants += content != seed
    assert repaired_mutants, "every mutant was refused, so the checks above saw only the unchanged seed"
