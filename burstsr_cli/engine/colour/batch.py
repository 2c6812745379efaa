"""White balance on files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from burstsr_cli.engine.colour.balancing import Estimate, Method, NoVoters
from burstsr_cli.engine.colour.confidence import draw_votes
from burstsr_cli.engine.colour.voting import clipping_level
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.images import PHOTO_SUFFIXES, encode_rgb, read_image
from burstsr_cli.engine.formats.linear import LINEAR_SUFFIXES, Encoding, Photo, read_photo
from burstsr_cli.engine.formats.listing import distinct_names, find_files
from burstsr_cli.engine.formats.tables import encode_table
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.destination import Destination, without_results
from burstsr_cli.engine.storage.outputs import Outputs


@dataclass(frozen=True)
class Settings:
    """All that decides what a photo's results are, apart from the method."""

    encoding: Encoding = "auto"
    black: float | None = None
    white: float | None = None
    mask: Path | None = None
    suffix: str = ".png"  # of the corrected pictures
    confidence: bool = False


def finish(photo: Photo, estimate: Estimate, bits: int) -> np.ndarray:
    """The corrected sRGB picture. One that was developed before keeps its exposure."""
    colour = Colour(estimate.gains, photo.to_srgb)
    if photo.developed:
        return develop(photo.image, colour, 1, bits, photo.white)
    step = max(1, min(photo.image.shape[:2]) // 512)
    return develop(photo.image, colour, None, bits, clipping_level(photo.image[::step, ::step], photo.white))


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
) -> dict[str, Estimate]:
    """Each photo's estimate by name. Pictures go to `out`, a folder or one file, and a CSV to `table`."""
    if settings.confidence and not (out and method.network):
        raise UsageError("--confidence needs --out, and the fc4 method")
    destination = out and Destination.of(out, PHOTO_SUFFIXES)
    listed = find_files(inputs, LINEAR_SUFFIXES, "photos (RAW, PNG, TIFF or JPEG)")
    files = without_results(out, inputs, listed, "wb", reporter)
    names = dict(zip(files, distinct_names(files)))
    if destination:
        destination.expect(len(files), "photos")
    shared = [*method.files, *filter(None, [settings.mask])]
    mask = read_image(settings.mask, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH) if settings.mask else None
    job: dict[str, object] = {"method": method.name, "encoding": settings.encoding, "black": settings.black}
    job |= {
        "white": settings.white,
        "mask": bool(settings.mask),
        "model": [path.name for path in method.files],
    }
    protected = [*inputs, *files, *shared]
    outputs = Outputs(out or Path(), protected, job, overwrite, kind="wb")
    if table:  # the same command may refresh its own table, also after photos were added to its folders
        tables = Outputs(table, protected, job | {"inputs": inputs}, overwrite, kind="wb")
        tables.wanted([table])

    def work(path: Path) -> Estimate:
        targets = []
        if destination:
            targets.append(destination.target(names[path] + settings.suffix))
        if settings.confidence:
            targets.append(targets[0].with_suffix(".confidence.png"))
        wanted = targets and outputs.wanted(targets, [path], shared)
        photo = read_photo(path, settings.encoding, settings.black, settings.white)
        try:
            estimate = method(photo.image, photo.white, mask)
        except NoVoters as error:
            raise FileError(path, str(error)) from error
        if wanted:
            deep = targets[0].suffix.lower() in (".tif", ".tiff")
            picture = finish(photo, estimate, 16 if deep else 8)
            outputs.write(targets[0], encode_rgb(picture, targets[0].suffix))
            if settings.confidence and estimate.local is not None and estimate.confidence is not None:
                shown = (picture >> 8).astype(np.uint8) if deep else picture
                outputs.write(
                    targets[1], encode_rgb(draw_votes(shown, estimate.local, estimate.confidence), ".png")
                )
        return estimate

    estimates = {names[path]: found for path, found in run_batch("balancing", work, files, reporter, workers)}
    outputs.note_skipped(reporter)
    if table and estimates:
        rows = ((name, *found.illuminant.round(6)) for name, found in estimates.items())
        tables.write(table, encode_table(("name", *"rgb"), rows))
    return estimates
