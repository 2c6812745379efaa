"""Pictures as bare arrays: data files in OpenCV's channel order, and photos as RGB. See also `pictures`."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.pictures import jpeg
from burstsr_cli.engine.formats.pictures.decoding import (
    MAX_PIXELS,
    decode_with_opencv,
    read_content,
)
from burstsr_cli.engine.formats.pictures.headers import refusing_damage
from burstsr_cli.engine.formats.pictures.reading import read_picture
from burstsr_cli.engine.formats.pictures.writing import JPEG_QUALITY

PREVIEW_ENDING = ".preview.png"  # of pictures that are only for looking at


def read_image(path: Path, flags: int = cv2.IMREAD_UNCHANGED, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """Pixels as `cv2.imread` gives them with these flags: by default as stored, in OpenCV's channel order."""
    content = read_content(path, max_pixels)
    if content.startswith(jpeg.SIGNATURE):  # OpenCV would paint what is lost grey
        with refusing_damage(path):
            jpeg.decode_jpeg(content)
    return decode_with_opencv(path, content, flags, max_pixels)


def read_rgb(path: Path, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    """(H, W, 3) RGB in the file's own depth, upright by its EXIF tag. Grey is repeated, alpha dropped."""
    return read_picture(path, max_pixels).rgb


def to_float(image: np.ndarray) -> np.ndarray:
    """float32, with the integer types' full range as 0..1."""
    peak = np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1
    return np.divide(image, peak, dtype=np.float32)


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
