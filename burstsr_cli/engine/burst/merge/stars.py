"""Bright stars on a dark sky, for which no one gain will do.

At the gain that keeps the sky round them clean, the network loses up to a third of their green. So a window
that has such stars is merged again at a lower gain, which gives their middles.
"""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.merger import Merger

STAR_GAIN = 0.25  # more loses a bright star's green, and less gains nothing
WORTH_A_SECOND = 0.5  # the least gain at which a second merge differs enough
TOO_BRIGHT = 0.08  # a sample, as the network sees it: from here on, a star loses over 5%
DARK_SKY = 0.004  # likewise: a sky is lifted to half of this, and a brighter one was not lifted for itself
SKY_REACH = 6  # pixels round a star, at which the sky is read
SPREAD = 0.15  # of a star's brightest sample: its eight neighbours have more together, and a hot pixel's less
MIDDLE = 2  # pixels round that sample, which hold all its light


def box_sum(image: Tensor, reach: int) -> Tensor:
    rows = F.avg_pool2d(image, (2 * reach + 1, 1), 1, (reach, 0), divisor_override=1)
    return F.avg_pool2d(rows, (1, 2 * reach + 1), 1, (0, reach), divisor_override=1)


def bright_stars(burst: AlignedBurst, window: Box) -> Tensor:
    """(1, h, w): the samples of the reference that are too bright, unclipped, and stand alone in the dark."""
    mosaic = burst.reference.mosaic[window.slices()][None].float()
    sky = (box_sum(mosaic, SKY_REACH) - box_sum(mosaic, SKY_REACH - 1)) / (8 * SKY_REACH)
    spread = box_sum(mosaic, 1) > (1 + SPREAD) * mosaic
    unclipped = box_sum((mosaic >= CLIPPED).float(), MIDDLE) == 0
    return (mosaic > TOO_BRIGHT / burst.exposure) & (sky < DARK_SKY / burst.exposure) & spread & unclipped


def merge_with_stars(merger: Merger, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
    """As `Merger.merge_window`."""
    image = merger.merge_window(burst, window, scale)
    if burst.challenge or burst.reference.developed or burst.exposure < WORTH_A_SECOND or not merger.purpose:
        return image
    if not (stars := bright_stars(burst, window)).any():
        return image
    middles = box_sum(stars.float(), MIDDLE).clamp_(max=1).to(image.device)
    share = F.interpolate(middles[None], scale_factor=scale, mode="bilinear")[0]
    share *= (image.amax(0) * burst.exposure / TOO_BRIGHT).clamp_(0, 1)  # the dim rim would be speckled
    return image.lerp(merger.merge_window(replace(burst, exposure=STAR_GAIN), window, scale), share)
