"""Light that changes during a burst: its colour, broad patches of it, and the bands of flickering lamps.

Each frame gets a gain for each colour, as a field on its knots, that brings it to the reference's light.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.bands import band_frequency, own_bands
from burstsr_cli.engine.burst.merge.comparison import Comparison
from burstsr_cli.engine.burst.motion.filters import smooth
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.runtime.grids import normalised, pixel_grid

# All gains and errors here are natural logarithms.
TOLERANCES = (0.4, 0.15, 0.05)  # in each round, blocks further off than this and their noise have moved
BEST_ACCURACY = 0.02  # no block is believed beyond this, so that a few bright ones do not decide
USUAL_CHANGE, USUAL_SLOPE = 0.05, 0.01  # where the blocks say little, the fit stays within about these
FIT_CELLS = 1000  # more add time, and no accuracy, to a fit of six numbers
DEEPEST_BANDS = 2.0  # the tolerance before they are known
STRENGTH_CELL = 8  # blocks a side in which the bands' strength is measured, before it is smoothed
STRENGTH_DOUBT = 0.05  # of the usual evidence: where there is less, the bands count as of usual strength


class Misfit(NamedTuple):
    error: Tensor  # (3, rows, columns): by how much the frame is still too dark
    weight: Tensor  # its precision, and near 0 where something moved


def misfit_of(blocks: Comparison, gain: Tensor, tolerance: float) -> Misfit:
    ours = blocks.ours * gain.exp()
    level = (ours + blocks.theirs).div_(2).clamp_(min=1e-6)
    error = 2 * ((blocks.theirs - ours) / (2 * level)).clamp_(-0.8, 0.8).atanh_()  # log(theirs / ours)
    variance = blocks.variance / level**2 + BEST_ACCURACY**2
    surprise = (error**2 / (variance + tolerance**2)).mean(0, keepdim=True)
    return Misfit(error, (blocks.inside & blocks.unclipped) / variance / (1 + surprise) ** 2)


def pooled(blocks: Comparison, side: int) -> Comparison:
    """In cells of `side` x `side` blocks, where a thing that moved stands out of the noise."""
    counts = (blocks.inside & blocks.unclipped).float()
    share = F.avg_pool2d(counts, side, ceil_mode=True)
    ours, theirs, variance = (
        F.avg_pool2d(part * counts, side, ceil_mode=True) / share.clamp(min=1e-9) for part in blocks[:3]
    )
    return Comparison(ours, theirs, variance / (share * side**2).clamp(min=1), share > 0, share > 0)


def broad_gain(blocks: Comparison, known: Tensor | None = None, uniform: bool = False) -> Tensor:
    """What must be added to the gain `known` so far: for each colour a robust quadratic, or one number."""
    rows, columns = blocks.ours.shape[1:]
    x, y = map(normalised, pixel_grid(rows, columns, blocks.ours.device), (columns, rows))
    basis = torch.stack([torch.ones_like(x), x, y, x * x - 1 / 3, x * y, y * y - 1 / 3])
    side = max(2, math.ceil((rows * columns / FIT_CELLS) ** 0.5))
    cells = pooled(blocks if known is None else blocks._replace(ours=blocks.ours * known.exp()), side)
    terms = F.avg_pool2d(basis, side, ceil_mode=True)
    precision = torch.tensor([USUAL_CHANGE, *[USUAL_SLOPE] * 5]) ** -2
    fit = torch.zeros(3, len(basis))
    # One number comes first, since a quadratic would bend to fit a thing that moved.
    for tolerance, count in [(each, 1) for each in TOLERANCES] + [(TOLERANCES[-1], 6)] * (
        0 if uniform else 2
    ):
        error, weight = misfit_of(cells, torch.tensordot(fit, terms, 1), tolerance)
        used = terms[:count].flatten(1)
        weighted = weight.flatten(1)[:, None] * used
        pull = (weighted * error.flatten(1)[:, None]).sum(2) - (fit * precision)[:, :count]
        fit[:, :count] += torch.linalg.solve(weighted @ used.T + precision[:count].diag(), pull)
    return torch.tensordot(fit, basis, 1)


def profile_of(misfit: Misfit, along: int) -> Tensor:
    """The mean error of each row (`along` 2) or column (1), shaped to broadcast over a field."""
    total = misfit.weight.sum((0, along), keepdim=True)
    return (misfit.error * misfit.weight).sum((0, along), keepdim=True) / (total + USUAL_CHANGE**-2)


def band_strength(misfits: Sequence[Misfit], profiles: Sequence[Tensor]) -> Tensor:
    """For each place and colour: a lamp lights only part of a scene, and in its own colour."""
    sums = torch.zeros(2, *misfits[0].error.shape)
    for (error, weight), profile in zip(misfits, profiles):
        sums += torch.stack([error * profile, (profile * profile).expand_as(error)]) * weight
    cells = F.pad(F.avg_pool2d(sums, STRENGTH_CELL, ceil_mode=True), (1, 1, 1, 1), mode="replicate")
    found, expected = smooth(cells)[..., 1:-1, 1:-1]
    doubt = STRENGTH_DOUBT * expected.mean() + 1e-9
    return F.interpolate(((found + doubt) / (expected + doubt))[None], sums.shape[2:], mode="bilinear")[0]


def find_bands(
    blocks: Sequence[Comparison], gains: Sequence[Tensor], flows: Sequence[Tensor]
) -> tuple[list[Tensor], Tensor | None] | None:
    """If there are bands, along the rows or the columns: each frame's, and the reference's own if known."""
    misfits = [misfit_of(each, gain, DEEPEST_BANDS) for each, gain in zip(blocks, gains)]
    for along in (2, 1):
        profiles = [profile_of(misfit, along) for misfit in misfits]
        if frequency := band_frequency(torch.stack(profiles).flatten(1)):
            break
    else:
        return None
    misfits = [misfit_of(*pair, TOLERANCES[1]) for pair in zip(blocks, map(torch.add, gains, profiles))]
    misfits = [Misfit(error + profile, weight) for (error, weight), profile in zip(misfits, profiles)]
    profiles = [profile_of(misfit, along) for misfit in misfits]
    strength = band_strength(misfits, profiles)
    shifts = torch.stack([flow[along - 1].median() / KNOT for flow in flows])
    own = own_bands(torch.stack(profiles).flatten(1), shifts, frequency)
    return [strength * profile for profile in profiles], None if own is None else strength * own.view_as(
        profiles[0]
    )


def for_pixels(gain: Tensor) -> Tensor:
    """A `gain` of blocks, sharpened by what their means and the interpolation between them flatten."""
    logs = gain.log()
    return (logs + (logs - smooth(logs)) / 2).exp()  # an eighth of the second difference


def even_light(blocks: Sequence[Comparison], flows: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
    """Each frame's gain (3, rows, columns) to the reference's light, and one that removes its bands."""
    found = find_bands(blocks, [broad_gain(each, uniform=True) for each in blocks], flows)
    bands, own = found or ([torch.zeros(())] * len(blocks), None)
    gains = [band + broad_gain(each, band) for each, band in zip(blocks, bands)]
    return [gain.exp() for gain in gains], None if own is None else (-own).exp()
