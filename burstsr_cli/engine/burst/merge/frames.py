"""A frame as the merge takes it, whatever file it came from, and the limits of a burst's size."""

import zlib
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.formats.camera.mosaics import RGGB

PAD = 8  # the network's outermost pixels are up to 7% off, so they are kept outside the picture
MIN_SIDE = 16  # the padding, and the motion's blocks, need this much
MAX_FRAMES = 100
CLIPPED = 0.99  # of white: noise and rounding leave a saturated sample a little below 1


@dataclass(frozen=True, eq=False)
class Frame:
    name: str
    mosaic: Tensor  # RGGB, black at 0 and white at 1, padded to multiples of 4; float16, far finer than noise
    picture: Box  # the part that is not padding
    light: float  # in proportion to the exposure's, or 0 if unknown
    checksum: int

    @property
    def visible(self) -> Tensor:
        return self.mosaic[self.picture.slices()]


def size_problem(count: int, height: int, width: int) -> str | None:
    if not 1 <= count <= MAX_FRAMES:
        return f"a burst has 1 to {MAX_FRAMES} frames, not {count}"
    if min(height, width) < MIN_SIDE:
        return f"a mosaic needs at least {MIN_SIDE} px a side, not {width} x {height}"
    return None


def make_frame(name: str, samples: np.ndarray, pattern: np.ndarray = RGGB, light: float = 0) -> Frame:
    """`samples` are (H, W) float32 with black at 0 and white at 1, in a Bayer `pattern` from their corner.

    The padding is a reflection, which keeps the pattern, and is as wide as makes the whole RGGB.
    """
    height, width = samples.shape
    top, left = (PAD + np.argwhere(pattern == 0)[0]).tolist()
    bottom, right = PAD + -(top + height) % 4, PAD + -(left + width) % 4
    padded = torch.from_numpy(cv2.copyMakeBorder(samples, top, bottom, left, right, cv2.BORDER_REFLECT_101))
    stored = padded.clamp_(-1, 1).half()
    picture = Box(top, left, top + height, left + width)
    return Frame(name, stored, picture, light, zlib.crc32(stored.numpy().data))
