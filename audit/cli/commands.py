"""The commands. Each imports what it needs when it runs, so that help and errors come at once."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from audit.cli.options import TakesACommand, with_options
from audit.cli.status import CLEAN, FAILED, FINDINGS, scan_status
from audit.core import storage
from audit.core.errors import AuditError, explained_failures
from audit.core.json_text import indented
from audit.core.progress import Progress
from audit.core.quoting import printable
from audit.core.settings import THE_CONFIGS_ALONE, FixSettings, Settings, default_out
from audit.core.version import __version__
from audit.launch.command import COMMAND_MARK, command_words

Out = Annotated[
    str | None,
    typer.Option("--out", metavar="DIR", help="The scan's report folder. Default: audit-report."),
]
Open = Annotated[bool, typer.Option("--open", help="Open the report in a browser.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
# A launch decides these, or they would leave some of its data out.
_OF_THE_LAUNCH = (*THE_CONFIGS_ALONE, "model", "max_length", "config", "split", "exclude", "batch_size")


def _examples(*commands: str) -> str:
    """The first line tells typer to keep each command on one line, so that it can be copied."""
    return "\n".join(["\b", "Examples:", *commands])


app = typer.Typer(
    help="Check a training dataset against a model before any GPU is rented, and repair it.",
    epilog=_examples("audit scan dataset/ --model openai-community/gpt2", "audit fix --strategy chunk"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # At 80 columns, rich's tables cut the names of options short.
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"audit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def _running() -> Iterator[Progress]:
    """Gives the progress bar, and turns whatever goes wrong into a message and an exit status."""
    try:
        from audit.cli.progress_bar import ProgressBar

        with closing(ProgressBar()) as bar, explained_failures():
            yield bar
    except Exception as error:
        if os.environ.get("AUDIT_DEBUG"):
            raise
        bug = f"audit failed unexpectedly ({type(error).__name__}: {error}). AUDIT_DEBUG=1 shows the traceback."
        message = str(error) if isinstance(error, AuditError) else bug
        # Only this program's own advice spans lines, and it indents them.
        print("error: " + "\n  ".join(map(printable, message.split("\n  "))), file=sys.stderr)
        raise typer.Exit(FAILED) from None


def _open_page(path: str) -> None:
    import webbrowser

    if storage.is_remote(path) or not webbrowser.open(Path(path).absolute().as_uri()):
        print(f"No browser could open {printable(path)}. Copy it to a machine that has one.", file=sys.stderr)


def _print_json(content: Mapping[str, object]) -> None:
    """In plain ASCII, so that no text of the data can act on a terminal, or be lost to its encoding."""
    print(re.sub(r"[^\n -~]+", lambda found: json.dumps(found[0])[1:-1], indented(content).decode()))


@app.command(
    cls=TakesACommand,
    epilog=_examples(
        "audit scan -- llamafactory-cli train sft.yaml cutoff_len=4096",
        "audit scan dataset/ --model ./checkpoint --max-length 512 --split train",
    ),
)
@with_options(Settings)
def scan(
    context: typer.Context,
    dataset: Annotated[
        list[str],
        typer.Argument(
            metavar="DATASET", help="Files, folders, globs or URLs; a trainer's config; a script; or -- and a command."
        ),
    ],
    out: Out = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a CI job's summary.")] = False,
    open_page: Open = False,
    **options: Any,
) -> None:
    """Measure every example and write a report.

    Name the data; or a YAML config, a shell script or, after --, the command that you train with in LLaMA-Factory,
    axolotl, TRL, ms-swift, verl or mlx-lm. Each of those gives the model, the datasets and the limit, and is never run.

    Exit status: 0 clean; 1 findings; 2 could not do the job.
    """
    with _running() as progress:
        from audit.cli.head_start import head_start
        from audit.runtime.unchanged import LaunchMemory

        out, words = out or default_out(), command_words(dataset)
        noting = LaunchMemory(words, options, out, context.obj.variables).noting() if words else nullcontext()
        with noting, head_start(dataset, options, context.obj.guessed) as target:
            from audit import api
            from audit.report import terminal

            result = api.scan_with(dataset, out, options, progress, target)
    page = storage.relative_to_here(storage.join(result.out, "report.html"))
    if as_json:
        _print_json(result.report)
    else:
        print(
            result.to_markdown()
            if markdown
            else terminal.scan_summary(result.report, page, terminal.Style.of(sys.stdout))
        )
    if open_page:
        _open_page(page)
    raise typer.Exit(scan_status(result.report))


@app.command(
    cls=TakesACommand,
    epilog=_examples(
        "audit fix --strategy chunk --overlap 32",
        "audit fix dataset/ --model ./checkpoint --strategy truncate --output ready/",
    ),
)
@with_options(FixSettings, Settings, without=("fail_on",))
def fix(
    context: typer.Context,
    dataset: Annotated[
        list[str] | None, typer.Argument(metavar="DATASET", help="As for scan. Default: the last scan's.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", metavar="DIR", help="Where the copy goes. Default: DATASET-fixed.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Give the exact figures; write nothing.")] = False,
    out: Out = None,
    as_json: AsJson = False,
    open_page: Open = False,
    **options: Any,
) -> None:
    """Write a copy of the dataset in which every example fits.

    The exit status is 0 only if the copy would scan without errors.
    """
    with _running() as progress:
        from audit.cli.head_start import head_start

        with head_start(dataset or (), options, context.obj.guessed) as target:
            from audit import api
            from audit.report import terminal

            out = out or default_out()
            result = api.fix_with(dataset or None, output, out, options, overwrite, dry_run, progress, target)
    if as_json:
        _print_json(result.manifest)
    else:
        print(
            terminal.fix_summary(
                result.manifest, storage.relative_to_here(result.output), terminal.Style.of(sys.stdout)
            )
        )
    if open_page and not dry_run:
        _open_page(storage.join(result.output, ".audit", "report.html"))
    raise typer.Exit(CLEAN if result.ok else FINDINGS)


@app.command(
    cls=TakesACommand,
    epilog=_examples("audit run -- llamafactory-cli train sft.yaml", "audit run -- bash train.sh"),
)
@with_options(Settings, without=_OF_THE_LAUNCH)
def run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the training.")],
    out: Out = None,
    allow_unchecked: Annotated[
        bool, typer.Option("--allow-unchecked", help="Start even if the scan could not check everything.")
    ] = False,
    **options: Any,
) -> None:
    """Scan a launch, and start it only if its data is ready.

    Exit status: the command's own; 1 findings; 2 the scan could not be made, or could not check everything.
    """
    words = command_words(command) or command
    with _running() as progress:
        from audit.cli import handover
        from audit.runtime.unchanged import LaunchMemory

        out = out or default_out()
        memory = LaunchMemory(words, options, out, context.obj.variables)
        # What stopped a launch may have been a passing fault, so that is always looked at again.
        if (saved := memory.unchanged_report()) and handover.may_start(saved, allow_unchecked):
            print(
                printable(f"Nothing has changed since the scan in {out}. {saved['verdict']['text']}"), file=sys.stderr
            )
            handover.become(words, context.obj.variables)
        from audit.cli.head_start import head_start

        with memory.noting(), head_start(launch := [COMMAND_MARK, *words], options, None):
            from audit import api
            from audit.report import terminal

            result = api.scan_with(launch, out, options, progress)
    page = storage.relative_to_here(storage.join(result.out, "report.html"))
    # Standard output is the command's.
    print(terminal.scan_summary(result.report, page, terminal.Style.of(sys.stderr)), file=sys.stderr)
    if status := scan_status(result.report):
        print("The command was not started.", file=sys.stderr)
        raise typer.Exit(status)
    with _running():
        handover.refuse_unchecked(result.report, allow_unchecked)
        handover.become(words, context.obj.variables)


@app.command(epilog=_examples("audit model FacebookAI/roberta-base", "audit model ./checkpoint --json"))
def model(
    name: Annotated[str, typer.Argument(metavar="NAME|DIR", help="A hub name or a folder with config.json.")],
    revision: Annotated[str | None, typer.Option(metavar="REF", help="A branch, tag or commit on the hub.")] = None,
    subfolder: Annotated[str | None, typer.Option(metavar="NAME", help="The folder that holds the model.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's limits, and how each was worked out."""
    with _running():
        from audit import api
        from audit.report import explanations, terminal

        limits = api.model_limits(name, revision=revision, subfolder=subfolder)
    if as_json:
        _print_json(asdict(limits))
    else:
        print(explanations.model_text(name, limits, terminal.Style.of(sys.stdout)))


