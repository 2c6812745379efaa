"""What a whole frame tells about its camera: how strong the noise is at each distance, and of what kind.

All else works on inverse depth, in which a plane is linear, and in units of this noise. So neither the
frame's unit nor its range matters.
"""

from dataclasses import dataclass

import cv2
import numpy as np

SAMPLES = 30_000
BANDS = 8  # of distance, each with its own estimate
LAG = 4  # pixels; real cameras' noise is alike over shorter spans
LEAST_NOISE = 2e-5  # of the reading: what float32 can still resolve
MOST_NOISE = 0.1
SPAN = 1e4  # readings this many times nearer or farther than the median are not believed
TRAITS, BUMPS = 6, 3  # their count, and which is the share of bumps
RAGGED = 0.2  # generated scenes stay below this without jitter, and pass it with a quarter of a pixel
RING = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]).T


@dataclass(frozen=True)
class Survey:
    distance: float  # the median reading, in the frame's unit
    inverse: np.ndarray  # (H, W) float32: distance / depth, and 0 in holes
    noise: np.ndarray  # (H, W) float32: the standard deviation of `inverse`
    level: float  # the noise at the median distance, as a share of it
    edges: np.ndarray  # (H, W) bool: pixels beside a jump in depth
    strays: np.ndarray  # (H, W) bool: those of them that lie on no surface, as spikes and blends do
    traits: np.ndarray  # (TRAITS,) float32, each about -1..1: the kind of noise

    @property
    def ragged(self) -> bool:
        """Whether the outlines show any sideways jitter."""
        return bool(self.traits[BUMPS] > RAGGED)


def spread(differences: np.ndarray, step: float) -> float:
    """The noise behind absolute third differences, leaving out the large ones that shapes cause."""
    middle = np.partition(differences, len(differences) // 2)[len(differences) // 2]
    kept = differences[differences <= 4 * middle + 3 * step]
    return float(np.sqrt(np.mean(kept**2) / 20))


def third_differences(inverse: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Their sizes along rows and columns, where no hole is in the way, and the inverse depth there."""
    stride = int((2 * inverse.size / SAMPLES) ** 0.5) | 1
    lines = [
        [
            image[::stride, tap * lag :: stride][:, : len(range(3 * lag, image.shape[1], stride))]
            for tap in range(4)
        ]
        for image in (inverse, inverse.T)
    ]
    taps = np.hstack([np.reshape(line, (4, -1)) for line in lines])
    a, b, c, d = taps[:, taps.all(0)]
    return np.abs(a - d + 3 * (c - b)), (a + b + c + d) / 4


def quantum(readings: np.ndarray) -> float:
    """The usual gap between the values that occur, or 0 if they are too few to be a staircase."""
    levels = np.unique(readings)
    gaps = np.diff(levels)
    gaps = gaps[gaps < 0.05 * levels[1:]]
    return float(np.median(gaps)) if len(gaps) >= 2 else 0


def fit_noise(inverse: np.ndarray) -> tuple[float, float, list[float]]:
    """`level` and `power` of noise = level * inverse ** power, and its fineness and quantisation."""
    sizes, places = third_differences(inverse, LAG)
    fine, _ = third_differences(inverse, 1)
    if len(sizes) < 32:  # a tiny or riddled frame
        sizes, places = third_differences(inverse, 1)
    if len(fine) < 8:
        fine = sizes
    if len(sizes) < 8:
        return LEAST_NOISE, 1, [0, 0]
    readings = inverse.ravel()[:: inverse.size // SAMPLES | 1]
    step = quantum(readings[readings > 0])
    bands = np.array_split(np.argsort(places), np.clip(len(sizes) // 800, 1, BANDS))
    x = np.log([places[band[len(band) // 2]] for band in bands])
    y = np.log([max(spread(sizes[band], step), 0.3 * step, LEAST_NOISE) for band in bands])
    # The median of the slopes between bands, so that a cluttered band does not tilt the line.
    run, rise = x[:, None] - x, y[:, None] - y
    power = float(np.clip(np.median(rise[run > 0.1] / run[run > 0.1]), 0, 2)) if (run > 0.1).any() else 0.5
    level = min(float(np.exp(np.median(y - power * x))), MOST_NOISE)
    fineness = (spread(fine, step) + LEAST_NOISE) / (spread(sizes, step) + LEAST_NOISE)
    return level, power, [2 * min(fineness, 1.5) - 1, min(step / level, 4) / 2]


def find_edges(inverse: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Pixels beside a jump, the strays among them, and the shares of bumps, spikes and blends."""
    square = np.ones((3, 3), np.uint8)
    near, far = cv2.dilate(inverse, square), cv2.erode(np.where(inverse > 0, inverse, np.inf), square)
    edges = (inverse > 0) & (near - far > np.maximum(8 * noise, 0.01 * inverse))
    rows, columns = np.nonzero(edges)
    ring = np.pad(inverse, 1)[rows + 1 + RING[0, :, None], columns + 1 + RING[1, :, None]]
    own, jump = inverse[edges], near[edges] - far[edges]
    alike = (np.abs(ring - own) < jump / 3) | (ring == 0)
    unlike = (np.abs(ring - own) > 0.8 * jump) & (ring > 0)
    sides, count = alike[:4].sum(0), alike.sum(0)
    bumps = (sides == 1) & (count == 3) & (unlike.sum(0) >= 4)
    blends = (count <= 3) & ~unlike.any(0)
    shares = [kind.sum() / (len(own) + 30) for kind in (bumps, count <= 1, blends)]
    between = np.minimum(near[edges] - own, own - far[edges]) > np.maximum(jump / 4, 4 * noise[edges])
    strays = np.zeros_like(edges)
    strays[edges] = between | ((alike & (ring > 0)).sum(0) <= 1)
    return edges, strays, [float(4 * share**0.5) for share in shares]


def survey(depth: np.ndarray) -> Survey:
    """Of (H, W) float depth in any unit, with 0 in holes."""
    readings = depth[depth > 0]
    distance = float(np.median(readings[:: len(readings) // SAMPLES | 1])) if len(readings) else 1
    believed = (depth > distance / SPAN) & (depth / SPAN < distance)
    inverse = np.divide(distance, depth, out=np.zeros(depth.shape, np.float32), where=believed)
    level, power, kind = fit_noise(inverse)
    reading = np.where(believed, inverse, np.float32(1))
    noise = np.clip(level * reading**power, LEAST_NOISE * reading, 2 * MOST_NOISE * reading)
    edges, strays, raggedness = find_edges(inverse, noise)
    traits = np.array([np.log(level / 0.003) / 2.5, *kind, *raggedness], np.float32)
    return Survey(distance, inverse, noise, level, edges, strays, traits)
