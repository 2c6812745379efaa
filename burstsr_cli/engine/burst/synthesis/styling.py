"""What a camera's JPEG engine or a video encoder makes of the light on its sensor.

Its noise is blotchy and its edges are sharpened, so a network that has only met RAW takes both for detail.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.mosaics import RGGB, seen_through
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb

BLACK, RANGE = 0.25, 50000  # OpenCV demosaics integers; these leave room for noise below black
BLOTCH_SPREAD = 3.5  # about 2 sqrt(pi): blurring by s divides white noise's spread by this times s
CHROMA_SMOOTHING = 0.7  # the share of the colour that the engine blurs
BEST_QUALITY = 100


@dataclass(frozen=True)
class Draws:
    """Random numbers for one burst. An option that turns a step off must still make that step's draws."""

    rng: np.random.Generator

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32)

    def field(self, knots: int, side: int) -> np.ndarray:
        """Smooth unit noise, (side, side)."""
        return cv2.resize(self.normal(knots, knots), (side, side))


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.25 else image


@dataclass(frozen=True)
class Sensor:
    shot: float  # the noise's variance is shot * value + read
    read: float
    gains: np.ndarray  # its white balance, which makes red and blue the noisier
    demosaicking: int | None  # OpenCV's code; None for a picture that was shrunk, and so has full colour
    phase: tuple[int, int]  # of its Bayer pattern

    @classmethod
    def random(cls, draws: Draws) -> "Sensor":
        shot = draws.log_uniform(3e-5, 2e-2)
        method = cv2.COLOR_BayerRGGB2RGB_EA if draws.chance(0.7) else cv2.COLOR_BayerRGGB2RGB
        return cls(
            shot=shot,
            read=shot**2.18 * draws.log_uniform(0.7, 15),  # as in real sensors (Brooks et al. 2019)
            gains=np.array([draws.uniform(1.4, 2.4), 1, draws.uniform(1.4, 2.4)], np.float32),
            demosaicking=method if draws.chance(0.65) else None,
            phase=(int(draws.chance(0.5)), int(draws.chance(0.5))),
        )

    def sense(self, light: np.ndarray, draws: Draws) -> np.ndarray:
        """(H, W, 3) linear, noisy, demosaicked and balanced."""
        raw = light / self.gains
        raw += draws.normal(*raw.shape) * np.sqrt(self.shot * raw + self.read)
        if self.demosaicking is not None:
            mosaic = seen_through(RGGB, np.roll(raw, self.phase, (0, 1)))
            counts = ((mosaic + BLACK) * RANGE).clip(0, 65535).astype(np.uint16)
            full = np.roll(cv2.cvtColor(counts, self.demosaicking), np.negative(self.phase), (0, 1))
            raw = full / np.float32(RANGE) - BLACK
        return raw * self.gains


@dataclass(frozen=True)
class Style:
    """Widths are in pixels, and strengths in sRGB values from 0 to 1. A strength of 0 skips its step."""

    chroma_blur: float
    denoising: float  # a bilateral filter's range
    denoising_reach: float
    noise_kept: float  # the share of the picture that passes that filter by
    sharpening: float
    sharpening_radius: float
    blotches: float  # what stronger denoisers leave
    blotch_width: float
    blotch_tint: float  # their colour, against their brightness
    grain: float  # added last, as some makers do
    quality: int
    full_chroma: bool

    @classmethod
    def random(cls, draws: Draws) -> "Style":
        loss = draws.log_uniform(2, 50)
        return cls(
            chroma_blur=draws.log_uniform(0.7, 7) * draws.chance(0.8),
            denoising=draws.log_uniform(0.01, 0.15) * draws.chance(0.7),
            denoising_reach=draws.uniform(0.8, 2.5),
            noise_kept=draws.uniform(0, 0.5),
            sharpening=draws.uniform(0, 1.3) * draws.chance(0.7),
            sharpening_radius=draws.uniform(0.6, 1.6),
            blotches=draws.log_uniform(0.002, 0.025) * draws.chance(0.5),
            blotch_width=draws.log_uniform(0.6, 4),
            blotch_tint=draws.log_uniform(0.15, 1.5),
            grain=draws.log_uniform(0.002, 0.02) * draws.chance(0.3),
            quality=int(BEST_QUALITY - loss * (compressed := draws.chance(0.85))),
            full_chroma=draws.chance(0.2) or not compressed,
        )

    def develop(self, linear: np.ndarray, draws: Draws) -> np.ndarray:
        """Linear RGB -> float (H, W, 3) as Y, Cr, Cb."""
        level = linear.mean(2, keepdims=True)
        calmed = level + blur(linear - level, self.chroma_blur / 3)
        luma, *chroma = cv2.split(cv2.cvtColor(linear_to_srgb(calmed.clip(0, 1)), cv2.COLOR_RGB2YCrCb))
        if self.denoising:
            smoothed = cv2.bilateralFilter(luma, 7, self.denoising, self.denoising_reach)
            luma = cv2.addWeighted(luma, self.noise_kept, smoothed, 1 - self.noise_kept, 0)

        unit_blotches = (
            BLOTCH_SPREAD * self.blotch_width * blur(draws.normal(*linear.shape), self.blotch_width)
        )
        blotches = self.blotches * unit_blotches * (1.1 - luma[..., None])  # strongest in the shadows
        luma = luma + blotches[..., 0] / self.blotch_width**0.5
        luma = luma + self.sharpening * (luma - blur(luma, self.sharpening_radius))
        planes = [luma + self.grain * draws.normal(*luma.shape)]
        for plane, tint in zip(chroma, cv2.split(blotches)[1:]):
            smoothed = plane + CHROMA_SMOOTHING * (blur(plane, self.chroma_blur) - plane)
            planes.append(smoothed + self.blotch_tint * tint)
        return cv2.merge(planes)

    def compress(self, picture: np.ndarray, grey: bool) -> bytes:
        """A JPEG file of what `develop` gave."""
        values = picture[..., 0] if grey else cv2.cvtColor(picture, cv2.COLOR_YCrCb2BGR)
        full, halved = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
        options = [cv2.IMWRITE_JPEG_QUALITY, self.quality]
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, full if self.full_chroma else halved]
        return cv2.imencode(".jpg", (255 * values + 0.5).clip(0, 255).astype(np.uint8), options)[1].tobytes()
