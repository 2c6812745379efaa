"""Keeping clipped highlights white, where the colours do not all clip at the result's white."""

from functools import reduce

import numpy as np

NEARLY_CLIPPED = 0.98  # of white: a merge leaves clipped samples a little short of it
RAMP = 0.015  # the least width of the way from unclipped to clipped, which keeps the border smooth
BLOWN = 1e4  # stands for "past any white" until the picture is cut to its own


class Highlights:
    """The nearly clipped ones of (H, W, colours) `pixels`, noted before lens shading hides which they are.

    `ceiling` is where each colour clips. What reaches it was raised to `white` before the merge, and is put
    back here.
    """

    def __init__(self, pixels: np.ndarray, ceiling: np.ndarray, white: float):
        start = white * np.minimum(ceiling, NEARLY_CLIPPED)
        near = reduce(np.logical_or, (pixels[..., colour] > level for colour, level in enumerate(start)))
        self.pixels, self.where = pixels, np.nonzero(near)
        values = pixels[self.where]
        self.clipped = ((values - start) / (white * np.maximum(RAMP, (1 - ceiling) / 2))).clip(0, 1)
        pixels[self.where] = np.minimum(values, white * ceiling)

    def brightest(self) -> float:
        """The highest value that was measured, not clipped."""
        measured = self.pixels.copy()
        measured[self.where] *= self.clipped < 1
        return float(measured.max())

    def fill(self, gains: np.ndarray) -> None:
        """Raise each clipped colour to the mean of the others, as white-balanced by `gains`.

        Left as it is, a clipped green is the darkest colour of a highlight, which then looks magenta.
        """
        gains = gains.astype(np.float32)[:, None]
        balanced, clipped = np.ascontiguousarray(self.pixels[self.where].T) * gains, self.clipped.T.copy()
        if len(gains) > 1:
            likely = balanced + clipped * (balanced.max(0) - balanced)  # if clipped, as bright as any
            others = (likely.sum(0) - likely) / 2
            balanced += clipped * (others - balanced).clip(min=0)
        self.pixels[self.where] = np.where(clipped.min(0) == 1, BLOWN, balanced / gains).T
