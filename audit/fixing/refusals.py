"""What makes a fix stop without writing anything."""

from __future__ import annotations

from collections import Counter

from audit.errors import AuditError, Refusal
from audit.planning import Plan
from audit.quoting import counted
from audit.records import Remark, sentences
from audit.report.fix_data import FixTally
from audit.settings import FixSettings
from audit.tasks.output import output_file


def check_settings(plan: Plan, settings: FixSettings) -> None:
    limit = plan.job.bounds.max_length
    refuse_faults(plan.source.faults)
    if settings.overlap and settings.strategy != "chunk":
        raise AuditError("--overlap applies only to --strategy chunk. Leave it out.")
    if limit is None and settings.strategy != "drop":
        raise AuditError("The model declares no length limit, so there is nothing to cut to. Pass --max-length.")
    if limit is not None and settings.overlap:
        tokenizer = plan.job.measurer(plan.files[0][1]).engine
        room = limit - (sum(map(len, tokenizer.frame)) if tokenizer else 0) - plan.job.add_eos
        if settings.overlap >= room:
            raise AuditError(f"--overlap {settings.overlap:,} leaves no room in a chunk of {room:,} tokens. Lower it.")
    if settings.emit == "ids" and any(layout.shape in ("preference", "kto") for _, layout in plan.files):
        raise AuditError("--emit ids writes one sequence a row, and preference trainers need the text. Leave it out.")
    names = Counter(output_file(file, settings).name for file, _ in plan.files)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise AuditError(f"Several files would be converted to {clashes[0]}. Rename one, or leave out --format.")


def refuse_faults(faults: list[Remark]) -> None:
    if faults:
        causes = sentences(faults, 3)
        raise Refusal(f"{causes} Nothing was written, since rows would be lost. --exclude leaves a file out.")


def refuse_empty(tally: FixTally) -> None:
    for split, counts in tally.splits.items():
        if not counts["output_rows"]:
            what = f"the split {split}" if tally.counts["output_rows"] else "the dataset"
            causes = "; ".join(
                f"{counted(rows, 'row')}: {why}" for why, rows in tally.split_reasons[split].most_common(3)
            )
            advice = "Use truncate or chunk, or raise the limit" if "too-long" in causes else "Mend that cause"
            raise Refusal(f"No row of {what} would be left ({causes}). Nothing was written. {advice}.")
