"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray 2016), as plain matrix products.

It needs a quarter of the multiplications, which makes it twice as fast as the direct convolution on a
CPU in float32. bfloat16 is too coarse for it, and cuDNN has its own.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STEP, WINDOW = 4, 6
TILES_AT_ONCE = 150  # keeps the transformed data in the cache
MIN_CHANNELS = 64  # below this the transforms cost more than they save

# Toom-Cook at the points 0, 1, -1, 2, -2 and infinity: y = OUT [(KERNEL g) * (IN d)].
IN = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


class WinogradConv(nn.Module):
    """Stands in for a trained `nn.Conv2d(..., 3, padding=1)`, for inference on channels-last input."""

    def __init__(self, conv: nn.Conv2d):
        super().__init__()
        taps = conv.weight.detach().permute(3, 2, 1, 0)  # (x, y, in, out)
        self.kernel = (torch.kron(KERNEL, KERNEL) @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])
        self.offset = torch.zeros(conv.out_channels) if conv.bias is None else conv.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, h, w = x.shape
        rows, columns = -(-h // STEP), -(-w // STEP)
        x = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, STEP * columns - w + 1, 1, STEP * rows - h + 1))
        strips = x.flatten(2).unfold(1, WINDOW, STEP).mT  # (B, rows, 6, padded width x channels)
        result = x.new_empty(batch, rows, STEP, columns, STEP, len(self.offset))
        band = math.ceil(rows / math.ceil(rows * columns / TILES_AT_ONCE))
        for image, into in zip(strips, result):
            for part, out in zip(image.split(band), into.split(band)):
                x = (IN @ part).unflatten(2, (-1, channels)).unfold(2, WINDOW, STEP).permute(4, 1, 0, 2, 3)
                x = torch.bmm((IN @ x.reshape(WINDOW, -1)).view(WINDOW**2, -1, channels), self.kernel)
                x = OUT @ (OUT @ x.view(WINDOW, -1)).view(STEP, WINDOW, -1)
                torch.add(
                    x.view(STEP, STEP, len(out), columns, -1).permute(2, 1, 3, 0, 4), self.offset, out=out
                )
        return result.view(batch, STEP * rows, STEP * columns, -1)[:, :h, :w].permute(0, 3, 1, 2)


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
