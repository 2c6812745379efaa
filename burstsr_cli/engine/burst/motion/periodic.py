"""Motion on repeating patterns, where comparing two frames finds the wrong period or follows the moire.

Each frame is instead matched against a finer image built from all the others. That image has no aliasing,
so it shows the small irregularities that tell one period from the next. This runs on the CPU.

A pose is (dx, dy, angle) about the frame's centre, in mosaic pixels and radians.
"""

import math
from collections.abc import Iterable

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.affine import basis_of, pixel_grid, slopes, smooth, solve

MAX_SIDE, MAX_FRAMES = 256, 32  # a larger frame or a longer burst is left to the plain search
MIN_PERIODICITY, MAX_STRAIN = 0.3, 0.005
ZOOM = 3  # pixels of the fine image a mosaic pixel
MAX_SHIFT, MAX_TURN = 6, math.radians(1)  # the challenge's motion
REACH = MAX_SHIFT + 1
TURNS, CANDIDATES = 5, 16
SHARP, WIDE = 0.33 * ZOOM, 0.55 * ZOOM  # sigmas of the kernels that make samples into an image


def blur(images: Tensor, sigma: float) -> Tensor:
    flat = images.flatten(0, -3).numpy()
    return torch.stack([torch.from_numpy(cv2.GaussianBlur(x, (0, 0), sigma)) for x in flat]).view_as(images)


def ink(burst: Tensor) -> Tensor:
    """(N, 4, h, w) as grey mosaics (N, 2h, 2w): the colours are levelled, so that no blur is needed."""
    planes = (burst.clamp(min=0) + 0.01).sqrt()
    planes = planes - planes.mean((0, 2, 3), keepdim=True)
    planes = planes / (planes.std((0, 2, 3), keepdim=True) + 1e-4)
    tint = planes - planes.mean(1, keepdim=True)
    tint[:, 1:3] = tint[:, 1:3].mean(1, keepdim=True)
    return F.pixel_shuffle(planes - blur(tint, 3), 2)[:, 0]


def periodicity(burst: Tensor) -> float:
    """The share of the first frame's fine detail that lies in a few spectral peaks."""
    grey = ink(burst[:1])
    h, w = grey.shape[1:]
    detail = (grey - blur(grey, 2)) * torch.hann_window(h)[:, None] * torch.hann_window(w)
    power = torch.fft.rfft2(detail).abs().square().flatten()
    return float(power.topk(24).values.sum() / (power.sum() + 1e-9))


def strain(burst: Tensor, motion: Tensor) -> float:
    """How much brightness the zoom and shear in `motion` move. Following a moire bends the motion."""
    bend = torch.stack([motion[1:, 0, 1], motion[1:, 1, 2], (motion[1:, 0, 2] + motion[1:, 1, 1]) / 2])
    detail = torch.stack(slopes(smooth(F.pixel_shuffle(burst[:1], 2)[0]))).square().mean().sqrt()
    return float(bend.norm(dim=0).mean() * detail)


def is_doubtful(burst: Tensor, motion: Tensor) -> bool:
    """Whether a first `motion` (N, 2, 3) of `burst` (N, 4, h, w) is worth the time that `untangle` takes."""
    frames, _, h, w = burst.shape
    fits = 1 < frames <= MAX_FRAMES and 4 * REACH <= 2 * min(h, w) <= 2 * max(h, w) <= MAX_SIDE
    return fits and (periodicity(burst) > MIN_PERIODICITY or strain(burst, motion) > MAX_STRAIN)


