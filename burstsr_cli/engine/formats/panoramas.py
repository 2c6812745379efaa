"""Equirectangular panoramas, as ordinary pictures or as Radiance and OpenEXR files."""

import re
from pathlib import Path

import imagesize
import numpy as np
import OpenEXR

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES, to_integers
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb

HDR_SUFFIXES = frozenset({".hdr", ".exr"})
PANORAMA_SUFFIXES = PHOTO_SUFFIXES | HDR_SUFFIXES
MAX_WIDTH = 32768
MIDDLE_GREY = 0.18
UNREADABLE = "not a picture, or a damaged or cut one"


def panorama_width(path: Path) -> int:
    """From the header alone, so that a picture of the wrong shape or size is refused at once."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
        if head.startswith(b"#?") and (found := re.search(rb"\n-Y (\d{1,9}) \+X (\d{1,9})\s", head)):
            width, height = int(found[2]), int(found[1])
        elif path.suffix.lower() == ".exr":
            first, last = open_exr(path, header_only=True).header()["dataWindow"]
            width, height = (int(end) - int(start) + 1 for start, end in zip(first, last))
        else:
            width, height = imagesize.get(file)
    if min(width, height) < 1:
        raise FileError(path, UNREADABLE if head else "the file is empty")
    if abs(width - 2 * height) > 1 or height < 2:
        raise FileError(path, f"is {width} x {height} px, and a panorama must be 2:1")
    if width > MAX_WIDTH:
        raise FileError(path, f"{width} x {height} px is over the limit of {MAX_WIDTH} px in width")
    return width


def read_panorama(path: Path) -> np.ndarray:
    """(H, 2H, 3) sRGB, of 8 or 16 bits. Linear floating-point files are tone-mapped to 8."""
    panorama_width(path)
    image = read_exr(path) if path.suffix.lower() == ".exr" else read_rgb(path, MAX_WIDTH**2 // 2)
    return tone_map(image) if image.dtype.kind == "f" else image


def open_exr(path: Path, header_only: bool = False) -> OpenEXR.File:
    try:
        file = OpenEXR.File(str(path), header_only=header_only)
    except (RuntimeError, ValueError, TypeError) as error:
        raise FileError(path, UNREADABLE) from error
    if len(file.parts) != 1:
        raise FileError(path, "holds several pictures" if file.parts else UNREADABLE)
    return file


def read_exr(path: Path) -> np.ndarray:
    channels = open_exr(path).channels()
    name = next((name for name in ("RGB", "RGBA", "Y") if name in channels), None)
    if name is None or channels[name].pixels.dtype.kind != "f":
        raise FileError(path, "has no floating-point R, G and B channels")
    pixels = np.atleast_3d(channels[name].pixels)[..., :3]
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def tone_map(radiance: np.ndarray) -> np.ndarray:
    """8-bit sRGB by Reinhard's global curve x / (1 + x), with the sphere's log-average at middle grey."""
    height, stride = len(radiance), max(len(radiance) // 256, 1)
    grey = np.nan_to_num(radiance[::stride, ::stride].astype(np.float32), posinf=0).mean(2)
    area = np.sin(np.pi * (np.arange(0, height, stride) + 0.5) / height)[:, None] * (grey > 0)
    average = np.exp(np.average(np.log(grey.clip(1e-30)), weights=area)) if area.any() else 1.0
    # The curve is a table over a float32's upper 16 bits, which also settles nan, infinity and negatives.
    levels = ((np.arange(1 << 16, dtype=np.uint32) << 16) | 0x8000).view(np.float32)
    with np.errstate(invalid="ignore"):
        exposed = np.nan_to_num(levels.astype(float)).clip(0) * (MIDDLE_GREY / average)
    curve = to_integers(linear_to_srgb(exposed / (1 + exposed)))
    curve[0x7F80] = 255  # infinity
    picture = np.empty(radiance.shape, np.uint8)
    for top in range(0, height, 16):
        rows = slice(top, top + 16)
        picture[rows] = curve.take(radiance[rows].astype(np.float32).view(np.uint32) >> 16)
    return picture
