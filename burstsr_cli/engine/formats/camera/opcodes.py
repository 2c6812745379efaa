"""DNG opcode lists (DNG 1.7 specification, chapter 7): bad pixels, lens shading and lens corrections."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

HEADER = struct.Struct(">4I")  # id, DNG version, flags, size of the parameters
AREA = struct.Struct(">4I")  # top, left, bottom, right
GAIN_MAP_HEAD = struct.Struct(">10I4dI")
BAD_LIST_HEAD = struct.Struct(">3I")  # Bayer phase, number of points, number of rectangles
WARP_RECTILINEAR, WARP_FISHEYE, RADIAL_VIGNETTE, BAD_CONSTANT, BAD_LIST = 1, 2, 3, 4, 5
TRIM_BOUNDS, MAP_TABLE, MAP_POLYNOMIAL, GAIN_MAP, WARP_RECTILINEAR_2 = 6, 7, 8, 9, 14
WARPS = {WARP_RECTILINEAR, WARP_FISHEYE, WARP_RECTILINEAR_2}
SIZE_FREE = WARPS | {RADIAL_VIGNETTE}  # they use relative coordinates
WITH_AREA = {TRIM_BOUNDS, MAP_TABLE, MAP_POLYNOMIAL, GAIN_MAP}
WARP_CENTRE_BYTES = 16  # two doubles, behind the coefficients of each plane
MAX_GAIN = 256  # lenses lose 3 stops at most in their corners; more is a damaged map
MAX_MAP_POINTS = 4096  # a side; phones write 13 to 50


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


def marked_pixels(content: bytes, stored: np.ndarray, curve: np.ndarray) -> np.ndarray | None:
    """A mask of the `stored` counts, margins included, that an OpcodeList1 marks as bad.

    LibRaw has put the counts through the `curve`, the file's linearisation table.
    """
    marks = [(code, body) for code, _, body in opcodes(content) if code in (BAD_CONSTANT, BAD_LIST)]
    if not marks:
        return None
    bad = np.zeros(stored.shape, bool)
    for code, body in marks:
        if code == BAD_CONSTANT:
            bad |= stored == curve[int.from_bytes(body[:4])]
            continue
        _, point_count, box_count = BAD_LIST_HEAD.unpack_from(body)
        listed = np.frombuffer(body, ">u4", 2 * point_count + 4 * box_count, BAD_LIST_HEAD.size)
        points, boxes = listed[: 2 * point_count].reshape(-1, 2), listed[2 * point_count :].reshape(-1, 4)
        bad[tuple(points[(points < bad.shape).all(1)].T)] = True
        for top, left, bottom, right in boxes:
            bad[top:bottom, left:right] = True
    return bad


def corrects_fringes(content: bytes) -> bool:
    """Whether an OpcodeList3 warps the colours differently, which is how it removes colour fringes."""
    for code, _, body in opcodes(content):
        if code in WARPS and (planes := int.from_bytes(body[:4])) > 1:
            size = (len(body) - 4 - WARP_CENTRE_BYTES) // planes
            if len({body[4 + plane * size :][:size] for plane in range(min(planes, 3))}) > 1:
                return True
    return False


@dataclass(frozen=True, eq=False)
class GainMap:
    """Gains on a coarse grid, for the samples in some `rows`, `columns` and `planes` of the active area."""

    rows: range
    columns: range
    planes: range
    gains: np.ndarray  # (points down, points across, 1 or a value for each plane)
    origin: tuple[float, float]  # of the grid, as a share of the area's height and width
    spacing: tuple[float, float]

    def at(self, ys: np.ndarray, xs: np.ndarray, size: tuple[int, int], plane: int) -> np.ndarray:
        """The gains at the crossings of these rows and columns, of an active area of this `size`."""
        grid = self.gains[..., min(plane - self.planes.start, self.gains.shape[2] - 1)]
        return 1 + self.weights(0, ys, size[0]) @ (grid - 1) @ self.weights(1, xs, size[1]).T

    def weights(self, axis: int, places: np.ndarray, side: int) -> np.ndarray:
        """(places, points): how the grid's points spread along one side. Outside the map's area all are 0."""
        covered, points = (self.rows, self.columns)[axis], self.gains.shape[axis]
        index = ((places + 0.5) / side - self.origin[axis]) / self.spacing[axis] if points > 1 else 0 * places
        weights = (1 - abs(index.clip(0, points - 1)[:, None] - np.arange(points))).clip(min=0)
        first, end = covered.start // covered.step * covered.step, covered.stop + -covered.stop % covered.step
        return (weights * ((first <= places + 0.5) & (places + 0.5 < end))[:, None]).astype(np.float32)


def gain_maps(content: bytes, height: int, width: int) -> list[GainMap]:
    """The GainMaps of an OpcodeList2, for an active area of this size."""
    maps = []
    for body in (body for code, _, body in opcodes(content) if code == GAIN_MAP):
        top, left, bottom, right, plane, planes, down, across, *grid = GAIN_MAP_HEAD.unpack_from(body)
        points_down, points_across, spacing_down, spacing_across, origin_down, origin_across, layers = grid
        if bottom <= top or right <= left:  # an empty area stands for the whole image
            top, left, bottom, right = 0, 0, height, width
        gains = np.frombuffer(body, ">f4", offset=GAIN_MAP_HEAD.size).astype(np.float32)
        gains = gains.reshape(points_down, points_across, layers)
        spacing = spacing_down, spacing_across
        spaced = all(step > 0 or points == 1 for step, points in zip(spacing, gains.shape))
        placed = np.isfinite([origin_down, origin_across]).all()
        if not (spaced and placed and 0 < gains.min() <= gains.max() < MAX_GAIN):
            raise ValueError("gains out of range")
        if max(gains.shape) > MAX_MAP_POINTS:
            raise ValueError("too many gains")
        rows, columns = range(top, min(bottom, height), down), range(left, min(right, width), across)
        origin = origin_down, origin_across
        maps.append(GainMap(rows, columns, range(plane, plane + planes), gains, origin, spacing))
    return maps
