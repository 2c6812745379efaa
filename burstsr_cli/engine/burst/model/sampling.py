"""Moving values between samples and a canvas: `read` interpolates bilinearly, and `splat` is its adjoint.

Inside the network a canvas is held in cells, (B, H / 4, W / 4, 48): the 3 x 4 x 4 values of each 4 x 4
block side by side. That is how the convolutions want it, so no stage has to rearrange pixels.
"""

import torch
from torch import Tensor

from burstsr_cli.engine.formats.camera.mosaics import planes_of
from burstsr_cli.engine.runtime.grids import pixel_grid

CELL = 4
CELL_VALUES = 3 * CELL**2


def sample_grid(h: int, w: int, device: torch.device) -> Tensor:
    """Mosaic (x, y) of every sample of the packed RGGB planes: (2, 4, h, w)."""
    return planes_of(pixel_grid(2 * h, 2 * w, device))


def to_cells(image: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, H / 4, W / 4, 48)."""
    return image.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3, 5).flatten(3)


def from_cells(cells: Tensor) -> Tensor:
    """(B, H / 4, W / 4, 48) -> (B, 3, H, W)."""
    return cells.unflatten(3, (3, CELL, CELL)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def between(position: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The pixel before each position, the fraction past it, and 1 if within a pixel of the canvas."""
    held = position.clamp(0, size - 1)
    before = held.floor().clamp_(max=size - 2)
    return before.int(), held - before, (1 - (position - held).abs_().floor_()).clamp_(min=0)


class PixelTaps:
    """The four pixels around each of the places `x`, `y` (B, ...), on plain canvases (B, height, width)."""

    def __init__(self, x: Tensor, y: Tensor, height: int, width: int):
        self.width = width
        left, self.fx, inside_x = between(x, width)
        top, self.fy, inside_y = between(y, height)
        self.inside = inside_x * inside_y
        across = [self.column_start(u) for u in (left, left + 1)]
        down = [self.row_start(v) for v in (top, top + 1)]
        self.index = [(v + u).long().flatten(1) for v in down for u in across]
        self.weight = [v * u for v in (1 - self.fy, self.fy) for u in (1 - self.fx, self.fx)]

    def column_start(self, column: Tensor) -> Tensor:
        """With `row_start`, this adds up to a pixel's index in the flattened canvas."""
        return column

    def row_start(self, row: Tensor) -> Tensor:
        return row * self.width

    def corners(self, canvas: Tensor) -> list[Tensor]:
        return [canvas.flatten(1).gather(1, index).view_as(self.fx) for index in self.index]

    def read(self, canvas: Tensor) -> Tensor:
        a, b, c, d = self.corners(canvas)
        return a.lerp(b, self.fx).lerp(c.lerp(d, self.fx), self.fy)

    def read_with_slopes(self, canvas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`read`, and its derivatives in x and y."""
        a, b, c, d = self.corners(canvas)
        above, below = a.lerp(b, self.fx), c.lerp(d, self.fx)
        return above.lerp(below, self.fy), (b - a).lerp(d - c, self.fy), below - above

    def splat(self, values: Tensor, canvas: Tensor) -> Tensor:
        """Add the samples' `values` to `canvas`, in place. A batch of one set of places serves any batch."""
        flat = canvas.view(len(canvas), -1)
        for index, weight in zip(self.index, self.weight):
            flat.scatter_add_(1, index.expand(len(flat), -1), (values * weight).flatten(1))
        return canvas


class Taps(PixelTaps):
    """The same for RGGB samples on a canvas of `rows` x `columns` cells, each in its own colour.

    `positions` is (B, N, 2, 4, h, w), and values are (B, N, 4, h, w).
    """

    def __init__(self, positions: Tensor, rows: int, columns: int):
        colours = torch.arange(1, 5, device=positions.device, dtype=torch.int32) // 2  # 0, 1, 1, 2
        self.colour_start = colours.view(4, 1, 1) * CELL**2
        x, y = positions.unbind(2)
        super().__init__(x, y, CELL * rows, CELL * columns)

    def column_start(self, column: Tensor) -> Tensor:
        return (column >> 2) * (CELL_VALUES - CELL) + column + self.colour_start

    def row_start(self, row: Tensor) -> Tensor:
        return (row >> 2) * (CELL_VALUES * self.width // CELL - CELL**2) + CELL * row


def read_with_slopes(cells: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
    """The canvas at each sample, its slopes in x and y there, and 1 for samples that lie on it."""
    taps = Taps(positions, *cells.shape[1:3])
    return *taps.read_with_slopes(cells), taps.inside
