"""Inputs with a known truth, made without the project's simulators.

The figures that tests pin on them therefore hold when a simulator or its random draws change.
"""

import cv2
import numpy as np
from cameras import GAINS, psnr, scene
from skimage.data import gravel

LAMPS = [(30, 28, (30, 20, 8)), (66, 70, (4, 8, 12))]  # row, column, and colour in times white


def psnr_to_the_eye(image, truth, border=0):
    """After a gamma, so that the shadows count. What the lens blurs into a clipped lamp is left out."""
    counted = cv2.dilate(truth.max(2), np.ones((7, 7))) < 1
    counted &= np.pad(np.ones(np.subtract(counted.shape, 2 * border), bool), border)
    return psnr(*(x[counted].clip(1e-4, 1) ** (1 / 2.2) for x in (image, truth)))


def night_scene(height=48, width=48):
    """A dim street under a warm and a cold lamp, which are both far over white."""
    lamps = np.zeros((2 * height, 2 * width, 3), np.float32)
    for row, column, colour in LAMPS:
        cv2.circle(lamps, (column, row), 3, (colour / GAINS).tolist(), cv2.FILLED)
    glow = 0.004 * cv2.GaussianBlur(lamps, (0, 0), 6)
    return 0.01 * scene(height, width, 60, 170) + glow + lamps


def challenge_frames(truth, count=6, reach=12, degrees=1, noise=0.005):
    """Mosaics as the NTIRE generator makes them, of all but a border of 24 px: the frames and their truth.

    They are a quarter of its size and cut to 8 bits, and frame 0's pixel u lies at 4u.
    """
    rng, side = np.random.default_rng(0), len(truth) - 48
    levels, frames = np.floor(255 * truth).astype(np.uint8), []
    for index in range(count):
        turn, *shift = rng.uniform(-1, 1, 3) * (degrees, reach, reach) if index else (0, 1.5, 1.5)
        move = cv2.getRotationMatrix2D((len(truth) / 2,) * 2, turn, 1)
        move[:, 2] += shift
        moved = cv2.warpAffine(levels, move, truth.shape[:2])[24:-24, 24:-24]
        small = cv2.resize(moved, (side // 4,) * 2) / 255
        mosaic = np.empty(small.shape[:2])
        for y, x in np.ndindex(2, 2):
            mosaic[y::2, x::2] = small[y::2, x::2, y + x]
        frames.append((mosaic + noise * rng.standard_normal(mosaic.shape)).clip(0, 1))
    return np.array(frames, np.float32), truth[24:-24, 24:-24]


def room(height=96, width=128):
    """Depth in metres: a slanted wall and a floor, with a box and a ball before them."""
    y, x = np.mgrid[:height, :width] / width
    depth = 1 / np.maximum(0.3 + 0.12 * x, 0.3 + 1.2 * (y - 0.45))
    box = (abs(x - 0.25 + 0.2 * (y - 0.4)) < 0.13) & (abs(y - 0.4) < 0.18)
    depth[box] = 1 / (0.6 + 0.2 * x[box])
    bulge = 0.16**2 - (x - 0.7) ** 2 - (y - 0.35) ** 2
    depth[bulge > 0] = 2 - 0.6 * np.sqrt(bulge[bulge > 0])
    return depth.astype(np.float32)


def kinect_view(depth):
    """Sideways jitter, noise and steps in the disparity, and holes."""
    rng = np.random.default_rng(0)
    y, x = (np.indices(depth.shape) + rng.normal(0, 0.5, (2, *depth.shape))).astype(np.float32)
    seen = cv2.remap(depth, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    step = 0.00285  # of inverse depth, in 1 / m
    disparity = step * np.rint((1 / seen + rng.normal(0, 0.0015, depth.shape)) / step)
    return np.where(rng.random(depth.shape) < 0.01, 0, 1 / disparity).astype(np.float32)


def stones(height, width):
    """Gravel: fine detail everywhere, and nothing coarse to steer by. At twice the mosaic's size."""
    grey = np.tile(gravel(), (2, 2))[: 2 * height, : 2 * width] / 255
    return (0.7 * grey[..., None] ** 2.2 / GAINS).astype(np.float32)


def bent(truth, across):
    """Each pixel shows what lies `across` mosaic pixels to its right."""
    y, x = np.indices(truth.shape[:2], np.float32)
    return cv2.remap(truth, x + np.float32(2 * across), y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
