"""The rules that only the whole dataset can settle. Each looks at the rows that share their ids with another."""

from __future__ import annotations

from typing import TYPE_CHECKING

from audit.rules.base import dataset_rule

if TYPE_CHECKING:
    import polars as pl


@dataset_rule(
    name="duplicate-example",
    severity="warning",
    title="a copy of an earlier example",
    relation="the same ids as",
    happens="The example weighs more than the others, and is more likely to be learnt by heart.",
    why="An earlier row of the same split gives the model exactly the same ids.",
    advice="If the copies are not meant, set them aside with "
    "`audit fix --strategy drop --drop-rule duplicate-example`.",
)
def duplicate_example(groups: pl.DataFrame) -> pl.Series:
    import polars as pl

    return groups.select(pl.col("first").min().over("key", "split")).to_series()


@dataset_rule(
    name="split-overlap",
    severity="warning",
    title="a training example that is also in another split",
    relation="also in another split, as",
    happens="The model is evaluated on what it was trained on, so its scores are too high.",
    why="A row of a split that is not for training gives the model exactly the same ids. It is an error "
    "where that holds for every example of an evaluation split, unless that has only one or two.",
    advice="`audit fix --strategy drop --drop-rule split-overlap` sets the training rows aside, and "
    "leaves the other splits whole.",
)
def split_overlap(groups: pl.DataFrame) -> pl.Series:
    import polars as pl

    first_held_out = pl.when(~pl.col("is_training")).then("first").min().over("key")
    return groups.select(pl.when("is_training").then(first_held_out)).to_series()


@dataset_rule(
    name="conflicting-labels",
    severity="warning",
    title="one input with several labels",
    relation="the same ids but another label than",
    happens="The loss pulls both ways, and no model can get all of these rows right.",
    why="Rows that give the model exactly the same ids have different labels.",
    advice="Decide which label is right, or set all of them aside with "
    "`audit fix --strategy drop --drop-rule conflicting-labels`.",
)
def conflicting_labels(groups: pl.DataFrame) -> pl.Series:
    import polars as pl

    has_label = pl.col("label") != 0
    groups = groups.with_columns(earliest=pl.when(has_label).then("first").min().over("key"))
    groups = groups.with_columns(differs=has_label & (pl.col("first").min().over("key", "label") != pl.col("earliest")))
    first_that_differs = pl.when("differs").then("first").min().over("key")
    return groups.select(pl.when("differs").then("earliest").when(has_label).then(first_that_differs)).to_series()
