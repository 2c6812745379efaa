"""Measuring colour fringes (lateral chromatic aberration): a lens draws red and blue out of scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from burstsr_cli.engine.formats.camera.patterns import half_size
from burstsr_cli.engine.runtime.parallel import thread_map

RED, GREEN, BLUE = 0, 1, 2
TERMS = 5
PLAIN, EVERY = np.array([2]), np.arange(TERMS)  # the magnification alone, and all terms
BLOCK, SMALL_BLOCK, ENOUGH_BLOCKS = 32, 12, 200  # px of a half-size plane; small frames need smaller ones
FINE, COARSE = 0.5, 2.5  # the blurs, in the same px, whose difference holds the edges
FLOOR = 0.05  # of the mean level, added before the logarithm so that noise in shadows is no edge
NEARLY_CLIPPED = 0.9  # near such samples the colours' edges differ for another reason
ROUNDS = 6
SAME_EDGES = 0.6  # the least ratio of a colour's contrast to green's, in a block that counts
LEAST_MISFIT = 0.01  # of a block's contrast, so that no block outweighs all the others
MIN_BLOCKS = 12  # with edges; fewer cannot tell a lens from a coloured thing
STIFFNESS = 0.1  # pulls each term to 0, where no block speaks for it
SETTLED = 0.05  # px: a round that changes less is the last
MIN_SHIFT = 0.4  # px anywhere in the frame; less hardly shows, and some scenes suggest as much
SURE, LIKELY = 4, 1.5  # standard errors: to find a lens at fault, and then to correct its other colour too
MAX_SHIFT = 12  # px; no lens has more, and the margin of a tile has room for it


def terms(ys: np.ndarray, xs: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(rows, columns, 2, TERMS): how far each term moves these places of a frame, across and down.

    The terms are a shift each way, and a cubic in the distance from the centre, which is 1 in the corners.
    """
    radius = np.hypot(*size) / 2
    x, y = np.meshgrid((xs - (size[1] - 1) / 2) / radius, (ys - (size[0] - 1) / 2) / radius)
    r, one, zero = np.hypot(x, y), np.ones_like(x), np.zeros_like(x)
    across, down = [one, zero, x, x * r, x * r * r], [zero, one, y, y * r, y * r * r]
    return np.stack([np.stack(across, -1), np.stack(down, -1)], -2)


def across_the_frame(size: tuple[int, int]) -> np.ndarray:
    return terms(np.linspace(0, size[0] - 1, 9), np.linspace(0, size[1] - 1, 9), size)


def largest_shift(fit: np.ndarray, size: tuple[int, int]) -> float:
    return float(np.linalg.norm(across_the_frame(size) @ fit, axis=-1).max())


def edges(plane: np.ndarray) -> np.ndarray:
    """Edges in proportion to the light, which makes them alike in all colours."""
    lit = plane.clip(min=0)
    logs = np.log(lit + np.float32(FLOOR * lit.mean() + 1e-6))
    return cv2.GaussianBlur(logs, (0, 0), FINE) - cv2.GaussianBlur(logs, (0, 0), COARSE)


