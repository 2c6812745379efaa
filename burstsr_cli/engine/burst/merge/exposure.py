"""How bright a burst is shown to the network, which compresses values above its knee of 0.03."""

import torch.nn.functional as F

from burstsr_cli.engine.burst.merge.frames import Frame

PATCH = 16  # pixels a side: levels are read from means this large, in which noise and stars are lost
SHADOWS, HIGHLIGHTS = 0.2, 0.99  # their quantiles among the patches
HIGHLIGHTS_AT = 0.035  # daylight merges best with nearly all of it under the knee
SHADOWS_AT = 0.003  # times the peak: the dark around lamps must be lifted clear of them
LEAST_GAIN = 0.12  # lower, and bright scenes lose more to the weights' precision than they gain
PEAK_AT = 0.25  # a gain over 1 stops here, well short of white, where the network would dim the stars
BLACK_PATCH, BLACK_PEAK = 1e-4, 0.008  # floors that keep the gain of a black frame finite
DEVELOPED_GAIN = 0.35  # a camera has exposed such frames already, and their model was trained at this gain


def network_exposure(reference: Frame) -> float:
    """The gain that puts the network's knee where this scene needs it."""
    if reference.developed:
        return DEVELOPED_GAIN
    mosaic = reference.visible[None].float()
    patches = F.avg_pool2d(mosaic, PATCH).flatten()
    dark, bright = patches.quantile(patches.new_tensor([SHADOWS, HIGHLIGHTS])).clamp(min=BLACK_PATCH).tolist()
    peak = max(float(mosaic.max()), BLACK_PEAK)
    wanted = max(SHADOWS_AT * peak / dark, HIGHLIGHTS_AT / bright, LEAST_GAIN)
    return min(wanted, max(1, PEAK_AT / peak))
