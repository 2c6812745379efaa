"""An image finer than the mosaic, built from several frames, against which one more frame can be placed.

A pose is (dx, dy, angle) about the frame's centre, in mosaic pixels and radians. This runs on the CPU.
"""

import math
from functools import partial

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.model.sampling import PixelTaps
from burstsr_cli.engine.burst.motion.affine import basis_of
from burstsr_cli.engine.burst.motion.filters import plane_by_plane, slopes, solve
from burstsr_cli.engine.burst.motion.shifts import Spectra, costs_from, spectra_of
from burstsr_cli.engine.runtime.grids import pixel_grid

ZOOM = 3  # pixels of the fine image a mosaic pixel
MAX_SHIFT, MAX_TURN = 6, math.radians(1)  # the challenge's motion
REACH = MAX_SHIFT + 1
TURNS = 5  # tried in the search; the refinement covers what lies between them
CANDIDATES = 16  # minima that are refined: about as many periods of a fine pattern as lie within reach
KEPT = 6, 3, 1  # of those, after each step of refining; the first already tells the likely ones
SHARP, WIDE = 0.33 * ZOOM, 0.55 * ZOOM  # sigmas of the kernels that make samples into an image
SPARSE = 0.3 / ZOOM**2  # with less cover than this, in samples a pixel, the wide kernel takes over
DEBLURRING_FRAMES, DEBLURRING_STEPS, DEBLURRING_RATE = 4, 2, 1.3  # fewer frames leave too many gaps for it
MAX_STEP, DAMPING = 0.4, 0.01  # a longer step, in pixels, could reach the next period
TOO_FAR_PENALTY = 0.3  # of a pose's cost, for each pixel that it lies beyond the challenge's motion


def blur(images: Tensor, sigma: float) -> Tensor:
    gaussian = partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=sigma)
    return plane_by_plane(gaussian, images.shape[-2:], images.flatten(0, -3)[None]).view_as(images)