@app.command(
    epilog=_examples(
        "audit show train.jsonl:41",
        "audit show dataset/test.jsonl:0 --model ./checkpoint --ids",
        "audit show --step 73",
    ),
)
@with_options(Settings, without=("workers", "ray", "excerpts", "fail_on", "exclude", "config", "split", "batch_size"))
def show(
    example: Annotated[
        str | None, typer.Argument(metavar="[FILE:ROW]", help="As in the report; rows count from 0.")
    ] = None,
    step: Annotated[
        int | None, typer.Option("--step", metavar="N", help="List the rows of this step, counted from 1.")
    ] = None,
    ids: Annotated[bool, typer.Option("--ids", help="Print each token's id.")] = False,
    whole: Annotated[bool, typer.Option("--all", help="Print every token of a very long example.")] = False,
    out: Out = None,
    **options: Any,
) -> None:
    """Show one example as the model sees it, or the rows of one step of the run.

    The settings are those of the last scan, unless you give others.
    """
    with _running():
        from audit.report.terminal import Style

        style, out = Style.of(sys.stdout), out or default_out()
        if example is not None and step is None:
            from audit import show as showing
            from audit.plan.last_scan import last_scan

            text = showing.show(example, options, last_scan(out, required=False), style, ids, whole, out)
        elif example is None and step is not None:
            from audit.show_step import show_step

            if ids or whole or any(value not in (None, []) for value in options.values()):
                raise AuditError("The steps are those of the last scan, so --step takes only --out. Scan again first.")
            text = show_step(step, out, style)
        else:
            raise AuditError("Name either an example, as FILE:ROW, or a step, with --step N.")
    print(text)


