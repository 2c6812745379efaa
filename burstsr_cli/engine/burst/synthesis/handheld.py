"""A hand-held camera's bursts: a scene, through a lens, under shake and changing light, on a real sensor."""

import math
from functools import cache
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from burstsr_cli.engine.burst.merge.boxes import Box
from burstsr_cli.engine.burst.merge.frames import CLIPPED
from burstsr_cli.engine.burst.merge.packing import Packing, packing_of
from burstsr_cli.engine.burst.model.sampling import sample_grid
from burstsr_cli.engine.burst.synthesis import camera
from burstsr_cli.engine.burst.synthesis.camera import Bursts, HandheldOptions
from burstsr_cli.engine.burst.synthesis.scenes import field, fringed, gaussian_blur, make_scene
from burstsr_cli.engine.burst.synthesis.sensor import EACH, sense, sensor_levels
from burstsr_cli.engine.formats.camera.mosaics import pattern_of, planes_of
from burstsr_cli.engine.runtime.random import Dice

PHASE = 0.5  # frame 0's mosaic pixel u lies at 2 u + PHASE in the truth
X_TRANS, QUAD_BAYER = pattern_of("GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"), pattern_of("RRGGRRGGGGBBGGBB")
QUAD_SHARE = 0.28  # of the other patterns; X-Trans comes in every phase, and so needs more examples
TRIPOD_SHARE, SHAKEN_SHARE, LEAVES_SHARE, LOST_SHARE, BANDS_SHARE = 0.12, 0.15, 0.25, 0.01, 0.1
GOOD_LIGHT = 1500, 30000  # photons on a white surface
COLOURED_BLUR_SHARE = 0.3  # of lenses: red and blue are softer than green


class VariedOptions(HandheldOptions):
    """For training: shares of bursts with what a folder of RGGB frames and its truth could not hold."""

    pattern_share: float = Field(0, ge=0, le=1)  # X-Trans or Quad Bayer, packed as RGGB
    bracket_share: float = Field(0, ge=0, le=1)
    fringe_share: float = Field(0, ge=0, le=1)  # they stay in the truth, as they are removed after the merge
    gain_share: float = Field(0, ge=0, le=1)  # shown darker or brighter, as the merge shows them to a network
    vivid_share: float = Field(
        0, ge=0, le=1
    )  # in colours so pure that a channel is nearly empty, as under LEDs
    clean_share: float = Field(0, ge=0, le=1)  # with as little noise as in good light
    headroom: float = Field(
        0, ge=0
    )  # by which the truth may pass white where no sample clips, as a star does

    def plain(self) -> Self:
        return self.model_copy(
            update={key: 0.0 for key, _ in self if key not in HandheldOptions.model_fields}
        )


@cache
def other_packings(planes: int, device: torch.device) -> Packing:
    """Quad Bayer's, then that of X-Trans in each phase: offsets (37, 2, 4, h, w), and own (37, 4, h, w)."""
    patterns = [QUAD_BAYER, *(np.roll(X_TRANS, shift, (0, 1)) for shift in np.ndindex(6, 6))]
    packings = [packing_of(pattern).over(Box(0, 0, 2 * planes, 2 * planes)) for pattern in patterns]
    return Packing(*(planes_of(torch.stack(parts)).to(device) for parts in zip(*packings)))


def sensor_grid(dice: Dice, options: VariedOptions) -> tuple[Tensor, Tensor | bool]:
    """Each sample's place on its sensor, (B or 1, 1, 2, 4, h, w), and whether it is no repeat of another."""
    grid = sample_grid(options.planes, options.planes, dice.device)[None, None]
    other, quad, phase = (
        dice.chance(options.pattern_share, *EACH),
        dice.chance(QUAD_SHARE),
        dice.uniform(1, 37),
    )
    if not options.pattern_share:
        return grid, True
    offsets, own = (
        part[phase.long().clamp(max=36) * ~quad, None] for part in other_packings(options.planes, dice.device)
    )
    return grid + offsets * other[..., None], own | ~other


