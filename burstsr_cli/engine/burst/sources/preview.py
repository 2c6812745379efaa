"""The before-and-after picture."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.pipeline import Colour, auto_exposure, develop, upright
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.reports.pictures import side_by_side

MAX_SIDE = 960  # of a panel, which shows the middle of a larger result pixel for pixel


def demosaic(mosaic: np.ndarray) -> np.ndarray:
    """An RGGB mosaic as (H, W, 3), by bilinear interpolation."""
    sparse = np.zeros((*mosaic.shape, 3), np.float32)
    for y, x in np.ndindex(2, 2):
        sparse[y::2, x::2, y + x] = mosaic[y::2, x::2]
    full, cross = np.outer([1, 2, 1], [1, 2, 1]) / 4, np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    return np.dstack([cv2.filter2D(sparse[..., c], -1, k) for c, k in enumerate((full, cross, full))])


def encode_preview(
    mosaic: np.ndarray,
    corner: tuple[int, int],
    merged: np.ndarray,
    scale: int,
    frames: int,
    colour: Colour,
    orientation: int = 1,
) -> bytes:
    """A PNG of the reference's RGGB `mosaic`, from (row, column) `corner` on, beside `merged` (H, W, 3)."""
    height, width = (min(side, MAX_SIDE) // scale for side in merged.shape[:2])
    top, left = (merged.shape[0] // scale - height) // 2, (merged.shape[1] // scale - width) // 2
    after = merged[scale * top : scale * (top + height), scale * left : scale * (left + width)]
    y, x = corner[0] + top, corner[1] + left
    before = demosaic(mosaic[y - y % 2 : y + height + 2, x - x % 2 : x + width + 2])[y % 2 :, x % 2 :]
    before = cv2.resize(before[:height, :width], after.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    exposure = auto_exposure(merged, colour)
    panels = {
        "One frame": develop(before, colour, exposure),
        f"{frames} merged, {scale}x": develop(after, colour, exposure),
    }
    return encode_rgb(
        side_by_side({key: upright(panel, orientation) for key, panel in panels.items()}), ".png"
    )
