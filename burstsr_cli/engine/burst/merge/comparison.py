"""A frame beside what the reference shows at the same places, colour by colour, in blocks of 8 x 8 pixels.

The network sees 14 px of a frame at a time. Changes of light, and faint ghosts in heavy noise, show only
over wider areas, and are found from these blocks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import CLIPPED, Frame
from burstsr_cli.engine.burst.motion.filters import enlarge, smooth
from burstsr_cli.engine.burst.motion.pyramid import BLOCK, block_peaks, block_sums, warp, whole_blocks
from burstsr_cli.engine.burst.motion.tracking import Track
from burstsr_cli.engine.runtime.grids import pixel_grid

BLACK_ERROR = 3e-4  # of white: about one count, by which a file's black level may be off


class Comparison(NamedTuple):
    """Fields on the frame's knots, on the reference's scale."""

    ours: Tensor  # (3, rows, columns): the frame's means
    theirs: Tensor  # and the reference's
    variance: Tensor  # of their difference, if both show the same
    inside: Tensor  # (1, rows, columns): the reference sees the block too
    unclipped: Tensor  # in both


def colour_planes(frame: Frame, device: torch.device) -> Tensor:
    """(3, h, w): one pixel for each RGGB block, from the first that lies in the picture."""
    top, left = (edge + edge % 2 for edge in frame.picture[:2])
    height, width = (side + side % 2 for side in (frame.picture.height, frame.picture.width))
    mosaic = frame.as_bayer(Box(top, left, top + height, left + width)).to(device).float()
    planes = torch.empty(3, height // 2, width // 2, device=device)
    planes[0], planes[2] = mosaic[::2, ::2], mosaic[1::2, 1::2]
    planes[1] = mosaic[::2, 1:].lerp(mosaic[1::2, :-1], 0.5)[:, ::2]
    return whole_blocks(planes)


def compare(frame: Frame, track: Track, reference: Frame, planes: Tensor) -> Comparison:
    """`planes` are the reference's `colour_planes`."""
    ours = colour_planes(frame, planes.device).mul_(track.gain)
    phases = [(own % 2 - other % 2) / 2 for own, other in zip(frame.picture[1::-1], reference.picture[1::-1])]
    flow = track.flow.to(planes.device) / 2 + planes.new_tensor(phases).view(2, 1, 1)
    places = enlarge(flow[None], BLOCK, ours)[0].add_(pixel_grid(ours.shape[1], ours.shape[2], planes.device))
    theirs = warp(planes[:, None], places[:, None])[:, 0]

    ceiling = min(1, track.gain)  # what one of the two clips, the other must not show
    unclipped = block_peaks(ours.amax(0).maximum(theirs.amax(0))[None]) < CLIPPED * ceiling
    ours, theirs = ours.clamp_(max=ceiling), theirs.clamp_(max=ceiling)
    own_mean, their_mean, squares = (
        block_sums(part) / BLOCK**2 for part in (ours, theirs, (ours - theirs).square_())
    )
    # Noise is read from the scatter within the blocks, so no model of it is needed.
    scatter = smooth(squares - (own_mean - their_mean) ** 2).clamp(min=0)
    variance = scatter / (BLOCK**2 - 1) + (BLACK_ERROR * max(1, track.gain)) ** 2

    x, y = places[:, None, BLOCK // 2 :: BLOCK, BLOCK // 2 :: BLOCK]
    inside = (x >= 0) & (x <= planes.shape[2]) & (y >= 0) & (y <= planes.shape[1])
    return Comparison(*(part.cpu() for part in (own_mean, their_mean, variance, inside, unclipped)))