class FineImage:
    """A canvas at `ZOOM` times the mosaic's resolution, with room for the frames to move."""

    def __init__(self, height: int, width: int):
        self.basis = basis_of(pixel_grid(height, width, torch.device("cpu")), height, width)
        self.width, self.half, self.lever = width, (width / 2, height / 2), max(height, width) / 2
        self.x, self.y = self.basis[1:] * torch.tensor(self.half)[:, None] / self.lever
        self.shape = ZOOM * (height + 2 * REACH + 2), ZOOM * (width + 2 * REACH + 2)
        centre = (torch.tensor(self.shape[::-1]) - 1) / 2
        self.at_rest = torch.cat([centre[:, None], ZOOM * torch.tensor(self.half).diag()], 1)
        self.turns = torch.linspace(-MAX_TURN, MAX_TURN, 2 * TURNS + 1)[1::2]

    def as_motion(self, poses: Tensor) -> Tensor:
        """(K, 3) -> (K, 2, 3)."""
        dx, dy, angle = poses.T
        (across, down), cos, sin = self.half, angle.cos() - 1, angle.sin()
        return torch.stack([dx, cos * across, -sin * down, dy, sin * across, cos * down], 1).view(-1, 2, 3)

    def as_poses(self, motion: Tensor) -> Tensor:
        """The shift and the turn in `motion`, without its zoom and shear."""
        across, down = self.half
        return torch.cat([motion[:, :, 0], (motion[:, 1, 1:2] / across - motion[:, 0, 2:] / down) / 2], 1)

    def places(self, motion: Tensor) -> Tensor:
        """Where the samples of K frames fall on the canvas: (2, 1, K, samples)."""
        return ((self.at_rest + ZOOM * motion) @ self.basis).transpose(0, 1)[:, None]

    def taps(self, motion: Tensor) -> PixelTaps:
        x, y = self.places(motion)
        return PixelTaps(x, y, *self.shape)

    def read(self, images: Tensor, motion: Tensor) -> Tensor:
        """(C, H, W) at the samples of K frames: (C, K, samples)."""
        x, y = self.places(motion).reshape(2, 1, 1, -1, self.width)
        remap = partial(cv2.remap, interpolation=cv2.INTER_LINEAR)  # with zeros beyond the canvas
        return plane_by_plane(remap, x.shape[2:], images[None], x, y).view(len(images), len(motion), -1)

    def splat(self, values: Tensor, taps: PixelTaps) -> Tensor:
        """(C, K, samples) -> (C, H, W)."""
        return taps.splat(values * taps.inside, values.new_zeros(len(values), *self.shape))

    def fit(self, frames: Tensor, motion: Tensor) -> tuple[Tensor, Tensor]:
        """The image that explains these `frames` (K, samples), and where it is known (0..1)."""
        taps = self.taps(motion)
        sums = self.splat(torch.stack([frames, torch.ones_like(frames)]), taps)
        (wide, wide_cover), (sharp, cover) = blur(sums, WIDE), blur(sums, SHARP)
        image = (sharp + SPARSE * wide / (wide_cover + 1e-6)) / (cover + SPARSE)
        if len(frames) >= DEBLURRING_FRAMES:
            for _ in range(DEBLURRING_STEPS):  # Van Cittert's iteration undoes the kernel's blur
                residual = self.splat(frames - self.read(image[None], motion), taps)
                image = image + DEBLURRING_RATE * blur(residual, SHARP)[0] / (cover + SPARSE)
        return image, (2 * ZOOM**2 * wide_cover - 1).clamp(0, 1)

    def spectra(self, frame: Tensor) -> Spectra:
        """What `search` needs of one frame, at each trial angle."""
        powers = torch.stack([torch.ones_like(frame), frame, frame**2])[:, None]
        trials = self.as_motion(F.pad(self.turns[:, None], (2, 0)))
        layers = torch.stack([self.splat(powers, self.taps(motion[None])) for motion in trials], 1)
        return spectra_of(layers.unbind(), self.shape)

    def search(self, frame: Spectra, image: Tensor, known: Tensor) -> Tensor:
        """The poses at the lowest local minima of the frame's mean squared difference from `image`."""
        theirs = spectra_of([known, known * image, known * image**2], self.shape)
        cost, turn = costs_from(frame, theirs, self.shape, REACH * ZOOM).min(0)
        is_minimum = -F.max_pool2d(-cost[None], 5, 1, 2)[0] == cost
        best = cost.where(is_minimum, cost + 1e3).flatten().topk(CANDIDATES, largest=False).indices
        shifts = torch.stack([best % len(cost), best // len(cost)], 1) / ZOOM - REACH
        return torch.cat([shifts, self.turns[turn.flatten()[best], None]], 1)

    def best_pose(self, frame: Tensor, poses: Tensor, image: Tensor, known: Tensor) -> Tensor:
        """Refine each of the candidate `poses` by Gauss-Newton, and keep the one that fits best."""
        maps = torch.cat([image[None], *slopes(ZOOM * image[None]), known[None]])
        for kept in KEPT:
            seen, gx, gy, weight = self.read(maps, self.as_motion(poses))
            terms = torch.stack([gx, gy, gy * self.x - gx * self.y, frame - seen], 1)
            sums = (terms * weight[:, None]) @ terms.mT
            matrix, pull, error = sums[:, :3, :3], sums[:, :3, 3], sums[:, 3, 3]
            damping = DAMPING * (matrix[:, :1, :1] + matrix[:, 1:2, 1:2]) + 1e-9
            step = solve(matrix + damping * torch.eye(3), pull).clamp(-MAX_STEP, MAX_STEP)
            poses = poses + step / torch.tensor([1, 1, self.lever])
            cost = (error - (step * pull).sum(1)) / (weight.sum(1) + 1e-9)  # as the step should leave it
            too_far = (poses[:, :2].abs() - MAX_SHIFT - 0.1).clamp(0, 1).sum(1)
            poses = poses[(cost * (1 + TOO_FAR_PENALTY * too_far)).topk(kept, largest=False).indices]
        return poses[0]

    def misfit(self, frames: Tensor, motion: Tensor) -> float:
        """How badly each half of the frames predicts the other half."""
        even, odd, total = slice(0, None, 2), slice(1, None, 2), 0.0
        for given, predicted in (even, odd), (odd, even):
            seen, weight = self.read(torch.stack(self.fit(frames[given], motion[given])), motion[predicted])
            total += float((weight * (frames[predicted] - seen) ** 2).sum() / (weight.sum() + 1e-9))
        return total
