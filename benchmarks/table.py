"""Every command and library call, on a small input and on one ten times the size: a table of docs/results.md.

usage: table.py [AREA...]

Each area's `cases(folder)` yields (label, size, work): a command's arguments, or a `partial` of one of the
library's calls. The large input is also timed at the earlier commit, unless that cannot do the job.
"""

import importlib
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from yardsticks import EARLIER, Failed, command, earlier_command, earlier_seconds

AREAS = (
    "challenge",
    "handheld",
    "raw",
    "developed",
    "synthesis",
    "scoring",
    "training",
    "wb",
    "depth",
    "calib",
    "data",
)


def call(work):
    """Seconds, and the GiB that the call adds to this process at its peak."""
    process = psutil.Process()
    start = peak = process.memory_info().rss
    warming = threading.Thread(target=work)
    warming.start()
    while warming.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    began = time.perf_counter()
    work()
    return time.perf_counter() - began, (peak - start) / 2**30


def earlier(folder, work):
    """Seconds at the earlier commit, or None if it cannot do this."""
    with suppress(Failed):
        if isinstance(work, partial):
            return earlier_seconds(work, 1)
        if not callable(work):
            return earlier_command(folder, *work)[0]


def main(areas):
    print(f"| What | Small | s | MiB | Large | s | MiB | Growth | Of {EARLIER}'s time |")
    print("|---|---|--:|--:|---|--:|--:|--:|--:|")
    for area in areas:
        rows, ratios = defaultdict(list), {}
        with tempfile.TemporaryDirectory() as folder:
            os.environ["BURSTSR_HOME"] = str(Path(folder, "home"))
            for label, size, work in importlib.import_module(area).cases(Path(folder)):
                is_large = label in rows
                before = earlier(folder, work) if is_large else None
                taken, memory = call(work) if callable(work) else command(*work)
                rows[label].append((size, taken, memory))
                ratios[label] = f"{taken / before:.2f}" if before else ""
        for label, runs in rows.items():
            cells = [f"{size} | {taken:.3g} | {1024 * memory:.0f}" for size, taken, memory in runs]
            growth = f"{runs[1][1] / runs[0][1]:.1f}x" if len(runs) > 1 else " | | |"
            print(f"| {label} | {' | '.join(cells)} | {growth} | {ratios[label]} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or AREAS)
