"""Lifting the shadows of a wide scene, without halos.

A local Laplacian filter (Paris, Hasinoff and Kautz 2011; its fast form by Aubry et al. 2014) shrinks the
large steps of a small overview. At full size, each pixel then gains what those as bright near it do.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.pipeline import SRGB_TO_XYZ

LUMINANCE = SRGB_TO_XYZ[1].astype(np.float32)
DETAIL = 1.5  # stops: smaller differences are texture, and keep their contrast; larger ones are light
AROUND = 5  # px of the overview, which reach past an edge on both sides
FLAT = 0.3  # stops squared: where the overview varies less, the gain does not follow the pixels
RIM, GREY_RIM = 9, (2, 4)  # within so many px, what is lifted by these stops more than a neighbour turns grey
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
        """Around each place, the line from the gain of the darkest to that of the brightest."""
        window = np.ones((AROUND, AROUND), np.uint8)
        dark, bright = cv2.erode(logs, window), cv2.dilate(logs, window)
        most, least = cv2.dilate(gains, window), cv2.erode(gains, window)
        step = bright - dark
        slope = (least - most) * step / (step**2 + FLAT)
        offset = (most + least) / 2 - slope * (dark + bright) / 2
        return cls(cv2.blur(slope, (3, 3)), cv2.blur(offset, (3, 3)))

    def apply(self, linear: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """Linear sRGB whose rows and columns lie at these shares of the frame's height and width, lifted."""
        height, width = self.slope.shape
        x, y = np.meshgrid(np.float32(across * width - 0.5), np.float32(down * height - 0.5))
        slope, offset = (
            cv2.remap(part, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for part in (self.slope, self.offset)
        )
        luminance = linear @ LUMINANCE
        logs = stops(luminance)
        # At the foot of a steep edge the colours are unsure. Its glare hid that, before the lift.
        flattened = -slope * (cv2.dilate(logs, np.ones((RIM, RIM), np.uint8)) - logs)
        kept = ((GREY_RIM[1] - flattened) / (GREY_RIM[1] - GREY_RIM[0])).clip(0, 1)
        gains = np.exp2(slope * logs + offset)
        return linear * (gains * kept)[..., None] + (gains * (1 - kept) * luminance)[..., None]
