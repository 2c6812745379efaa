"""A second motion in one frame, as of stars over a ridge or of someone who walks by.

Coarse to fine, a search follows whatever is largest, and takes the rest for noise. So the places that its
flow leaves unexplained are searched again, and each block then gets the motion that fits it better.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.motion.block_flow import Blocks
from burstsr_cli.engine.burst.motion.filters import enlarge, halve, smooth
from burstsr_cli.engine.burst.motion.pyramid import BLOCK, block_sums
from burstsr_cli.engine.burst.motion.shifts import costs_from, spectra_of

TILE, REACH = 24, 16  # pixels of a level: holds a few stars, and is small enough to move as one
TILES_TRIED = 4  # the worst explained; leaves or a flickering lamp may be among them
EXPLAINED = 0.6  # a shift counts if it leaves less than this share of a tile's misfit, which noise never does
UNEXPLAINED = 2  # times the usual tile's misfit: a tile below this is not worth a search
KNOWN = 0.8  # pixels: a whole shift this near the flow is the motion that was found already
VOTE_NOISE = 0.25  # of one block's vote, where neither motion is better
SURE_VOTE = 0.7  # by which one block decides alone, as with a star just over the ridge
FIRST_WINDOW, WIDER = 2.7, 1.7  # by which smoothing, and then each halving, lowers that noise
SIGNIFICANT = 3  # times its noise, for a window's vote to overrule the wider one's


class Lead(NamedTuple):
    """Where a second motion was seen."""

    row: int  # of a block
    column: int
    shift: Tensor  # (x, y), to add to the camera's motion there


def find_leads(blocks: Blocks, camera: Tensor, flow: Tensor) -> list[Lead | None]:
    """For each frame, a tile that `flow` does not explain and a shift does, if there is one."""
    frames = smooth(blocks.frames)[0]
    inside = blocks.inside(flow)[0]
    misfits = block_sums((frames - smooth(blocks.seen(flow))[0]).square_()) * inside
    if min(misfits.shape[1:]) < TILE // BLOCK:
        return [None] * len(frames)
    tiles = F.avg_pool2d(misfits, TILE // BLOCK, TILE // BLOCK // 2) / BLOCK**2
    worst = tiles.flatten(1).topk(min(TILES_TRIED, tiles[0].numel()))
    suspect = (worst.values > UNEXPLAINED * tiles.flatten(1).median(1, keepdim=True).values).cpu()
    if not suspect.any():
        return [None] * len(frames)

    start = blocks.camera_flow(camera)
    size, around = (TILE + 2 * REACH,) * 2, torch.arange(-REACH - 1, TILE + REACH + 1, device=frames.device)
    leads: list[Lead | None] = []
    for index, frame in enumerate(frames):
        misfit, places, tried = worst.values[index], worst.indices[index].tolist(), suspect[index]
        corners = [[TILE // 2 * at for at in divmod(place, tiles.shape[2])] for place in places]
        ours = torch.stack([frame[y : y + TILE, x : x + TILE] for y, x in corners])
        ys, xs = (around + edge for edge in around.new_tensor(corners).T[..., None])
        ys, xs = ys.clamp_(0, frame.shape[0] - 1)[:, :, None], xs.clamp_(0, frame.shape[1] - 1)[:, None]
        theirs = smooth(blocks.seen_at(start, index, xs, ys))[:, 1:-1, 1:-1]
        level = ours.mean((1, 2), keepdim=True)
        ours, theirs = ours - level, theirs - level
        powers = [F.pad(power, (REACH,) * 4) for power in (torch.ones_like(ours), ours, ours**2)]
        theirs_spectra = spectra_of([torch.ones_like(theirs), theirs, theirs**2], size)
        cost, best = costs_from(spectra_of(powers, size), theirs_spectra, size, REACH).flatten(1).min(1)
        # A flat patch fits anything flat, so the shift must explain the tile's own detail too.
        convincing = (cost < EXPLAINED * misfit.minimum(ours.var((1, 2)))) & tried.to(cost.device)
        gain, tile = (misfit - cost).where(convincing, 0).max(0)
        down, across = divmod(int(best[tile]), 2 * REACH + 1)
        row, column = ((edge + TILE // 2) // BLOCK for edge in corners[tile])
        shift = cost.new_tensor([across - REACH, down - REACH])
        is_new = (
            gain > 0 and (start[:, index, row, column] + shift - flow[:, index, row, column]).norm() > KNOWN
        )
        leads.append(Lead(row, column, shift) if is_new else None)
    return leads


def verdicts(blocks: Blocks, first: Tensor, second: Tensor) -> Tensor:
    """Positive for blocks that the `second` flow fits better, and negative where the `first` does.

    Where a block cannot tell, as between stars, its surroundings decide.
    """
    one, other = (block_sums((blocks.frames - blocks.seen(flow)).square_()) for flow in (first, second))
    vote = (one - other) / (one + other + 1e-12) * (blocks.inside(first) & blocks.inside(second))
    # Each window's mean vote, in its own noise. Sure windows are capped before they join in wider ones, or
    # the ground would outvote a whole sky of faint stars.
    scores = [smooth(vote) * (FIRST_WINDOW / VOTE_NOISE)]
    while min(scores[-1].shape[2:]) > 3:
        scores.append(halve(scores[-1].clamp(-SIGNIFICANT, SIGNIFICANT)) * WIDER)
    verdict = scores[-1].sign() * (scores[-1].abs() > 1)
    for score in reversed(scores[:-1]):
        verdict = score.sign().where(score.abs() > SIGNIFICANT, enlarge(verdict, 2, score))
    return vote.sign().where(vote.abs() > SURE_VOTE, verdict)
