"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016), as matrix products.

It needs a quarter of the multiplications, which makes it twice as fast as the direct convolution on a
CPU in float32. bfloat16 is too coarse for it, and cuDNN has its own.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from burstsr_cli.engine.burst.model.winograd_loops import from_points, to_points
from burstsr_cli.engine.runtime.compiling import Loop
from burstsr_cli.engine.runtime.devices import in_parts

STEP, POINTS = 4, 36
TILES_AT_ONCE = 96  # for each thread; keeps the transformed data in the cache
SAMPLES_A_CHANNEL = 3  # a tile's transform, in the samples that `in_parts` counts in
MIN_CHANNELS = 64  # below this the transforms cost more than they save

# The weights at the points that `winograd_loops` takes the pixels to.
KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


class WinogradConv(nn.Module):
    """Stands in for a trained `nn.Conv2d(..., 3, padding=1)`, for inference on channels-last input."""

    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        taps = conv.weight.detach().permute(2, 3, 1, 0)  # (y, x, in, out)
        self.kernel = (torch.kron(KERNEL, KERNEL) @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])
        self.offset = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, h, w = x.shape
        given = x.detach().float().permute(0, 2, 3, 1).contiguous().numpy()
        result = torch.empty(batch, h, w, len(self.offset))
        tiles = batch * math.ceil(h / STEP) * math.ceil(w / STEP)
        bands = math.ceil(tiles / (TILES_AT_ONCE * torch.get_num_threads()))
        slots = (
            math.ceil(tiles / bands) | 1
        )  # odd, or all 36 points of a tile could share a place in the cache
        points, products = (torch.zeros(POINTS, slots, width) for width in (channels, len(self.offset)))
        forth = partial(to_points, given, points.view(-1).numpy())
        back = partial(from_points, products.view(-1).numpy(), self.offset.numpy(), result.numpy())

        def transform(loop: Loop, origin: int) -> None:
            def work(first: int, last: int) -> None:
                loop(origin, *np.empty((2, POINTS * max(self.kernel.shape[1:])), np.float32), first, last)

            count = min(slots, tiles - origin)
            in_parts(work, count, count * channels * SAMPLES_A_CHANNEL)

        for origin in range(0, tiles, slots):
            transform(forth, origin)
            torch.bmm(points, self.kernel, out=products)
            transform(back, origin)
        return result.permute(0, 3, 1, 2)


def use_winograd(network: nn.Module) -> None:
    """Swap every wide, plain 3 x 3 convolution of `network` for its Winograd form."""
    for parent in list(network.modules()):
        for name, conv in list(parent.named_children()):
            if (
                type(conv) is nn.Conv2d
                and conv.in_channels >= MIN_CHANNELS
                and (conv.kernel_size, conv.padding) == ((3, 3), (1, 1))
                and (conv.stride, conv.dilation, conv.groups) == ((1, 1), (1, 1), 1)
            ):
                setattr(parent, name, WinogradConv(conv))
