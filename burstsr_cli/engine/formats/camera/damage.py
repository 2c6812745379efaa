"""Telling a RAW file that an interrupted copy left cut, or ending in zeros, from one that is just dark."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import rawpy
from PIL.ExifTags import Base as Tag

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.decoder import open_frame
from burstsr_cli.engine.formats.camera.tags import Tags, numbers

CUT = "a cut RAW file: it ends before its pixels do"
ENDS_IN_ZEROS = "damaged: its pixels end in zeros, as after an interrupted copy"
JPEG_COMPRESSIONS = 7, 34892
JPEG_END = b"\xff\xd9"
ZERO_RUN = 16  # bytes; compressed pixels do not end in so many zeros
LONGEST_PADDING = 0.002  # of a file: shorter tails of zeros are not worth a second decoding
CHUNK_BYTES = 1 << 20
LIT = 0.01  # of the range: a row this far above black is not followed by rows with nothing in them
SPARSE = 0.9  # of the samples: noise that is clipped at black leaves fewer above it
FADED = 0.4  # of the rows above it: a last row that is darker than this is the foot of an edge
BLANK_BELOW_BLACK = 8  # counts: a sensor with its black this high gives no whole row of zeros
WIDEST_BORDER = 0.02  # of the height: in a file that stands alone, or beyond the border of the others


def check_segments(path: Path, tags: Tags) -> None:
    """That a DNG holds all its strips or tiles. LibRaw makes up what is missing, and says nothing."""
    tiled = Tag.TileOffsets in tags
    offsets = numbers(tags, Tag.TileOffsets if tiled else Tag.StripOffsets).astype(int).tolist()
    sizes = numbers(tags, Tag.TileByteCounts if tiled else Tag.StripByteCounts).astype(int).tolist()
    if max(offsets, default=0) >= path.stat().st_size:
        raise FileError(path, CUT)
    if numbers(tags, Tag.Compression, 1)[0] not in JPEG_COMPRESSIONS:
        return
    with path.open("rb") as file:
        for offset, size in zip(offsets, sizes):
            file.seek(offset)
            segment = file.read(size)
            # Some cameras pad behind the end mark, and a few leave it out.
            if segment.rfind(JPEG_END) < 0 and len(segment) < size:
                raise FileError(path, CUT)
            if segment.rfind(JPEG_END) < 0 and segment.endswith(bytes(ZERO_RUN)):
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
        with open_frame(io.BytesIO(altered), index) as raw:
            made_of_tail = counts[raw.raw_image_visible != counts]
    except rawpy.LibRawError:  # the decoder does read there
        made_of_tail = counts[-1]
    if made_of_tail.any():
        raise FileError(path, ENDS_IN_ZEROS)


def fades_out(counts: np.ndarray, black: float, white: float) -> bool:
    """Whether the picture darkens towards its last row, as a scene does through any lens."""
    above, last = counts[-4:-1], counts[-1]
    if not above.any():
        return True
    dim = above.mean() < black + LIT * (white - black) and np.count_nonzero(above) < SPARSE * above.size
    return bool(dim or last[last > 0].mean() < FADED * above[above > 0].mean())


def blank_rows(counts: np.ndarray, tags: Tags, black: float, white: float) -> int:
    """How many rows of zeros the (H, W, planes) counts end in, unless they are a scene's black.

    They can only be that if the sensor clips at black.
    """
    if Tag.TileWidth in tags:  # the file ends with the tile in the corner
        tile_width = int(numbers(tags, Tag.TileWidth)[0])
        counts = counts[:, (counts.shape[1] - 1) // tile_width * tile_width :]
    if counts[-1].any():
        return 0
    filled, clips_at_black = np.flatnonzero(counts.any((1, 2))), black < BLANK_BELOW_BLACK
    if not len(filled):
        return 0 if clips_at_black else len(counts)
    blank = int(len(counts) - 1 - filled[-1])
    letterboxed = filled[0] >= max(1, blank - 2)  # as many at the top, give or take a Bayer block
    return 0 if letterboxed or (clips_at_black and fades_out(counts[:-blank], black, white)) else blank


def damaged_by_rows(blanks: Sequence[int], height: int) -> list[bool]:
    """Which frames of a burst are damaged, given their `blank_rows`. What all of them have is a border."""
    least, slack = min(blanks), int(WIDEST_BORDER * height)
    shared = least < height and sum(blank <= least + slack for blank in blanks) > 1
    border = 0 if least == 0 else least + slack if shared else slack
    return [blank > border for blank in blanks]
