"""Scoring a calibration method: its cameras against the true ones, in the terms of the perceptual study."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np

from burstsr_cli.engine.calib.camera import FILM_WIDTH, Camera, focal_for_angle
from burstsr_cli.engine.calib.perception import UNITS, ScoredPoints
from burstsr_cli.engine.calib.records import CROP_SUFFIXES, read_parts
from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.listing import find_files
from burstsr_cli.engine.formats.tables import Row, read_table
from burstsr_cli.engine.reporting import QUIET, Reporter

NAME_COLUMNS = ("name", "crop", "crop_name", "image", "image_name", "file", "filename", "file_name", "id")
SPELLINGS = {
    "spherical_distortion": "distortion",
    "xi": "distortion",
    "focal_length_35mm_eq": "focal_mm",
    "focal_length_mm": "focal_mm",
    "focal_px": "f_px",
    "focal_length_px": "f_px",
    "width_px": "width",
    "height_px": "height",
    "hfov_deg": "hfov",
}
ANGLE_LIMITS = {"pitch": math.pi / 2, "roll": math.pi}
# Columns that tell of a lens with distortion, in a model or a spelling that we cannot read.
OTHER_DISTORTION = re.compile(r"distor|radial|kappa|(^|_)(dist|xi|k_?\d)(_|$)")


@dataclass(frozen=True)
class Item:
    """One picture's numbers, from a record or a table's row."""

    keys: dict[str, str]  # our spelling to the file's, for those that have a value
    columns: Collection[str]  # in the file's spelling, the blank ones too
    read: Callable[[str], float]
    error: Callable[[str], FileError]

    def number(self, key: str) -> float:
        if key not in self.keys:
            raise self.error(f"has no {key}")
        return self.read(self.keys[key])

    def distortion(self) -> float:
        """Xi. With no column for any distortion, the camera is a pinhole."""
        if "distortion" in self.keys:
            return self.number("distortion")
        for column in self.columns:
            if spelling(column) == "distortion":
                raise self.error(f"has no distortion under '{column}' (a pinhole camera's is 0)")
            if OTHER_DISTORTION.search(spelling(column)):
                raise self.error(f"has no distortion, only '{column}': give the spherical model's xi")
        return 0.0

    def angle(self, key: str) -> float:
        """In radians, as in the records, unless the key says degrees."""
        if f"{key}_deg" in self.keys:
            return math.radians(self.number(f"{key}_deg"))
        angle = self.number(f"{key}_rad" if f"{key}_rad" in self.keys else key)
        if abs(angle) > ANGLE_LIMITS[key] + 1e-6:
            raise self.error(f"{key} {angle:g} is too large for radians; for degrees, name it {key}_deg")
        return angle


@cache
def spelling(key: str) -> str:
    """`Roll (°)`, `roll [degrees]` and `roll_deg` are one key."""
    words = re.findall(r"[a-z0-9]+", key.lower().replace("\N{DEGREE SIGN}", " deg"))
    name = "_".join(re.sub(r"^(deg|rad)(rees?|ians?|s)$", r"\1", word) for word in words)
    return SPELLINGS.get(name, name)


def record_item(path: Path) -> tuple[str, Item]:
    _, name, fields = read_parts(path)
    row = Row(path, 1, {key: str(value) for key, value in fields.items() if value is not None})
    keys = {spelling(key): key for key in row.cells}
    return name, Item(keys, list(fields), row.number, lambda cause: FileError(path, cause))


def read_items(path: Path) -> Iterator[tuple[str, Item]]:
    if path.suffix.lower() == ".json":
        yield record_item(path)
    else:
        for row in read_table(path, [NAME_COLUMNS]):
            keys = {spelling(key): key for key, text in row.cells.items() if text}
            yield row.cells["name"], Item(keys, row.cells, row.number, row.error)


def items_by_name(files: list[Path], reporter: Reporter) -> dict[str, Item]:
    items: dict[str, Item] = {}
    reporter.start("reading cameras", len(files))
    for file in files:
        for written, item in read_items(file):
            path = PureWindowsPath(unicodedata.normalize("NFC", written))
            name = path.stem if path.suffix.lower() in (*CROP_SUFFIXES, ".json") else path.name
            if not name or items.setdefault(name, item) is not item:
                raise item.error(f"'{name}' is given twice" if name else "the name is empty")
        reporter.advance()
    return items


def study_terms(item: Item, truth: Item) -> list[float]:
    """Midpoint, roll, effective field of view and distortion. The size may be left to the truth."""
    xi, roll = item.distortion(), math.degrees(item.angle("roll"))
    if "midpoint" in item.keys and "hfov" in item.keys:
        return [item.number("midpoint"), roll, field_of_view(item), xi]
    pitch = 0 if "midpoint" in item.keys else item.angle("pitch")
    if not (abs(xi) < 100 and xi + math.cos(pitch) > 0):
        raise item.error("with this pitch and distortion there is no horizon")
    width, height = size(item if "width" in item.keys or "width" not in truth.keys else truth)
    camera = Camera(width, height, focal_length(item, width, xi), pitch=pitch, distortion=xi)
    midpoint = item.number("midpoint") if "midpoint" in item.keys else camera.midpoint
    return [midpoint, roll, math.degrees(camera.hfov), xi]


def size(item: Item) -> tuple[int, int]:
    width, height = item.number("width"), item.number("height")
    if not all(side >= 1 and side.is_integer() for side in (width, height)):
        raise item.error(f"{width:g} x {height:g} is not a size in pixels")
    return int(width), int(height)


def focal_length(item: Item, width: int, xi: float) -> float:
    """In pixels."""
    if "f_px" in item.keys:
        f_px = item.number("f_px")
    elif "focal_mm" in item.keys:
        f_px = item.number("focal_mm") * width / FILM_WIDTH
    elif "hfov" in item.keys:
        return focal_for_angle(math.radians(field_of_view(item)), width, xi)
    else:
        raise item.error("has no f_px, focal_length_35mm_eq or hfov")
    if not 0.01 < f_px / width < 1e6:  # catches 1,137 written for 1137
        raise item.error(f"a focal length of {f_px:g} px does not fit a picture {width} px wide")
    return f_px


def field_of_view(item: Item) -> float:
    if (degrees := item.number("hfov")) < math.pi:
        raise item.error(f"hfov {degrees:g} looks like radians, and must be in degrees")
    return degrees


@dataclass(frozen=True)
class Evaluation:
    names: list[str]
    points: dict[str, ScoredPoints]  # by parameter
    sources: list[Path]


def evaluate(predictions: Path, truth: Path, reporter: Reporter = QUIET) -> Evaluation:
    """Each is a folder of records or a CSV table. Every true camera must have its prediction."""
    files = [find_files([path], {".json"}, "crop records") for path in (predictions, truth)]
    predicted, true = (items_by_name(found, reporter) for found in files)
    if not true:
        raise FileError(truth, "holds no cameras")
    if missing := [name for name in true if name not in predicted]:
        some = ", ".join(missing[:3]) + ", ..." * (len(missing) > 3)
        raise FileError(predictions, f"has no prediction for {len(missing)} of {len(true)}: {some}")
    if extra := len(predicted) - len(true):
        reporter.note(f"{extra} predictions have no truth, and are left out")

    def terms(item: Item, name: str) -> list[float]:
        try:
            return study_terms(item, true[name])
        except UsageError as error:
            raise item.error(str(error)) from error

    values, estimates = (
        np.array([terms(items[name], name) for name in true]).T for items in (true, predicted)
    )
    errors = values - estimates
    errors[1] -= 360 * np.rint(errors[1] / 360)
    points = {
        name: ScoredPoints.scored(name, value, error) for name, value, error in zip(UNITS, values, errors)
    }
    return Evaluation(list(true), points, files[0] + files[1])
