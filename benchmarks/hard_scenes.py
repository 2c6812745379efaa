"""Camera bursts that a plain merge gets wrong: stars, a blank wall, changing light, brackets, other patterns.

usage: hard_scenes.py [--model NAME] [SCENE...]
"""

import argparse
from dataclasses import replace

import cv2
import numpy as np
import torch
from handheld import psnr
from inputs import DATA
from skimage import data

from burstsr_cli.engine import develop
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import make_frame
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.merge.selection import align_frames
from burstsr_cli.engine.burst.merge.tiles import merge_image
from burstsr_cli.engine.burst.synthesis.handheld import QUAD_BAYER, X_TRANS
from burstsr_cli.engine.formats.camera.mosaics import RGGB, seen_through
from burstsr_cli.engine.formats.camera.raw import read_raw
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts
from burstsr_cli.engine.reporting import QUIET

NEUTRAL = np.float32([0.5, 1, 0.6])
SHAKE = np.random.default_rng(0).normal(0, 2.5, (12, 2)) * (np.arange(12) > 0)[:, None]
PHOTO = np.float32(data.coffee()[:384, 100:484] / 255) ** 2.2


def shoot(views, shifts=SHAKE, shot=8e-4, read=1.3e-3, pattern=RGGB):
    """A mosaic of half the size for each view, which is white-balanced linear RGB."""
    rng, mosaics = np.random.default_rng(1), []
    for view, (dx, dy) in zip(views, shifts):
        y, x = np.indices((len(view) // 2, view.shape[1] // 2), np.float32)
        places = np.float32(2 * (x + dx) + 0.5), np.float32(2 * (y + dy) + 0.5)
        blurred = cv2.GaussianBlur(np.float32(view * NEUTRAL), (0, 0), 0.8)
        light = seen_through(pattern, cv2.remap(blurred, *places, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT))
        mosaics.append(
            np.float32(light + rng.normal(size=x.shape) * np.sqrt(shot * light + read**2)).clip(max=1)
        )
    return mosaics


def align(mosaics, pattern=RGGB, reference=0):
    frames = [make_frame(str(index), mosaic, pattern) for index, mosaic in enumerate(mosaics)]
    return align_frames(frames, reference, torch.device("cpu"), QUIET)[0]


def merged(burst, region=None):
    return (
        merge_image(load_merger("handheld", MODEL, "cpu"), burst, 2, QUIET, region=region).numpy() / NEUTRAL
    )


def star_field(flux, sigma, side=256):
    """Stars 32 px apart, and their places."""
    places = np.mgrid[24 : side - 24 : 32, 24 : side - 24 : 32].reshape(2, -1)
    places = places + np.random.default_rng(2).integers(8, size=places.shape)
    points = np.zeros((side, side), np.float32)
    points[tuple(places)] = flux
    return cv2.GaussianBlur(points, (0, 0), sigma)[..., None], places.T


def light_of(image, places):
    return np.mean([image[y - 7 : y + 8, x - 7 : x + 8].sum((0, 1)) for y, x in places], 0)


def sharp_stars():
    for sky, flux in (0.01, 3), (0.002, 3), (0.002, 0.5):
        stars, places = star_field(flux, 0.5)
        image = merged(align(shoot([stars + sky] * 8, np.outer(range(8), (0.7, 0.3)), 2e-4, 1e-3)))
        print(
            f"sharp stars of {flux} on {sky}, R, G, B kept:", (light_of(image - sky, places) / flux).round(2)
        )


def drifting_stars():
    (faint, places), bright = star_field(0.08, 1.3, 384), np.roll(star_field(1, 1.3, 384)[0], 16, 1)
    ground, on_the_right = (np.arange(384) > 260)[:, None, None], (np.arange(384) > 200)[:, None]
    measured = places[(places[:, 0] < 245) & (places[:, 1] < 190)]
    for name, stars, drift in (
        ("still stars", faint + bright, 0),
        ("drifting stars", faint + bright, 1),
        ("drifting, far from any bright one", faint + bright * on_the_right, 1),
    ):
        skies = [np.roll(stars, (-k * drift, 4 * k * drift), (0, 1)) + 0.01 for k in range(12)]
        image = merged(align(shoot([np.where(ground, 0.05 * PHOTO, sky) for sky in skies], 0 * SHAKE)))
        kept, sharpness = light_of(image - 0.01, measured)[1] / 0.08, psnr(10 * image[260:], PHOTO[260:] / 2)
        print(f"{name}: faint ones keep {kept:.0%}; the ground has {sharpness:.1f} dB")


def blank_wall():
    for level in 0.002, 0.01:
        wall = level * np.linspace(0.7, 1.3, 384)[:, None] * np.ones((384, 384, 3))
        wall[:96] = 10 * level * PHOTO[:96]
        burst = align(shoot([wall] * 10))
        flow = torch.tensor(SHAKE[:10, :, None, None]).float().expand_as(burst.flow).contiguous()
        found, true = (
            psnr(merged(each)[112:] / level / 5, wall[112:] / level / 5)
            for each in (burst, replace(burst, flow=flow))
        )
        print(f"blank wall at {level}: {true - found:.2f} dB under true motion")


def changing_light():
    rows, scene = np.arange(384)[:, None, None], 0.3 * PHOTO
    phases = np.random.default_rng(3).uniform(0, 2 * np.pi, 8)
    for name, views in {
        "steady light": [scene] * 8,
        "warming by 5% a frame": [scene * (1 + 0.05 * k, 1, 1 - 0.05 * k) for k in range(8)],
        "bands of 30%": [scene * (1 + 0.3 * np.sin(rows / 20 + phase)) for phase in phases],
    }.items():
        print(f"{name}: {psnr(merged(align(shoot(views))), scene):.2f} dB")


def bracket():
    room = PHOTO / 256
    room[40:160, 200:340] = PHOTO[200:320, 100:240] + 0.1
    shifts = SHAKE[:5] * [[0], [1], [1], [1], [0]]  # the shortest and the longest share the truth
    mosaics = shoot([room * 4**k for k in range(5)], shifts, 2.5e-5, 1.3e-4)
    for name, frames, reference in (
        ("on its shortest frame", mosaics, 0),
        ("on its longest frame", mosaics, 4),
        ("its longest frame alone", mosaics[4:], 0),
    ):
        burst = align(frames, reference=reference)
        image = merged(burst) / min(burst.all_gains.values())  # on the longest frame's scale
        window = np.s_[40:160, 200:340]
        shadows, highlights = psnr(image[180:], 256 * room[180:]), psnr(image[window] / 256, room[window])
        print(f"bracket, {name}: shadows {shadows:.2f} dB, window {highlights:.2f} dB")


def patterns():
    bursts = find_bursts(DATA / "kodak-bursts")[::3]
    photos = [
        (develop(b.read_truth().transpose(1, 2, 0), b.colours(), 1)[48:336, 48:336] / 255) ** 2.2
        for b in bursts
    ]
    for time, level, noise in ("day", 0.7, (2e-4, 5e-4)), ("night", 0.04, (8e-4, 1.3e-3)):
        for name, pattern in ("Bayer", RGGB), ("X-Trans", X_TRANS), ("Quad Bayer", QUAD_BAYER):
            images = [
                merged(align(shoot([level * photo] * 8, SHAKE, *noise, pattern), pattern)) for photo in photos
            ]
            print(f"{name} by {time}: {np.mean([psnr(a / level, b) for a, b in zip(images, photos)]):.2f} dB")


def night_halves():
    """What one half of a real burst draws in the shadows, the other should draw too."""
    read = [read_raw(path) for path in sorted((DATA / "night-burst").glob("*.dng"))]
    mosaics, pattern = [samples for samples, _ in read], read[0][1].pattern
    region = Box(200, 40, 600, 440)
    one, other = (
        merged(align(half, pattern), region)[..., 1].clip(0) ** 0.5 for half in (mosaics[::2], mosaics[1::2])
    )
    move = np.eye(2, 3, dtype=np.float32)
    cv2.findTransformECC(one, other, move, cv2.MOTION_AFFINE)
    other = cv2.warpAffine(other, move, one.shape, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    dark = (cv2.GaussianBlur(one, (0, 0), 8) < np.median(one))[40:-40, 40:-40]
    a, b = ((x - cv2.GaussianBlur(x, (0, 0), 4))[40:-40, 40:-40] for x in (one, other))
    bar, near = 0.1 * np.median(one), np.ones((9, 9))  # a speck stands out where the other half is flat
    alone = [(np.abs(x) > bar) & (cv2.dilate(np.abs(y), near) < bar / 3) for x, y in ((a, b), (b, a))]
    specks = cv2.connectedComponents(np.uint8(dark & (alone[0] | alone[1])))[0] - 1
    alike = np.corrcoef(a[dark], b[dark])[0, 1]
    print(f"night-burst's halves, in the shadows: detail correlates by {alike:.2f}; {specks} specks")


SCENES = sharp_stars, drifting_stars, blank_wall, changing_light, bracket, patterns, night_halves

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    MODEL = arguments.model
    with torch.inference_mode():
        for scene in SCENES:
            if scene.__name__ in arguments.scenes or not arguments.scenes:
                scene()
