"""Telling a focus stack from a burst. Its frames align well, but each is sharp where the others are not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.burst.motion.tracking import Track
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.runtime.parallel import thread_map

OVERVIEW_SIDE = 640  # px at most: here noise is gone, and a change of focus that matters still shows
CELL = 16  # px of the overview, over which detail is summed
LEAST_SIDE = 8 * CELL  # px of a frame: a smaller one has too few cells to tell
FINE, COARSE = 1.0, 6.0  # blurs in px: what the first takes is fine detail, and what only the second, coarse
FAINT = 0.25  # of the mean detail: less is not worth comparing
SHARPER = 3  # times the other frame's detail, as energy; noise and aliasing stay under 2
SAME_THINGS = 0.6  # the least correlation of their coarser detail; a thing that moved leaves none
LEAST_SHARE = 0.03  # of the cells, for each of the two frames to be the sharper in


@dataclass(frozen=True)
class Overview:
    """Of a frame, after a root that stands for a gamma."""

    layers: np.ndarray  # (h, w, 2): its coarse detail, and the energy of its fine detail
    step: int  # px of the frame for each of its own

    @classmethod
    def of(cls, frame: Frame, gain: float, top: float) -> "Overview":
        """Light past `top` is cut off, so that what another frame clips does not count as detail."""
        mosaic = frame.as_bayer().float().numpy()
        step = 2 * math.ceil(max(mosaic.shape) / OVERVIEW_SIDE / 2)  # even, which cancels the pattern
        height, width = (side // step for side in mosaic.shape)
        lit = np.minimum(mosaic[: step * height, : step * width], top / gain)
        grey = np.sqrt(gain * cv2.resize(lit, (width, height), interpolation=cv2.INTER_AREA).clip(0))
        smooth, shapes = (cv2.GaussianBlur(grey, (0, 0), blur) for blur in (FINE, COARSE))
        return cls(cv2.merge([smooth - shapes, (grey - smooth) ** 2]), step)

    def seen_from(self, flow: Tensor) -> np.ndarray:
        """Its layers on the grid of the frame that has this `flow`; NaN where that sees past them."""
        y, x = np.indices(self.layers.shape[:2], np.float32)
        knots = (np.dstack([x, y]) + 0.5) * self.step / KNOT - 0.5
        dx, dy = (
            cv2.remap(part, knots, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for part in flow.cpu().numpy()
        )
        places = x + dx / self.step, y + dy / self.step
        return cv2.remap(self.layers, *places, cv2.INTER_NEAREST, borderValue=(math.nan,) * 2)


def cell_means(image: np.ndarray) -> np.ndarray:
    rows, columns = (side // CELL for side in image.shape)
    return image[: rows * CELL, : columns * CELL].reshape(rows, CELL, columns, CELL).mean((1, 3))


def sharper_shares(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """Of two overviews' layers on one grid: in what share of the cells each shows the same things sharper."""
    energies = cell_means(ours[..., 0] ** 2) * cell_means(theirs[..., 0] ** 2)
    same = cell_means(ours[..., 0] * theirs[..., 0]) > SAME_THINGS * np.sqrt(energies) + 1e-9
    if not same.any():
        return 0, 0
    a, b = cell_means(ours[..., 1])[same], cell_means(theirs[..., 1])[same]
    faint = FAINT * (a + b).mean() / 2
    return (a > SHARPER * b + faint).sum() / same.size, (b > SHARPER * a + faint).sum() / same.size


def focused_elsewhere(reference: Frame, tracks: Mapping[Frame, Track]) -> set[Frame]:
    """A shaken frame is not among them: it is softer everywhere."""
    if not tracks or min(reference.visible.shape) < LEAST_SIDE:
        return set()
    top = min(1, *(track.gain for track in tracks.values()))
    theirs = Overview.of(reference, 1, top)

    def refocused(frame: Frame) -> bool:
        ours = Overview.of(frame, tracks[frame].gain, top).layers
        return min(sharper_shares(ours, theirs.seen_from(tracks[frame].flow))) > LEAST_SHARE

    return set(compress(tracks, thread_map(refocused, list(tracks))))


def refuse_focus_stack(reference: Frame, refocused: int, used: int) -> None:
    """The odd frame of a burst may have hunted for focus. If half have, the user means something else."""
    if refocused >= used:
        raise FileError(
            reference.name,
            f"{refocused} of {refocused + used} frames are focused elsewhere: this is a focus stack, which "
            "burstsr does not blend; --reference merges the frames of one focus",
        )
