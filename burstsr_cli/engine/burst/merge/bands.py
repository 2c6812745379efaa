"""The bands that a flickering lamp draws across a rolling shutter's frames: one wave, in any phase.

A profile is a frame's brightness along one axis, as a natural logarithm, with one value for each block.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import Frame
from burstsr_cli.engine.burst.motion.pyramid import KNOT

LEAST_BANDS = 0.015  # their amplitude: the network evens out fainter ones itself
LEAST_CYCLES, LEAST_PERIOD = 1.5, 4  # across the frame, and in blocks; slower ones count as broad patches
PERIODIC_SHARE = 0.6  # of a profile's energy, in one sine wave; things that move give far less
OVERSAMPLING = 8  # of the spectrum, so that its peak holds that wave's whole energy
HARMONICS, SHORTEST_PERIOD = 4, 3  # of lamps that switch on and off, as far as the blocks resolve them
ON_A_CIRCLE = 0.25  # how much the bands' amplitude may differ between the frames
LEAST_BREADTH = 0.1  # of its radius: points on a line fit any circle, as a pattern in one frame does
BLACK = 1e-4  # keeps the logarithm of a black row finite


def band_frequency(differences: Tensor) -> float | None:
    """In radians a block, if the `differences` (N, blocks) between profiles are mostly one sine wave."""
    length = differences.shape[1]
    centred = differences - differences.mean(1, keepdim=True)
    energy = torch.fft.rfft(centred, OVERSAMPLING * length).abs().square().mean(0) * 2 / length**2
    cycles = float(energy.argmax()) / OVERSAMPLING
    strong = energy.max() > max(LEAST_BANDS**2 / 2, PERIODIC_SHARE * float(centred.square().mean()))
    if not (strong and LEAST_CYCLES <= cycles <= length / LEAST_PERIOD):
        return None

    def misfit(frequency: float) -> float:
        places = torch.arange(length)
        fitted = amplitudes_of(centred, places.expand_as(centred), frequency) @ waves(places, frequency).T
        return float((centred - fitted).var(1).sum())

    # With few cycles the spectrum's peak is biased, and a fit is not.
    return min((2 * math.pi * (cycles + step / 40) / length for step in range(-8, 9)), key=misfit)


def waves(places: Tensor, frequency: float) -> Tensor:
    """The cosine and the sine of each harmonic at `places` (..., L), in blocks: (..., L, 2 x harmonics)."""
    harmonics = min(HARMONICS, int(2 * math.pi / frequency / SHORTEST_PERIOD))
    angles = frequency * places[..., None] * torch.arange(1, harmonics + 1)
    return torch.stack([angles.cos(), angles.sin()], -1).flatten(-2)


def amplitudes_of(profiles: Tensor, places: Tensor, frequency: float) -> Tensor:
    """How much of each of the `waves` the `profiles` (..., L) hold."""
    basis = F.pad(waves(places, frequency), (0, 1), value=1)
    return torch.linalg.lstsq(basis, profiles[..., None]).solution[..., :-1, 0]


def own_bands(differences: Tensor, shifts: Tensor, frequency: float) -> Tensor | None:
    """The reference's own bands, from its `differences` (N, blocks) to frames at these `shifts`, in blocks.

    Every frame's bands have one amplitude, so as points (cosine, sine) the differences lie on a circle about
    the reference's. If they do not, they are no lamp's bands. The harmonics are taken from their mean.
    """
    places = torch.arange(differences.shape[1], dtype=torch.float32)
    amplitudes = amplitudes_of(differences, places + shifts[:, None], frequency)
    amplitudes = F.pad(amplitudes, (0, 0, 1, 0))  # the reference differs from itself by nothing
    points = amplitudes[:, :2]
    # |point|^2 = 2 point . centre + a constant
    terms, squares = F.pad(2 * points, (0, 1), value=1), points.square().sum(1, keepdim=True)
    centre = torch.linalg.lstsq(terms, squares).solution[:2, 0]
    radii = (points - centre).norm(dim=1)
    radius, breadth = radii.mean(), torch.linalg.svdvals(points - points.mean(0))[-1] / len(points) ** 0.5
    is_round = radii.std() < ON_A_CIRCLE * radius and breadth > LEAST_BREADTH * radius
    if not is_round or radius > squares.max().sqrt():
        return None
    return waves(places, frequency) @ torch.cat([centre, amplitudes[:, 2:].mean(0)])


def whole_profile(frame: Frame, along: int) -> Tensor:
    """Of a frame that is not aligned yet: its rows' means if `along` is 1, and its columns' if 0."""
    lines = frame.as_bayer().mean(along, dtype=torch.float32)
    return F.avg_pool1d(lines[None], KNOT)[0].clamp(min=BLACK).log()


class Bands(NamedTuple):
    along: int
    frequency: float

    def flattened(self, frame: Frame) -> Tensor:
        """Its `for_motion` without this wave, be it the lamp's or the scene's: a search would follow it."""
        mosaic, profile = frame.for_motion(), whole_profile(frame, self.along)
        amplitudes = amplitudes_of(profile, torch.arange(len(profile)), self.frequency)
        lines = (torch.arange(mosaic.shape[1 - self.along]) + 0.5) / KNOT - 0.5
        return mosaic / (waves(lines, self.frequency) @ amplitudes).exp().unsqueeze(self.along)


def suspected_bands(reference: Frame, frames: Sequence[Frame]) -> Bands | None:
    """Told before any motion is known. A picture that was turned upright has them along its columns."""
    for along in (1, 0):
        profiles = torch.stack([whole_profile(frame, along) for frame in frames])
        if frequency := band_frequency(whole_profile(reference, along) - profiles):
            return Bands(along, frequency)
    return None
