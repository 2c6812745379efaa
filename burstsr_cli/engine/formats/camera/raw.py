"""The one way to read a RAW file. LibRaw decodes it; its levels and its pattern are worked out here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rawpy
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera import damage, levels, matrices, opcodes, patterns
from burstsr_cli.engine.formats.camera.decoder import open_frame
from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ, Colour
from burstsr_cli.engine.formats.camera.shading import Shading
from burstsr_cli.engine.formats.camera.tags import (
    CFA_PATTERN,
    Tags,
    checking_tags,
    is_jpeg_xl,
    numbers,
    read_dng_tags,
)
from burstsr_cli.engine.formats.pictures.decoding import check_size
from burstsr_cli.engine.formats.pictures.orientation import upright
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES

RAW_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in "3fr arq arw cr2 cr3 crw dcr dng erf fff iiq k25 kdc mef mos mrw nef nrw orf ori pef raf "  # noqa: SIM905
    "raw rw2 rwl sr2 srf srw x3f".split()
)
DEVELOPED_SUFFIXES = PHOTO_SUFFIXES | {".avif", ".jxl"}
MAX_RAW_BYTES = 1 << 30
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # EXIF's value for each of LibRaw's `flip`
LINEAR_WHITE = 65535
MAX_PIXELS_A_BYTE = 32  # no camera packs more; some decoders make up what a cut file lacks
MAX_PERIOD = 8  # of a colour pattern, by the DNG specification
LOWEST_GAIN = 0.2  # of the highest, when demosaicking; a lower one would cost its channel too many bits


@contextmanager
def open_raw(path: Path, index: int = 0) -> Iterator[rawpy.RawPy]:
    """LibRaw's errors become a `FileError`, also those that only show when the pixels are read."""
    if not 0 < (size := path.stat().st_size) <= MAX_RAW_BYTES:
        raise FileError(path, "larger than the limit of 1 GB" if size else "the file is empty")
    try:
        with path.open("rb") as file, open_frame(file, index) as raw:
            check_size(path, raw.sizes.raw_width, raw.sizes.raw_height)
            yield raw
    except (rawpy.LibRawError, NotImplementedError) as error:
        if path.suffix.lower() in DEVELOPED_SUFFIXES:
            raise FileError(path, "a developed picture (JPEG or the like), not a camera RAW file") from error
        if isinstance(error, rawpy.LibRawFileUnsupportedError | NotImplementedError):
            kind = (
                "a DNG in JPEG XL, which LibRaw cannot"
                if is_jpeg_xl(path)
                else "not a RAW file that LibRaw can"
            )
            raise FileError(path, f"{kind} read") from error
        raise FileError(path, "a damaged or cut RAW file") from error


@dataclass(frozen=True)
class Sensor:
    """What it takes to merge and develop a frame. Places and sizes count from the visible area's corner."""

    path: Path
    size: tuple[int, int]  # height, width
    pattern: np.ndarray | None  # a square of 0, 1, 2 for R, G, B; None for full colour and for monochrome
    monochrome: bool
    ceiling: np.ndarray  # where each colour clips, up to 1. The samples that reach it are set to 1.
    blank_rows: int  # at the end, which damage or a border has left; the burst tells which
    shading: Shading | None  # not yet undone in the samples
    orientation: int
    crop: tuple[int, int, int, int] | None  # the maker's x, y, width, height
    pixel_aspect: float
    tags: Tags  # a DNG's own
    as_shot: np.ndarray  # white-balance gains, zeros if unknown
    stated_matrix: np.ndarray | None

    @cached_property
    def xyz_to_camera(self) -> np.ndarray:
        """Fitting it is slow, so that waits until a frame's colours are asked for."""
        if self.monochrome:
            return np.linalg.inv(SRGB_TO_XYZ)
        if self.stated_matrix is not None:
            return self.stated_matrix
        with open_raw(self.path) as raw:
            return matrices.fitted_matrix(raw)

    @cached_property
    def colour(self) -> Colour:
        return Colour() if self.monochrome else matrices.camera_colour(self.as_shot, self.xyz_to_camera)


def unusual_sensor(raw: rawpy.RawPy, tags: Tags) -> str | None:
    """What keeps these from being red, green and blue (or grey) samples on a square grid, if anything."""
    colours = raw.color_desc.decode("ascii", "replace")
    if raw.num_colors > 1 and set(colours) != set("RGB"):
        return f"from a four-colour sensor ({colours})"
    staggered = numbers(tags, Tag.CFALayout, 1)[0] != 1
    if staggered or raw.raw_image_visible.shape[:2] != (raw.sizes.height, raw.sizes.width):
        return "from a sensor with diagonal pixels (Super CCD)"
    return None


def lost_edge(raw: rawpy.RawPy, tags: Tags) -> tuple[int, int]:
    """The rows and columns of a DNG's active area that LibRaw leaves out, since it rounds the margins up."""
    margins = raw.sizes.top_margin, raw.sizes.left_margin
    top, left = numbers(tags, Tag.ActiveArea, margins).astype(int)[:2].tolist()
    return max(0, margins[0] - top), max(0, margins[1] - left)


