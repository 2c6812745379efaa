"""Grey pyramids of mosaics, and the grids of blocks on which motion is measured. Images are (C, N, H, W)."""

from functools import partial, reduce

import cv2
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.filters import halve, plane_by_plane, slopes, suits_opencv
from burstsr_cli.engine.runtime.grids import read_at

BLOCK = 4  # pixels of a level per side of a block
KNOT = 2 * BLOCK  # mosaic pixels between the knots of a flow field: one for each block of the finest level
MOST_FOR_REMAP = 2**15 - 1  # pixels a side, in OpenCV
SMALLEST_LEVEL = 20  # pixels a side: five blocks, enough to fit a camera's motion


def whole_blocks(x: Tensor) -> Tensor:
    extra = (0, -x.shape[-1] % BLOCK, 0, -x.shape[-2] % BLOCK)
    return F.pad(x, extra, mode="replicate") if any(extra) else x


def block_sums(x: Tensor, side: int = BLOCK) -> Tensor:
    """The sides of `x` must be multiples of `side`."""
    first, second, *others = x.unflatten(-2, (-1, side)).unbind(-2)
    rows = reduce(Tensor.add_, others, first + second)  # twice as fast as `sum`
    return rows.unflatten(-1, (-1, side)) @ rows.new_ones(side)


def block_peaks(x: Tensor, side: int = BLOCK) -> Tensor:
    """Likewise. Down the columns first, which is several times as fast as pooling."""
    return x.unflatten(-2, (-1, side)).amax(-2).unflatten(-1, (-1, side)).amax(-1)


def gradient_energy(image: Tensor) -> Tensor:
    """Per block."""
    gx, gy = slopes(image)
    return block_sums(gx.square_().addcmul_(gy, gy))


def warp(image: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """(C, N or 1, H, W) read at pixel `places` (2, N, h, w)."""
    x, y = places
    if (
        mode == "bilinear"
        and suits_opencv(image, x[0].numel())
        and max(*image.shape, *x.shape) < MOST_FOR_REMAP
    ):
        remap = partial(cv2.remap, interpolation=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return plane_by_plane(remap, x.shape[1:], image, x[None], y[None])
    return read_at(image.transpose(0, 1).expand(len(x), -1, -1, -1), x, y, mode).transpose(0, 1)


def grey_pyramid(mosaics: Tensor) -> list[Tensor]:
    """(N, H, W) -> levels (1, N, h, w), finest first. A pixel of level l spans 2^(l + 1) mosaic pixels."""
    levels = [whole_blocks(halve(mosaics[None].float()))]
    while min(levels[-1].shape[2:]) >= 2 * SMALLEST_LEVEL:
        levels.append(whole_blocks(halve(levels[-1])))
    return levels
