"""Lens shading, as the GainMaps of a phone's DNG undo it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from burstsr_cli.engine.formats.camera.opcodes import GainMap


@dataclass(frozen=True)
class Shading:
    """`maps` describe the active area, of `size`. The samples lack its first `lost` rows and columns."""

    maps: list[GainMap]
    size: tuple[int, int]
    lost: tuple[int, int]
    pattern: np.ndarray | None

    def covering(self, y: int, x: int, plane: int) -> tuple[GainMap, ...]:
        """The maps whose pitch falls on this place of the colour pattern."""
        return tuple(
            gain_map
            for gain_map in self.maps
            if plane in gain_map.planes
            and (y + self.lost[0] - gain_map.rows.start) % gain_map.rows.step == 0
            and (x + self.lost[1] - gain_map.columns.start) % gain_map.columns.step == 0
        )

    def product(self, maps: tuple[GainMap, ...], ys: np.ndarray, xs: np.ndarray, plane: int) -> np.ndarray:
        gains = np.ones((len(ys), len(xs)), np.float32)
        for gain_map in maps:
            gains *= gain_map.at(ys + self.lost[0], xs + self.lost[1], self.size, plane)
        return gains

    def of_colour(self, colour: int, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """One colour's gains at the crossings of rows `ys` and columns `xs`, which may be fractions."""
        if self.pattern is None:
            return self.product(self.covering(0, 0, colour), ys, xs, colour)
        kinds = Counter(self.covering(y, x, 0) for y, x in np.argwhere(self.pattern == colour))
        shares = [self.product(maps, ys, xs, 0) * (count / kinds.total()) for maps, count in kinds.items()]
        return np.sum(shares, 0)

    def undo(self, image: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> None:
        """In place, in (H, W, 3) RGB or (H, W) grey whose rows and columns lie at `ys` and `xs`."""
        planes = np.atleast_3d(image)
        for colour in range(planes.shape[2]):
            planes[..., colour] *= self.of_colour(colour, ys, xs)

    def even_out(self, mosaic: np.ndarray) -> None:
        """Make samples of one colour agree where their maps differ, as a Bayer mosaic's two greens may."""
        if self.pattern is None:
            return
        period = len(self.pattern)
        for colour in range(3):
            places = {(y, x): self.covering(y, x, 0) for y, x in np.argwhere(self.pattern == colour)}
            if len(set(places.values())) == 1:
                continue
            for (y, x), maps in places.items():
                ys, xs = np.arange(y, mosaic.shape[0], period), np.arange(x, mosaic.shape[1], period)
                ratio = self.product(maps, ys, xs, 0) / self.of_colour(colour, ys, xs)
                plane = mosaic[y::period, x::period]
                np.multiply(plane, ratio, out=plane, where=plane < 1)  # what is clipped stays so
