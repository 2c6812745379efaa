"""Cutting full-colour frames down to mosaics can put colour on sharp grey detail. This takes it off again.

The reference frame still has all its colours. Beside sharp detail, the merge may show no colour that the
reference does not have nearby, give or take that frame's noise. Flat areas stay as the merge made them.
"""

from collections.abc import Callable

import cv2
import numpy as np

from burstsr_cli.engine.runtime.parallel import thread_map

BLACK = 0.003  # added before the root, which would otherwise blow up the noise around black
TO_OPPONENTS = np.array([[0.299, 0.587, 0.114], [0.701, -0.587, -0.114], [-0.299, -0.587, 0.886]])
FROM_OPPONENTS = np.linalg.inv(TO_OPPONENTS)
# In px of a frame. With a wider first, or a wider margin, white lettering on black gets a tint.
NEXT_TO, NEARBY = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
NOISE_MARGIN = 1  # times the reference's mean error of colour in flat areas
FLAT = 30  # the percentile of contrast below which an area counts as flat
MOST_FALSE_COLOUR = 0.5  # of the merge's contrast nearby
FAINT = 0.04  # contrast that is left out of that: holding there would only bring the reference's noise back
ROWS_AT_ONCE, SAMPLED_STRIPS = 48, 8  # rows of a frame
REACH = len(NEARBY)  # rows beyond a strip that bear on it

ToLight = Callable[[np.ndarray], np.ndarray]


def opponents(light: np.ndarray) -> np.ndarray:
    """Brightness, and red and blue less brightness, after a root that stands for sRGB's curve."""
    return cv2.transform(cv2.sqrt(light.clip(0, 1) + np.float32(BLACK)), TO_OPPONENTS)


def resized(image: np.ndarray, like: np.ndarray) -> np.ndarray:
    return cv2.resize(image, like.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def contrast_of(image: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, NEARBY)


def colour_noise(image: np.ndarray, reference: np.ndarray, to_light: ToLight) -> float:
    """How far the reference's colours are from the merge's where that is flat, and so has no false colour."""
    scale, errors, contrasts, mottles = len(image) // len(reference), [], [], []
    for top in range(0, len(reference), max(ROWS_AT_ONCE, len(reference) // SAMPLED_STRIPS)):
        theirs = opponents(to_light(reference[top : top + ROWS_AT_ONCE]))
        ours = opponents(resized(image[scale * top : scale * (top + ROWS_AT_ONCE)], theirs))
        errors.append(abs(ours - theirs)[..., 1:].mean(2))
        contrasts.append(contrast_of(ours[..., 0]))
        mottles.append(contrast_of(theirs)[..., 1:].mean(2))
    error, contrast = np.concatenate(errors), np.concatenate(contrasts)
    spread = error[contrast <= np.percentile(contrast, FLAT)].mean()
    # A page of print has no flat part, but colours that are even from pixel to pixel have no noise either.
    return float(min(spread, np.median(np.concatenate(mottles))))


def hold_colours(image: np.ndarray, reference: np.ndarray, to_light: ToLight) -> None:
    """Change the linear `image` in place. `reference` (H, W, 3) shows the same part, at a frame's size."""
    scale, margin = len(image) // len(reference), NOISE_MARGIN * colour_noise(image, reference, to_light)
    green = np.sqrt(image[::scale, ::scale, 1].clip(0, 1) + np.float32(BLACK))

    def hold(top: int) -> None:
        start, end = max(0, top - REACH), top + ROWS_AT_ONCE + REACH
        theirs = opponents(to_light(reference[start:end]))
        contrast = (cv2.dilate(contrast_of(green[start:end]), NEARBY) - FAINT).clip(0)
        lowest, highest = cv2.erode(theirs, NEXT_TO), cv2.dilate(theirs, NEXT_TO)
        limits = lowest - margin, highest + margin, MOST_FALSE_COLOUR * contrast

        strip = image[scale * top : scale * (top + ROWS_AT_ONCE)]
        own = slice(scale * (top - start), scale * (top - start) + len(strip))
        low, high, most = (cv2.resize(limit, None, fx=scale, fy=scale)[own] for limit in limits)
        ours = opponents(strip)
        most = cv2.merge([np.zeros_like(most), most, most])  # brightness stays
        ours += (ours.clip(low, high) - ours).clip(-most, most)
        np.subtract(np.square(cv2.transform(ours, FROM_OPPONENTS)), BLACK, out=strip)

    list(thread_map(hold, range(0, len(reference), ROWS_AT_ONCE)))