def camera_motion(dice: Dice, grid: Tensor, moves: Tensor, options: HandheldOptions) -> Tensor:
    """Each sample's position in the crop. Some bursts are taken from a tripod."""
    reach = torch.where(dice.chance(TRIPOD_SHARE, 1), dice.log_uniform(1e-3, 0.1, 1), 1) * moves
    turn = camera.rotation(dice.uniform(-1, 1, options.frames) * options.max_rotation * reach)
    shift = dice.uniform(-1, 1, options.frames, 2) * options.max_shift * reach[..., None]
    return camera.transform(turn, shift + options.crop / 2, options.scale * grid + PHASE - options.size / 2)


def scene_motion(dice: Dice, frames: int, size: int) -> Tensor:
    """What the camera's motion leaves out, (B, N, 2, 1, h, w): a slight warp, leaves, and lost frames."""

    def flow(knots: int) -> Tensor:
        return field(dice, 2 * frames, knots, size).view(-1, frames, 2, 1, size, size)

    warp = (flow(3) + flow(9)) * dice.log_uniform(0.02, 0.35, 1, *EACH)
    blob = field(dice, 1, 7, size) + 0.4 * field(dice, 1, 21, size) + 0.3 * field(dice, frames, 7, size)
    leaves = (blob[:, :, None, None] > dice.uniform(-0.3, 1.5, 1, *EACH)) & dice.chance(
        LEAVES_SHARE, 1, *EACH
    )
    lost = dice.chance(LOST_SHARE, frames, *EACH)
    stray = (dice.normal(frames, 2, 1, 1, 1) + 0.3 * flow(5)) * dice.log_uniform(1, 30, 1, *EACH)
    return warp + (leaves | lost) * stray


def passing_motion(dice: Dice, frames: int) -> Tensor:
    """How far the thing in front has gone, (B, N, 2, 1, 1, 1), by turns after and before the first frame."""
    index = torch.arange(frames, device=dice.device)
    times = (index + 1) // 2 * (1 - 2 * (index % 2))
    return dice.normal(1, 2, 1, 1, 1) * dice.log_uniform(0.7, 25, 1, *EACH) * times.view(-1, *EACH)


def changing_light(dice: Dice, frames: int, size: int) -> Tensor:
    """What each frame's light differs by, as a share, (B, N, 4, h, 1): flicker, a tinge, and LED bands."""
    flicker = dice.uniform(-1, 1, frames, 1, 1, 1) * dice.log_uniform(1e-3, 0.04, *EACH)
    red, green, blue = (dice.uniform(-1, 1, frames, 3, 1, 1) * dice.log_uniform(1e-3, 0.03, *EACH)).unbind(2)
    phases = torch.arange(size, device=dice.device)[:, None] / 10 + dice.uniform(
        0, 2 * math.pi, frames, 1, 1, 1
    )
    bands = phases.sin() * dice.log_uniform(0.01, 0.1, *EACH) * dice.chance(BANDS_SHARE, *EACH)
    return flicker + torch.stack([red, green, green, blue], 2) + bands


def exposure_steps(dice: Dice, options: VariedOptions) -> Tensor:
    """Each frame's exposure over the first's, (B, N, 1, 1, 1): in a bracket, cycles of 2 to 5 steps."""
    index = torch.arange(options.frames, device=dice.device).view(-1, 1, 1, 1)
    steps = dice.log_uniform(1.5, 5, *EACH) ** (index % dice.uniform(2, 6, *EACH).floor())
    return steps.where(dice.chance(options.bracket_share, *EACH), 1)


def network_gain(truth: Tensor, dice: Dice, options: VariedOptions) -> Tensor:
    """(B, 1, 1, 1). Only a scene that is dark throughout is shown brighter."""
    dark = truth.amax((1, 2, 3), keepdim=True) < 0.05
    gain = torch.where(dark, dice.log_uniform(1, 4, 1, 1, 1), dice.log_uniform(0.09, 1, 1, 1, 1))
    return gain.where(dice.chance(options.gain_share, 1, 1, 1), 1)


