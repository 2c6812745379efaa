"""The library's call: one burst in, one picture out."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch

from burstsr_cli.engine.burst.merge.challenge import CHALLENGE_SCALE
from burstsr_cli.engine.burst.merge.developed import check_pictures, merge_developed
from burstsr_cli.engine.burst.merge.frames import size_problem
from burstsr_cli.engine.burst.merge.handheld import HANDHELD_SCALE, merge_mosaics
from burstsr_cli.engine.burst.merge.loading import load_merger
from burstsr_cli.engine.burst.merge.reference import reference_first
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.mosaics import BAYER_ORDERS, mosaic_of, pattern_of, planes_of
from burstsr_cli.engine.reporting import QUIET, Reporter

KINDS = ("handheld", "developed", "challenge")
SCALES = (1, 2, 4)


@torch.inference_mode()
def merge(
    frames: np.ndarray,
    *,
    kind: Literal["handheld", "challenge", "developed"] = "handheld",
    scale: int | None = None,
    reference: int | None = None,
    bayer: str = "RGGB",
    model: str | Path | None = None,
    device: str = "auto",
    reporter: Reporter = QUIET,
) -> np.ndarray:
    """Merge a burst into float32 (scale H, scale W, 3) linear camera RGB, on the reference frame's scale.

    `frames` are float mosaics (N, H, W) in the `bayer` order, or their planes (N, 4, H / 2, W / 2), as
    `(raw - black) / (white - black)`: not white-balanced, and with negative values kept.

    `handheld` is for anything from a real camera: scale 2 and the sharpest frame as the reference, unless
    given. `challenge` is for bursts of the NTIRE generator: RGGB, scale 4 and frame 0.

    `developed` is for JPEG or video frames, with the same defaults as `handheld`. They are sRGB (N, H, W, 3)
    or grey (N, H, W), as uint8, uint16 or floats from 0 to 1. The result is of that kind too, from 0 to 1.
    """
    given = np.asarray(frames)
    if kind not in KINDS or scale not in (None, *SCALES) or bayer not in BAYER_ORDERS:
        raise UsageError(f"kind is one of {KINDS}, scale 1, 2 or 4, and bayer RGGB, GRBG, GBRG or BGGR")
    if kind == "developed":
        check_pictures(given)
        merger = load_merger(kind, model, device)
        return merge_developed(merger, list(given), scale or HANDHELD_SCALE, reference, reporter)
    if given.dtype.kind != "f" or not (given.ndim == 3 or (given.ndim == 4 and given.shape[1] == 4)):
        raise UsageError(
            f"frames are floats, (N, H, W) or (N, 4, h, w), not {given.dtype} {given.shape}; "
            "for pictures, give kind='developed'"
        )
    mosaics = torch.from_numpy(np.require(given, np.float32, ["C", "W"]))
    mosaics = mosaic_of(mosaics) if given.ndim == 4 else mosaics
    if problem := size_problem(*mosaics.shape):
        raise UsageError(problem)
    if not -2 < mosaics.min() <= mosaics.max() < 4:
        raise UsageError("frames must be finite, with black at 0 and white at 1")
    if kind == "handheld":
        merger, scale = load_merger(kind, model, device), scale or HANDHELD_SCALE
        return merge_mosaics(merger, mosaics.numpy(), scale, reference, reporter, pattern_of(bayer)).numpy()
    if bayer != "RGGB" or (mosaics.shape[1] | mosaics.shape[2]) % 2:
        raise UsageError("challenge bursts are RGGB, with even sides")
    burst = reference_first(planes_of(mosaics), reference)[None]
    image = load_merger(kind, model, device).merge_challenge(burst, scale or CHALLENGE_SCALE, replay=True)
    return image[0].permute(1, 2, 0).numpy()
