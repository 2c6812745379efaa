"""Developed pictures and video: quality on simulated and on real bursts, and their cost beside Bayer's.

usage: developed.py simulated [FOLDER OF PHOTOS] | real [FOLDER FOR PICTURES] | speed MEGAPIXELS FRAMES
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from handheld import average_by_flow, kodak_photos, shaken_scenes, write_burst
from inputs import DATA
from yardsticks import ROOT, python

from burstsr_cli.engine import merge, synthesise
from burstsr_cli.engine.formats.images import encode_rgb, read_rgb, to_float
from burstsr_cli.engine.formats.listing import entries
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb
from burstsr_cli.engine.formats.video import read_clip
from burstsr_cli.engine.reports.pictures import side_by_side

# The part of each real burst that is measured (x, y, width, height), and its reference frame.
REAL = {
    "bursts/iphone-jpeg": ((2300, 1300, 448, 384), 3),
    "bursts/night-jpeg": ((600, 340, 448, 384), 10),
    "bursts/still-life-jpeg": ((430, 200, 448, 384), 4),
    "video/IMG_3616.mov": ((880, 690, 448, 384), 8),
    "bursts/books-png": ((0, 0, 121, 91), 19),
    "bursts/text-png": ((0, 0, 49, 57), 6),
}
PATCH = 16  # px, in which grain is measured
GHOST = 16 / 255  # a difference that the eye notices at once, after a blur that removes noise and sharpness


def enlarged(image):
    return cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def average_by_homography(images):
    """The mean at twice the size, with one homography a frame (OpenCV's ECC), as stacking scripts do."""
    size, to_frame = (
        [2 * side for side in images[0].shape[1::-1]],
        [[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]],
    )
    warped = []
    for image in images:
        start = np.eye(3, dtype=np.float32)
        start[:2, 2] = cv2.phaseCorrelate(grey(images[0]), grey(image))[0]
        try:
            move = cv2.findTransformECC(grey(images[0]), grey(image), start, cv2.MOTION_HOMOGRAPHY)[1]
        except cv2.error:
            continue  # it cannot be aligned
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        warped.append(cv2.warpPerspective(image, move @ to_frame, size, None, flags, cv2.BORDER_REFLECT))
    return np.mean(warped, 0)


def psnr(image, truth):
    return -10 * np.log10(np.mean((image.clip(0, 1) - truth)[16:-16, 16:-16] ** 2))


def simulated(folder=None):
    photos = [read_rgb(path) for path in entries(Path(folder))] if folder else kodak_photos()
    print("Photos | one frame | average, homography | average, dense flow | burstsr")
    for name, softness in ("as they are", 1), ("enlarged up to 3 times", 3):
        rows = []
        for seed, photo in enumerate(photos):
            burst = synthesise(photo, "developed", seed, size=256, max_enlargement=softness)
            frames = burst.frames
            merged = merge(frames, kind="developed", reference=0)
            images = enlarged(frames[0]), average_by_homography(frames), average_by_flow(frames, 1), merged
            rows.append([psnr(image, burst.truth) for image in images])
        print(name, *np.mean(rows, 0).round(2), sep=" | ", flush=True)


def real_frames(name, box):
    x, y, width, height = box
    if name.startswith("video"):
        clip = read_clip(DATA / name)
        whole = (clip.picture(*timed).rgb for timed in clip.around(1.5, 16))
    else:
        whole = map(read_rgb, entries(DATA / name))
    return np.stack([to_float(frame[y : y + height, x : x + width]) for frame in whole])


def grain(image):
    """Each patch's spread about a blur of 4 px, over the three colours."""
    rest = (image - cv2.GaussianBlur(image, (0, 0), 4)) ** 2
    rows, columns = (side // PATCH for side in image.shape[:2])
    return np.sqrt(rest[: rows * PATCH, : columns * PATCH].reshape(rows, PATCH, columns, -1).mean((1, 3)))


def slope(image, blur):
    smooth = cv2.GaussianBlur(grey(image), (0, 0), blur)
    return np.hypot(cv2.Scharr(smooth, -1, 1, 0), cv2.Scharr(smooth, -1, 0, 1))


def steepness(image):
    """An edge's steepest slope, over its whole height, halos included: one over its width."""
    around = np.ones((9, 9), np.uint8)
    height = cv2.morphologyEx(cv2.GaussianBlur(grey(image), (0, 0), 0.7), cv2.MORPH_GRADIENT, around)
    return cv2.dilate(slope(image, 0.7), around) / (height + 1e-3)


def chroma(image):
    return 255 * cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., 1:]


def figures_of(frame, large):
    """Against the reference frame. Flat areas and edges are chosen on the mean of both pictures."""
    merged, before = cv2.resize(large, frame.shape[1::-1], interpolation=cv2.INTER_AREA), enlarged(frame)
    busy = grain(cv2.GaussianBlur((frame + merged) / 2, (0, 0), 2))
    flat = (busy <= np.percentile(busy, 25)) & (grain(frame) > 0)
    steep = slope((before + large) / 2, 2)
    edges = steep >= np.percentile(steep, 98)
    low, high = (bound(chroma(before), np.ones((9, 9), np.uint8)) for bound in (cv2.erode, cv2.dilate))
    new_colour = np.abs(chroma(large) - chroma(large).clip(low, high)).max(2)
    apart = np.abs(cv2.GaussianBlur(merged - frame, (0, 0), 4)).max(2)
    return (
        f"{np.median(grain(merged)[flat] / grain(frame)[flat]):.2f}",
        f"{steepness(large)[edges].mean() / steepness(before)[edges].mean():.2f}",
        f"{slope(large, 1)[edges].mean() / slope(before, 1)[edges].mean():.2f}",
        f"{np.percentile(new_colour[edges], 99):.1f}",
        f"{(apart > GHOST).mean():.2%}",
    )


def real(folder=None):
    print("Burst | grain | edge sharpness | edge contrast | false colour | ghosts")
    for name, (box, reference) in REAL.items():
        frames = np.roll(real_frames(name, box), -reference, 0)
        frame, large = frames[0], merge(frames, kind="developed", reference=0)
        print(name, *figures_of(frame, large), sep=" | ", flush=True)
        if folder:
            panels = {"One frame": enlarged(frame), "Averaged": average_by_flow(frames, 1), "burstsr": large}
            picture = side_by_side({caption: to_integers(image) for caption, image in panels.items()})
            Path(folder, Path(name).stem + ".png").write_bytes(encode_rgb(picture, ".png"))


def shaken_pictures(megapixels, frames):
    rng = np.random.default_rng(0)
    for seen in shaken_scenes(megapixels, frames):
        even = seen[: len(seen) // 2 * 2, : seen.shape[1] // 2 * 2]  # for the video codec
        yield to_integers(linear_to_srgb(even + 0.01 * rng.standard_normal(even.shape, np.float32)))


def write_jpegs(folder, megapixels, frames):
    folder.mkdir()
    for index, picture in enumerate(shaken_pictures(megapixels, frames)):
        (folder / f"{index}.jpg").write_bytes(encode_rgb(picture, ".jpg"))
    return folder


def write_clip(path, megapixels, frames, repeats=1):
    pictures = list(shaken_pictures(megapixels, frames))
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream("libx264", 30, options={"preset": "ultrafast", "g": "30"})
        stream.height, stream.width = pictures[0].shape[:2]
        for picture in pictures * repeats:
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        clip.mux(stream.encode())
    return path


def cost(*args):
    """CPU seconds and peak GiB of one command, on Linux."""
    process = subprocess.Popen(**python(ROOT, "-m", "burstsr_cli", *args), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"burstsr {args[0]} failed")
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20])


