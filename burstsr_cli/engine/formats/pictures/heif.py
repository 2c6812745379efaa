"""Decoding HEIC strictly. Left to itself, libheif paints the tiles that a file has lost black.

The layout of its boxes is that of ISO/IEC 14496-12.
"""

import io
import re
from collections.abc import Iterator

import numpy as np
import pi_heif

# An item's entry in the `iinf` box, if it is a picture or a tile of one: its number is captured.
CODED_ITEM = re.compile(rb"infe(?:\x02...(..)|\x03...(....))..hvc1", re.DOTALL)
LOST = bytes(1024)  # HEVC has no three zero bytes in a row, but an encoder may pad a tile with a few


def box(content: bytes, name: bytes) -> bytes:
    """What the first box of that name holds, among those that make up `content`."""
    at = 0
    while (size := int.from_bytes(content[at : at + 4])) and content[at + 4 : at + 8] != name:
        at += max(8, int.from_bytes(content[at + 8 : at + 16]) if size == 1 else size)
    return content[at + 8 : at + size]


def extents(locations: bytes) -> Iterator[tuple[int, int, int]]:
    """From an `iloc` box: the item, start and length of each piece that lies in the file itself."""
    file = io.BytesIO(locations)

    def number(size: int) -> int:
        if len(digits := file.read(size)) < size:
            raise ValueError("the list of items is cut")
        return int.from_bytes(digits)

    version = number(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(number(1), 16), divmod(number(1), 16)
    item_size = 2 if version < 2 else 4
    for _ in range(number(item_size)):
        item, elsewhere = number(item_size), version and number(2) & 15
        elsewhere |= number(2)
        base, pieces = number(base_size), number(2)
        for _ in range(pieces if length_size else 0):
            number(index_size if version else 0)
            start, length = base + number(offset_size), number(length_size)
            if not elsewhere:
                yield item, start, length


def check_whole(content: bytes) -> None:
    meta = box(content, b"meta")[4:]
    coded = {int.from_bytes(short or long) for short, long in CODED_ITEM.findall(box(meta, b"iinf"))}
    for item, start, length in extents(box(meta, b"iloc")) if coded else ():
        if item in coded and (
            start + length > len(content) or content.find(LOST, start, start + length) >= 0
        ):
            raise ValueError(f"item {item} is lost")


def decode_heif(content: bytes) -> np.ndarray:
    """Upright, as uint8 or uint16. Raises `ValueError` if any of the picture is lost."""
    image = pi_heif.open_heif(content, convert_hdr_to_8bit=False)
    check_whole(content)
    channels, bits = np.array(image), image.info["bit_depth"]
    if bits > 8:  # the bits come shifted to the top; repeating them below makes white 65535
        channels |= channels >> bits
    return channels