class Blocks:
    """One frame's edges in each colour, at half its size, and cut into blocks."""

    def __init__(self, samples: np.ndarray, pattern: np.ndarray):
        planes = half_size(samples, pattern)
        self.side = BLOCK if planes[0].size >= ENOUGH_BLOCKS * BLOCK**2 else SMALL_BLOCK
        self.count = planes[0].shape[0] // self.side, planes[0].shape[1] // self.side
        whole = np.s_[: self.count[0] * self.side, : self.count[1] * self.side]
        self.edges = [edges(plane)[whole] for plane in planes]
        clipped = (np.maximum.reduce(planes)[whole] > NEARLY_CLIPPED).astype(np.uint8)
        self.usable = 1 - cv2.dilate(clipped, np.ones((7, 7), np.uint8)).astype(np.float32)
        self.usable[:2] = self.usable[:, :2] = self.usable[-2:] = self.usable[:, -2:] = 0
        ys, xs = (2 * self.side * (np.arange(count) + 0.5) - 0.5 for count in self.count)
        self.terms = terms(ys, xs, samples.shape[:2])

    def means(self, values: np.ndarray) -> np.ndarray:
        return cv2.resize(values, self.count[::-1], interpolation=cv2.INTER_AREA)

    def equations(self, colour: int, fit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each block that counts, the normal equations `matrix @ step = pull` of a better fit."""
        own, (height, width) = self.edges[colour], self.usable.shape
        # Each block is compared with green as the fit moves it, by half as many of these larger pixels.
        flow = cv2.resize((self.terms @ fit / 2).astype(np.float32), (width, height))
        flow[..., 0] += np.arange(width, dtype=np.float32)
        flow[..., 1] += np.arange(height, dtype=np.float32)[:, None]
        # Not cubic: OpenCV's kernel overstates small shifts by half.
        green = cv2.remap(self.edges[GREEN], flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        # The slopes are green's, whose noise is not the colour's.
        dx, dy = (cv2.Sobel(green, -1, a, 1 - a, ksize=1, scale=1 / 4) * self.usable for a in (1, 0))
        green, own = green * self.usable, own * self.usable

        ratio = self.means(own * green) / (self.means(green * green) + 1e-12)
        misfit = own - green * cv2.resize(ratio, (width, height), interpolation=cv2.INTER_NEAREST)
        variance = self.means(misfit * misfit) + LEAST_MISFIT * self.means(own * own) + 1e-12
        counts = ratio > SAME_EDGES
        xx, xy, yy = self.means(dx * dx), self.means(dx * dy), self.means(dy * dy)
        structure = (np.array([[xx, xy], [xy, yy]]) * ratio**2 / variance)[..., counts]
        slopes = (np.array([self.means(dx * misfit), self.means(dy * misfit)]) * ratio / variance)[:, counts]
        moves = self.terms[counts]
        return np.einsum("nak,abn,nbl->nkl", moves, structure, moves), np.einsum("nak,an->nk", moves, slopes)


def solve(matrices: np.ndarray, pulls: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fit that suits all blocks if only the `free` terms may differ from 0, and its covariance."""
    inverse = np.zeros((TERMS, TERMS))
    inverse[np.ix_(free, free)] = np.linalg.inv(
        (matrices.sum(0) + STIFFNESS * np.eye(TERMS))[np.ix_(free, free)]
    )
    fit = inverse @ pulls.sum(0)
    doubts = pulls - matrices @ fit  # how far the blocks disagree
    return fit, inverse @ doubts.T @ doubts @ inverse


def certainty(fit: np.ndarray, covariance: np.ndarray, size: tuple[int, int]) -> float:
    """The shift across the frame, in standard errors."""
    moves = across_the_frame(size).reshape(-1, TERMS)
    return float(np.sqrt(np.sum((moves @ fit) ** 2) / (np.sum(moves @ covariance * moves) + 1e-12)))


def fit_colour(frames: list[Blocks], colour: int, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """The colour's terms, and their `certainty`. It is a plain magnification, unless more is beyond doubt."""
    fit = np.zeros(TERMS)
    for _ in range(ROUNDS):
        matrices, pulls = map(np.concatenate, zip(*(frame.equations(colour, fit) for frame in frames)))
        if len(pulls) < MIN_BLOCKS * len(frames):
            return fit, 0
        pulls += matrices @ fit
        (plain, plain_error), (full, full_error) = (solve(matrices, pulls, free) for free in (PLAIN, EVERY))
        repeats = np.sqrt(len(frames))  # the frames show one scene, and so share its errors
        curved = certainty(full - plain, full_error, size) > SURE * repeats
        before, (fit, error) = fit, (full, full_error) if curved else (plain, plain_error)
        if not largest_shift(fit, size) < MAX_SHIFT:
            return fit, 0
        if largest_shift(fit - before, size) < SETTLED:
            break
    return fit, certainty(fit, error, size) / repeats


@dataclass(frozen=True)
class Fringes:
    """In a frame of `size`, a colour's sample at p shows what green shows at p + terms(p) @ its fit."""

    fits: dict[int, np.ndarray]
    size: tuple[int, int]

    @property
    def width(self) -> float:
        """Of the widest, in px of a frame."""
        return max(largest_shift(fit, self.size) for fit in self.fits.values())

    def shifts(self, colour: int, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """float32 (rows, columns, 2): across and down, at the crossings of these places of the frame."""
        return (terms(ys, xs, self.size) @ self.fits[colour]).astype(np.float32)


def measure_fringes(frames: Sequence[np.ndarray], pattern: np.ndarray) -> Fringes | None:
    """From float32 mosaics of one size in this `pattern`. None if they have none."""
    size = frames[0].shape[0], frames[0].shape[1]
    if min(size) < 2 * SMALL_BLOCK:
        return None
    blocks = [Blocks(samples, pattern) for samples in frames]
    fits = dict(zip((RED, BLUE), thread_map(lambda colour: fit_colour(blocks, colour, size), (RED, BLUE))))
    if not any(sure >= SURE and largest_shift(fit, size) >= MIN_SHIFT for fit, sure in fits.values()):
        return None
    return Fringes({colour: fit for colour, (fit, sure) in fits.items() if sure >= LIKELY}, size)
