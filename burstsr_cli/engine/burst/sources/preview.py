"""The before-and-after picture."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.mosaics import RGGB
from burstsr_cli.engine.formats.camera.patterns import demosaic
from burstsr_cli.engine.formats.camera.pipeline import Colour, auto_exposure, develop
from burstsr_cli.engine.formats.images import encode_rgb
from burstsr_cli.engine.formats.pictures.orientation import upright
from burstsr_cli.engine.reports.pictures import side_by_side

MAX_SIDE = 960  # of a panel, which shows the middle of a larger result pixel for pixel


def before_and_after(
    samples: np.ndarray, pattern: np.ndarray | None, corner: tuple[int, int], merged: np.ndarray, scale: int
) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """The middle of `merged`, the same part of the reference enlarged, and that part's corner in it.

    `merged` shows the reference's `samples` from (row, column) `corner` on.
    """
    height, width = (min(side, MAX_SIDE) // scale for side in merged.shape[:2])
    top, left = (merged.shape[0] // scale - height) // 2, (merged.shape[1] // scale - width) // 2
    after = merged[scale * top : scale * (top + height), scale * left : scale * (left + width)]
    y, x = corner[0] + top, corner[1] + left
    period = 1 if pattern is None else len(pattern)
    part = samples[y - y % period : y + height + period, x - x % period : x + width + period]
    before = demosaic(part.astype(np.float32), pattern)[y % period :, x % period :][:height, :width]
    return cv2.resize(before, after.shape[1::-1], interpolation=cv2.INTER_CUBIC), after, (y, x)


def encode_panels(
    before: np.ndarray, after: np.ndarray, frames: int, scale: int, orientation: int = 1
) -> bytes:
    """A PNG of two unrotated 8-bit pictures."""
    panels = {"One frame": before, f"{frames} merged, {scale}x": after}
    return encode_rgb(
        side_by_side({key: upright(panel, orientation) for key, panel in panels.items()}), ".png"
    )


def encode_preview(mosaic: np.ndarray, merged: np.ndarray, scale: int, frames: int, colour: Colour) -> bytes:
    """A PNG of the reference's RGGB `mosaic` beside `merged` (H, W, 3), both plainly developed."""
    exposure = auto_exposure(merged, colour)
    before, after, _ = before_and_after(mosaic, RGGB, (0, 0), merged, scale)
    return encode_panels(develop(before, colour, exposure), develop(after, colour, exposure), frames, scale)
