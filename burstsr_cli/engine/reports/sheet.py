"""The result of scoring, in one form for every track."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from burstsr_cli.engine.reports.noise import Noise, noise_bands
from burstsr_cli.engine.storage.spellings import stored_name

MAX_DB = 100.0


def decibels(mean_square_error: float, peak: float = 1.0) -> float:
    """PSNR. It stops at `MAX_DB`, beyond what 14 bits resolve, so a perfect image leaves the mean finite."""
    return -10 * math.log10(max(mean_square_error / peak**2, 10 ** (-MAX_DB / 10)))


@dataclass(frozen=True)
class Column:
    key: str  # in JSON and CSV
    title: str
    unit: str = ""
    decimals: int = 2
    lower_is_better: bool = False  # on a sheet whose metric is better when higher

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def format(self, value: float) -> str:
        return f"{value:.{self.decimals}f}"


@dataclass(frozen=True)
class ScoreSheet:
    track: Literal["challenge", "real", "wb", "depth"]
    space: str  # what was compared, as a phrase: "linear camera RGB, peak 1, 40 px border left out"
    columns: Sequence[Column]  # the first is the metric
    images: Mapping[str, Sequence[float]]  # by name, a finite value for each column; at least one image
    lower_is_better: bool = False
    summary: Mapping[str, float] = field(default_factory=dict)  # more statistics of the metric, by JSON key
    left_out: Mapping[str, str] = field(default_factory=dict)  # by name, why the metric is undefined there
    sources: Iterable[Path] = ()  # the files read, which no output may replace
    pictures: Callable[[str], Mapping[str, np.ndarray]] | None = None  # by name: 8-bit RGB under captions
    noise: Mapping[str, Noise] = field(default_factory=dict)  # by name, where it is known

    @property
    def metric(self) -> Column:
        return self.columns[0]

    @property
    def means(self) -> list[float]:
        return self.means_of(self.images)

    def means_of(self, names: Iterable[str]) -> list[float]:
        return [statistics.fmean(values) for values in zip(*(self.images[name] for name in names))]

    @property
    def bands(self) -> dict[str, list[str]]:
        return noise_bands(self.noise)

    def worst_first(self) -> list[str]:
        return sorted(self.images, key=lambda name: self.images[name][0], reverse=self.lower_is_better)

    def formatted(self, values: Sequence[float]) -> list[str]:
        return [column.format(value) for column, value in zip(self.columns, values)]

    def describe(self, name: str) -> str:
        """One image's scores in a line."""
        cells = zip(self.columns, self.formatted(self.images[name]))
        return ", ".join(f"{column.title} {value} {column.unit}".strip() for column, value in cells)

    def totals(self) -> list[tuple[str, str]]:
        """The summary for people, as labels and values."""
        figures = [(f"{column.title}, mean", column, mean) for column, mean in zip(self.columns, self.means)]
        figures[1:1] = [
            (key.replace("_", " ").capitalize(), self.metric, x) for key, x in self.summary.items()
        ]
        count = f"{len(self.images)}" + (f", and {len(self.left_out)} left out" if self.left_out else "")
        lines = [(label, f"{column.format(x)} {column.unit}".strip()) for label, column, x in figures]
        return [*lines, ("Images", count)]

    def keyed(self, values: Sequence[float]) -> dict[str, float]:
        return {column.key: float(value) for column, value in zip(self.columns, values)}

    def to_json(self) -> dict[str, Any]:
        by_noise = {
            band: {"count": len(names), **self.keyed(self.means_of(names))}
            for band, names in self.bands.items()
        }
        return {
            "track": stored_name(self.track),
            "metric": self.metric.key,
            "unit": self.metric.unit,
            "space": self.space,
            "count": len(self.images),
            "mean": self.means[0],
            **{key: float(value) for key, value in self.summary.items()},
            "means": self.keyed(self.means),
            "images": {name: self.keyed(values) for name, values in self.images.items()},
            "left_out": dict(self.left_out),
            **({"by_noise": by_noise} if by_noise else {}),
        }
