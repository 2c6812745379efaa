"""Small operations on images (..., H, W) that every motion search uses."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_FOR_OPENCV = 4096  # pixels of a plane; for fewer, its many calls cost more than they save


def suits_opencv(x: Tensor, pixels: int) -> bool:
    """On a CPU it interpolates three to five times as fast as torch, and gives the same."""
    return x.is_cpu and x.dtype == torch.float32 and not x.requires_grad and pixels >= LEAST_FOR_OPENCV


def plane_by_plane(fill: Callable[..., object], size: tuple[int, ...], *images: Tensor) -> Tensor:
    """`fill(*planes, dst=plane of the result)` for each plane of `images`, whose two first axes broadcast."""
    out = torch.empty(*np.broadcast_shapes(*(image.shape[:2] for image in images)), *size)
    arrays = [image.expand(*out.shape[:2], -1, -1).numpy() for image in images]
    for index in np.ndindex(out.shape[:2]):
        fill(*(array[index] for array in arrays), dst=out.numpy()[index])
    return out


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
    height, width = factor * x.shape[2], factor * x.shape[3]
    if suits_opencv(x, height * width):
        large = plane_by_plane(partial(cv2.resize, dsize=(width, height)), (height, width), x)
    else:
        large = F.interpolate(x, scale_factor=factor, mode="bilinear")
    return large[..., : like.shape[-2], : like.shape[-1]]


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
