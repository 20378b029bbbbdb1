"""What makes a fix stop without writing anything."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

from audit.core.errors import AuditError, Refusal
from audit.core.quoting import counted, shell_command
from audit.core.records import FileNote, sentences
from audit.core.settings import FixSettings
from audit.fixing.manifest import FixTally
from audit.fixing.output import output_file
from audit.plan.plan import Plan
from audit.shapes.registry import shape_of


def check_settings(plan: Plan, settings: FixSettings) -> None:
    limit = plan.context.bounds.max_length
    refuse_faults(plan.source.faults)
    if settings.overlap and settings.strategy != "chunk":
        raise AuditError("--overlap applies only to --strategy chunk. Leave it out.")
    if limit is None and settings.strategy != "drop":
        raise AuditError("The model declares no length limit, so there is nothing to cut to. Pass --max-length.")
    if limit is not None and settings.overlap:
        _check_overlap(plan, settings.overlap, limit)
    for layout in plan.layouts if settings.emit == "ids" else ():
        if why := shape_of(layout).why_no_ids:
            raise AuditError(f"--emit ids writes one sequence a row, and {why}. Leave it out.")
    names = Counter(output_file(file, settings).name for file, _ in plan.files)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise AuditError(f"Several files would be converted to {clashes[0]}. Rename one, or leave out --format.")


def _check_overlap(plan: Plan, overlap: int, limit: int) -> None:
    engine = plan.context.engine
    room = limit - (sum(map(len, engine.frame)) if engine else 0) - plan.context.add_eos
    if overlap >= room:
        raise AuditError(f"--overlap {overlap:,} leaves no room in a chunk of {room:,} tokens. Lower it.")


def refuse_faults(faults: list[FileNote]) -> None:
    if faults:
        causes = sentences(faults, 3)
        raise Refusal(f"{causes} Nothing was written, since rows would be lost. --exclude leaves a file out.")


def refuse_empty(plan: Plan, settings: FixSettings, tally: FixTally) -> None:
    """A loader fails on a split with no rows, also where that split belongs to one config among several."""
    splits: defaultdict[str, list[str]] = defaultdict(list)
    for file, _ in plan.files:
        splits[f"the split {file.split}"].append(file.name)
    for what, names in {"the dataset": list(tally.file_rows), **splits, **plan.source.declared}.items():
        read = [name for name in names if name in tally.file_rows]
        if not read or any(tally.file_rows[name] for name in read):
            continue
        reasons = sum((tally.file_reasons[name] for name in read), Counter[str]())
        causes = "; ".join(f"{counted(rows, 'row')}: {why}" for why, rows in reasons.most_common(3))
        advice = "Mend that cause, or raise the limit" if " fit" in causes else "Mend that cause"
        if settings.strategy == "drop" and "too-long" in reasons:
            advice = "Use truncate or chunk, or raise the limit"
        if what != "the dataset":
            advice += f"; or leave it out with {shell_command(['--exclude', _pattern_for(read, plan)])}"
        raise Refusal(f"No row of {what} would be left ({causes}). Nothing was written. {advice}.")


def _pattern_for(names: list[str], plan: Plan) -> str:
    """A glob for all of these files and no other, or failing that for the first. A saved split is a whole folder."""
    folder = os.path.dirname(names[0])
    for start in (folder and f"{folder}/", os.path.commonprefix(names) if names[1:] else ""):  # noqa: RUF071
        if start and {file.name for file, _ in plan.files if file.name.startswith(start)} == set(names):
            return f"{start}*"
    return names[0]
