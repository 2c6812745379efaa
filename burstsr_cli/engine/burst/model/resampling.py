"""Images from one scale and phase to another. Mosaic pixel u lies at `scale * u + phase` in an image."""

import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.runtime.grids import pixel_grid, read_at


def centred(scale: int) -> float:
    """The phase at which an image `scale` times the size covers exactly the mosaic's area."""
    return (scale - 1) / 2


def resample(image: Tensor, have: tuple[int, float], want: tuple[int, float]) -> Tensor:
    """(B, 3, H, W) from one (scale, phase) to another."""
    height, width = (side * want[0] // have[0] for side in image.shape[2:])
    shift = have[1] - centred(have[0]) - (want[1] - centred(want[0])) * have[0] / want[0]
    if shift:
        places = pixel_grid(image.shape[2], image.shape[3], image.device) + shift
        x, y = places[:, None].expand(-1, len(image), -1, -1)
        image = read_at(image, x, y, "bicubic")
    if want[0] == have[0]:
        return image
    return F.interpolate(image, (height, width), mode="bicubic" if want[0] > have[0] else "area")
