"""The table in `.audit/changes/`: one row for each input row that was changed or set aside."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, list_array, number_array, offsets_of, sparse_string_array, string_array
from audit.core.measurements import Columns
from audit.core.records import Flag
from audit.repair.base import Outcome


def _numbers(values: Iterable[int]) -> pa.Array:
    return number_array(np.fromiter(values, np.int64))


def _spans(results: list[Outcome]) -> pa.Array:
    """For each row, the parts of it that each of its outputs holds."""
    spans = [[(n, kept) for n, output in enumerate(outcome.outputs) for kept in output.kept] for outcome in results]
    flat = [span for own in spans for span in own]
    fields = {
        "output": _numbers(number for number, _ in flat),
        "column": string_array([kept.column for _, kept in flat]),
        "unit": string_array([kept.unit for _, kept in flat]),
        "start": _numbers(kept.start for _, kept in flat),
        "stop": _numbers(kept.stop for _, kept in flat),
    }
    structs = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    return list_array(structs, offsets_of(list(map(len, spans))))


def change_table(
    outcomes: dict[int, Outcome],
    first_row: int,
    first_output: int,
    lines: Ints | None,
    columns: Columns,
    details: list[str | None],
) -> pa.RecordBatch:
    """Output rows are numbered from `first_output` within the piece; `write_change_log` places the piece."""
    rows = np.array(list(outcomes), np.int64)
    results = list(outcomes.values())
    counts = np.array([len(outcome.outputs) for outcome in results], np.int64)
    offsets = offsets_of(counts)
    # Each row before this one in the batch gave one output row, unless it too was changed.
    numbers = np.repeat(first_output + rows - np.arange(len(rows)), counts) + np.arange(offsets[-1])
    own_details = {index: detail for index, row in enumerate(outcomes) if (detail := details[row])}
    arrays = {
        "row": number_array(rows + first_row),
        "line": number_array(
            rows if lines is None else lines[rows], np.zeros(len(rows), bool) if lines is None else lines[rows] > 0
        ),
        "action": string_array([outcome.action for outcome in results]),
        "reason": string_array([outcome.reason for outcome in results]),
        "detail": sparse_string_array(own_details, len(rows)),
        "length": number_array(columns["length"][rows], columns["flags"][rows] & Flag.UNMEASURED == 0),
        "output_lengths": list_array(_numbers(o.verdict.length for r in results for o in r.outputs), offsets),
        "spans": _spans(results),
        "output_rows": list_array(number_array(numbers), offsets),
    }
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))
