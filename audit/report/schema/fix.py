"""manifest.json."""

from typing import NotRequired, TypedDict

from audit.report.schema.common import Distribution, Finding, Limits, Place, Provenance


class RowCounts(TypedDict):
    """`kept`, `changed` and `dropped` count input rows, and add up to `rows`."""

    rows: int
    kept: int
    changed: int
    dropped: int
    output_rows: int


class SplitCounts(RowCounts):
    split: str


class SampleChange(Place):
    action: str
    reason: str
    detail: str | None
    length: int | None
    target_length: NotRequired[int | None]
    output_rows: int
    output_lengths: list[int]
    text: list[str] | None  # what was kept beside the cut, and what lies across it
    removed_first: bool
    next_chunk: bool


class SetAside(TypedDict):
    reason: str
    count: int
    samples: list[SampleChange]


class BeforeAndAfter(TypedDict):
    before: Distribution | None
    after: Distribution | None
    targets_before: NotRequired[Distribution | None]
    targets_after: NotRequired[Distribution | None]


class FixRun(TypedDict):
    pieces: int
    reused_measurements: int
    reused_repairs: int


class Manifest(RowCounts, Provenance):
    tool: str
    format: int
    truncated: int
    chunked: int
    strategy: str
    output: str
    dry_run: bool
    limits: Limits
    remaining_errors: list[Finding]
    notes: list[str]
    tokens_before: int
    tokens_after: int
    answers: int
    answers_lost: int
    splits: list[SplitCounts]
    set_aside: list[SetAside]
    sample_cuts: list[SampleChange]
    next_command: str | None
    statistics: BeforeAndAfter
    run: NotRequired[FixRun]
    config: NotRequired[str]  # a trainer's config that trains on the output
    # A dry run has neither.
    emptied_files: NotRequired[list[str]]
    files: NotRequired[list[str]]
