"""Bursts of developed pictures, as a phone or a video camera gives them. They are made on the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import cv2
import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from burstsr_cli.engine.burst.merge.exposure import DEVELOPED_GAIN
from burstsr_cli.engine.burst.synthesis.camera import Bursts, Options
from burstsr_cli.engine.burst.synthesis.handheld import PHASE
from burstsr_cli.engine.burst.synthesis.styling import Draws, Sensor, Style, blur
from burstsr_cli.engine.formats.camera.mosaics import RGGB, planes_of, seen_through
from burstsr_cli.engine.formats.pictures.jpeg import decode_jpeg
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear

LINEAR_OF_8_BITS = srgb_to_linear(np.arange(256) / 255).astype(np.float32)


class DevelopedOptions(Options):
    scale: Literal[2] = 2
    border: int = Field(24, ge=0, le=512, multiple_of=2)
    max_shift: float = Field(6, ge=0, le=512)
    max_rotation: float = Field(0.573, ge=0, le=180)
    max_enlargement: float = Field(1, ge=1, le=8)  # of the photo: a phone's 12 MP are soft, pixel for pixel
    grey_share: float = Field(0, ge=0, le=1)  # of bursts
    linear_share: float = Field(0, ge=0, le=1)  # of training bursts, left unstyled as in a linear DNG

    @model_validator(mode="after")
    def keeps_the_photos_look(self) -> Self:
        if not (self.random_ccm and self.smoothstep and self.gamma):
            raise ValueError("they are sRGB: the colour matrix, tone curve and gamma cannot be turned off")
        return self


@dataclass(frozen=True)
class Developed:
    """One burst. All but `files` are float32; colours are linear sRGB with white at 1."""

    files: list[bytes]  # each frame as a JPEG; none if the burst was left linear
    frames: np.ndarray  # (N, h, w, 3)
    truth: np.ndarray  # (2h, 2w, 3), lined up with frame 0
    blurred: np.ndarray  # the truth as the sensor sees it
    positions: np.ndarray  # (N, 2, h, w): each pixel's (x, y) in the truth
    camera_positions: np.ndarray  # the same from the camera's motion alone
    sensor: Sensor
    style: Style


def relit_scene(srgb: np.ndarray, draws: Draws, options: DevelopedOptions) -> np.ndarray:
    """Linear light: enlarged if the options allow, tinted, and sometimes by night with lamps."""
    side = len(srgb)
    span = round(side / draws.log_uniform(1, options.max_enlargement))
    scene = cv2.resize(srgb_to_linear(srgb[:span, :span]), (side, side), interpolation=cv2.INTER_CUBIC).clip(
        0
    )
    tint = np.array([draws.log_uniform(0.85, 1.2) for _ in "RGB"], np.float32)
    if draws.chance(0.2):
        blobs = (draws.field(side // 16, side) - draws.uniform(1.2, 2.4)).clip(0, 0.1) * 10
        colour = np.array([draws.uniform(0.3, 1) for _ in "RGB"], np.float32) * draws.log_uniform(0.1, 4)
        relit = scene * tint * draws.log_uniform(0.03, 0.4) + blobs[..., None] * colour
    else:
        relit = scene * tint * draws.log_uniform(0.35, 1.5)
    return relit if options.random_gains else scene


def motion_of(
    grid: np.ndarray, draws: Draws, options: DevelopedOptions
) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
    """A function that gives the next frame's places in the scene: by the camera's motion, and the true ones.

    Places are complex, x + iy, so that a turn is a product. `grid` holds frame 0's.
    """
    side, centre = len(grid), grid.mean()
    reach = draws.log_uniform(1e-3, 0.1) if draws.chance(0.15) else 1  # from a tripod, or by hand
    warp, stray = draws.log_uniform(0.02, 0.5), draws.log_uniform(1.5, 40)
    bar = draws.uniform(-0.2, 1.5) if draws.chance(0.3) else math.inf  # what stands above it moves
    blob = draws.field(5, side) + 0.4 * draws.field(15, side)

    def next_frame() -> tuple[np.ndarray, np.ndarray]:
        turn = np.exp(1j * math.radians(options.max_rotation) * draws.uniform(-1, 1) * reach)
        shift = options.max_shift * reach * complex(draws.uniform(-1, 1), draws.uniform(-1, 1))
        rigid = (grid - centre) * turn + centre + shift
        bent = rigid + warp * (draws.field(4, side) + 1j * draws.field(4, side))
        moving = (blob + 0.3 * draws.field(5, side) > bar) | draws.chance(0.01)
        return rigid, bent + moving * stray * complex(*draws.normal(2))

    return next_frame


def camera_of(draws: Draws, options: DevelopedOptions) -> tuple[Sensor, Style]:
    sensor, style = Sensor.random(draws), Style.random(draws)
    if not options.noise:
        return replace(sensor, shot=0, read=0), replace(style, blotches=0, grain=0)
    if options.noise_level is not None:
        sensor = replace(sensor, shot=options.noise_level, read=math.exp(1.2) * options.noise_level**2.18)
    return sensor if options.read_noise is None else replace(sensor, read=options.read_noise), style


def developed_burst(srgb: np.ndarray, rng: np.random.Generator, options: DevelopedOptions) -> Developed:
    """From (crop, crop, 3) float32 sRGB in 0..1. Frame 0 is never shaken."""
    draws = Draws(rng)
    sensor, style = camera_of(draws, options)
    linear, grey = draws.chance(options.linear_share), draws.chance(options.grey_share)
    scene = relit_scene(srgb, draws, options)
    if grey and not linear:
        scene = scene.mean(2, keepdims=True).repeat(3, 2)
    behind_lens = blur(scene, draws.uniform(0.6, 1.2))

    y, x = 2 * np.mgrid[: options.crop // 2, : options.crop // 2] + PHASE
    grid = x + 1j * y
    next_places, flicker = motion_of(grid, draws, options), draws.log_uniform(1e-3, 0.06)
    inner = (slice(options.border // 2, (options.border + options.size) // 2),) * 2  # clear of filters' edges
    files, frames, places = [], [], []
    for index in range(options.frames):
        rigid, true, seen = grid, grid, behind_lens
        if index:
            rigid, true = next_places()
            shake = draws.uniform(0.5, 2) * draws.chance(0.15)
            seen = blur(behind_lens, shake) * (1 + flicker * draws.uniform(-1, 1))
        maps = true.real.astype(np.float32), true.imag.astype(np.float32)
        light = cv2.remap(seen, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        sensed = sensor.sense(light, draws)
        if linear:
            frames.append(sensed[inner].clip(max=1))
        else:
            files.append(style.compress(style.develop(sensed, draws)[inner], grey))
            frames.append(np.broadcast_to(LINEAR_OF_8_BITS[decode_jpeg(files[-1])], sensed[inner].shape))
        places.append([[at[inner].real, at[inner].imag] for at in (true, rigid)])

    positions, camera_positions = np.array(places, np.float32).swapaxes(0, 1) - options.border
    shown = (slice(options.border, options.border + options.size),) * 2
    truth, blurred = (image[shown].clip(max=1) for image in (scene, behind_lens))
    return Developed(files, np.stack(frames), truth, blurred, positions, camera_positions, sensor, style)


def developed_bursts(srgb: Tensor, generator: torch.Generator, options: DevelopedOptions) -> Bursts:
    """A batch as the network sees it, on the device of `srgb`: cut down to RGGB, and dimmed."""
    streams = np.random.default_rng(generator.initial_seed()).spawn(len(srgb))
    photos = srgb.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    made = [developed_burst(photo, rng, options) for photo, rng in zip(photos, streams)]

    def batch(part: Callable[[Developed], np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack([part(burst) for burst in made])).float().to(srgb.device)

    return Bursts(
        frames=batch(lambda burst: planes_of(seen_through(RGGB, burst.frames))) * DEVELOPED_GAIN,
        truth=batch(lambda burst: burst.truth.transpose(2, 0, 1)) * DEVELOPED_GAIN,
        blurred=batch(lambda burst: burst.blurred.transpose(2, 0, 1)) * DEVELOPED_GAIN,
        positions=batch(lambda burst: planes_of(burst.positions)),
        camera_positions=batch(lambda burst: planes_of(burst.camera_positions)),
        matrices=batch(lambda _: np.eye(3)),
        gains=batch(lambda _: np.full(3, 1 / DEVELOPED_GAIN)),
        noise=batch(lambda burst: np.array([burst.sensor.shot, burst.sensor.read])),
    )
