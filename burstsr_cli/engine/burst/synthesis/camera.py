"""What all kinds of simulated burst share: their options, their result, and the simulated camera."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

from burstsr_cli.engine.colour.unprocess import random_gains, random_matrices, unprocess
from burstsr_cli.engine.formats.camera.mosaics import RGGB
from burstsr_cli.engine.runtime.grids import read_at
from burstsr_cli.engine.runtime.random import Dice
from burstsr_cli.engine.storage.documents import Strict

MAX_SAMPLES = 100_000_000  # in one burst


class Options(Strict):
    """Lengths are in pixels of the truth. The switches turn steps of the camera off."""

    frames: int = Field(14, ge=1, le=100)
    size: int = Field(384, ge=32, le=4096)  # the truth's side
    border: int = Field(24, ge=0, le=512)  # more of the photo all round, for moved frames to see
    scale: int
    max_shift: float = Field(ge=0, le=512)
    max_rotation: float = Field(ge=0, le=180)  # degrees
    random_ccm: bool = True
    random_gains: bool = True
    smoothstep: bool = True
    gamma: bool = True
    noise: bool = True
    noise_level: float | None = Field(None, gt=0, le=1)  # the shot noise of every burst, in place of a draw
    read_noise: float | None = Field(None, ge=0, le=1)  # and the read noise, a variance

    @property
    def crop(self) -> int:
        return self.size + 2 * self.border

    @property
    def planes(self) -> int:
        """The side of a frame's four planes."""
        return self.size // (2 * self.scale)

    @property
    def samples(self) -> int:
        return self.frames * 4 * self.planes**2

    def plain(self) -> Self:
        """Without the variety that only our own network can be told of."""
        return self

    @model_validator(mode="after")
    def fits(self) -> Self:
        if self.size % (2 * self.scale):
            raise ValueError(f"size must be a multiple of {2 * self.scale}")
        if not self.noise and (self.noise_level, self.read_noise) != (None, None):
            raise ValueError("a noise level cannot be fixed while the noise is off")
        if self.samples > MAX_SAMPLES:
            raise ValueError(f"a burst may hold {MAX_SAMPLES // 10**6} million samples; lower size or frames")
        return self


class ChallengeOptions(Options):
    scale: int = Field(4, ge=1, le=8)
    max_shift: float = Field(24, ge=0, le=512)
    max_rotation: float = Field(1, ge=0, le=180)
    max_shear: float = Field(0, ge=0, lt=1)
    max_zoom: float = Field(0, ge=0, le=1)  # natural logarithms, as is the aspect
    max_aspect: float = Field(0, ge=0, le=1)
    interpolation: Literal["bilinear", "lanczos"] = "bilinear"


class HandheldOptions(Options):
    size: int = Field(384, ge=48, le=4096)  # LibRaw opens no smaller frame
    scale: Literal[2] = 2
    max_shift: float = Field(8, ge=0, le=512)
    max_rotation: float = Field(0.573, ge=0, le=180)


@dataclass(frozen=True)
class Bursts:
    """A batch. Values are linear camera RGB, not white-balanced, with black at 0 and white at 1."""

    frames: Tensor  # (B, N, 4, h, w): R, G, G, B planes
    truth: Tensor  # (B, 3, H, W), lined up with frame 0
    blurred: Tensor  # the truth as the sensor sees it, which a network's early stages aim at
    positions: Tensor  # (B, N, 2, 4, h, w): each sample's (x, y) in the truth
    camera_positions: Tensor  # the same from the camera's motion alone, as a motion estimate would give them
    matrices: Tensor  # (B, 3, 3): linear sRGB to balanced camera RGB
    gains: Tensor  # (B, 3), which balance and brighten
    noise: Tensor  # (B, 2): shot and read, for a variance of shot * value + read
    usable: Tensor | bool = True  # as `frames`: false for samples that a network must be told to leave out


def expose(srgb: Tensor, dice: Dice, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    """A random camera's linear image, its matrices and its gains. The switches change no draw."""
    matrices, gains = random_matrices(dice), random_gains(dice)
    if not options.random_ccm:
        matrices = torch.eye(3, device=dice.device).expand_as(matrices)
    if not options.random_gains:
        gains = torch.ones_like(gains)
    return unprocess(srgb, matrices, gains, options.smoothstep, options.gamma), matrices, gains


def rotation(degrees: Tensor) -> Tensor:
    """(..., 2, 2), as OpenCV turns a picture: anticlockwise with y pointing down."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return torch.stack([cos, sin, -sin, cos], -1).unflatten(-1, (2, 2))


def transform(matrix: Tensor, offset: Tensor, points: Tensor) -> Tensor:
    """`matrix` (B, N, 2, 2) times `points` (..., 2, 4, h, w), plus `offset` (B, N, 2): (B, N, 2, 4, h, w)."""
    return (matrix @ points.flatten(-3) + offset[..., None]).unflatten(-1, points.shape[-3:])


def look_up(image: Tensor, positions: Tensor, padding: str) -> Tensor:
    """Each sample's own colour in the square `image`, bilinearly, at `positions` (B, N, 2, 4, h, w)."""
    x, y = positions.flatten(-2).unbind(2)
    planes = [
        read_at(image[:, colour, None], x[:, :, plane], y[:, :, plane], padding=padding)
        for plane, colour in enumerate(RGGB.ravel().tolist())
    ]
    return torch.cat(planes, 1).transpose(1, 2).unflatten(-1, positions.shape[-2:])


def blur(image: Tensor, taps: Tensor) -> Tensor:
    """A separable blur, with each image's own `taps` (B, K)."""
    reach, size = taps.shape[1] // 2, image.shape[-1]
    weights = (taps / taps.sum(1, keepdim=True)).T[..., None, None, None]
    image = F.pad(image, (reach,) * 4, mode="replicate")
    for axis in (-1, -2):
        total = image.narrow(axis, 0, size) * weights[0]
        for index in range(1, len(weights)):
            total.addcmul_(image.narrow(axis, index, size), weights[index])
        image = total
    return image


def noise_levels(shot: Tensor, spread: float, dice: Dice, options: Options) -> Tensor:
    """Shot and read noise, (B, 2): as drawn, unless `options` fix them or turn the noise off.

    Read noise follows `shot` (B,) as in real sensors (Brooks et al. 2019), with `spread` in its log.
    """
    scatter = spread * dice.normal()
    if options.noise_level is not None:
        shot, scatter = torch.full_like(shot, options.noise_level), torch.zeros_like(scatter)
    read = (2.18 * shot.log() + 1.2 + scatter).exp()
    if options.read_noise is not None:
        read = torch.full_like(read, options.read_noise)
    return torch.stack([shot, read], 1) * options.noise


def add_noise(
    clean: Tensor, shot: Tensor, spread: float, dice: Dice, options: Options
) -> tuple[Tensor, Tensor]:
    """The noisy frames, and their `noise_levels`."""
    levels = noise_levels(shot, spread, dice, options)
    shot, read = levels.T[..., None, None, None, None]
    return torch.addcmul(clean, dice.normal(*clean.shape[1:]), (clean * shot + read).sqrt_()), levels


def without_border(image: Tensor, options: Options) -> Tensor:
    inner = slice(options.border, options.border + options.size)
    return image[..., inner, inner]
