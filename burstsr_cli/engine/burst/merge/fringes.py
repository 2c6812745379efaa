"""Removing colour fringes inside the merge, by giving it the true place of each red and blue sample.

The network expects the reference's samples on their grid, and darkens shadows otherwise. So those are
resampled instead. Moving the finished picture's colours does 1 to 3 dB worse, since by then the network has
lent green's detail to them in the wrong place.
"""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.formats.camera.fringes import RED, Fringes, measure_fringes
from burstsr_cli.engine.formats.camera.pipeline import MIDDLE_GREY

MOST_PIXELS, MOST_FRAMES = 12e6, 6  # as many frames are measured as stay within both
AROUND = np.ones((3, 3), np.uint8)
STEEPEST = 40  # bright over dark: across a steeper edge, a sample is taken whole rather than interpolated
SHADOWS = 10  # the percentile of a tile's local peaks that stands for its shadows and their noise
KNOTS = 16  # a side of a tile, between which the shifts are as good as straight


def find_fringes(frames: Sequence[Frame], gains: Sequence[float]) -> Fringes | None:
    """Measured on those of the `frames` whose exposure is nearest to right."""
    reference = frames[0]
    level = max(reference.level(), 1e-6)
    stops_off = [round(abs(math.log2(level / gain / MIDDLE_GREY))) for gain in gains]
    count = int(np.clip(MOST_PIXELS // reference.visible.numel(), 1, MOST_FRAMES))
    best = [frames[index] for index in np.argsort(stops_off, kind="stable")[:count]]
    return measure_fringes([frame.visible.float().numpy() for frame in best], reference.visible_pattern)


def plane_shifts(fringes: Fringes, frame: Frame, box: Box) -> Iterator[tuple[int, np.ndarray]]:
    """For the red and the blue of a box's RGGB planes: its index, and each sample's shift (h, w, 2)."""
    shares = (np.arange(KNOTS) + 0.5) / KNOTS
    ys = box.top - frame.picture.top + shares * box.height - 0.5
    xs = box.left - frame.picture.left + shares * box.width - 0.5
    for colour in fringes.fits:
        shifts = cv2.resize(fringes.shifts(colour, ys, xs), (box.width // 2, box.height // 2))
        yield 0 if colour == RED else 3, shifts


def move_places(places: Tensor, fringes: Fringes, frame: Frame, box: Box) -> None:
    """In place, in the `places` (2, 4, h, w) of a frame's samples in `box`."""
    for plane, shifts in plane_shifts(fringes, frame, box):
        places[:, plane] += torch.from_numpy(shifts).permute(2, 0, 1).to(places.device)


def shifted(plane: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """Read at these places, without ringing, and without bleeding a lamp into the shadow beside it."""

    def read(image: np.ndarray, kernel: int = cv2.INTER_NEAREST) -> np.ndarray:
        return cv2.remap(image, xs, ys, kernel, borderMode=cv2.BORDER_REFLECT)

    nearest, least, most = read(plane), read(cv2.erode(plane, AROUND)), read(cv2.dilate(plane, AROUND))
    shadow = np.maximum(least, np.percentile(most[::4, ::4], SHADOWS))
    between = (nearest < CLIPPED) & (most < STEEPEST * shadow)
    return np.where(between, read(plane, cv2.INTER_LANCZOS4).clip(least, most), nearest)


def resampled(planes: Tensor, fringes: Fringes, frame: Frame, box: Box) -> Tensor:
    """The frame's `planes` (4, h, w) in `box`, as a lens without fringes would have given them."""
    moved = planes.cpu().numpy().copy()
    y, x = np.indices(moved.shape[1:], np.float32)
    for plane, shifts in plane_shifts(fringes, frame, box):
        moved[plane] = shifted(moved[plane], x - shifts[..., 0] / 2, y - shifts[..., 1] / 2)
    return torch.from_numpy(moved).to(planes.device)
