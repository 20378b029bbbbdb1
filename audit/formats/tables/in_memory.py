"""Datasets and tables in memory, laid out as files so that they take the same path as any other."""

import os
from typing import Any

import pyarrow as pa

from audit.core.errors import AuditError

_ROWS_A_BATCH = 4096


def save(dataset: Any, folder: str) -> str:
    try:
        return _save(dataset, folder)
    except pa.ArrowException as error:
        raise AuditError(f"This table cannot be stored ({error}). Select the columns that the trainer uses.") from error


def _save(dataset: Any, folder: str) -> str:
    """Returns the path to read. A `datasets` object is saved as `save_to_disk` saves it, and a table as Parquet."""
    if hasattr(dataset, "save_to_disk"):
        import datasets

        parts = list(dataset.values()) if isinstance(dataset, dict) else [dataset]
        if any(part.format["type"] == "custom" for part in parts):
            raise AuditError("This dataset has a transform, which a scan cannot see through. Apply it with map().")
        if not any(map(len, parts)):
            raise AuditError("The dataset has no rows.")
        bars_were_on = not datasets.are_progress_bars_disabled()
        datasets.disable_progress_bars()
        try:
            dataset.with_format(None).save_to_disk(folder)
        finally:
            if bars_were_on:
                datasets.enable_progress_bars()
        return folder
    if type(dataset).__module__.startswith("polars"):
        dataset = (dataset.collect() if hasattr(dataset, "collect") else dataset).to_arrow()
    if isinstance(dataset, pa.RecordBatch):
        dataset = pa.Table.from_batches([dataset])
    if not isinstance(dataset, pa.Table):
        raise AuditError(
            "dataset takes a path, a list of paths, a datasets.Dataset or DatasetDict, or an Arrow or Polars "
            f"table; not {type(dataset).__name__}."
        )
    import pyarrow.parquet as pq

    os.makedirs(folder)
    pq.write_table(dataset, os.path.join(folder, "data.parquet"), row_group_size=_ROWS_A_BATCH)
    return folder
