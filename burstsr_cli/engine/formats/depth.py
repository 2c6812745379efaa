"""Depth maps: their files, units and holes."""

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import ArrayLike

from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.images import PREVIEW_ENDING, encode_image, read_image
from burstsr_cli.engine.formats.listing import find_files
from burstsr_cli.engine.formats.pictures.decoding import check_size

TIFF_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
PICTURE_TYPES = {".png": ("uint8", "uint16"), ".tif": TIFF_TYPES, ".tiff": TIFF_TYPES, ".pfm": ("float32",)}
DEPTH_SUFFIXES = frozenset({*PICTURE_TYPES, ".npy"})
MAX_DEPTH_PIXELS = 64_000_000
NO_READING = 65535
# A 16-bit map that was turned into metres keeps that mark, divided by its units a metre: millimetres,
# RealSense's quarters and tenths of them, TUM's 5000 and KITTI's 256. In centimetres it is 6553.5.
FLOAT_MARKS = tuple(NO_READING / units for units in (1000, 4000, 10000, 5000, 256, 10))
MASK_ENDING = ".mask.png"
UNITS = {"mm": 1000.0, "cm": 100.0, "m": 1.0}


def find_depth_files(inputs: Iterable[Path]) -> list[Path]:
    """Files as named, and the maps under folders: not previews, masks or colour frames named as such."""
    files = []
    for path in inputs:
        found = find_files([path], DEPTH_SUFFIXES, "depth maps (PNG, TIFF, PFM or .npy)")
        maps = [
            file
            for file in found
            if not file.name.lower().endswith((PREVIEW_ENDING, MASK_ENDING, ".color.png"))
        ]
        files += maps or found
    return list({file.absolute(): file for file in files}.values())


def parse_units(text: str | None) -> float | None:
    """Units a metre, from a unit's name or a number."""
    if text is None:
        return None
    try:
        count = UNITS.get(text.strip().lower()) or float(text)
    except ValueError:
        count = math.nan
    if not 0 < count < math.inf:
        raise UsageError(f"--units takes mm, cm, m or the units in a metre, such as 5000, not '{text}'")
    return count


def readings(depth: np.ndarray, invalid: float | Sequence[float] = ()) -> np.ndarray:
    """(H, W) float32 in the same unit, with 0 for each hole.

    Holes are 0 or less, nan, infinity, 65535, the `invalid` values, and one of FLOAT_MARKS.
    """
    with np.errstate(over="ignore"):
        plane = depth.reshape(plane_shape(depth.shape)).astype(np.float32, order="C")
        is_float = depth.dtype.kind == "f"
        named = np.ravel(invalid).astype(depth.dtype if is_float else float).astype(np.float32)
    plane[~((plane > 0) & (plane < np.inf)) | (plane == NO_READING)] = 0
    for value in named[np.isfinite(named)]:
        plane[is_about(plane, value)] = 0
    # No reading can lie beyond the mark, so anywhere else such a value is a real one.
    if is_float and is_about(greatest := plane.max(initial=0), np.array(FLOAT_MARKS)).any():
        plane[plane == greatest] = 0
    return plane


def is_about(values: ArrayLike, mark: ArrayLike) -> np.ndarray:
    """Multiplying by 0.001 and dividing by 1000 can differ in the last bit of a float32."""
    return np.isclose(values, mark, rtol=2e-7, atol=0)


def in_metres(depth: np.ndarray, units: float | None = None, invalid: Sequence[float] = ()) -> np.ndarray:
    """`readings` in metres. Without `units` a metre, integers are millimetres and floats are metres."""
    return readings(depth, invalid) / np.float32(units or (1 if depth.dtype.kind == "f" else 1000))


def plane_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Without the single channel that some programs put first or last."""
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        return shape[:2] if shape[2] == 1 else shape[1:]
    return shape


def flaw(depth: np.ndarray) -> str | None:
    """Why this array is no depth map."""
    if len(plane_shape(depth.shape)) != 2 or not depth.size:
        return f"a depth map has one value a pixel, (H, W), and this has the shape {depth.shape}"
    return None if depth.dtype.kind in "iuf" else f"a depth map holds numbers, not {depth.dtype}"


def read_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")  # reads the header alone, and never a pickle
    except Exception as error:  # numpy lets its header parser's errors through, of many kinds
        if isinstance(error, OSError) and error.filename:
            raise
        raise FileError(path, "not a .npy file of numbers, or a damaged or cut one") from error


def read_picture(path: Path) -> np.ndarray:
    image = read_image(path, max_pixels=MAX_DEPTH_PIXELS)
    if image.ndim == 3:
        grey, colours = image[..., :1], image[..., 1:3]
        if image.shape[2] < 3 or not np.array_equal(np.broadcast_to(grey, colours.shape), colours, True):
            raise FileError(path, "is a colour picture, not a depth map")
        image = grey[..., 0]
    if path.suffix.lower() in (".tif", ".tiff"):
        with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
            if any(not page.aspage().is_reduced for page in islice(tiff.pages, 1, 8)):
                raise FileError(path, "holds several frames; save each as its own file")
    return image


def read_depth(path: Path) -> np.ndarray:
    """The values as stored, in the file's own type and unit."""
    if path.suffix.lower() not in DEPTH_SUFFIXES:
        raise FileError(path, "not a depth map: those are PNG, TIFF, PFM or .npy files")
    depth = read_array(path) if path.suffix.lower() == ".npy" else read_picture(path)
    if cause := flaw(depth):
        raise FileError(path, cause)
    height, width = plane_shape(depth.shape)
    check_size(path, width, height, MAX_DEPTH_PIXELS)
    return np.array(depth)


def encode_pfm_like(depth: np.ndarray, source: Path) -> bytes:
    """With the scale in `source`'s header. OpenCV divides by it and most readers do not, so it must stay."""
    scale = 1.0
    with source.open("rb") as file, suppress(ValueError, IndexError):  # it may be a PFM in name only
        scale = abs(float(file.read(128).split()[3]))
    header = f"Pf\n{depth.shape[1]} {len(depth)}\n{-scale}\n"
    return header.encode() + (depth[::-1] * scale).astype("<f4").tobytes()


def encode_depth(depth: np.ndarray, path: Path, source: Path | None = None) -> bytes:
    """In the format that `path` names, which must hold these values, read from `source`, as they are."""
    if source and path.suffix.lower() == source.suffix.lower() == ".pfm":
        return encode_pfm_like(depth, source)
    if (suffix := path.suffix.lower()) != ".npy":
        if depth.dtype.name not in PICTURE_TYPES[suffix]:
            raise FileError(path, f"this format cannot hold {depth.dtype.name} values; use .npy")
        return encode_image(depth.reshape(plane_shape(depth.shape)).astype(depth.dtype.name), suffix)
    file = io.BytesIO()
    np.save(file, depth)
    return file.getvalue()
