"""Lifting the shadows of a wide scene, without halos.

A local Laplacian filter (Paris, Hasinoff and Kautz 2011; its fast form by Aubry et al. 2014) shrinks the
large steps of a small overview. A guided filter (He and Sun 2015) carries the gains over to the full size.
"""

from dataclasses import dataclass

import cv2
import numpy as np

DETAIL = 1.5  # stops: smaller differences are texture, and keep their contrast; larger ones are light
GUIDE_BLUR = 1.0  # px of the overview
GUIDE_CONTRAST = 0.1  # stops squared: where the overview varies less, the gain does not follow the pixels
DARKEST = 2.0**-16  # of white, which keeps logarithms finite


def stops(luminance: np.ndarray) -> np.ndarray:
    return np.log2(np.maximum(luminance, 0) + np.float32(DARKEST))


def gaussian_pyramid(image: np.ndarray) -> list[np.ndarray]:
    levels = [image]
    while max(levels[-1].shape) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def enlarged(coarse: np.ndarray, like: np.ndarray) -> np.ndarray:
    return cv2.pyrUp(coarse, dstsize=like.shape[::-1])


def flattening(logs: np.ndarray) -> np.ndarray:
    """The gains, in stops and up to a constant, that would leave only the texture of this picture."""
    guide = gaussian_pyramid(logs)
    bands = [np.zeros_like(level) for level in guide[:-1]]
    for centre in np.arange(np.floor(logs.min()), logs.max() + 1, dtype=np.float32):  # one for each stop
        levels = gaussian_pyramid(DETAIL * np.tanh((logs - centre) / DETAIL))
        for band, fine, coarse, brightness in zip(bands, levels, levels[1:], guide):
            band += (1 - abs(brightness - centre)).clip(min=0) * (fine - enlarged(coarse, fine))
    texture = np.zeros_like(guide[-1])
    for band in reversed(bands):
        texture = enlarged(texture, band) + band
    return texture - logs


@dataclass(frozen=True)
class Lift:
    """A pixel gains `slope * its own stops + offset` stops. Both are maps of the whole frame."""

    slope: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, logs: np.ndarray, gains: np.ndarray) -> "Lift":
        def mean(values: np.ndarray) -> np.ndarray:
            return cv2.GaussianBlur(values, (0, 0), GUIDE_BLUR)

        covariance = mean(logs * gains) - mean(logs) * mean(gains)
        slope = covariance / (mean(logs * logs) - mean(logs) ** 2 + GUIDE_CONTRAST)
        return cls(mean(slope), mean(mean(gains) - slope * mean(logs)))

    def gains(self, luminance: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """Factors for pixels whose rows and columns lie at these shares of the frame's height and width."""
        height, width = self.slope.shape
        x, y = np.meshgrid(np.float32(across * width - 0.5), np.float32(down * height - 0.5))
        slope, offset = (
            cv2.remap(part, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for part in (self.slope, self.offset)
        )
        return np.exp2(slope * stops(luminance) + offset)
