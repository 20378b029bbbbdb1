"""What makes a fix stop without writing anything."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

from audit.core.errors import AuditError, Refusal
from audit.core.quoting import shell_command
from audit.core.records import FileNote, sentences
from audit.fixing.output import output_file
from audit.fixing.repair import RepairedFile
from audit.fixing.tally import RepairTally
from audit.plan.plan import Plan
from audit.repair.base import Reason
from audit.repair.policy import nothing_left, refuse_heavy_loss
from audit.shapes.registry import shape_of


def check_settings(plan: Plan) -> None:
    limit = plan.context.bounds.max_length
    refuse_faults(plan.source.faults)
    if plan.repair.overlap and plan.repair.strategy != "chunk":
        raise AuditError("--overlap applies only to --strategy chunk. Leave it out.")
    if limit is None and plan.repair.strategy != "drop":
        raise AuditError("The model declares no length limit, so there is nothing to cut to. Pass --max-length.")
    if limit is not None and plan.repair.overlap:
        engine = plan.context.engine
        room = limit - (sum(map(len, engine.frame)) if engine else 0) - plan.context.add_eos
        if plan.repair.overlap >= room:
            raise AuditError(
                f"--overlap {plan.repair.overlap:,} leaves no room in a chunk of {room:,} tokens. Lower it."
            )
    for layout in plan.layouts if plan.repair.emit == "ids" else ():
        if why := shape_of(layout).why_no_ids:
            raise AuditError(f"--emit ids writes one sequence a row, and {why}. Leave it out.")
    names = Counter(output_file(file, plan.repair).name for file, _ in plan.files)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise AuditError(f"Several files would be converted to {clashes[0]}. Rename one, or leave out --format.")


def refuse_faults(faults: list[FileNote]) -> None:
    if faults:
        causes = sentences(faults, 3)
        raise Refusal(f"{causes} Nothing was written, since rows would be lost. --exclude leaves a file out.")


def refuse_losses(plan: Plan, tally: RepairTally, files: list[RepairedFile]) -> None:
    """A split must keep a row, also where it belongs to one config among several."""
    read = {file.source.name: file for file in files if file.counts["rows"]}
    parts: defaultdict[str, list[str]] = defaultdict(list, {"the dataset": list(read)})
    for name, file in read.items():
        parts[f"the split {file.source.split}"].append(name)
    for part, all_names in (parts | plan.source.declared).items():
        names = [name for name in all_names if name in read]
        if names and not any(read[name].counts["output_rows"] for name in names):
            leave_out = shell_command(["--exclude", _pattern_for(names, plan)])
            way_out = f"Mend that cause; or leave it out with {leave_out}."
            reasons = sum((read[name].reasons for name in names), Counter[Reason]())
            raise nothing_left(part, reasons, "" if part == "the dataset" else way_out)
    if not plan.repair.allow_loss:
        head = plan.context.bounds.num_labels
        refuse_heavy_loss(tally.counts["rows"], tally.reasons, tally.classes, tally.lost_classes, head)


def _pattern_for(names: list[str], plan: Plan) -> str:
    """A glob for all of these files and no other, or failing that for the first. A saved split is a whole folder."""
    folder = os.path.dirname(names[0])
    for start in (folder and f"{folder}/", os.path.commonprefix(names) if names[1:] else ""):  # noqa: RUF071
        if start and {file.name for file, _ in plan.files if file.name.startswith(start)} == set(names):
            return f"{start}*"
    return names[0]
