"""What would stop a fix, which repair to choose, and commands that run as printed, whatever is scanned later."""

from dataclasses import replace

from audit.core import storage
from audit.core.quoting import counted, share_range, shell_command
from audit.core.secrets import public_words
from audit.core.settings import Settings, as_flags
from audit.formats.siblings.find import SiblingFinder
from audit.launch.command import command_words
from audit.media.registry import media_columns
from audit.pipeline.class_needs import MOST_CLASSES, NO_LIMIT_HELPS
from audit.pipeline.provenance import out_flag
from audit.plan.destination import default_output
from audit.plan.plan import Plan
from audit.repair.policy import classes_to_keep
from audit.report.choices import SCAN_AGAIN, next_step
from audit.report.schema.scan import FileFigures, Recommendation, ScanFacts
from audit.rules import rows as row_rules
from audit.rules.fields import content_left_out, template_drops_content
from audit.runtime.output_folder import MANIFEST
from audit.scanning.judge import Summary
from audit.shapes.registry import shape_of
from audit.tokenizing.tokenizer import PASSED_IN

_MOST_FILES_EXAMINED = 200


def sibling_stops(plan: Plan, files: list[FileFigures]) -> tuple[str | None, str | None]:
    """Why a file beside the data forbids cuts, and why one forbids any repair."""
    changing = [file["file"] for file in files if file["with_errors"]][:_MOST_FILES_EXAMINED]
    if not changing:
        return None, None
    finder, of_cuts = SiblingFinder(plan.source, {file["file"]: file["examples"] for file in files}), None
    for name in changing:
        for sibling in finder.siblings_of(name):
            why = f"{sibling.file.name} seems to have an entry for each row of {name}"
            if (entries := sibling.unequal_length) is not None:
                why = f"{sibling.file.name} is named as a pair with {name} but has another length ({entries:,})"
            if not sibling.can_be_rewritten:
                return why, why
            if not sibling.outlives_a_cut:
                of_cuts = of_cuts or why
    return of_cuts, None


def keeps_every_class_from(plan: Plan, total: Summary) -> int | None:
    needs = total.class_needs.by_key
    rows = {key: need.rows for key, need in needs.items()} if len(needs) <= MOST_CLASSES else {}
    limit = max((needs[key].limit for key in classes_to_keep(rows, plan.context.bounds.num_labels)), default=0)
    return None if limit == NO_LIMIT_HELPS else limit


def advises_chunks(plan: Plan) -> bool:
    wordy = (layout for layout in plan.layouts if not media_columns(layout))
    return any(shape_of(layout).can_chunk(layout) and not shape_of(layout).why_not_chunk for layout in wordy)


def recommendation(report: ScanFacts, plan: Plan) -> Recommendation | None:
    # A fix stops at content that is left out, so the next step is a scan with the mapping mended.
    losses = {content_left_out.name, template_drops_content.name}.difference(plan.context.bounds.dropped_rules)
    if not report["examples_with_errors"] or any(finding["rule"] in losses for finding in report["findings"]):
        return None
    if sibling := report["fix_stops"]["sibling"]:
        reason = f"{sibling}, and could not be kept in step. Join the two into one table, and scan that."
        return {"strategy": "drop", "reason": reason}
    long = [f["count"] for f in report["findings"] if f["rule"] == row_rules.too_long.name and f["severity"] == "error"]
    options, tokens = report["strategies"], report["tokens"]
    if not long:
        return {"strategy": "drop", "reason": "No cut mends these errors, so the rows can only be set aside."}
    if obstacle := options["truncate"]["obstacle"]:
        return {"strategy": "drop", "reason": f"No row can be cut, since {obstacle}."}
    if advises_chunks(plan):
        ranges = (options[name]["range"]["tokens"] for name in ("chunk", "truncate", "drop"))
        kept = (share_range(min(low, tokens), min(high, tokens), tokens) for low, high in ranges)
        reason = "Chunking keeps {} of the tokens, against {} for truncate and {} for drop.".format(*kept)
        return {"strategy": "chunk", "reason": reason}
    layout = plan.layouts[0]
    has_media = bool(layout.media_setup and media_columns(layout))
    if has_media and not (layout.conversational or layout.trainer.dataset):
        return {"strategy": "drop", "reason": "A transcript is never cut apart from its recording."}
    return _truncate_or_drop(report, long[0], has_media, shape_of(layout).why_not_chunk)


