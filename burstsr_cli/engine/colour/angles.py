"""The angle between two illuminants, and the statistics that papers report of it."""

from collections.abc import Iterable

import numpy as np


def angular_error(estimate: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Degrees between RGB vectors (..., 3) of any length."""
    sine = np.linalg.norm(np.cross(estimate, truth), axis=-1)
    return np.degrees(np.arctan2(sine, np.sum(estimate * truth, -1)))


def error_statistics(errors: Iterable[float]) -> dict[str, float]:
    """Mean, median, trimean, the means of the best and the worst quarter, and the 95th percentile."""
    ordered = np.sort(np.fromiter(errors, float))
    low, median, high, p95 = np.percentile(ordered, (25, 50, 75, 95))
    figures = {
        "mean": ordered.mean(),
        "median": median,
        "trimean": (low + 2 * median + high) / 4,
        "best25": ordered[: max(1, len(ordered) // 4)].mean(),
        "worst25": ordered[3 * len(ordered) // 4 :].mean(),
        "p95": p95,
    }
    return {key: float(value) for key, value in figures.items()}
