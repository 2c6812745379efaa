"""Sparse maps, such as a laser scanner's points seen from a camera.

The model's filters need readings side by side. A reading with few neighbours is cleaned by fitting a plane
to the nearest readings of its own surface, however far away they are.
"""

import cv2
import numpy as np

from burstsr_cli.engine.depth.survey import fit_power_law, sample

WINDOW = 7  # pixels over which the density of readings is taken
SPARSE = 0.42  # density; below it, planes leave less error than the model on generated scenes
LEAST_SHARE = 0.02  # of a map's readings; fewer scattered ones are a dense map's crumbs, left to the model
NEIGHBOURS = 32  # in a plane's fit, which then leaves about a fifth of the noise
NEAREST = 6  # that predict a reading, to measure the noise: few, so that shapes hardly count
SAME_SURFACE = 2.5  # times the noise; a reading this far from a plane has lost most of its weight
RIDGE = 1e-4  # keeps the slope across a single scan line at 0
CHUNK = 16384  # readings fitted at once


def find_scattered(valid: np.ndarray) -> np.ndarray:
    """Of (H, W) bool readings, those with too few neighbours for the model."""
    density = cv2.blur(valid.astype(np.uint8) * np.uint8(255), (WINDOW, WINDOW))
    scattered = valid & (density < 255 * SPARSE)
    return scattered & (np.count_nonzero(scattered) >= LEAST_SHARE * np.count_nonzero(valid))


class Cloud:
    """A map's readings as points, each with its inverse depth."""

    def __init__(self, inverse: np.ndarray):
        from scipy.spatial import KDTree  # slow to import, and a dense map never needs it

        self.inverse, self.places = inverse, np.argwhere(inverse > 0)
        self.values, self.tree = inverse[inverse > 0], KDTree(self.places)

    def around(self, places: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the readings nearest each place, its own first: (1, row, column) and the rise, from there."""
        distances, nearest = self.tree.query(places, count)
        offsets = (self.places[nearest] - places[:, None]) / distances[:, -1, None, None]
        basis = np.concatenate([np.ones_like(offsets[..., :1]), offsets], 2)
        return basis, self.values[nearest] - self.values[nearest[:, :1]]

    def noise_law(self, places: np.ndarray) -> tuple[float, float]:
        """From how far each reading lies off the plane of its nearest neighbours."""
        basis, rises = self.around(places, NEAREST + 1)
        shares = plane_fit(basis[:, 1:], np.ones_like(rises[:, 1:]))[:, 0]
        misses = np.abs((shares * rises[:, 1:]).sum(1)) / np.sqrt(1 + (shares**2).sum(1))
        return fit_power_law(misses, self.inverse[*places.T])

    def moves(self, places: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """How far each of these readings is from its surface's plane."""
        basis, rises = self.around(places, NEIGHBOURS)
        rises = rises / noise[:, None]
        # At first the plane is level through the reading, and the band around it as wide as a slope needs.
        misses, band = rises, np.median(np.abs(rises[:, : NEIGHBOURS // 2]), 1, keepdims=True) * 2
        for narrowing in 1, 3, 9, np.inf:
            weights = 1 / (1 + (misses / np.maximum(band / narrowing, SAME_SURFACE)) ** 2) ** 2
            plane = plane_fit(basis, weights) @ rises[..., None]
            misses = rises - (basis @ plane)[..., 0]
        move = plane[:, 0, 0]
        # A plane is trusted less where the neighbours stray from it by more than noise, or the reading does.
        roughness = np.median(np.abs(misses), 1).clip(min=1)
        return noise * move / roughness**2 / (1 + (move / (1.5 * SAME_SURFACE)) ** 8)


def plane_fit(basis: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(N, 3, K): what turns K values into their weighted least-squares plane."""
    weighted = (basis * (weights / weights.sum(1, keepdims=True))[..., None]).transpose(0, 2, 1)
    return np.linalg.inv(weighted @ basis + np.diag([0, RIDGE, RIDGE])) @ weighted


def clean_scattered(inverse: np.ndarray, scattered: np.ndarray, strength: float) -> np.ndarray:
    """New values for `inverse[scattered]`. Too few readings to tell noise from shape stay as they are."""
    own = inverse[scattered]
    if np.count_nonzero(inverse) < NEIGHBOURS:
        return own
    cloud, places = Cloud(inverse), np.argwhere(scattered)
    level, power = cloud.noise_law(sample(places))
    noise = level * own.astype(float) ** power * max(strength, 1) ** 0.25
    parts = [slice(start, start + CHUNK) for start in range(0, len(own), CHUNK)]
    moves = np.concatenate([cloud.moves(places[part], noise[part]) for part in parts])
    return np.clip(own + min(strength, 1) ** 0.5 * moves, own / 2, own * 2)
