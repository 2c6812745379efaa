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
THIRD_GAIN = 20**0.5  # what a third difference multiplies white noise by
LEAST_JUMP = 0.01  # of the reading; a smaller step is no gap between surfaces, however low the noise
LEAST_NOISE = 2e-5  # of the reading: what float32 can still resolve
MOST_NOISE = 0.1
SPAN = 1e4  # readings this many times nearer or farther than the median are not believed
TRAITS = 6
SPECK = 3  # pixels; a patch this small that is unlike all around it is no real thing
COARSE_LAGS = 8, 16  # pixels; a stereo camera's blotches have died away by the second
COARSE_TRAITS = 4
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
    coarse_traits: np.ndarray  # (COARSE_TRAITS,) float32: the log of its blotchiness, and the evidence for it


def sample(values: np.ndarray) -> np.ndarray:
    """About SAMPLES of them, at an odd stride, which does not fall in step with a frame's even width."""
    return values[:: len(values) // SAMPLES | 1]


def spread(sizes: np.ndarray, step: float) -> float:
    """The noise behind errors of these sizes, leaving out the large ones that shapes cause."""
    middle = np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]
    kept = sizes[sizes <= 4 * middle + 3 * step / THIRD_GAIN]  # a staircase's own steps stay in
    return float(np.sqrt(np.mean(kept**2)))


