"""How far depth maps are from the truth, over the pixels where both have a reading."""

import math
from pathlib import Path

import numpy as np

from burstsr_cli.engine.depth.shading import shade
from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.formats.datasets.depth_pairs import pair_by_name, read_pair
from burstsr_cli.engine.formats.depth import in_metres, parse_units
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.sheet import Column, ScoreSheet, decibels
from burstsr_cli.engine.runtime.parallel import run_batch

COLUMNS = (
    Column("psnr", "PSNR", "dB"),
    Column("rmse_mm", "RMSE", "mm", lower_is_better=True),
    Column("mae_mm", "Mean error", "mm", lower_is_better=True),
    Column("coverage", "Coverage", decimals=3),
)


def depth_errors(prediction: np.ndarray, truth: np.ndarray, units: float | None = None) -> dict[str, float]:
    """Of two (H, W) maps with `units` a metre: by default millimetres if integers, and metres if floats.

    `psnr` is in dB, with the truth's greatest depth as its peak; `rmse_mm` and `mae_mm` are the root mean
    square and the mean error; `coverage` is the share of the truth's readings that were predicted.
    """
    prediction, truth = in_metres(prediction, units), in_metres(truth, units)
    if prediction.shape != truth.shape or not (both := (prediction > 0) & (truth > 0)).any():
        raise UsageError("the prediction and the truth must have one size, and a reading in common")
    errors = np.abs(prediction[both] - truth[both], dtype=np.float64)
    rmse = math.sqrt(np.mean(errors**2))
    return {
        "psnr": decibels(rmse**2, float(truth.max())),
        "rmse_mm": 1000 * rmse,
        "mae_mm": 1000 * float(errors.mean()),
        "coverage": len(errors) / int(np.count_nonzero(truth)),
    }


def score_depth(
    predictions: Path, truth: Path, reporter: Reporter = QUIET, units: str | None = None
) -> ScoreSheet:
    """`depth_errors` for two files, or for two folders' files by name."""
    per_metre, pairs = parse_units(units), pair_by_name(predictions, truth)

    def figures(name: str) -> list[float]:
        errors = depth_errors(*read_pair(pairs[name], per_metre))
        return [errors[column.key] for column in COLUMNS]

    def pictures(name: str) -> dict[str, np.ndarray]:
        return dict(zip(("Prediction", "Truth"), map(shade, read_pair(pairs[name], per_metre))))

    return ScoreSheet(
        "depth",
        "depth where both maps have a reading, with the truth's maximum as the peak",
        COLUMNS,
        dict(run_batch("scoring", figures, list(pairs), reporter)),
        sources=[path for pair in pairs.values() for path in pair],
        pictures=pictures,
    )
