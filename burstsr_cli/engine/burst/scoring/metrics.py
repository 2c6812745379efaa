"""PSNR and SSIM as the burst benchmarks measure them: linear values, peak 1, without a border."""

from typing import TYPE_CHECKING, TypeVar

import cv2
import numpy as np

from burstsr_cli.engine.reports.sheet import decibels

if TYPE_CHECKING:
    from torch import Tensor

BORDER = 40
SSIM_RADIUS, SSIM_SIGMA = 5, 1.5
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
BAND_PIXELS = 1 << 17

Image = TypeVar("Image", np.ndarray, "Tensor")


def inner(image: Image, border: int) -> Image:
    return image[..., border : -border or None, border : -border or None]


def local_moments(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared mean and the variance under each window."""
    window = (2 * SSIM_RADIUS + 1,) * 2
    squared_mean = np.square(cv2.GaussianBlur(plane, window, SSIM_SIGMA))
    return squared_mean, cv2.GaussianBlur(plane * plane, window, SSIM_SIGMA) - squared_mean


def ssim_map(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """SSIM (Wang et al. 2004) of two planes, wherever the window fits.

    With s = x + y and d = x - y, 2xy / (x^2 + y^2) is (s^2 - d^2) / (s^2 + d^2), which saves a blur.
    """
    (level_s, spread_s), (level_d, spread_d) = local_moments(x + y), local_moments(x - y)
    level_s += 2 * SSIM_C1
    spread_s += 2 * SSIM_C2
    ratio = (level_s - level_d) * (spread_s - spread_d) / ((level_s + level_d) * (spread_s + spread_d))
    return inner(ratio, SSIM_RADIUS)


def psnr_and_ssim(x: np.ndarray, y: np.ndarray, valid: np.ndarray | None = None) -> tuple[float, float]:
    """Of two float32 images (3, H, W), over all pixels or those where `valid` (H, W) is true."""
    _, height, width = x.shape
    mask = np.ones((height, width), np.uint8) if valid is None else valid.astype(np.uint8)
    error = sum(cv2.norm(a, b, cv2.NORM_L2SQR, mask) for a, b in zip(x, y)) / int(np.count_nonzero(mask))
    similarity, rows = 0.0, max(BAND_PIXELS // width, 32)
    for top in range(0, height - 2 * SSIM_RADIUS, rows):  # in bands, which stay in the processor's cache
        band = slice(top, top + rows + 2 * SSIM_RADIUS)
        maps = sum(ssim_map(a[band], b[band]) for a, b in zip(x, y))
        similarity += float((maps * inner(mask[band], SSIM_RADIUS)).sum())
    return decibels(error / len(x)), similarity / len(x) / int(np.count_nonzero(inner(mask, SSIM_RADIUS)))
