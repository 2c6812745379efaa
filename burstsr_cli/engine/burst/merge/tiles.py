"""Merging a burst of any size, tile by tile, given its motion."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from burstsr_cli.engine.burst.model.loading import BurstModel, centred, resample
from burstsr_cli.engine.burst.motion.affine import pixel_grid, realign
from burstsr_cli.engine.burst.motion.tracking import KNOT
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory

MARGIN = 16  # mosaic pixels around a tile that are merged and thrown away
MAX_SPREAD = 128  # how much larger than its tile a frame's crop may get
BYTES_A_SAMPLE = 165
MIN_TILE, MAX_TILE = 160, {"cpu": 352, "cuda": 1024, "mps": 768}
CLIPPED = 0.99


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    def slices(self, scale: int = 1, origin: "Box | None" = None) -> tuple[slice, slice]:
        y, x = origin[:2] if origin else (0, 0)
        return slice(scale * (self.top - y), scale * (self.bottom - y)), slice(
            scale * (self.left - x), scale * (self.right - x)
        )


@dataclass(frozen=True)
class AlignedBurst:
    """RGGB mosaics with white at 1, the reference first. Their sides are multiples of 4."""

    mosaics: list[Tensor]
    gains: list[float]  # bring each frame to the reference's brightness
    flow: Tensor  # (N, 2, rows, columns), as `Track.flow`, with the knots' corner at `picture`'s
    picture: Box  # the rest of each mosaic is padding
    exposure: float = 1  # what the network sees is this much brighter
    synthetic: bool = False  # by the challenge's generator: other pixel centres, affine motion, no clipping


def planes_of(mosaic: Tensor) -> Tensor:
    """(..., H, W) -> (..., 4, H / 2, W / 2)."""
    return torch.stack([mosaic[..., y::2, x::2] for y in (0, 1) for x in (0, 1)], -3)


def crop_origins(burst: AlignedBurst, window: Box) -> tuple[Tensor, int, int]:
    """Where to cut each frame, as (N, 2) even (x, y), and the size that holds all it sees of `window`."""
    corner = torch.tensor([burst.picture.left, burst.picture.top])
    low, high = torch.tensor([window.left, window.top]), torch.tensor([window.right, window.bottom])
    full = torch.tensor(burst.mosaics[0].shape[::-1])
    last = torch.tensor(burst.flow.shape[:1:-1]) - 1
    starts, ends = [], []
    for flow in burst.flow:
        most = least = torch.zeros(2)
        for _ in range(3):  # the flow lives on the frame's own grid, so close in on the right part of it
            x0, y0 = ((low - most - corner) // KNOT).long().clamp(min=0).minimum(last).tolist()
            x1, y1 = ((high - least - corner) // KNOT).long().clamp(min=0).minimum(last).tolist()
            part = flow[:, y0 : y1 + 1, x0 : x1 + 1].flatten(1)
            least, most = part.aminmax(dim=1)
        typical = part.median(1).values
        starts.append(low - most.minimum(typical + MAX_SPREAD / 2))
        ends.append(high - least.maximum(typical - MAX_SPREAD / 2))
    start = 2 * (torch.stack(starts) / 2).floor().long().clamp(min=0)
    size = (2 * ((torch.stack(ends) - start).amax(0) / 2).ceil().long()).minimum(full)
    return start.minimum(full - size), int(size[1]), int(size[0])


def spread_knots(places: Tensor, knots: int) -> Tensor:
    """Weights (places, knots) that interpolate a flow field's knots along one axis."""
    at = ((places + 0.5) / KNOT - 0.5).clamp(0, knots - 1)
    return (1 - (at[..., None] - torch.arange(knots, device=at.device)).abs()).clamp(min=0)


