"""The mean squared difference of two images at every whole shift, by FFT.

With weights u and v for where a frame a and a reference b are known, sum u v (a - b)^2 falls into three
correlations, (u a^2) * v - 2 (u a) * (v b) + u * (v b^2), and the overlap is a fourth, u * v.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Spectra = Sequence[Tensor]  # of an image's powers 0, 1 and 2, each times its weight


def spectra_of(powers: Sequence[Tensor], size: Sequence[int]) -> Spectra:
    """`size` must leave room for the largest shift, or the images wrap round."""
    return [torch.fft.rfft2(power, size) for power in powers]


def costs_from(frames: Spectra, reference: Spectra, size: Sequence[int], reach: int) -> Tensor:
    """Of `frames(p)` against `reference(p + shift)`. The last two axes are y and x, from -reach to reach."""

    def near_zero(x: Tensor, axis: int) -> Tensor:
        return torch.cat([x.narrow(axis, -reach, reach), x.narrow(axis, 0, reach + 1)], axis)

    def correlation(spectrum: Tensor) -> Tensor:
        rows = near_zero(torch.fft.ifft(spectrum, dim=-2), -2)  # only these need the second transform
        return near_zero(torch.fft.irfft(rows, size[1]), -1)

    (u, ua, uaa), (v, vb, vbb) = (x.conj() for x in frames), reference
    return correlation(uaa * v - 2 * ua * vb + u * vbb) / correlation(u * v)


def shift_costs(frames: Tensor, reference: Tensor, reach: int) -> Tensor:
    """`costs_from` for two images that are known everywhere."""
    size = [side + reach for side in frames.shape[-2:]]
    level = reference.mean((-1, -2), keepdim=True)  # taken off, or its square would swamp the differences
    known = frames.new_ones(frames.shape[-2:])
    ours, theirs = (spectra_of([known, x, x**2], size) for x in (frames - level, reference - level))
    return costs_from(ours, theirs, size, reach)
