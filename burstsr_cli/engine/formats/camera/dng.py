"""The tags that every DNG of ours has, and writing a mosaic as one."""

from typing import BinaryIO

import numpy as np
from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.formats.camera import tiff
from burstsr_cli.engine.formats.camera.exif import Shot
from burstsr_cli.engine.formats.camera.tags import (
    CFA,
    CFA_PATTERN,
    FURTHER_ILLUMINANTS,
    Tags,
    rational,
    rationals,
)

MERGE_SOFTWARE = "burstsr merge"
D65 = 21


def version_tags(tags: Tags) -> Tags:
    """The version of the specification that has all these tags, and the oldest reader that will do."""
    version = 6 if any(code in FURTHER_ILLUMINANTS for code in tags) else 4
    oldest = 4 if Tag.SampleFormat in tags else 3 if Tag.OpcodeList3 in tags else 1
    return {
        Tag.DNGVersion: (TiffTags.BYTE, bytes((1, version, 0, 0))),
        Tag.DNGBackwardVersion: (TiffTags.BYTE, bytes((1, oldest, 0, 0))),
    }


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
    layout |= tiff.pixel_tags(np.atleast_3d(mosaic).shape, 16, tiff.UNCOMPRESSED) | version_tags(tags)
    file.write(tiff.header())
    tiff.append_strip(file, layout | tags, mosaic.astype("<u2").tobytes())
