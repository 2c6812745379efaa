"""The one reader of photos: pixels of 8 to 16 bits, grey or colour, with alpha, profile and EXIF."""

import io
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.pictures.decoding import MAX_PIXELS, decode_with_opencv, read_content
from burstsr_cli.engine.formats.pictures.hdr import HDR_CURVES, tone_map
from burstsr_cli.engine.formats.pictures.headers import Header, parse_header, refusing_damage
from burstsr_cli.engine.formats.pictures.heif import decode_heif
from burstsr_cli.engine.formats.pictures.jpeg import decode_jpeg
from burstsr_cli.engine.formats.pictures.orientation import unturned, upright
from burstsr_cli.engine.formats.pictures.profiles import Profile
from burstsr_cli.engine.formats.pictures.tags import Exif

HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"}) | HEIF_SUFFIXES
TIFF_COLOURS: dict[int, int] = {tifffile.PHOTOMETRIC.MINISBLACK: 1, tifffile.PHOTOMETRIC.RGB: 3}

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # (H, W, 3) RGB or (H, W) grey; uint8, uint16 or float32, over the type's full range
    alpha: np.ndarray | None = None  # (H, W) of the same type, not multiplied into the pixels
    profile: Profile | None = None  # None if the file names none, which for 8 bits means sRGB
    exif: Exif = field(default_factory=Exif)
    format: str = ""  # as `Header.format`
    tone_mapped: str = ""  # PQ or HLG, if the file was HDR

    @property
    def rgb(self) -> np.ndarray:
        """(H, W, 3), with grey repeated."""
        return cv2.cvtColor(self.pixels, cv2.COLOR_GRAY2RGB) if self.pixels.ndim == 2 else self.pixels


def decode_plain_tiff(content: bytes) -> np.ndarray | None:
    """None for palettes, inks and the like, which are OpenCV's. It would lose depth or alpha in these."""
    page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    colours = TIFF_COLOURS.get(page.photometric)
    if not colours or page.bitspersample < 8:
        return None
    if not all(
        0 < start <= len(content) - size for start, size in zip(page.dataoffsets, page.databytecounts)
    ):
        raise ValueError("cut")
    channels = page.asarray(maxworkers=1)
    channels = np.atleast_3d(np.moveaxis(channels, 0, -1) if page.axes == "SYX" else channels)
    if 8 < page.bitspersample < 16:
        channels = channels << 16 - page.bitspersample
    has_alpha = page.extrasamples[:1] not in ((), (tifffile.EXTRASAMPLE.UNSPECIFIED,))
    return channels[..., : colours + has_alpha].astype(
        np.float32 if channels.dtype.kind == "f" else channels.dtype, copy=False
    )


def decode(path: Path, content: bytes, header: Header, max_pixels: int) -> np.ndarray:
    """(H, W, C) as stored: grey or RGB, and then alpha if there is any."""
    if header.format == "jpg":
        return decode_jpeg(content)
    if header.format == "heic":
        return unturned(np.atleast_3d(decode_heif(content)), header.exif.orientation)
    if header.format == "png":  # OpenCV would let libpng print its complaints
        return np.atleast_3d(imagecodecs.png_decode(content))
    if header.format == "tif" and (channels := decode_plain_tiff(content)) is not None:
        return channels
    channels = np.atleast_3d(decode_with_opencv(path, content, cv2.IMREAD_UNCHANGED, max_pixels))
    if channels.shape[2] >= 3:
        cv2.cvtColor(channels, cv2.COLOR_BGR2RGB if channels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, channels)
    return unturned(channels, header.exif.orientation) if header.format == "tif" else channels


def read_picture(path: Path, max_pixels: int = MAX_PIXELS, as_stored: bool = False) -> Picture:
    """Upright, unless `as_stored`. HDR (PQ or HLG) comes tone-mapped to sRGB. Damage raises `FileError`."""
    content = read_content(path, max_pixels)
    header = parse_header(path, io.BytesIO(content), max_pixels)
    with refusing_damage(path):
        channels = decode(path, content, header, max_pixels)
    if channels.dtype not in (np.uint8, np.uint16, np.float32):
        raise FileError(path, f"pixels of type {channels.dtype} are not supported")
    exif = header.exif
    if not as_stored:
        channels, exif = upright(channels, exif.orientation), replace(exif, orientation=1)
    grey = channels.shape[2] < 3
    pixels = np.ascontiguousarray(channels[..., 0] if grey else channels[..., :3])
    alpha = np.ascontiguousarray(channels[..., -1]) if channels.shape[2] % 2 == 0 else None
    profile = header.profile if header.profile and header.profile.space in ("RGB", "GRAY") else None
    picture = Picture(pixels, alpha, profile, exif, header.format)
    if header.hdr:
        deep_alpha = None if alpha is None else to_depth(alpha, 16)
        mapped = tone_map(to_depth(picture.rgb, 16), *header.hdr)
        return replace(picture, pixels=mapped, alpha=deep_alpha, tone_mapped=HDR_CURVES[header.hdr[1]])
    return picture


def to_integers(image: np.ndarray, bits: int = 8) -> np.ndarray:
    """0..1, clipped and rounded to 8 or 16 bits."""
    return (np.clip(image, 0, 1) * (2**bits - 1) + 0.5).astype(f"uint{bits}")


def to_depth(pixels: np.ndarray, bits: int) -> np.ndarray:
    """As uint8 or uint16, rounded. Floats run from 0 to 1."""
    if pixels.dtype == f"uint{bits}":
        return pixels
    if pixels.dtype.kind == "f":
        return to_integers(pixels, bits)
    return pixels * np.uint16(257) if bits == 16 else cv2.convertScaleAbs(pixels, alpha=1 / 257)
