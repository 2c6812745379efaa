"""Other tools beside burstsr, on the same bursts and in one run: the table of docs/results.md.

usage: peers.py [--camera LABEL=PEER]... [--challenge LABEL=PEER]... [--megapixels MP] [--export FOLDER]

A PEER is `FILE.py:FUNCTION`, a wrapper of your own round a tool that you have built elsewhere.
- For camera bursts it is given the frames' DNG files, the first being the reference, and their true noise
  (shot, read), such that the variance is shot x value + read. It returns floats with black at 0 and white at
  1: linear RGB (H, W, 3) at a frame's size, or an RGGB mosaic (H, W), which LibRaw's AHD then demosaics.
- For challenge bursts it is given (14, 4, 48, 48) floats, and is only timed.

A camera PEER may also be a folder with such a result, `NAME.npy`, for each burst that `--export` writes.
"""

import argparse
import runpy
import shutil
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import rawpy
import tifffile
from handheld import NOISE, SHAKEN_NOISE, kodak_photos, psnr, write_burst, write_frames
from inputs import DATA
from scenes import handheld_scene, read_variance
from speed import FEW
from yardsticks import EARLIER, command, earlier_code, seconds

from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, read_raw, to_counts
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts

SCORED_FRAMES, TIMED_FRAMES = 10, 14
WALL = 6  # photos a side, which makes frames of 1152 px; one HDR+ needs 1,000


def scored_bursts(folder):
    """Writes one burst for each noise level. Yields its folder, its noise, and the truth at scale 1."""
    photos = cycle(kodak_photos())
    wall = np.vstack([np.hstack([next(photos) for _ in range(WALL)]) for _ in range(WALL)])
    for seed, (name, shot) in enumerate(NOISE.items()):
        mosaics, truth, _ = handheld_scene(wall, seed, shot, frames=SCORED_FRAMES)
        small = cv2.resize(truth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        yield write_frames(folder / name.replace(" ", "-"), mosaics), (shot, read_variance(shot)), small


def as_rgb(result, reference):
    """A mosaic goes through AHD in the place of the `reference` file's own."""
    if result.ndim == 3:
        return result
    with rawpy.imread(str(reference)) as raw:
        raw.raw_image_visible[:] = to_counts(np.float32(result))
        levels = {"user_black": 0, "user_sat": LINEAR_WHITE, "adjust_maximum_thr": 0, "no_auto_bright": True}
        plain = {"gamma": (1, 1), "output_color": rawpy.ColorSpace.raw, "user_wb": [1] * 4, "output_bps": 16}
        counts = raw.postprocess(demosaic_algorithm=rawpy.DemosaicAlgorithm.AHD, **levels, **plain)
    return counts / np.float32(LINEAR_WHITE)


def files_of(burst):
    return sorted(burst.iterdir(), key=lambda file: int(file.stem))


def function_at(place):
    file, _, name = place.rpartition(":")
    return runpy.run_path(file)[name]


def run_peer(peer, burst, noise):
    files = files_of(burst)
    return as_rgb(
        np.load(peer / f"{burst.name}.npy") if isinstance(peer, Path) else peer(files, noise), files[0]
    )


def infer(inputs, *options, out, **code):
    return command("infer", *inputs, *options, "--out", out, "--overwrite", "--device", "cpu", **code)[0]


def row(label, taken, scores=()):
    time = "" if taken is None else f"{taken:.3g} s" if taken >= 1 else f"{1000 * taken:.0f} ms"
    print("|", " | ".join([label, time, *(f"{score:.2f}" for score in scores)]), "|", flush=True)


def camera_table(peers, bursts, timed, folder):
    print("| Tool | Time |", " | ".join(f"{name.capitalize()}, dB" for name in NOISE), "|")
    print("|---|--:|" + "--:|" * len(NOISE))
    for label, peer in [("One frame", lambda files, _: read_raw(files[0])[0]), *peers]:
        scores = [psnr(run_peer(peer, burst, noise), truth) for burst, noise, truth in bursts]
        work = partial(run_peer, peer, timed, (0, SHAKEN_NOISE**2))
        row(label, None if isinstance(peer, Path) else seconds(work, 1, warm=False), scores)
    out = folder / "merged.dng"
    for label, options, code in [
        ("`infer --fast`", ["--fast"], {}),
        ("`infer`", [], {}),
        (f"`infer` at {EARLIER}", [], {"code": earlier_code()}),
    ]:
        scores = []
        for burst, _, truth in bursts:
            infer([burst], *options, "--scale", 1, "--reference", 0, out=out, **code)
            scores.append(psnr(tifffile.imread(out) / LINEAR_WHITE, truth))
            out.unlink()
        row(label, infer([timed], *options, out=out, **code), scores)
        out.unlink()


def challenge_table(peers, folder):
    print("\n| Tool | A challenge burst |\n|---|--:|")
    bursts = find_bursts(DATA / "kodak-bursts")
    for label, peer in peers:
        row(label, seconds(partial(peer, bursts[0].read())))
    folders = [burst.folder for burst in bursts]
    few, many = (seconds(partial(infer, part, out=folder / "challenge")) for part in (folders[:FEW], folders))
    row("`infer`, files included", (many - few) / (len(folders) - FEW))


def labelled(text):
    label, _, place = text.partition("=")
    return label, Path(place) if Path(place).is_dir() else function_at(place)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for kind in ("--camera", "--challenge"):
        parser.add_argument(kind, type=labelled, action="append", default=[], metavar="LABEL=PEER")
    parser.add_argument("--megapixels", type=float, default=12, help="of the frames that are timed")
    parser.add_argument("--export", type=Path, help="only write the scored bursts, into this new folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bursts = list(scored_bursts(folder))
        if options.export:
            shutil.copytree(folder, options.export)
            return
        timed = write_burst(folder / "timed", options.megapixels, TIMED_FRAMES)
        camera_table(options.camera, bursts, timed, folder)
        challenge_table(options.challenge, folder)


if __name__ == "__main__":
    main()
