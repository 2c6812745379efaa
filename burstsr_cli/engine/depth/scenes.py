"""Clean depth maps to train on: rooms with boxes, curved and thin things, found by casting rays."""

from itertools import product
from typing import Literal

import cv2
import numpy as np

Shape = Literal["box", "ball", "rod"]
ROUND_AXES: dict[Shape, int] = {"box": 0, "rod": 2, "ball": 3}


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """Gaussian noise of variance 1, alike over about `grain` pixels; 0 gives white noise."""
    noise = rng.standard_normal(shape, np.float32)
    if grain:
        kernel = cv2.getGaussianKernel(2 * int(3 * grain + 1) + 1, grain)
        kernel = kernel / np.linalg.norm(kernel)
        return cv2.sepFilter2D(noise, -1, kernel, kernel, borderType=cv2.BORDER_REFLECT)
    return noise


def turn(*axis_times_angle: float) -> np.ndarray:
    return cv2.Rodrigues(np.array(axis_times_angle, float))[0]


def cross(shape: Shape, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where `origin + t * rays` (3, H, W) enters and leaves the unit shape; nan or enter > leave if never.

    A shape is round on its first axes and flat, at -1 and 1, on the others.
    """
    count = ROUND_AXES[shape]
    start = origin[:, None, None]
    rays = np.where(rays == 0, 1e-9, rays)  # one along a face would enter at infinity less infinity
    with np.errstate(divide="ignore", invalid="ignore"):
        middle, half = -start[count:] / rays[count:], 1 / np.abs(rays[count:])
        if count:
            square = (rays[:count] ** 2).sum(0, keepdims=True)
            nearest = -(start[:count] * rays[:count]).sum(0, keepdims=True) / square
            chord = np.sqrt(nearest**2 - ((start[:count] ** 2).sum() - 1) / square)
            middle, half = np.concatenate([middle, nearest]), np.concatenate([half, chord])
        return (middle - half).max(0), (middle + half).min(0)


def draw_thing(rng: np.random.Generator, largest: float) -> tuple[Shape, np.ndarray]:
    """A shape and its three half-sizes in pixels."""
    size = log_uniform(rng, 4, largest) * rng.uniform(0.4, 1, 3)
    thin, long = log_uniform(rng, 0.6, 6), log_uniform(rng, 20, 2 * largest)
    things: list[tuple[Shape, np.ndarray]] = [
        ("box", size),
        ("box", rng.permutation([long, size[0] + 10, thin / 2])),  # a table top, a door, a picture
        ("box", rng.permutation([long, thin, thin])),
        ("ball", size),
        ("rod", size),
        ("rod", np.array([thin, thin, long])),
    ]
    return things[rng.choice(len(things), p=[0.3, 0.25, 0.08, 0.17, 0.1, 0.1])]


def draw_relief(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Bumps or folds, as of cushions and curtains: heights in pixel widths."""
    period = log_uniform(rng, 10, 120)
    if rng.random() < 0.5:
        coarse = rng.standard_normal([int(2 * side / period) + 2 for side in shape])
        height = cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    else:
        angle = rng.normal(0, 0.6)
        rows, columns = np.indices(shape, sparse=True)
        phase = (columns * np.cos(angle) + rows * np.sin(angle)) * 2 * np.pi / period
        height = np.sin(phase + np.sin(phase * rng.uniform(0.2, 0.7)))
    return height * period * log_uniform(rng, 0.02, 0.3)


def draw_wire(rng: np.random.Generator, depth: np.ndarray) -> None:
    """Hang a bent wire, from under one pixel to three wide, in front of what `depth` shows."""
    start, bend, end = rng.uniform(-0.1, 1.1, (3, 2)) * depth.shape
    if rng.random() < 0.4:  # taut, and half of those along a row or a column
        axis = rng.integers(2)
        end[axis] = start[axis] if rng.random() < 0.5 else end[axis]
        bend = (start + end) / 2
    along = np.linspace(0, 1, 4 * max(depth.shape))[:, None]
    curve = (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end
    nearest = np.quantile(depth[::8, ::8], 0.3) * (1 - log_uniform(rng, 0.03, 0.6))
    distances = nearest * (1 + rng.uniform(0, 0.2) * along[:, 0])
    radius = log_uniform(rng, 0.4, 1.5)
    for offset in product((-1, 0, 1), repeat=2):
        pixels = np.rint(curve + offset).astype(int)
        inside = ((pixels >= 0) & (pixels < depth.shape)).all(1)
        hit = inside & (np.hypot(*(pixels - curve).T) < radius)
        np.minimum.at(depth, tuple(pixels[hit].T), distances[hit])


def draw_scene(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """A scene to train on. Some are crowded, some have wires, and some have outlines that are truly rough."""
    roughness = rng.uniform(0.05, 0.2) if rng.random() < 0.1 else 0
    depth = render_scene(rng, height, width, clutter=log_uniform(rng, 1, 2.5), roughness=roughness)
    for _ in range(rng.integers(1, 5) if rng.random() < 0.35 else 0):
        draw_wire(rng, depth)
    return depth


def render_scene(
    rng: np.random.Generator, height: int, width: int, clutter: float = 1, roughness: float = 0
) -> np.ndarray:
    """(H, W) float32 depth in metres. A map smaller than a camera's frame is a window on one.

    `clutter` multiplies the number of things. `roughness` is how far outlines fray, in pixels.
    """
    focal = log_uniform(rng, 250, 900)
    centre = rng.uniform(-0.5, 0.5, 2) * np.maximum(focal - np.array([height, width]), 0)
    rows, columns = np.indices((height, width), float)
    if roughness:
        rows, columns = rng.normal([rows, columns], roughness)
    down, across = (rows - height / 2 + centre[0]) / focal, (columns - width / 2 + centre[1]) / focal
    rays = np.stack([across, down, np.ones_like(down)])

    upright = turn(0, rng.uniform(0, 6.3), 0) @ turn(rng.normal(-0.2, 0.3), 0, rng.normal(0, 0.08))
    if rng.random() < 0.1:  # square on to a wall
        upright = np.eye(3)
    room = rng.uniform([1.5, 1.2, 1.5], [4, 1.7, 4])
    _, depth = cross("box", rng.uniform(-0.6, 0.6, 3), np.tensordot(upright / room[:, None], rays, 1))
    if rng.random() < 0.1:
        depth *= 1 + draw_relief(rng, depth.shape) / focal

    side = (height * width) ** 0.5
    for _ in range(rng.poisson(clutter * side / 80 * log_uniform(rng, 1, 9))):
        shape, half = draw_thing(rng, min(max(side / 4, 70), focal / 4))
        row, column = rng.integers(height), rng.integers(width)
        distance = depth[row, column] * (1 if rng.random() < 0.45 else 1 - log_uniform(rng, 0.02, 0.6))
        axes = upright[rng.permutation(3)] if rng.random() < 0.6 else turn(*rng.normal(0, 2, 3))
        to_unit = axes / (half[:, None] * distance / focal)
        reach = int(2 * np.linalg.norm(half))
        window = np.s_[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
        origin = -to_unit @ (rays[:, row, column] * distance)
        enter, leave = cross(shape, origin, np.tensordot(to_unit, rays[:, *window], 1))
        hit = (enter < leave) & (enter > max(distance / 3, 0.3))
        if rng.random() < 0.12:
            enter *= 1 + draw_relief(rng, enter.shape) / focal
        np.minimum(depth[window], enter, out=depth[window], where=hit)
    return depth.astype(np.float32)
