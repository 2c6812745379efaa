"""One affine motion per frame: search, Lucas-Kanade, then Gauss-Newton against the merged image.

A motion is (B, N, 2, 3): the (x, y) displacement from a frame to the reference, in mosaic pixels, on the
basis (1, x, y) with x and y running from -1 to 1. Nothing here branches on data, so CUDA graphs can hold it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.motion.filters import slopes, smooth, solve
from burstsr_cli.engine.burst.motion.shifts import shift_costs
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.runtime.grids import normalised, pixel_grid, read_at

REACH = 4  # packed pixels; the challenge shifts frames by up to 3
NOISE_FLOOR = 0.01  # added before the square root that evens out shot noise, so that black is not amplified
DAMPING = 1e-3  # of the gradients' energy: keeps a frame from sliding along a straight edge
STEPS, MAX_STEP = 3, 1  # of Lucas-Kanade at each size; its linear model holds for about a pixel
REALIGN_STEPS, MAX_REALIGN_STEP = 2, 2  # likewise against the merged image, in its finer pixels
READ_NOISE_LEVEL = 0.05  # below this level, a sample is not believed more for being darker


def affine_step(gx: Tensor, gy: Tensor, residual: Tensor, weight: Tensor, basis: Tensor) -> Tensor:
    """Damped least-squares displacement (B, N, 2, 3) on `basis` (3, M); the rest are (B, N, M)."""
    pairs = (basis[:, None] * basis[None]).flatten(0, 1)
    wx, wy = weight * gx, weight * gy
    xx, xy, yy = (F.linear(product, pairs).unflatten(-1, (3, 3)) for product in (wx * gx, wx * gy, wy * gy))
    pull = torch.cat([F.linear(slope * residual, basis) for slope in (wx, wy)], -1)
    matrix = torch.cat([torch.cat([xx, xy], -1), torch.cat([xy, yy], -1)], -2)
    damping = DAMPING * (xx + yy)[..., :1, :1] + 1e-9
    matrix = matrix + damping * torch.eye(6, device=gx.device)
    return solve(matrix, pull).unflatten(-1, (2, 3))


def basis_of(xy: Tensor, height: int, width: int) -> Tensor:
    x, y = xy.flatten(1)
    return torch.stack([torch.ones_like(x), normalised(x, width), normalised(y, height)])


def lucas_kanade(grey: Tensor, motion: Tensor) -> Tensor:
    h, w = grey.shape[-2:]
    xy = pixel_grid(h, w, grey.device).flatten(1)
    basis = basis_of(xy, h, w)
    gx, gy = (slope.flatten(2) for slope in slopes(grey))

    def interior(x: Tensor, y: Tensor) -> Tensor:
        return (x >= 1) & (x <= w - 2) & (y >= 1) & (y <= h - 2)

    for _ in range(STEPS):
        x, y = (xy + motion @ basis).unbind(2)
        seen = read_at(grey[:, :1], x, y)[:, 0]
        weight = (interior(x, y) & interior(*xy)).float()
        step = affine_step(gx, gy, grey.flatten(2) - seen, weight, basis)
        motion = motion + step.clamp(-MAX_STEP, MAX_STEP)
    return motion


def affine_motion(burst: Tensor) -> Tensor:
    """Each frame's motion, for a burst (B, N, 4, h, w) whose frame 0 is the reference."""
    soft = smooth((smooth(mosaic_of(burst)).clamp(min=0) + NOISE_FLOOR).sqrt())
    half = F.avg_pool2d(soft, 2)
    best, side = shift_costs(half, half[:, :1], REACH).flatten(2).argmin(2), 2 * REACH + 1
    motion = F.pad(torch.stack([best % side, best // side], -1)[..., None].float() - REACH, (0, 2))
    motion = lucas_kanade(soft, 2 * lucas_kanade(half, motion))
    return motion * (torch.arange(burst.shape[1], device=burst.device) > 0).view(-1, 1, 1)


def moved_samples(motion: Tensor, h: int, w: int) -> Tensor:
    """Where each sample of (h, w) planes lies on the reference's mosaic: (B, N, 2, 4, h, w)."""
    grid = sample_grid(h, w, motion.device)
    return grid + (motion @ basis_of(grid, 2 * h, 2 * w)).unflatten(-1, (4, h, w))


def align(burst: Tensor, scale: int, phase: float) -> Tensor:
    """Canvas position of every sample, (B, N, 2, 4, h, w)."""
    with torch.autocast(burst.device.type, enabled=False):
        return scale * moved_samples(affine_motion(burst), *burst.shape[-2:]) + phase


def realign(cells: Tensor, burst: Tensor, positions: Tensor, trust: Tensor) -> Tensor:
    """Move each frame onto the merged image, then undo the reference's move, which anchors the rest."""
    if cells.is_cpu and torch.is_inference_mode_enabled():
        from burstsr_cli.engine.burst.model.fused import (
            read_with_slopes,
        )  # only now, as Numba is slow to load
    else:
        from burstsr_cli.engine.burst.model.sampling import read_with_slopes
    h, w = burst.shape[-2:]
    basis = basis_of(sample_grid(h, w, burst.device), 2 * h, 2 * w)
    with torch.autocast(burst.device.type, enabled=False):
        drift: Tensor | int = 0
        for _ in range(REALIGN_STEPS):
            expected, gx, gy, inside = read_with_slopes(cells, positions)
            weight = trust * inside / (expected.clamp(min=0) + READ_NOISE_LEVEL)
            gx, gy, residual, weight = (x.flatten(2) for x in (gx, gy, burst - expected, weight))
            step = affine_step(gx, gy, residual, weight, basis)
            shift = (step.clamp(-MAX_REALIGN_STEP, MAX_REALIGN_STEP) @ basis).view_as(positions)
            positions, drift = positions + shift, drift + shift[:, :1]
        return positions - drift
