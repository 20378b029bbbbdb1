"""Brings what an earlier release stored up to today's keys, so that no other code need know of it."""

from audit.core.records import Json
from audit.repair.costs import Figures


def migrate(stored: Json) -> None:
    """Format 1 has only gained keys. Each that is missing gets the value that says "nothing of the kind is known"."""
    _fill(stored["settings"], batch_size=None)
    if "verdict" in stored:
        _migrate_report(stored)
    else:
        _migrate_manifest(stored)


def _fill(part: Json, **defaults: object) -> None:
    part.update(defaults | part)


def _migrate_report(report: Json) -> None:
    _fill(report, silenced=[], budget=None, other_limits=None, command_parts=None)
    _fill(report, fix_stops={"keeps_every_class_from": 0, "sibling": None})
    _fill(report["statistics"], classes=None)
    for option in report["strategies"].values():
        _fill(option, obstacle=None, range={name: [option[name], option[name]] for name in Figures._fields})
    if report["budget"] and not report["budget"]["basis"]["lengths"]:  # The whole dataset's were not repeated.
        lengths, targets = report["statistics"]["length"], report["statistics"]["target_length"]
        report["budget"]["basis"].update(lengths=lengths["histogram"], targets=targets and targets["histogram"])
    splits = {file["file"]: file["split"] for file in report["statistics"]["files"]}
    for row in report["offenders"]:
        _fill(row, split=splits[row["file"]])
        if row["excerpt"]:
            _fill(row["excerpt"], sequence=None, opening=None)


def _migrate_manifest(manifest: Json) -> None:
    _fill(manifest["statistics"], targets_before=None, targets_after=None)
    for samples in (manifest["sample_cuts"], *(group["samples"] for group in manifest["set_aside"])):
        for sample in samples:
            _fill(sample, target_length=None)
