"""Camera RAW files, through LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rawpy

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ, Colour, camera_to_srgb, upright
from burstsr_cli.engine.formats.images import PHOTO_SUFFIXES, check_size

RAW_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "3fr arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf ori pef raf raw "  # noqa: SIM905
    "rw2 rwl sr2 srf srw x3f".split()
)
DEVELOPED_SUFFIXES = PHOTO_SUFFIXES | {".heic", ".heif", ".avif", ".jxl"}
MAX_RAW_BYTES = 1 << 30
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's value for each of LibRaw's `flip`
LINEAR_WHITE = 65535


@contextmanager
def open_raw(path: Path) -> Iterator[rawpy.RawPy]:
    """LibRaw's errors become a `FileError`, also those that only show when the pixels are read."""
    if not 0 < (size := path.stat().st_size) <= MAX_RAW_BYTES:
        raise FileError(path, "larger than the limit of 1 GB" if size else "the file is empty")
    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            check_size(path, raw.sizes.raw_width, raw.sizes.raw_height)
            yield raw
    except (rawpy.LibRawError, NotImplementedError) as error:
        if path.suffix.lower() in DEVELOPED_SUFFIXES:
            raise FileError(path, "a developed picture (JPEG or the like), not a camera RAW file") from error
        if isinstance(error, rawpy.LibRawFileUnsupportedError | NotImplementedError):
            raise FileError(path, "not a RAW file that LibRaw can read") from error
        raise FileError(path, "a damaged or cut RAW file") from error


def applied_matrix(raw: rawpy.RawPy) -> np.ndarray:
    """The matrix that LibRaw develops with, fitted to its results: for some old cameras it is hidden.

    Afterwards `raw.sizes` are those of a half-size picture.
    """
    settings = {"half_size": True, "gamma": (1, 1), "no_auto_bright": True, "output_bps": 16}
    camera, srgb = (
        raw.postprocess(output_color=space, **settings)[::4, ::4].reshape(-1, 3) / LINEAR_WHITE  # type: ignore[arg-type]
        for space in (rawpy.ColorSpace.raw, rawpy.ColorSpace.sRGB)
    )
    unclipped = ((srgb > 0) & (srgb < 1)).all(1)
    pull = 0.01 * np.eye(3)  # towards the identity, for a grey scene
    return np.linalg.lstsq(np.vstack([camera[unclipped], pull]), np.vstack([srgb[unclipped], pull]))[0].T


def xyz_to_camera(raw: rawpy.RawPy) -> np.ndarray:
    """From the file's own matrix, or else from what LibRaw knows of the camera."""
    own, table = raw.color_matrix[:, :3].astype(float), raw.rgb_xyz_matrix[:3].astype(float)
    if abs(np.linalg.det(own)) < 1e-3:
        if abs(np.linalg.det(table)) > 1e-3:
            return table
        own = applied_matrix(raw)
    daylight = np.array(raw.daylight_whitebalance[:3])
    return np.linalg.inv(SRGB_TO_XYZ @ own * (daylight if daylight.all() else 1))


def camera_colour(raw: rawpy.RawPy, matrix: np.ndarray) -> Colour:
    """The as-shot white balance (daylight where there is none), with the camera's XYZ `matrix`."""
    gains = np.array(raw.camera_whitebalance[:3])
    if not (np.isfinite(gains).all() and gains.min() > 0):
        gains = 1 / (matrix @ SRGB_TO_XYZ).sum(1)
    return Colour(gains / gains[1], camera_to_srgb(matrix))


