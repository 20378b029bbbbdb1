"""The limits and batch sizes that a reader can choose on the page, and all that its script looks up for them."""

import math

from audit.core.records import Json
from audit.report import repairs
from audit.report.charts import Axis
from audit.report.epoch import Epoch
from audit.report.schema.common import Distribution
from audit.report.schema.scan import Budget, ScanReport
from audit.report.statistics import round_limits

_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_MOST_POWERS = 5
_MOST_PACKED = 1000  # rows, at each limit but the scan's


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
        "as_scanned": repairs.as_scanned(report),
        "at_other_limits": list(repairs.at_other_limits(report)),
        "epoch": budget and _epoch(budget, source, target),
        "scan_again": repairs.SCAN_AGAIN,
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
    return {
        "batch_sizes": batch_sizes,
        "costs": list(epoch.costs(packed, batch_sizes, target["start"] if target else None)),
        "estimated_packing": [limit for limit in packed if limit != own_limit and every > 1 and not budget["resliced"]],
        "by_target_limit": [
            {"max_target_length": limit, "tokens_supervised": epoch.supervised(own_limit, limit)}
            for limit in (sorted(_offered(target)) if target and budget["basis"]["targets"] else ())
        ],
    }
