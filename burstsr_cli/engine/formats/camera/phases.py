"""Finding the Bayer mosaic that a linear DNG was demosaicked from."""

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.mosaics import RGGB

LOOKED_AT = 1024  # px a side, from the middle
CURVATURE = np.array([1, -2, 1], np.float32)
MIN_LEAD = 1.25  # how much rougher a colour is at its own samples than anywhere else


def roughness(colour: np.ndarray, green: np.ndarray) -> np.ndarray:
    """(2, 2): at each place of the pattern, the finest detail of a colour that green does not explain."""
    own, greens = (cv2.sepFilter2D(plane, -1, CURVATURE, CURVATURE) for plane in (colour, green))
    found = np.empty((2, 2))
    for y, x in np.ndindex(2, 2):
        a, b = own[y::2, x::2], greens[y::2, x::2]
        found[y, x] = np.mean(abs(a - b * (np.sum(a * b) / (np.sum(b * b) + 1e-20))))
    return found


def find_pattern(image: np.ndarray) -> np.ndarray | None:
    """The pattern whose samples the float32 (H, W, 3) `image` still holds, if that is beyond doubt.

    Demosaicking interpolates red and blue, or their difference from green. What is interpolated is smooth.
    """
    top, left = (max(0, side - LOOKED_AT) // 4 * 2 for side in image.shape[:2])
    red, green, blue = cv2.split(image[top : top + LOOKED_AT, left : left + LOOKED_AT])
    # Blue's samples lie diagonally across from red's.
    reds, blues = roughness(red, green), roughness(blue, green)[::-1, ::-1]
    place = np.unravel_index(reds.argmax(), reds.shape)
    if all(rough[place] > MIN_LEAD * np.sort(rough, None)[-2] for rough in (reds, blues)):
        return np.roll(RGGB, place, (0, 1))
    return None
