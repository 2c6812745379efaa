"""A picture's EXIF: what is worth keeping of it, and its bytes. EXIF has the layout of a TIFF file."""

import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from PIL import Image, TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

Directory = dict[int, Any]  # values as Pillow has them, by tag number

EXIF_PREFIX = b"Exif\0\0"
# The rest of the first directory says how the source's pixels were stored.
KEPT_OF_IMAGE = frozenset(
    Tag[name]
    for name in "ImageDescription Make Model Software DateTime Artist Copyright HostComputer Rating "  # noqa: SIM905
    "XResolution YResolution ResolutionUnit".split()
)
# Maker notes hold offsets that break when they move, and may hold a place. The others describe the pixels.
STALE_IN_PHOTO = frozenset(
    Tag[name]
    for name in "MakerNote ExifInteroperabilityOffset ExifImageWidth ExifImageHeight ImageUniqueID "  # noqa: SIM905
    "CompressedBitsPerPixel SubjectLocation CFAPattern".split()
) | {0x9214, 0xEA1C}  # the subject's area, and Windows' padding
SIGNED = frozenset({Tag.ShutterSpeedValue, Tag.BrightnessValue, Tag.ExposureBiasValue})

warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # of odd tags, which we pass over


@dataclass(frozen=True)
class Exif:
    """`image` has the camera and the author, `photo` the exposure, lens and time, `location` the GPS tags."""

    image: Directory = field(default_factory=dict)
    photo: Directory = field(default_factory=dict)
    location: Directory = field(default_factory=dict)
    orientation: int = 1  # how to turn the stored pixels; never written, as we write them upright
    adobe_rgb: bool = False  # how a camera says so without a profile

    def with_software(self, name: str) -> "Exif":
        return replace(self, image=self.image | {Tag.Software: name})


def read_exif(source: bytes | BinaryIO | None) -> Exif:
    """From an EXIF block or a TIFF file. Tags that are missing or damaged are simply not there."""
    found, nested = Image.Exif(), {}
    first: Directory = {}
    with suppress(Exception):  # Pillow raises anything on odd tags
        if isinstance(source, bytes):
            found.load(source)
        elif source:
            found.load_from_fp(source)
        first = {tag: found[tag] for tag in KEPT_OF_IMAGE | {Tag.Orientation} if tag in found}
        for pointer in (IFD.Exif, IFD.GPSInfo, IFD.Interop):
            nested[pointer] = dict(found.get_ifd(pointer))
    orientation = first.pop(Tag.Orientation, 1)
    return Exif(
        image=first,
        photo={tag: value for tag, value in nested.get(IFD.Exif, {}).items() if tag not in STALE_IN_PHOTO},
        location=nested.get(IFD.GPSInfo, {}),
        orientation=int(orientation) if orientation in range(1, 9) else 1,
        adobe_rgb=nested.get(IFD.Interop, {}).get(1) == "R03",
    )


def encode_directory(tags: Directory, offset: int, group: int | None = None) -> bytes:
    """One directory, to lie at `offset`. A value that its tag cannot hold is left out."""

    def holding(some: Directory) -> ImageFileDirectory_v2:
        directory = ImageFileDirectory_v2(prefix=b"II", group=group)
        for tag, value in some.items():
            if isinstance(value, str):  # Pillow reads text as Latin-1, which gives UTF-8's bytes back
                directory.tagtype[tag] = TiffTags.ASCII
                value = value.encode("latin-1" if max(value, default="") < "\u0100" else "utf-8")
            elif group == IFD.Exif and isinstance(value, bytes):
                directory.tagtype[tag] = TiffTags.UNDEFINED
            elif group == IFD.Exif and tag in SIGNED:
                directory.tagtype[tag] = TiffTags.SIGNED_RATIONAL
            directory[tag] = value
        return directory

    sound = {}
    for tag, value in tags.items():
        with suppress(Exception):  # as in `read_exif`
            holding({tag: value}).tobytes(offset)
            sound[tag] = value
    return holding(sound).tobytes(offset)


def encode_exif(exif: Exif, with_location: bool, layout: Directory | None = None) -> bytes:
    """An EXIF block without its prefix. With a TIFF's `layout` tags, all of that file up to its pixels."""
    first = exif.image | {Tag.Orientation: 1} | (layout or {})
    header_bytes, nested = 8, b""
    for pointer, tags in (IFD.Exif, exif.photo), (IFD.GPSInfo, exif.location if with_location else {}):
        if tags:
            first[pointer] = header_bytes + len(nested)
            nested += encode_directory(tags, first[pointer], pointer)
    start = header_bytes + len(nested)
    return struct.pack("<2sHI", b"II", 42, start) + nested + encode_directory(first, start)
