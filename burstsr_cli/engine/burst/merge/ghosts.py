"""Where a frame shows something else than the reference does."""

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.comparison import Comparison
from burstsr_cli.engine.burst.motion.filters import slopes, smooth

LIGHT_ERROR = 0.03  # of a block's level: what evening out the light leaves
STYLING_ERROR = 0.1  # of its brightest colour: what a phone's local tone mapping changes from frame to frame
MOTION_ERROR = 0.04  # of a block's side, a third of a pixel: what the motion leaves
TYPICAL_SURPRISE = 0.79  # the median of a mean of three squared unit normals
# Differences are in standard deviations. They are capped, or a plain ghost would spread to the blocks round
# it, and then averaged over about 13 blocks. Noise then gives squares of 1 +- 0.23, and means of 0 +- 0.27.
LARGEST_DIFFERENCE = 3
OTHER_DETAIL, OTHER_COLOUR = 2.2, 1.3


def agreement(blocks: Comparison, gain: Tensor, developed: bool = False) -> Tensor:
    """(1, rows, columns): 1 where the frame, times `gain`, shows what the reference does, and else 0."""
    difference = blocks.theirs - torch.where(blocks.unclipped, gain, 1) * blocks.ours
    steepness = sum(slope**2 for slope in slopes(blocks.theirs))
    variance = blocks.variance + (LIGHT_ERROR * blocks.theirs) ** 2 + MOTION_ERROR**2 * steepness
    if developed:
        variance = variance + (STYLING_ERROR * blocks.theirs.amax(0, keepdim=True)) ** 2
    difference = (difference / variance.sqrt()).where(blocks.inside, 0)
    # Noise that is blotchy, as in a JPEG, is stronger over a block than its scatter suggests.
    difference /= (difference.square().mean(0).median() / TYPICAL_SURPRISE).clamp(min=1).sqrt()
    difference.clamp_(-LARGEST_DIFFERENCE, LARGEST_DIFFERENCE)
    squares = smooth(smooth(difference.square().mean(0, keepdim=True)))
    means = smooth(smooth(difference)).abs().amax(0, keepdim=True)
    return ((squares < OTHER_DETAIL) & (means < OTHER_COLOUR)).float()
