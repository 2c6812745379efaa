"""Merging through the command, with its files, beside the earlier commit in the same run.

usage: speed.py [--bursts COUNT] [--photos FOLDER] [--repeats N] [--avx2] [MEGAPIXELSxFRAMES...]

For example `speed.py --bursts 60 3x4 12x14`. Camera bursts are also timed with `--fast`.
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

AVX2_ALONE = {
    "BURSTSR_PRECISION": "float32",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi2,+f16c,+fma",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
}


def hold_to_avx2():
    """Every library, in both versions. The release has no setting for it, so its copy is told no bfloat16."""
    os.environ.update(AVX2_ALONE)
    for file in earlier_code().rglob("devices.py"):
        file.write_text(file.read_text().replace('_bf16"', '_hidden"'))


def side_by_side(inputs, repeats, *variants):
    """(seconds, GiB) of the earlier commit, of ours, and of ours with each of the `variants` of options.

    Each is the fastest of `repeats` that take turns.
    """

    def run(*options, **code):
        with tempfile.TemporaryDirectory() as out:
            return command(
                "infer", *inputs, *options, "--out", Path(out, "merged"), "--device", "cpu", **code
            )

    turns = [(run(code=earlier_code()), run(), *map(run, variants)) for _ in range(repeats)]
    return tuple(map(min, zip(*turns)))


def row(label, before, now, fast=None):
    times = [f"{run[0]:.3g} s | {run[0] / before[0]:.2f}" if run else "|" for run in (now, fast)]
    memory = [f"{run[1]:.2f} GiB" if run[1:] else "" for run in (before, now)]
    print("|", " | ".join([label, f"{before[0]:.3g} s", *times, *memory]), "|", flush=True)


def first_run(folder, inputs):
    """What compiling adds, with an empty cache. It also fills the real one, before anything else is timed."""
    args = "infer", *inputs, "--device", "cpu", "--out"
    command(*args, folder / "warming")
    command("infer", write_burst(folder / "small", 0.05, 2), "--fast", "--out", folder / "small.dng")
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(folder / "cache")):
        first, second = (command(*args, folder / name)[0] for name in ("first", "second"))
    return first - second


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=lambda text: tuple(map(float, text.split("x"))))
    parser.add_argument("--bursts", type=int, default=40, help="challenge bursts to time, or 0")
    parser.add_argument("--photos", type=Path, help="for those; by default scikit-image's")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--avx2", action="store_true", help="as on a processor with nothing newer")
    options = parser.parse_args()
    if options.avx2:
        hold_to_avx2()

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
        print(f"| Job | {EARLIER} | Now | Ratio | --fast | Ratio | Memory at {EARLIER} | Memory now |")
        print("|---|" + "--:|" * 7)
        if options.bursts:
            few, many = (side_by_side(part, options.repeats) for part in (bursts[:FEW], bursts))
            row(f"{FEW} challenge bursts", *few)
            row(f"{count} challenge bursts", *many)
            row("One more challenge burst", *([(b[0] - a[0]) / options.bursts] for a, b in zip(few, many)))
        for megapixels, frames in options.sizes:
            burst = write_burst(folder / "burst", megapixels, int(frames))
            row(f"{frames:g} frames of {megapixels:g} MP", *side_by_side([burst], options.repeats, "--fast"))
            shutil.rmtree(burst)


if __name__ == "__main__":
    main()
