"""The library's call: one burst in, one picture out."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from burstsr_cli.engine.burst.merge.challenge import CHALLENGE_SCALE, merge_challenge
from burstsr_cli.engine.burst.merge.frames import MAX_FRAMES, MIN_SIDE, make_frame
from burstsr_cli.engine.burst.merge.selection import align_frames, check_reference
from burstsr_cli.engine.burst.merge.tiles import merge_image, planes_of
from burstsr_cli.engine.burst.model.loading import BurstModel, load_model
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.reporting import QUIET, Reporter

SCALES = (1, 2, 4)
BAYER_ORDERS = {"RGGB": (0, 0), "GRBG": (0, 1), "GBRG": (1, 0), "BGGR": (1, 1)}  # where the first red lies


def size_problem(count: int, height: int, width: int) -> str | None:
    if not 1 <= count <= MAX_FRAMES:
        return f"a burst has 1 to {MAX_FRAMES} frames, not {count}"
    if min(height, width) < MIN_SIDE:
        return f"a mosaic needs at least {MIN_SIDE} px a side, not {width} x {height}"
    return None


def reference_first(burst: Tensor, reference: int | None) -> Tensor:
    check_reference(reference, len(burst))
    return burst.roll(-reference, 0) if reference else burst


def merge_mosaics(
    model: BurstModel,
    mosaics: np.ndarray,
    scale: int,
    reference: int | None,
    reporter: Reporter,
    red: tuple[int, int] = (0, 0),
) -> Tensor:
    """A real camera's (N, H, W) float32 -> (scale H, scale W, 3)."""
    frames = [make_frame(f"frame {index}", mosaic, red) for index, mosaic in enumerate(mosaics)]
    return merge_image(model, align_frames(frames, reference, model.device, reporter)[0], scale, reporter)


@torch.inference_mode()
def merge(
    frames: np.ndarray,
    *,
    kind: Literal["handheld", "challenge"] = "handheld",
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
    """
    given = np.asarray(frames)
    if kind not in ("handheld", "challenge") or scale not in (None, *SCALES) or bayer not in BAYER_ORDERS:
        raise UsageError("kind is handheld or challenge, scale 1, 2 or 4, and bayer RGGB, GRBG, GBRG or BGGR")
    if given.dtype.kind != "f" or not (given.ndim == 3 or (given.ndim == 4 and given.shape[1] == 4)):
        raise UsageError(f"frames are floats, (N, H, W) or (N, 4, h, w), not {given.dtype} {given.shape}")
    mosaics = torch.from_numpy(np.require(given, np.float32, ["C", "W"]))
    mosaics = F.pixel_shuffle(mosaics, 2)[:, 0] if given.ndim == 4 else mosaics
    if problem := size_problem(*mosaics.shape):
        raise UsageError(problem)
    if not -2 < mosaics.min() <= mosaics.max() < 4:
        raise UsageError("frames must be finite, with black at 0 and white at 1")
    if kind == "handheld":
        loaded = load_model("handheld", model, device)
        return merge_mosaics(
            loaded, mosaics.numpy(), scale or 2, reference, reporter, BAYER_ORDERS[bayer]
        ).numpy()
    if bayer != "RGGB" or (mosaics.shape[1] | mosaics.shape[2]) % 2:
        raise UsageError("challenge bursts are RGGB, with even sides")
    burst = reference_first(planes_of(mosaics), reference)[None]
    image = merge_challenge(
        load_model("challenge", model, device), burst, scale or CHALLENGE_SCALE, graph=True
    )
    return image[0].permute(1, 2, 0).numpy()
