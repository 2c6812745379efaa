"""Camera bursts: quality against true motion, and time and memory at full size.

usage: handheld.py quality [FOLDER OF PHOTOS] | speed MEGAPIXELS FRAMES [MEGAPIXELS FRAMES...]
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from inputs import DATA, PHOTO_SIDE, photos
from scenes import handheld_scene
from yardsticks import EARLIER, command, convolution_seconds, earlier_command

from burstsr_cli.engine import develop, merge
from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.mosaics import RGGB
from burstsr_cli.engine.formats.camera.patterns import demosaic
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear
from burstsr_cli.engine.reporting import QUIET
from burstsr_cli.engine.runtime.devices import compute_map

CPU = torch.device("cpu")
TILE = 256  # pixels: the convolutions are timed at about the size in which they are merged
NOISE = {"clean": 1e-4, "noisy": 2e-3, "very noisy": 1.5e-2}
SHAKEN_NOISE = 0.01  # of the bursts that are timed
BLACK, WHITE = 1024, 16383
METHODS = "one frame", "align and average", "burstsr", "true motion", "true motion of the object too"


def psnr(image, truth):
    """After a gamma of 1 / 2.2, so that the shadows count as they do to the eye."""
    error = image.clip(1e-3, 1) ** (1 / 2.2) - truth.clip(1e-3, 1) ** (1 / 2.2)
    return -10 * np.log10(np.mean(error[16:-16, 16:-16] ** 2))


def average_by_flow(images, gamma=0.5):
    """The mean at twice the size, warped by OpenCV's DIS flow, which sees the images to this power."""
    greys = [(255 * image.mean(2).clip(0, 1) ** gamma).astype(np.uint8) for image in images]
    pixels = (np.dstack(np.mgrid[: 2 * len(greys[0]), : 2 * greys[0].shape[1]][::-1]) - 0.5) / 2
    flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    maps = [
        (pixels + cv2.resize(flow.calc(greys[0], g, None), None, fx=2, fy=2)).astype(np.float32)
        for g in greys
    ]
    warped = [cv2.remap(x, m, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT) for x, m in zip(images, maps)]
    return np.mean(warped, 0)


def align_and_average(mosaics):
    return average_by_flow([demosaic(mosaic, RGGB) for mosaic in mosaics])


def kodak_photos():
    """Which no model has seen, from their truth images."""
    bursts = find_bursts(DATA / "kodak-bursts")
    return [develop(burst.read_truth().transpose(1, 2, 0), burst.colours(), 1) for burst in bursts]


def quality(folder=None):
    scenes = [read_rgb(path) for path in sorted(Path(folder).iterdir())] if folder else kodak_photos()
    model = load_merger("handheld", device="cpu")

    def measure(index, near):
        mosaics, truth, flows = handheld_scene(scenes[index], index, [*NOISE.values()][index % 3], near)
        burst, used = align_frames([make_frame(str(k), m) for k, m in enumerate(mosaics)], 0, CPU, QUIET)
        knots = [F.interpolate(torch.from_numpy(flow), scale_factor=1 / 8, mode="bilinear") for flow in flows]
        kept = [int(frame.name) for frame in used]
        bursts = [burst, *(replace(burst, flow=flow[kept]) for flow in knots)]
        images = [align_and_average(mosaics[:1]), align_and_average(mosaics)]
        images += [merge_image(model, each, 2, QUIET).numpy() for each in bursts]
        return [*(psnr(image, truth) for image in images), len(mosaics) - len(used)]

    for title, near in (("smooth parallax", False), ("a near layer too", True)):
        table = np.array(list(compute_map(partial(measure, near=near), range(len(scenes)), CPU)))
        print(f"{title}, dB", *METHODS, "frames dropped", sep=" | ")
        for name, rows in [*zip(NOISE, (table[k::3] for k in range(3))), ("all", table)]:
            print(name, *rows.mean(0).round(2), sep=" | ")


def shaken_scenes(megapixels, frames):
    """A wall of photos under a hand shake of 2% and a turn of up to half a degree."""
    height = round((megapixels * 0.75e6) ** 0.5)
    width, rng = height * 4 // 3, np.random.default_rng(0)
    bricks = cycle(photos())
    rows, columns = (range(0, side, PHOTO_SIDE) for side in (height, width))
    wall = np.vstack([np.hstack([next(bricks) for _ in columns]) for _ in rows])
    scene = cv2.GaussianBlur(
        (0.5 * srgb_to_linear(np.arange(256) / 255)).astype(np.float32)[wall], (0, 0), 0.5
    )
    for _ in range(frames):
        move = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-0.5, 0.5), 1)
        move[:, 2] += rng.uniform(-0.01, 0.01, 2) * width
        yield cv2.warpAffine(scene, move, (width, height), borderMode=cv2.BORDER_REFLECT)


def shaken_mosaics(megapixels, frames):
    rng = np.random.default_rng(1)
    for seen in shaken_scenes(megapixels, frames):
        mosaic = SHAKEN_NOISE * rng.standard_normal(seen.shape[:2], np.float32)
        for y, x in np.ndindex(2, 2):
            mosaic[y::2, x::2] += seen[y::2, x::2, y + x]
        yield mosaic


def write_frames(folder, mosaics):
    folder.mkdir()
    for index, mosaic in enumerate(mosaics):
        counts = (BLACK + (WHITE - BLACK) * mosaic).round().clip(0, WHITE).astype(np.uint16)
        with (folder / f"{index}.dng").open("wb") as file:
            dng.write_mosaic_dng(file, counts, BLACK, WHITE, dng.colour_tags(np.eye(3), np.ones(3)))
    return folder


def write_burst(folder, megapixels, frames):
    return write_frames(folder, shaken_mosaics(megapixels, frames))


def speed(*sizes):
    for megapixels, frames in zip(map(float, sizes[::2]), map(int, sizes[1::2])):
        with tempfile.TemporaryDirectory() as folder:
            burst = write_burst(Path(folder, "burst"), megapixels, frames)
            args = "infer", burst, "--out", Path(folder, "merged.dng"), "--device", "cpu"
            (before, _), (taken, memory) = earlier_command(folder, *args), command(*args)
        convolutions = convolution_seconds(frames, TILE, scale=2) * megapixels * 1e6 / TILE**2
        print(
            f"{megapixels} MP x {frames}: {taken:.0f} s, {taken / convolutions:.2f}x its convolutions, "
            f"{taken / before:.2f}x {EARLIER}'s, {memory:.2f} GiB",
            flush=True,
        )


def cases(folder):
    for megapixels in (0.15, 1.5):
        burst = write_burst(folder / f"camera{megapixels}", megapixels, 8)
        yield "infer, camera files", f"8 x {megapixels} MP", ["infer", burst, "--out", f"{burst}.dng"]
    for megapixels in (0.05, 0.5):
        mosaics = np.array(list(shaken_mosaics(megapixels, 8)))
        yield "merge(), hand-held", f"8 x {megapixels} MP", partial(merge, mosaics)


if __name__ == "__main__":
    {"quality": quality, "speed": speed}[sys.argv[1]](*sys.argv[2:])
