"""Getting a camera's frames fit to merge: levels, padding, hot pixels, duplicates and sharpness."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.tiles import CLIPPED, Box
from burstsr_cli.engine.burst.motion.affine import slopes, smooth
from burstsr_cli.engine.burst.motion.pyramid import halve
from burstsr_cli.engine.runtime.parallel import thread_map

PAD = 8  # the network's outermost pixels are up to 7% off, so they are kept outside the picture
MIN_SIDE = 16
MAX_FRAMES = 100
NOISE_IN_GRADIENT = 0.02  # what noise of unit variance adds to the fine gradient energy


@dataclass(frozen=True)
class Frame:
    name: str
    mosaic: Tensor  # RGGB, black at 0 and white at 1, padded to multiples of 4; float16, far finer than noise
    picture: Box  # the part that is not padding
    light: float  # in proportion to the exposure's, or 0 if unknown
    checksum: int

    @property
    def visible(self) -> Tensor:
        return self.mosaic[self.picture.slices()]


def noise_variance(mosaic: np.ndarray) -> float:
    """Its mean over the frame, from one plane's diagonal differences. Local medians pass over the edges."""
    height, width = mosaic.shape[0] // 8 * 8, mosaic.shape[1] // 4 * 4
    a, b, c, d = (mosaic[y:height:8, 1 + x : width : 4] for y in (0, 2) for x in (0, 2))
    return float(np.mean(cv2.medianBlur(np.abs(a - b - c + d), 5) ** 2)) / 1.97  # which unit noise gives


def make_frame(name: str, mosaic: np.ndarray, red: tuple[int, int] = (0, 0), light: float = 0) -> Frame:
    """`mosaic` is (H, W) float32 with its first red sample at `red`. Reflection keeps the colour pattern."""
    height, width = mosaic.shape
    top, left = PAD + red[0], PAD + red[1]
    bottom, right = PAD + -(top + height) % 4, PAD + -(left + width) % 4
    padded = torch.from_numpy(cv2.copyMakeBorder(mosaic, top, bottom, left, right, cv2.BORDER_REFLECT_101))
    stored = padded.clamp_(-1, 1).half()
    return Frame(
        name, stored, Box(top, left, top + height, left + width), light, zlib.crc32(stored.numpy().data)
    )


def repeats_of(frames: Sequence[Frame]) -> dict[int, int]:
    """The index of each frame that repeats an earlier one, with that one's. They turn noise into detail."""
    first: dict[int, int] = {}
    pairs = [(index, first.setdefault(frame.checksum, index)) for index, frame in enumerate(frames)]
    return {k: j for k, j in pairs if k != j and torch.equal(frames[k].mosaic, frames[j].mosaic)}


def find_hot_pixels(mean: np.ndarray) -> np.ndarray:
    """(row, column) of each sample that stands far above its own colour's while its neighbours do not.

    The lens spreads even a star over the samples next to it, and that is what tells the two apart.
    """
    excess, bar = np.empty_like(mean), np.empty_like(mean)

    def compare(corner: tuple[int, int]) -> None:
        place = np.s_[corner[0] :: 2, corner[1] :: 2]
        plane = np.ascontiguousarray(mean[place])
        excess[place] = above = plane - cv2.medianBlur(plane, 3)
        bar[place] = 9 * cv2.medianBlur(np.abs(above), 5) + 1e-3

    list(thread_map(compare, [(0, 0), (0, 1), (1, 0), (1, 1)]))
    y, x = np.nonzero((excess > bar)[2:-2, 2:-2])
    y, x = y + 2, x + 2
    spill = (excess[y - 1, x] + excess[y + 1, x] + excess[y, x - 1] + excess[y, x + 1]) / 4
    # A thin coloured line has no spill either, but it goes on in its own colour.
    steps = [(dy, dx) for dy in (-2, 0, 2) for dx in (-2, 0, 2) if dy or dx]
    rivals = np.sort([excess[y + dy, x + dx] for dy, dx in steps], axis=0)[-2]
    return np.stack([y, x])[:, (spill < 0.06 * excess[y, x]) & (rivals < 0.3 * excess[y, x])]


def remove_hot_pixels(frames: Sequence[Frame]) -> None:
    """Replace them with their plane's 3 x 3 median. Masking them would leave holes on a tripod."""
    total = torch.zeros(frames[0].mosaic.shape)
    for frame in frames:
        total += frame.mosaic
    y, x = torch.from_numpy(find_hot_pixels(total.div_(len(frames)).numpy()))
    steps = torch.tensor([-2, 0, 2])
    for frame in frames:
        around = frame.mosaic[y[:, None, None] + steps[:, None], x[:, None, None] + steps]
        frame.mosaic[y, x] = around.flatten(1).median(1).values


@dataclass(frozen=True)
class Survey:
    sharpness: float
    brightness: float
    clipped: float  # the share of samples


def survey(frame: Frame) -> Survey:
    """Sharpness is fine gradient energy, less the noise, over coarse: brightness cancels out."""
    mosaic = frame.visible.float()
    grey = halve(mosaic[None])
    fine, coarse = (
        float(sum(slope.square_().mean() for slope in slopes(image)))
        for image in (smooth(grey), halve(halve(grey)))
    )
    noise = NOISE_IN_GRADIENT * noise_variance(mosaic.numpy())
    clipped = float((mosaic[::3, ::3] >= CLIPPED).float().mean())
    return Survey((fine - noise) / (coarse + noise + 1e-12), max(float(grey.mean()), 0), clipped)