def _truncate_or_drop(report: ScanFacts, too_long: int, has_images: bool, why_not_chunk: str | None) -> Recommendation:
    truncating, clean = report["strategies"]["truncate"], report["strategies"]["drop"]["examples"]
    saved, low, high = (kept - clean for kept in (truncating["examples"], *truncating["range"]["examples"]))
    gain = (f"{low:,} to " if low < high else "") + counted(high, "example")
    if has_images:
        remedy = "Images are never cut. To keep a row whose images fill the limit, raise it or lower their resolution."
        reason = f"Shortening the text saves {gain}. {remedy}" if saved else remedy
        return {"strategy": "truncate" if saved else "drop", "reason": reason}
    limit = "--max-target-length" if report["statistics"]["target_length"] else "limit"
    remedy = f"seem too long even alone. A higher {limit}, or --cut-answers, would keep them."
    if not saved:
        return {"strategy": "drop", "reason": f"These answers {remedy}"}
    reason = f"Truncating keeps {gain} more than drop, and {why_not_chunk or 'this shape cannot be chunked'}."
    if report["statistics"]["answers"] and too_long > 2 * saved:
        reason += f" Most of the long examples are still lost: their answers {remedy}"
    return {"strategy": "truncate", "reason": reason}


class Commands:
    def __init__(self, plan: Plan, out: str) -> None:
        self._plan, self._out = plan, out_flag(out)
        self._launch = public_words(plan.paths) if command_words(plan.paths) else []  # It must come last.
        # Where the work ran says nothing about its result.
        self._settings = replace(plan.settings, workers=None, ray=None)

    def _scan_words(self, settings: Settings) -> list[str]:
        paths = [] if self._launch else self._plan.paths
        return [*map(storage.relative_to_here, paths), *as_flags(settings), *self._out]

    def _fix_words(self, settings: Settings) -> list[str]:
        output = default_output(self._plan.paths, self._plan.source)
        was_fixed = not storage.is_remote(output) and storage.exists(storage.join(output, MANIFEST))
        words = self._scan_words(replace(settings, fail_on="error", batch_size=None))
        return [*words, "--overwrite"] if was_fixed else words

    def scan(self) -> str | None:
        words = ["audit", "scan", *self._scan_words(self._settings), *self._launch]
        return None if self._plan.in_memory else shell_command(words)

    def parts(self) -> dict[str, str] | None:
        if self._plan.in_memory:
            return None
        rest = replace(self._settings, max_length=None, max_target_length=None, batch_size=None)
        scan, fix = shell_command(self._scan_words(rest)), shell_command(self._fix_words(rest))
        return {"scan": scan, "fix": fix, "show": shell_command(self._out), "launch": shell_command(self._launch)}

    def next(self, report: ScanFacts, advice: Recommendation | None, has_errors: bool) -> str | None:
        """Where no repair can help, it is the scan again, for once the cause is mended."""
        if advice is None:
            return self.scan() if has_errors else None
        strategy = advice["strategy"]
        if self._plan.in_memory:
            return self._python_call(strategy)
        step = next_step(report, strategy, report["strategies"][strategy]["range"], report["limits"]["max_length"])
        if step == SCAN_AGAIN:
            return self.scan()
        return shell_command(["audit", *step.before, *self._fix_words(self._settings), *step.after, *self._launch])

    def _python_call(self, strategy: str) -> str:
        usual, own = vars(Settings()), vars(replace(self._settings, fail_on="error", batch_size=None))
        arguments = {"strategy": strategy, "output": "fixed"} | {k: v for k, v in own.items() if v != usual[k]}
        written = [f"{name}={value!r}" for name, value in arguments.items()]
        tokenizer = self._plan.context.tokenizer
        live = ["tokenizer=tokenizer"] if tokenizer and PASSED_IN in tokenizer.source else []
        return f"audit.fix(dataset, {', '.join([*written, *live])})"
