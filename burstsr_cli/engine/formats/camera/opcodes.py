"""DNG opcode lists (DNG 1.7 specification, chapter 7): lens shading to apply, lens corrections to pass on."""

import struct
from collections.abc import Iterator

import numpy as np

HEADER = struct.Struct(">4I")  # id, DNG version, flags, size of the parameters
AREA = struct.Struct(">4I")  # top, left, bottom, right
GAIN_MAP_HEAD = struct.Struct(">10I4dI")
GAIN_MAP = 9
SIZE_FREE = {1, 2, 3, 14}  # the warps and the radial vignette use relative coordinates
WITH_AREA = {6, 7, 8, GAIN_MAP}


def opcodes(content: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each opcode's id, header and parameters. A cut list raises `struct.error`."""
    offset = 4
    for _ in range(int.from_bytes(content[:4])):
        code, _, _, size = HEADER.unpack_from(content, offset)
        yield code, *struct.unpack_from(f"{HEADER.size}s{size}s", content, offset)
        offset += HEADER.size + size


def enlarged(content: bytes, scale: int) -> bytes:
    """An OpcodeList3 for the image at `scale` times the size. Tables by row or column cannot follow."""
    kept = []
    for code, header, body in opcodes(content):
        if code in WITH_AREA:
            body = AREA.pack(*(scale * edge for edge in AREA.unpack_from(body))) + body[AREA.size :]
        if code in SIZE_FREE | WITH_AREA or scale == 1:
            kept.append(header + body)
    return len(kept).to_bytes(4) + b"".join(kept)


def interpolation(pixels: range, size: int, points: int, origin: float, spacing: float) -> np.ndarray:
    """The (pixels, points) weights that spread a map's points along one side of the image."""
    place = ((np.array(pixels) + 0.5) / size - origin) / spacing if points > 1 else np.zeros(len(pixels))
    return (1 - abs(place.clip(0, points - 1)[:, None] - np.arange(points))).clip(min=0).astype(np.float32)


def apply_gain_maps(content: bytes, mosaic: np.ndarray, lost: tuple[int, int] = (0, 0)) -> None:
    """Multiply the (H, W) float mosaic, in place, by each GainMap of an OpcodeList2.

    The mosaic lacks the first `lost` rows and columns of the area that the maps describe.
    """
    height, width = mosaic.shape[0] + lost[0], mosaic.shape[1] + lost[1]
    for code, _, body in opcodes(content):
        if code != GAIN_MAP:
            continue
        top, left, bottom, right, plane, _, down, across, *layout = GAIN_MAP_HEAD.unpack_from(body)
        rows, columns, row_spacing, column_spacing, row_origin, column_origin, planes = layout
        gains = np.frombuffer(body, ">f4", offset=GAIN_MAP_HEAD.size).reshape(rows, columns, planes)[..., 0]
        if not 0 < gains.min() <= gains.max() < 256 or max(rows, columns) > 4096:
            raise ValueError("gains out of range")
        if plane == 0:
            top, left = top + down * (top < lost[0]), left + across * (left < lost[1])
            ys, xs = range(top, min(bottom, height), down), range(left, min(right, width), across)
            by_row = interpolation(ys, height, rows, row_origin, row_spacing) @ gains.astype(np.float32)
            by_column = interpolation(xs, width, columns, column_origin, column_spacing)
            mosaic[top - lost[0] : bottom - lost[0] : down, left - lost[1] : right - lost[1] : across] *= (
                by_row @ by_column.T
            )
