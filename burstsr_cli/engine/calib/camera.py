"""The unified spherical camera, and the published distribution of its parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

from burstsr_cli.engine.errors import UsageError

FILM_WIDTH, FILM_HEIGHT = 36, 24  # mm
SHORT_SIDE = 1024
ASPECTS = {1 / 1: 0.09, 5 / 4: 0.01, 4 / 3: 0.66, 3 / 2: 0.20, 16 / 9: 0.04}
MAX_ROLL = 0.75

Size = int | tuple[int, int]  # the short side, or width and height


@dataclass(frozen=True)
class Camera:
    """A view from the centre of a panorama. Lengths are in pixels, and angles in radians.

    Positive yaw turns right, positive pitch looks down, and positive roll lowers the horizon's right end.
    `distortion` is the spherical model's xi: 0 is a pinhole, and 1 a stereographic fisheye.
    """

    width: int
    height: int
    f_px: float
    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    distortion: float = 0.0

    @property
    def focal_mm(self) -> float:
        return self.f_px * FILM_WIDTH / self.width

    @property
    def hfov(self) -> float:
        """The effective field of view: the angle between the rays of the left and the right edge."""
        x, _, z = self.rays(np.array(float(self.width)), np.array(self.height / 2))
        return 2 * math.atan2(x, z)

    @property
    def midpoint(self) -> float:
        """Where the horizon crosses the central column, in image heights above the centre."""
        return self.f_px * math.sin(self.pitch) / (self.distortion + math.cos(self.pitch)) / self.height

    def resized(self, short_side: int) -> "Camera":
        """The same view with another number of pixels."""
        short = min(self.width, self.height)
        width, height = self.width * short_side // short, self.height * short_side // short
        return replace(self, width=width, height=height, f_px=self.f_px * width / self.width)

    def rays(self, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The unit rays of these pixels, in the camera's axes: right, up, forward."""
        x, y, xi = (
            (columns - self.width / 2) / self.f_px,
            (self.height / 2 - rows) / self.f_px,
            self.distortion,
        )
        q = x * x + y * y
        a = (xi + np.sqrt(np.maximum(1 + (1 - xi * xi) * q, 0))) / (q + 1)
        return a * x, a * y, a - xi

    def directions(self, columns: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Longitude and latitude of these pixels: their rays turned by Ry(yaw) Rz(roll) Rx(pitch)."""
        x, y, z = self.rays(columns, rows)
        y, z = turn(y, z, self.pitch)
        x, y = turn(x, y, self.roll)
        z, x = turn(z, x, self.yaw)
        return np.arctan2(x, z), np.arctan2(y, np.sqrt(x * x + z * z))

    def horizon(self, points: int = 720) -> np.ndarray:
        """Column and row, (N, 2), along the horizon from left to right. It runs on beyond the picture."""
        longitude = np.linspace(-math.pi, math.pi, points)
        x, y = turn(np.sin(longitude), np.zeros(points), -self.roll)
        y, z = turn(y, np.cos(longitude), -self.pitch)
        seen = z + self.distortion > 0.01
        scale = self.f_px / (z[seen] + self.distortion)
        return np.stack([self.width / 2 + scale * x[seen], self.height / 2 - scale * y[seen]], axis=1)


def turn(a: np.ndarray, b: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * a - sin * b, sin * a + cos * b


def focal_for_angle(angle: float, side: float, distortion: float) -> float:
    """The focal length in pixels with which `side` pixels span `angle` radians."""
    if not (0 < angle < 2 * math.pi and distortion + math.cos(angle / 2) > 1e-9):
        raise UsageError(f"no camera with distortion {distortion:g} sees {math.degrees(angle):g} degrees")
    return side / 2 * (distortion + math.cos(angle / 2)) / math.sin(angle / 2)


def random_camera(
    rng: np.random.Generator, index: int = 0, count: int = 1, size: Size = SHORT_SIDE
) -> Camera:
    """A camera from the published distributions, facing the `index`-th of `count` parts of the circle."""
    aspect, portrait = rng.choice(list(ASPECTS), p=list(ASPECTS.values())), rng.random() < 0.2
    if isinstance(size, int):
        size = (size, int(size * aspect)) if portrait else (int(size * aspect), size)
    else:
        portrait = size[1] > size[0]
    focal_mm = min(14 + 16 * math.exp(rng.normal(0, 0.8)), 100)
    roll = math.inf
    while abs(roll) > MAX_ROLL:
        roll = (0.001 if rng.random() < 0.33 else 0.1) * rng.standard_cauchy()
    offset_mm = (rng.normal(0.523, 0.3) - 0.5) * (FILM_WIDTH if portrait else FILM_HEIGHT)
    return Camera(
        *size,
        f_px=focal_mm * size[0] / FILM_WIDTH,
        yaw=(index + rng.random()) * 2 * math.pi / count,
        pitch=-math.atan(offset_mm / focal_mm),
        roll=roll,
        distortion=rng.triangular(0, 0 if rng.random() < 0.1 else 0.3, 1),
    )
