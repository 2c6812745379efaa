"""Simulated depth cameras."""

from dataclasses import dataclass

import cv2
import numpy as np

from burstsr_cli.engine.depth.scenes import log_uniform, smooth_noise


@dataclass(frozen=True)
class Sensor:
    """Lengths are in metres. The defaults are a structured-light camera such as the first Kinect."""

    noise: float = 0.0015  # standard deviation along the ray at 1 m
    growth: float = 2  # the power of the distance that it grows with
    grain: float = 0  # pixels over which the noise is alike
    white: float = 0  # share of the noise's variance that has no grain
    swell: float = 0  # size of a slow ripple, as a share of the noise
    step: float = 0.00285  # of the quantised inverse depth, in 1 / m
    rounding: float = 0  # of the depth as it is stored
    jitter: float = 0.5  # standard deviation of each reading's sideways error, in pixels
    jitter_grain: float = 0
    mixes: bool = False  # a reading between two pixels blends them, even across an edge
    holes: float = 0.02  # share of the frame lost in patches
    shadow: int = 2  # pixels lost beside a near thing
    dropouts: float = 0  # share of single pixels lost
    spikes: float = 0  # share of single pixels that are far off

    def read(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What this camera makes of (H, W) depth in metres. 0 is a hole, in both."""
        shape = clean.shape
        depth = self.shift(np.where(clean > 0, clean, np.nan).astype(np.float32), rng)
        noise = smooth_noise(rng, shape, self.grain)
        if self.white:
            noise = (1 - self.white) ** 0.5 * noise + self.white**0.5 * smooth_noise(rng, shape, 0)
        if self.swell:
            noise += self.swell * smooth_noise(rng, shape, 5)
        depth = np.maximum(depth + self.noise * depth**self.growth * noise, depth / 2)
        if self.spikes:
            spiked = rng.random(shape) < self.spikes
            depth[spiked] *= np.exp(rng.normal(0, 0.25, spiked.sum()))
        if self.step:
            depth = 1 / (np.maximum(np.round(1 / depth / self.step), 1) * self.step)
        if self.rounding:
            depth = np.round(depth / self.rounding) * self.rounding
        return np.where(self.lost(clean, rng), 0, np.nan_to_num(depth)).astype(np.float32)

    def shift(self, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.jitter:
            return depth
        rows, columns = (
            axis + self.jitter * smooth_noise(rng, depth.shape, self.jitter_grain)
            for axis in np.indices(depth.shape, np.float32)
        )
        sampling = cv2.INTER_LINEAR if self.mixes else cv2.INTER_NEAREST
        return cv2.remap(depth, columns, rows, sampling, borderMode=cv2.BORDER_REPLICATE)

    def lost(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        lost = rng.random(clean.shape) < self.dropouts
        if self.holes:
            patches = smooth_noise(rng, clean.shape, 4)
            lost |= patches < np.quantile(patches, self.holes)
        for width in range(1, self.shadow + 1):
            lost[:, :-width] |= clean[:, width:] < 0.85 * clean[:, :-width]
        return lost


def draw_sensor(rng: np.random.Generator, distance: float) -> Sensor:
    """A camera of any kind and quality, from flawless to poor, for a scene about `distance` metres away."""

    def sometimes(chance: float, low: float, high: float) -> float:
        return log_uniform(rng, low, high) if rng.random() < chance else 0

    rounding = distance * sometimes(0.3, 5e-5, 0.005)
    if rng.random() < 0.07:
        return Sensor(
            noise=0, step=0, rounding=rounding, jitter=0, holes=sometimes(0.5, 0.005, 0.1), shadow=0
        )
    error = distance * (
        log_uniform(rng, 0.001, 0.012) if rng.random() < 0.7 else log_uniform(rng, 2e-4, 0.04)
    )
    growth = float(rng.choice([0, 1, 2], p=[0.15, 0.1, 0.75]))
    step = error / distance**2 * sometimes(0.65, 0.7, 3.5)
    dither = (
        rng.uniform(0, 0.7) if step and rng.random() < 0.25 else 1
    )  # little of it leaves a bare staircase
    return Sensor(
        noise=dither * error / distance**growth,
        growth=growth,
        grain=sometimes(0.45, 0.6, 2.5),
        white=rng.random() ** 3,
        swell=sometimes(0.2, 0.15, 0.5),
        step=step,
        rounding=rounding,
        jitter=sometimes(0.65, 0.25, 1),
        jitter_grain=sometimes(0.3, 0.7, 2.5),
        mixes=rng.random() < 0.25,
        holes=sometimes(0.5, 0.005, 0.15),
        shadow=int(sometimes(0.3, 1, 6)),
        dropouts=sometimes(0.3, 0.003, 0.15),
        spikes=sometimes(0.12, 0.0005, 0.02),
    )
