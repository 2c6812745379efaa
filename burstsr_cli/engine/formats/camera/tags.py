"""Reading the tags of a DNG that LibRaw does not hand out (DNG 1.7 specification, chapter 4)."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational

from burstsr_cli.engine.errors import FileError

Tags = dict[int, tuple[int, Any]]  # code -> TIFF type, value

CFA, LINEAR_RAW = 32803, 34892  # the two values of PhotometricInterpretation that raw pixels have
FLOATING_POINT = 3  # as a SampleFormat, and as a Predictor
JPEG_XL = 52546  # as a Compression
CFA_PATTERN = 33422  # TIFF/EP's tag; Pillow gives its name to EXIF's
RATIONAL_TYPES = TiffTags.RATIONAL, TiffTags.SIGNED_RATIONAL
# Since DNG 1.6: a third illuminant with its matrices and table, and the data of custom illuminants.
ILLUMINANT_DATA = (52533, 52534, 52535)
FURTHER_ILLUMINANTS = (52529, 52530, 52531, 52532, 52537, *ILLUMINANT_DATA)
# Tags that describe the camera and its colours, and so hold for a merge as they do for its frames.
CARRIED_OVER = [
    *(
        Tag[name]
        for name in """
        Artist Copyright UniqueCameraModel CameraSerialNumber LensInfo DefaultScale BaselineExposure
        ColorMatrix1 ColorMatrix2 CameraCalibration1 CameraCalibration2 ForwardMatrix1 ForwardMatrix2
        CalibrationIlluminant1 CalibrationIlluminant2 AnalogBalance AsShotNeutral AsShotWhiteXY
        CameraCalibrationSignature ProfileCalibrationSignature ProfileName ProfileCopyright ProfileEmbedPolicy
        ProfileHueSatMapDims ProfileHueSatMapData1 ProfileHueSatMapData2 ProfileToneCurve
        ProfileLookTableDims ProfileLookTableData
        """.split()  # noqa: SIM905
    ),
    *(51107, 51108, 51109, 51110),  # the encodings of the profile's tables, its exposure offset and its black
    *FURTHER_ILLUMINANTS,
]
LAYOUT = [
    CFA_PATTERN,
    *(
        Tag[name]
        for name in """
        Compression SampleFormat TileWidth StripOffsets StripByteCounts TileOffsets TileByteCounts ActiveArea
        CFARepeatPatternDim CFAPlaneColor CFALayout DefaultCropOrigin DefaultCropSize
        BlackLevel BlackLevelRepeatDim BlackLevelDeltaH BlackLevelDeltaV WhiteLevel
        OpcodeList1 OpcodeList2 OpcodeList3 XMLPacket
        """.split()  # noqa: SIM905
    ),
]
READ = frozenset(CARRIED_OVER + LAYOUT)


def rational(value: float) -> IFDRational:
    """The nearest fraction whose two integers fit in 31 bits."""
    largest_denominator = int(1e9 / max(1000, abs(value))) or 1
    return IFDRational(*Fraction(value).limit_denominator(largest_denominator).as_integer_ratio())


def rationals(values: Iterable[float], signed: bool = False) -> tuple[int, tuple[IFDRational, ...]]:
    fractions = tuple(rational(float(value)) for value in values)
    return TiffTags.SIGNED_RATIONAL if signed else TiffTags.RATIONAL, fractions


def numbers(tags: Tags, code: int, default: Any = ()) -> np.ndarray:
    """A tag's values as a row of floats, whatever type the file gave them."""
    value = tags[code][1] if code in tags else default
    return np.array(list(value) if isinstance(value, bytes) else value, float).ravel()


@contextmanager
def checking_tags(path: Path) -> Iterator[None]:
    """Turns what a tag of the wrong type or length causes into a `FileError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error) as error:
        raise FileError(path, "its DNG tags are damaged") from error


def raw_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """The directories that hold full-size raw pixels, in the order in which LibRaw counts them."""
    pages = [page.aspage() for top in tiff.pages for page in (top, *(top.aspage().pages or ()))]
    return [page for page in pages if page.photometric in (CFA, LINEAR_RAW) and not page.subfiletype]


def tag_value(tag: tifffile.TiffTag, tiff: tifffile.TiffFile) -> Any:
    """None for a fraction over 0, which stands for "unknown"."""
    if tag.code in ILLUMINANT_DATA and tiff.byteorder == ">":  # a short, then longs; we write little-endian
        return tag.value[1::-1] + np.frombuffer(tag.value, ">u4", offset=2).astype("<u4").tobytes()
    if tag.dtype not in RATIONAL_TYPES:
        return tuple(tag.value.tolist()) if isinstance(tag.value, np.ndarray) else tag.value
    # tifffile hands out only the first half of a list of over 1024 fractions, such as a black level by row.
    tiff.filehandle.seek(tag.valueoffset)
    integers = tiff.byteorder + ("i4" if tag.dtype == TiffTags.SIGNED_RATIONAL else "u4")
    pairs = np.frombuffer(tiff.filehandle.read(8 * tag.count), integers).reshape(-1, 2)
    return tuple(IFDRational(*pair) for pair in pairs.tolist()) if pairs[:, 1].all() else None


def read_dng_tags(path: Path, index: int = 0) -> Tags:
    """The tags of a DNG's main directory, and of its frame number `index`. Other files have none."""
    if path.suffix.lower() != ".dng":
        return {}
    with checking_tags(path), path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        pages = [tiff.pages.first, *raw_pages(tiff)[index : index + 1]]
        found = {tag.code: tag for page in pages for tag in page.tags if tag.code in READ}
        values = {code: (int(tag.dtype), tag_value(tag, tiff)) for code, tag in found.items()}
    return {code: tag for code, tag in values.items() if tag[1] is not None}


def is_jpeg_xl(path: Path) -> bool:
    with suppress(FileError):
        return JPEG_XL in numbers(read_dng_tags(path), Tag.Compression)
    return False


def count_frames(path: Path) -> int:
    """Pixel shift puts several exposures in one DNG or PEF, as directories of the same size.

    Further frames in other formats are no exposures of their own, such as half of a Canon's dual pixels.
    """
    if path.suffix.lower() in (".dng", ".pef"):
        with (
            suppress(FileError, OSError),
            checking_tags(path),
            path.open("rb") as file,
            tifffile.TiffFile(file) as tiff,
        ):
            kinds = [(page.shape, page.photometric) for page in raw_pages(tiff)]
            return len(list(takewhile(lambda kind: kind == kinds[0], kinds))) or 1
    return 1
