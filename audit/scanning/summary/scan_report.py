"""Builds report.json, from which every other view of a scan is made."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from audit.pipeline import provenance as common
from audit.pipeline.measure import MOST_COUNTED
from audit.pipeline.measure_all import MeasuredDataset
from audit.plan.plan import Plan
from audit.report import statistics
from audit.report.schema.common import FORMAT, StoredFinding
from audit.report.schema.scan import BadId, Budget, ClassCounts, OffendingRow, ScanFacts, ScanReport, Statistics
from audit.rules.base import SEVERITIES
from audit.rules.registry import ROW_RULES, error_bits, names_in
from audit.scanning.second_look import Seen
from audit.scanning.summary import advice, stops, strategies, verdict
from audit.scanning.summary.tally import Tally

_MOST_BAD_IDS = 50
_MOST_CLASSES = 200


def scan_report(
    plan: Plan, dataset: MeasuredDataset, tally: Tally, seen: Seen, budget: Budget | None, out: str, workers: int
) -> ScanReport:
    total, bounds = tally.total, plan.context.bounds
    setup, classes = dataset.setup, dataset.census.classes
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
    trial = replace(seen.trial, obstacle=seen.trial.obstacle or siblings.of_cuts)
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
        "example": seen.example,
        "offenders": _offenders(tally, seen, plan),
        "fix_stops": stops.fix_stops(plan, tally, siblings),
    }
    judged, advised = verdict.verdict(facts, plan.doubts), advice.recommendation(facts, plan)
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
        "run": {"pieces": len(plan.pieces), "reused_pieces": dataset.reused, "workers": workers},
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
        "splits": list(map(tally.of_split, tally.splits)),
        "files": tally.files,
        "classes": _class_counts(classes) if plan.settings.excerpts else None,
    }


def _class_counts(classes: Counter[str]) -> ClassCounts | None:
    if not 0 < len(classes) < MOST_COUNTED:
        return None
    commonest = sorted(classes.items(), key=lambda pair: (-pair[1], pair[0]))[:_MOST_CLASSES]
    return {"distinct": len(classes), "total": classes.total(), "commonest": dict(commonest)}


def _offenders(tally: Tally, seen: Seen, plan: Plan) -> list[OffendingRow]:
    """In the dataset's order, those with errors first."""
    errors = set(names_in(error_bits(plan.context.bounds)))
    quoting = {rule.name for rule in ROW_RULES if rule.detail_quotes_text}
    in_order = sorted(tally.offenders(), key=lambda own: (own.piece, own.listed["row"]))
    rows = sorted((own.listed for own in in_order), key=lambda row: errors.isdisjoint(row["findings"]))
    for row in rows:
        row["excerpt"] = seen.excerpts.get((row["file"], row["row"]))
        if not plan.settings.excerpts and quoting.intersection(row["findings"]):
            row["detail"] = None
    return rows
