"""What the page's script needs in order to follow a limit that the reader chooses."""

from __future__ import annotations

from audit.core.records import Json
from audit.report.schema.common import Distribution
from audit.report.schema.scan import ScanReport, StrategyFigures

_SETTINGS = ("max_length", "max_target_length", "reserve", "batch_size")
_MOST_POWERS = 5


def ranges_of(option: StrategyFigures) -> dict[str, list[int]]:
    """An older report has one value for each figure."""
    figures = {name: option[name] for name in ("examples", "rows", "tokens", "answers_lost")}
    return option.get("range") or {name: [value, value] for name, value in figures.items()}


def wholes(report: ScanReport) -> dict[str, int]:
    """What each figure of a strategy is a share of."""
    return {"examples": report["examples"], "tokens": report["tokens"], "answers_lost": report["statistics"]["answers"]}


def round_limits(lengths: Distribution, most: int | None) -> list[int]:
    """The powers of two worth trying: from about the median to the first that holds every example."""
    first = max(lengths["percentiles"]["50"].bit_length() - 1, 3)
    powers = (1 << power for power in range(first, (lengths["max"] - 1).bit_length() + 1))
    return [limit for limit in powers if limit <= (most or limit)][:_MOST_POWERS]


def decision_data(report: ScanReport) -> Json | None:
    statistics, limits, advice = report["statistics"], report["limits"], report["recommendation"]
    lengths, targets = statistics["length"], statistics["target_length"]
    if lengths is None:
        return None
    stops = report.get("fix_stops") or {"keeps_every_class_from": 0, "sibling": None}  # An older report has none.
    return {
        "source": {
            "length": lengths["histogram"],
            "answers": statistics["answer_positions"],
            "limit": limits["max_length"],
            "crash": limits["crash_length"],
            "trained": limits["trained_length"],
        },
        "target": targets
        and {
            "length": targets["histogram"],
            "limit": limits["max_target_length"],
            "crash": limits["target_crash_length"],
        },
        "budget": report.get("budget"),
        "strategies": {name: ranges_of(option) for name, option in report["strategies"].items()},
        "other_limits": report.get("other_limits"),
        "wholes": wholes(report),
        "recommended": advice and advice["strategy"],
        "obstacle": any(option.get("obstacle") for option in report["strategies"].values()),
        "cannot_be_fixed": bool(report["unreadable_files"] or stops["sibling"]),
        "keeps_every_class_from": stops["keeps_every_class_from"],
        "settings": {name: report["settings"].get(name) for name in _SETTINGS},
        "next_command": report["next_command"],
        "command_parts": report.get("command_parts"),
    }
