"""A camera's view of an equirectangular panorama.

The view is drawn in tiles. Each reads only the patch of the panorama that it sees, so cost and memory follow
the view, and each filters its patch for its own shrink factor, which varies with distortion and latitude.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from burstsr_cli.engine.calib.camera import Camera
from burstsr_cli.engine.errors import UsageError

MAX_SIDE = 16000
TILE = 512  # pixels; the patch under such a tile stays small, and the calls to OpenCV stay few

# When a tile is split. One filter serves a whole tile, so the shrink factor must be about even within it.
UNEVEN = 1.4  # largest over smallest factor; past half an octave, one end would blur or the other alias
SMALLEST_TILE = 0.12  # focal lengths, or 7 degrees; at a pole the factor never evens out, so splitting stops
SMALLEST_SIDE = 8  # pixels; the same stop for a tiny view, whose focal length is a few pixels
MAX_PATCH_WIDTH = 32000  # OpenCV's remap ends at 32767

# How positions in the panorama are found: exactly on a lattice, and by interpolation in between.
LATTICE_CELLS = 16  # at most, along a tile's longer side: enough to see how the shrink factor varies
TOLERANCE = 0.005  # in panorama or view pixels, the larger: half of the 0.01 px that we keep to the original

# How the panorama is filtered before it is shrunk.
LOBES = 3  # of the Lanczos filter, the usual balance between sharpness and ringing
MAX_STRETCH = 8  # rows are filtered at most this much harder than columns; at a pole there is no other bound
HALVE_FROM = 3  # shrink factor; halving is cheap, and from here on its blur is lost in the Lanczos filter's
FILTER_FROM = 1.05  # shrink factor; below it the taps, made for tenths, would change nothing


def crop(panorama: np.ndarray, camera: Camera) -> np.ndarray:
    """What `camera` sees of `panorama`: (H, 2H) or (H, 2H, C) with C up to 4, of uint8, uint16 or float32.

    The result is (camera.height, camera.width[, C]) in the same type, range and channel order. It is
    sampled bilinearly, after a low-pass filter wherever the panorama is finer than the view.
    """
    shape = panorama.shape
    if len(shape) not in (2, 3) or shape[0] < 2 or abs(shape[1] - 2 * shape[0]) > 1 or shape[2:] > (4,):
        raise UsageError(f"a panorama has the shape (H, 2H) or (H, 2H, C up to 4), not {shape}")
    if panorama.dtype not in (np.uint8, np.uint16, np.float32):
        raise UsageError(f"a panorama holds uint8, uint16 or float32, not {panorama.dtype}")
    check_camera(camera)
    view = np.empty((camera.height, camera.width, *shape[2:]), panorama.dtype)
    for top in range(0, camera.height, TILE):
        for left in range(0, camera.width, TILE):
            draw_tile(panorama, camera, Tile(view[top : top + TILE, left : left + TILE], left, top))
    return view


def check_camera(camera: Camera) -> None:
    if not (0 < camera.width <= MAX_SIDE and 0 < camera.height <= MAX_SIDE):
        raise UsageError(f"{camera.width} x {camera.height} px: a crop's sides are 1 to {MAX_SIDE} px")
    if not 0 <= camera.distortion <= 1:
        raise UsageError(f"distortion {camera.distortion:g} is not within 0 to 1")
    if not 1 <= camera.focal_mm <= 1e5:
        raise UsageError(f"a focal length of {camera.focal_mm:g} mm is not within 1 to 100000")
    if not math.isfinite(camera.yaw + camera.pitch + camera.roll):
        raise UsageError("yaw, pitch and roll must be finite")


def positions(camera: Camera, columns: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Panorama column and row, (2, rows, columns), of a grid of pixels. Columns run on over the seam."""
    longitude, latitude = camera.directions(columns[None], rows[:, None])
    centre = longitude[len(rows) // 2, len(columns) // 2]
    turns = longitude / (2 * math.pi) - np.rint((longitude - centre) / (2 * math.pi))
    return np.stack([(turns + 0.5) * (shape[1] - 1), (0.5 - latitude / math.pi) * (shape[0] - 1)])


@dataclass(frozen=True)
class Tile:
    """A rectangle of the view, to be drawn."""

    pixels: np.ndarray  # (height, width[, C]): a window on the view
    left: int
    top: int

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def side(self) -> int:
        return max(self.height, self.width)

    def quarters(self) -> Iterator["Tile"]:
        for row, end_row in halves(self.height):
            for column, end_column in halves(self.width):
                yield Tile(self.pixels[row:end_row, column:end_column], self.left + column, self.top + row)


@dataclass(frozen=True)
class Lattice:
    """Exact panorama positions at the centres of a tile's square cells, with one more cell on each side.

    Arctangents for every pixel would be most of the work, so the positions in between are interpolated.
    """

    step: int  # a cell's side in view pixels, a power of 2
    points: np.ndarray  # (2, rows, columns): the panorama's column and row

    @classmethod
    def over(cls, tile: Tile, step: int, camera: Camera, panorama_shape: tuple[int, ...]) -> "Lattice":
        def centres(length: int) -> np.ndarray:
            cells = np.arange(-1, math.ceil(length / step) + 1)
            return (cells + 0.5) * step - 0.5

        columns, rows = tile.left + centres(tile.width), tile.top + centres(tile.height)
        return cls(step, positions(camera, columns, rows, panorama_shape))

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the position moves from one cell to the next: down the view, and across it."""
        return np.diff(self.points, axis=1)[:, :, 1:], np.diff(self.points, axis=2)[:, 1:]

    def shrink_factors(self) -> np.ndarray:
        """(2, cells): the panorama's columns, and its rows, that one view pixel spans. At least 1."""
        across, down = np.maximum(np.hypot(*self.slopes()).reshape(2, -1) / self.step, 1)
        return np.stack([np.minimum(across, MAX_STRETCH * down), down])

    def step_within(self, tolerance: float) -> int:
        """The widest step at which interpolation is off by no more than this, in panorama pixels."""
        down, across = self.slopes()
        second_differences = np.abs(np.diff(down, axis=1)).max() + np.abs(np.diff(across, axis=2)).max()
        step, error = self.step, second_differences / 8  # the bound for linear interpolation
        while step > 1 and error > tolerance:
            step, error = step // 2, error / 4
        return step

    def used_points(self) -> np.ndarray:
        """With a point for each pixel, nothing is interpolated, and the outer cells go unused."""
        return self.points[:, 1:-1, 1:-1] if self.step == 1 else self.points

    def in_patch(self, tile: Tile, origin: np.ndarray, halvings: int) -> list[np.ndarray]:
        """The column and the row of each of the tile's pixels, in a patch that `filtered_patch` made."""
        step = self.step
        points = ((self.points - origin[:, None, None]) / 2**halvings).astype(np.float32)
        inside = np.s_[step : step + tile.height, step : step + tile.width]
        return [cv2.resize(plane, None, fx=step, fy=step)[inside] for plane in points]


def draw_tile(panorama: np.ndarray, camera: Camera, tile: Tile) -> None:
    """Find where the tile's pixels lie in the panorama, filter that patch of it, and sample the patch."""
    coarse_step = 2 ** (tile.side // LATTICE_CELLS).bit_length()
    lattice = Lattice.over(tile, coarse_step, camera, panorama.shape)
    shrink = lattice.shrink_factors()

    if must_split(tile, camera, lattice, shrink):
        for quarter in tile.quarters():
            draw_tile(panorama, camera, quarter)
        return

    fine_step = lattice.step_within(TOLERANCE * shrink.min())
    if fine_step < coarse_step:
        lattice = Lattice.over(tile, fine_step, camera, panorama.shape)

    across, down = shrink.mean(1)
    patch, origin, halvings = filtered_patch(panorama, lattice.used_points(), across, down)
    columns, rows = lattice.in_patch(tile, origin, halvings)
    sampled = cv2.remap(patch, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    tile.pixels[:] = sampled.reshape(tile.pixels.shape)


def must_split(tile: Tile, camera: Camera, lattice: Lattice, shrink: np.ndarray) -> bool:
    """Whether one filter would not suit the whole tile, or its patch would be too wide to sample."""
    large = tile.side > max(SMALLEST_TILE * camera.f_px, SMALLEST_SIDE)
    uneven = (shrink.max(1) > UNEVEN * shrink.min(1)).any()
    too_wide = np.ptp(lattice.points[0]) > MAX_PATCH_WIDTH
    return bool((large and uneven) or (too_wide and tile.side > 1))


def halves(side: int) -> list[tuple[int, int]]:
    return [(0, side // 2), (side // 2, side)] if side > 1 else [(0, 1)]


def filtered_patch(
    panorama: np.ndarray, grid: np.ndarray, across: float, down: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """The part of the panorama under `grid`, fit to be shrunk so; its corner; and how often it was halved."""
    margin = np.minimum((LOBES + 1) * np.array([across, down]), len(panorama))
    origin = np.floor(grid.min((1, 2)) - margin).astype(int).clip([-(2**31), 0])
    end = np.ceil(grid.max((1, 2)) + margin).astype(int) + 1
    patch = around(panorama[origin[1] : end[1]], int(origin[0]), int(end[0]))
    halvings = 0
    while min(across, down) >= HALVE_FROM:
        patch, across, down, halvings = cv2.pyrDown(patch), across / 2, down / 2, halvings + 1
    if max(across, down) > FILTER_FROM:
        patch = cv2.sepFilter2D(patch, -1, lanczos(round(across, 1)), lanczos(round(down, 1)))
    return patch, origin, halvings


def around(band: np.ndarray, start: int, end: int) -> np.ndarray:
    """Columns `start` to `end`, continued round the circle.

    By the published mapping the first and the last column are the same direction, so there they are averaged.
    """
    period = band.shape[1] - 1
    if start > 0 and end <= period:
        return band[:, start:end]
    seam = (band[:, :1] / 2 + band[:, -1:] / 2).astype(band.dtype)
    pieces = []
    for first in range(start // period * period, end, period):
        pieces += [seam] * (first >= start) + [band[:, max(start - first, 1) : min(end - first, period)]]
    return np.concatenate(pieces, axis=1)


@cache
def lanczos(shrink: float) -> np.ndarray:
    """Taps that keep what a grid `shrink` times coarser can hold. At 1 they change nothing."""
    reach = math.ceil(LOBES * shrink) - 1
    x = np.arange(-reach, reach + 1) / shrink
    taps = np.sinc(x) * np.sinc(x / LOBES)
    return taps / taps.sum()
