"""Every view can be made of every result, however little of it was measured, and of what a release stored."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

import pytest

import audit
from audit.report import files, html, markdown, terminal
from tests.helpers import GPT2, PROJECT, T5, prose

GOOD = json.dumps({"text": "fine"}) + "\n" + json.dumps({"text": prose(40)}) + "\n"
FILES = {
    "good": GOOD,
    "no rows": "",
    "blank lines": "\n\n",
    "empty texts": '{"text": ""}\n',
    "wrong type": '{"text": 5}\n',
    "not JSON": "{\n",
}


def scan_views(report):
    return [
        html.scan_page(report),
        markdown.scan_markdown(report),
        terminal.scan_summary(report, "x", terminal.Style()),
    ]


def fix_views(manifest):
    return [html.fix_page(manifest), terminal.fix_summary(manifest, "x", terminal.Style())]


def check_views(dataset, **options):
    """Says which of the two commands gave a result. Either may refuse, but only in words."""
    results = []
    try:
        report = audit.scan(dataset, **options).report
        results.append("scan")
        assert all(f"{report['examples']:,}" in view for view in scan_views(report))
        manifest = audit.fix(dataset, strategy="truncate", output="fixed", allow_loss=True, **options).manifest
        results.append("fix")
        assert all(terminal.fix_sentence(manifest) in view for view in fix_views(manifest))
    except audit.AuditError:
        pass
    return results


@pytest.mark.parametrize("names", [("a", "b"), ("train", "test")], ids=["files", "splits"])
@pytest.mark.parametrize("kinds", list(combinations_with_replacement(FILES, 2)), ids=" + ".join)
def test_files_with_nothing_to_measure(names, kinds):
    Path("data").mkdir()
    for name, kind in zip(names, kinds, strict=True):
        Path(f"data/{name}.jsonl").write_text(FILES[kind])
    results = check_views("data", model=GPT2, max_length=16, column="text=text")
    if "good" in kinds:
        assert "scan" in results
        assert "fix" in results or names == ("train", "test") or "not JSON" in kinds  # An empty split; a broken file.


@pytest.mark.parametrize(
    "row", [{"source": "", "target": ""}, {"source": "a", "target": 5}, {"source": 5, "target": "a"}]
)
def test_targets_with_nothing_to_measure(row):
    Path("data").mkdir()
    Path("data/a.jsonl").write_text(json.dumps({"source": "a", "target": ""}) + "\n")
    Path("data/b.jsonl").write_text(json.dumps(row) + "\n")
    assert "scan" in check_views("data", model=T5, column=["source=source", "target=target"])


@pytest.mark.parametrize("stored", sorted(PROJECT.glob("tests/released/format-*")), ids=lambda folder: folder.name)
def test_what_a_release_stored_is_still_shown(stored):
    report = files.read_report(str(stored / "report"))
    manifest = files.read_stored(str(stored / "fixed/.audit/manifest.json"))
    assert all(report["verdict"]["text"] in view for view in scan_views(report))
    assert all(terminal.fix_sentence(manifest) in view for view in fix_views(manifest))


def test_a_report_that_lost_a_part_is_refused_in_words():
    report = json.loads((PROJECT / "tests/released/format-1/report/report.json").read_text())
    del report["statistics"]
    Path("report.json").write_text(json.dumps(report))
    with pytest.raises(audit.AuditError, match=r"report\.json has lost part"):
        audit.fix(strategy="drop", out=".")
