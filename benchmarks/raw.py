"""RAW files of every kind through the command, against a perfect Bayer camera; and the finished look.

usage: raw.py sensors | look
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import rawpy
import tifffile
from handheld import psnr, write_burst
from inputs import DATA, photos

from burstsr_cli.engine.burst.jobs.options import InferOptions
from burstsr_cli.engine.burst.jobs.run import infer
from burstsr_cli.engine.formats.camera import dng
from burstsr_cli.engine.formats.camera.metadata import read_preview
from burstsr_cli.engine.formats.camera.mosaics import pattern_of, seen_through
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.reporting import QUIET

FRAMES, BLACK, WHITE = 8, 512, 16383
NEUTRAL = np.array([0.5, 1, 0.6])
LIGHT = {"day": 0.6, "night": 0.02}
X_TRANS, QUAD_BAYER = "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG", "RRGGRRGGGGBBGGBB"
FRINGES = {0: 1.0, 2: -0.6}  # px of a frame in the corners, for red and blue
WITH_PREVIEWS = "raw/nikon_d2h.nef", "raw/canon_6d_linear_lossy.dng", "raw/kodak_dc50_grbg.kdc"


def fringed(truth):
    side, planes = len(truth), list(cv2.split(truth))
    for colour, shift in FRINGES.items():
        move = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, 0, 1 - 4 * shift / np.hypot(side, side))
        planes[colour] = cv2.warpAffine(
            planes[colour], move, (side, side), None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT
        )
    return cv2.merge(planes)


def shoot(truth, order):
    """Counts of half the truth's size. The first frame has not moved."""
    random, blurred = np.random.default_rng(0), cv2.GaussianBlur(truth, (0, 0), 0.8)
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (len(truth) // 2,) * 2
    for x, y in [(0, 0), *random.normal(0, 2, (FRAMES - 1, 2))]:
        move = np.array([[2, 0, 2 * x + 0.5], [0, 2, 2 * y + 0.5]])
        clean = seen_through(
            pattern_of(order), cv2.warpAffine(blurred, move, size, None, flags, cv2.BORDER_REFLECT)
        )
        noisy = random.normal(clean, np.sqrt(2e-4 * clean.clip(0) + 1e-6))
        yield np.rint(BLACK + noisy * (WHITE - BLACK)).clip(0, WHITE)


def write(path, counts, order=None):
    tags = dng.colour_tags(np.diag(NEUTRAL) @ np.linalg.inv(SRGB_TO_XYZ), 1 / NEUTRAL)
    with path.open("wb") as file:
        if order:
            pattern = pattern_of(order)
            tags |= {33421: (3, pattern.shape), 33422: (1, bytes(pattern.ravel().tolist()))}
            dng.write_mosaic_dng(file, counts, BLACK, WHITE, tags)
        else:
            tags |= {262: (3, 34892), 50714: (4, (0,) * 3), 50717: (4, (65535,) * 3)}
            dng.write_mosaic_dng(file, counts, 0, 0, tags)


def demosaicked(path):
    """By LibRaw's AHD, which clips at black as a camera's linear DNG does."""
    with rawpy.imread(str(path)) as raw:
        plain = {"gamma": (1, 1), "no_auto_bright": True, "output_bps": 16, "adjust_maximum_thr": 0}
        return raw.postprocess(output_color=rawpy.ColorSpace.raw, user_wb=[1] * 4, **plain)


def merged(truth, order="RGGB", linear=False, **options):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "burst")).mkdir()
        for index, counts in enumerate(shoot(truth, order)):
            write(path := folder / f"{index}.dng", counts, order)
            if linear:
                write(path, demosaicked(path))
        infer([folder], InferOptions(out := Path(name, "merged.dng"), reference=0, **options), QUIET)
        return tifffile.imread(out) / 65535


def sensors():
    kinds = {
        "Bayer": merged,
        "X-Trans": lambda truth: merged(truth, X_TRANS),
        "Quad Bayer": lambda truth: merged(truth, QUAD_BAYER),
        "Linear DNG": lambda truth: merged(truth, linear=True),
        "Fringes, removed": lambda truth: merged(fringed(truth)),
        "Fringes, kept": lambda truth: merged(fringed(truth), keep_fringes=True),
    }
    scenes = [np.float32((photo / 255) ** 2.2 * NEUTRAL) for photo in photos()]
    print("dB", *LIGHT, sep=" | ")
    for kind, work in kinds.items():
        scores = [[psnr(work(scene * level), scene * level) for scene in scenes] for level in LIGHT.values()]
        print(kind, *np.mean(scores, 1).round(2), np.round(scores[0], 1), sep=" | ", flush=True)


def look():
    """The 1st, 10th, 50th and 90th percentiles of luma. They do not need the network."""
    for source in [*(DATA / name for name in WITH_PREVIEWS), DATA / "bursts/nikon-bracket" / "sample2.dng"]:
        with tempfile.TemporaryDirectory() as name:
            infer([source], InferOptions(out := Path(name, "a.png"), scale=1, model="baseline"), QUIET)
            pictures = read_rgb(out), read_preview(source)
        levels = (np.percentile(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), (1, 10, 50, 90)) for each in pictures)
        print(source.name, *levels, sep=" | ", flush=True)


def cases(folder):
    for megapixels in (0.15, 1.5):
        burst = write_burst(folder / f"raw{megapixels}", megapixels, 4)
        arguments = ["infer", burst, "--out", f"{burst}.jpg", "--grain", "0.3"]
        yield "infer, RAW to JPEG with grain", f"4 x {megapixels} MP", arguments


if __name__ == "__main__":
    {"sensors": sensors, "look": look}[sys.argv[1]]()
