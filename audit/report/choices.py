"""The limits, repairs and batch sizes that a reader can choose, and all that the page says of each."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from audit.core.quoting import share_range
from audit.core.records import Json
from audit.repair.policy import is_most
from audit.report.charts import Axis
from audit.report.epoch import Epoch
from audit.report.schema.common import Distribution
from audit.report.schema.scan import Budget, OtherLimits, ScanFacts, ScanReport
from audit.report.statistics import NOT_TAKEN, round_limits

_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_MOST_POWERS = 5
_MOST_PACKED = 1000  # rows, at each limit but the scan's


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
    splits = [own for own in report["statistics"]["splits"] if strategy == "drop" and own["split"] != NOT_TAKEN]
    if limit is None or limit == report["limits"]["max_length"]:
        return not report["strategies"][strategy]["rows"] or any(s["with_errors"] == s["examples"] for s in splits)
    return any(not split["length"] or split["length"]["min"] > limit for split in splits)


def choices(report: ScanReport) -> Json | None:
    statistics, limits, budget = report["statistics"], report["limits"], report["budget"]
    lengths, targets = statistics["length"], statistics["target_length"]
    if lengths is None:
        return None
    recommended = budget and budget["recommended"]
    advised = recommended["max_length"] - report["settings"]["reserve"] if recommended else None
    source = _slider(lengths, limits["max_length"], limits["crash_length"], advised)
    source |= {"trained": limits["trained_length"], "answers": statistics["answer_positions"]}
    target = _slider(targets, limits["max_target_length"], limits["target_crash_length"], None) if targets else None
    return {
        "source": source,
        "target": target,
        "as_scanned": as_scanned(report),
        "at_other_limits": list(_at_other_limits(report)),
        "epoch": budget and _epoch(budget, source, target),
        "scan_again": SCAN_AGAIN,
        "next_command": report["next_command"],
        "command_parts": report["command_parts"],
        "settings": {
            name: report["settings"][name] for name in ("max_length", "max_target_length", "reserve", "batch_size")
        },
    }


def _slider(lengths: Distribution, limit: int | None, crash: int | None, advised: int | None) -> Json:
    axis, start, marks = Axis.covering(lengths, limit), limit or lengths["max"] or 1, lengths["percentiles"]
    stops = {*round_limits(axis.high), start, lengths["max"] or 1}
    # The powers of two worth a button: from about the median to the first that holds every example.
    exponents = range(max(marks["50"].bit_length() - 1, 3), (lengths["max"] - 1).bit_length() + 1)
    powers = [1 << exponent for exponent in exponents if 1 << exponent <= (crash or math.inf)][:_MOST_POWERS]
    return {
        "histogram": lengths["histogram"],
        "start": start,
        "crash": crash,
        "advised": advised,
        "stops": sorted(stop for stop in stops if axis.low <= stop <= axis.high),
        "buttons": sorted(({*powers} - {limit}) | ({advised} if advised else set())),
        "holding": {"95%": marks["95"], "99%": marks["99"], "100%": lengths["max"]},
    }


def _offered(slider: Json) -> set[int]:
    """Each limit that a stop or a button leads to. One at which the model would crash leads to the model's own."""
    limits = (slider["start"], slider["crash"], *slider["stops"], *slider["buttons"], *slider["holding"].values())
    return {min(limit, slider["crash"] or limit) for limit in limits if limit}


def _epoch(budget: Budget, source: Json, target: Json | None) -> Json:
    epoch, own_limit = Epoch(budget["basis"], budget["resliced"]), budget["max_length"]
    every = max(math.ceil(epoch.sampled / _MOST_PACKED), 1)
    packed = {limit: epoch.packed_sequences(limit, every) for limit in sorted(_offered(source))}
    packed[own_limit] = budget["packed_sequences"]
    batch_sizes = sorted({*_BATCH_SIZES, budget["batch_size"]})
    target_limit = target["start"] if target else None
    costs = list(epoch.costs(packed, batch_sizes, target_limit))
    if "as_kept" in budget["basis"]:
        as_run = Epoch.at_own_limit(budget["basis"], budget["resliced"])
        costs = [own for own in costs if own["max_length"] != own_limit]
        costs += as_run.costs({own_limit: packed[own_limit]}, batch_sizes, target_limit)
    return {
        "batch_sizes": batch_sizes,
        "costs": sorted(costs, key=lambda own: own["max_length"]),
        "estimated_packing": [limit for limit in packed if limit != own_limit and every > 1 and not budget["resliced"]],
        "by_target_limit": [
            {"max_target_length": limit, "tokens_supervised": epoch.supervised(own_limit, limit)}
            for limit in (sorted(_offered(target)) if target and budget["basis"]["targets"] else ())
        ],
    }


def as_scanned(report: ScanReport) -> Json:
    cards, advice = {}, report["recommendation"]
    for name, own in report["strategies"].items():
        kind = "An estimate" if _is_exact(own["range"]) else "A likely range"
        basis = f"{kind}; --dry-run gives exact figures" if own["estimate"] else "Exact"
        cards[name] = _card(report, name, own["range"], report["limits"]["max_length"], basis)
    return {"advised": advice and advice["strategy"], "cards": cards}


def _is_exact(ranges: Ranges) -> bool:
    return all(low == high for low, high in ranges.values())


def _at_other_limits(report: ScanReport) -> Iterator[Json]:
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
