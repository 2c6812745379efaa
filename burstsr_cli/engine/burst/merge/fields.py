"""Reading a field, which has one knot for each 8 x 8 block of a picture, at that picture's pixels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.motion.pyramid import KNOT


class Knots:
    """Along one axis: the knots near `pixels` (N, parts, count) of N pictures, which have so many `knots`."""

    def __init__(self, pixels: Tensor, knots: int, device: torch.device):
        at = ((pixels + 0.5) / KNOT - 0.5).clamp_(0, knots - 1)
        firsts, lasts = at.amin((1, 2)).int(), at.amax((1, 2)).ceil().int()
        self.count = int((lasts - firsts).max()) + 1
        starts = firsts.clamp_(max=knots - self.count)  # all runs have one length, also at a picture's end
        self.runs = [slice(start, start + self.count) for start in starts.tolist()]
        self.at = (at - starts.view(-1, 1, 1)).to(device)  # each pixel's place in its run


def at_crossings(fields: Tensor, ys: Tensor, xs: Tensor, device: torch.device) -> Tensor:
    """N `fields` (N, C, rows, columns), each at its own `ys` (N, P, h) and `xs` (N, Q, w): (N, C, P Q, h, w).

    The fields lie on the knots of pictures, and the places are in their pixels.
    """
    down, across = Knots(ys, fields.shape[2], device), Knots(xs, fields.shape[3], device)
    near = torch.stack([field[:, *part] for field, *part in zip(fields, down.runs, across.runs)]).to(device)
    weights = (1 - (across.at[:, :, None] - torch.arange(across.count, device=device)[:, None]).abs()).relu_()
    lines = near[:, :, None] @ weights[:, None]  # (N, C, Q, rows, w)

    # Each row of the result is a weighted sum of two of these lines, which is what a bag of embeddings is.
    above = down.at.floor()
    pairs = torch.stack([above, above.add(1).clamp_(max=down.count - 1)], -1).long()[:, None, :, None]
    shares = torch.stack([1 - (down.at - above), down.at - above], -1)[:, None, :, None]
    firsts = down.count * torch.arange(math.prod(lines.shape[:3]), device=device).view(lines.shape[:3])
    pairs = pairs + firsts[:, :, None, :, None, None]  # (N, C, P, Q, h, 2)
    shares = shares.expand_as(pairs).reshape(-1, 2)
    rows = F.embedding_bag(pairs.view(-1, 2), lines.flatten(0, 3), mode="sum", per_sample_weights=shares)
    return rows.view(*fields.shape[:2], -1, ys.shape[2], xs.shape[2])


def at_pixels(field: Tensor, crop: Box, picture: Box, device: torch.device) -> Tensor:
    """A `field` (C, rows, columns) on the knots of `picture`, at each pixel of `crop`."""
    ys, xs = (torch.arange(side.start, side.stop)[None, None] for side in crop.slices(origin=picture))
    return at_crossings(field[None], ys, xs, device)[0, :, 0]
