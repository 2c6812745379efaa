"""A merge as a linear DNG: compressed without loss, with a preview, a thumbnail and its frame's tags."""

import io
import math
from dataclasses import dataclass
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from burstsr_cli import __version__
from burstsr_cli.engine.formats.camera import tiff
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE, colour_tags, version_tags
from burstsr_cli.engine.formats.camera.opcodes import enlarged
from burstsr_cli.engine.formats.camera.raw import LINEAR_WHITE, Sensor, opcode_list, to_counts
from burstsr_cli.engine.formats.camera.tags import CARRIED_OVER, LINEAR_RAW, Tags, numbers, rationals
from burstsr_cli.engine.formats.pictures.tags import Exif, encode_directory

REDUCED = 1  # the NewSubfileType of a preview
RGB, YCBCR = 2, 6
SRGB_PREVIEW = 2
THUMBNAIL_SIDE, PREVIEW_SIDE = 256, 1600
PREVIEW_QUALITY = 85
PREVIEW_SHRINK = 2  # at least, so that a small merge's preview does not outweigh its pixels
FLOAT_WHITE = 32767  # the most that LibRaw, which turns floats into integers, does not scale down
SPARE_ROWS = 2  # RawTherapee before 5.12 opens a file's largest picture, and cannot read the floats
OF_ANY_SENSOR = {Tag.Artist, Tag.Copyright, Tag.UniqueCameraModel, Tag.CameraSerialNumber, Tag.LensInfo}
OF_ANY_SENSOR |= {Tag.DefaultScale, Tag.BaselineExposure}


@dataclass(frozen=True)
class Storage:
    """How a merge's values become the file's."""

    headroom: float = 1  # the value that is stored as white; BaselineExposure brings the brightness back
    floating: bool = False


def merged_tags(sensor: Sensor, exif: Exif, scale: int, whole: bool) -> Tags:
    """The tags for a merge that starts from this frame.

    The default crop and the lens corrections hold for the `whole` frame only.
    """
    texts = {code: text for code, text in exif.image.items() if isinstance(text, str)}
    # Pillow has read the file's bytes as Latin-1, whatever they were.
    tags: Tags = {code: (TiffTags.ASCII, text.encode("latin-1", "replace")) for code, text in texts.items()}
    camera = " ".join(texts[code] for code in (Tag.Make, Tag.Model) if code in texts)
    tags[Tag.UniqueCameraModel] = TiffTags.ASCII, camera or "Unknown camera"
    tags[Tag.Software] = TiffTags.ASCII, f"{MERGE_SOFTWARE} {__version__}"
    tags[Tag.Orientation] = TiffTags.SHORT, sensor.orientation
    if Tag.LensSpecification in exif.photo:
        tags[Tag.LensInfo] = TiffTags.RATIONAL, exif.photo[Tag.LensSpecification]
    if sensor.pixel_aspect != 1:
        tags[Tag.DefaultScale] = rationals((sensor.pixel_aspect, 1))
    if not sensor.monochrome:
        tags |= colour_tags(sensor.xyz_to_camera, sensor.colour.gains)
    carried = OF_ANY_SENSOR if sensor.monochrome else CARRIED_OVER
    tags |= {code: sensor.tags[code] for code in carried if code in sensor.tags}
    if Tag.AsShotWhiteXY in tags:
        del tags[Tag.AsShotNeutral]  # a DNG has one or the other
    if whole and sensor.crop:
        x, y, width, height = (scale * number for number in sensor.crop)
        tags[Tag.DefaultCropOrigin] = TiffTags.LONG, (x, y)
        tags[Tag.DefaultCropSize] = TiffTags.LONG, (width, height)
    if whole and Tag.OpcodeList3 in sensor.tags:
        tags[Tag.OpcodeList3] = TiffTags.UNDEFINED, enlarged(opcode_list(sensor.tags, Tag.OpcodeList3), scale)
    tiff.directory(tags, 0)  # a tag that cannot be written fails now
    return tags


