"""Puts a scan's figures into sentences: what is wrong, and what was not checked."""

from __future__ import annotations

from collections import Counter

from audit.core.quoting import counted, listed, share
from audit.core.records import Bounds
from audit.measure.labels import is_name
from audit.plan.doubts import UNSEEN, doubts
from audit.plan.plan import Plan
from audit.report.schema.scan import BadId, ScanFacts, Verdict
from audit.rules.base import RowRule
from audit.rules.rows import answer_cut_off, id_out_of_range, label_out_of_range, pair_collapses, too_long
from audit.scanning.judge import Summary
from audit.shapes.registry import shape_of

_GAPS = {"skipped-data": "some files", "not-measured": "images and audio"}  # by the warning that shows each


def row_message(
    rule: RowRule, count: int, total: Summary, bounds: Bounds, bad_tokens: list[BadId], classes: Counter[str]
) -> str:
    start = f"{counted(count, 'example')} ({share(count, total.counts['examples'])})"
    if rule is too_long:
        return f"{start}: {_too_long(total, bounds)} {bounds.at_limit}".rstrip()
    if rule is id_out_of_range:
        names = [f"{bad['token']} = {bad['id']}" if bad["token"] else str(bad["id"]) for bad in bad_tokens]
        table = f"the embedding's {bounds.embedding_rows:,} rows" if bounds.embedding_rows else "any embedding"
        return f"{start}: ids outside {table}: {listed(names[:5])}{' and others' if names[5:] else ''}."
    if (
        rule is answer_cut_off
        and bounds.cuts_ends
        and (whole := total.histograms["answer_start"].above(bounds.max_length))
    ):
        return f"{start}: {rule.title}; {whole:,} would keep no supervised token at all."
    if rule is pair_collapses:
        return f"{start}: {_collapsed(count, total.counts['same_sides'])}."
    if rule is label_out_of_range and (cause := _about_classes(classes, bounds.num_labels)):
        return f"{start}: {rule.title}. {cause}"
    return f"{start}: {rule.title}."


def _about_classes(classes: Counter[str], head: int | None) -> str | None:
    if not head or head == 1:
        return None
    if len(classes) == head and classes.keys() == set(map(str, range(1, head + 1))):
        return f"The labels run from 1 to {head:,}, where 0 to {head - 1:,} are needed."
    names = sum(map(is_name, classes))
    return f"There are {names:,} names for a head of {head:,}." if names > head else None


def _collapsed(count: int, same: int) -> str:
    if 0 < same < count:
        return f"the rival texts are the same in {same:,}, and differ only past the limit in {count - same:,}"
    return "the rival texts are the same" if same else "the rival texts differ only past the limit"


def _too_long(total: Summary, bounds: Bounds) -> str:
    lengths, targets = total.histograms["length"], total.histograms["target_length"]
    over, parts = lengths.above(bounds.max_length), []
    if over and bounds.packed:
        return f"longer than {bounds.max_length:,} tokens, which is harmless when the trainer packs and re-slices."
    if over and bounds.max_length:
        crashing = lengths.above(bounds.crash_length)
        if crashing:
            some = f"{crashing:,} " if crashing < over or targets.count else ""
            parts.append(f"{some}past the hard limit of {bounds.crash_length:,} tokens, which is a crash")
        if rest := over - crashing:
            kind = "cut by the trainer at" if bounds.cut_by_trainer else "beyond the trained context of"
            kind = kind if bounds.cuts_ends else "over the limit of"
            parts.append(f"{f'{rest:,} ' if crashing or targets.count else ''}{kind} {bounds.max_length:,} tokens")
        parts.append(f"the longest has {int(lengths.arrays()[0][-1]):,}")
    if long_targets := targets.above(bounds.max_target_length):
        crash = ", which is a crash" if bounds.max_target_length == bounds.target_crash_length else ""
        parts.append(f"{long_targets:,} with a target over {bounds.max_target_length:,} tokens{crash}")
    return "; ".join(parts) + "."


def not_checked(plan: Plan, total: Summary) -> list[str]:
    bounds, tokenizer = plan.context.bounds, plan.context.tokenizer
    layouts = plan.layouts
    ignored = dict.fromkeys(name for layout in layouts for name in layout.unused.texts)
    unmeasured = total.counts["examples"] - total.histograms["length"].count
    has_labels = any("label" in layout.columns and shape_of(layout).label_is_class for layout in layouts)
    notes = [
        (plan.setup.stand_in, f"Your own model: {plan.model_name} stood in for it. Pass --model."),
        *((True, note) for note in (*doubts(plan).values(), *plan.notes)),
        (has_labels and not bounds.num_labels, "Large class labels: the head's size is unknown. Pass --num-labels."),
        (
            plan.setup.model.encoder_decoder and not total.histograms["target_length"].count,
            "Targets: no column was read as one. Name it with --column target=NAME.",
        ),
        (shards := plan.source.missing_shards(), f"Shards that are absent: there are only {listed(shards, 3)}."),
        (unmeasured, f"The length of {counted(unmeasured, 'row')} that could not be read or rendered."),
        (total.broken["not-measured"], "Some images or audio. Each row's detail says why."),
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
    gaps = [*doubted, *(words for rule, words in _GAPS.items() if rule in warned)]
    examples = counted(report["examples"], "example")
    if why := _why_not_to_train(report):
        status, text = "errors", f"Do not train yet: {why}."
    elif gaps:
        status, text = "incomplete", f"No errors in {examples}, but {' and '.join(gaps)} were not checked."
    else:
        status = "warnings" if warned else "clean"
        is_packed = any(finding["rule"] == "too-long" for finding in report["findings"])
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
