"""Rectangles of pixels."""

from typing import NamedTuple


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def slices(self, scale: int = 1, origin: "Box | None" = None) -> tuple[slice, slice]:
        """Where it lies in an array at `scale` times the size that starts at the corner of `origin`."""
        y, x = origin[:2] if origin else (0, 0)
        rows = slice(scale * (self.top - y), scale * (self.bottom - y))
        columns = slice(scale * (self.left - x), scale * (self.right - x))
        return rows, columns
