"""The challenge track's files: 16-bit PNGs holding value x 2^14, in OpenCV's channel order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import encode_image, read_image

PNG_WHITE = 2**14  # the count that stands for 1
MAX_PIXELS = 64_000_000
FRAME_NAME = re.compile(r"im_raw_\d+\.png", re.IGNORECASE)
TRUTH_NAME = "im_rgb.png"


def frame_name(index: int) -> str:
    return f"im_raw_{index:02d}.png"


def read_counts(path: Path, channels: int) -> np.ndarray:
    """A 16-bit PNG's integers, (channels, H, W): R, G, G, B planes or R, G, B."""
    image = np.atleast_3d(read_image(path, max_pixels=MAX_PIXELS))
    if image.dtype != np.uint16:
        raise FileError(path, f"has {8 * image.itemsize} bits a channel, and needs 16")
    if image.shape[2] != channels:
        raise FileError(path, f"has {image.shape[2]} channels, and needs {channels}")
    return image.transpose(2, 0, 1)


def read_frames(paths: Sequence[Path]) -> np.ndarray:
    """A burst's integers, (N, 4, h, w)."""
    frames = [read_counts(path, 4) for path in paths]
    for path, frame in zip(paths, frames):
        if frame.shape != frames[0].shape:
            raise FileError(path, f"differs in size from {paths[0].name}")
    return np.stack(frames)


def to_linear(counts: np.ndarray) -> np.ndarray:
    return np.divide(counts, PNG_WHITE, dtype=np.float32)


def encode_linear(image: np.ndarray) -> bytes:
    """The PNG for a frame, a truth or a prediction, (C, H, W): clipped to 0..1, and truncated."""
    return encode_image((np.clip(image, 0, 1) * PNG_WHITE).astype(np.uint16).transpose(1, 2, 0), ".png")
