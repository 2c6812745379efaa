"""The bilinear baseline, made while scoring, and without torch: a burst's first frame, enlarged."""

from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.datasets.burst_sets import RGB, StoredBurst
from burstsr_cli.engine.formats.datasets.challenge import PNG_WHITE
from burstsr_cli.engine.formats.images import read_rgb, to_float
from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear

BASELINE = "Bilinear"


def simulated_frame(burst: StoredBurst) -> Path | None:
    """The first frame of a burst that `synth` stored as a camera would, in DNG or JPEG files."""
    folder = burst.folder.absolute().parent.parent / "bursts" / burst.folder.absolute().name
    return next(
        (path for suffix in ("dng", "jpg") if (path := folder / f"frame_00.{suffix}").is_file()), None
    )


def has_frames(burst: StoredBurst) -> bool:
    return bool(burst.frames or simulated_frame(burst))


def first_frame(burst: StoredBurst) -> np.ndarray:
    """Linear (h, w, 3). Of a mosaic that is the red, the first green and the blue plane."""
    if burst.frames or not (path := simulated_frame(burst)):
        return burst.read(1)[0, RGB].transpose(1, 2, 0)
    if path.suffix == ".jpg":
        return srgb_to_linear(to_float(read_rgb(path)))
    from burstsr_cli.engine.formats.camera.raw import read_raw  # LibRaw is slow to import

    mosaic = read_raw(path)[0]
    if mosaic.ndim != 2 or any(side % 2 for side in mosaic.shape):
        raise FileError(path, "is not a mosaic as `burstsr synth` writes it")
    return np.dstack([mosaic[::2, ::2], mosaic[::2, 1::2], mosaic[1::2, 1::2]])


def bilinear(burst: StoredBurst, size: tuple[int, ...]) -> np.ndarray:
    """(3, H, W), clipped and cut to 14 bits, as a prediction's file would hold it."""
    image = cv2.resize(np.ascontiguousarray(first_frame(burst), np.float32), size[::-1])
    return np.ascontiguousarray(np.floor(image.clip(0, 1) * PNG_WHITE).transpose(2, 0, 1) / PNG_WHITE)
