"""Follows the rows that a config chose through the repair, to the files that will hold them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from audit.core.arrays import Ints, Mask, offsets_of, to_numpy
from audit.fixing.choice import Choice, Share
from audit.fixing.repair import CHANGES, RepairedFile
from audit.pipeline.parts import read_part
from audit.report.schema.fix import SplitCounts
from audit.trainers.base import Reading
from audit.trainers.config import WrittenDataset
from audit.trainers.rehearsal import TRAINING


@dataclass(frozen=True, eq=False)
class Portion:
    """What became of a share. Each array has a value for each row that is written."""

    share: Share
    name: str  # of its file in the output
    rows: Ints  # among the repaired rows of the input file
    origins: Ints  # the input row that it came from
    is_changed: Mask
    was_measured: bool  # whether as the dataset that takes it


def portions_of(choice: Choice, files: list[RepairedFile]) -> list[Portion]:
    """In the order of the shares."""
    portions = {}
    for file in files:
        shares = choice.shares_of.get(file.source.name, [])
        outputs, is_changed = fates_of(file) if shares else (np.zeros(0, np.int64), np.zeros(0, bool))
        firsts = offsets_of(outputs)
        for share in shares:
            counts = outputs[share.rows]
            origins = np.repeat(share.rows, counts)
            within = np.arange(len(origins)) - np.repeat(offsets_of(counts)[:-1], counts)
            name = choice.name_in_output(share, file.output.name)
            rows, was_measured = firsts[origins] + within, choice.was_measured_as_taken(share)
            portions[share] = Portion(share, name, rows, origins, is_changed[origins], was_measured)
    return [portions[share] for share in choice.shares if share in portions]


def fates_of(file: RepairedFile) -> tuple[Ints, Mask]:
    """For each input row: how many rows it became, and whether it was touched."""
    outputs, is_changed = np.ones(file.counts["rows"], np.int64), np.zeros(file.counts["rows"], bool)
    for table in (table for base in file.parts for table in read_part(base + CHANGES)):
        rows = to_numpy(table.column("row"))
        outputs[rows], is_changed[rows] = to_numpy(table.column("output_rows").value_lengths()), True
    return outputs, is_changed


def split_counts(portions: list[Portion]) -> list[SplitCounts]:
    """A row counts once in each portion that has it, and as often as it is written among `output_rows`."""
    splits: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for portion in portions:
        rows, left, changed = (
            len(np.unique(own)) for own in (portion.share.rows, portion.origins, portion.origins[portion.is_changed])
        )
        splits[portion.share.split].update(rows=rows, left=left, changed=changed, output_rows=len(portion.rows))
    return [
        {
            "split": split,
            "rows": own["rows"],
            "kept": own["left"] - own["changed"],
            "changed": own["changed"],
            "dropped": own["rows"] - own["left"],
            "output_rows": own["output_rows"],
        }
        for split, own in splits.items()
    ]


def written_datasets(
    reading: Reading, portions: list[Portion], made: dict[str, list[str]]
) -> tuple[WrittenDataset, ...]:
    """`made` has the data files that were written, by the name meant for them."""
    files: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    for portion in portions:
        files[portion.share.dataset, portion.share.split] += made.get(portion.name, ())
    datasets: dict[str, WrittenDataset] = {}
    for number, source in enumerate(reading.datasets):
        parts = [(split != TRAINING, own) for (dataset, split), own in files.items() if dataset == number and own]
        for is_eval, own in sorted(parts) if source.name in reading.files_of else [(source.is_eval, [])]:
            name = source.name
            while name in datasets:
                name += "_eval" if is_eval else "_again"
            datasets[name] = WrittenDataset(name, source, is_eval, own)
    return tuple(datasets.values())