@app.command(epilog=_examples("audit rules", "audit rules answer-cut-off"))
def rules(
    rule: Annotated[str | None, typer.Argument(metavar="RULE", help="The rule to explain.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print every rule in full, as Markdown.")] = False,
) -> None:
    """List the rules, or explain one."""
    with _running():
        from audit.report import explanations, terminal
        from audit.report.markdown import rules_markdown

        text = rules_markdown().rstrip() if markdown else explanations.rules_text(rule, terminal.Style.of(sys.stdout))
    print(text)


@app.command(epilog=_examples("audit diagnose train.log --out audit-report", "python train.py 2>&1 | audit diagnose"))
def diagnose(
    log: Annotated[
        str,
        typer.Argument(
            metavar="LOG", help="A log, or trainer_state.json. Default: standard input.", show_default=False
        ),
    ] = "-",
    out: Annotated[
        str | None,
        typer.Option("--out", metavar="DIR", help="The scan of this launch, to name the failed step's rows."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Read a crash log, and name the scan that would settle its cause."""
    with _running():
        from audit.diagnose import run as signs
        from audit.diagnose import suspects, trainer_state
        from audit.diagnose.search import log_lines
        from audit.report.terminal import Style

        if log == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise AuditError("Name a log file, or pipe a log in.")
        with open(sys.stdin.fileno() if log == "-" else log, "rb", closefd=log != "-") as stream:
            is_state = trainer_state.is_trainer_state(stream)
            lines = trainer_state.state_lines(stream, log) if is_state else log_lines(stream)
            found, incidents = suspects.diagnose_with_steps(lines, out) if out else (signs.diagnose(lines), [])
    if as_json:
        _print_json({"signs": list(map(asdict, found)), "steps": list(map(asdict, incidents))})
    else:
        style = Style.of(sys.stdout)
        print("\n".join([*suspects.incident_lines(incidents, style), signs.as_text(found, style)]))
