"""Moving values between RAW samples and the output canvas.

Inside the network a canvas is held in cells, (B, H / 4, W / 4, 48): the 3 x 4 x 4 values of each 4 x 4
block side by side. That is how the convolutions want it, so no stage has to rearrange pixels.
"""

import torch
from torch import Tensor

CELL = 4
CELL_VALUES = 3 * CELL**2
PLANE_COLOUR = (0, 1, 1, 2)


def sample_grid(h: int, w: int, device: torch.device) -> Tensor:
    """Mosaic (x, y) of every sample of the packed RGGB planes: (2, 4, h, w)."""
    plane = torch.arange(4, device=device).view(4, 1, 1)
    x = 2 * torch.arange(w, device=device).view(1, 1, w) + plane % 2
    y = 2 * torch.arange(h, device=device).view(1, h, 1) + plane // 2
    return torch.stack(torch.broadcast_tensors(x.float(), y.float()))


def to_cells(image: Tensor) -> Tensor:
    """(B, 3, H, W) -> (B, H / 4, W / 4, 48)."""
    return image.unflatten(3, (-1, CELL)).unflatten(2, (-1, CELL)).permute(0, 2, 4, 1, 3, 5).flatten(3)


def from_cells(cells: Tensor) -> Tensor:
    """(B, H / 4, W / 4, 48) -> (B, 3, H, W)."""
    return cells.unflatten(3, (3, CELL, CELL)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


class Taps:
    """The four canvas pixels around each sample, in the sample's own colour. `read` and `splat` are adjoint.

    `positions` is (B, N, 2, 4, h, w), as (x, y) of pixel centres on a canvas of `rows` x `columns` cells.
    """

    def __init__(self, positions: Tensor, rows: int, columns: int):
        x, y = positions.unbind(2)
        left, self.fx, inside_x = self.between(x, CELL * columns)
        top, self.fy, inside_y = self.between(y, CELL * rows)
        self.inside = inside_x * inside_y
        colour = (torch.arange(1, 5, device=x.device, dtype=torch.int32) // 2).view(4, 1, 1) * CELL**2
        across = [(u >> 2) * (CELL_VALUES - CELL) + u + colour for u in (left, left + 1)]
        down = [(v >> 2) * (CELL_VALUES * columns - CELL**2) + CELL * v for v in (top, top + 1)]
        self.index = [(v + u).long().flatten(1) for v in down for u in across]
        self.weight = [v * u for v in (1 - self.fy, self.fy) for u in (1 - self.fx, self.fx)]

    @staticmethod
    def between(position: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The pixel before each position, the fraction past it, and 1 if within a pixel of the canvas."""
        held = position.clamp(0, size - 1)
        before = held.floor().clamp_(max=size - 2)
        return before.int(), held - before, (1 - (position - held).abs_().floor_()).clamp_(min=0)

    def corners(self, cells: Tensor) -> list[Tensor]:
        return [cells.flatten(1).gather(1, index).view_as(self.fx) for index in self.index]

    def read(self, cells: Tensor) -> Tensor:
        """The canvas at each sample: (B, N, 4, h, w)."""
        a, b, c, d = self.corners(cells)
        return a.lerp(b, self.fx).lerp(c.lerp(d, self.fx), self.fy)

    def read_with_slopes(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`read`, and its derivatives in x and y."""
        a, b, c, d = self.corners(cells)
        above, below = a.lerp(b, self.fx), c.lerp(d, self.fx)
        return above.lerp(below, self.fy), (b - a).lerp(d - c, self.fy), below - above

    def splat(self, values: Tensor, cells: Tensor) -> Tensor:
        """Add the samples' `values` to `cells`, in place."""
        for index, weight in zip(self.index, self.weight):
            cells.view(len(cells), -1).scatter_add_(1, index, (values * weight).flatten(1))
        return cells
