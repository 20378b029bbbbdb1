"""The rules that only the whole dataset can settle. Each looks at the rows that share their ids with another."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Ints
from audit.rules.base import SameIds, dataset_rule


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
def duplicate_example(rows: SameIds) -> Ints:
    first = rows.first_where(np.ones(len(rows.group), bool), also_sharing=rows.split)
    return np.where(first == np.arange(len(first)), -1, first)


@dataset_rule(
    name="split-overlap",
    severity="warning",
    title="a training example that is also in another split",
    relation="also in another split, as",
    happens="The model is evaluated on what it was trained on, so its scores are too high.",
    why="A row of a split that is not for training gives the model exactly the same ids.",
    advice="`audit fix --strategy drop --drop-rule split-overlap` sets the training rows aside, and "
    "leaves the other splits whole.",
)
def split_overlap(rows: SameIds) -> Ints:
    return np.where(rows.is_training, rows.first_where(~rows.is_training), -1)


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
def conflicting_labels(rows: SameIds) -> Ints:
    has_label = rows.label != 0
    first = rows.first_where(has_label)
    differs = has_label & (rows.label != rows.label[first])
    return np.where(differs, first, np.where(has_label, rows.first_where(differs), -1))
