"""Training patches for white balance: a random view of a photo, as another sensor would have recorded it."""

from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from burstsr_cli.engine.storage.documents import Strict

Share = Annotated[float, Field(ge=0, le=1)]
LUMA = np.array([0.25, 0.5, 0.25])
WILD_GAINS = 0.45  # the deviation of their logarithms
SRGB_SATURATION = 0.5  # the logarithm of how much more saturated sRGB is than a sensor's RGB


class Augmentation(Strict):
    """The defaults are FC4's."""

    size: int = Field(default=512, ge=32, le=2048)  # of a patch, in px
    smallest_crop: float = Field(default=0.1, gt=0, le=1)  # of the short side
    turn: float = Field(default=30, ge=0, le=180)  # degrees either way
    # each channel and the label are scaled by 1 plus or minus this
    gains: float = Field(default=0.4, ge=0, lt=1)
    sharp: Share = 0  # patches sampled without interpolation
    blurred: Share = 0  # patches softened, as a photo is that was resized with care
    sideways: Share = 0  # patches turned by a further quarter
    # how far a simulated sensor's channels overlap more or less
    sensors: float = Field(default=0, ge=0, le=1)
    wild: Share = 0  # patches under gains far from those of real sensors
    developed: Share = 0  # patches as in a finished picture: saturated, with only a cast left to remove
    painted: Share = 0  # patches in which some surfaces get a random colour
    flaws: Share = 0  # patches with a masked box; as many are overexposed, and half as many noisy


def random_view(photo: np.ndarray, how: Augmentation, random: np.random.Generator) -> np.ndarray:
    """A turned, mirrored square crop, (size, size, 3)."""
    zoom, turn, mirror, sideways, sharp, *place = random.random(7)
    crop = min(photo.shape[:2]) * how.smallest_crop**zoom
    angle = np.radians(how.turn * (2 * turn - 1) + 90 * (sideways < how.sideways))
    cos, sin, flip = np.cos(angle), np.sin(angle), 1 if mirror < 0.5 else -1
    linear = np.array([[flip * cos, -sin], [flip * sin, cos]]) * crop / how.size
    centre = (np.array(photo.shape[1::-1]) - crop) * place + (crop - 1) / 2
    matrix = np.column_stack([linear, centre - linear.sum(1) * (how.size - 1) / 2])
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if sharp < how.sharp else cv2.INTER_LINEAR)
    return cv2.warpAffine(photo, matrix, (how.size, how.size), flags=flags, borderMode=cv2.BORDER_REFLECT)


def random_sensors(
    illuminants: np.ndarray, how: Augmentation, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each illuminant (B, 3), a matrix into a new sensor's RGB, and the illuminant as that sees it.

    The matrix balances the photo, mixes its channels in a way that keeps grey grey, and lights it again.
    """
    count = len(illuminants)
    developed = random.random((count, 1)) < how.developed
    saturation = np.exp(how.sensors * random.uniform(-1, 1, (count, 1)) + SRGB_SATURATION * developed)[
        ..., None
    ]
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA + random.normal(0, how.sensors / 6, (count, 3, 3))
    gains = 1 + how.gains * random.uniform(-1, 1, (count, 3))
    gains *= np.exp(random.normal(0, WILD_GAINS, (count, 3)) * (random.random((count, 1)) < how.wild))
    # mostly warm or cool
    cast = random.normal(0, 0.4, (count, 1)) * (1, 0, -1) + random.normal(0, 0.2, (count, 3))
    lit = np.where(developed, np.exp(cast * random.random((count, 1))), illuminants * gains)
    return lit[:, :, None] * mix / mix.sum(2, keepdims=True) / np.maximum(illuminants, 1e-3)[:, None], lit


def paint(patch: np.ndarray, illuminant: np.ndarray, random: np.random.Generator) -> None:
    """Tint random blocks, at times of a scene made grey, so that one odd colour cannot sway the estimate."""
    cells = round(2 ** random.uniform(1.5, 5))
    tints = random.normal(0, random.uniform(0.05, 0.6), (cells, cells, 3))
    if random.random() < 0.25:
        patch[:] = patch[..., 1:2] * (illuminant / illuminant.max())
    else:
        tints *= random.random((cells, cells, 1)) < random.uniform(0.05, 0.5)
    patch *= cv2.resize(np.exp(tints), patch.shape[:2], interpolation=cv2.INTER_NEAREST)


def hide_box(patch: np.ndarray, random: np.random.Generator, largest: float = 0.4) -> None:
    """Black out a box whose sides are up to the `largest` share of the patch's."""
    corner, size = (random.uniform((0, 0.1), (0.8, largest), (2, 2)).T * len(patch)).astype(int)
    patch[tuple(map(slice, corner, corner + size))] = 0


def add_flaws(patch: np.ndarray, share: float, random: np.random.Generator) -> None:
    noisy, clipped, masked = random.random(3) < (share / 2, share, share)
    if noisy:
        shot = patch.mean() * 10 ** random.uniform(-4, -2)
        patch += np.sqrt(np.abs(patch) * shot) * random.standard_normal(patch.shape, np.float32)
    if clipped:
        brightest = np.maximum(np.maximum(patch[..., 0], patch[..., 1]), patch[..., 2])
        patch[brightest > max(brightest.max() * random.uniform(0.4, 1), 2 * brightest.mean())] = 0
    if masked:
        hide_box(patch, random)


def make_patches(
    photos: Sequence[np.ndarray], illuminants: np.ndarray, how: Augmentation, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One linear patch of each photo, (B, size, size, 3), and its illuminant, (B, 3); both float32."""
    matrices, lit = random_sensors(illuminants, how, random)
    patches = np.empty((len(photos), how.size, how.size, 3), np.float32)
    for patch, photo, matrix, illuminant in zip(patches, photos, matrices, lit):
        cv2.transform(random_view(photo, how, random).astype(np.float32), matrix, dst=patch)
        if how.blurred and random.random() < how.blurred:
            cv2.GaussianBlur(patch, (3, 3), random.uniform(0.35, 0.9), dst=patch)
        if how.painted and random.random() < how.painted:
            paint(patch, illuminant, random)
        add_flaws(patch, how.flaws, random)
    return np.maximum(patches, 0, out=patches), lit.astype(np.float32)
