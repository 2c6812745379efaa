"""How bright a burst is shown to the network, which compresses values above its knee of 0.03.

Most scenes merge alike, within 0.1 dB, at any gain from half of this rule's to several times it. Two do not:
stars lose light when they come near white, and the dark round lamps gains 2 dB when it is lifted to the knee.
"""

import torch.nn.functional as F

from burstsr_cli.engine.burst.merge.frames import Frame

PEAK_AT = 0.09  # the brightest sample; a sharp star's own peak is several times that
PATCH = 8  # pixels a side: a lamp fills a patch, and a star or a hot pixel is lost in it
SHADOWS = 0.2  # their quantile among the patches
SHADOWS_AT = 0.01  # times the brightest patch
LEAST_SHADOWS = 0.002  # a sky that is shown darker gets coloured rings round its stars
BLACK_PATCH, BLACK_PEAK = 1e-4, 0.004  # floors that keep the gain of a black frame finite
DEVELOPED_GAIN = 0.35  # for a picture that reaches white: their model was trained so
DEVELOPED_PEAK = 0.35  # the darkest pictures that it has met


def network_exposure(reference: Frame) -> float:
    """The gain that puts the network's knee where this scene needs it."""
    mosaic = reference.visible[None].float()
    peak = max(float(mosaic.max()), BLACK_PEAK)
    if reference.developed:
        return DEVELOPED_GAIN * max(1, DEVELOPED_PEAK / peak)
    patches = F.avg_pool2d(mosaic, PATCH).flatten().clamp_(min=BLACK_PATCH)
    shadows = patches.kthvalue(1 + int(SHADOWS * len(patches))).values
    for_shadows = max(SHADOWS_AT * float(patches.max()), LEAST_SHADOWS) / float(shadows)
    return max(PEAK_AT / peak, min(for_shadows, 1 / peak))