def read_linear(path: Path, black: int | None = None) -> tuple[np.ndarray, Colour]:
    """A RAW file as upright, unbalanced camera RGB: (H, W, 3), clipping at `LINEAR_WHITE`.

    A four-colour sensor has no RGB of its own, and gives linear sRGB balanced for daylight.
    """
    with open_raw(path) as raw:
        if raw.num_colors < 3:
            raise FileError(path, "from a monochrome sensor, so it has no colours")
        rgb = raw.num_colors == 3
        flip, colour = raw.sizes.flip, camera_colour(raw, xyz_to_camera(raw)) if rgb else Colour()
        # demosaicked unbalanced, edges get fringes
        gains = np.clip(colour.gains / colour.gains.max(), 0.2, 1)
        image = raw.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
            output_color=rawpy.ColorSpace.raw if rgb else rawpy.ColorSpace.sRGB,
            user_wb=[*gains, gains[1]] if rgb else None,
            highlight_mode=rawpy.HighlightMode.Ignore if rgb else rawpy.HighlightMode.Clip,
            user_flip=0,
            user_black=black,
            gamma=(1, 1),
            no_auto_bright=True,
            output_bps=16,
        )
    return upright(cv2.transform(image, np.diag(1 / gains), dst=image), ORIENTATIONS[flip]), colour


def unusable_sensor(raw: rawpy.RawPy) -> str | None:
    """Why this is no Bayer mosaic, if it is not."""
    if raw.num_colors == 1:
        return "from a monochrome sensor"
    if sorted(set(raw.color_desc.decode("ascii", "replace"))) != ["B", "G", "R"]:
        return f"from a four-colour sensor ({raw.color_desc.decode('ascii', 'replace')})"
    if (pattern := raw.raw_pattern) is None:
        return "already demosaicked (a linear DNG, sRAW or Foveon file)"
    if len(pattern) == 6:
        return "from an X-Trans sensor"
    if bytes(raw.color_desc[i] for i in pattern.flat) not in (b"RGGB", b"GRBG", b"GBRG", b"BGGR"):
        return "from a Quad Bayer sensor, or one with another unusual pattern"
    if raw.raw_image_visible.shape != (raw.sizes.height, raw.sizes.width):
        return "from a sensor with diagonal pixels (Super CCD)"
    return None


@dataclass(frozen=True)
class Sensor:
    """What it takes to read and develop a mosaic. Places and sizes count from the visible area's corner."""

    red: tuple[int, int]  # row and column of the first red sample
    black: np.ndarray  # (2, 2), laid out as the mosaic's corner is
    white: float
    colour: Colour
    xyz_to_camera: np.ndarray
    orientation: int
    crop: tuple[int, int, int, int] | None  # the maker's x, y, width, height
    pixel_aspect: float


def read_mosaic(path: Path) -> tuple[np.ndarray, Sensor]:
    """The visible Bayer samples as stored, (H, W) uint16, unrotated."""
    with open_raw(path) as raw:
        if cause := unusable_sensor(raw):
            raise FileError(path, f"{cause}; merging needs Bayer RAW files")
        if 32 * path.stat().st_size < raw.raw_image_visible.size:  # some decoders make up what is missing
            raise FileError(path, "a cut RAW file: far too small for its pixels")
        sizes, pattern, mosaic = raw.sizes, raw.raw_pattern, raw.raw_image_visible.copy()
        assert pattern is not None
        corner = np.roll(pattern, (-sizes.top_margin, -sizes.left_margin), (0, 1))
        row, column = np.argwhere(corner == raw.color_desc.index(b"R"))[0]
        black = np.array(raw.black_level_per_channel, np.float32)[corner]
        if raw.white_level <= black.max():
            raise FileError(path, "its white level is not above its black level")
        x, y = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
        fits = 0 <= x < x + sizes.crop_width <= sizes.width and 0 <= y < y + sizes.crop_height <= sizes.height
        sensor = Sensor(
            red=(int(row), int(column)),
            black=black,
            white=raw.white_level,
            colour=camera_colour(raw, matrix := xyz_to_camera(raw)),
            xyz_to_camera=matrix,
            orientation=ORIENTATIONS[sizes.flip],
            crop=(x, y, sizes.crop_width, sizes.crop_height) if fits else None,
            pixel_aspect=sizes.pixel_aspect,
        )
        return mosaic, sensor
