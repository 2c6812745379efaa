"""Finding the Bayer mosaic that a linear DNG was demosaicked from.

Whatever the method, the interpolated values follow from the samples around them. So for each of the four
orders, a linear fit predicts them from what would be the samples, and the true order predicts best.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from burstsr_cli.engine.formats.camera.mosaics import BAYER_ORDERS, pattern_of, seen_through

PATCHES, PATCH = 4, 64  # a side: so many patches of so many px, spread over the picture
REACH = 2  # px around a value from which it is predicted
GREEN = 1
RIDGE = 1e-6  # the samples include some of the greens
LEAST_ERROR = 1e-4  # of the mean level: less is rounding
WHITE_NOISE = 0.68  # noisy photos give 0.75 to 1, and interpolated or denoised ones up to 0.6
MIN_LEAD = 0.05  # of the best order's error over the next one's
CHANCE = 8  # over the root of the number of pixels: the most that an order leads by in a picture without one


def patches_of(image: np.ndarray) -> np.ndarray:
    """(count, h, w, 3), each from an even corner, and as bright as the others."""
    height, width = (min(PATCH, side // 2 * 2) for side in image.shape[:2])
    tops, lefts = (
        np.linspace(0, side - size, min(PATCHES, side // size)).astype(int) // 2 * 2
        for side, size in zip(image.shape, (height, width))
    )
    patches = np.stack([image[y : y + height, x : x + width] for y in tops for x in lefts]).astype(float)
    return patches / (abs(patches).mean((1, 2, 3), keepdims=True) + 1e-6)


def prediction_error(patches: np.ndarray, pattern: np.ndarray) -> float:
    """The geometric mean over the interpolated values of a 2 x 2 block.

    Methods fill in green first, and red and blue with its help. So those two are given the greens as well.
    """

    def around(planes: np.ndarray, y: int, x: int, reach: int) -> np.ndarray:
        side, skip = 2 * reach + 1, REACH - reach
        inner = planes[:, skip : planes.shape[1] - skip, skip : planes.shape[2] - skip]
        return sliding_window_view(inner, (side, side), (1, 2))[:, y::2, x::2].reshape(-1, side**2)

    mosaics, errors = seen_through(pattern, patches), []
    for (y, x), own in np.ndenumerate(pattern):
        samples, greens = around(mosaics, y, x, REACH), around(patches[..., GREEN], y, x, 1)
        for colour in {0, 1, 2} - {own}:
            known = samples if colour == GREEN else np.hstack([samples, greens])
            values = around(patches[..., colour], y, x, 0)
            fit = np.linalg.solve(known.T @ known + RIDGE * np.eye(known.shape[1]), known.T @ values)
            errors.append(np.median(abs(known @ fit - values)) + LEAST_ERROR)
    return float(np.exp(np.log(errors).mean()))


def has_own_noise(patches: np.ndarray) -> bool:
    """Whether red and blue vary as much from one pixel to the next as to the one after, as samples do."""

    def twist(step: int) -> float:
        planes = patches[:, ::step, ::step, ::2]
        return float(np.median(abs(np.diff(np.diff(planes, axis=1), axis=2))))

    return twist(1) > WHITE_NOISE * twist(2)


def find_pattern(image: np.ndarray) -> np.ndarray | None:
    """The pattern whose samples the (H, W, 3) `image` holds, if that is beyond doubt.

    Any order will do where every colour was measured at every pixel, as by pixel shift.
    """
    patches = patches_of(image)
    errors = {order: prediction_error(patches, pattern_of(order)) for order in BAYER_ORDERS}
    best, second = sorted(errors, key=errors.__getitem__)[:2]
    lead = max(MIN_LEAD, CHANCE / np.sqrt(patches[..., 0].size))
    found = errors[second] > (1 + lead) * errors[best] or has_own_noise(patches)
    return pattern_of(best) if found else None
