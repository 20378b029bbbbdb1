"""Foresees what would stop a fix, so that a scan advises none that is refused."""

from __future__ import annotations

from typing import NamedTuple

from audit.formats.siblings.find import SiblingFinder
from audit.pipeline.class_needs import MOST_CLASSES, NO_LIMIT_HELPS
from audit.plan.plan import Plan
from audit.repair.policy import classes_to_keep
from audit.report.schema.scan import FixStops
from audit.scanning.summary.tally import Tally

_MOST_FILES_EXAMINED = 200


class SiblingStops(NamedTuple):
    of_cuts: str | None = None
    of_any_repair: str | None = None


def sibling_stops(plan: Plan, tally: Tally) -> SiblingStops:
    changing = [file["file"] for file in tally.files if file["with_errors"]][:_MOST_FILES_EXAMINED]
    if not changing:
        return SiblingStops()
    finder, of_cuts = SiblingFinder(plan.source, {file["file"]: file["examples"] for file in tally.files}), None
    for name in changing:
        for sibling in finder.siblings_of(name):
            why = f"{sibling.file.name} seems to have an entry for each row of {name}"
            if (entries := sibling.unequal_length) is not None:
                why = f"{sibling.file.name} is named as a pair with {name} but has another length ({entries:,})"
            if not sibling.can_be_rewritten:
                return SiblingStops(why, why)
            if not sibling.outlives_a_cut:
                of_cuts = of_cuts or why
    return SiblingStops(of_cuts)


def fix_stops(plan: Plan, tally: Tally, siblings: SiblingStops) -> FixStops:
    needs = tally.total.class_needs.by_key
    rows = {key: need.rows for key, need in needs.items()} if len(needs) <= MOST_CLASSES else {}
    limit = max((needs[key].limit for key in classes_to_keep(rows, plan.context.bounds.num_labels)), default=0)
    return {"keeps_every_class_from": None if limit == NO_LIMIT_HELPS else limit, "sibling": siblings.of_any_repair}
