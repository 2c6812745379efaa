"""The coarse search that starts hand-held motion: every whole shift, at each of a few turns."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.filters import smooth
from burstsr_cli.engine.burst.motion.pyramid import warp
from burstsr_cli.engine.burst.motion.shifts import shift_costs
from burstsr_cli.engine.runtime.grids import pixel_grid

SEARCH_SIDE = 160  # pixels at most: enough detail to match, and a few milliseconds a frame
REACH, LEAST_REACH = 0.14, 6  # of the long side, and in pixels: a little more than hands shake
TURNS = (0, -1.5, 1.5, -3, 3, -4.5, 4.5)  # degrees; half a step moves a corner by about a pixel
FLAT_SHARE = 0.5  # of the mean detail, added to each place's own, so that noise on flat areas stays faint
# Among equally good answers, as on a repeating pattern, the smallest motion is the likeliest. So costs are
# raised by these shares: at the full reach, and for each radian. The floor lets that decide between zeros.
SHIFT_PENALTY, TURN_PENALTY, COST_FLOOR = 0.1, 0.3, 0.05
CHANCE_DIP = 14  # by chance alone, the lowest cost lies up to this / sqrt(pixels) below the typical one
SURE_DIP = 0.5  # and this far below is a match, however few the pixels


def contrast(image: Tensor) -> Tensor:
    """Detail at an even strength, so that neither brightness nor a few lamps decide a search."""
    soft = smooth(image)
    detail = soft - smooth(smooth(smooth(smooth(soft))))
    energy = smooth(smooth(smooth(detail**2)))
    return detail / (energy + FLAT_SHARE * energy.mean((2, 3), keepdim=True) + 1e-14).sqrt()


def rotations(angles: Tensor) -> Tensor:
    """(T,) radians -> (T, 2, 2)."""
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


def turned(frames: Tensor, turns: Tensor, centre: Tensor) -> Tensor:
    """(1, N, h, w) under each of `turns` (T, 2, 2) about `centre` (x, y): (N, T, h, w)."""
    from_centre = pixel_grid(frames.shape[2], frames.shape[3], frames.device).permute(1, 2, 0) - centre
    places = from_centre @ turns[:, None] + centre
    return warp(frames.transpose(0, 1), places.permute(3, 0, 1, 2), "bicubic")


def search(frames: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Each frame's best shift and turn as a camera motion (2, N, 6), and whether it stands out (N, 1)."""
    (height, width), device = frames.shape[2:], frames.device
    long_side, short_side = max(height, width), min(height, width)
    reach = min(max(LEAST_REACH, math.ceil(REACH * long_side)), short_side // 2)
    angles = torch.tensor(TURNS if long_side > SEARCH_SIDE / 2 else (0.0,), device=device).deg2rad()
    centre = torch.tensor([width - 1, height - 1], device=device) / 2

    # The candidates, on one axis: for each turn, every shift.
    turns = rotations(angles)
    shifts = (pixel_grid(2 * reach + 1, 2 * reach + 1, device) - reach).flatten(1)
    costs = shift_costs(turned(contrast(frames), turns, centre), contrast(reference), reach).flatten(1)

    typical = costs.median(1, keepdim=True).values
    penalty = 1 + SHIFT_PENALTY * shifts.norm(dim=0) / reach + TURN_PENALTY * angles.abs()[:, None]
    best = ((costs + COST_FLOOR * typical) * penalty.flatten()).argmin(1)
    needed_dip = min(SURE_DIP, CHANCE_DIP / (height * width) ** 0.5)
    stands_out = costs.gather(1, best[:, None]) < (1 - needed_dip) * typical

    # As terms of the basis (1, x, y, ...), where x and y run from -1 to 1. The first turn is none.
    best_turn, best_shift = best // shifts.shape[1], best % shifts.shape[1]
    constant = shifts[:, best_shift, None]
    linear = (turns[best_turn] - turns[0]).transpose(0, 1) * centre
    return F.pad(torch.cat([constant, linear], 2), (0, 3)), stands_out
