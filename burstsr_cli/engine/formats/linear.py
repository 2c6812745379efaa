"""Any photo as linear RGB: camera RAW, linear PNG or TIFF, or an ordinary sRGB picture."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.pipeline import srgb_to_linear
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, RAW_SUFFIXES, read_linear
from burstsr_cli.engine.formats.images import PHOTO_SUFFIXES, read_rgb

LINEAR_SUFFIXES = PHOTO_SUFFIXES | RAW_SUFFIXES

Encoding = Literal["auto", "linear", "srgb"]


@dataclass(frozen=True)
class Photo:
    image: np.ndarray  # (H, W, 3) linear RGB, upright, with black at 0; uint16 or float32
    white: float = 1  # where it clips
    to_srgb: np.ndarray = field(default_factory=lambda: np.eye(3))  # from balanced RGB
    developed: bool = False  # it was an sRGB picture: exposed already, and not in a sensor's colours


def read_photo(
    path: Path, encoding: Encoding = "auto", black: float | None = None, white: float | None = None
) -> Photo:
    """`black` and `white` are in the file's own counts. By default only 8-bit pictures are taken as sRGB."""
    if path.suffix.lower() in RAW_SUFFIXES:
        image, colour = read_linear(path, black)
        return Photo(image, LINEAR_WHITE, colour.to_srgb)
    image, black = read_rgb(path), black or 0
    floating = image.dtype.kind == "f"
    if floating:
        np.nan_to_num(image, copy=False, posinf=0, neginf=0)
    white = white or (max(1, float(image.max())) if floating else np.iinfo(image.dtype).max)
    if black >= white:
        raise FileError(path, f"the black level, {black:g}, is not below the white level, {white:g}")
    developed = encoding == "srgb" or (encoding == "auto" and image.dtype == np.uint8)
    if not developed and image.dtype != np.uint8:
        lowered = cv2.transform(image, np.column_stack([np.eye(3), [-black] * 3])) if black else image
        return Photo(lowered, white - black)
    levels = image if floating else np.arange(np.iinfo(image.dtype).max + 1)
    linear = np.clip((levels - black) / (white - black), 0, 1)
    table = np.rint((srgb_to_linear(linear) if developed else linear) * LINEAR_WHITE).astype(np.uint16)
    return Photo(table if floating else cv2.LUT(image, table), LINEAR_WHITE, developed=developed)