def along_rows(inverse: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of third differences where no hole is in the way, and the inverse depth there."""
    stride = int((2 * inverse.size / SAMPLES) ** 0.5) | 1
    count = len(range(3 * lag, inverse.shape[1], stride))
    taps = np.reshape([inverse[::stride, tap * lag :: stride][:, :count] for tap in range(4)], (4, -1))
    a, b, c, d = taps[:, taps.all(0)]
    return np.abs(a - d + 3 * (c - b)) / THIRD_GAIN, (a + b + c + d) / 4


def third_differences(inverse: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """`along_rows`, and along columns."""
    sizes, places = np.hstack([along_rows(inverse, lag), along_rows(inverse.T, lag)])
    return sizes, places


def quantum(readings: np.ndarray) -> float:
    """The usual gap between the values that occur, or 0 if they are too few to be a staircase."""
    levels = np.unique(readings)
    gaps = np.diff(levels)
    gaps = gaps[gaps < 0.05 * levels[1:]]
    return float(np.median(gaps)) if len(gaps) >= 2 else 0


def fit_power_law(sizes: np.ndarray, places: np.ndarray, step: float = 0) -> tuple[float, float]:
    """`level` and `power` of noise = level * inverse ** power, from errors' sizes at these inverse depths."""
    bands = np.array_split(np.argsort(places), np.clip(len(sizes) // 800, 1, BANDS))
    x = np.log([places[band[len(band) // 2]] for band in bands])
    y = np.log([max(spread(sizes[band], step), 0.3 * step, LEAST_NOISE) for band in bands])
    # The median of the slopes between bands, so that a cluttered band does not tilt the line.
    run, rise = x[:, None] - x, y[:, None] - y
    power = float(np.clip(np.median(rise[run > 0.1] / run[run > 0.1]), 0, 2)) if (run > 0.1).any() else 0.5
    return min(float(np.exp(np.median(y - power * x))), MOST_NOISE), power


def fit_noise(inverse: np.ndarray) -> tuple[float, float, list[float]]:
    """The frame's `fit_power_law`, and its noise's fineness and quantisation."""
    sizes, places = third_differences(inverse, LAG)
    fine, _ = third_differences(inverse, 1)
    if len(sizes) < 32:  # a tiny or riddled frame
        sizes, places = third_differences(inverse, 1)
    if len(fine) < 8:
        fine = sizes
    if len(sizes) < 8:
        return LEAST_NOISE, 1, [0, 0]
    readings = sample(inverse.ravel())
    step = quantum(readings[readings > 0])
    level, power = fit_power_law(sizes, places, step)
    fineness = (spread(fine, step) + LEAST_NOISE) / (spread(sizes, step) + LEAST_NOISE)
    return level, power, [2 * min(fineness, 1.5) - 1, min(step / level, 4) / 2]


def quiet_spread(sizes: np.ndarray) -> float:
    """The noise behind absolute third differences of which most may cross an edge, as wide ones do."""
    deviation = np.quantile(sizes, 0.25) / 0.319  # a Gaussian's lower quartile
    for _ in range(3):
        kept = sizes[sizes <= 2 * deviation]
        deviation = np.sqrt(np.mean(kept**2)) / 0.88  # what is left of a Gaussian cut there
    return float(deviation)


def fit_blotches(inverse: np.ndarray, level: float, power: float) -> np.ndarray:
    """The coarse traits. Blotchiness is how many times stronger the noise is over wide spans than over LAG.

    Shapes also grow with the span. Unlike them, noise levels off, is alike in both directions, and is
    everywhere. The other three traits tell the model how well each of these holds.
    """
    spreads = np.empty((len(COARSE_LAGS), 2))  # in units of the fine noise, by lag and direction
    for index, lag in enumerate(COARSE_LAGS):
        for direction, image in enumerate((inverse, inverse.T)):
            sizes, places = along_rows(image, lag)
            if len(sizes) < 200:  # too small or too riddled to tell
                return np.zeros(COARSE_TRAITS, np.float32)
            sizes = sizes / (level * places**power)
            spreads[index, direction] = max(quiet_spread(sizes), 1)
    middle, wide = spreads.min(1)
    growth = wide / middle
    # A smooth shape grows 8 times when the lag doubles. Noise with a grain of 6 px grows 5.5 times from LAG
    # to the middle lag, and 2.3 times from there on. Faster growth is believed less and less.
    first = middle ** np.interp(middle, [6, 8], [1, 0])
    second = np.clip(growth, 1 / first, min(first, 2.3)) ** np.interp(growth, [3, 5], [1, 0])
    blotchiness = first * second
    one_sidedness = spreads[0].max() / middle
    unevenness = max(np.quantile(sizes, 0.75) / spreads[-1, -1], 1)
    return np.log([blotchiness, growth, one_sidedness, unevenness ** (1 / 2)]).clip(-1, 3).astype(np.float32)


def find_specks(inverse: np.ndarray, least_jump: np.ndarray) -> np.ndarray:
    """Pixels nearer, or farther, than all readings on a square around them. A wire crosses that square."""
    square = np.pad(np.zeros((2 * SPECK - 1,) * 2, np.uint8), 1, constant_values=1)
    near, far = cv2.dilate(inverse, square), cv2.erode(np.where(inverse > 0, inverse, np.inf), square)
    return (inverse > 0) & (near > 0) & (np.maximum(inverse - near, far - inverse) > least_jump / 2)


def find_edges(inverse: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Pixels beside a jump, the strays among them, and the shares of bumps, spikes and blends."""
    square = np.ones((3, 3), np.uint8)
    near, far = cv2.dilate(inverse, square), cv2.erode(np.where(inverse > 0, inverse, np.inf), square)
    least_jump = np.maximum(8 * noise, LEAST_JUMP * inverse)
    edges = (inverse > 0) & (near - far > least_jump)
    rows, columns = np.nonzero(edges)
    ring = np.pad(inverse, 1)[rows + 1 + RING[0, :, None], columns + 1 + RING[1, :, None]]
    own, jump = inverse[edges], near[edges] - far[edges]
    alike = (np.abs(ring - own) < jump / 3) | (ring == 0)
    unlike = (np.abs(ring - own) > 0.8 * jump) & (ring > 0)
    sides, count = alike[:4].sum(0), alike.sum(0)
    bumps = (sides == 1) & (count == 3) & (unlike.sum(0) >= 4)
    blends = (count <= 3) & ~unlike.any(0)
    shares = [kind.sum() / (len(own) + 30) for kind in (bumps, count <= 1, blends)]
    between = np.minimum(near[edges] - own, own - far[edges]) > np.maximum(jump / 12, 5 * noise[edges])
    strays = np.zeros_like(edges)
    strays[edges] = between | ((alike & (ring > 0)).sum(0) <= 1)
    specks = find_specks(inverse, least_jump)
    return edges | specks, strays | specks, [float(4 * share**0.5) for share in shares]


def survey(depth: np.ndarray) -> Survey:
    """Of (H, W) float depth in any unit, with 0 in holes."""
    readings = depth[depth > 0]
    distance = float(np.median(sample(readings))) if len(readings) else 1
    believed = (depth > distance / SPAN) & (depth / SPAN < distance)
    inverse = np.divide(distance, depth, out=np.zeros(depth.shape, np.float32), where=believed)
    level, power, kind = fit_noise(inverse)
    reading = np.where(believed, inverse, np.float32(1))
    noise = np.clip(level * reading**power, LEAST_NOISE * reading, 2 * MOST_NOISE * reading)
    edges, strays, raggedness = find_edges(inverse, noise)
    traits = np.array([np.log(level / 0.003) / 2.5, *kind, *raggedness], np.float32)
    return Survey(distance, inverse, noise, level, edges, strays, traits, fit_blotches(inverse, level, power))
