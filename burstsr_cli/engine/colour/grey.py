"""The classical estimators, as cases of one formula (van de Weijer, Gevers and Gijsenij 2007)."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from burstsr_cli.engine.colour.voting import not_black

SIDE = 512  # they see a photo with at most this short side


class Formula(NamedTuple):
    """illuminant = (sum over pixels of |derivative of this `order`| ^ `norm`) ^ (1 / `norm`), by channel."""

    order: int
    norm: float


FORMULAS = {
    "grey-world": Formula(0, 1),
    "white-patch": Formula(0, math.inf),
    "shades-of-grey": Formula(0, 6),
    "grey-edge": Formula(1, 6),
}


def grey_estimate(image: np.ndarray, formula: Formula) -> np.ndarray:
    """RGB of any length, for linear (H, W, 3) float32 in which black pixels have no vote."""
    values = image
    if formula.order:
        smooth = cv2.GaussianBlur(image, (5, 5), 1)
        slopes = np.hypot(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
        clear = cv2.erode(not_black(image), np.ones((7, 7)))  # a mask's rim is no edge
        slopes = cv2.copyTo(slopes, clear)
        values = slopes if slopes.max() > 1e-5 * image.max() else image  # a flat picture has only its colour
    channels = cv2.split(values / values.max())
    return np.array([np.linalg.norm(channel.ravel(), formula.norm) for channel in channels], float)