def libraw_tile(raw: rawpy.RawPy) -> np.ndarray:
    """LibRaw's colour numbers, which index `color_desc` and its levels, from the visible area's corner on."""
    assert raw.raw_pattern is not None
    top, left, steps = raw.sizes.top_margin, raw.sizes.left_margin, range(len(raw.raw_pattern))
    return np.array([[raw.raw_color(top + y, left + x) for x in steps] for y in steps])


def colour_pattern(raw: rawpy.RawPy, tags: Tags, lost: tuple[int, int]) -> np.ndarray | None:
    """A DNG's own tags come first: LibRaw misreads a 4 x 4 pattern, and a 6 x 6 one behind margins."""
    if raw.num_colors == 1 or raw.raw_type == rawpy.RawType.Stack:
        return None
    if CFA_PATTERN in tags:
        shape = numbers(tags, Tag.CFARepeatPatternDim, (2, 2)).astype(int)
        planes = numbers(tags, CFA_PATTERN).astype(int)[: shape.prod()].reshape(shape)
        colours = numbers(tags, Tag.CFAPlaneColor, (0, 1, 2)).astype(int)[planes]
        if set(colours.flat) != {0, 1, 2} or shape.max() > MAX_PERIOD:
            raise ValueError("not a pattern of red, green and blue")
        return patterns.smallest_tile(np.roll(colours, (-lost[0], -lost[1]), (0, 1)))
    colours = np.array([b"RGB".index(letter) for letter in raw.color_desc])
    return patterns.smallest_tile(colours[libraw_tile(raw)])


def visible_counts(raw: rawpy.RawPy) -> np.ndarray:
    """(H, W, 1 or 3) uint16. LibRaw's fourth plane is blank, or the second green of a pixel-shift file."""
    counts = np.atleast_3d(raw.raw_image_visible)
    if counts.shape[2] == 4 and counts[::16, ::16, 3].any():
        green = cv2.addWeighted(counts[..., 1], 0.5, counts[..., 3], 0.5, 0)
        return np.dstack([counts[..., 0], green, counts[..., 2]])
    return counts[..., : 1 if raw.num_colors == 1 else 3]


def libraw_black(raw: rawpy.RawPy, planes: int, mosaic: bool) -> levels.Black:
    blacks = np.array(raw.black_level_per_channel, float)
    return levels.Black(blacks[libraw_tile(raw)][..., None] if mosaic else blacks[None, None, :planes])


def white_levels(raw: rawpy.RawPy, black: float, is_dng: bool) -> tuple[float, float | None]:
    """The count that stands for white, and a lower one up to which the maker vouches for the sensor.

    LibRaw's own white is often just the bit depth's, so the maker's replaces it. A DNG states both.
    """
    white, makers = raw.white_level, min(raw.camera_white_level_per_channel or [0])
    if not black + levels.LOWEST_CEILING * (white - black) <= makers < white:
        return white, None
    return (white, makers) if is_dng else (makers, None)


def makers_crop(raw: rawpy.RawPy, tags: Tags, lost: tuple[int, int]) -> tuple[int, int, int, int] | None:
    sizes = raw.sizes
    if Tag.DefaultCropSize in tags:
        x, y = (numbers(tags, Tag.DefaultCropOrigin, (0, 0)).astype(int) - lost[::-1]).clip(min=0).tolist()
        width, height = numbers(tags, Tag.DefaultCropSize).astype(int).tolist()
        width, height = min(width, sizes.width - x), min(height, sizes.height - y)
    else:
        x, y = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
        width, height = sizes.crop_width, sizes.crop_height
    fits = 0 <= x < x + width <= sizes.width and 0 <= y < y + height <= sizes.height
    return (x, y, width, height) if fits else None


def opcode_list(tags: Tags, code: int) -> bytes:
    return tags[code][1] if code in tags else b""


