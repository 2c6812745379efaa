"""The limits of size on picture files, and OpenCV's decoder within them."""

import io
from pathlib import Path

import cv2
import imagesize
import numpy as np

from burstsr_cli.engine.errors import FileError

MAX_PIXELS = 250_000_000
MAX_BYTES_A_PIXEL = 16
DAMAGED = "not a picture, or a damaged or cut one"


def check_size(path: Path, width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise FileError(path, f"{width} x {height} px is over the limit of {max_pixels / 1e6:.0f} megapixels")


def read_content(path: Path, max_pixels: int) -> bytes:
    """The file's bytes, unless it or the picture that its header claims is too large."""
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        if not 0 < size <= min(max_pixels * MAX_BYTES_A_PIXEL, 2**31 - 1):
            raise FileError(path, "the file is too large" if size else "the file is empty")
        file.seek(0)
        width, height = imagesize.get(file)
        check_size(path, width, height, max_pixels)
        file.seek(0)
        return file.read()


def decode_with_opencv(path: Path, content: bytes, flags: int, max_pixels: int) -> np.ndarray:
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise FileError(path, DAMAGED)
    check_size(path, image.shape[1], image.shape[0], max_pixels)
    return image
