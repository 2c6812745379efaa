"""The merged picture at and near white."""

import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.frames import CLIPPED

SPILL_STEPS = 3  # pixels that light may move: enough for a point of light five times over white


def with_highlights(image: Tensor, reference: Tensor) -> Tensor:
    """`image` (B, 3, H, W) up to 1. `reference` is the first frame, interpolated to the same grid.

    Where a colour of the reference clips, the network ripples, so that colour is held at white. Elsewhere,
    sharpening lifts a star's middle past white. That light moves outwards, as a cut would lose it.
    """
    clipped = (reference >= CLIPPED).float()
    near_clipped = F.max_pool2d(clipped, 2 * SPILL_STEPS + 1, 1, SPILL_STEPS)
    for _ in range(SPILL_STEPS):
        excess = (image - 1).clamp_(min=0).mul_(1 - near_clipped)
        image = image - excess + F.avg_pool2d(excess, 3, 1, 1)
    return image.maximum(clipped).clamp_(max=1)
