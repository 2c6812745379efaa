"""One burst from one photo, on arrays: the library call, and a torch data set built on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from burstsr_cli.engine.burst.synthesis.camera import Bursts, ChallengeOptions, HandheldOptions, Options
from burstsr_cli.engine.burst.synthesis.challenge import challenge_bursts
from burstsr_cli.engine.burst.synthesis.developed import DevelopedOptions, developed_burst, developed_bursts
from burstsr_cli.engine.burst.synthesis.handheld import handheld_bursts
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of
from burstsr_cli.engine.formats.camera.pipeline import Colour
from burstsr_cli.engine.formats.datasets.photos import find_photos
from burstsr_cli.engine.formats.images import read_rgb, to_float
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb
from burstsr_cli.engine.runtime.arguments import checked
from burstsr_cli.engine.runtime.random import Dice, seeded
from burstsr_cli.engine.storage.documents import validate
from burstsr_cli.engine.storage.settings import find_dataset

Array = TypeVar("Array", np.ndarray, Tensor)
Kind = Literal["challenge", "handheld", "developed"]
KINDS: dict[str, type[Options]] = {
    "challenge": ChallengeOptions,
    "handheld": HandheldOptions,
    "developed": DevelopedOptions,
}


@dataclass(frozen=True)
class Synthetic(Generic[Array]):
    """All float32. Values are linear camera RGB, not white-balanced, with black at 0 and white at 1.

    `developed` bursts are sRGB from 0 to 1 instead, and their frames are whole pictures, (N, H, W, 3).
    """

    frames: Array  # (N, 4, h, w): R, G, G, B planes
    truth: Array  # (2 scale h, 2 scale w, 3), lined up with frame 0
    flow: Array  # (N, 2, 2h, 2w): each pixel's (x, y) in the scene less frame 0's, in mosaic pixels
    colour: Colour  # to `develop` them with
    meta: dict[str, Any]  # the camera, under the official toolkit's key names
    jpegs: Sequence[bytes] = ()  # a `developed` burst's frames as files


def make_options(kind: str, **options: Any) -> Options:
    if kind not in KINDS:
        raise UsageError(f"unknown kind '{kind}': use {' or '.join(KINDS)}")
    try:
        return validate(KINDS[kind], options, kind)
    except FileError as error:
        raise UsageError(f"{kind} bursts: {error.cause.replace('unknown key', 'no option')}") from error


def make_bursts(srgb: Tensor, generator: torch.Generator, options: Any) -> Bursts:
    """A batch of the kind that `options` are for, from (B, 3, crop, crop) sRGB in 0..1."""
    if isinstance(options, DevelopedOptions):
        return developed_bursts(srgb, generator, options)
    make = challenge_bursts if isinstance(options, ChallengeOptions) else handheld_bursts
    return make(srgb, generator, options)


def random_crop(photo: np.ndarray, side: int, generator: torch.Generator) -> Tensor:
    """(1, 3, side, side) in 0..1. A smaller photo gives its largest square, enlarged."""
    cut = min(side, *photo.shape[:2])
    shares = Dice(generator, 2).uniform(0, 1).tolist()
    top, left = (int(share * (length - cut + 1)) for share, length in zip(shares, photo.shape))
    square = to_float(photo[top : top + cut, left : left + cut])
    if cut < side:
        square = cv2.resize(square, (side, side))
    return torch.from_numpy(square).permute(2, 0, 1)[None].contiguous().nan_to_num_().clamp_(0, 1)


def developed_from(srgb: Tensor, generator: torch.Generator, options: DevelopedOptions) -> Synthetic:
    if options.linear_share:
        raise UsageError("developed bursts: linear_share is for training only")
    rng = np.random.default_rng(generator.initial_seed())
    burst = developed_burst(srgb[0].permute(1, 2, 0).contiguous().numpy(), rng, options)
    flow = (burst.positions - burst.positions[:1]) / options.scale
    meta = {
        "rgb2cam": np.eye(3).tolist(),
        "cam2rgb": np.eye(3).tolist(),
        **dict.fromkeys(("rgb_gain", "red_gain", "blue_gain"), 1.0),
        "smoothstep": False,
        "gamma": True,
        "shot_noise_level": burst.sensor.shot,
        "read_noise_level": burst.sensor.read,
        "jpeg_quality": burst.style.quality,
    }
    return Synthetic(
        linear_to_srgb(burst.frames), linear_to_srgb(burst.truth), flow, Colour(), meta, burst.files
    )


def burst_from(photo: np.ndarray, options: Options, seed: int, number: int = 0) -> Synthetic:
    """Burst `number` of the set that `seed` gives."""
    generator = seeded(seed, number)
    srgb = random_crop(photo, options.crop, generator)
    if isinstance(options, DevelopedOptions):
        return developed_from(srgb, generator, options)
    bursts = make_bursts(srgb, generator, options)
    moved = (bursts.positions[0] - bursts.positions[0, :1]) / options.scale
    to_camera, gains = bursts.matrices[0].double().numpy(), bursts.gains[0].double().numpy()
    shot, read = bursts.noise[0].tolist()
    colour = Colour(gains, np.linalg.inv(to_camera))
    meta = {
        "rgb2cam": to_camera.tolist(),
        "cam2rgb": colour.to_srgb.tolist(),
        "rgb_gain": float(gains[1]),
        "red_gain": float(gains[0] / gains[1]),
        "blue_gain": float(gains[2] / gains[1]),
        "smoothstep": options.smoothstep,
        "gamma": options.gamma,
        "shot_noise_level": shot,
        "read_noise_level": read,
    }
    truth, flow = bursts.truth[0].permute(1, 2, 0), mosaic_of(moved)
    return Synthetic(bursts.frames[0].contiguous().numpy(), truth.numpy(), flow.numpy(), colour, meta)


def synthesise(photo: np.ndarray, kind: Kind = "challenge", seed: int = 0, **options: Any) -> Synthetic:
    """A noisy burst and its truth, from a random crop of `photo`.

    `photo` is sRGB, (H, W, 3): uint8, uint16, or float in 0..1. `options` are `burstsr synth`'s, such as
    `frames=8`, `size=512` or `noise=False`.
    """
    photo = np.asarray(photo)
    if photo.ndim != 3 or photo.shape[2] != 3 or not photo.size:
        raise UsageError(f"a photo has the shape (H, W, 3), not {photo.shape}")
    if photo.dtype not in (np.uint8, np.uint16) and (photo.dtype.kind != "f" or (photo > 2).any()):
        raise UsageError("a photo is uint8, uint16, or float in 0..1")
    if seed < 0:
        raise UsageError("the seed must not be negative")
    return burst_from(photo, make_options(kind, **options), seed)


class SyntheticBursts(torch.utils.data.Dataset[tuple[Tensor, Tensor, Tensor, dict[str, Any]]]):
    """A burst for each photo, as in the official `SyntheticBurst`: (frames, truth, flow, meta).

    The truth is (3, H, W). Without a `seed` every read is a new burst, drawn by torch's global generator.
    """

    @checked
    def __init__(
        self,
        photos: str | Path | Sequence[Path],
        kind: Kind = "challenge",
        seed: int | None = None,
        **options: Any,
    ):
        self.photos = find_photos(find_dataset(photos)) if isinstance(photos, str | Path) else photos
        if seed is not None and seed < 0:
            raise UsageError("the seed must not be negative")
        self.options, self.seed = make_options(kind, **options), seed

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
        photo = read_rgb(Path(self.photos[index]))
        seed = int(torch.randint(2**62, ())) if self.seed is None else self.seed
        burst = burst_from(photo, self.options, seed, index % len(self))
        meta = {
            key: torch.tensor(value) if isinstance(value, list) else value
            for key, value in burst.meta.items()
        }
        return (
            torch.from_numpy(burst.frames),
            torch.from_numpy(burst.truth).permute(2, 0, 1),
            torch.from_numpy(burst.flow),
            meta,
        )
