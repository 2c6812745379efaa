"""DNG files: the tags that LibRaw does not hand out, and writing linear and mosaic files."""

import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import IFDRational, ImageFileDirectory_v2

from burstsr_cli import __version__
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.opcodes import enlarged
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor

Tags = dict[int, tuple[int, Any]]  # code -> TIFF type, value

MAX_DNG_BYTES = 2**32 - 2**24  # offsets have 32 bits, and the tags need room
MERGE_SOFTWARE = "burstsr merge"
CFA, LINEAR_RAW, D65 = 32803, 34892, 21
CARRIED_OVER = [
    Tag[name]
    for name in """
    Artist Copyright UniqueCameraModel CameraSerialNumber LensInfo DefaultScale BaselineExposure
    ColorMatrix1 ColorMatrix2 CameraCalibration1 CameraCalibration2 ForwardMatrix1 ForwardMatrix2
    CalibrationIlluminant1 CalibrationIlluminant2 AnalogBalance AsShotNeutral AsShotWhiteXY
    CameraCalibrationSignature ProfileCalibrationSignature ProfileName ProfileCopyright ProfileEmbedPolicy
    ProfileHueSatMapDims ProfileHueSatMapData1 ProfileHueSatMapData2 ProfileToneCurve
    ProfileLookTableDims ProfileLookTableData
    """.split()  # noqa: SIM905
] + [51107, 51108, 51109]  # the encodings of the profile's tables, and its exposure offset
READ = {*CARRIED_OVER, Tag.DefaultCropOrigin, Tag.DefaultCropSize, Tag.OpcodeList2, Tag.OpcodeList3}
READ |= {Tag.ActiveArea, Tag.BlackLevel}


def rational(value: float) -> IFDRational:
    """The nearest fraction whose two integers fit in 31 bits."""
    return IFDRational(
        *Fraction(value).limit_denominator(int(1e9 / max(1000, abs(value))) or 1).as_integer_ratio()
    )


def rationals(values: Iterable[float], signed: bool = False) -> tuple[int, tuple[IFDRational, ...]]:
    fractions = tuple(rational(float(value)) for value in values)
    return TiffTags.SIGNED_RATIONAL if signed else TiffTags.RATIONAL, fractions


def read_dng_tags(path: Path) -> Tags:
    """The colour and lens tags of a DNG's main directory and of its mosaic's. Other files have none."""
    if path.suffix.lower() != ".dng":
        return {}
    tags: Tags = {}
    with checking_tags(path), path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        first = tiff.pages.first
        mosaics = [page.aspage() for page in first.pages or () if page.aspage().photometric == CFA]
        for tag in (tag for page in (first, *mosaics[:1]) for tag in page.tags if tag.code in READ):
            if tag.dtype in (TiffTags.RATIONAL, TiffTags.SIGNED_RATIONAL):
                above, below = np.reshape(tag.value, (-1, 2)).T
                if below.all():
                    tags[tag.code] = rationals(above / below, tag.dtype == TiffTags.SIGNED_RATIONAL)
            else:
                value = tuple(tag.value.tolist()) if isinstance(tag.value, np.ndarray) else tag.value
                tags[tag.code] = int(tag.dtype), value
    return tags


def lost_edge(tags: Tags) -> tuple[int, int]:
    """The rows and columns of the active area that LibRaw leaves out, since it makes the margins even."""
    top, left = tags.get(Tag.ActiveArea, (0, (0, 0)))[1][:2]
    return int(top) % 2, int(left) % 2


def linearise(counts: np.ndarray, sensor: Sensor, tags: Tags) -> np.ndarray:
    """float32 with black at 0 and white at 1. LibRaw's black levels are out of phase after a `lost_edge`."""
    blacks = sensor.black
    if any(lost := lost_edge(tags)) and np.size(stated := tags.get(Tag.BlackLevel, (0, 0))[1]) == 4:
        blacks = np.roll(np.array(stated, np.float32).reshape(2, 2), lost, (0, 1))
    mosaic = counts.astype(np.float32)
    for row in (0, 1):
        black = np.resize(blacks[row], mosaic.shape[1])
        mosaic[row::2] -= black
        mosaic[row::2] /= np.float32(sensor.white) - black
    return mosaic