def speed(megapixels, frames):
    size = float(megapixels), int(frames)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bayer = cost("infer", write_burst(folder / "raw", *size), "--out", folder / "raw.dng")
        print(f"Bayer to DNG: {bayer[0]:.1f} CPU s, {bayer[1]:.2f} GiB")
        jobs = {
            "JPEG": [write_jpegs(folder / "jpeg", *size)],
            "a clip 20 times as long, with --at": [write_clip(folder / "a.mp4", *size, 20), "--at", 2],
            "the same without": [folder / "a.mp4"],
        }
        for index, (label, args) in enumerate(jobs.items()):
            time, memory = cost("infer", *args, "--frames", frames, "--out", folder / f"{index}.jpg") / bayer
            print(f"{label}: {time:.2f}x its time, {memory:.2f}x its memory", flush=True)


def cases(folder):
    for megapixels in (0.15, 1.5):
        burst = write_jpegs(folder / f"jpeg{megapixels}", megapixels, 8)
        yield "infer, JPEG", f"8 x {megapixels} MP", ["infer", burst, "--out", f"{burst}.jpg"]
    for repeats in (10, 100):
        clip = write_clip(folder / f"clip{repeats}.mp4", 0.3, 16, repeats)
        yield "infer, video", f"{16 * repeats} x 0.3 MP", ["infer", clip, "--out", f"{clip}.jpg"]
    for megapixels in (0.05, 0.5):
        pictures = np.stack(list(shaken_pictures(megapixels, 8)))
        yield "merge(), developed", f"8 x {megapixels} MP", partial(merge, pictures, kind="developed")


if __name__ == "__main__":
    {"simulated": simulated, "real": real, "speed": speed}[sys.argv[1]](*sys.argv[2:])
