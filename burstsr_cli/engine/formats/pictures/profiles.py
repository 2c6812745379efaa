"""What a picture's numbers mean: its transfer curve and primaries, from an ICC profile or from code points.

The layout of a profile is that of ICC.1:2010. Code points are those of ITU-T H.273, as HEIC and video use.
"""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from burstsr_cli.engine.formats.pictures.srgb import srgb_to_linear

Curve = Callable[[np.ndarray], np.ndarray]

HEADER_BYTES = 128
D50, D65 = np.array([0.9642, 1, 0.8249]), np.array([0.95046, 1, 1.08906])
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
D65_TO_D50 = np.linalg.inv(BRADFORD) @ np.diag(BRADFORD @ D50 / (BRADFORD @ D65)) @ BRADFORD
PRIMARIES = {  # x and y of red, green and blue; white is D65 in all
    "sRGB": ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    "Display P3": ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
    "Adobe RGB": ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)),
    "BT.2020": ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
}
PRIMARIES_BY_CODE = {9: "BT.2020", 12: "Display P3"}  # the other usual ones are sRGB's, or next to them
GAMMA_BY_CODE = {4: 2.2, 5: 2.8, 8: 1.0}  # BT.709 and its kin are shown through sRGB's curve, as browsers do
CURVE_PARAMETERS = (1, 3, 4, 5, 7)  # how many each type of parametric curve has
SRGB_PARAMETERS = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
TABLE_SIZE = 1 << 16


def to_xyz(primaries: str) -> np.ndarray:
    """The matrix from linear RGB to XYZ, adapted to the D50 white that profiles use."""
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in PRIMARIES[primaries]]).T
    return D65_TO_D50 @ (columns * np.linalg.solve(columns, D65))


def fixed_point(content: bytes, offset: int, count: int) -> np.ndarray:
    return np.frombuffer(content, ">i4", count, offset) / 65536


def parse_curve(tag: bytes) -> Curve:
    """A `curv` or `para` tag as the function from stored values to linear light."""
    if tag.startswith(b"curv"):
        table = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(table) > 1:
            return lambda x: np.interp(x, np.linspace(0, 1, len(table)), table / 65535)
        gamma = table[0] / 256 if len(table) else 1.0
        return lambda x: np.maximum(x, 0) ** gamma
    kind = int.from_bytes(tag[8:10])
    given = fixed_point(tag, 12, CURVE_PARAMETERS[kind]).tolist()
    gamma, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if kind < 3:
        return lambda x: np.maximum(a * x + b, 0) ** gamma + c
    return lambda x: np.where(x < d, c * x + f, np.maximum(a * x + b, 0) ** gamma + e)


@dataclass(frozen=True)
class Profile:
    """An ICC profile. Where it has no plain curve or matrix, or is damaged, sRGB's stand in."""

    icc: bytes

    @property
    def space(self) -> str:
        """`RGB`, `GRAY` or another, which we never read pixels in."""
        return self.icc[16:20].decode("latin-1").strip()

    def tag(self, name: bytes) -> bytes:
        count = min(int.from_bytes(self.icc[HEADER_BYTES : HEADER_BYTES + 4]), (len(self.icc) - 132) // 12)
        for index in range(count):
            found, offset, size = struct.unpack_from(">4sII", self.icc, HEADER_BYTES + 4 + 12 * index)
            if found == name:
                return self.icc[offset : offset + size]
        return b""

    @cached_property
    def curve(self) -> np.ndarray:
        """The linear light of each 16-bit value. Green's curve serves for all three channels."""
        levels = np.linspace(0, 1, TABLE_SIZE)
        with suppress(ValueError, IndexError), np.errstate(all="ignore"):
            light = parse_curve(self.tag(b"gTRC") or self.tag(b"kTRC"))(levels)
            if np.isfinite(light).all() and light[-1] > light[0]:
                return np.maximum.accumulate(light)
        return srgb_to_linear(levels)

    def to_linear(self, values: np.ndarray) -> np.ndarray:
        """0..1 in, 0..1 out. This is slow on a whole picture: make a table with it."""
        return np.interp(values, np.linspace(0, 1, TABLE_SIZE), self.curve)

    def from_linear(self, light: np.ndarray) -> np.ndarray:
        """The inverse of `to_linear`."""
        return np.interp(light, self.curve, np.linspace(0, 1, TABLE_SIZE))

    @property
    def is_linear(self) -> bool:
        return abs(float(self.curve[TABLE_SIZE // 2]) - 0.5) < 0.02

    @cached_property
    def to_srgb(self) -> np.ndarray:
        """The 3 x 3 matrix from its linear RGB to linear sRGB."""
        with suppress(ValueError):
            columns = [fixed_point(self.tag(name), 8, 3) for name in (b"rXYZ", b"gXYZ", b"bXYZ")]
            return np.linalg.solve(to_xyz("sRGB"), np.transpose(columns))
        return np.eye(3)


def make_profile(primaries: str = "sRGB", gamma: float | None = None) -> Profile:
    """A display profile with one of `PRIMARIES`, and a plain power or else sRGB's curve."""

    def numbers(values: np.ndarray | tuple[float, ...]) -> bytes:
        return np.rint(np.multiply(values, 65536)).astype(">i4").tobytes()

    def text(words: str) -> bytes:
        coded = words.encode("utf-16-be")
        return struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(coded), 28) + coded

    parameters = (gamma,) if gamma else SRGB_PARAMETERS
    curve = struct.pack(">4s4xH2x", b"para", CURVE_PARAMETERS.index(len(parameters))) + numbers(parameters)
    tags = {
        b"desc": text(f"{primaries}, gamma {gamma:.2g}" if gamma else primaries),
        b"cprt": text("No copyright"),
        b"wtpt": b"XYZ \0\0\0\0" + numbers(D50),
        b"chad": b"sf32\0\0\0\0" + numbers(D65_TO_D50),
    }
    for channel, column in zip((b"r", b"g", b"b"), to_xyz(primaries).T):
        tags |= {channel + b"XYZ": b"XYZ \0\0\0\0" + numbers(column), channel + b"TRC": curve}
    table, data = struct.pack(">I", len(tags)), b""
    start = HEADER_BYTES + 4 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    version, made = 0x04300000, (2027, 1, 1, 0, 0, 0)
    header = struct.pack(">I4xI12s6H4s28x", start + len(data), version, b"mntrRGB XYZ ", *made, b"acsp")
    return Profile((header + numbers(D50)).ljust(HEADER_BYTES, b"\0") + table + data)


def profile_by_codes(primaries: int, transfer: int) -> Profile:
    return make_profile(PRIMARIES_BY_CODE.get(primaries, "sRGB"), GAMMA_BY_CODE.get(transfer))


SRGB = make_profile()
