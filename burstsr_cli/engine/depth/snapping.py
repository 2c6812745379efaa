"""Ragged outlines, flying pixels and spikes: readings that belong to another surface than they show.

No small step mends these, and a blend of two surfaces is a flying pixel. So a classifier decides for each
pixel beside a jump whether it keeps its reading, or takes a near or a far neighbour's.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from burstsr_cli.engine.depth.survey import TRAITS

RADIUS = 4
SIDE = 2 * RADIUS + 1
OFFSETS = np.indices((SIDE, SIDE)).reshape(2, -1) - RADIUS
RING, OUTER_RING = (np.flatnonzero(np.abs(OFFSETS).max(0) == radius).tolist() for radius in (1, 2))
MARGIN = 0.3  # log odds: when in doubt, the reading stays
# Training makes the classifier wary, for the sake of frames whose outlines are right. Where they are known to
# be ragged, generated scenes end with the fewest wrong pixels at about this margin.
RAGGED_MARGIN = -0.5
NO_OFFER = -1000.0
CHUNK = 16384  # pixels judged at once


@dataclass(frozen=True)
class Choices:
    places: tuple[Tensor, ...]  # N indices into (B, 1, H, W)
    values: Tensor  # (N, 2): a near and a far neighbour's reading
    logits: Tensor  # (N, 2): log odds that each is nearer the truth than the pixel's own

    def apply(self, observed: Tensor, margin: float = MARGIN) -> Tensor:
        odds, best = self.logits.detach().max(1, keepdim=True)
        chosen = torch.where(odds > margin, self.values.gather(1, best), observed[self.places][:, None])
        return observed.index_put(self.places, chosen[:, 0])


def reach_past_specks(ring: Tensor, outer_ring: Tensor, own: Tensor) -> Tensor:
    """The neighbours that make offers. In the middle of a speck, all the nearest share its fault."""
    inner_gap = (ring - own).abs().nan_to_num(0).amax(1, True)
    outer_gap = (outer_ring - own).abs().nanmedian(1, True).values
    return torch.where(outer_gap > 3 * inner_gap, outer_ring[:, ::2], ring)


class Snapper(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * SIDE**2 + TRAITS + 3, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width // 2),
            nn.ReLU(inplace=True),
            nn.Linear(width // 2, 1),
        )

    def forward(self, observed: Tensor, noise: Tensor, edges: Tensor, traits: Tensor) -> Choices:
        windows = F.pad(observed, [RADIUS] * 4).unfold(2, SIDE, 1).unfold(3, SIDE, 1)
        places = edges.nonzero().T
        judged = [
            self.judge(windows[*part].flatten(1), noise[*part][:, None], traits[part[0]])
            for part in places.split(CHUNK, 1)
        ]
        values, logits = map(torch.cat, zip(*judged))
        return Choices(tuple(places), values, logits)

    def judge(self, patches: Tensor, noise: Tensor, traits: Tensor) -> tuple[Tensor, Tensor]:
        own, valid = patches[:, SIDE**2 // 2, None], patches > 0
        ring = torch.where(valid[:, RING], patches[:, RING], torch.nan)
        ring = reach_past_specks(
            ring, torch.where(valid[:, OUTER_RING], patches[:, OUTER_RING], torch.nan), own
        )
        near, far = ring.nan_to_num(0).amax(1, True), ring.nan_to_num(torch.inf).amin(1, True)
        jump = torch.maximum(near, own) - torch.minimum(far, own)
        groups = torch.stack([ring >= near - jump / 4, ring <= far + jump / 4], 1)
        values = torch.where(groups, ring[:, None], torch.nan).nanmedian(2).values

        # Each offer is judged alone, on a patch scaled so that 0 is the pixel's reading and 1 the offer.
        moves = values - own
        offered = (moves.abs() > torch.maximum(jump / 10, 3 * noise)).nonzero(as_tuple=True)
        pixel, move = offered[0], moves[offered][:, None]
        shape = ((patches[pixel] - own[pixel]) / move).clamp_(-1.5, 2.5).sub_(0.5).mul_(valid[pixel])
        sizes = [(move.abs() / noise[pixel]).log() / 2 - 1.5, move.abs() / jump[pixel], move.sign()]
        features = torch.cat([2 * shape, (~valid[pixel]).float(), traits[pixel], *sizes], 1)
        return values, torch.full_like(values, NO_OFFER).index_put(offered, self.layers(features)[:, 0])
