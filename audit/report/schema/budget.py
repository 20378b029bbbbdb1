"""`budget` in report.json."""

from typing import TypedDict

from audit.report.schema.common import StoredHistogram


class RecommendedLimit(TypedDict):
    max_length: int  # as --max-length takes it, so before --reserve is taken off
    examples_cut: int
    tokens_lost: int
    is_the_models_most: bool


class BudgetBasis(TypedDict):
    """All that the cost is worked out from, at any limit and batch size."""

    lengths: StoredHistogram
    targets: StoredHistogram | None
    supervised_starts: StoredHistogram  # of each stretch of supervised tokens
    supervised_stops: StoredHistogram
    runs: list[list[int]]  # the lengths of some runs of neighbouring rows


class EpochCost(TypedDict):
    max_length: int
    batch_size: int
    examples: int
    tokens_fed: int
    tokens_supervised: int | None  # None where no token is singled out for the loss
    tokens_lost: int
    padding_share: float
    grouped_padding_share: float
    packed_sequences: int
    steps: int
    packed_steps: int


class Budget(EpochCost):
    split: str | None  # None for the whole dataset
    resliced: bool  # whether the trainer concatenates and re-slices, and so loses nothing
    recommended: RecommendedLimit | None
    basis: BudgetBasis
