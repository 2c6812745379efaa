"""Motion measured in blocks, at one size of a pyramid.

Fields are (C, N, rows, columns), over N frames. A vector has the channels (x, y), in pixels of this size,
and a symmetric matrix has (xx, xy, yy). A measurement is a precision P and a pull P m, for the flow m that
the block asks for: in that form measurements add up, and a block with nothing to say is simply zero.
"""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.filters import enlarge, halve, slopes, smooth, solve
from burstsr_cli.engine.burst.motion.pyramid import BLOCK, block_sums, gradient_energy, warp
from burstsr_cli.engine.runtime.grids import pixel_grid

# One block's measurement
BEST_ACCURACY = 0.03  # pixels: no block is believed beyond this
CORRELATED = 2.5  # neighbouring pixels share their noise, and count for this much less
LEAST_COHERENCE = 0.6  # noise in the gradients shortens a step by the coherence; that is undone down to here
EDGE_DAMPING = 0.01  # of a block's precision: keeps a block on a straight edge from sliding along it

# The local correction
PRIOR = 2.0  # precision of the belief that a scale adds nothing
SIGNIFICANCE = 0.3  # a step that lowers the misfit by less than this, in variances, is taken for noise
WIDEST_WINDOWS = 3  # across the short side; the camera's motion covers what is wider

# The camera's motion
FIT_BLOCKS = 6000  # more add time, and no accuracy, to a fit of 12 numbers
TOLERANCES = (0.5, 0.2, 0.1)  # pixels: in each round, blocks further off are taken for parallax
NOISE_MISFIT = 4  # two standard deviations, squared: noise alone makes no block an outlier
HOLD, RELATIVE_HOLD = 20, 1e-4  # precision of the estimate so far, which decides where the blocks are silent
MAX_CAMERA_STEP = 1  # pixels: how far Lucas-Kanade's linear model holds

# Steps in the flow
HOP = 2  # blocks to the neighbour whose flow is tried: just past the windows' smear
LEAST_STEP = 0.12  # pixels: trying smaller ones gains nothing, and a slight turn makes them everywhere
MOSTLY = 0.25  # of the blocks: past this, reading all is faster than picking them out
CLEARLY_BETTER = 0.7  # noise seldom lowers the cost of a block's 16 pixels to this share


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix[:2] * vector[0]).addcmul_(matrix[1:], vector[1])


def divide(vector: Tensor, matrix: Tensor, damping: float) -> Tensor:
    extra = damping + EDGE_DAMPING * (matrix[0] + matrix[2])
    xx, xy, yy = matrix[0] + extra, matrix[1], matrix[2] + extra
    return times(torch.stack([yy, -xy, xx]), vector) / (xx * yy - xy * xy)


def significant(precision: Tensor, pull: Tensor) -> Tensor:
    """The flow that the measurements ask for, built from wide windows to narrow ones.

    Each scale adds only what stands out from its own noise (the non-negative garrote).
    """
    windows = [torch.cat([precision, pull])]
    while min(windows[-1].shape[2:]) > WIDEST_WINDOWS:
        windows.append(4 * halve(windows[-1]))
    field = torch.zeros_like(windows[-1][3:])
    for window in reversed(windows):
        field = field if window.shape[2:] == field.shape[2:] else enlarge(field, 2, window)
        matrix, left = (4 * smooth(torch.cat([window[:3], window[3:] - times(window[:3], field)]))).split(3)
        step = divide(left, matrix, PRIOR)
        field = field + step * (1 - SIGNIFICANCE / ((step * left).sum(0) + 1e-6)).clamp(0, 1)
    return field


