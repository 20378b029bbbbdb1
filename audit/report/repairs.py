"""What the page says of each repair, at the scan's limit and at any other, and which command should come next."""

from collections.abc import Iterator
from typing import NamedTuple

from audit.core.quoting import share_range
from audit.core.records import Json
from audit.repair.policy import is_most
from audit.report.schema.scan import OtherLimits, ScanFacts, ScanReport, StrategyFigures

Ranges = dict[str, list[int]]  # the least and the most of each figure


class NextStep(NamedTuple):
    """The words of a command, on either side of those that name the dataset and the settings."""

    before: tuple[str, ...]
    after: tuple[str, ...] = ()


SCAN_AGAIN = NextStep(("scan",))


def next_step(report: ScanFacts, strategy: str, ranges: Ranges, limit: int | None) -> NextStep:
    """`fix` stops rather than set aside most of a dataset or a whole class, so such a repair is only previewed."""
    stops, (least, most) = report["fix_stops"], ranges["examples"]
    if report["unreadable_files"] or stops["sibling"] or not most or _empties_a_split(report, strategy, limit):
        return SCAN_AGAIN
    lost, needed = report["examples"] - least, stops["keeps_every_class_from"]
    # A class whose rows are all too long is safe only if cutting saves every row.
    may_lose_a_class = needed is None or (needed > (limit or needed) and lost > 0)
    is_heavy = may_lose_a_class or is_most(lost, report["examples"])
    return NextStep(("fix", "--strategy", strategy), ("--allow-loss", "--dry-run") if is_heavy else ())


def _empties_a_split(report: ScanFacts, strategy: str, limit: int | None) -> bool:
    splits = report["statistics"]["splits"] if strategy == "drop" else []
    if limit is None or limit == report["limits"]["max_length"]:
        return not report["strategies"][strategy]["rows"] or any(s["with_errors"] == s["examples"] for s in splits)
    return any(not split["length"] or split["length"]["min"] > limit for split in splits)


def as_scanned(report: ScanReport) -> Json:
    limit, advice = report["limits"]["max_length"], report["recommendation"]
    cards = {name: _card(report, name, own["range"], limit, _basis(own)) for name, own in report["strategies"].items()}
    return {"advised": advice and advice["strategy"], "cards": cards}


def _basis(option: StrategyFigures) -> str:
    if not option["estimate"]:
        return "Exact"
    return f"{'An estimate' if _is_exact(option['range']) else 'A likely range'}; --dry-run gives exact figures"


def _is_exact(ranges: Ranges) -> bool:
    return all(low == high for low, high in ranges.values())


def at_other_limits(report: ScanReport) -> Iterator[Json]:
    """In order. Each holds from its own limit up to that of the next."""
    table = report["other_limits"]
    if table is None:
        return
    for place, limit in enumerate(table["limits"]):
        yield _from_lengths(report, table, slice(place, place + 1), limit)
        # Between two stored limits, a figure lies between its values at both. Past the last, no row is too long.
        if limit + 1 not in table["limits"]:
            yield _from_lengths(report, table, slice(place, place + 2), limit + 1)


def _from_lengths(report: ScanReport, table: OtherLimits, places: slice, limit: int) -> Json:
    ranges = {
        strategy: {name: [min(lows[name][places]), max(table["high"][strategy][name][places])] for name in lows}
        for strategy, lows in table["low"].items()
    }
    clean, preferred = ranges["drop"]["examples"][0], table["strategy"]
    is_worth_cutting = ranges[preferred]["examples"][1] > clean and not report["strategies"][preferred]["obstacle"]
    return {
        "from": limit,
        "advised": None if clean == report["examples"] else preferred if is_worth_cutting else "drop",
        "cards": {
            name: _card(report, name, own, limit, "Exact" if _is_exact(own) else "A likely range, from lengths alone")
            for name, own in ranges.items()
        },
    }


def _card(report: ScanReport, strategy: str, ranges: Ranges, limit: int | None, basis: str) -> Json:
    wholes = {
        "examples": report["examples"],
        "tokens": report["tokens"],
        "answers_lost": report["statistics"]["answers"],
    }
    obstacle = report["strategies"][strategy]["obstacle"]
    return {
        "figures": {name: _in_words(low, high, wholes.get(name)) for name, (low, high) in ranges.items()},
        "basis": f"This would be refused: {obstacle}." if obstacle else basis,
        "next": next_step(report, strategy, ranges, limit),
    }


def _in_words(low: int, high: int, whole: int | None) -> tuple[str, str]:
    """A figure, and its share of the whole."""
    return f"{low:,}–{high:,}" if high > low else f"{low:,}", share_range(low, high, whole) if whole else ""
