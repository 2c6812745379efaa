"""Methods side by side: their scores on the same images, their cost, and how surely they differ."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, Self

from burstsr_cli.engine.errors import UsageError
from burstsr_cli.engine.reports.cases import Case, Panel
from burstsr_cli.engine.reports.sheet import Column, ScoreSheet

CONFIDENCE = 0.95
SHARED_KEYS = ("track", "metric", "unit", "space", "count", "left_out")  # of the sheets' JSON


@dataclass(frozen=True)
class Cost:
    """What is known of it, for one burst."""

    parameters: int | None = None
    multiply_adds: int | None = None
    seconds: float | None = None
    device: str | None = None


@dataclass
class Method:
    name: str
    sheet: ScoreSheet
    files: Sequence[Path] = ()  # its predictions
    cost: Cost = field(default_factory=Cost)


class Difference(NamedTuple):
    """A mean of paired differences, and its confidence interval. One pair alone gives no interval."""

    mean: float
    low: float | None
    high: float | None

    def format(self, column: Column) -> str:
        mean, *ends = (f"{value:+.{column.decimals}f}" for value in self if value is not None)
        return f"{mean} [{', '.join(ends)}]" if ends else mean


def paired_difference(first: Sequence[float], second: Sequence[float]) -> Difference:
    """`first - second`, with Student's t interval. Pairing removes how hard each image is."""
    from scipy.special import stdtrit  # a quarter of a second, which one method's score does without

    differences = [a - b for a, b in zip(first, second, strict=True)]
    mean, count = statistics.fmean(differences), len(differences)
    if count < 2:
        return Difference(mean, None, None)
    reach = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * statistics.stdev(differences) / math.sqrt(count)
    return Difference(mean, mean - reach, mean + reach)


@dataclass
class Standings:
    methods: list[Method]  # their sheets have the same columns and images
    reference: Method  # tables give the differences from it, and its scores choose the cases that are shown
    draw: Callable[[str], Case] | None = None  # by image name; without it, the sheets' own pictures serve

    @classmethod
    def on_shared_images(cls, methods: list[Method]) -> Self:
        """From sheets that were scored apart: an image that one leaves out is left out of all."""
        left_out = {name: cause for method in methods for name, cause in method.sheet.left_out.items()}
        shared = set.intersection(*(set(method.sheet.images) for method in methods))
        for method in methods:
            if not shared and method.sheet.images and len(methods) > 1:
                raise UsageError("no image has a score from every method")
            images = {name: scores for name, scores in method.sheet.images.items() if name in shared}
            method.sheet = replace(method.sheet, images=images, left_out=left_out)
        return cls(methods, methods[0])

    @property
    def sheet(self) -> ScoreSheet:
        return self.reference.sheet

    def named(self, name: str) -> Method:
        for method in self.methods:
            if method.name.casefold() == name.casefold():
                return method
        raise UsageError(f"no method is named '{name}'; there are {', '.join(m.name for m in self.methods)}")

    def differences(self, first: Method, second: Method) -> list[Difference]:
        """`first - second`, for each column."""
        scores = [
            zip(*(method.sheet.images[name] for name in self.sheet.images)) for method in (first, second)
        ]
        return list(map(paired_difference, *scores))

    def pairs(self) -> list[tuple[Method, Method]]:
        """Every pair, with the better method first."""
        ranked = sorted(self.methods, key=lambda m: m.sheet.means[0], reverse=not self.sheet.lower_is_better)
        return list(combinations(ranked, 2))

    @property
    def has_pictures(self) -> bool:
        return bool(self.draw or self.sheet.pictures)

    def case(self, name: str) -> Case:
        if self.draw:
            return self.draw(name)
        panels = [
            Panel(f"{method.name}: {caption}" if len(self.methods) > 1 else caption, picture)
            for method in self.methods
            if method.sheet.pictures
            for caption, picture in method.sheet.pictures(name).items()
        ]
        return Case(panels)

    def to_json(self) -> dict[str, Any]:
        methods = {method.name: method.sheet.to_json() | asdict(method.cost) for method in self.methods}
        keys = [column.key for column in self.sheet.columns]
        differences = [
            {"first": first.name, "second": second.name}
            | {key: found._asdict() for key, found in zip(keys, self.differences(first, second))}
            for first, second in self.pairs()
        ]
        shared = {key: methods[self.reference.name][key] for key in SHARED_KEYS}
        own = {name: {k: v for k, v in found.items() if k not in shared} for name, found in methods.items()}
        return shared | {"methods": own, "confidence": CONFIDENCE, "differences": differences}
