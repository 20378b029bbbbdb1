"""Puts a scan's figures into sentences: what is wrong, what was not checked, and what to do next."""

from __future__ import annotations

from audit.core.quoting import counted, listed, share, shell_command
from audit.core.records import Bounds, Json
from audit.rules.base import RowRule
from audit.rules.rows import answer_cut_off, id_out_of_range, too_long
from audit.run.piece.judge import Summary
from audit.run.plan import Plan

UNSEEN = (
    "A scan cannot see tokens added by the training script, stale trainer caches, collator bugs, fp16 overflow, "
    "sharded-loading faults or faulty GPU links."
)


def row_message(rule: RowRule, count: int, total: Summary, bounds: Bounds, bad_tokens: list[Json]) -> str:
    start = f"{counted(count, 'example')} ({share(count, total.counts['examples'])})"
    if rule is too_long:
        return f"{start}: {_too_long(total, bounds)}"
    if rule is id_out_of_range:
        names = [f"{bad['token']} = {bad['id']}" if bad["token"] else str(bad["id"]) for bad in bad_tokens]
        table = f"the embedding's {bounds.embedding_rows:,} rows" if bounds.embedding_rows else "any embedding"
        return f"{start}: ids outside {table}: {listed(names[:5])}{' and others' if names[5:] else ''}."
    if rule is answer_cut_off and (whole := total.histograms["answer_start"].above(bounds.max_length)):
        return f"{start}: {rule.title}; {whole:,} would keep no supervised token at all."
    return f"{start}: {rule.title}."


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
            parts.append(f"{f'{rest:,} ' if crashing or targets.count else ''}{kind} {bounds.max_length:,} tokens")
        parts.append(f"the longest has {int(lengths.arrays()[0][-1]):,}")
    if long_targets := targets.above(bounds.max_target_length):
        crash = ", which is a crash" if bounds.max_target_length == bounds.target_crash_length else ""
        parts.append(f"{long_targets:,} with a target over {bounds.max_target_length:,} tokens{crash}")
    return "; ".join(parts) + "."


def not_checked(plan: Plan, total: Summary) -> list[str]:
    bounds, tokenizer = plan.context.bounds, plan.context.tokenizer
    layouts = [layout for _, layout in plan.files]
    ignored = dict.fromkeys(name for layout in layouts for name in layout.ignored)
    unmeasured = total.counts["examples"] - total.histograms["length"].count
    has_labels = any("label" in layout.columns and layout.shape != "kto" for layout in layouts)
    notes = [
        (plan.setup.stand_in, f"Your own model: {plan.model_name} stood in for it. Pass --model."),
        (bounds.max_length is None, "Lengths: the model declares no limit. Pass --max-length."),
        (bounds.embedding_rows is None, "Large ids: the embedding's size is unknown. Pass --vocab-size."),
        (has_labels and not bounds.num_labels, "Large class labels: the head's size is unknown. Pass --num-labels."),
        (
            plan.setup.model.encoder_decoder and not total.histograms["target_length"].count,
            "Targets: no column was read as one. Name it with --column target=NAME.",
        ),
        (shards := plan.source.missing_shards(), f"Shards that are absent: there are only {listed(shards, 3)}."),
        (unmeasured, f"The length of {counted(unmeasured, 'row')} that could not be read or rendered."),
        (total.broken["not-measured"], "The tokens that images and audio expand to."),
        (ignored, f"Text in columns that are not part of the example: {listed(ignored)}."),
        (plan.source.skipped, f"{counted(len(plan.source.skipped), 'skipped file')}, listed with the reasons."),
        (plan.settings.field, f"Rows under other keys than {plan.settings.field}."),
        (tokenizer is None, "Token names and framing tokens: no tokenizer was loaded."),
        (
            tokenizer and plan.setup.tokenizes and tokenizer.source.startswith("tokenizer.json"),
            "Whether your transformers version rebuilds this tokenizer differently. Pass --python to ask it.",
        ),
    ]
    return [note for applies, note in notes if applies] + [UNSEEN]


