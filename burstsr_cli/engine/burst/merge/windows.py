"""Cutting from an aligned burst the samples that fall in one window of the reference."""

from typing import NamedTuple

import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.brackets import DISTINCT
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.fringes import move_places, resampled
from burstsr_cli.engine.burst.merge.packing import packing_of
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.formats.camera.mosaics import RGGB, planes_of
from burstsr_cli.engine.runtime.grids import pixel_grid

MAX_SPREAD = 128  # how much larger than its window a frame's crop may get
LONGER_WEIGHT = 0.5  # a power of its light; the network's own trust makes up the rest


class Samples(NamedTuple):
    """Of one frame, or stacked for a burst."""

    values: Tensor  # (4, h, w): RGGB planes, on the reference's scale
    places: Tensor  # (2, 4, h, w): (x, y) in the window, in mosaic pixels
    usable: Tensor  # (4, h, w): 0 for samples to leave out, and else their weight, which is usually 1


def corner_of(box: Box) -> Tensor:
    """(x, y)."""
    return torch.tensor([box.left, box.top])


def crops_for(burst: AlignedBurst, window: Box) -> list[Box]:
    """For each frame, the part that holds all it sees of `window`. They have one size, and even corners."""
    origin, full = corner_of(burst.reference.picture), torch.tensor(burst.reference.mosaic.shape[::-1])
    low, high = corner_of(window) - origin, torch.tensor([window.right, window.bottom]) - origin
    last = torch.tensor(burst.flow.shape[:1:-1]) - 1
    starts, ends = [], []
    for frame, flow in zip(burst.frames, burst.flow):
        most = least = torch.zeros(2)
        for _ in range(3):  # the flow lives on the frame's own grid, so close in on the right part of it
            x0, y0 = ((low - most) // KNOT).long().clamp(min=0).minimum(last).tolist()
            x1, y1 = ((high - least) // KNOT).long().clamp(min=0).minimum(last).tolist()
            part = flow[:, y0 : y1 + 1, x0 : x1 + 1].flatten(1)
            least, most = part.aminmax(dim=1)
        typical = part.median(1).values
        starts.append(corner_of(frame.picture) + low - most.minimum(typical + MAX_SPREAD / 2))
        ends.append(corner_of(frame.picture) + high - least.maximum(typical - MAX_SPREAD / 2))
    start = 2 * (torch.stack(starts) / 2).floor().long().clamp(min=0)
    size = (2 * ((torch.stack(ends) - start).amax(0) / 2).ceil().long()).minimum(full)
    width, height = size.tolist()
    return [Box(y, x, y + height, x + width) for x, y in start.minimum(full - size).tolist()]


def knot_weights(
    first: int, pixels: int, step: int, knots: int, device: torch.device
) -> tuple[slice, Tensor]:
    """For a run of pixels along one axis: the knots near it, and their weights (pixels, knots) in each."""
    start = min(max(0, first // KNOT - 1), knots - 1)
    count = min(pixels // KNOT + 4, knots - start)
    at = (torch.arange(first, first + pixels, step, device=device) + step / 2) / KNOT - 0.5 - start
    distances = at.clamp(0, count - 1)[:, None] - torch.arange(count, device=device)
    return slice(start, start + count), (1 - distances.abs()).clamp(min=0)


def at_pixels(field: Tensor, crop: Box, picture: Box, device: torch.device, step: int = 1) -> Tensor:
    """A `field` (C, rows, columns) on the knots of `picture`, at each `step` x `step` pixels of `crop`."""
    rows, down = knot_weights(crop.top - picture.top, crop.height, step, field.shape[1], device)
    columns, across = knot_weights(crop.left - picture.left, crop.width, step, field.shape[2], device)
    return down @ field[:, rows, columns].to(device) @ across.T


def planes_in(burst: AlignedBurst, index: int, box: Box, device: torch.device) -> Tensor:
    """(4, h, w): a frame's RGGB samples in `box`. The reference's are without fringes."""
    frame = burst.frames[index]
    planes = planes_of(frame.as_bayer(box).to(device)).float()
    return resampled(planes, burst.fringes, frame, box) if burst.fringes and index == 0 else planes


def cut_frame(burst: AlignedBurst, index: int, crop: Box, window: Box, device: torch.device) -> Samples:
    frame, gain = burst.frames[index], burst.gains[index]
    values, picture = planes_in(burst, index, crop, device), frame.picture

    # Where each sample lies in its own picture, and whether it counts.
    corner = corner_of(crop) - corner_of(picture)
    pixels = pixel_grid(crop.height, crop.width, device) + corner.view(2, 1, 1).to(device)
    usable = torch.ones_like(pixels[0], dtype=torch.bool)
    if len(frame.pattern) > 2:
        offsets, own = packing_of(frame.pattern).over(crop)
        pixels, usable = pixels + offsets.to(device), own.to(device)
    if index > 0:  # only the reference's padding shows the scene where it belongs
        x, y = pixels
        usable = usable & (x >= 0) & (x < picture.width) & (y >= 0) & (y < picture.height)
    if index > 0 and burst.agreement is not None:
        usable = usable & (at_pixels(burst.agreement[index], crop, picture, device)[0] > 0.5)

    to_window = (corner_of(burst.reference.picture) - corner_of(window)).view(2, 1, 1).to(device)
    places = planes_of(pixels + to_window + at_pixels(burst.flow[index], crop, picture, device))

    if index > 0 and burst.fringes:
        move_places(places, burst.fringes, frame, crop)

    usable = planes_of(usable)
    gains = values.new_tensor(gain)
    if index > 0 and burst.light is not None:
        by_colour = at_pixels(gain * burst.light[index], crop, picture, device, step=2)
        gains = by_colour[RGGB.ravel().tolist()]
    # A longer exposure clips light that the reference sees. Where it does not, it has less noise.
    usable = usable & ((values < CLIPPED) | (gains >= CLIPPED))
    weight = gain**-LONGER_WEIGHT if gain < 1 / DISTINCT else 1.0
    return Samples((values * gains).clamp_(max=1), places, usable * weight)


def cut(burst: AlignedBurst, window: Box, device: torch.device) -> Samples:
    """Every frame's samples near `window`, as a batch of one burst: (1, N, ...)."""
    crops = crops_for(burst, window)
    frames = [cut_frame(burst, index, crop, window, device) for index, crop in enumerate(crops)]
    return Samples(*(torch.stack(parts)[None] for parts in zip(*frames)))
