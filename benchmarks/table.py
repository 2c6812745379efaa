"""Every command and library call, on a small input and on one ten times the size: the table of docs/speed.md.

usage: table.py [AREA...]

Each area's `cases(folder)` yields (label, size, work): a command's arguments, or a call.
"""

import importlib
import os
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import psutil
from yardsticks import command, prototype_seconds

AREAS = "challenge", "handheld", "synthesis", "scoring", "training", "wb", "depth", "calib", "data"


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


def main(areas):
    print(f"The prototype's merge: {prototype_seconds():.3f} s\n")
    print("| What | Small | s | MiB | Large | s | MiB | Growth |\n|---|---|--:|--:|---|--:|--:|--:|")
    for area in areas:
        rows = defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            os.environ["BURSTSR_HOME"] = str(Path(folder, "home"))
            for label, size, work in importlib.import_module(area).cases(Path(folder)):
                rows[label].append((size, *(call(work) if callable(work) else command(*work))))
        for label, runs in rows.items():
            cells = [f"{size} | {taken:.3g} | {1024 * memory:.0f}" for size, taken, memory in runs]
            rest = f"{runs[1][1] / runs[0][1]:.1f}x" if len(runs) > 1 else " | | |"
            print(f"| {label} | {' | '.join(cells)} | {rest} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or AREAS)
