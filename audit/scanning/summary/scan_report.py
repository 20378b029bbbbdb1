"""Builds report.json, from which every other view of a scan is made."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import chain, zip_longest

from audit.pipeline import provenance as common
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure import MOST_COUNTED
from audit.pipeline.measure_all import MeasuredDataset
from audit.plan.doubts import doubts
from audit.plan.plan import Plan
from audit.report import statistics
from audit.report.schema.budget import Budget
from audit.report.schema.common import FORMAT, StoredFinding
from audit.report.schema.scan import (
    BadId,
    ClassCounts,
    OffendingRow,
    RenderedExample,
    RowExcerpt,
    ScanFacts,
    ScanReport,
    Statistics,
)
from audit.rules.base import SEVERITIES
from audit.rules.registry import ROW_RULES, error_bits, names_in
from audit.scanning.judge import Offender, Summary
from audit.scanning.sampling import Samples
from audit.scanning.summary import advice, stops, strategies, verdict
from audit.scanning.summary.tally import Tally

MOST_OFFENDERS = 500
_MOST_BAD_IDS = 50
_MOST_CLASSES = 200


def listed_offenders(tally: Tally) -> list[Offender]:
    """The longest rows, then the first rows of each rule in each split in turn, so that none is crowded out."""
    splits = tally.splits.values()
    by_rule = [split.first[rule.name] for split in splits for rule in ROW_RULES if rule.name in split.first]
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_rule)))
    return list(dict.fromkeys([*tally.total.longest, *in_turn]))[:MOST_OFFENDERS]


def scan_report(
    plan: Plan,
    dataset: MeasuredDataset,
    tally: Tally,
    offenders: list[Offender],
    samples: Samples,
    out: str,
    run: dict[str, int],
    budget: Budget | None,
) -> ScanReport:
    total, bounds = tally.total, plan.context.bounds
    setup, pieces, classes = dataset.setup, dataset.pieces, dataset.census.classes
    commonest = sorted(dataset.bad_ids.items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_BAD_IDS]
    bad_tokens: list[BadId] = [
        {"id": index, "token": setup.token_name(index), "count": count} for index, count in commonest
    ]
    findings: list[StoredFinding] = [
        {
            "rule": rule.name,
            "severity": rule.severity_under(bounds),
            "count": count,
            "message": verdict.row_message(rule, count, total, bounds, bad_tokens, classes),
        }
        for rule in ROW_RULES
        if (count := total.broken[rule.name])
    ]
    findings += common.setup_findings(setup)
    findings.sort(key=lambda finding: SEVERITIES.index(finding["severity"]))

    siblings = stops.sibling_stops(plan, tally)
    trial = replace(samples.trial, obstacle=samples.trial.obstacle or siblings.of_cuts)
    facts: ScanFacts = {
        "examples": total.counts["examples"],
        "tokens": total.histograms["length"].total,
        "examples_with_errors": total.counts["with_errors"],
        "examples_with_findings": total.counts["with_findings"],
        "limits": common.limits(plan),
        "findings": findings,
        "unreadable_files": common.file_reasons(setup.faults),
        "loader_notes": common.file_reasons(setup.loader_notes),
        "not_checked": verdict.not_checked(plan, total),
        **common.provenance(plan),
        "strategies": strategies.strategies(total, trial, plan),
        "statistics": _statistics(tally, plan, bad_tokens, classes),
        "example": _example(pieces, total, samples.example),
        "offenders": [
            _offender(offender, pieces, samples.excerpts.get((offender.piece, offender.row)), plan.settings.excerpts)
            for offender in sorted(offenders, key=lambda row: (not row.findings & error_bits(bounds), row[:2]))
        ],
        "fix_stops": stops.fix_stops(plan, tally, siblings),
    }
    judged, advised = verdict.verdict(facts, doubts(plan)), advice.recommendation(facts, plan)
    commands = advice.Commands(plan, out)
    return {
        "tool": "audit",
        "format": FORMAT,
        "verdict": judged,
        **facts,
        "recommendation": advised,
        "command": commands.scan(),
        "next_command": commands.next(facts, advised, judged["status"] == "errors"),
        "silenced": common.silenced(setup, total.silenced),
        "run": run,
        "budget": budget,
        "other_limits": strategies.other_limits(total, plan),
        "command_parts": commands.parts(),
    }


def _statistics(tally: Tally, plan: Plan, bad_tokens: list[BadId], classes: Counter[str]) -> Statistics:
    total, bounds = tally.total, plan.context.bounds
    histograms = total.histograms
    steps, counts = histograms["max_id"].arrays()
    start, end = (statistics.stored(histograms[name], bounds.max_length) for name in ("answer_start", "answer_end"))
    return {
        "length": statistics.distribution(histograms["length"], bounds.max_length),
        "target_length": statistics.distribution(histograms["target_length"], bounds.max_target_length),
        "target_tokens": histograms["target_length"].total,
        "supervised_tokens": total.counts.get("supervised_tokens"),
        "answers": total.counts["answers"],
        "answer_positions": {"start": start, "end": end} if histograms["answer_end"].count else None,
        "largest_id": total.largest_id,
        "largest_id_fortieths": {"steps": steps.tolist(), "counts": counts.tolist()},
        "bad_ids": bad_tokens,
        "splits": [{"split": name, **tally.of_split(name)} for name in tally.splits],
        "files": tally.files,
        "classes": _class_counts(classes) if plan.settings.excerpts else None,
    }


def _class_counts(classes: Counter[str]) -> ClassCounts | None:
    if not 0 < len(classes) < MOST_COUNTED:
        return None
    commonest = sorted(classes.items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_CLASSES]
    return {"distinct": len(classes), "total": classes.total(), "commonest": dict(commonest)}


def _example(pieces: list[LocatedPiece], total: Summary, parts: list[tuple[str, str]] | None) -> RenderedExample | None:
    if parts is None or total.example is None:
        return None
    piece, row = total.example
    return {"file": pieces[piece].planned.piece.file.name, "row": row, "parts": [list(part) for part in parts]}


def _offender(
    offender: Offender, pieces: list[LocatedPiece], excerpt: RowExcerpt | None, with_text: bool
) -> OffendingRow:
    names = names_in(offender.findings)
    return {
        "file": pieces[offender.piece].planned.piece.file.name,
        "split": pieces[offender.piece].planned.piece.file.split,
        "row": offender.row,
        "line": offender.line,
        "length": offender.length,
        "target_length": offender.target_length,
        "max_id": offender.max_id,
        "findings": names,
        "detail": offender.detail if with_text or {"template-error", "trainer-rejects"}.isdisjoint(names) else None,
        "excerpt": excerpt,
    }
