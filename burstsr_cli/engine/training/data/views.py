"""Random views of photos, for bursts to be made from."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.synthesis.camera import rotation
from burstsr_cli.engine.formats.images import read_rgb, to_float
from burstsr_cli.engine.formats.pictures.reading import to_integers
from burstsr_cli.engine.runtime.random import Dice

PATCH = 768  # the side of what is kept of a large photo
MAX_TURN = 7  # degrees


def random_window(image: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """At most `side` x `side` of (H, W, ...)."""
    top, left = (rng.integers(max(0, length - side) + 1) for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def load_patch(path: Path, least: int, rng: np.random.Generator) -> np.ndarray:
    """Part of a photo: (H, W, 3) uint8, with sides of `least` or more.

    A large photo is seen at any zoom, since its own pixels are softer and noisier than a truth should be.
    """
    photo, side = read_rgb(path), max(PATCH, least)
    short = min(photo.shape[:2])
    if short < least:
        photo = cv2.resize(random_window(photo, short, rng), (least, least))
    elif short > side:
        window = random_window(photo, round(side * (short / side) ** rng.random()), rng)
        photo = cv2.resize(window, (side, side), interpolation=cv2.INTER_AREA)
    patch = random_window(photo, side, rng)
    return patch.copy() if patch.dtype == np.uint8 else to_integers(np.nan_to_num(to_float(patch)))


def cut_tiles(
    patches: Sequence[np.ndarray], side: int, rng: np.random.Generator, device: torch.device
) -> Tensor:
    """(B, 3, side, side) uint8, on the device."""
    tiles = torch.empty(len(patches), side, side, 3, dtype=torch.uint8, pin_memory=device.type == "cuda")
    np.stack([random_window(patch, side, rng) for patch in patches], out=tiles.numpy())
    return tiles.to(device, non_blocking=tiles.is_pinned()).permute(0, 3, 1, 2)


def random_views(tiles: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """The middles of `tiles` as sRGB in 0..1, mirrored and toned at random.

    Half keep their exact pixels, and half are turned a little and enlarged.
    """
    dice = Dice(generator, len(tiles))
    moved = dice.chance(0.5)
    turn = rotation(dice.uniform(-MAX_TURN, MAX_TURN) * moved + 90 * dice.chance(0.5))
    zoom = torch.where(moved, dice.log_uniform(0.55, 1), 1) * side / tiles.shape[-1]
    matrix = turn * zoom[:, None, None] * torch.where(dice.chance(0.5, 1, 2), 1, -1)
    grid = F.affine_grid(F.pad(matrix, (0, 1)), [len(tiles), 3, side, side], align_corners=False)
    views = F.grid_sample(tiles.contiguous() / 255, grid, "bicubic", "reflection", align_corners=False)
    views = torch.where(dice.chance(0.5, 1, 1, 1), views.flip(1), views).clamp_(1e-8, 1)
    return (
        views.log_()
        .mul_(dice.log_uniform(0.75, 1.2, 1, 1, 1))
        .exp_()
        .mul_(dice.uniform(0.85, 1.15, 1, 1, 1))
        .clamp_(0, 1)
    )
