"""Where a frame shows something else than the reference does."""

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.comparison import Comparison
from burstsr_cli.engine.burst.motion.filters import slopes, smooth

LIGHT_ERROR = 0.02  # of a block's level: what evening out the light leaves
MOTION_ERROR = 0.04  # of a block's side, a third of a pixel: what the motion leaves
TYPICAL_SURPRISE = 0.79  # the median of a mean of three squared unit normals
# Surprise is a squared difference in variances, so noise gives 1. It is capped, or a plain ghost would
# spread to the blocks round it, and then averaged over about 13 blocks, where noise gives 1 +- 0.23.
MOST_SURPRISE, GHOST_SURPRISE = 5, 2.2


def agreement(blocks: Comparison, gain: Tensor) -> Tensor:
    """(1, rows, columns): 1 where the frame, times `gain`, shows what the reference does, and else 0."""
    difference = blocks.theirs - torch.where(blocks.unclipped, gain, 1) * blocks.ours
    steepness = sum(slope**2 for slope in slopes(blocks.theirs))
    variance = blocks.variance + (LIGHT_ERROR * blocks.theirs) ** 2 + MOTION_ERROR**2 * steepness
    surprise = (difference**2 / variance).mean(0, keepdim=True).where(blocks.inside, 0)
    # Noise that is blotchy, as in a JPEG, is stronger over a block than its scatter suggests.
    surprise = surprise / (surprise.median() / TYPICAL_SURPRISE).clamp(min=1)
    return (smooth(smooth(surprise.clamp(max=MOST_SURPRISE))) < GHOST_SURPRISE).float()
