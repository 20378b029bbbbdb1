"""Runs a scan, and prints how much of its CPU time and memory was the driver's: the part that is serial.

Usage: driver_cost.py DATASET [PIECE_BYTES]
"""

import json
import os
import resource
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from audit.cli.commands import app

if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does
    dataset, *piece_bytes = sys.argv[1:]
    if piece_bytes:
        from audit.plan import plan as planning

        planning.piece_bytes = lambda total: int(piece_bytes[0])
    sys.argv[1:] = ["scan", dataset, "--json", "--workers", "2", "--fail-on", "never"]
    with redirect_stdout(StringIO()) as printed:
        try:
            app()
        except SystemExit as end:
            if end.code:
                raise
    driver, workers = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    # ru_maxrss would also count the process that started this one.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    cost = {
        "driver_seconds": driver.ru_utime + driver.ru_stime,
        "worker_seconds": workers.ru_utime + workers.ru_stime,
        "driver_megabytes": int(peak) * 1024 / 1e6,
        "pieces": json.loads(printed.getvalue())["run"]["pieces"],
    }
    print(json.dumps(cost))
