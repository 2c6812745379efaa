"""Simulated depth cameras."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from burstsr_cli.engine.depth.scenes import log_uniform, smooth_noise

RIM_JUMP = 0.03  # of the depth; smaller steps get no flying pixels


@dataclass(frozen=True)
class Sensor:
    """Lengths are in metres. The defaults are a structured-light camera such as the first Kinect."""

    noise: float = 0.0015  # standard deviation along the ray at 1 m
    growth: float = 2  # the power of the distance that it grows with
    grain: float = 0  # pixels over which the noise is alike
    cell: int = 0  # if set, the noise is drawn at this spacing in pixels and enlarged, in place of a grain
    blocky: bool = False  # such cells are flat, and not interpolated
    white: float = 0  # share of the noise's variance that has no grain
    swell: float = 0  # size of a slow ripple, as a share of the noise
    swell_grain: float = 5
    patchiness: float = 0  # how much the noise's strength varies with the scene's texture, as a logarithm
    step: float = 0.00285  # of the quantised inverse depth, in 1 / m
    rounding: float = 0  # of the depth as it is stored
    jitter: float = 0.5  # standard deviation of each reading's sideways error, in pixels
    jitter_grain: float = 0
    mixes: bool = False  # a reading between two pixels blends them, even across an edge
    rims: float = 0  # chance that a thing's left, right, top or bottom has a rim of flying pixels
    rim_scatter: float = 0  # how unevenly those lie between the two surfaces, as a share of the jump
    holes: float = 0.02  # share of the frame lost in patches
    shadow: int = 2  # pixels lost beside a near thing
    dropouts: float = 0  # share of single pixels lost
    spikes: float = 0  # share of single pixels that are far off
    specks: float = 0  # for each pixel, the chance that a patch of up to 3 x 3 is far off

    def read(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What this camera makes of (H, W) depth in metres. 0 is a hole, in both."""
        shape = clean.shape
        depth = self.shift(np.where(clean > 0, clean, np.nan).astype(np.float32), rng)
        if self.rims:
            depth = self.add_rims(depth, rng)
        depth = np.maximum(depth + self.noise * depth**self.growth * self.unit_noise(shape, rng), depth / 2)
        if self.specks:
            self.add_specks(depth, rng)
        if self.spikes:
            spiked = rng.random(shape) < self.spikes
            depth[spiked] *= np.exp(rng.normal(0, 0.25, spiked.sum()))
        if self.step:
            depth = 1 / (np.maximum(np.round(1 / depth / self.step), 1) * self.step)
        if self.rounding:
            depth = np.round(depth / self.rounding) * self.rounding
        return np.where(self.lost(clean, rng), 0, np.nan_to_num(depth)).astype(np.float32)

    def unit_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        noise = (
            cell_noise(rng, shape, self.cell, self.blocky)
            if self.cell
            else smooth_noise(rng, shape, self.grain)
        )
        if self.white:
            noise = (1 - self.white) ** 0.5 * noise + self.white**0.5 * smooth_noise(rng, shape, 0)
        if self.swell:
            noise += self.swell * smooth_noise(rng, shape, self.swell_grain)
        if self.patchiness:
            noise *= np.exp(self.patchiness * cell_noise(rng, shape, 48))
        return noise

    def add_rims(self, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pixels that see both sides of a jump read a depth in between."""
        result = depth.copy()
        for turns in range(4):
            if rng.random() >= self.rims:
                continue
            view = np.rot90(depth, turns)
            behind, own, beyond = view[:, :-2], view[:, 1:-1], view[:, 2:]
            jump = beyond - own
            at_jump = np.abs(jump) > np.maximum(RIM_JUMP * own, 4 * np.abs(own - behind))
            on_side = jump < 0 if rng.random() < 0.6 else jump > 0  # the background's pixel, or the thing's
            share = rng.uniform(0.25, 0.6) + self.rim_scatter * rng.uniform(-1, 1, own.shape)
            mixed = own + share.clip(0, 1) * jump
            np.copyto(np.rot90(result, turns)[:, 1:-1], mixed, "same_kind", where=at_jump & on_side)
        return result

    def add_specks(self, depth: np.ndarray, rng: np.random.Generator) -> None:
        """False matches: a few pixels together at one wrong depth."""
        for _ in range(rng.poisson(self.specks * depth.size)):
            (top, left), (height, width) = rng.integers(depth.shape), rng.choice([1, 2, 2, 3, 3, 3], 2)
            patch = depth[top : top + height, left : left + width]
            covered = rng.random(patch.shape) < rng.choice([0.7, 1, 1])
            patch[covered] *= np.exp(rng.choice([-1, 1]) * log_uniform(rng, 0.02, 0.8))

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


def cell_noise(
    rng: np.random.Generator, shape: tuple[int, ...], cell: int, blocky: bool = False
) -> np.ndarray:
    """Noise of variance about 1, as from a camera that matches at a lower resolution than it reports."""
    coarse = rng.standard_normal([side // cell + 2 for side in shape], np.float32)
    enlarging = cv2.INTER_NEAREST if blocky else cv2.INTER_LINEAR
    noise = cv2.resize(coarse, None, fx=cell, fy=cell, interpolation=enlarging)
    top, left = rng.integers(cell, size=2)
    spread = 1 if blocky else 2 / 3  # what linear interpolation leaves
    return noise[top : top + shape[0], left : left + shape[1]] / spread


def as_stereo(sensor: Sensor, rng: np.random.Generator, distance: float) -> Sensor:
    """Stereo cameras match windows of pixels, so their noise is blotchy, and their outlines wobble."""
    error = distance * log_uniform(rng, 0.0015, 0.025)
    return replace(
        sensor,
        noise=error / distance**sensor.growth,
        grain=log_uniform(rng, 2, 6.5),
        cell=int(rng.integers(3, 13)) if rng.random() < 0.2 else 0,
        blocky=rng.random() < 0.3,
        white=0.4 * rng.random() ** 2 if rng.random() < 0.5 else 0,
        swell=rng.uniform(0.2, 0.8) if rng.random() < 0.2 else 0,
        swell_grain=rng.uniform(5, 10),
        patchiness=rng.uniform(0.1, 0.5) if rng.random() < 0.25 else 0,
        step=error / distance**2 * log_uniform(rng, 0.15, 2) if rng.random() < 0.55 else 0,
        rounding=min(sensor.rounding, error / 2),
        jitter=sensor.jitter if rng.random() < 0.8 else 0,
        jitter_grain=rng.uniform(1, 4) if rng.random() < 0.5 else 0,
    )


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
    sensor = Sensor(
        noise=dither * error / distance**growth,
        growth=growth,
        grain=sometimes(0.45, 0.6, 2.5),
        white=rng.random() ** 3,
        swell=sometimes(0.2, 0.15, 0.5),
        step=step,
        rounding=rounding,
        jitter=sometimes(0.65, 0.25, 1),
        jitter_grain=sometimes(0.3, 0.7, 2.5),
        mixes=rng.random() < 0.2,
        holes=sometimes(0.5, 0.005, 0.15),
        shadow=int(sometimes(0.3, 1, 6)),
        dropouts=sometimes(0.3, 0.003, 0.15),
        spikes=sometimes(0.12, 0.0005, 0.02),
        specks=sometimes(0.3, 0.0002, 0.004),
        rims=sometimes(0.25, 0.4, 1),
        rim_scatter=sometimes(0.55, 0.02, 0.5),
    )
    return as_stereo(sensor, rng, distance) if rng.random() < 0.35 else sensor
