"""One affine motion per frame: search, Lucas-Kanade, then Gauss-Newton against the merged image.

A motion is (B, N, 2, 3): the (x, y) displacement from a frame to the reference, in mosaic pixels, on the
basis (1, x, y) with x and y running from -1 to 1. Nothing here branches on data, so CUDA graphs can hold it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.model.sampling import Taps, sample_grid

REACH = 4  # packed pixels; the challenge shifts frames by up to 3


def solve(matrix: Tensor, rhs: Tensor) -> Tensor:
    """Batched Gauss-Jordan for small positive definite systems; unlike linalg it never waits for a GPU."""
    system = torch.cat([matrix, rhs[..., None]], -1)
    rows = torch.arange(rhs.shape[-1], device=rhs.device)[:, None]
    for k in range(rhs.shape[-1]):
        pivot = system[..., k : k + 1, :] / system[..., k : k + 1, k : k + 1]
        system = torch.where(rows == k, pivot, system - system[..., k : k + 1] * pivot)
    return system[..., -1]


def affine_step(gx: Tensor, gy: Tensor, residual: Tensor, weight: Tensor, basis: Tensor) -> Tensor:
    """Damped least-squares displacement (B, N, 2, 3) on `basis` (3, M); the rest are (B, N, M)."""
    pairs = (basis[:, None] * basis[None]).flatten(0, 1).T
    wx, wy = weight * gx, weight * gy
    products = (wx * gx, wx * gy, wy * gy, wx * residual, wy * residual)
    xx, xy, yy, xr, yr = ((product @ pairs).unflatten(-1, (3, 3)) for product in products)
    matrix = torch.cat([torch.cat([xx, xy], -1), torch.cat([xy, yy], -1)], -2)
    damping = 1e-3 * (xx + yy)[..., :1, :1] + 1e-9
    matrix = matrix + damping * torch.eye(6, device=gx.device)
    return solve(matrix, torch.cat([xr[..., 0], yr[..., 0]], -1)).unflatten(-1, (2, 3))


def basis_of(xy: Tensor, height: int, width: int) -> Tensor:
    x, y = xy.flatten(1)
    return torch.stack([torch.ones_like(x), (2 * x + 1) / width - 1, (2 * y + 1) / height - 1])


def pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Every pixel's (x, y): (2, height, width)."""
    axes = (torch.arange(size, device=device, dtype=torch.float32) for size in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"))


def smooth(x: Tensor) -> Tensor:
    """A [1, 2, 1] blur both ways. On a mosaic it cancels the colour pattern."""
    x = F.pad(x, (1, 1, 1, 1), mode="reflect")
    x = (x[..., :-2] + x[..., 2:]).add_(x[..., 1:-1], alpha=2)
    return (x[..., :-2, :] + x[..., 2:, :]).add_(x[..., 1:-1, :], alpha=2).div_(16)


def slopes(image: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate").mul_(0.5)
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def shift_costs(frames: Tensor, reference: Tensor, reach: int) -> Tensor:
    """Mean squared difference between `frames(p)` and `reference(p + shift)` where they overlap.

    The last two axes become the shifts in y and x, each from -reach to reach.
    """
    size = [side + reach for side in frames.shape[-2:]]
    level = reference.mean((-1, -2), keepdim=True)  # taken off, or its square would swamp the differences
    frames, reference = frames - level, reference - level
    a, a2, b, b2, one = (
        torch.fft.rfft2(x, size)
        for x in (frames, frames**2, reference, reference**2, frames.new_ones(frames.shape[-2:]))
    )
    error, overlap = (
        torch.fft.irfft2(x, size).roll((reach, reach), (-2, -1))[..., : 2 * reach + 1, : 2 * reach + 1]
        for x in (a2.conj() * one - 2 * a.conj() * b + one.conj() * b2, one.conj() * one)
    )
    return error / overlap


def lucas_kanade(grey: Tensor, motion: Tensor, steps: int) -> Tensor:
    h, w = grey.shape[-2:]
    xy = pixel_grid(h, w, grey.device).flatten(1)
    basis = basis_of(xy, h, w)
    gx, gy = (slope.flatten(2) for slope in slopes(grey))

    def interior(x: Tensor, y: Tensor) -> Tensor:
        return (x >= 1) & (x <= w - 2) & (y >= 1) & (y <= h - 2)

    for _ in range(steps):
        x, y = (xy + motion @ basis).unbind(2)
        grid = torch.stack([(2 * x + 1) / w - 1, (2 * y + 1) / h - 1], -1)
        seen = F.grid_sample(grey[:, :1], grid, padding_mode="border", align_corners=False)[:, 0]
        weight = (interior(x, y) & interior(*xy)).float()
        motion = motion + affine_step(gx, gy, grey.flatten(2) - seen, weight, basis).clamp(-1, 1)
    return motion


def affine_motion(burst: Tensor) -> Tensor:
    """Each frame's motion, for a burst (B, N, 4, h, w) whose frame 0 is the reference."""
    soft = smooth((smooth(F.pixel_shuffle(burst, 2)[:, :, 0]).clamp(min=0) + 0.01).sqrt())
    half = F.avg_pool2d(soft, 2)
    best, side = shift_costs(half, half[:, :1], REACH).flatten(2).argmin(2), 2 * REACH + 1
    motion = F.pad(torch.stack([best % side, best // side], -1)[..., None].float() - REACH, (0, 2))
    motion = lucas_kanade(soft, 2 * lucas_kanade(half, motion, 3), 3)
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
    h, w = burst.shape[-2:]
    basis = basis_of(sample_grid(h, w, burst.device), 2 * h, 2 * w)
    with torch.autocast(burst.device.type, enabled=False):
        drift: Tensor | int = 0
        for _ in range(2):
            taps = Taps(positions, *cells.shape[1:3])
            expected, gx, gy = taps.read_with_slopes(cells)
            weight = trust * taps.inside / (expected.clamp(min=0) + 0.05)
            gx, gy, residual, weight = (x.flatten(2) for x in (gx, gy, burst - expected, weight))
            step = affine_step(gx, gy, residual, weight, basis)
            shift = (step.clamp(-2, 2) @ basis).view_as(positions)
            positions, drift = positions + shift, drift + shift[:, :1]
        return positions - drift