@contextmanager
def checking_tags(path: Path) -> Iterator[None]:
    """Turns what a tag of the wrong type or length causes into a `FileError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error) as error:
        raise FileError(path, "its DNG tags are damaged") from error


def with_white_balance(tags: Tags, gains: np.ndarray) -> Tags:
    kept = {code: tag for code, tag in tags.items() if code != Tag.AsShotWhiteXY}
    return kept | {Tag.AsShotNeutral: rationals(gains[1] / gains)}


def colour_tags(xyz_to_camera: np.ndarray, gains: np.ndarray) -> Tags:
    matrix = rationals(xyz_to_camera.ravel(), signed=True)
    return with_white_balance(
        {Tag.ColorMatrix1: matrix, Tag.CalibrationIlluminant1: (TiffTags.SHORT, D65)}, gains
    )


def shot_tags(shot: Shot) -> Tags:
    taken = shot.time.strftime("%Y:%m:%d %H:%M:%S") if shot.time else ""
    exif = {
        Tag.ExifVersion: b"0230",
        Tag.ExposureTime: rational(shot.seconds),
        Tag.FNumber: rational(shot.f_number),
        Tag.ISOSpeedRatings: min(round(shot.iso), 65535),
        Tag.FocalLength: rational(shot.focal_length),
        Tag.DateTimeOriginal: taken,
        Tag.LensModel: shot.lens,
    }
    texts = {Tag.Make: shot.make, Tag.Model: shot.model, Tag.DateTime: taken}
    tags: Tags = {code: (TiffTags.ASCII, text) for code, text in texts.items() if text}
    tags[Tag.UniqueCameraModel] = TiffTags.ASCII, shot.camera or "Unknown camera"
    tags[IFD.Exif] = TiffTags.LONG, {code: value for code, value in exif.items() if value}
    return tags


def merged_tags(shot: Shot, sensor: Sensor, scale: int, whole: bool) -> Tags:
    """The tags for a merge whose reference frame is `shot`.

    The default crop and the lens corrections hold for the `whole` frame only.
    """
    source = read_dng_tags(shot.path)
    tags = colour_tags(sensor.xyz_to_camera, sensor.colour.gains) | shot_tags(shot)
    tags |= {Tag.Orientation: (TiffTags.SHORT, sensor.orientation)}
    if sensor.pixel_aspect != 1:
        tags[Tag.DefaultScale] = rationals((sensor.pixel_aspect, 1))
    tags |= {code: source[code] for code in CARRIED_OVER if code in source}
    if Tag.AsShotWhiteXY in tags:
        del tags[Tag.AsShotNeutral]  # a DNG has one or the other
    crop = sensor.crop
    if Tag.DefaultCropSize in source:
        corner, size = source.get(Tag.DefaultCropOrigin, (0, (0, 0)))[1], source[Tag.DefaultCropSize][1]
        x, y, width, height = (int(value) for value in (*corner, *size))
        y, x = (max(0, edge - lost) for edge, lost in zip((y, x), lost_edge(source)))
        crop = x, y, min(width, shot.size[1] - x), min(height, shot.size[0] - y)
    if whole and crop and min(crop) >= 0:
        tags[Tag.DefaultCropOrigin] = TiffTags.LONG, (scale * crop[0], scale * crop[1])
        tags[Tag.DefaultCropSize] = TiffTags.LONG, (scale * crop[2], scale * crop[3])
    if whole and Tag.OpcodeList3 in source:
        tags[Tag.OpcodeList3] = TiffTags.UNDEFINED, enlarged(source[Tag.OpcodeList3][1], scale)
    write_dng(io.BytesIO(), np.zeros((1, 1)), tags)  # a tag that cannot be written fails now
    return tags


def write_dng(file: BinaryIO, pixels: np.ndarray, tags: Mapping[int, tuple[int, Any]]) -> None:
    """One uncompressed strip of uint16, which every converter opens."""
    height, width, channels = np.atleast_3d(pixels).shape
    common: Tags = {
        Tag.NewSubfileType: (TiffTags.LONG, 0),
        Tag.ImageWidth: (TiffTags.LONG, width),
        Tag.ImageLength: (TiffTags.LONG, height),
        Tag.BitsPerSample: (TiffTags.SHORT, (16,) * channels),
        Tag.Compression: (TiffTags.SHORT, 1),
        Tag.StripOffsets: (TiffTags.LONG, 0),  # Pillow adds the directory's end
        Tag.SamplesPerPixel: (TiffTags.SHORT, channels),
        Tag.RowsPerStrip: (TiffTags.LONG, height),
        Tag.StripByteCounts: (TiffTags.LONG, pixels.nbytes),
        Tag.PlanarConfiguration: (TiffTags.SHORT, 1),
        Tag.DNGVersion: (TiffTags.BYTE, bytes((1, 4, 0, 0))),
        Tag.DNGBackwardVersion: (TiffTags.BYTE, bytes((1, 3 if Tag.OpcodeList3 in tags else 1, 0, 0))),
    }
    directory = ImageFileDirectory_v2()
    for code, (kind, value) in {**common, **tags}.items():
        directory.tagtype[int(code)] = kind
        directory[int(code)] = value.encode(errors="replace") if isinstance(value, str) else value
    directory.save(file)
    file.write(np.ascontiguousarray(pixels, "<u2").data)


def write_linear_dng(file: BinaryIO, image: np.ndarray, tags: Tags) -> None:
    """`image` is (H, W, 3) uint16 camera RGB, not white-balanced, from 0 to `LINEAR_WHITE`."""
    layout: Tags = {
        Tag.Software: (TiffTags.ASCII, f"{MERGE_SOFTWARE} {__version__}"),
        Tag.PhotometricInterpretation: (TiffTags.SHORT, LINEAR_RAW),
        Tag.BlackLevel: (TiffTags.LONG, (0,) * 3),
        Tag.WhiteLevel: (TiffTags.LONG, (LINEAR_WHITE,) * 3),
    }
    write_dng(file, image, tags | layout)


def write_mosaic_dng(file: BinaryIO, mosaic: np.ndarray, black: int, white: int, tags: Tags) -> None:
    """`mosaic` is (H, W) uint16, RGGB. `tags` come from `colour_tags`, and may override the layout's."""
    layout: Tags = {
        Tag.UniqueCameraModel: (TiffTags.ASCII, "burstsr synthetic camera"),
        Tag.PhotometricInterpretation: (TiffTags.SHORT, CFA),
        Tag.CFARepeatPatternDim: (TiffTags.SHORT, (2, 2)),
        33422: (TiffTags.BYTE, bytes((0, 1, 1, 2))),  # TIFF/EP's CFAPattern
        Tag.BlackLevel: (TiffTags.LONG, black),
        Tag.WhiteLevel: (TiffTags.LONG, white),
    }
    write_dng(file, mosaic, layout | tags)
