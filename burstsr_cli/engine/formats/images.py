"""Picture files. Everything goes through OpenCV, the one reader at hand that keeps 16 bits a channel."""

import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import imagesize
import numpy as np

from burstsr_cli.engine.errors import FileError

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"})
PREVIEW_ENDING = ".preview.png"  # of pictures that are only for looking at
MAX_PIXELS = 250_000_000
MAX_BYTES_A_PIXEL = 16
JPEG_QUALITY = 95


def check_size(path: Path, width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise FileError(path, f"{width} x {height} px is over the limit of {max_pixels / 1e6:.0f} megapixels")


def read_image(path: Path, flags: int = cv2.IMREAD_UNCHANGED, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Pixels as `cv2.imread` gives them with these flags: by default as stored, in OpenCV's channel order."""
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        if not 0 < size <= min(max_pixels * MAX_BYTES_A_PIXEL, 2**31 - 1):
            raise FileError(path, "the file is too large" if size else "the file is empty")
        file.seek(0)
        width, height = imagesize.get(file)
        check_size(path, width, height, max_pixels)
        file.seek(0)
        content = np.frombuffer(file.read(), np.uint8)
    try:
        image = cv2.imdecode(content, flags)
    except cv2.error:
        image = None
    if image is None:
        raise FileError(path, "not a picture, or a damaged or cut one")
    check_size(path, image.shape[1], image.shape[0], max_pixels)
    return image


def read_rgb(path: Path, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """(H, W, 3) RGB in the file's own depth, upright by its EXIF tag. Grey is repeated, alpha dropped."""
    image = read_image(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH, max_pixels)
    if image.dtype not in (np.uint8, np.uint16, np.float32):
        raise FileError(path, f"pixels of type {image.dtype} are not supported")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, dst=image)


def to_float(image: np.ndarray) -> np.ndarray:
    """float32, with the integer types' full range as 0..1."""
    peak = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
    return np.divide(image, peak, dtype=np.float32)


def to_integers(image: np.ndarray, bits: int = 8) -> np.ndarray:
    """0..1, clipped and rounded to 8 or 16 bits."""
    return (np.clip(image, 0, 1) * (2**bits - 1) + 0.5).astype(f"uint{bits}")


def encode_image(image: np.ndarray, suffix: str, options: Sequence[int] = ()) -> bytes:
    """The file's bytes for pixels in OpenCV's channel order: the inverse of `read_image`."""
    if suffix.lower() in (".jpg", ".jpeg"):
        options = (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY, *options)
    if suffix.lower() in (".tif", ".tiff"):  # LZW is slow, and gains nothing on 16-bit photos
        options = (cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_NONE, *options)
    done, content = cv2.imencode(suffix, image, options)
    if not done:
        raise FileError(f"*{suffix}", f"the format cannot hold {image.shape[1]} x {image.shape[0]} px")
    return content.tobytes()


def encode_rgb(image: np.ndarray, suffix: str) -> bytes:
    """The file's bytes for (H, W, 3) RGB of 8 or 16 bits."""
    return encode_image(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), suffix)
