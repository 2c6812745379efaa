"""Motion on periodic patterns, where comparing two frames finds the wrong period or follows the moire.

Each frame is instead matched against a finer image built from all the others. That image has no aliasing,
so it shows the small irregularities that tell one period from the next. This runs on the CPU.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from burstsr_cli.engine.burst.motion.affine import NOISE_FLOOR
from burstsr_cli.engine.burst.motion.filters import slopes, smooth
from burstsr_cli.engine.burst.motion.fine_image import REACH, FineImage, blur
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of

LARGEST_SIDE, LONGEST_BURST = 256, 32  # past these it would take too long, and the plain search stands
PEAKS = 24  # bins of the spectrum: a pattern's first few harmonics, each a few bins wide
# Set on photos of buildings, to catch what the plain search gets wrong. 6 in 100 ordinary photos pass them.
MIN_PERIODICITY, MAX_STRAIN = 0.3, 0.005
SAME_PLACE = 0.3  # pixels: two searches that agree so well on every frame need less checking
TINT_BLUR, DETAIL_BLUR = 3, 2  # sigmas: of the colour that is taken out, and of what is not fine detail


def ink(burst: Tensor) -> Tensor:
    """(N, 4, h, w) as grey mosaics (N, 2h, 2w): the colours are levelled, so that no blur is needed."""
    planes = (burst.clamp(min=0) + NOISE_FLOOR).sqrt()
    planes = planes - planes.mean((0, 2, 3), keepdim=True)
    planes = planes / (planes.std((0, 2, 3), keepdim=True) + 1e-4)
    tint = planes - planes.mean(1, keepdim=True)
    tint[:, 1:3] = tint[:, 1:3].mean(1, keepdim=True)
    return mosaic_of(planes - blur(tint, TINT_BLUR))


def periodicity(burst: Tensor) -> float:
    """The share of the first frame's fine detail that lies in a few spectral peaks."""
    grey = ink(burst[:1])
    h, w = grey.shape[1:]
    detail = (grey - blur(grey, DETAIL_BLUR)) * torch.hann_window(h)[:, None] * torch.hann_window(w)
    power = torch.fft.rfft2(detail).abs().square().flatten()
    return float(power.topk(PEAKS).values.sum() / (power.sum() + 1e-9))


def strain(burst: Tensor, motion: Tensor) -> float:
    """How much brightness the zoom and shear in `motion` move. Following a moire bends the motion."""
    bend = torch.stack([motion[1:, 0, 1], motion[1:, 1, 2], (motion[1:, 0, 2] + motion[1:, 1, 1]) / 2])
    detail = torch.stack(slopes(smooth(mosaic_of(burst[:1])))).square().mean().sqrt()
    return float(bend.norm(dim=0).mean() * detail)


def is_doubtful(burst: Tensor, motion: Tensor) -> bool:
    """Whether a first `motion` (N, 2, 3) of `burst` (N, 4, h, w) is worth the time that `untangle` takes."""
    frames, _, h, w = burst.shape
    fits = 1 < frames <= LONGEST_BURST and 4 * REACH <= 2 * min(h, w) <= 2 * max(h, w) <= LARGEST_SIDE
    return fits and (periodicity(burst) > MIN_PERIODICITY or strain(burst, motion) > MAX_STRAIN)


def from_reference(poses: Tensor) -> Tensor:
    """The same poses, measured from frame 0's."""
    dx, dy, angle = (poses - poses[0]).T
    cos, sin = poses[0, 2].cos(), poses[0, 2].sin()
    return torch.stack([cos * dx + sin * dy, cos * dy - sin * dx, angle], 1)


class Placing:
    """One burst's frames, to be placed one at a time on the image that others of them make."""

    def __init__(self, burst: Tensor):
        grey = ink(burst)
        self.fine, self.frames = FineImage(*grey.shape[1:]), grey.flatten(1)
        self.spectra = [self.fine.spectra(frame) for frame in self.frames]

    def place(self, index: int, others: list[int], poses: Tensor) -> Tensor:
        """The best pose for one frame, be it its present one or any that the search finds."""
        image, known = self.fine.fit(self.frames[others], self.fine.as_motion(poses[others]))
        candidates = torch.cat([poses[index, None], self.fine.search(self.spectra[index], image, known)])
        return self.fine.best_pose(self.frames[index], candidates, image, known)

    def grow(self, poses: Tensor) -> Tensor:
        """Place each frame on those before it, so that no wrong pose of a later one can mislead it."""
        poses = poses.clone()
        for index in range(1, len(poses)):
            poses[index] = self.place(index, list(range(index)), poses)
        return from_reference(poses)

    def sweep(self, poses: Tensor, order: Iterable[int]) -> Tensor:
        """Place each frame of `order` on all the others."""
        poses = poses.clone()
        for index in order:
            poses[index] = self.place(index, [other for other in range(len(poses)) if other != index], poses)
        return from_reference(poses)

    def misfit(self, motion: Tensor) -> float:
        return self.fine.misfit(self.frames, motion)


def untangle(burst: Tensor, motion: Tensor) -> Tensor:
    """The best motion (N, 2, 3) to be found for one burst (N, 4, h, w), which may be the `motion` given."""
    placing, moving = Placing(burst), range(1, len(burst))
    as_motion, given = placing.fine.as_motion, placing.fine.as_poses(motion)
    poses, is_periodic = placing.grow(given), periodicity(burst) > MIN_PERIODICITY
    disputed = (poses - given)[:, :2].norm(dim=1).max() > SAME_PLACE
    if disputed or is_periodic:
        poses = placing.sweep(poses, moving)
    if disputed and is_periodic:
        # The reference moves too, in case all the rest have agreed on another period.
        everyone = [*moving, 0]
        poses = placing.sweep(poses, everyone)
        better = min(given, poses, key=lambda start: placing.misfit(as_motion(start)))
        poses = placing.sweep(better, everyone)
    return min(motion, as_motion(poses), key=placing.misfit)
