"""Builds manifest.json, from which every other view of a fix is made."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from audit.core import storage
from audit.core.histogram import Histogram
from audit.core.quoting import counted, listed, shell_command
from audit.core.settings import FixSettings, as_flags, as_json
from audit.fixing.output import output_file
from audit.fixing.repair_tally import Repaired
from audit.formats.base import DataFile
from audit.formats.registry import format_of
from audit.pipeline import provenance as common
from audit.pipeline.class_needs import MOST_CLASSES
from audit.plan.doubts import doubts
from audit.plan.plan import Plan
from audit.report import statistics
from audit.report.schema.common import FORMAT
from audit.report.schema.fix import Manifest, RowCounts, SampleChange
from audit.rules.base import SetupFacts
from audit.shapes.registry import shape_of

_SAMPLES = 12


class FixTally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.splits: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.file_rows: Counter[str] = Counter()  # in the output
        self.file_reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.before, self.after = Histogram(), Histogram()
        self.targets_before, self.targets_after = Histogram(), Histogram()
        self.samples: defaultdict[str | None, list[SampleChange]] = defaultdict(list)  # by reason; None for cuts
        self.classes: Counter[int] = Counter()  # rows, by class key
        self.classes_lost: Counter[int] = Counter()
        self.class_names: dict[int, str] = {}
        self.reused = 0

    def add(self, file: DataFile, repaired: Repaired) -> None:
        self.counts.update(repaired.counts)
        self.splits[file.split].update(repaired.counts)
        self.file_rows[file.name] += repaired.counts["output_rows"]
        self.file_reasons[file.name].update(repaired.reasons)
        self.reused += repaired.reused
        self.before.add(Histogram(*repaired.before))
        self.after.add(Histogram(*repaired.after))
        self.targets_before.add(Histogram(*repaired.targets_before))
        self.targets_after.add(Histogram(*repaired.targets_after))
        for key, rows, lost in repaired.classes if len(self.classes) <= MOST_CLASSES else ():
            self.classes[key] += rows
            self.classes_lost[key] += lost
        self.class_names |= {int(key): name for key, name in repaired.class_names.items()}
        for sample in repaired.samples:
            group = self.samples[sample["reason"] if sample["action"] == "dropped" else None]
            group += [sample][: _SAMPLES - len(group)]


def _counts(counts: Counter[str]) -> RowCounts:
    return {
        "rows": counts["rows"],
        "kept": counts["kept"],
        "changed": counts["truncated"] + counts["chunked"] + counts["relabelled"],
        "dropped": counts["dropped"],
        "output_rows": counts["output_rows"],
    }


def _shown(samples: list[SampleChange], with_text: bool) -> list[SampleChange]:
    return samples if with_text else [{**sample, "text": None, "detail": None} for sample in samples]


def fix_manifest(
    plan: Plan, settings: FixSettings, setup: SetupFacts, tally: FixTally, output: str, dry_run: bool
) -> Manifest:
    limit, target_limit = plan.context.bounds.max_length, plan.context.bounds.max_target_length
    reasons = sum(tally.file_reasons.values(), Counter[str]())
    samples = {reason: _shown(group, plan.settings.excerpts) for reason, group in tally.samples.items()}
    provenance = common.provenance(plan)
    return {
        "tool": "audit",
        "format": FORMAT,
        **_counts(tally.counts),
        "truncated": tally.counts["truncated"],
        "chunked": tally.counts["chunked"],
        "strategy": settings.strategy,
        "output": output,
        "dry_run": dry_run,
        "limits": common.limits(plan),
        "remaining_errors": [finding for finding in common.setup_findings(setup) if finding["severity"] == "error"],
        "notes": _notes(plan, settings, tally),
        "tokens_before": tally.before.total,
        "tokens_after": tally.after.total,
        "answers": tally.counts["answers"],
        "answers_lost": tally.counts["answers_lost"],
        "splits": [{"split": name, **_counts(counts)} for name, counts in tally.splits.items()],
        "set_aside": [
            {"reason": reason, "count": count, "samples": samples[reason]} for reason, count in reasons.most_common()
        ],
        "sample_cuts": samples.get(None, []),
        "next_command": None if plan.in_memory else _rescan(plan, settings, output),
        **provenance,  # type: ignore[typeddict-item]  # The run adds the keys that are not required.
        "settings": provenance["settings"] | as_json(settings),
        "statistics": {
            "before": statistics.distribution(tally.before, limit),
            "after": statistics.distribution(tally.after, limit),
            "targets_before": statistics.distribution(tally.targets_before, target_limit),
            "targets_after": statistics.distribution(tally.targets_after, target_limit),
        },
    }


def _notes(plan: Plan, settings: FixSettings, tally: FixTally) -> list[str]:
    emptied = [name for name, rows in tally.file_rows.items() if not rows]
    notes = [
        (plan.setup.stand_in, f"No model was named, so {plan.model_name} was used as a stand-in."),
        *((True, f"{note.file} was carried over unchecked: {note.reason}.") for note in plan.setup.unread[:3]),
        *((True, doubt) for doubt in doubts(plan).values()),
        *_notes_on_cuts(plan, settings, tally),
        (
            left_out := sorted(plan.source.unselected),
            f"The output leaves out what --config or --split did not choose: {listed(left_out, 3)}.",
        ),
        (
            settings.remap_labels,
            f"Labels were remapped ({listed(settings.remap_labels)}); {counted(tally.counts['relabelled'], 'row')} "
            "changed in no other way. Check any list of class names that goes with the data.",
        ),
        (emptied, f"Every row of {listed(emptied, 3)} was set aside."),
        (plan.context.bounds.packed, "With --packed, long rows are no error, and were left as they are."),
        (
            uncounted := tally.counts["uncounted_media"],
            f"The tokens of images and audio were not counted in {counted(uncounted, 'row')}. A scan says why.",
        ),
        *((settings.format, format_of(file).conversion_note(file)) for file, _ in plan.files),
        (
            not settings.format and any(output_file(file, settings) != file for file, _ in plan.files),
            "The input's format cannot hold lists of ids, so the output is Parquet.",
        ),
    ]
    return list(dict.fromkeys(note for applies, note in notes if applies and note))


def _notes_on_cuts(plan: Plan, settings: FixSettings, tally: FixTally) -> list[tuple[object, str | None]]:
    """Each note with whether it applies."""
    shapes = {shape_of(layout) for layout in plan.layouts}
    cut_ends = settings.side == "right" and tally.counts["truncated"]
    has_stored_ids = not all(shape.tokenizes for shape in shapes)
    return [
        (
            settings.strategy == "chunk"
            and tally.counts["truncated"]
            and not all(shape_of(layout).can_chunk(layout) for layout in plan.layouts),
            "Examples of this shape cannot be chunked, so long ones were truncated instead.",
        ),
        (
            cut_ends and tally.counts["answers_lost"] and has_stored_ids,
            "Stored ids are cut at the limit whatever their labels. --side left would keep their ends.",
        ),
        *((cut_ends, shape.note_on_cut_ends) for shape in shapes),
        (
            tally.counts["truncated"] + tally.counts["chunked"] and has_stored_ids and plan.context.tokenizer is None,
            "No tokenizer was loaded, so framing tokens such as BOS and EOS were not kept in each piece.",
        ),
    ]


def _rescan(plan: Plan, settings: FixSettings, output: str) -> str:
    own = plan.settings
    if settings.format or settings.emit == "ids":
        own = replace(own, field=None, encoding=None, delimiter=None, dtype=None)
    if settings.emit == "ids":
        own = replace(own, shape=None, column=(), template=None, chat_template=None, add_eos=False)
    if plan.model_name and not (own.model or own.tokenizer or plan.setup.stand_in):
        own = replace(own, model=plan.model_name)  # Found in the dataset's folder, whose weights are not copied.
    own = replace(own, exclude=(), config=None, split=())
    return shell_command(["audit", "scan", storage.relative_to_here(output), *as_flags(own)])
