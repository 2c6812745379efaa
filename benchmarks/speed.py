"""The default merge through the command, with its files, beside the earlier commit in the same run.

usage: speed.py [--bursts COUNT] [--photos FOLDER] [--repeats N] [MEGAPIXELSxFRAMES...]

For example `speed.py --bursts 60 3x4 12x14`. BURSTSR_PRECISION=float32 times a processor without VNNI.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from handheld import write_burst
from inputs import photo_folder
from yardsticks import EARLIER, command, earlier_code

FEW = 4  # bursts, whose run has all the start-up of a longer one


def side_by_side(inputs, repeats):
    """The earlier commit's (seconds, GiB) and ours, each the fastest of `repeats` that take turns."""

    def run(**code):
        with tempfile.TemporaryDirectory() as out:
            return command("infer", *inputs, "--out", Path(out, "merged"), "--device", "cpu", **code)

    turns = [(run(code=earlier_code()), run()) for _ in range(repeats)]
    return tuple(map(min, zip(*turns)))


def row(label, before, now):
    memory = [f"{run[1]:.2f} GiB" if run[1:] else "" for run in (before, now)]
    cells = label, f"{before[0]:.3g} s", f"{now[0]:.3g} s", f"{now[0] / before[0]:.2f}", *memory
    print("|", " | ".join(cells), "|", flush=True)


def first_run(folder, inputs):
    """What compiling adds, with an empty cache. It also fills the real one, before anything else is timed."""
    args = "infer", *inputs, "--device", "cpu", "--out"
    command(*args, folder / "warming")
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "cache")):
        first, second = (command(*args, folder / name)[0] for name in ("first", "second"))
    return first - second


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=lambda text: tuple(map(float, text.split("x"))))
    parser.add_argument("--bursts", type=int, default=40, help="challenge bursts to time, or 0")
    parser.add_argument("--photos", type=Path, help="for those; by default scikit-image's")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch), FEW + options.bursts
        command(
            "synth",
            "--src",
            options.photos or photo_folder(folder),
            "--out",
            folder / "set",
            "--count",
            count,
        )
        bursts = sorted((folder / "set/bursts").iterdir())
        print(f"Compiling adds {first_run(folder, bursts[:1]):.1f} s to the very first run.\n")
        print(
            f"| Job | {EARLIER} | Now | Ratio | Memory at {EARLIER} | Memory now |\n|---|--:|--:|--:|--:|--:|"
        )
        if options.bursts:
            few, many = (side_by_side(part, options.repeats) for part in (bursts[:FEW], bursts))
            row(f"{FEW} challenge bursts", *few)
            row(f"{count} challenge bursts", *many)
            row("One more challenge burst", *([(b[0] - a[0]) / options.bursts] for a, b in zip(few, many)))
        for megapixels, frames in options.sizes:
            burst = write_burst(folder / "burst", megapixels, int(frames))
            row(f"{frames:g} frames of {megapixels:g} MP", *side_by_side([burst], options.repeats))
            shutil.rmtree(burst)


if __name__ == "__main__":
    main()
