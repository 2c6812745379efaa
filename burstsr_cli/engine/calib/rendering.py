"""A camera's view of an equirectangular panorama.

The view is drawn in tiles. Each reads only the patch of the panorama that it sees, so cost and memory follow
the view, and each filters its patch for its own shrink factor, which varies with distortion and latitude.
"""

import math
from functools import cache

import cv2
import numpy as np

from burstsr_cli.engine.calib.camera import Camera
from burstsr_cli.engine.errors import UsageError

MAX_SIDE = 16000
TILE = 512
SMALLEST_TILE = 0.12  # focal lengths
TOLERANCE = 0.005  # how far an interpolated position may be off, in panorama or view pixels: the larger
UNEVEN = 1.4  # a tile whose shrink factor varies more than this is split
MAX_PATCH_WIDTH = 32000  # OpenCV's remap ends at 32767
MAX_STRETCH = 8  # how much harder rows are filtered than columns, near a pole
LOBES = 3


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
            draw_tile(panorama, camera, view[top : top + TILE, left : left + TILE], left, top)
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


def draw_tile(panorama: np.ndarray, camera: Camera, tile: np.ndarray, left: int, top: int) -> None:
    height, width = tile.shape[:2]

    def lattice(step: int) -> np.ndarray:
        """Positions at the centres of step x step cells, with one cell more on each side."""
        columns, rows = ((np.arange(-1, -(-side // step) + 1) + 0.5) * step - 0.5 for side in (width, height))
        return positions(camera, left + columns, top + rows, panorama.shape)

    step = 1 << (max(height, width) // 16).bit_length()
    grid = lattice(step)
    slopes = np.diff(grid, axis=1)[:, :, 1:], np.diff(grid, axis=2)[:, 1:]
    shrink = np.maximum(np.hypot(*slopes).reshape(2, -1) / step, 1)  # across and down the panorama
    shrink[0] = np.minimum(shrink[0], MAX_STRETCH * shrink[1])
    large = max(height, width) > max(SMALLEST_TILE * camera.f_px, 8)
    uneven = large and (shrink.max(1) > UNEVEN * shrink.min(1)).any()
    if uneven or (np.ptp(grid[0]) > MAX_PATCH_WIDTH and height * width > 1):
        for row, end_row in halves(height):
            for column, end_column in halves(width):
                draw_tile(panorama, camera, tile[row:end_row, column:end_column], left + column, top + row)
        return

    # Arctangents would be most of the work. Interpolation is off by an eighth of the second difference.
    error = sum(np.abs(np.diff(slope, axis=axis)).max() for axis, slope in enumerate(slopes, 1)) / 8
    coarsest = step
    while step > 1 and error > TOLERANCE * shrink.min():
        step, error = step // 2, error / 4
    grid = grid if step == coarsest else lattice(step)

    used = grid[:, 1:-1, 1:-1] if step == 1 else grid
    patch, origin, halvings = filtered_patch(panorama, used, *shrink.mean(1))
    x, y = (
        cv2.resize(plane, None, fx=step, fy=step)[step : step + height, step : step + width]
        for plane in ((grid - origin[:, None, None]) / 2**halvings).astype(np.float32)
    )
    tile[:] = cv2.remap(patch, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).reshape(tile.shape)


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
    while min(across, down) >= 3:
        patch, across, down, halvings = cv2.pyrDown(patch), across / 2, down / 2, halvings + 1
    if max(across, down) > 1.05:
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
