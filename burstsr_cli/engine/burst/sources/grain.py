"""Giving some of the reference frame's noise back to a merge that looks waxy without it."""

import cv2
import numpy as np

from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.sources.source import Merged
from burstsr_cli.engine.formats.camera.mosaics import seen_through

LENS_BLUR = 0.4  # px of a frame: about what the merge sharpens, which must not pass for noise
LARGEST_GRAIN = 3  # times the mean size of those around; what is larger is an edge, or a thing that moved
AROUND = (15, 15)  # px of a frame
ROWS_AT_ONCE = 256


def noise_of(merged: Merged) -> np.ndarray:
    """(h, w): the reference's samples in the merged region, less what the merge says that they show."""
    frame, region = merged.reference, merged.region
    samples = frame.mosaic[region.slices()].float().numpy()
    clean = cv2.resize(merged.image, (region.width, region.height), interpolation=cv2.INTER_AREA)
    cv2.GaussianBlur(clean, (0, 0), LENS_BLUR, dst=clean)
    if clean.ndim == 3:
        clean = seen_through(np.roll(frame.pattern, (-region.top, -region.left), (0, 1)), clean)
    noise = (samples - clean) * (samples < CLIPPED)
    if merged.longest > 1:  # in a bracket's shadows, no more than its longer frames have
        noise *= np.sqrt(clean.clip(1 / merged.longest, 1))
    noise -= cv2.blur(noise, AROUND)  # noise that is clipped at black would lift the shadows
    limit = LARGEST_GRAIN * cv2.blur(abs(noise), AROUND)
    return noise.clip(-limit, limit)


def add_grain(merged: Merged, scale: int, amount: float) -> None:
    """Add that share of the reference's own noise, in place. Like film grain, it has no colour of its own."""
    noise = amount * noise_of(merged)
    grain = cv2.resize(noise, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    image = np.atleast_3d(merged.image)
    levels = image[::scale, ::scale].mean((0, 1), dtype=float).clip(min=1e-6)
    tint = np.float32(levels / levels.mean())  # a sensor's grey is not equal in its three colours
    for top in range(0, len(image), ROWS_AT_ONCE):
        image[top : top + ROWS_AT_ONCE] += grain[top : top + ROWS_AT_ONCE, :, None] * tint
