"""What the tests of several shapes share."""

import csv
import json

from tests.helpers import BERT, counts, rows_with

SMALL = {"model": BERT, "max_length": 32}


def shape_read(result):
    return result.report["statistics"]["files"][0]["shape"]


def errors(result):
    """Made-up rows repeat, which is beside the point."""
    rules = counts(result).keys() - {"duplicate-example", "conflicting-labels"}
    return {rule: rows_with(result, rule) for rule in rules}


def write_csv(rows):
    with open("data.csv", "w", newline="") as stream:
        cells = ([json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows)
        csv.writer(stream).writerows([rows[0], *cells])
    return "data.csv"
