"""The one encoder of photos: with their profile, EXIF and alpha, in as many bits as the format holds."""

import io
import struct
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.pictures.reading import Picture, to_depth
from burstsr_cli.engine.formats.pictures.tags import EXIF_PREFIX, Directory, Exif, encode_exif

JPEG_QUALITY = 95
FORMAT_OF = {
    ".jpg": "jpg",
    ".jpeg": "jpg",
    ".png": "png",
    ".tif": "tif",
    ".tiff": "tif",
    ".webp": "webp",
    ".bmp": "bmp",
}
MAX_SIDE = {"jpg": 65500, "webp": 16383}
MAX_FILE_BYTES = 2**32 - 2**25  # TIFF and BMP count in 32 bits; the rest is room for their tags
MAX_JPEG_EXIF = 65527  # one segment
STRIP_BYTES = 1 << 20
PNG_HEADER_BYTES = 33
PNG_LEVEL = 1  # higher ones take several times as long on photos, for a few percent


def format_for(source_format: str, fits_jpeg: bool) -> str:
    """The source's own. HEIC cannot be written: it becomes JPEG, or TIFF if that would lose bits or alpha."""
    if source_format in FORMAT_OF.values():
        return source_format
    return "jpg" if fits_jpeg else "tif"


def kept_format(picture: Picture) -> str:
    return format_for(picture.format, picture.pixels.dtype == np.uint8 and picture.alpha is None)


def check_fits(kind: str, height: int, width: int, pixel_bytes: int = 3) -> None:
    too_many_bytes = kind in ("tif", "bmp") and height * width * pixel_bytes > MAX_FILE_BYTES
    if too_many_bytes or max(height, width) > MAX_SIDE.get(kind, 2**31):
        raise FileError(f"*.{kind}", f"the format cannot hold {width} x {height} px")


def encode_tiff(channels: np.ndarray, icc: bytes | None, exif: Exif, with_location: bool) -> bytes:
    """Uncompressed: LZW is slow, and gains nothing on 16-bit photos. tifffile cannot write EXIF."""
    height, width, count = channels.shape
    rows = max(1, STRIP_BYTES // channels[0].nbytes)
    strips = [channels[top : top + rows].nbytes for top in range(0, height, rows)]
    layout: Directory = {
        Tag.ImageWidth: width,
        Tag.ImageLength: height,
        Tag.BitsPerSample: (8 * channels.itemsize,) * count,
        Tag.SampleFormat: (3 if channels.dtype.kind == "f" else 1,) * count,
        Tag.Compression: 1,
        Tag.PhotometricInterpretation: 1 if count < 3 else 2,
        Tag.SamplesPerPixel: count,
        Tag.PlanarConfiguration: 1,
        Tag.RowsPerStrip: rows,
        Tag.StripOffsets: tuple(range(0, channels.nbytes, strips[0])),  # Pillow adds the header's length
        Tag.StripByteCounts: tuple(strips),
    }
    if count % 2 == 0:
        layout[Tag.ExtraSamples] = 2  # alpha that is not multiplied in
    if icc:
        layout[Tag.InterColorProfile] = icc
    pixels = np.ascontiguousarray(channels, channels.dtype.newbyteorder("<"))
    return b"".join([encode_exif(exif, with_location, layout), pixels.data])


def encode_png(channels: np.ndarray, icc: bytes | None, exif: bytes) -> bytes:
    """Pillow writes no 16-bit colour, and OpenCV no grey with alpha."""

    def chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    filter_by_row_above = imagecodecs.PNG.FILTER.UP
    content = memoryview(imagecodecs.png_encode(channels, level=PNG_LEVEL, filter=filter_by_row_above))
    extra = [chunk(b"iCCP", b"ICC\0\0" + zlib.compress(icc))] if icc else []
    extra += [chunk(b"eXIf", exif)] if exif else []
    return b"".join([content[:PNG_HEADER_BYTES], *extra, content[PNG_HEADER_BYTES:]])


def encode_picture(
    picture: Picture, suffix: str, *, quality: int | None = None, with_location: bool = False
) -> bytes:
    """The bytes of a file of an upright `picture`, in the format of `suffix`, one of `FORMAT_OF`.

    TIFF and PNG keep its depth, and the others get 8 bits. JPEG has full chroma, and drops alpha. BMP has
    no profile or EXIF. WebP is lossless unless a `quality` (1 to 100) is given.
    """
    kind, (height, width) = FORMAT_OF[suffix.lower()], picture.pixels.shape[:2]
    pixels = picture.rgb if kind == "webp" else picture.pixels  # which has no grey
    alpha = None if kind == "jpg" else picture.alpha
    channels = np.atleast_3d(pixels) if alpha is None else np.dstack([pixels, alpha])
    if kind != "tif":
        channels = to_depth(channels, 16 if kind == "png" and channels.dtype != np.uint8 else 8)
        channels = np.ascontiguousarray(channels.reshape(height, width, -1))
    check_fits(kind, height, width, channels[0, 0].nbytes)
    fits = picture.profile and picture.profile.space == ("GRAY" if pixels.ndim == 2 else "RGB")
    icc = picture.profile.icc if picture.profile and fits else None
    if kind == "tif":
        return encode_tiff(channels, icc, picture.exif, with_location)
    sizes: Directory = {Tag.ExifImageWidth: width, Tag.ExifImageHeight: height} if picture.exif.photo else {}
    tags = replace(picture.exif, photo={**picture.exif.photo, **sizes})
    exif = encode_exif(tags, with_location) if tags.image or tags.photo else b""
    if kind == "png":
        return encode_png(channels, icc, exif)
    image = Image.fromarray(channels[..., 0] if channels.shape[2] == 1 else channels)
    file = io.BytesIO()
    if kind == "jpg":
        block = EXIF_PREFIX + exif if 0 < len(exif) <= MAX_JPEG_EXIF else b""
        image.save(file, "JPEG", quality=quality or JPEG_QUALITY, subsampling=0, icc_profile=icc, exif=block)
    elif kind == "webp":
        effort = {"quality": quality} if quality else {"lossless": True, "method": 1, "quality": 20}
        image.save(file, "WEBP", icc_profile=icc, exif=exif, **effort)
    else:
        (image.convert("RGBA") if image.mode == "LA" else image).save(file, "BMP")
    return file.getvalue()
