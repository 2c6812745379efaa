"""One window of a wide bracket: each pixel comes from the longest layer that does not clip it."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst, Layer
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.fields import at_pixels
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.merger import Merger
from burstsr_cli.engine.burst.merge.stars import merge_with_stars
from burstsr_cli.engine.burst.model.resampling import centred
from burstsr_cli.engine.burst.motion.filters import smooth
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at

FADE = (0.6, 0.9)  # of a layer's white: it gives way between these, before its sensor bends or clips
SPOILED = 2  # mosaic pixels round a clipped one, in which the network's result is off
LEAST_GLOW = 0.3  # of the blurred image, which gives such an edge the colour of its bright side
SEEN_AT_LEAST = 0.8  # of a longer layer's value, which leaves room for its noise
HIGHEST_FLOOR = 0.05  # of the edge's bright side: more would tint twigs, which a longer layer blurs
NEGLIGIBLE = 1e-3  # a share of a pixel for which no further layer is merged


def largest_within(image: Tensor, reach: int) -> Tensor:
    image = F.max_pool2d(image, (2 * reach + 1, 1), 1, (reach, 0))
    return F.max_pool2d(image, (1, 2 * reach + 1), 1, (0, reach))


def clear_of_white(image: Tensor, scale: int) -> Tensor:
    """(1, H, W): 1 where no colour of a layer's `image` (3, H, W) is near white, fading to 0."""
    brightest = largest_within(image.amax(0, keepdim=True), SPOILED * scale)
    return ((FADE[1] - brightest) / (FADE[1] - FADE[0])).clamp(0, 1)


def around(x: Tensor, y: Tensor, height: int, width: int) -> Box:
    """The window on multiples of 4, within a mosaic of this size, that holds the places `x`, `y`."""

    def span(places: Tensor, size: int) -> tuple[int, int]:
        start = min(max(4 * math.floor(float(places.min()) / 4), 0), size - 16)
        return start, min(max(4 * math.ceil(float(places.max()) / 4), start + 16), size)

    (top, bottom), (left, right) = span(y, height), span(x, width)
    return Box(top, left, bottom, right)


def merge_layer(
    merger: Merger, layer: Layer, whole: AlignedBurst, window: Box, scale: int, last: bool
) -> tuple[Tensor, Tensor] | None:
    """The layer's image in `window`, on its own scale, and where it is usable. None if it clips all."""
    device, anchor, picture = merger.device, layer.burst.reference, whole.reference.picture
    fields = at_pixels(torch.cat([layer.flow, layer.usable]), window, picture, device)
    corner = [window.left - picture.left + anchor.picture.left, window.top - picture.top + anchor.picture.top]
    fields[:2] += pixel_grid(window.height, window.width, device) + fields.new_tensor(corner).view(2, 1, 1)
    x, y, usable = F.interpolate(fields[None], scale_factor=scale, mode="bilinear")[0]
    source = around(x, y, *anchor.mosaic.shape)
    if not last and F.max_pool2d(anchor.mosaic[source.slices()][None].float(), 4).min() >= CLIPPED:
        return None
    image = merger.merge_window(replace(layer.burst, fringes=whole.fringes), source, scale)
    x, y = scale * (x - source.left) + centred(scale), scale * (y - source.top) + centred(scale)
    return read_at(image[None], x[None], y[None], "bicubic")[0].clamp_(max=1), usable[None]


def least_light(image: Tensor, scale: int) -> Tensor:
    """What a layer's `image` (3, H, W) proves each pixel to have at least, in colours that it really saw."""
    unclipped = image.amax(0, keepdim=True) < FADE[1]
    return (SEEN_AT_LEAST * unclipped * image).maximum(-largest_within(-image, 2 * SPOILED * scale))


def without_undershoot(image: Tensor, floor: Tensor, scale: int) -> Tensor:
    """Sharpening undershoots beside a bright edge, by more than a longer layer's whole range."""
    floor = floor.minimum(HIGHEST_FLOOR * largest_within(image, 2 * SPOILED * scale))
    return image.maximum(floor).maximum(LEAST_GLOW * smooth(smooth(smooth(image[None])))[0])


def merge_layers(merger: Merger, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
    """As `Merger.merge_window`, for a burst that may have layers."""
    if not burst.layers:
        return merge_with_stars(merger, burst, window, scale)
    longest_first = sorted([*burst.layers, None], key=lambda layer: float(layer.gain[1]) if layer else 1)
    total = shortest = floor = torch.zeros((), device=merger.device)
    missing = torch.ones((), device=merger.device)  # the share of each pixel that no layer has given yet
    for layer in longest_first:
        if layer is None:
            image = merger.merge_window(burst, window, scale)
            usable = gain = torch.ones((), device=merger.device)
        elif found := merge_layer(merger, layer, burst, window, scale, layer is longest_first[-1]):
            (image, usable), gain = found, layer.gain.to(merger.device)
        else:
            continue
        clear, least = clear_of_white(image, scale), least_light(image, scale) * gain * usable
        image = image * gain
        if floor.ndim:
            image = without_undershoot(image, floor, scale)
        taken = missing * usable * clear
        total, missing = total + taken * image, missing - taken
        shortest = shortest + usable * (image - shortest)
        if missing.max() < NEGLIGIBLE:
            break
        floor = floor.maximum(least)
    return (total + missing * shortest).clamp_(max=burst.ceiling)