def fitted(image: np.ndarray, side: int) -> np.ndarray:
    """No larger than `side` either way."""
    factor = min(1, side / max(image.shape[:2]))
    size = max(1, round(factor * image.shape[1])), max(1, round(factor * image.shape[0]))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def preview_source(image: np.ndarray, tags: Tags) -> np.ndarray:
    """The part of the merge that editors show, at the size of the preview."""
    x, y = numbers(tags, Tag.DefaultCropOrigin, (0, 0)).astype(int)
    width, height = numbers(tags, Tag.DefaultCropSize, image.shape[1::-1]).astype(int)
    return fitted(
        image[y : y + height, x : x + width], min(PREVIEW_SIDE, max(width, height) // PREVIEW_SHRINK)
    )


def append_preview(file: BinaryIO, picture: np.ndarray) -> int:
    """An 8-bit sRGB picture as a JPEG, in a directory of its own."""
    content = io.BytesIO()
    Image.fromarray(picture).convert("RGB").save(
        content, "JPEG", quality=PREVIEW_QUALITY, subsampling="4:2:0"
    )
    tags = tiff.pixel_tags((*picture.shape[:2], 3), 8, tiff.JPEG) | {
        Tag.NewSubfileType: (TiffTags.LONG, REDUCED),
        Tag.PhotometricInterpretation: (TiffTags.SHORT, YCBCR),
        Tag.YCbCrSubSampling: (TiffTags.SHORT, (2, 2)),
        Tag.ReferenceBlackWhite: rationals((0, 255, 128, 255, 128, 255)),
        Tag.PreviewColorSpace: (TiffTags.LONG, SRGB_PREVIEW),
    }
    return tiff.append_strip(file, tags, content.getvalue())


def level_tags(white: int, channels: int) -> Tags:
    return {
        Tag.PhotometricInterpretation: (TiffTags.SHORT, LINEAR_RAW),
        Tag.BlackLevel: (TiffTags.LONG, (0,) * channels),
        Tag.WhiteLevel: (TiffTags.LONG, (white,) * channels),
    }


def append_integers(
    file: BinaryIO, image: np.ndarray, headroom: float, white: int, spare_rows: int = 0
) -> Tags:
    def stored(tile: np.ndarray) -> np.ndarray:
        return to_counts(np.minimum(tile, headroom), white / headroom).reshape(tile.shape)

    return tiff.append_tiles(file, image, stored, spare_rows) | level_tags(white, image.shape[2])


def append_floats(file: BinaryIO, image: np.ndarray, headroom: float) -> Tags:
    """Half floats: 11 significant bits are finer than the noise at any level."""

    def stored(tile: np.ndarray) -> np.ndarray:
        return (tile.clip(0, headroom) * np.float32(FLOAT_WHITE / headroom)).astype(np.float16)

    return tiff.append_tiles(file, image, stored) | level_tags(FLOAT_WHITE, image.shape[2])


def append_stand_in(file: BinaryIO, image: np.ndarray, headroom: float) -> int:
    """The floats once more as integers, in a raw preview, for editors that would show them black."""
    height, width = image.shape[:2]
    tags = append_integers(file, image, headroom, FLOAT_WHITE, SPARE_ROWS) | {
        Tag.NewSubfileType: (TiffTags.LONG, REDUCED),
        Tag.ActiveArea: (TiffTags.LONG, (0, 0, height, width)),
    }
    return tiff.append(file, tiff.directory(tags, file.tell()))


def write_linear_dng(
    file: BinaryIO, image: np.ndarray, storage: Storage, tags: Tags, exif: Exif, preview: np.ndarray
) -> None:
    """`image` is float32 camera RGB (H, W, 3), not white-balanced, or grey (H, W). `preview` is 8-bit sRGB.

    The pixels are in the first directory, where any TIFF reader finds them.
    """
    image, headroom = np.atleast_3d(image), storage.headroom
    file.write(tiff.header())
    tags = dict(tags)
    for pointer, nested in (IFD.Exif, exif.photo), (IFD.GPSInfo, exif.location):
        if nested:
            tags[pointer] = TiffTags.LONG, tiff.append(file, encode_directory(nested, file.tell(), pointer))
    reduced = [append_preview(file, picture) for picture in (fitted(preview, THUMBNAIL_SIDE), preview)]
    if storage.floating:
        reduced.append(append_stand_in(file, image, headroom))
        tags |= append_floats(file, image, headroom)
    else:
        tags |= append_integers(file, image, headroom, LINEAR_WHITE)
    if headroom != 1:
        stops = numbers(tags, Tag.BaselineExposure, 0)[0] + math.log2(headroom)
        tags[Tag.BaselineExposure] = rationals([stops], signed=True)
    tags[Tag.SubIFDs] = TiffTags.LONG, tuple(reduced)
    first = tiff.append(file, tiff.directory(tags | version_tags(tags), file.tell()))
    file.seek(0)
    file.write(tiff.header(first))
    file.seek(0, io.SEEK_END)
