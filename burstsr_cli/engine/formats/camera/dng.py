"""Writing DNG files, linear and mosaic."""

import io
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from burstsr_cli import __version__
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.opcodes import enlarged
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor
from burstsr_cli.engine.formats.camera.tags import (
    CARRIED_OVER,
    CFA,
    CFA_PATTERN,
    LINEAR_RAW,
    Tags,
    rational,
    rationals,
)

MERGE_SOFTWARE = "burstsr merge"
D65 = 21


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
    source = sensor.tags
    tags = colour_tags(sensor.xyz_to_camera, sensor.colour.gains) | shot_tags(shot)
    tags |= {Tag.Orientation: (TiffTags.SHORT, sensor.orientation)}
    if sensor.pixel_aspect != 1:
        tags[Tag.DefaultScale] = rationals((sensor.pixel_aspect, 1))
    tags |= {code: source[code] for code in CARRIED_OVER if code in source}
    if Tag.AsShotWhiteXY in tags:
        del tags[Tag.AsShotNeutral]  # a DNG has one or the other
    crop = sensor.crop
    if whole and crop:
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
        CFA_PATTERN: (TiffTags.BYTE, bytes((0, 1, 1, 2))),
        Tag.BlackLevel: (TiffTags.LONG, black),
        Tag.WhiteLevel: (TiffTags.LONG, white),
    }
    write_dng(file, mosaic, layout | tags)
