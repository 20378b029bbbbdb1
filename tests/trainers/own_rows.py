"""Chats that can be told apart by their ids, and the check that a fix leaves each in its split."""

import pyarrow.parquet as pq

from tests.helpers import SMOL, encode, prose


def tagged_chats(numbers, is_long=lambda number: number % 4 == 2):
    """Every message names its row, so every chunk does too. A long one has about 300 tokens, and the others 60."""
    return [
        {
            "id": number,
            "url": f"https://example.org/{'a' * 4000}",  # Of a tiny output, a fix measures every row again.
            "messages": [
                {"role": role, "content": f"In Row{number}x {prose(25 if is_long(number) else 4, number + turn)}"}
                for turn, role in enumerate(["user", "assistant"] * (4 if is_long(number) else 1))
            ],
        }
        for number in numbers
    ]


def rows_fed(prepared, numbers=range(60)):
    """The number of the row that each prepared example came from."""
    tags = {number: f" {str(list(encode(SMOL, f' Row{number}x', False)))[1:-1]}," for number in numbers}
    found = ([number for number, tag in tags.items() if tag in str(own["input_ids"])] for own in prepared)
    return [number for (number,) in found]


def became(manifest, numbers_of):
    """How many rows each touched row became. `numbers_of` has the numbers of each file's rows, by its name."""
    log = pq.read_table(f"{manifest['output']}/.audit/changes").to_pylist()
    return {numbers_of[own["file"]][own["row"]]: len(own["output_rows"]) for own in log}


def expected(rows, outputs):
    return [number for number in rows for _ in range(outputs.get(number, 1))]
