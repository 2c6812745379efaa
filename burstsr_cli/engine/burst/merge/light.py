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
FIT_BLOCKS = 6000  # more add time, and no accuracy, to a fit of six numbers
STRENGTH_CELL = 8  # blocks a side in which the bands' strength is measured, before it is smoothed
STRENGTH_DOUBT = 0.05  # of the usual evidence: where there is less, the bands count as of usual strength


class Misfit(NamedTuple):
    error: Tensor  # (3, rows, columns): by how much the frame is still too dark
    weight: Tensor  # its precision, and near 0 where something moved


def misfit_of(blocks: Comparison, gain: Tensor, tolerance: float) -> Misfit:
    ours = blocks.ours * gain.exp()
    level = (
        smooth(ours + blocks.theirs).div_(2).clamp_(min=1e-6)
    )  # smoothed, or its noise would bias the ratio
    error, variance = (blocks.theirs - ours) / level, blocks.variance / level**2 + BEST_ACCURACY**2
    surprise = (error**2 / (variance + tolerance**2)).mean(0, keepdim=True)
    return Misfit(error, (blocks.inside & blocks.unclipped) / variance / (1 + surprise / 4) ** 2)


def broad_gain(blocks: Comparison, known: Tensor, slope: float = USUAL_SLOPE) -> Tensor:
    """What must be added to the gain `known` so far: a robust quadratic for each colour."""
    rows, columns = blocks.ours.shape[1:]
    x, y = map(normalised, pixel_grid(rows, columns, known.device), (columns, rows))
    basis = torch.stack([torch.ones_like(x), x, y, x * x - 1 / 3, x * y, y * y - 1 / 3])
    prior = torch.tensor([USUAL_CHANGE, *[slope] * 5]).pow(-2).diag()
    stride = math.ceil((rows * columns / FIT_BLOCKS) ** 0.5)
    few = Comparison(*(part[:, ::stride, ::stride] for part in blocks))
    terms, known = basis[:, ::stride, ::stride], known.expand_as(blocks.ours)[:, ::stride, ::stride]
    fit = torch.zeros(3, len(basis))
    for tolerance in TOLERANCES:
        error, weight = misfit_of(few, known + torch.tensordot(fit, terms, 1), tolerance)
        weighted = weight.flatten(1)[:, None] * terms.flatten(1)
        pull = (weighted * error.flatten(1)[:, None]).sum(2) - fit @ prior
        fit = fit + torch.linalg.solve(weighted @ terms.flatten(1).T + prior, pull)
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
    misfits = [misfit_of(each, gain, TOLERANCES[0]) for each, gain in zip(blocks, gains)]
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


def even_light(blocks: Sequence[Comparison], flows: Sequence[Tensor]) -> tuple[list[Tensor], Tensor | None]:
    """Each frame's gain (3, rows, columns) to the reference's light, and one that removes its bands."""
    gains, own = [broad_gain(each, torch.zeros(())) for each in blocks], None
    if blocks and (found := find_bands(blocks, gains, flows)):
        # The first fit followed the bands a little, so it is made again without them.
        bands, own = find_bands(blocks, [broad_gain(*pair) for pair in zip(blocks, found[0])], flows) or found
        gains = [band + broad_gain(each, band) for each, band in zip(blocks, bands)]
    return [gain.exp() for gain in gains], None if own is None else (-own).exp()
