"""Small operations on images (..., H, W) that every motion search uses."""

import torch
import torch.nn.functional as F
from torch import Tensor


def smooth(x: Tensor) -> Tensor:
    """A [1, 2, 1] blur both ways. On a Bayer mosaic it cancels the colour pattern."""
    x = F.pad(x, (1, 1, 1, 1), mode="reflect")
    x = (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2)
    return (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2).div_(16)


def halve(x: Tensor) -> Tensor:
    """Half the size, through [1, 3, 3, 1], which also cancels a Bayer mosaic's colour pattern."""
    x = F.pad(x, (1, 1 + x.shape[-1] % 2, 1, 1 + x.shape[-2] % 2), mode="replicate")
    x = (x[..., :-2:2, :] + x[..., 3::2, :]).add_(x[..., 1:-2:2, :] + x[..., 2:-1:2, :], alpha=3)
    return (x[..., :-2:2] + x[..., 3::2]).add_(x[..., 1:-2:2] + x[..., 2:-1:2], alpha=3).div_(64)


def enlarge(x: Tensor, factor: int, like: Tensor) -> Tensor:
    """`factor` times the size, bilinearly, and cut to the size of `like`."""
    return F.interpolate(x, scale_factor=factor, mode="bilinear")[..., : like.shape[-2], : like.shape[-1]]


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate").mul_(0.5)
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def solve(matrix: Tensor, rhs: Tensor) -> Tensor:
    """Batched Gauss-Jordan for small positive definite systems; unlike linalg it never waits for a GPU."""
    system = torch.cat([matrix, rhs[..., None]], -1)
    rows = torch.arange(rhs.shape[-1], device=rhs.device)[:, None]
    for k in range(rhs.shape[-1]):
        pivot = system[..., k : k + 1, :] / system[..., k : k + 1, k : k + 1]
        system = torch.where(rows == k, pivot, system - system[..., k : k + 1] * pivot)
    return system[..., -1]
