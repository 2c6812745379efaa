"""What a picture file says of itself, without decoding it. Its content tells the format, not its name."""

import logging
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import imagesize
import pi_heif
import tifffile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.WebPImagePlugin import WebPImageFile

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.pictures import jpeg
from burstsr_cli.engine.formats.pictures.decoding import DAMAGED, MAX_PIXELS, check_size
from burstsr_cli.engine.formats.pictures.hdr import HDR_CURVES
from burstsr_cli.engine.formats.pictures.profiles import SRGB, Profile, make_profile, profile_by_codes
from burstsr_cli.engine.formats.pictures.tags import Exif, read_exif

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PROFILE_BYTES = 16 << 20  # the largest, for printers, have a few MB
ADOBE_GAMMA = 563 / 256

logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Header:
    format: str  # jpg, heic, png, tif, webp or bmp; empty for any other that OpenCV may know
    size: tuple[int, int]  # height and width as stored, before `exif.orientation` turns them
    exif: Exif = field(default_factory=Exif)
    profile: Profile | None = None
    hdr: tuple[int, int] | None = None  # the code points of its primaries and its curve, if that is PQ or HLG
    fits_jpeg: bool = True  # false for a HEIC with alpha or over 8 bits


def with_codes(header: Header, primaries: int, transfer: int) -> Header:
    if transfer in HDR_CURVES:
        return replace(header, profile=SRGB, hdr=(primaries, transfer))
    return replace(header, profile=header.profile or profile_by_codes(primaries, transfer))


def embedded(icc: bytes | None) -> Profile | None:
    return Profile(bytes(icc)) if icc else None


def jpeg_header(file: BinaryIO) -> Header:
    image = JpegImageFile(file)
    return Header(
        "jpg", image.size[::-1], read_exif(image.info.get("exif")), embedded(image.info.get("icc_profile"))
    )


def webp_header(file: BinaryIO) -> Header:
    image = WebPImageFile(file)
    return Header(
        "webp", image.size[::-1], read_exif(image.info.get("exif")), embedded(image.info.get("icc_profile"))
    )


def heif_header(file: BinaryIO) -> Header:
    image = pi_heif.open_heif(file)
    exif, (width, height) = read_exif(image.info.get("exif")), image.size
    size = (width, height) if exif.orientation > 4 else (height, width)  # libheif gives the upright size
    header = Header("heic", size, exif, embedded(image.info.get("icc_profile")))
    header = replace(header, fits_jpeg=image.info["bit_depth"] == 8 and not image.has_alpha)
    if codes := image.info.get("nclx_profile"):
        return with_codes(header, codes["color_primaries"], codes["transfer_characteristics"])
    return header


def tiff_header(file: BinaryIO) -> Header:
    page = tifffile.TiffFile(file).pages.first
    size, profile = (page.imagelength, page.imagewidth), embedded(page.iccprofile)
    file.seek(0)
    return Header("tif", size, read_exif(file), profile)


def png_header(file: BinaryIO) -> Header:
    """Pillow would decode the whole picture to find EXIF that comes after it, as ImageMagick writes it."""
    chunks: dict[bytes, bytes] = {}
    file.seek(len(PNG_SIGNATURE))
    while len(start := file.read(8)) == 8 and b"IEND" not in chunks:
        length, name = struct.unpack(">I4s", start)
        end = file.tell() + length + 4
        if not name.isalpha():
            raise ValueError("not a chunk")
        chunks[name] = b"" if name == b"IDAT" else file.read(min(length, MAX_PROFILE_BYTES))
        file.seek(end)
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    gamma = 100_000 / (int.from_bytes(chunks.get(b"gAMA", b"")) or 100_000)
    profile = None
    if b"iCCP" in chunks:
        packed = chunks[b"iCCP"].partition(b"\0")[2][1:]
        profile = embedded(zlib.decompressobj().decompress(packed, MAX_PROFILE_BYTES))
    elif b"sRGB" in chunks:
        profile = SRGB
    elif b"gAMA" in chunks and abs(gamma - 2.2) > 0.05:  # many programs write 2.2 into every file
        profile = make_profile(gamma=gamma)
    header = Header("png", (height, width), read_exif(chunks.get(b"eXIf")), profile)
    return with_codes(header, *chunks[b"cICP"][:2]) if b"cICP" in chunks else header


def bmp_header(file: BinaryIO) -> Header:
    width, height = struct.unpack_from("<ii", file.read(26), 18)
    return Header("bmp", (abs(height), width))


def other_header(file: BinaryIO) -> Header:
    width, height = imagesize.get(file)
    return Header("", (max(height, 0), max(width, 0)))


def header_reader(start: bytes) -> Callable[[BinaryIO], Header]:
    if start.startswith(jpeg.SIGNATURE):
        return jpeg_header
    if start.startswith(PNG_SIGNATURE):
        return png_header
    if start.startswith(TIFF_SIGNATURES):
        return tiff_header
    if start[4:8] == b"ftyp" and start[8:12] != b"avif":
        return heif_header
    if start[8:12] == b"WEBP":
        return webp_header
    return bmp_header if start.startswith(b"BM") else other_header


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """The decoders raise errors of every type on a damaged file."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Exception as error:
        raise FileError(path, DAMAGED) from error


def parse_header(path: Path, file: BinaryIO, max_pixels: int) -> Header:
    if not (start := file.read(12)):
        raise FileError(path, "the file is empty")
    file.seek(0)
    with refusing_damage(path):
        header = header_reader(start)(file)
    check_size(path, *header.size[::-1], max_pixels)
    if header.exif.adobe_rgb and not header.profile:
        return replace(header, profile=make_profile("Adobe RGB", ADOBE_GAMMA))
    return header


def read_header(path: Path, max_pixels: int = MAX_PIXELS) -> Header:
    with path.open("rb") as file:
        header = parse_header(path, file, max_pixels)
    if not all(header.size):
        raise FileError(path, DAMAGED)
    return header
