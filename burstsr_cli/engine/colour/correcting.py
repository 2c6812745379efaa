"""The gains for a light, and applying them to a developed picture in its own curve and colours."""

from dataclasses import replace

import cv2
import numpy as np

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.camera.pipeline import PIXELS_AT_ONCE, SRGB_TO_XYZ
from burstsr_cli.engine.formats.images import to_float
from burstsr_cli.engine.formats.linear import full_scale, stored_levels
from burstsr_cli.engine.formats.pictures.profiles import SRGB, Profile, make_profile
from burstsr_cli.engine.formats.pictures.reading import Picture, to_depth

# Levels in linear light, with white at 1. Below the lowest (203 of 255 in sRGB), the gains apply exactly.
KNEE = 0.75  # where a channel that is turned up meets its shoulder
SQUEEZED, BLOWN = 0.6, 0.85  # between these, a tone curve goes from bending a channel to flattening it
MAX_STRENGTH = 2
LINEAR = make_profile(gamma=1)


def check_strength(strength: float) -> None:
    if not 0 <= strength <= MAX_STRENGTH:
        raise UsageError(f"the strength must be from 0 to {MAX_STRENGTH}, not {strength}")


def sensor_gains(illuminant: np.ndarray, strength: float, as_shot: np.ndarray) -> np.ndarray:
    """With green at 1. No `strength` leaves the camera's own balance, as none at all would leave it green."""
    gains = as_shot ** (1 - strength) / illuminant**strength
    return gains / gains[1]


def developed_gains(illuminant: np.ndarray, strength: float, to_srgb: np.ndarray) -> np.ndarray:
    """Scaled so that the surfaces which they make grey keep their luminance."""
    cast, luminance = illuminant**strength, SRGB_TO_XYZ[1] @ to_srgb
    return (np.average(cast, weights=luminance) / cast).round(6)  # so that no cast gives exactly 1


def amplified(light: np.ndarray, gain: float) -> np.ndarray:
    """`light` (0..1) times `gain`, with a shoulder above the knee that only white brings to white."""
    lit = light * gain
    if gain <= 1:
        return lit
    squeeze = (gain - KNEE) / (1 - KNEE)
    along = (lit - KNEE).clip(min=0) / (gain - KNEE)
    return lit.clip(max=KNEE) + (1 - KNEE) * along / (along + (1 - along) / squeeze)


def corrected_counts(pixels: np.ndarray, gains: np.ndarray, profile: Profile) -> np.ndarray:
    """For integer RGB (H, W, 3).

    Turning a blown channel down would tint what was white: cyan, after a warm cast. So the nearer a channel
    was to its ceiling, the more it is held up at the level of the pixel's brightest.
    """
    bits, levels = 8 * pixels.itemsize, stored_levels(pixels)
    light = profile.to_linear(levels)
    curves = [
        to_depth(levels if gain == 1 else profile.from_linear(amplified(light, gain)), bits) for gain in gains
    ]
    nearly_blown = to_depth((light - SQUEEZED) / (BLOWN - SQUEEZED), bits)

    result = np.empty_like(pixels)
    rows = max(1, PIXELS_AT_ONCE // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        before = cv2.split(pixels[top : top + rows])
        after = [cv2.LUT(channel, curve) for channel, curve in zip(before, curves)]
        brightest = np.maximum(np.maximum(after[0], after[1]), after[2])
        for index in np.flatnonzero(gains < 1).tolist():
            lost = cv2.subtract(np.minimum(before[index], brightest), after[index])
            share = cv2.LUT(before[index], nearly_blown)
            after[index] = cv2.add(after[index], cv2.multiply(lost, share, scale=1 / full_scale(pixels)))
        result[top : top + rows] = cv2.merge(after)
    return result


def corrected_light(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """For linear RGB (H, W, 3) from 0 to 1."""
    return to_float(corrected_counts(to_depth(np.nan_to_num(image, nan=1), 16), gains, LINEAR))


def corrected(picture: Picture, gains: np.ndarray) -> Picture:
    """`picture` with these gains on its linear RGB. A grey one has no cast."""
    pixels, profile = picture.pixels, picture.profile or SRGB
    if pixels.ndim == 2:
        return picture
    if pixels.dtype.kind == "u":
        return replace(picture, pixels=corrected_counts(pixels, gains, profile))
    if profile.is_linear:  # floats of linear light have no ceiling
        return replace(picture, pixels=pixels * gains.astype(np.float32))
    return replace(picture, pixels=to_float(corrected_counts(to_depth(pixels, 16), gains, profile)))
