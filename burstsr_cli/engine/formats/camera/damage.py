"""Telling a RAW file that an interrupted copy left cut, or ending in zeros, from one that is just dark."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rawpy
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.tags import Tags, numbers

ENDS_IN_ZEROS = "damaged: its pixels end in zeros, as after an interrupted copy"
JPEG_COMPRESSIONS = 7, 34892
JPEG_START, JPEG_END, JPEG_PADDING = b"\xff\xd8", b"\xff\xd9", 4096  # cameras pad to whole sectors
LONGEST_PADDING = 0.002  # of a file: shorter tails of zeros are not worth a second decoding
CHUNK_BYTES = 1 << 20
LIT = 0.01  # of the range: a row this far above black is not followed by rows with nothing in them
BLANK_BELOW_BLACK = 8  # counts: a sensor with its black this high gives no whole row of zeros
WIDEST_BORDER = 0.02  # of the height, in a file that stands alone


def check_segments(path: Path, tags: Tags) -> None:
    """That a DNG holds all its strips or tiles. LibRaw makes up what is missing, and says nothing."""
    tiled = Tag.TileOffsets in tags
    offsets = numbers(tags, Tag.TileOffsets if tiled else Tag.StripOffsets).astype(int).tolist()
    sizes = numbers(tags, Tag.TileByteCounts if tiled else Tag.StripByteCounts).astype(int).tolist()
    if max(offsets, default=0) >= path.stat().st_size:
        raise FileError(path, "a cut RAW file: it ends before its pixels do")
    if numbers(tags, Tag.Compression, 1)[0] not in JPEG_COMPRESSIONS:
        return
    with path.open("rb") as file:
        for offset, size in zip(offsets, sizes):
            file.seek(offset)
            start = file.read(len(JPEG_START))
            file.seek(offset + max(0, size - JPEG_PADDING))
            end = file.read(min(size, JPEG_PADDING))
            if JPEG_END not in end and len(end) < min(size, JPEG_PADDING):
                raise FileError(path, "a cut RAW file: it ends before its pixels do")
            if start != JPEG_START:
                raise FileError(path, ENDS_IN_ZEROS)
            file.seek(offset)
            if (
                JPEG_END not in end
                and not end[-len(JPEG_END) :].strip(b"\0")
                and JPEG_END not in file.read(size)
            ):
                raise FileError(path, ENDS_IN_ZEROS)


def zeros_at_end(path: Path) -> int:
    """In bytes."""
    with path.open("rb") as file:
        size = end = file.seek(0, io.SEEK_END)
        while end:
            start = file.seek(max(0, end - CHUNK_BYTES))
            if content := file.read(end - start).rstrip(b"\0"):
                return size - start - len(content)
            end = start
    return size


def check_packed_tail(path: Path, index: int, counts: np.ndarray) -> None:
    """That a long tail of zeros is padding or black. Compressed, zeros decode to stripes.

    Makers' formats do not tell us where their pixels lie. So the file is decoded again with other bytes in
    its tail: the samples that change are made of it.
    """
    if (tail := zeros_at_end(path)) < LONGEST_PADDING * path.stat().st_size:
        return
    altered = path.read_bytes()[:-tail] + b"\x55" * tail
    try:
        with rawpy.imread(io.BytesIO(altered), shot_select=index) as raw:
            made_of_tail = counts[raw.raw_image_visible != counts]
    except rawpy.LibRawError:  # the decoder does read there
        made_of_tail = counts[-1]
    if made_of_tail.any():
        raise FileError(path, ENDS_IN_ZEROS)


def blank_rows(counts: np.ndarray, black: float, white: float) -> int:
    """How many rows of zeros the (H, W, planes) counts end in, unless they can be a scene's black.

    They can if the sensor clips at black, and the picture has faded out above them.
    """
    if counts[-1].any():
        return 0
    filled = np.flatnonzero(counts.any((1, 2)))
    if not len(filled):
        return len(counts) if black >= BLANK_BELOW_BLACK else 0
    end = filled[-1] + 1
    last_whole_rows = counts[max(0, end - 3) : max(1, end - 1)]
    faded = black < BLANK_BELOW_BLACK and last_whole_rows.mean() < black + LIT * (white - black)
    noisy_to_the_end = np.count_nonzero(last_whole_rows) > 0.9 * last_whole_rows.size
    if faded and not noisy_to_the_end:
        return 0
    # As many at the top make it a border, as in a wide-screen picture.
    return 0 if filled[0] >= 0.9 * (len(counts) - end) else int(len(counts) - end)


def damaged_by_rows(blanks: Sequence[int], height: int) -> list[bool]:
    """Which frames of a burst are damaged, given their `blank_rows`. What all of them have is a border."""
    shared = len(blanks) > 1 and min(blanks) < height and blanks.count(min(blanks)) > 1
    border = min(blanks) if shared else min(min(blanks), int(WIDEST_BORDER * height))
    return [blank > border for blank in blanks]
