"""Merging a burst of any size, tile by tile, given its motion."""

import math
from itertools import pairwise

import cv2
import torch
from torch import Tensor

from burstsr_cli.engine.burst.merge.aligned_burst import AlignedBurst
from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.layers import merge_layers
from burstsr_cli.engine.burst.merge.merger import MARGIN, Merger
from burstsr_cli.engine.errors import BurstsrError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.devices import compute_map, working_memory

# The network's working memory, for each sample and for each pixel's share of the canvas and its features.
# A CPU's figure counts in the gaps between its arrays.
BYTES_EACH = {"cpu": (100, 700), "cuda": (165, 0), "mps": (165, 0)}
TILE_BYTES = 4e8  # in all, for each core that has a full tile
MIN_TILE = 160  # smaller ones would spend half their time on margins
MAX_TILE = {"cpu": 352, "cuda": 1024, "mps": 768}  # larger ones are no faster
AS_GREY = [0.25, 0.5, 0.25]  # each colour by its share of the samples


def tile_side(frames: int, device: torch.device) -> int:
    a_sample, a_pixel = BYTES_EACH[device.type]
    side = math.isqrt(working_memory(device) // (a_sample * frames + a_pixel)) - 2 * MARGIN
    return min(max(side, MIN_TILE), MAX_TILE[device.type])


def split(start: int, end: int, side: int) -> list[tuple[int, int]]:
    """Even parts of about `side`, with inner edges on multiples of 4."""
    count = math.ceil((end - start) / side)
    edges = [start, *((start + (end - start) * n // count) // 4 * 4 for n in range(1, count)), end]
    return list(pairwise(edges))


def with_margin(tile: Box, margin: int, height: int, width: int) -> Box:
    """The window that is merged for `tile`: on multiples of 4, and within a mosaic of this size."""
    top, left = (max(0, edge // 4 * 4 - margin) for edge in tile[:2])
    bottom, right = (min(end, edge + -edge % 4 + margin) for edge, end in zip(tile[2:], (height, width)))
    return Box(top, left, bottom, right)


def merge_image(
    merger: Merger,
    burst: AlignedBurst,
    scale: int,
    reporter: Reporter,
    side: int | None = None,
    region: Box | None = None,
) -> Tensor:
    """A `region` of the reference's mosaic, by default its whole picture: (H, W, 3) float32 on the CPU."""
    side, region = side or tile_side(len(burst.frames), merger.device), region or burst.reference.picture
    image = torch.empty(scale * region.height, scale * region.width, 3)
    tiles = [
        Box(top, left, bottom, right)
        for top, bottom in split(region.top, region.bottom, side)
        for left, right in split(region.left, region.right, side)
    ]

    def merge(tile: Box) -> None:
        window = with_margin(tile, merger.margin, *burst.reference.mosaic.shape)
        merged = merge_layers(merger, burst, window, scale)
        if not merged.sum().isfinite():
            raise BurstsrError(f"model {merger.name} gave values that are not finite")
        if burst.reference.grey:
            merged = torch.tensordot(merged.new_tensor(AS_GREY), merged, 1).expand(3, -1, -1)
        planes = merged[:, *tile.slices(scale, window)].float().cpu().numpy()
        cv2.merge(list(planes), dst=image.numpy()[tile.slices(scale, region)])

    # A user's own network may need any amount, and the canvas grows with the square of the scale.
    tile_bytes = TILE_BYTES * max(1, scale / 2) ** 2 if merger.purpose else None
    reporter.start("merging", len(tiles))
    for _ in compute_map(merge, tiles, merger.device, tile_bytes):
        reporter.advance()
    return image