class Blocks:
    """`frames` (1, N, h, w) against a `reference` of twice that size, which can be read without aliasing.

    `extent` is the (height, width) that is not padding.
    """

    def __init__(self, frames: Tensor, reference: Tensor, extent: tuple[float, float]):
        self.frames, self.reference, self.extent = frames, reference, extent
        pixels = pixel_grid(frames.shape[2], frames.shape[3], frames.device)[:, None]
        self.fine_pixels = 2 * pixels + 0.5
        self.half = torch.tensor(extent[::-1], device=frames.device).view(2, 1, 1, 1) / 2
        self.centres = pixels[..., ::BLOCK, ::BLOCK] + BLOCK / 2 - self.half
        x, y = (self.centres / self.half)[:, 0]
        self.basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
        self.gx, self.gy = gx, gy = slopes(frames)
        self.mean_slope = torch.cat([block_sums(gx), block_sums(gy)]) / BLOCK**2
        self.structure = torch.cat([block_sums(gx * gx), block_sums(gx * gy), block_sums(gy * gy)])
        self.energy = self.structure[:1] + self.structure[2:]

    def of_frame(self, index: int) -> "Blocks":
        """For a `reference` that differs between the frames."""
        return Blocks(self.frames[:, index, None], self.reference[:, index, None], self.extent)

    def camera_flow(self, camera: Tensor) -> Tensor:
        """A quadratic (2, N, 6) covers rotation, perspective and rolling shutter, and cannot collapse."""
        return torch.tensordot(camera, self.basis, 1)

    def inside(self, flow: Tensor) -> Tensor:
        farthest = (self.centres + flow).abs().maximum(self.centres.abs())
        return (self.half - farthest).amin(0, keepdim=True) >= BLOCK / 2 - 0.5

    def seen(self, flow: Tensor) -> Tensor:
        return warp(self.reference, enlarge(2 * flow, BLOCK, self.frames).add_(self.fine_pixels))

    def seen_at(self, flow: Tensor, index: int, x: Tensor, y: Tensor) -> Tensor:
        """What `seen` gives at just the pixels `x`, `y` (K, h, w) of one frame."""
        pixels = torch.stack(torch.broadcast_tensors(x, y)).flatten(2)[:, None].float()
        places = 2 * (pixels + warp(flow[:, index, None], (pixels + 0.5) / BLOCK - 0.5)) + 0.5
        return warp(self.reference[:, index, None], places).view(len(x), y.shape[1], x.shape[2])

    def coherence(self, residual: Tensor) -> Tensor:
        """Per block, the share of the frame's gradient that the warped reference has too."""
        return 1 - smooth(gradient_energy(residual)) / (2 * smooth(self.energy) + 1e-12)

    def measure(self, flow: Tensor, chance: float) -> tuple[Tensor, Tensor]:
        """One Lucas-Kanade step from `flow`. Noise is read from the residual, so no model of it is needed.

        A block whose coherence is below `chance` has no say.
        """
        residual = self.frames - self.seen(flow)
        offset = smooth(block_sums(residual)) / BLOCK**2
        variance = smooth(block_sums(residual * residual)) / BLOCK**2 - offset**2
        pull = torch.cat([block_sums(self.gx * residual), block_sums(self.gy * residual)])
        pull = pull - BLOCK**2 * offset * self.mean_slope
        coherence = self.coherence(residual)
        belief = ((coherence - chance) / (1 - chance)).clamp(0, 1)
        uncertainty = CORRELATED * variance.clamp(min=0) + BEST_ACCURACY**2 * self.energy + 1e-12
        weight = self.inside(flow) * belief**2 / uncertainty
        precision = self.structure * weight
        return precision, times(precision, flow) + pull * (weight / coherence.clamp(min=LEAST_COHERENCE))

    def fit_camera(self, camera: Tensor, precision: Tensor, pull: Tensor) -> Tensor:
        """Robust least squares, held to the estimate so far where the blocks say nothing."""
        stride = math.ceil((self.basis[0].numel() / FIT_BLOCKS) ** 0.5)
        basis, precision, pull = (
            x[..., ::stride, ::stride].flatten(-2) for x in (self.basis, precision, pull)
        )
        pairs = (basis[:, None] * basis).flatten(0, 1).T
        for tolerance in TOLERANCES:
            left = pull - times(precision, camera @ basis)
            misfit = (left * divide(left, precision, 1e-3)).sum(0)
            weight = (1 + misfit / (NOISE_MISFIT + (precision[0] + precision[2]) * tolerance**2)) ** -2
            xx, xy, yy = ((weight * precision) @ pairs).unflatten(2, (6, 6))
            matrix = torch.cat([torch.cat([xx, xy], 2), torch.cat([xy, yy], 2)], 1)
            hold = HOLD + RELATIVE_HOLD * matrix.amax((1, 2), keepdim=True)
            matrix = matrix + hold * torch.eye(12, device=matrix.device)
            step = solve(matrix, torch.cat([*((weight * left) @ basis.T)], 1))
            camera = camera + torch.stack(step.split(6, 1)).clamp(-MAX_CAMERA_STEP, MAX_CAMERA_STEP)
        return camera

    def misfits(self, flow: Tensor, among: Tensor) -> Tensor:
        """The sum of squared differences in each block that is `among` (1, N, rows, columns), and else 0."""
        if among.sum() > MOSTLY * among.numel():
            return block_sums((self.frames - self.seen(flow)).square_()) * among
        sums, within = torch.zeros_like(self.energy), torch.arange(BLOCK, device=flow.device)
        for index, asked in enumerate(among[0]):
            rows, columns = asked.nonzero().T
            if len(rows):
                x, y = BLOCK * columns.view(-1, 1, 1) + within, BLOCK * rows.view(-1, 1, 1) + within[:, None]
                differences = self.frames[0, index, y, x] - self.seen_at(flow, index, x, y)
                sums[0, index, rows, columns] = differences.square_().sum((1, 2))
        return sums

    def sharpen(self, flow: Tensor) -> Tensor:
        """Let each block take a neighbour's flow where that fits far better than chance would have it.

        The windows smear the flow across the edges of near and moving things, and this puts the step back.
        """
        wide, (rows, columns) = F.pad(flow, (HOP,) * 4, mode="replicate"), flow.shape[2:]
        corners = (0, HOP), (2 * HOP, HOP), (HOP, 0), (HOP, 2 * HOP)
        trials = [wide[..., down : down + rows, across : across + columns] for down, across in corners]
        steps = ((trial - flow).square_() for trial in trials)
        worth_trying = [step[:1] + step[1:] > LEAST_STEP**2 for step in steps]
        lowest = CLEARLY_BETTER * self.misfits(flow, reduce(torch.logical_or, worth_trying))
        for trial, tried in zip(trials, worth_trying):
            misfit = self.misfits(trial, tried)
            better = tried & (misfit < lowest)
            flow, lowest = trial.where(better, flow), misfit.where(better, lowest)
        return flow
