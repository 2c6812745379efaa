"""EXIF's eight ways to turn and mirror a picture. Both functions give views of an array (H, W, ...)."""

import numpy as np

UNDOING = {6: 8, 8: 6}  # every other orientation undoes itself


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """`image` turned as its `orientation` (1 to 8) says."""
    if orientation > 4:
        image = image.swapaxes(0, 1)
    return image[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def unturned(image: np.ndarray, orientation: int) -> np.ndarray:
    """As it was stored: the inverse of `upright`."""
    return upright(image, UNDOING.get(orientation, orientation))
