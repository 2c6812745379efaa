"""Estimated illuminants against their labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from burstsr_cli.engine.colour.angles import angular_error, error_statistics
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.datasets.illuminant_sets import (
    Labelled,
    path_endings,
    read_labels,
    read_table_of_labels,
    unit_colour,
)
from burstsr_cli.engine.formats.listing import find_files
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.reports.sheet import Column, ScoreSheet
from burstsr_cli.engine.storage.documents import read_json


def read_estimates(path: Path) -> Iterator[Labelled]:
    """The CSV or JSON of `burstsr wb`, or a folder with such files: a training run, of one fold or all."""
    files = find_files([path], {".csv", ".json"}, "estimates; `burstsr wb --csv FILE` writes them")
    if (path / "recipe.yaml").is_file():
        files = [file for file in files if file.name == "estimates.csv"]
    for file in files:
        if file.suffix.lower() != ".json":
            yield from read_table_of_labels(file)
            continue
        try:
            found = {name: entry["illuminant"] for name, entry in read_json(file)["images"].items()}
        except (KeyError, TypeError, AttributeError) as error:
            raise FileError(file, "not what `burstsr wb --json` prints") from error
        yield from (Labelled(name, unit_colour(rgb, file, name), file) for name, rgb in found.items())


def score_illuminants(predictions: Sequence[Path], truth: Path, reporter: Reporter = QUIET) -> ScoreSheet:
    """The errors of all `predictions` together, such as three folds'. Each photo may be estimated once."""
    labels = read_labels(truth, find_photos=False)
    known: dict[str, list[Labelled]] = {}
    for label in labels:
        for key in {*path_endings(label.name), *path_endings(label.name.replace("/", "_"))}:
            known.setdefault(key, []).append(label)

    errors: dict[str, float] = {}
    cameras: dict[str, list[float]] = {}
    estimates = [estimate for path in predictions for estimate in read_estimates(path)]
    for estimate in estimates:
        fitting = next((known[key] for key in path_endings(estimate.name) if key in known), [])
        if len(fitting) != 1:
            how_many = "several labels" if fitting else "no label"
            reporter.fail(FileError(estimate.source, f"'{estimate.name}' has {how_many} in {truth}"))
        elif (label := fitting[0]).name in errors:
            reporter.fail(FileError(estimate.source, f"'{estimate.name}' is estimated a second time"))
        else:
            errors[label.name] = float(angular_error(estimate.illuminant, label.illuminant))
            cameras.setdefault(label.camera, []).append(errors[label.name])
    if not errors:
        raise FileError(
            predictions[0], "holds no estimate of a labelled photo (a run needs --fold to have any)"
        )
    if len(errors) < (expected := sum(label.camera in cameras for label in labels)):
        reporter.note(
            f"only {len(errors)} of the {expected} labelled photos have an estimate, and are scored"
        )

    summary = error_statistics(errors.values())
    if len(cameras) > 1:  # NUS-8's figures are geometric means over its cameras
        each = [list(error_statistics(found).values()) for found in cameras.values()]
        means = np.prod(np.power(each, 1 / len(each)), 0).tolist()
        summary |= {f"{key}_over_cameras": mean for key, mean in zip(summary, means)}
    del summary["mean"]
    return ScoreSheet(
        track="wb",
        space="degrees between RGB vectors",
        columns=[Column("angular_error", "Angular error", "degrees")],
        images={name: [error] for name, error in errors.items()},
        lower_is_better=True,
        summary=summary,
        sources=list({item.source for item in (*estimates, *labels)}),
    )