class FineImage:
    """A canvas at `ZOOM` times the mosaic's resolution, with room for the frames to move."""

    def __init__(self, height: int, width: int):
        self.basis = basis_of(pixel_grid(height, width, torch.device("cpu")), height, width)
        self.half, self.lever = (width / 2, height / 2), max(height, width) / 2
        self.x, self.y = self.basis[1:] * torch.tensor(self.half)[:, None] / self.lever
        self.shape = ZOOM * (height + 2 * REACH + 2), ZOOM * (width + 2 * REACH + 2)
        self.size = torch.tensor(self.shape[::-1])
        self.turns = torch.linspace(-MAX_TURN, MAX_TURN, 2 * TURNS + 1)[1::2]
        # The inverse Fourier transform at the few shifts within reach is two small matrix products.
        self.lags = torch.arange(-REACH * ZOOM, REACH * ZOOM + 1.0)
        self.down = (2j * math.pi * self.lags[:, None] * torch.fft.fftfreq(self.shape[0])).exp()
        self.across = (2j * math.pi * torch.fft.rfftfreq(self.shape[1])[:, None] * self.lags).exp()
        self.across[1:-1] *= 2

    def as_motion(self, poses: Tensor) -> Tensor:
        dx, dy, angle = poses.T
        (across, down), cos, sin = self.half, angle.cos() - 1, angle.sin()
        return torch.stack([dx, cos * across, -sin * down, dy, sin * across, cos * down], 1).view(-1, 2, 3)

    def affine_grid(self, motion: Tensor) -> Tensor:
        still = F.pad(torch.tensor(self.half).diag(), (1, 0))
        return (self.basis.T @ ((motion + still).mT * (2 * ZOOM / self.size)))[None]

    def grid(self, poses: Tensor) -> Tensor:
        """(K, 3) poses -> the samples' places for `grid_sample`, (1, K, samples, 2)."""
        return self.affine_grid(self.as_motion(poses))

    def read(self, images: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(images[None], grid, align_corners=False)[0]

    def splat(self, values: Tensor, grid: Tensor) -> Tensor:
        """The adjoint of `read`: (C, K, samples) -> (C, H, W)."""
        canvas = values.new_zeros(1, len(values), *self.shape)
        return torch.ops.aten.grid_sampler_2d_backward(
            values[None], canvas, grid, 0, 0, False, (True, False)
        )[0][0]

    def fit(self, values: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """The image that explains these frames (K, samples), and where it is known (0..1)."""
        sums = self.splat(torch.stack([values, torch.ones_like(values)]), grid)
        (wide, wide_cover), (sharp, cover) = blur(sums, WIDE), blur(sums, SHARP)
        floor = 0.3 / ZOOM**2  # where samples are sparse, the wide kernel takes over
        image = (sharp + floor * wide / (wide_cover + 1e-6)) / (cover + floor)
        for _ in range(2 if len(values) > 3 else 0):  # Van Cittert's iteration undoes the kernel's blur
            residual = values - self.read(image[None], grid)
            image = image + 1.3 * blur(self.splat(residual, grid), SHARP)[0] / (cover + floor)
        return image, (2 * ZOOM**2 * wide_cover - 1).clamp(0, 1)

    def spectra(self, frame: Tensor) -> Tensor:
        """What `search` needs of one frame: the spectra of its powers 2, 1 and 0 at each trial angle."""
        powers = torch.stack([frame**2, frame, torch.ones_like(frame)])[:, None]
        layers = [self.splat(powers, self.grid(pose[None])) for pose in F.pad(self.turns[:, None], (2, 0))]
        return torch.fft.rfft2(torch.stack(layers, 1)).conj_physical()

    def search(self, spectra: Tensor, image: Tensor, known: Tensor) -> Tensor:
        """The poses at the lowest local minima of the frame's mean squared difference from `image`."""
        weight, first, second = torch.fft.rfft2(torch.stack([known, known * image, known * image**2]))
        sums = torch.stack(
            [spectra[0] * weight - 2 * spectra[1] * first + spectra[2] * second, spectra[2] * weight]
        )
        error, overlap = (self.down @ sums @ self.across).real
        cost, turn = (error / overlap).min(0)
        is_minimum = -F.max_pool2d(-cost[None], 5, 1, 2)[0] == cost
        best = cost.where(is_minimum, cost + 1e3).flatten().topk(CANDIDATES, largest=False).indices
        shifts = self.lags[torch.stack([best % len(cost), best // len(cost)], 1)] / ZOOM
        return torch.cat([shifts, self.turns[turn.flatten()[best], None]], 1)

    def best_pose(self, frame: Tensor, poses: Tensor, image: Tensor, known: Tensor) -> Tensor:
        """Refine each of the candidate `poses` by Gauss-Newton, and keep the one that fits best."""
        maps = torch.cat([image[None], *slopes(ZOOM * image[None]), known[None]])
        for _ in range(3):
            seen, gx, gy, weight = self.read(maps, self.grid(poses))
            terms = torch.stack([gx, gy, gy * self.x - gx * self.y, frame - seen], 1)
            sums = (terms * weight[:, None]) @ terms.mT
            damping = 0.01 * (sums[:, :1, :1] + sums[:, 1:2, 1:2]) + 1e-9
            step = solve(sums[:, :3, :3] + damping * torch.eye(3), sums[:, :3, 3]).clamp(-0.4, 0.4)
            poses = poses + step / torch.tensor([1, 1, self.lever])
        cost = (sums[:, 3, 3] - (step * sums[:, :3, 3]).sum(1)) / (weight.sum(1) + 1e-9)
        too_far = (poses[:, :2].abs() - MAX_SHIFT - 0.1).clamp(0, 1).sum(1)
        return poses[(cost * (1 + 0.3 * too_far)).argmin()]

    def misfit(self, frames: Tensor, motion: Tensor) -> float:
        """How badly each half of the frames predicts the other half."""
        grid, total = self.affine_grid(motion), 0.0
        for half in (0, 1):
            seen, weight = self.read(
                torch.stack(self.fit(frames[half::2], grid[:, half::2])), grid[:, 1 - half :: 2]
            )
            total += float((weight * (frames[1 - half :: 2] - seen) ** 2).sum() / (weight.sum() + 1e-9))
        return total


def untangle(burst: Tensor, motion: Tensor) -> Tensor:
    """The best motion (N, 2, 3) to be found for one burst (N, 4, h, w), which may be the `motion` given."""
    grey = ink(burst)
    count, height, width = grey.shape
    fine, frames = FineImage(height, width), grey.flatten(1)
    spectra = [fine.spectra(frame) for frame in frames]

    def sweep(poses: Tensor, order: Iterable[int], growing: bool = False) -> Tensor:
        """Place each frame on the others, or if `growing` on those before it."""
        poses = poses.clone()
        for k in order:
            others = [j for j in range(k if growing else count) if j != k]
            image, known = fine.fit(frames[others], fine.grid(poses[others]))
            candidates = torch.cat([poses[k, None], fine.search(spectra[k], image, known)])
            poses[k] = fine.best_pose(frames[k], candidates, image, known)
        shift = torch.complex(*(poses - poses[0]).T[:2]) * (-1j * poses[0, 2]).exp()
        return torch.stack([shift.real, shift.imag, poses[:, 2] - poses[0, 2]], 1)

    given = torch.cat([motion[:, :, 0], motion[:, 1, 1:2] / width - motion[:, 0, 2:] / height], 1)
    moving = range(1, count)
    poses = sweep(sweep(given, moving, growing=True), moving)
    if periodicity(burst) > MIN_PERIODICITY:
        # The reference moves too, in case all the rest have agreed on another period.
        poses = min(
            given, sweep(poses, [*moving, 0]), key=lambda poses: fine.misfit(frames, fine.as_motion(poses))
        )
        poses = sweep(poses, [*moving, 0])
    return min(motion, fine.as_motion(poses), key=lambda motion: fine.misfit(frames, motion))
