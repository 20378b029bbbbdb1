"""The driver accepts only the very rows that it measured and found to fit."""

import pytest

from audit.core.settings import resolve
from audit.plan.plan import make_plan
from audit.repair.base import Outcome, Output, RowVerdict
from audit.repair.driver import drive
from tests.helpers import GPT2, prose, write_jsonl


def unmeasured(row):
    return Outcome("truncated", "", [Output({"text": "short"}, RowVerdict(1, -1), [])])
    yield


def too_long(row):
    [verdict] = yield [row]
    return Outcome("truncated", "", [Output(row, verdict._replace(excess=0), [])])


def edited_afterwards(row):
    candidate = {"text": "short"}
    [verdict] = yield [candidate]
    candidate["text"] = row["text"]
    return Outcome("truncated", "", [Output(candidate, verdict, [])])


@pytest.mark.parametrize("repair", [unmeasured, too_long, edited_afterwards])
def test_the_driver_lets_out_only_what_it_measured(repair):
    row = {"text": prose(99)}
    plan = make_plan([str(write_jsonl("data.jsonl", [row]).absolute())], resolve({"model": GPT2, "max_length": 16})[0])
    with pytest.raises(RuntimeError, match="not measured"):
        drive({0: repair(row)}, plan.context.measurer(plan.files[0][1]))
