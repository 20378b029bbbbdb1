"""The self-contained pages. Templates escape everything, and the page's policy forbids any other script."""

from __future__ import annotations

import base64
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from audit.core import storage
from audit.core.quoting import counted, printable, shortened
from audit.report import charts, repairs, terminal
from audit.report.budget import limit_advice
from audit.report.choices import choices
from audit.report.schema.fix import Manifest
from audit.report.schema.scan import ScanReport
from audit.rules.registry import RULES

if TYPE_CHECKING:
    from jinja2 import Environment

MOST_BYTES = 3_000_000
_FOLDER = Path(__file__).with_name("templates")
_MOST_CHARACTERS = 2000
_SCRIPTS = ("report.js", "limits.js")
_RIGHT_TO_LEFT = frozenset({"R", "AL"})
_TEMPLATE_MARKER = re.compile(r"<[^<>\s]{1,40}>\w*")


def _shown(value: Any) -> Any:
    """Applied to everything that a template prints."""
    if type(value) is str:
        return printable(shortened(value, _MOST_CHARACTERS), keep="\n\t")
    return f"{value:.2f}" if type(value) is float else "" if value is None else value


def _direction(text: str) -> str:
    """By most letters. A browser's own guess goes by the first, which is often a chat template's."""
    if text.isascii() or _RIGHT_TO_LEFT.isdisjoint(map(unicodedata.bidirectional, set(text))):
        return "ltr"
    kinds = Counter(map(unicodedata.bidirectional, _TEMPLATE_MARKER.sub("", text)))
    return "rtl" if kinds["R"] + kinds["AL"] > kinds["L"] else "ltr"


@cache
def _environment() -> Environment:
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    from audit.report.template_loader import RememberingLoader

    def prose(text: str) -> Markup:
        """The rules' own text, whose backticks mark code."""
        parts = text.split("`")
        return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in enumerate(parts))

    environment = Environment(
        loader=RememberingLoader(_FOLDER),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
        optimized=False,
        auto_reload=False,
    )
    script = "\n".join((_FOLDER / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    environment.filters.update(
        n=lambda number: "–" if number is None else f"{number:,}",
        prose=prose,
        short_name=storage.basename,
        direction=_direction,
    )
    environment.globals.update(
        style=Markup((_FOLDER / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rules=RULES,
        counted=counted,
        chart=charts.chart,
        axis_for=charts.Axis.covering,
        shape_words=terminal.shape_words,
        place=terminal.place,
        limit_advice=limit_advice,
    )
    return environment


def load_templates(until: Callable[[], bool] = lambda: False) -> None:
    for name in ("base.html", "parts.html", "choose.html", "scan.html"):
        if until():
            return
        _environment().get_template(name)


def _page(template: str, **content: Any) -> str:
    """Tables are capped at `most` rows, which is lowered for as long as the page is too large."""
    most = 512
    while True:
        page = _environment().get_template(template).render(most=most, **content)
        if len(page.encode()) < MOST_BYTES or most == 1:
            return page
        most //= 2


def scan_page(report: ScanReport) -> str:
    statistics = report["statistics"]
    fortieths = statistics["largest_id_fortieths"]
    steps = dict(zip(fortieths["steps"], fortieths["counts"], strict=True))
    counts = [steps.get(step, 0) for step in range(41)]
    id_bars = list(zip(counts, charts.heights(counts)[0], strict=True))
    files = sorted(statistics["files"], key=lambda file: -file["with_errors"])
    return _page(
        "scan.html",
        report=report,
        stats=statistics,
        limits=report["limits"],
        id_bars=id_bars,
        files=files,
        budget=report["budget"],
        choices=choices(report),
        scanned=repairs.as_scanned(report),
    )


def fix_page(manifest: Manifest) -> str:
    return _page("fix.html", fix=manifest, limits=manifest["limits"], sentence=terminal.fix_sentence(manifest))