def cut(burst: AlignedBurst, window: Box, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Each frame's samples near `window`, their places in it in mosaic pixels, and which are usable."""
    origins, height, width = crop_origins(burst, window)
    top, left, bottom, right = burst.picture
    pixels, (rows, columns) = pixel_grid(height, width, device), burst.flow.shape[2:]
    samples, places, usable = [], [], []
    for index, (x, y) in enumerate(origins.tolist()):
        values = planes_of(burst.mosaics[index][y : y + height, x : x + width].to(device)).float()
        xs, ys = pixels[0, 0] + (x - left), pixels[1, :, 0] + (y - top)
        row, column = (
            min(max(0, at // KNOT - 1), count - 1) for at, count in ((y - top, rows), (x - left, columns))
        )
        knots = burst.flow[index, :, row : row + height // KNOT + 4, column : column + width // KNOT + 4]
        down = spread_knots(ys - KNOT * row, knots.shape[1])
        across = spread_knots(xs - KNOT * column, knots.shape[2])
        shift = torch.tensor([x - window.left, y - window.top]).view(2, 1, 1)
        places.append(planes_of(down @ (knots + shift).to(device) @ across.T + pixels))
        # Only the reference's padding shows the scene where it belongs.
        real = ((ys >= 0) & (ys < bottom - top))[:, None] & (xs >= 0) & (xs < right - left) | (index == 0)
        hides_light = burst.gains[index] < CLIPPED
        usable.append(planes_of(real) & (values < CLIPPED) if hides_light else planes_of(real))
        samples.append((values * burst.gains[index]).clamp_(max=1))
    return torch.stack(samples)[None], torch.stack(places)[None], torch.stack(usable)[None]


def merge_window(model: BurstModel, burst: AlignedBurst, window: Box, scale: int) -> Tensor:
    """(3, H, W) at `scale` times the window's size."""
    if not (network := model.ours):
        frames = [(m[window.slices()].float() * g).clamp(max=1) for m, g in zip(burst.mosaics, burst.gains)]
        return model.run_without_motion(planes_of(torch.stack(frames))[None], scale)[0]
    reference = planes_of(burst.mosaics[0][window.slices()].to(model.device)).float()[None]
    samples, places, usable = cut(burst, window, model.device)
    (image,), _ = network(
        samples.mul_(burst.exposure),
        places.mul_(network.scale).add_(network.phase),
        usable,
        realign if burst.synthetic else None,
        reference * burst.exposure,
    )
    image = image / burst.exposure
    if not burst.synthetic and reference.max() >= CLIPPED:  # the network ripples where a colour is clipped
        image = image.maximum((network.first_guess(reference) >= CLIPPED).float())
    phase = 0 if burst.synthetic else centred(scale)
    return resample(image, (network.scale, network.phase), (scale, phase))[0]


def tile_side(frames: int, device: torch.device) -> int:
    side = math.isqrt(working_memory(device) // BYTES_A_SAMPLE // frames) - 2 * MARGIN
    return min(max(side, MIN_TILE), MAX_TILE[device.type])


def split(start: int, end: int, side: int) -> list[tuple[int, int]]:
    """Even parts of about `side`, with inner edges on multiples of 4."""
    count = math.ceil((end - start) / side)
    edges = [start, *((start + (end - start) * n // count) // 4 * 4 for n in range(1, count)), end]
    return list(pairwise(edges))


def merge_tiles(
    model: BurstModel,
    burst: AlignedBurst,
    region: Box,
    scale: int,
    reporter: Reporter,
    side: int | None = None,
) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Each tile of `region`, as (H, W, 3) on the model's device, with its place in the result."""
    side = side or tile_side(len(burst.mosaics), model.device)
    height, width = burst.mosaics[0].shape
    boxes = [
        Box(top, left, bottom, right)
        for top, bottom in split(region.top, region.bottom, side)
        for left, right in split(region.left, region.right, side)
    ]

    def merge(box: Box) -> Tensor:
        top, left = (max(0, edge // 4 * 4 - MARGIN) for edge in box[:2])
        bottom, right = (min(end, edge + -edge % 4 + MARGIN) for edge, end in zip(box[2:], (height, width)))
        window = Box(top, left, bottom, right)
        return merge_window(model, burst, window, scale).permute(1, 2, 0)[box.slices(scale, window)]

    reporter.start("merging", len(boxes))
    for tile, box in zip(compute_map(merge, boxes, model.device), boxes):
        yield box.slices(scale, region), tile
        reporter.advance()


def merge_image(
    model: BurstModel, burst: AlignedBurst, scale: int, reporter: Reporter, side: int | None = None
) -> Tensor:
    """The whole picture: (H, W, 3) float32 on the CPU."""
    top, left, bottom, right = burst.picture
    image = torch.empty(scale * (bottom - top), scale * (right - left), 3)
    for place, tile in merge_tiles(model, burst, burst.picture, scale, reporter, side):
        image[place] = tile
    return image