def verdict(report: Json) -> Json:
    limits, examples, bad = report["limits"], report["examples"], report["examples_with_errors"]
    by_severity = {
        s: [f["rule"] for f in report["findings"] if f["severity"] == s] for s in ("error", "warning", "note")
    }
    gaps = [
        name
        for name, applies in (
            ("lengths", limits["max_length"] is None),
            ("large ids", limits["embedding_rows"] is None),
            ("some files or columns", "skipped-data" in by_severity["warning"]),
            ("images and audio", "not-measured" in by_severity["warning"]),
        )
        if applies
    ]
    if report["unreadable_files"]:
        status, text = (
            "errors",
            f"Do not train yet: {counted(len(report['unreadable_files']), 'file')} cannot be read.",
        )
    elif bad:
        verb = "has an error" if bad == 1 else "have errors"
        status, text = "errors", f"Do not train yet: {bad:,} of {counted(examples, 'example')} {verb}."
    elif by_severity["error"]:
        status, text = (
            "errors",
            f"Do not train yet: the rows fit, but the set-up is wrong ({by_severity['error'][0]}).",
        )
    elif gaps:
        status, text = (
            "incomplete",
            f"No errors in {counted(examples, 'example')}, but {' and '.join(gaps)} were not checked.",
        )
    else:
        warnings = len(by_severity["warning"])
        status = "warnings" if warnings else "clean"
        fit = "once packed, no row exceeds" if "too-long" in by_severity["note"] else "no row exceeds"
        opening = "No errors" if report["model"]["stand_in"] else "Ready to train"
        text = f"{opening}: {fit} these limits in {counted(examples, 'example')}"
        text += f", with {counted(warnings, 'warning')} to read." if warnings else "."
    if report["model"]["stand_in"]:
        text += f" No model was named, so {report['model']['name']} was used as a stand-in."
    return {"status": status, "text": text}


def recommendation(report: Json, plan: Plan) -> Json | None:
    if not report["examples_with_errors"]:
        return None
    options, tokens = report["strategies"], report["tokens"]
    layouts = [layout for _, layout in plan.files]
    if not any(f["rule"] == "too-long" and f["severity"] == "error" for f in report["findings"]):
        return {"strategy": "drop", "reason": "No cut mends these errors, so the rows can only be set aside."}
    if any(layout.can_chunk and layout.shape != "classification" for layout in layouts):
        kept = (share(min(options[name]["tokens"], tokens), tokens) for name in ("chunk", "truncate", "drop"))
        reason = "Chunking keeps about {} of the tokens, against about {} for truncate and {} for drop.".format(*kept)
        return {"strategy": "chunk", "reason": reason}
    saved = options["truncate"]["examples"] - options["drop"]["examples"]
    limit = "--max-target-length" if report["statistics"]["target_length"] else "limit"
    remedy = f"seem too long even alone. A higher {limit}, or --cut-answers, would keep them."
    if not saved:
        return {"strategy": "drop", "reason": f"These answers {remedy}"}
    why = "a chunk may not show its label" if layouts[0].shape == "classification" else "this shape cannot be chunked"
    reason = f"Truncating keeps about {counted(saved, 'example')} more than drop, and {why}."
    too_long = next(f["count"] for f in report["findings"] if f["rule"] == "too-long")
    if report["statistics"]["answers"] and too_long > 2 * saved:
        reason += f" Most of the long examples are still lost: their answers {remedy}"
    return {"strategy": "truncate", "reason": reason}


def next_command(report: Json, scan: list[str], out: list[str], in_memory: bool) -> str | None:
    advice = report["recommendation"]
    if in_memory:
        return advice and f'audit.fix(dataset, strategy="{advice["strategy"]}", output="fixed", ...)'
    if report["unreadable_files"] or (advice and not report["strategies"][advice["strategy"]]["rows"]):
        return shell_command(scan)  # No repair would leave a row.
    if advice:
        return shell_command(["audit", "fix", "--strategy", advice["strategy"], *out])
    if report["model"]["stand_in"]:
        return shell_command([*scan, "--model", "YOUR_MODEL"])
    if report["limits"]["max_length"] is None:
        return shell_command([*scan, "--max-length", "YOUR_LIMIT"])
    return shell_command(scan) if report["verdict"]["status"] == "errors" else None
