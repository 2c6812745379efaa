"""A hand-held camera's bursts: with optics, lamps, parallax, moving things, shake, flicker and hot pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.synthesis import camera
from burstsr_cli.engine.burst.synthesis.camera import Bursts, HandheldOptions
from burstsr_cli.engine.runtime.random import Dice

PHASE = 0.5  # frame 0's mosaic pixel u lies at 2 u + PHASE in the truth


def field(dice: Dice, channels: int, knots: int, size: int) -> Tensor:
    """Smooth unit noise, (B, channels, size, size)."""
    return F.interpolate(dice.normal(channels, knots, knots), size=size, mode="bilinear", align_corners=True)


def gaussian_taps(sigma: Tensor) -> Tensor:
    return (-0.5 * (torch.arange(-4, 5, device=sigma.device) / sigma) ** 2).exp()


def lamps(scene: Tensor, dice: Dice) -> Tensor:
    """Light far above the rest of a night scene: from its brightest spots, and from a few blobs."""
    size, grey = scene.shape[-1], scene.mean(1, keepdim=True)
    spots = (grey / grey.amax((2, 3), keepdim=True).clamp(min=1e-6)).clamp(min=0.01) ** 12
    blobs = (field(dice, 1, size // 8, size) - dice.uniform(1.6, 2.6, 1, 1, 1)).clamp(0, 0.1) * 10
    light = spots * dice.chance(0.5, 1, 1, 1) + blobs * field(dice, 1, 4, size).exp()
    return light * (dice.log_uniform(0.1, 4, 1, 1, 1) * dice.uniform(0.3, 1, 3, 1, 1))


def relight(scene: Tensor, dice: Dice) -> tuple[Tensor, Tensor]:
    """The scene under a tinted light of any strength, by day or by night, and that light (B, 3)."""
    night = dice.chance(0.2, 1)
    strength = torch.where(night, dice.log_uniform(0.005, 0.3, 1), dice.log_uniform(0.04, 2, 1))
    light = strength * dice.log_uniform(0.7, 1.4, 3)
    return torch.addcmul(scene * light[..., None, None], lamps(scene, dice), night[..., None, None]), light


def camera_motion(dice: Dice, moves: Tensor, options: HandheldOptions) -> Tensor:
    """Each sample's position in the crop. Some bursts are taken from a tripod."""
    reach = torch.where(dice.chance(0.12, 1), dice.log_uniform(1e-3, 0.1, 1), 1) * moves
    turn = camera.rotation(dice.uniform(-1, 1, options.frames) * options.max_rotation * reach)
    shift = dice.uniform(-1, 1, options.frames, 2) * options.max_shift * reach[..., None]
    grid = options.scale * sample_grid(options.planes, options.planes, dice.device) + PHASE
    return camera.transform(turn, shift + options.crop / 2, grid - options.size / 2)


def scene_motion(dice: Dice, frames: int, size: int) -> Tensor:
    """What the camera's motion leaves out, (B, N, 2, 1, h, w): a slight warp, and things that move."""

    def flow(knots: int) -> Tensor:
        return field(dice, 2 * frames, knots, size).view(-1, frames, 2, 1, size, size)

    each = (1, 1, 1, 1, 1)  # one draw a burst
    warp = (flow(3) + flow(9)) * dice.log_uniform(0.02, 0.35, *each)
    blob = field(dice, 1, 7, size) + 0.4 * field(dice, 1, 21, size) + 0.3 * field(dice, frames, 7, size)
    moving = (blob[:, :, None, None] > dice.uniform(-0.5, 1.5, *each)) & dice.chance(0.5, *each)
    lost = dice.chance(0.01, frames, 1, 1, 1, 1)
    stray = (dice.normal(frames, 2, 1, 1, 1) + 0.3 * flow(5)) * dice.log_uniform(1, 40, *each)
    return warp + (moving | lost) * stray


def handheld_bursts(srgb: Tensor, generator: torch.Generator, options: HandheldOptions) -> Bursts:
    """From (B, 3, crop, crop) sRGB in 0..1. Frame 0 is never shaken; noise keeps its negative values."""
    dice, count, size = Dice(generator, len(srgb)), options.frames, options.planes
    scene, matrices, gains = camera.expose(srgb, dice, options)
    scene, light = relight(scene, dice)
    blurred = camera.blur(scene, gaussian_taps(dice.uniform(0.6, 1.1, 1)))
    shaken = camera.blur(blurred, gaussian_taps(dice.uniform(0.5, 2, 1)))

    moves = torch.arange(count, device=srgb.device) > 0
    rigid = camera_motion(dice, moves, options)
    moves = moves.view(-1, 1, 1, 1)
    positions = rigid + scene_motion(dice, count, size) * moves[..., None]
    shake = dice.uniform(0, 1, count, 1, 1, 1) * (dice.chance(0.15, count, 1, 1, 1) & moves)
    sharp, soft = (camera.look_up(image, positions, "reflection") for image in (blurred, shaken))
    flicker = dice.uniform(-1, 1, count, 1, 1, 1) * dice.log_uniform(1e-3, 0.04, 1, 1, 1, 1) * moves
    hot = dice.chance(3e-4, 1, 4, size, size) & dice.chance(0.3 * options.noise, 1, 1, 1, 1)
    clean = sharp.lerp(soft, shake) * (1 + flicker) + hot * dice.log_uniform(0.02, 1, 1, 4, size, size)
    frames, noise = camera.add_noise(clean, dice.log_uniform(2e-5, 0.02), 0.9, dice, options)

    truth, blurred = (camera.without_border(image, options).clamp(max=1) for image in (scene, blurred))
    positions, rigid = positions - options.border, rigid - options.border
    return Bursts(frames.clamp_(max=1), truth, blurred, positions, rigid, matrices, gains / light, noise)
