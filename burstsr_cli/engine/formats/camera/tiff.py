"""The TIFF layout of a DNG file: directories, strips and compressed tiles."""

import zlib
from collections.abc import Callable
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import TiffTags
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from burstsr_cli.engine.formats.camera.tags import FLOATING_POINT, Tags
from burstsr_cli.engine.runtime.parallel import thread_map

MAGIC = b"II*\0"
HEADER_BYTES = 8
UNCOMPRESSED, JPEG, DEFLATE = 1, 7, 8
MAX_TILE = 512  # px a side: each has its own Huffman table, and editors decode them on all cores
TILE_UNIT = 16  # TIFF wants a tile's sides to be multiples of this
DEFLATE_LEVEL = 2  # higher ones take several times as long, for a few percent


def header(first_directory: int = HEADER_BYTES) -> bytes:
    return MAGIC + first_directory.to_bytes(4, "little")


def directory(tags: Tags, offset: int) -> bytes:
    """A directory's bytes, for this `offset` in the file. Pillow counts StripOffsets from their end."""
    entries = ImageFileDirectory_v2()
    for code, (kind, value) in tags.items():
        entries.tagtype[int(code)] = kind
        entries[int(code)] = value.encode(errors="replace") if isinstance(value, str) else value
    return entries.tobytes(offset)


def append(file: BinaryIO, content: bytes) -> int:
    """Returns where it starts. What follows starts at an even offset again, as TIFF asks."""
    start = file.tell()
    file.write(content + b"\0" * (len(content) % 2))
    return start


def pixel_tags(shape: tuple[int, ...], bits: int, compression: int) -> Tags:
    height, width, channels = shape
    return {
        Tag.NewSubfileType: (TiffTags.LONG, 0),
        Tag.ImageWidth: (TiffTags.LONG, width),
        Tag.ImageLength: (TiffTags.LONG, height),
        Tag.BitsPerSample: (TiffTags.SHORT, (bits,) * channels),
        Tag.Compression: (TiffTags.SHORT, compression),
        Tag.SamplesPerPixel: (TiffTags.SHORT, channels),
        Tag.PlanarConfiguration: (TiffTags.SHORT, 1),
    }


def append_strip(file: BinaryIO, tags: Tags, strip: bytes) -> int:
    """A directory, and behind it all its pixels in one strip."""
    place: Tags = {
        Tag.StripOffsets: (TiffTags.LONG, 0),
        Tag.RowsPerStrip: tags[Tag.ImageLength],
        Tag.StripByteCounts: (TiffTags.LONG, len(strip)),
    }
    return append(file, directory(tags | place, file.tell()) + strip)


def tile_side(side: int) -> int:
    """The side that covers the picture with the fewest tiles, and with the least left over."""
    count = -(-side // MAX_TILE)
    return -(-side // (count * TILE_UNIT)) * TILE_UNIT


def encode_tile(tile: np.ndarray) -> bytes:
    """The lossless compression that DNG has for this type of sample."""
    if tile.dtype.kind == "f":
        return zlib.compress(imagecodecs.floatpred_encode(tile, axis=1).tobytes(), DEFLATE_LEVEL)
    from burstsr_cli.engine.formats.camera import lossless_jpeg  # only now, as Numba is slow to load

    return lossless_jpeg.encode(tile)


def append_tiles(
    file: BinaryIO, pixels: np.ndarray, stored: Callable[[np.ndarray], np.ndarray], spare_rows: int = 0
) -> Tags:
    """Compresses the (H, W, channels) `pixels`, each tile as `stored` converts it. Returns their tags.

    The `spare_rows` below them are black.
    """
    shape = len(pixels) + spare_rows, *pixels.shape[1:]
    height, width = map(tile_side, shape[:2])

    def encoded(corner: tuple[int, int]) -> bytes:
        tile = stored(pixels[corner[0] : corner[0] + height, corner[1] : corner[1] + width])
        missing = (0, height - tile.shape[0]), (0, width - tile.shape[1]), (0, 0)
        return encode_tile(tile if tile.shape[:2] == (height, width) else np.pad(tile, missing))

    corners = [(y, x) for y in range(0, shape[0], height) for x in range(0, pixels.shape[1], width)]
    offsets, sizes = zip(*((append(file, tile), len(tile)) for tile in thread_map(encoded, corners)))
    tags = pixel_tags(shape, 16, JPEG) | {
        Tag.TileLength: (TiffTags.LONG, height),
        Tag.TileWidth: (TiffTags.LONG, width),
        Tag.TileOffsets: (TiffTags.LONG, offsets),
        Tag.TileByteCounts: (TiffTags.LONG, sizes),
    }
    if stored(pixels[:1, :1]).dtype.kind == "f":
        tags[Tag.Compression] = TiffTags.SHORT, DEFLATE
        tags[Tag.Predictor] = TiffTags.SHORT, FLOATING_POINT
        tags[Tag.SampleFormat] = TiffTags.SHORT, (FLOATING_POINT,) * pixels.shape[2]
    return tags
