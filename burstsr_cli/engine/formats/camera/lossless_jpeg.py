"""Lossless JPEG (ITU-T T.81, annex H), in which a DNG stores 16-bit tiles. libjpeg takes ten times as long.

Each sample is predicted by the one to its left. Other predictors pack tighter, but darktable reads only this.
"""

import heapq
import struct

import numpy as np
from numpy import int16, uint32, uint64

from burstsr_cli.engine.runtime.compiling import compiled

SIZES = 17  # a difference has 0 to 16 bits, and that size is what the Huffman code tells
SIZE_OF = np.frexp(np.arange(2**15 + 1))[1].astype(np.uint8)
COUNTED_ROWS = 16  # one in so many is looked at for the code; every size gets one, met or not
RAREST = 1 / 1024  # of the differences, for the code's sake: then none is longer than the 16 bits allowed
FROM_THE_LEFT = 1
ADOBE_RGB = b"Adobe\0\x64" + bytes(5)  # or a reader may take three components for YCbCr


@compiled
def pack(
    rows: np.ndarray,
    colours: int,
    size_of: np.ndarray,
    codes: np.ndarray,
    lengths: np.ndarray,
    words: np.ndarray,
) -> int:
    """Code `rows` (H, W x colours) into 32-bit `words`, and fill up with ones. Returns the count of bits.

    For each size, `codes` has room at its end for the difference, which `lengths` counts in.
    """
    held, bits, at = uint64(0), uint64(0), uint64(0)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            guess = rows[i, uint64(j - colours)] if j >= colours else rows[i - 1, j] if i else 2**15
            difference = np.int64(int16(rows[i, j] - guess))
            size = size_of[uint64(abs(difference))]
            rest = uint64((difference + (difference >> 63)) & ((1 << (size & 15)) - 1))  # size 16 has none
            held = (held << lengths[size]) | codes[size] | rest
            bits += lengths[size]
            words[at] = uint32(held >> (bits & uint64(31)))  # it counts once it is full; a branch is slower
            at, bits = at + (bits >> uint64(5)), bits & uint64(31)
    words[at] = uint32(~(~held << (uint64(32) - bits)))
    return int(uint64(32) * at + bits)


def code_lengths(counts: np.ndarray) -> list[int]:
    """Huffman's. A spare symbol, rarest of all, keeps the code of only ones out of use, as JPEG demands."""
    weights = [*(counts + RAREST * counts.sum() + 1).tolist(), 0]
    lengths, trees = [0] * len(weights), [(weight, [symbol]) for symbol, weight in enumerate(weights)]
    heapq.heapify(trees)
    while len(trees) > 1:
        (a, first), (b, second) = heapq.heappop(trees), heapq.heappop(trees)
        heapq.heappush(trees, (a + b, first + second))
        for symbol in first + second:
            lengths[symbol] += 1
    return lengths[:SIZES]


def segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def encode(tile: np.ndarray) -> bytes:
    """(H, W, 1 or 3) uint16."""
    height, width, colours = tile.shape
    differences = np.diff(tile[::COUNTED_ROWS], axis=1).view(int16).ravel()
    lengths = code_lengths(np.bincount(SIZE_OF.take(np.abs(differences).view(np.uint16)), minlength=SIZES))
    order = sorted(range(SIZES), key=lengths.__getitem__)
    codes, totals, used = np.empty(SIZES, uint64), np.empty(SIZES, uint64), 0
    for size in order:  # `used` is in units of the longest code there can be
        codes[size], totals[size] = used >> (16 - lengths[size]) << size % 16, lengths[size] + size % 16
        used += 1 << (16 - lengths[size])

    words = np.empty(tile.size + 1, uint32)
    bits = pack(np.ascontiguousarray(tile).reshape(height, -1), colours, SIZE_OF, codes, totals, words)
    scan = words[: bits // 32 + 1].astype(">u4").view(np.uint8)[: -(-bits // 8)].tobytes()

    names = b"RGB" if colours == 3 else b"\1"
    frame = struct.pack(">BHHB", 16, height, width, colours) + b"".join(bytes([n, 0x11, 0]) for n in names)
    table = bytes([0, *(lengths.count(length) for length in range(1, 17)), *order])
    start = bytes([colours, *(byte for name in names for byte in (name, 0)), FROM_THE_LEFT, 0, 0])
    headers = [(0xEE, ADOBE_RGB)] * (colours == 3) + [(0xC3, frame), (0xC4, table), (0xDA, start)]
    stuffed = scan.replace(b"\xff", b"\xff\0")
    return b"".join([b"\xff\xd8", *(segment(*each) for each in headers), stuffed, b"\xff\xd9"])
