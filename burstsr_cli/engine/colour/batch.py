"""White balance on files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.colour.confidence import draw_votes
from burstsr_cli.engine.colour.correcting import check_strength, developed_gains, sensor_gains
from burstsr_cli.engine.colour.finishing import finished_picture, result_suffix
from burstsr_cli.engine.colour.methods import LEARNED, Estimate, Method
from burstsr_cli.engine.colour.temperature import temperature
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.exif import time_taken
from burstsr_cli.engine.formats.datasets.illuminant_sets import Labelled
from burstsr_cli.engine.formats.datasets.set_levels import SetLevels
from burstsr_cli.engine.formats.images import encode_rgb, read_image
from burstsr_cli.engine.formats.linear import LINEAR_SUFFIXES, Encoding, Photo, read_photo
from burstsr_cli.engine.formats.listing import distinct_names, find_files
from burstsr_cli.engine.formats.pictures.reading import to_depth
from burstsr_cli.engine.formats.pictures.writing import FORMAT_OF, encode_picture
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.destination import Destination, without_results
from burstsr_cli.engine.storage.outputs import Outputs

TABLE_COLUMNS = ("name", "r", "g", "b", "kelvin", "tint", "uncertainty")


@dataclass(frozen=True)
class Settings:
    """All that decides what a photo's results are, apart from the method."""

    encoding: Encoding = "auto"
    black: float | None = None
    white: float | None = None
    mask: Path | None = None
    suffix: str | None = None  # of the corrected pictures; by default a developed picture's own
    confidence: bool = False
    strength: float = 1
    keep_location: bool = False


@dataclass(frozen=True)
class Finding:
    """What is reported of one photo. None stands for what its file or the method cannot tell."""

    illuminant: list[float]
    gains: list[float]  # as applied to linear R, G and B
    kelvin: int | None
    tint: int | None
    uncertainty: float | None  # degrees
    model: str | None


def report(photo: Photo, estimate: Estimate, strength: float) -> Finding:
    illuminant = estimate.illuminant
    if photo.developed:
        gains = developed_gains(illuminant, strength, photo.colour.to_srgb)
    else:
        gains = sensor_gains(illuminant, strength, photo.colour.gains)
    light = None if photo.to_xyz is None else temperature(photo.to_xyz @ illuminant)
    return Finding(
        illuminant=illuminant.tolist(),
        gains=gains.tolist(),
        kelvin=light.kelvin if light else None,
        tint=light.tint if light else None,
        uncertainty=None if estimate.uncertainty is None else round(estimate.uncertainty, 1),
        model=estimate.model,
    )


def read_with_levels(path: Path, settings: Settings, label: Labelled | None) -> Photo:
    """The options' levels come before those of the photo's set."""
    black = label.black if label and settings.black is None else settings.black
    white = label.white if label and settings.white is None else settings.white
    return read_photo(path, settings.encoding, black, white)


def encode_findings(findings: dict[str, Finding]) -> bytes:
    rows = (
        (name, *np.round(found.illuminant, 6), found.kelvin, found.tint, found.uncertainty)
        for name, found in findings.items()
    )
    return encode_table(TABLE_COLUMNS, rows)


def balance_files(
    inputs: Sequence[Path],
    out: Path | None,
    method: Method,
    settings: Settings,
    *,
    table: Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    reporter: Reporter = QUIET,
) -> dict[str, Finding]:
    """Each photo's light by name. Pictures go to `out`, a folder or one file, and a CSV to `table`."""
    check_strength(settings.strength)
    if settings.confidence and not (out and method.name == LEARNED):
        raise UsageError("--confidence needs --out, and the learned method")
    destination = out and Destination.of(out, FORMAT_OF)
    listed = find_files(inputs, LINEAR_SUFFIXES, "photos (RAW, JPEG, HEIC, PNG or TIFF)")
    files = without_results(out, inputs, listed, "wb", reporter)
    names = dict(zip(files, distinct_names(files)))
    if destination:
        destination.expect(len(files), "photos")
    mask_files = [settings.mask] if settings.mask else []
    masks = [read_image(path, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH) for path in mask_files]
    set_levels = SetLevels(inputs, reporter)

    models = [*method.files(developed=False), *method.files(developed=True)]
    job: dict[str, object] = {"method": method.name, "model": [path.name for path in models]}
    job |= {"encoding": settings.encoding, "black": settings.black, "white": settings.white}
    job |= {"mask": bool(settings.mask)}
    protected = [*inputs, *files, *models, *mask_files]
    finish = {"strength": settings.strength, "keep_location": settings.keep_location}
    outputs = Outputs(out or Path(), protected, job | finish, overwrite, kind="wb", taken=time_taken)
    if table:  # the same command may refresh its own table, also after photos were added to its folders
        tables = Outputs(table, protected, job | {"inputs": inputs}, overwrite, kind="wb")
        tables.wanted([table])

    def work(path: Path) -> Finding:
        label = set_levels.of(path)
        photo = read_with_levels(path, settings, label)
        hidden = [*masks, *photo.masks]
        if label and label.chart:
            hidden.append(label.hide_chart(np.ones(photo.image.shape[:2], np.uint8)))
        try:
            estimate = method(photo.image, photo.white, hidden, photo.developed, photo.colour.to_srgb)
        except UsageError as error:
            raise FileError(path, str(error)) from error
        found = report(photo, estimate, settings.strength)
        if not destination:
            return found

        target = destination.target(names[path] + (settings.suffix or result_suffix(path, photo)))
        if not (settings.suffix or destination.is_file) and target.resolve() == path.resolve():
            target = target.with_suffix(".png")  # beside its source, whose own name it cannot have
        targets = [target, target.with_suffix(".confidence.png")] if settings.confidence else [target]
        levels = f"levels {label.black} {label.white}" if label else ""
        if outputs.wanted(targets, [path], [*method.files(photo.developed), *mask_files, levels]):
            picture = finished_picture(path, photo, np.array(found.gains), target.suffix)
            content = encode_picture(picture, target.suffix, with_location=settings.keep_location)
            outputs.write(target, content)
            if settings.confidence and estimate.local is not None and estimate.confidence is not None:
                votes = draw_votes(to_depth(picture.rgb, 8), estimate.local, estimate.confidence)
                outputs.write(targets[1], encode_rgb(votes, ".png"))
        return found

    findings = {names[path]: found for path, found in run_batch("balancing", work, files, reporter, workers)}
    outputs.note_skipped(reporter)
    if table and findings:
        tables.write(table, encode_findings(findings))
    return findings
