"""Keeping clipped highlights white, where the colours do not all clip at the result's white."""

import numpy as np

NEARLY_CLIPPED = 0.98  # of white: a merge leaves clipped samples a little short of it
RAMP = 0.015  # the least width of the way from unclipped to clipped, which keeps the border smooth
BLOWN = 1e4  # stands for "past any white" until the picture is cut to its own


class Highlights:
    """The nearly clipped pixels of a merge, noted before lens shading is undone and hides which they are.

    `ceiling` is where each colour clips. What reaches it was raised to `white` before the merge.
    """

    def __init__(self, image: np.ndarray, ceiling: np.ndarray, white: float):
        self.pixels = image.reshape(-1, len(ceiling))
        start = white * np.minimum(ceiling, NEARLY_CLIPPED)
        near = np.zeros(len(self.pixels), bool)
        for colour, level in enumerate(start):
            near |= self.pixels[:, colour] > level
        self.where = np.flatnonzero(near)
        values = self.pixels[self.where]
        self.clipped = ((values - start) / (white * np.maximum(RAMP, (1 - ceiling) / 2))).clip(0, 1)
        self.pixels[self.where] = np.minimum(values, white * ceiling)

    def brightest(self) -> float:
        """The highest value that was measured, not clipped."""
        values = self.pixels[self.where]
        self.pixels[self.where] = values * (self.clipped < 1)
        highest = float(self.pixels.max())
        self.pixels[self.where] = values
        return highest

    def fill(self, gains: np.ndarray) -> None:
        """Raise each clipped colour to the mean of the others, as white-balanced by `gains`.

        Left as it is, a clipped green is the darkest colour of a highlight, which then looks magenta.
        """
        balanced, clipped = self.pixels[self.where] * gains, self.clipped
        if len(gains) > 1:
            # A clipped colour may be as bright as the brightest.
            likely = balanced + clipped * (balanced.max(1, keepdims=True) - balanced)
            others = (likely.sum(1, keepdims=True) - likely) / 2
            balanced += clipped * (others - balanced).clip(min=0)
        blown = (clipped == 1).all(1, keepdims=True)
        self.pixels[self.where] = np.where(blown, BLOWN, balanced / gains)