def vivid(photo: Tensor, dice: Dice, options: VariedOptions) -> Tensor:
    """In some photos, each pixel loses most or all of the white that is mixed into its colour."""
    if not options.vivid_share:
        return photo
    white = photo.amin(1, keepdim=True) * dice.uniform(0.6, 1.3, 1, 1, 1).clamp(max=1)
    pure = (photo - white) * dice.log_uniform(0.3, 2, 3, 1, 1)
    return pure.where(dice.chance(options.vivid_share, 1, 1, 1), photo)


def quieter(noise: Tensor, brightness: Tensor, dice: Dice, options: VariedOptions) -> Tensor:
    """The `sensor_levels` (B, 2), but for some scenes no more than good light leaves."""
    if not options.clean_share:
        return noise
    shot = brightness / dice.log_uniform(*GOOD_LIGHT)
    share = (shot / (noise[:, 0] + 1e-12)).clamp(max=1).where(dice.chance(options.clean_share), 1)
    return noise * torch.stack([share, share**2], 1)


def handheld_bursts(srgb: Tensor, generator: torch.Generator, options: HandheldOptions) -> Bursts:
    """From (B, 3, crop, crop) sRGB in 0..1. Frame 0 is never shaken, and is the shortest exposure."""
    dice, count, size = Dice(generator, len(srgb)), options.frames, options.planes
    options = VariedOptions.model_validate(options.model_dump())
    photo, matrices, gains = camera.expose(srgb, dice, options)
    extra = dice.aside()
    behind, front, cover, light = make_scene(vivid(photo, extra, options), 1 / gains, dice)
    fringes, fringing = dice.chance(options.fringe_share), dice.fork()
    if options.fringe_share:
        behind = fringed(behind, fringes, fringing)
    truth = behind.lerp(front, cover)

    lens = dice.uniform(0.5, 1.1, 1, 1)
    softer = dice.log_uniform(0.95, 1.3, 3, 1).where(dice.chance(COLOURED_BLUR_SHARE, 1, 1), 1)
    softer[:, 1] = 1
    sigmas = (lens * softer).flatten(0, 1)
    behind, front, cover = (
        gaussian_blur(layer.flatten(0, 1)[:, None], sigmas).view_as(truth)
        for layer in (behind, front * cover, cover.expand_as(truth))
    )
    blurred, shaken = behind * (1 - cover) + front, gaussian_blur(behind, dice.uniform(0.5, 2, 1))

    moves = torch.arange(count, device=srgb.device) > 0
    grid, own = sensor_grid(dice, options)
    rigid = camera_motion(dice, grid, moves, options)
    moves = moves.view(-1, 1, 1, 1)
    positions = rigid + scene_motion(dice, count, size) * moves[..., None]
    passed = positions + passing_motion(dice, count)

    def seen(image: Tensor, places: Tensor) -> Tensor:
        return camera.look_up(image, places, "reflection")

    shake = dice.uniform(0, 1, count, 1, 1, 1) * dice.chance(SHAKEN_SHARE, count, 1, 1, 1)
    clean = seen(behind, positions).lerp(seen(shaken, positions), shake) * (1 - seen(cover, passed))
    clean = (clean + seen(front, passed)) * (1 + changing_light(dice, count, size))
    clean = clean.where(moves, seen(blurred, positions[:, :1]))

    steps, noise, sensing = (
        exposure_steps(dice, options),
        quieter(sensor_levels(light[:, 1], dice, options), light[:, 1], extra, options),
        dice.fork(),
    )
    samples = (sense(clean * steps, noise, sensing) if options.noise else clean * steps).clamp_(max=1)
    usable = ((samples < CLIPPED) | (steps == 1)) & own

    gain = network_gain(truth, dice, options)
    ceiling = 1 + options.headroom * (F.max_pool2d(blurred.amax(1, keepdim=True), 5, 1, 2) < 1)
    truth, blurred = (
        camera.without_border(image.minimum(ceiling), options) * gain for image in (truth, blurred)
    )
    frames, viewing = samples * (gain[..., None] / steps), gains / (light * gain[..., 0, 0])
    positions, rigid = positions - options.border, rigid - options.border
    return Bursts(frames, truth, blurred, positions, rigid, matrices, viewing, noise, usable)
