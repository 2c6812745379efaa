"""Grey pyramids of mosaics, and the grids of blocks on which motion is measured. Images are (C, N, H, W)."""

import torch.nn.functional as F
from torch import Tensor

BLOCK = 4  # pixels of a level per side of a block
MIN_SIDE = 20


def whole_blocks(x: Tensor) -> Tensor:
    extra = (0, -x.shape[-1] % BLOCK, 0, -x.shape[-2] % BLOCK)
    return F.pad(x, extra, mode="replicate") if any(extra) else x


def halve(x: Tensor) -> Tensor:
    """Half the size, through [1, 3, 3, 1], which also cancels a mosaic's colour pattern."""
    x = F.pad(x, (1, 1 + x.shape[-1] % 2, 1, 1 + x.shape[-2] % 2), mode="replicate")
    x = (x[..., :-2:2, :] + x[..., 3::2, :]).add_(x[..., 1:-2:2, :] + x[..., 2:-1:2, :], alpha=3)
    return (x[..., :-2:2] + x[..., 3::2]).add_(x[..., 1:-2:2] + x[..., 2:-1:2], alpha=3).div_(64)


def enlarge(x: Tensor, factor: int, like: Tensor) -> Tensor:
    """`factor` times the size, bilinearly, and cut to the size of `like`."""
    return F.interpolate(x, scale_factor=factor, mode="bilinear")[..., : like.shape[-2], : like.shape[-1]]


def block_sums(x: Tensor) -> Tensor:
    rows = x.unflatten(-2, (-1, BLOCK)).sum(-2)
    return rows.unflatten(-1, (-1, BLOCK)) @ rows.new_ones(BLOCK)


def grey_pyramid(mosaics: Tensor) -> list[Tensor]:
    """(N, H, W) -> levels (1, N, h, w), finest first. A pixel of level l spans 2^(l + 1) mosaic pixels."""
    levels = [whole_blocks(halve(mosaics[None].float()))]
    while min(levels[-1].shape[2:]) >= 2 * MIN_SIDE:
        levels.append(whole_blocks(halve(levels[-1])))
    return levels
