"""How noticeable a calibration error is: from 50 (people guess) to 100 (they always see it).

perception.csv holds the results of the study by Hold-Geoffroy, Piché-Meunier, Sunkavalli, Bazin, Rameau and
Lalonde ("A Deep Perceptual Measure for Lens and Camera Calibration", 2023), on four 15 x 15 grids.
"""

import csv
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from burstsr_cli.engine.errors import UsageError

UNITS = {"pitch": "image heights", "roll": "degrees", "hfov": "degrees", "distortion": "xi"}
ALWAYS_NOTICED = 100.0
EDGE = 1e-9  # cells: a rounding error in the caller's units must not push the grid's edge outside


@dataclass(frozen=True)
class Surface:
    values: np.ndarray
    errors: np.ndarray
    perception: np.ndarray  # (values, errors), 0..1
    rising: np.ndarray  # whether the diagonal of the cell with this lowest corner leads to its highest


@cache
def surface(parameter: str) -> Surface:
    if parameter not in UNITS:
        raise UsageError(f"unknown parameter '{parameter}': use {', '.join(UNITS)}")
    with Path(__file__).with_suffix(".csv").open(encoding="ascii") as file:
        rows = np.array([row[1:] for row in csv.reader(file) if row[0] == parameter]).reshape(15, 15, 4)
    values, errors, perception = rows[..., :3].astype(float).transpose(2, 0, 1)
    return Surface(values[:, 0], errors[0], perception, rows[..., 3] == "rising")


def locate(points: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cell on an even axis, and its place within, 0..1: nan outside."""
    cells = len(axis) - 1
    place = (points.clip(-1e9, 1e9) - axis[0]) / (axis[-1] - axis[0]) * cells
    inside = (place >= -EDGE) & (place <= cells + EDGE)
    cell = np.where(inside, place, 0).astype(int).clip(0, cells - 1)
    return cell, np.where(inside, place - cell, np.nan)


def measure(parameter: str, value: ArrayLike, error: ArrayLike) -> float | np.ndarray:
    """The measure of `parameter` (pitch, roll, hfov or distortion): 50..100, or nan outside the study.

    `value` is the truth, and `error` the truth less the estimate. Pitch is the horizon's midpoint in image
    heights above the centre, roll and hfov are in degrees, and distortion is xi. Scalars give a float, and
    arrays broadcast.
    """
    grid = surface(parameter)
    try:
        values, errors = np.broadcast_arrays(np.asarray(value, float), np.asarray(error, float))
    except ValueError as cause:
        raise UsageError("give numbers: as many values as errors, or just one of either") from cause
    (i, u), (j, v) = locate(values, grid.values), locate(errors, grid.errors)
    low, by_value, by_error, high = (grid.perception[i + a, j + b] for b in (0, 1) for a in (0, 1))
    # On two triangles, interpolation is bilinear interpolation with the product u v replaced by this.
    fold = np.where(grid.rising[i, j], np.minimum(u, v), np.maximum(u + v - 1, 0))
    perception = low + u * (by_value - low) + v * (by_error - low) + fold * (low + high - by_value - by_error)
    result = np.clip(50 + 50 * perception, 50, 100).round(2)
    return result if result.ndim else float(result)


@dataclass(frozen=True)
class Points:
    """True values and errors of one parameter, with their measure. All have one length."""

    value: np.ndarray
    error: np.ndarray
    measure: np.ndarray

    @classmethod
    def measured(cls, parameter: str, value: ArrayLike, error: ArrayLike) -> "Points":
        result = measure(parameter, value, error)
        return cls(*np.broadcast_arrays(*np.atleast_1d(value, error, result)))

    def lists(self) -> dict[str, list[float | None]]:
        """Ready for JSON: None stands for nan."""
        return {name: np.where(np.isnan(x), np.array(None), x).tolist() for name, x in vars(self).items()}


def counted_measure(parameter: str, value: np.ndarray, error: np.ndarray) -> np.ndarray:
    """What an error counts as in a method's score: never less than a smaller one in the same direction.

    The study's surfaces dip here and there, so this is the highest measure on the way from no error to this
    one. An error beyond the study counts as always noticed. A truth outside the study gives nan.
    """
    grid = surface(parameter)
    _, place = locate(value, grid.values)
    spacing = grid.errors[1] - grid.errors[0]
    highest = np.asarray(measure(parameter, value, error))
    # For one value, a surface is straight between the grid's lines and its cells' diagonals.
    for line, offset in product(grid.errors, (0, place * spacing, (1 - place) * spacing)):
        bend = np.clip(line + offset, np.minimum(error, 0), np.maximum(error, 0))
        highest = np.maximum(highest, measure(parameter, value, bend))
    return np.where(np.isnan(highest) & ~np.isnan(place), ALWAYS_NOTICED, highest)


@dataclass(frozen=True)
class ScoredPoints(Points):
    """A method's errors. `measure` is as published, and `counted` is what its score is the mean of."""

    counted: np.ndarray

    @classmethod
    def scored(cls, parameter: str, value: np.ndarray, error: np.ndarray) -> "ScoredPoints":
        published = np.asarray(measure(parameter, value, error))
        return cls(value, error, published, counted_measure(parameter, value, error))

    def summary(self) -> dict[str, float | None]:
        """`outside` counts truths that the study does not cover, and `beyond` errors larger than it tried."""
        covered = ~np.isnan(self.counted)
        return {
            "mean_error": float(np.abs(self.error).mean()),
            "median_error": float(np.median(np.abs(self.error))),
            "mean_measure": float(self.counted[covered].mean()) if covered.any() else None,
            "outside": int((~covered).sum()),
            "beyond": int((covered & np.isnan(self.measure)).sum()),
        }
