"""Cutting from an aligned burst the samples that fall in one window of the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.brackets import DISTINCT
from burstsr_cli.engine.burst.merge.fields import at_crossings
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.fringes import move_places, resampled
from burstsr_cli.engine.burst.merge.packing import packing_of
from burstsr_cli.engine.burst.motion.pyramid import KNOT
from burstsr_cli.engine.formats.camera.mosaics import planes_of

MAX_SPREAD = 128  # how much larger than its window a frame's crop may get
LONGER_WEIGHT = 0.5  # a power of its light; the network's own trust makes up the rest


class Samples(NamedTuple):
    values: Tensor  # (1, N, 4, h, w): RGGB planes, on the reference's scale
    places: Tensor  # (1, N, 2, 4, h, w): (x, y) in the window, in mosaic pixels
    usable: Tensor  # as `values`: 0 for samples to leave out, and else their weight, which is usually 1


def corner_of(box: Box) -> np.ndarray:
    """(x, y)."""
    return np.array([box.left, box.top])


def crop_range(flow: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From where to where a frame with this `flow` sees the reference's (x, y) from `low` to `high`."""
    last, most, least = np.array(flow.shape[:0:-1]) - 1, np.zeros(2), np.zeros(2)
    for _ in range(3):  # the flow lives on the frame's own grid, so close in on the right part of it
        (x0, y0), (x1, y1) = (np.array([low - most, high - least]) // KNOT).clip(0, last).astype(int)
        part = flow[:, y0 : y1 + 1, x0 : x1 + 1].reshape(2, -1)
        least, most = part.min(1), part.max(1)
    if (most - least).max() > MAX_SPREAD / 2:
        typical = np.median(part, 1)
        least, most = np.maximum(least, typical - MAX_SPREAD / 2), np.minimum(most, typical + MAX_SPREAD / 2)
    return low - most, high - least


def crops_for(burst: AlignedBurst, window: Box) -> list[Box]:
    """For each frame, the part that holds all it sees of `window`. They have one size, and even corners."""
    low, high = np.array([window[1::-1], window[:1:-1]]) - corner_of(burst.reference.picture)
    full = np.array(burst.reference.mosaic.shape[::-1])
    ranges = np.array([crop_range(flow, low, high) for flow in burst.flow.numpy()])
    starts, ends = ranges.swapaxes(0, 1) + [corner_of(frame.picture) for frame in burst.frames]
    starts = 2 * (starts // 2).astype(int).clip(min=0)
    size = np.minimum(2 * np.ceil((ends - starts).max(0) / 2).astype(int), full)
    width, height = size.tolist()
    return [Box(y, x, y + height, x + width) for x, y in np.minimum(starts, full - size).tolist()]


def samples_in(burst: AlignedBurst, crops: Sequence[Box], device: torch.device) -> Tensor:
    """(N, 4, h, w): the RGGB samples of the first N frames. The reference's are without fringes."""
    values = torch.empty(len(crops), 2, 2, crops[0].height // 2, crops[0].width // 2, device=device)
    for frame, crop, planes in zip(burst.frames, crops, values):
        mosaic = frame.as_bayer(crop).to(device).float()
        planes.copy_(mosaic.view(-1, 2, crop.width // 2, 2).permute(1, 3, 0, 2))
    values = values.flatten(1, 2)
    if burst.fringes:
        values[0] = resampled(values[0], burst.fringes, burst.reference, crops[0])
    return values


def within(at: Tensor, size: int) -> Tensor:
    """1 for the places `at` (N, ...) inside a picture. Only the reference's padding shows the true scene."""
    inside = ((at >= 0) & (at < size)).float()
    inside[0] = 1
    return inside


def gains_at(burst: AlignedBurst, ys: Tensor, xs: Tensor, device: torch.device) -> Tensor:
    """What brings each sample to the reference's light. The four of a block share its middle's."""
    gains = torch.tensor(burst.gains, device=device).view(-1, 1, 1, 1)
    if burst.light is None:
        return gains
    by_colour = at_crossings(burst.light, ys[:, :1] + 0.5, xs[:, :1] + 0.5, device)[:, :, 0].mul_(gains)
    return torch.cat([by_colour[:, :2], by_colour[:, 1:]], 1)


def cut(burst: AlignedBurst, window: Box, device: torch.device) -> Samples:
    """Every frame's samples near `window`, as a batch of one burst."""
    crops, frames, picture = crops_for(burst, window), burst.frames, burst.reference.picture
    values = samples_in(burst, crops, device)

    # Where each sample lies in its own picture: (N, 2, h) for even and odd rows, and likewise for columns.
    sides = zip(*(crop.slices(origin=frame.picture) for crop, frame in zip(crops, frames)))
    ys, xs = (torch.stack([torch.arange(s.start, s.stop).view(-1, 2).T for s in side]) for side in sides)
    x = xs.repeat(1, 2, 1)[:, :, None].to(device).float()  # for each of the four planes
    y = ys.repeat_interleave(2, 1)[..., None].to(device).float()
    weights = [gain**-LONGER_WEIGHT if gain < 1 / DISTINCT else 1.0 for gain in burst.gains]
    usable = values.new_tensor(weights).view(-1, 1, 1, 1)
    if len(burst.reference.pattern) > 2:
        packings = (packing_of(frame.pattern).over(crop) for frame, crop in zip(frames, crops))
        offsets, own = (planes_of(torch.stack(parts).to(device)) for parts in zip(*packings))
        x, y, usable = x + offsets[:, 0], y + offsets[:, 1], usable * own

    places = at_crossings(burst.flow, ys, xs, device)
    places[:, 0] += x + (picture.left - window.left)
    places[:, 1] += y + (picture.top - window.top)
    if burst.fringes:
        for frame, crop, moved in zip(frames[1:], crops[1:], places[1:]):
            move_places(moved, burst.fringes, frame, crop)

    usable = usable * within(x, picture.width) * within(y, picture.height)
    if burst.agreement is not None:
        usable *= at_crossings(burst.agreement, ys, xs, device)[:, 0].gt_(0.5)
    gains = gains_at(burst, ys, xs, device)
    if values.max() >= CLIPPED:
        # A longer exposure clips light that the reference sees. Where it does not, it has less noise.
        usable *= (values < CLIPPED) | (gains >= CLIPPED)
    return Samples(values.mul_(gains).clamp_(max=1)[None], places[None], usable[None])
