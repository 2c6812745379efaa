"""Pixel coordinates, and reading images at them. A place is (x, y), with pixel centres at whole numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Every pixel's place: (2, height, width)."""
    axes = (torch.arange(size, device=device, dtype=torch.float32) for size in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))


def normalised(pixels: Tensor, size: int) -> Tensor:
    """Places along a side of `size` pixels, on the scale from -1 to 1 between that side's outer edges."""
    return (pixels * (2 / size)).add_(1 / size - 1)


def read_at(images: Tensor, x: Tensor, y: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """`images` (B, C, H, W) at the places `x` and `y`, which broadcast to (B, h, w): (B, C, h, w)."""
    height, width = images.shape[2:]
    grid = torch.stack(torch.broadcast_tensors(normalised(x, width), normalised(y, height)), -1)
    return F.grid_sample(images, grid, mode, padding, align_corners=False)
