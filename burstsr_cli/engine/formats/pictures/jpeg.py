"""Decoding JPEG strictly. Left to itself, libjpeg only warns of lost data, and paints the rest grey."""

import re

import numpy as np
import simplejpeg

SIGNATURE = b"\xff\xd8"
END = b"\xff\xd9"
START_OF_SCAN = 0xDA
SEQUENTIAL_FRAMES = (0xC0, 0xC1)
MARKER = re.compile(rb"\xff[^\x00\xff]")
LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
MAX_LEFT_OVER = 64  # some encoders leave a few bytes after the last block; lost data leaves hundreds


def tidied(content: bytes) -> bytes:
    """The same picture without two harmless slips that would stop a strict decoder.

    They are stray bytes between the header's segments, and the scan parameters that many phones leave at 0.
    """
    parts, at, sequential = [SIGNATURE], len(SIGNATURE), False
    while found := MARKER.search(content, at):
        kind = found[0][1]
        at = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        segment = content[found.start() : at]
        sequential |= kind in SEQUENTIAL_FRAMES
        if kind == START_OF_SCAN:
            every_coefficient = segment[:-3] + bytes([0, 63, 0])
            return b"".join([*parts, every_coefficient if sequential else segment, content[at:]])
        parts.append(segment)
    raise ValueError("no scan")


def is_only_padding(warning: str, content: bytes) -> bool:
    if not (found := LEFT_OVER.search(warning)):
        return False
    count, end = int(found[1]), content.find(END, content.find(bytes([0xFF, START_OF_SCAN]), 2))
    ends = {end, content.rfind(END)}  # the first may be a thumbnail's, and the last a trailer's
    return count <= MAX_LEFT_OVER or any(not content[end - count : end].strip(b"\0") for end in ends)


def decode_jpeg(content: bytes) -> np.ndarray:
    """(H, W, 3) RGB or (H, W, 1) grey, as stored. Raises `ValueError` if any of the picture is lost."""
    content = tidied(content)
    stored_as = simplejpeg.decode_jpeg_header(content, strict=False)[2]
    colours = "GRAY" if stored_as == "Gray" else "RGB"
    try:
        return simplejpeg.decode_jpeg(content, colours)
    except ValueError as warning:
        if not is_only_padding(str(warning), content):
            raise
    return simplejpeg.decode_jpeg(content, colours, strict=False)