def decode(
    raw: rawpy.RawPy, path: Path, tags: Tags, user_black: float | None = None
) -> tuple[np.ndarray, Sensor]:
    counts, lost = visible_counts(raw), lost_edge(raw, tags)
    height, width, planes = counts.shape
    if height * width > MAX_PIXELS_A_BYTE * path.stat().st_size:
        raise FileError(path, "a cut RAW file: far too small for its pixels")
    pattern = colour_pattern(raw, tags, lost)

    black = levels.stated_black(tags, counts.shape, lost) or libraw_black(raw, planes, pattern is not None)
    if user_black is not None:
        black = levels.Black(np.full((1, 1, 1), user_black))
    white, linear_limit = white_levels(raw, black.highest, bool(tags))
    if not white > black.highest:
        raise FileError(path, "its white level is not above its black level")
    samples = levels.linearise(counts, black, white)
    ceiling = levels.raise_clipped(samples, counts, pattern, black.highest, white, linear_limit)

    if pattern is not None:
        bad = opcodes.marked_pixels(opcode_list(tags, Tag.OpcodeList1), raw.raw_image, raw.tone_curve)
        if bad is not None:
            visible = bad[raw.sizes.top_margin :, raw.sizes.left_margin :][:height, :width]
            patterns.mend(samples[..., 0], pattern, visible)
    active_area = height + lost[0], width + lost[1]
    gain_maps = opcodes.gain_maps(opcode_list(tags, Tag.OpcodeList2), *active_area)
    shading = Shading(gain_maps, active_area, lost, pattern) if gain_maps else None
    if shading:
        shading.even_out(samples[..., 0])
    sensor = Sensor(
        path=path,
        size=(height, width),
        pattern=pattern,
        monochrome=raw.num_colors == 1,
        ceiling=ceiling,
        blank_rows=damage.blank_rows(counts, tags, black.highest, white),
        shading=shading,
        orientation=ORIENTATIONS[raw.sizes.flip],
        crop=makers_crop(raw, tags, lost),
        pixel_aspect=raw.sizes.pixel_aspect,
        tags=tags,
        as_shot=np.array(raw.camera_whitebalance[:3]),
        stated_matrix=matrices.stated_matrix(raw),
    )
    return (samples if planes == 3 else samples[..., 0]), sensor


def checked_tags(raw: rawpy.RawPy, path: Path, index: int = 0) -> Tags:
    """A DNG's tags, once it is certain that the file's pixels are all there."""
    if tags := read_dng_tags(path, index):
        damage.check_segments(path, tags)
    else:
        damage.check_packed_tail(path, index, raw.raw_image_visible)
    return tags


def read_raw(path: Path, index: int = 0) -> tuple[np.ndarray, Sensor]:
    """The visible samples of the file's frame number `index`, unrotated: float32, black at 0 and white at 1.

    They are (H, W) for a mosaic or a monochrome sensor, and (H, W, 3) if the file is demosaicked already.
    """
    with open_raw(path, index) as raw, checking_tags(path):
        tags = checked_tags(raw, path, index)
        if cause := unusual_sensor(raw, tags):
            raise FileError(path, f"{cause}, which cannot be merged")
        return decode(raw, path, tags)


def libraw_linear(raw: rawpy.RawPy, **settings: object) -> np.ndarray:
    """LibRaw's demosaicked picture, with no curve and no turn: (H, W, 3) uint16."""
    return raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.PPG,
        user_flip=0,
        gamma=(1, 1),
        no_auto_bright=True,
        output_bps=16,
        **settings,  # type: ignore[arg-type]
    )


def to_counts(samples: np.ndarray, white: float = LINEAR_WHITE) -> np.ndarray:
    """Float samples as uint16 in which 1 is `white`, rounded and clipped."""
    return cv2.addWeighted(samples, white, samples, 0, 0, dtype=cv2.CV_16U)


def demosaicked(raw: rawpy.RawPy, samples: np.ndarray, sensor: Sensor) -> np.ndarray:
    """The `samples` of the open file as (H, W, 3) uint16. LibRaw does it, if it knows the pattern."""
    if sensor.pattern is None:
        return to_counts(samples)
    if not patterns.is_bayer(sensor.pattern):
        return to_counts(patterns.demosaic(samples, sensor.pattern))
    raw.raw_image_visible[:] = to_counts(samples)
    gains = np.clip(sensor.colour.gains / sensor.colour.gains.max(), LOWEST_GAIN, 1)
    image = libraw_linear(
        raw,
        output_color=rawpy.ColorSpace.raw,
        user_wb=[*gains, gains[1]],  # demosaicked unbalanced, edges get fringes
        highlight_mode=rawpy.HighlightMode.Ignore,
        user_black=0,
        user_cblack=[0] * 4,
        user_sat=LINEAR_WHITE,
        adjust_maximum_thr=0,
    )
    return cv2.transform(image, np.diag(1 / gains), dst=image)


def read_linear(path: Path, black: float | None = None) -> tuple[np.ndarray, Colour]:
    """A RAW file as upright, unbalanced camera RGB: (H, W, 3), clipping at `LINEAR_WHITE`.

    An unusual sensor, such as a four-colour one, is left to LibRaw: linear sRGB balanced for daylight.
    """
    with open_raw(path) as raw, checking_tags(path):
        if raw.num_colors == 1:
            raise FileError(path, "from a monochrome sensor, so it has no colours")
        tags, orientation = checked_tags(raw, path), ORIENTATIONS[raw.sizes.flip]
        if unusual_sensor(raw, tags):
            image = libraw_linear(raw, user_black=None if black is None else round(black))
            return upright(image, orientation), Colour()
        samples, sensor = decode(raw, path, tags, black)
        if damage.damaged_by_rows([sensor.blank_rows], len(samples))[0]:
            raise FileError(path, damage.ENDS_IN_ZEROS)
        image = demosaicked(raw, samples, sensor)
    if sensor.shading:
        lifted = image.astype(np.float32)
        sensor.shading.undo(lifted, *map(np.arange, sensor.size))
        image = to_counts(lifted, 1)
    return upright(image, orientation), sensor.colour
