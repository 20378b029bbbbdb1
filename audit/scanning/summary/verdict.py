"""Puts a scan's figures into sentences: what is wrong, and what was not checked."""

from __future__ import annotations

from collections import Counter

from audit.core.quoting import counted, listed, share
from audit.core.records import Bounds
from audit.plan.doubts import UNSEEN
from audit.plan.plan import Plan
from audit.report.schema.scan import BadId, ScanFacts, Verdict
from audit.rules.base import DatasetFigures, RowRule
from audit.rules.content import not_measured
from audit.rules.registry import RULES
from audit.rules.rows import too_long
from audit.scanning.judge import Summary
from audit.shapes.registry import shape_of


def row_message(
    rule: RowRule, count: int, total: Summary, bounds: Bounds, bad_tokens: list[BadId], classes: Counter[str]
) -> str:
    bad_ids = [(bad["id"], bad["token"]) for bad in bad_tokens]
    figures = DatasetFigures(count, bounds, total.counts, total.histograms, bad_ids, classes)
    words = (rule.message and rule.message(figures)) or f"{rule.title}."
    return f"{counted(count, 'example')} ({share(count, total.counts['examples'])}): {words}"


def not_checked(plan: Plan, total: Summary) -> list[str]:
    bounds, tokenizer = plan.context.bounds, plan.context.tokenizer
    layouts = plan.layouts
    ignored = dict.fromkeys(name for layout in layouts for name in layout.unused.texts)
    unmeasured = total.counts["examples"] - total.histograms["length"].count
    has_labels = any("label" in layout.columns and shape_of(layout).label_is_class for layout in layouts)
    notes = [
        (plan.setup.stand_in, f"Your own model: {plan.model_name} stood in for it. Pass --model."),
        *((True, note) for note in (*plan.doubts.values(), *plan.notes)),
        (has_labels and not bounds.num_labels, "Large class labels: the head's size is unknown. Pass --num-labels."),
        (
            plan.setup.model.encoder_decoder and not total.histograms["target_length"].count,
            "Targets: no column was read as one. Name it with --column target=NAME.",
        ),
        (shards := plan.source.missing_shards(), f"Shards that are absent: there are only {listed(shards, 3)}."),
        (unmeasured, f"The length of {counted(unmeasured, 'row')} that could not be read or rendered."),
        (total.broken[not_measured.name], "Some images or audio. Each row's detail says why."),
        (ignored, f"Text in columns that are not part of the example: {listed(ignored)}."),
        (plan.source.skipped, f"{counted(len(plan.source.skipped), 'skipped file')}, listed with the reasons."),
        (bounds.ignored_rules, f"The rules that --ignore silences: {listed(bounds.ignored_rules)}."),
        (plan.settings.field, f"Rows under other keys than {plan.settings.field}."),
        (tokenizer is None, "Token names and framing tokens: no tokenizer was loaded."),
        (
            tokenizer and plan.setup.tokenizes and tokenizer.source.startswith("tokenizer.json"),
            "Whether your transformers version rebuilds this tokenizer differently. Pass --python to ask it.",
        ),
    ]
    return [note for applies, note in notes if applies] + [UNSEEN]


def verdict(report: ScanFacts, doubted: dict[str, str]) -> Verdict:
    """The doubts are named even beside errors, since mending those would not settle them."""
    warned = [finding["rule"] for finding in report["findings"] if finding["severity"] == "warning"]
    gaps = [*doubted, *filter(None, (RULES[name].leaves_unchecked for name in warned))]
    examples = counted(report["examples"], "example")
    if why := _why_not_to_train(report):
        status, text = "errors", f"Do not train yet: {why}."
    elif gaps:
        status, text = "incomplete", f"No errors in {examples}, but {' and '.join(gaps)} were not checked."
    else:
        status = "warnings" if warned else "clean"
        is_packed = any(finding["rule"] == too_long.name for finding in report["findings"])
        opening = "No errors" if report["model"]["stand_in"] else "Ready to train"
        text = f"{opening}: {'once packed, ' if is_packed else ''}no row exceeds these limits in {examples}"
        text += f", with {counted(len(warned), 'warning')} to read." if warned else "."
    text = " ".join([text, *doubted.values()])
    if report["model"]["stand_in"]:
        text += f" No model was named, so {report['model']['name']} was used as a stand-in. Pass --model."
    return {"status": status, "text": text}


def _why_not_to_train(report: ScanFacts) -> str | None:
    if files := report["unreadable_files"]:
        return f"{counted(len(files), 'file')} cannot be read"
    if bad := report["examples_with_errors"]:
        return f"{bad:,} of {counted(report['examples'], 'example')} {'has an error' if bad == 1 else 'have errors'}"
    errors = [finding["rule"] for finding in report["findings"] if finding["severity"] == "error"]
    return f"the rows fit, but the set-up is wrong ({errors[0]})" if errors else None
