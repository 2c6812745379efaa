"""What stands before a hand-held camera: day and night, lamps, stars, and things that pass in front.

Images are (B, 3, crop, crop), in a camera's linear RGB.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.synthesis.camera import blur
from burstsr_cli.engine.runtime.grids import pixel_grid, read_at
from burstsr_cli.engine.runtime.random import Dice

EACH = (1, 1, 1)  # one draw an image
STAR_SHARE, NIGHT_SHARE = 0.075, 0.24  # of all scenes, and of those without stars
LAMP_SHARE = 0.65  # of those nights
PASSER_SHARE = 0.35


class Scene(NamedTuple):
    behind: Tensor
    front: Tensor  # something with its own texture, which moves
    cover: Tensor  # (B, 1, ...): 1 where `front` hides `behind` in the first frame
    light: Tensor  # (B, 3): by which the photo was lit


def field(dice: Dice, channels: int, knots: int, size: int) -> Tensor:
    """Smooth unit noise, (B, channels, size, size)."""
    return F.interpolate(dice.normal(channels, knots, knots), size=size, mode="bilinear", align_corners=True)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """`sigma` is (B, 1), in pixels, up to about 2."""
    return blur(images, (-0.5 * (torch.arange(-4, 5, device=sigma.device) / sigma) ** 2).exp())


def starry(photo: Tensor, dice: Dice) -> Tensor:
    """A smooth sky in the photo's colours. Stars are neutral points, which the air blurs a little."""
    size = photo.shape[-1]
    sky = F.interpolate(F.interpolate(photo, 8, mode="bilinear"), size, mode="bilinear")
    present = dice.uniform(0, 1, 1, size, size) < dice.log_uniform(2e-4, 2e-3, *EACH)
    flux = (1.2 * dice.normal(1, size, size)).exp() * dice.log_uniform(1, 100, *EACH)
    return 0.4 * sky + gaussian_blur(present * flux, dice.log_uniform(0.35, 1.6, 1))


def lamps(other: Tensor, dice: Dice) -> Tensor:
    """Light far above the rest of a night scene: small lamps or a wide window, plain or with a view."""
    size = other.shape[-1]
    blobs = torch.where(dice.chance(0.5, *EACH), field(dice, 1, 4, size), field(dice, 1, size // 8, size))
    lit = ((blobs - dice.uniform(0.8, 2.4, *EACH)) * 20).clamp(0, 1)
    seen = torch.where(dice.chance(0.5, *EACH), other + 0.1, dice.uniform(0.3, 1, 3, 1, 1))
    return lit * seen * dice.log_uniform(0.1, 4, *EACH)


def fringed(images: Tensor, chosen: Tensor, dice: Dice) -> Tensor:
    """Red and blue moved against green in the `chosen` images (B,), as a lens does towards its corners."""
    shifts = dice.normal(3, 2) * dice.log_uniform(0.2, 1.5, 3, 1) * chosen.view(-1, 1, 1)
    shifts[:, 1] = 0
    size = images.shape[-1]
    x, y = (pixel_grid(size, size, images.device) + shifts.view(-1, 2, 1, 1)).unbind(1)
    return read_at(images.flatten(0, 1)[:, None], x, y, padding="reflection").view_as(images)


def make_scene(photo: Tensor, white: Tensor, dice: Dice) -> Scene:
    """`photo` under a tinted light of any strength. `white` (B, 3) is a neutral surface's colour in it."""
    size = photo.shape[-1]
    other = photo.roll(1, 0).flip(-2, -1)  # another picture, also in a batch of one
    stars = dice.chance(STAR_SHARE, *EACH)
    night = stars | dice.chance(NIGHT_SHARE, *EACH)
    strength = torch.where(night, dice.log_uniform(0.005, 0.3, *EACH), dice.log_uniform(0.04, 1.8, *EACH))
    light = strength * dice.log_uniform(0.7, 1.4, 3, 1, 1)

    white = white[..., None, None]
    behind = torch.where(stars, starry(photo / white, dice) * white, photo) * light
    behind = behind + lamps(other, dice) * (night & ~stars & dice.chance(LAMP_SHARE, *EACH))

    outline = field(dice, 1, 4, size) + 0.3 * field(dice, 1, 13, size) - dice.uniform(-0.4, 1, *EACH)
    cover = (25 * outline).clamp(0, 1) * dice.chance(PASSER_SHARE, *EACH)
    # Often as bright as what is behind it, which is when a ghost is hardest to tell.
    front = gaussian_blur(other, dice.log_uniform(0.2, 2, 1)) * light
    ratio = behind.mean((1, 2, 3), keepdim=True) / (front.mean((1, 2, 3), keepdim=True) + 1e-6)
    return Scene(behind, front * ratio ** dice.uniform(0, 1, *EACH), cover, light[..., 0, 0])
