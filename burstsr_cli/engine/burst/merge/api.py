"""The library's call: one burst in, one picture out."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch

from burstsr_cli.engine.burst.merge.challenge import CHALLENGE_SCALE
from burstsr_cli.engine.burst.merge.developed import check_pictures, merge_developed
from burstsr_cli.engine.burst.merge.frames import size_problem
from burstsr_cli.engine.burst.merge.handheld import HANDHELD_SCALE, merge_mosaics
from burstsr_cli.engine.burst.merge.loading import FAST_MODELS, load_merger
from burstsr_cli.engine.burst.merge.reference import reference_first
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.mosaics import mosaic_of, pattern_of, planes_of
from burstsr_cli.engine.formats.camera.patterns import is_known
from burstsr_cli.engine.formats.camera.phases import find_pattern
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.storage.settings import Role

KINDS = ("handheld", "developed", "challenge")
SCALES = (1, 2, 4)


def checked_pattern(letters: str) -> np.ndarray:
    if (
        len(letters) in (4, 16, 36)
        and set(letters) == set("RGB")
        and is_known(pattern := pattern_of(letters))
    ):
        return pattern
    raise UsageError("bayer is RGGB, GRBG, GBRG or BGGR, the letters of Quad Bayer or X-Trans, or None")


@torch.inference_mode()
def merge(
    frames: np.ndarray,
    *,
    kind: Literal["handheld", "challenge", "developed"] = "handheld",
    scale: int | None = None,
    reference: int | None = None,
    bayer: str | None = "RGGB",
    keep_fringes: bool = False,
    fast: bool = False,
    model: str | Path | None = None,
    device: str = "auto",
    reporter: Reporter = QUIET,
) -> np.ndarray:
    """Merge a burst into float32 (scale H, scale W, 3) linear camera RGB, on the reference frame's scale.

    `frames` are float mosaics (N, H, W) in the `bayer` order, or their planes (N, 4, H / 2, W / 2), as `(raw
    - black) / (white - black)`: not white-balanced, and with negative values kept. `bayer` spells the pattern
    row by row: 4 letters, 16 for Quad Bayer or 36 for X-Trans. With None the sensor is monochrome, and so is
    the result: (scale H, scale W). Frames that are demosaicked already are (N, H, W, 3).

    `handheld` is for anything from a real camera: scale 2 and the sharpest frame as the reference, unless
    given, and colour fringes go unless `keep_fringes`. `fast` takes half the time, and loses a little fine
    detail. `challenge` is for bursts of the NTIRE generator: RGGB, scale 4 and frame 0.

    `developed` is for JPEG or video frames, with the same defaults as `handheld`. They are sRGB (N, H, W, 3)
    or grey (N, H, W), as uint8, uint16 or floats from 0 to 1. The result is of that kind too, from 0 to 1.
    """
    given = np.asarray(frames)
    if kind not in KINDS or scale not in (None, *SCALES):
        raise UsageError(f"kind is one of {KINDS}, and scale 1, 2 or 4")
    if fast and (model is not None or kind != "handheld"):
        raise UsageError("fast is for kind='handheld', and picks the model itself")
    pattern = None if bayer is None else checked_pattern(bayer)
    if kind == "developed":
        check_pictures(given)
        merger = load_merger(kind, model, device)
        return merge_developed(merger, list(given), scale or HANDHELD_SCALE, reference, reporter)
    planes = given.ndim == 4 and given.shape[1] == 4
    full_colour = given.ndim == 4 and not planes and given.shape[3] == 3 and kind == "handheld"
    if given.dtype.kind != "f" or not (given.ndim == 3 or planes or full_colour):
        raise UsageError(
            f"frames are floats, (N, H, W), (N, 4, h, w) or (N, H, W, 3), not {given.dtype} {given.shape}; "
            "for pictures, give kind='developed'"
        )
    mosaics = torch.from_numpy(np.require(given, np.float32, ["C", "W"]))
    mosaics = mosaic_of(mosaics) if planes else mosaics
    if problem := size_problem(*mosaics.shape[:3]):
        raise UsageError(problem)
    if not -2 < mosaics.min() <= mosaics.max() < 4:
        raise UsageError("frames must be finite, with black at 0 and white at 1")
    if kind == "handheld":
        samples, scale = mosaics.numpy(), scale or HANDHELD_SCALE
        pattern = find_pattern(samples[0]) if full_colour else pattern
        role: Role = "developed" if full_colour and pattern is None else kind
        fast = fast and role in FAST_MODELS
        merger = load_merger(role, FAST_MODELS[role] if fast else model, device)
        merged = merge_mosaics(
            merger, samples, scale, reference, reporter, pattern, keep_fringes, fast
        ).numpy()
        return merged if full_colour or bayer else merged[..., 0].copy()
    if bayer != "RGGB" or (mosaics.shape[1] | mosaics.shape[2]) % 2:
        raise UsageError("challenge bursts are RGGB, with even sides")
    burst = reference_first(planes_of(mosaics), reference)[None]
    image = load_merger(kind, model, device).merge_challenge(burst, scale or CHALLENGE_SCALE, replay=True)
    return image[0].permute(1, 2, 0).numpy()
