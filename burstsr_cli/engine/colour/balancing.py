"""White balance on arrays: find the colour of the light, and divide it out."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from burstsr_cli.engine.colour.correcting import check_strength, corrected_light, developed_gains
from burstsr_cli.engine.colour.methods import LEARNED, METHODS, Method
from burstsr_cli.engine.errors import UsageError

__all__ = ["METHODS", "Balanced", "balance", "estimate_illuminant"]

OVERSHOOT = 2  # floats that go beyond this are not on a scale of 0..1


class Balanced(NamedTuple):
    image: np.ndarray
    illuminant: np.ndarray


def full_range(image: np.ndarray) -> float:
    if image.ndim != 3 or image.shape[2] != 3 or not image.size or image.dtype.kind not in "uf":
        raise UsageError(f"the image must be (H, W, 3) float or unsigned, not {image.shape} {image.dtype}")
    if image.dtype.kind == "u":
        return np.iinfo(image.dtype).max
    sample = image[:: 1 + len(image) // 128, :: 1 + image.shape[1] // 128]
    peak = float(sample.max(initial=0, where=np.isfinite(sample)))
    return peak if peak > OVERSHOOT else 1


def estimate_illuminant(
    image: np.ndarray,
    method: str = LEARNED,
    *,
    white: float | None = None,
    mask: np.ndarray | None = None,
    developed: bool = False,
    model: str | Path | None = None,
    device: str = "cpu",
) -> np.ndarray:
    """The light's colour as unit RGB (3,). The arguments are those of `balance`."""
    image = np.asarray(image)
    full = full_range(image)
    if white is not None and not 0 < white < np.inf:
        raise UsageError(f"the white level must be above 0, not {white}")
    if mask is not None and (mask := np.asarray(mask)).shape != image.shape[:2]:
        raise UsageError(f"the mask must be {image.shape[:2]}, like the image, not {mask.shape}")
    masks = [] if mask is None else [mask]
    return Method(method, model, device)(image, white or full, masks, developed).illuminant


def balance(
    image: np.ndarray,
    method: str = LEARNED,
    *,
    white: float | None = None,
    mask: np.ndarray | None = None,
    developed: bool = False,
    strength: float = 1,
    model: str | Path | None = None,
    device: str = "cpu",
) -> Balanced:
    """White-balance linear RGB (H, W, 3) with black at 0, from any camera.

    It clips at `white`: by default the full range of an integer type, and 1 for floats (their peak, if that
    is over 2). Pixels that are clipped, black, or 0 in `mask` (H, W) have no vote. Returns the balanced
    image, still linear, as float32 in 0..1 with clipped highlights white, and the illuminant as unit RGB.

    Say `developed` for the linear sRGB of a picture that is balanced and exposed already, as a JPEG is:
    it gets the network for those, and keeps its brightness. `strength` scales the correction.
    """
    image = np.asarray(image)
    check_strength(strength)
    illuminant = estimate_illuminant(
        image, method, white=white, mask=mask, developed=developed, model=model, device=device
    )
    white = white or full_range(image)
    if developed:
        gains = developed_gains(illuminant, strength, np.eye(3))
        return Balanced(corrected_light(np.divide(image, white, dtype=np.float32), gains), illuminant)
    gains = (illuminant.max() / illuminant) ** strength / white
    balanced = cv2.transform(image.astype(np.float32, copy=False), np.diag(gains))
    return Balanced(balanced.clip(0, 1, out=balanced), illuminant)
