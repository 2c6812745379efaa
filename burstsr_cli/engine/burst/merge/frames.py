"""A frame as the merge takes it, whatever file it came from, and the limits of a burst's size."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import xxhash
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.packing import as_bayer
from burstsr_cli.engine.formats.camera.mosaics import RGGB, seen_through
from burstsr_cli.engine.formats.camera.patterns import colours_of, local_means

PAD = 8  # the network's outermost pixels are up to 7% off, so they are kept outside the picture
WORKING_BYTES = 50  # a pixel, for each core that reads or aligns a frame
MIN_SIDE = 16  # the padding, and the motion's blocks, need this much
MAX_FRAMES = 100
TINT_BLUR, TINT_FLOOR = 3, 0.004  # in pixels, half X-Trans's period; and a level above the read noise
CLIPPED = 0.99  # of white: noise and rounding leave a saturated sample a little below 1


@dataclass(frozen=True, eq=False)
class Frame:
    name: str
    mosaic: Tensor  # black at 0 and white at 1, padded to multiples of 4; float16, far finer than noise
    picture: Box  # the part that is not padding
    pattern: np.ndarray  # of `mosaic`, from its corner; for Bayer frames always RGGB
    light: float = 0  # in proportion to the exposure's, or 0 if unknown
    checksum: int = 0
    grey: bool = False  # it has no colours, and `pattern` is only what the network is told
    developed: bool = False  # by a camera or a converter: it is not a sensor's own samples
    preferred: bool = False  # as the reference, unless the user names one

    @property
    def visible(self) -> Tensor:
        return self.mosaic[self.picture.slices()]

    @property
    def visible_pattern(self) -> np.ndarray:
        return np.roll(self.pattern, (-self.picture.top, -self.picture.left), (0, 1))

    def level(self) -> float:
        """The mean of some of its samples, at a stride that meets every colour of any pattern."""
        return float(self.visible[::7, ::7].float().mean())

    def as_bayer(self, box: Box | None = None) -> Tensor:
        """A part of the mosaic, by default the visible one. It is RGGB where `box` has an even corner."""
        return as_bayer(self.mosaic, self.pattern, box or self.picture)

    def for_motion(self) -> Tensor:
        """The visible samples, for a search that smooths a Bayer pattern away, and could not any other.

        Those are made grey instead, each in its own place. Packed, they would triple the motion's error.
        """
        if len(self.pattern) == 2:
            return self.visible
        samples = self.visible.float().numpy()
        colours = colours_of(self.visible_pattern, samples.shape)
        tints = [
            local_means(samples, colours == colour, TINT_BLUR).clip(0) + TINT_FLOOR for colour in range(3)
        ]
        grey = (tints[0] + 2 * tints[1] + tints[2]) / 4
        return torch.from_numpy((samples + TINT_FLOOR) * grey / np.choose(colours, tints) - TINT_FLOOR).half()


def size_problem(count: int, height: int, width: int) -> str | None:
    if not 1 <= count <= MAX_FRAMES:
        return f"a burst has 1 to {MAX_FRAMES} frames, not {count}"
    if min(height, width) < MIN_SIDE:
        return f"a mosaic needs at least {MIN_SIDE} px a side, not {width} x {height}"
    return None


def first_red(pattern: np.ndarray) -> list[int]:
    """Row and column of a red sample; in Quad Bayer, of a red block's first."""
    red = pattern == 0
    return np.argwhere(red & ~np.roll(red, 1, 0) & ~np.roll(red, 1, 1))[0].tolist()


def reflected(before: int, length: int, total: int, period: int) -> np.ndarray:
    """Indices that pad an axis to `total`: each has its place's phase, and lies near its mirror image."""
    places = np.arange(total) - before
    beyond = places - places.clip(0, length - 1)
    periods_back = np.ceil(2 * np.abs(beyond) / period).clip(max=(length + np.abs(beyond) - 1) // period)
    return places - period * np.sign(beyond) * periods_back.astype(int)


def padded(samples: np.ndarray, top: int, left: int, period: int) -> np.ndarray:
    """To a size that is the same for each phase of a pattern, so that one burst may mix them."""
    height, width = samples.shape
    room = 2 * (PAD + period - 2)
    rows, columns = (4 * math.ceil((side + room) / 4) for side in samples.shape)
    if period == 2:  # the same, and several times faster
        bottom, right = rows - height - top, columns - width - left
        return cv2.copyMakeBorder(samples, top, bottom, left, right, cv2.BORDER_REFLECT_101)
    return samples[reflected(top, height, rows, period)].take(reflected(left, width, columns, period), 1)


def make_frame(
    name: str,
    samples: np.ndarray,
    pattern: np.ndarray | None = RGGB,
    light: float = 0,
    developed: bool = False,
) -> Frame:
    """`samples` are float32, with black at 0 and white at 1.

    They are a mosaic (H, W) in `pattern` from their corner, or grey (H, W) if that is None, or full colour
    (H, W, 3), of which only the mosaic in `pattern` is kept.
    """
    grey, pattern = pattern is None and samples.ndim == 2, RGGB if pattern is None else pattern
    if samples.ndim == 3:
        samples = seen_through(pattern, samples)
    (height, width), period = samples.shape, len(pattern)
    top, left = (PAD + -(PAD + red) % period for red in first_red(pattern))  # puts that red at the corner
    halves = torch.from_numpy(np.require(samples, None, ["C", "W"])).half().clamp_(-1, 1)
    bits = padded(halves.view(torch.int16).numpy(), top, left, period)
    stored, picture = torch.from_numpy(bits).view(torch.float16), Box(top, left, top + height, left + width)
    checksum = xxhash.xxh3_64_intdigest(bits.data)
    return Frame(
        name, stored, picture, np.roll(pattern, (top, left), (0, 1)), light, checksum, grey, developed
    )
