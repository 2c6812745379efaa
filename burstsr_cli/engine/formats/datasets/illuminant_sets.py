"""Photos labelled with their illuminant: Gehler-Shi, NUS-8, INTEL-TAU, or any folder with a CSV of labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.images import read_rgb
from burstsr_cli.engine.formats.linear import LINEAR_SUFFIXES, read_photo
from burstsr_cli.engine.formats.listing import walk
from burstsr_cli.engine.formats.tables import Row, read_table
from burstsr_cli.engine.storage.documents import read_json, read_text
from burstsr_cli.engine.storage.fingerprints import stamp

FOLDS = 3
CELL, CELLS_A_ROW = 64, 32  # of a sheet of thumbnails
MAX_MAT_BYTES = 64 << 20
COLUMNS = (
    ("name", "image", "file", "filename", "file_name", "path"),
    ("r", "red"),
    ("g", "green"),
    ("b", "blue"),
)
SIDECAR = "_metadata.json"


@dataclass(frozen=True)
class Labelled:
    name: str
    illuminant: np.ndarray  # unit RGB
    source: Path  # the file with the label
    file: Path | None = None  # None if the photo is not at hand
    camera: str = ""
    fold: int | None = None
    black: float | None = None
    white: float | None = None
    cell: int | None = None  # its place, if `file` is a sheet of thumbnails
    chart: Path | Sequence[float] | None = None  # Gehler's file of corners, or y1, y2, x1, x2 in pixels

    def is_from(self, cameras: str) -> bool:
        """Whether its camera fits a pattern such as `Sony*`, in any letter case."""
        return fnmatchcase(self.camera.casefold(), cameras.casefold())

    def hide_chart(self, image: np.ndarray) -> np.ndarray:
        """Blacks out the colour chart in `image`, which is of the photo's size, and returns it."""
        if isinstance(self.chart, Path):
            corners = chart_corners(self.chart) * image.shape[1::-1]
            cv2.fillPoly(image, [np.rint(corners).astype(np.int32)], (0, 0, 0))
        elif self.chart is not None:
            y1, y2, x1, x2 = (max(0, round(value)) for value in self.chart)
            image[max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = 0  # MATLAB counts from 1
        return image

    def read(self) -> tuple[np.ndarray, float]:
        """Linear RGB (H, W, 3) with the colour chart blacked out, and the level at which it clips."""
        if self.file is None:
            raise FileError(self.source, f"labels '{self.name}', and no such photo is in its folder")
        if self.cell is not None:
            top, left = (CELL * index for index in divmod(self.cell, CELLS_A_ROW))
            cell = read_sheet(self.file, stamp(self.file))[top : top + CELL, left : left + CELL]
            if cell.shape[:2] != (CELL, CELL):
                raise FileError(self.file, f"has no cell {self.cell}")
            return cv2.LUT(cell, np.linspace(0, 1, 256, dtype=np.float32) ** 2.2), 1
        photo = read_photo(self.file, black=self.black, white=self.white)
        return self.hide_chart(np.ascontiguousarray(photo.image)), photo.white


@lru_cache(2)
def read_sheet(path: Path, version: object) -> np.ndarray:
    sheet = read_rgb(path)
    if sheet.dtype != np.uint8:
        raise FileError(path, "a sheet of thumbnails must have 8 bits a channel")
    return sheet


def chart_corners(path: Path) -> np.ndarray:
    """The chart's outline, (4, 2), in widths and heights of the photo."""
    try:
        size, *corners = np.array(read_text(path).split()[:10], float).reshape(5, 2)
    except ValueError as error:
        raise FileError(path, "should hold a width and a height, then four corners") from error
    if not (size.min() > 0 and np.abs(corners).max() < 10 * size.max()):
        raise FileError(path, "its corners do not fit its width and height")
    return np.array(corners)[[0, 1, 3, 2]] / size


def unit_colour(values: object, source: Path, name: str) -> np.ndarray:
    try:
        rgb = np.array(values, float).reshape(3)
    except (TypeError, ValueError, OverflowError):
        rgb = np.zeros(3)
    if not (np.isfinite(rgb).all() and rgb.min() >= 0 and rgb.max() > 0):
        raise FileError(
            source, f"the illuminant of '{name}' should be three numbers, none negative, not all 0"
        )
    rgb /= rgb.max()
    return rgb / np.linalg.norm(rgb)


def photo_name(text: str) -> str:
    """What a table's entry calls a photo: without its extension, or the apostrophe that guards a formula."""
    path = PureWindowsPath(text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text)
    return (path.with_suffix("") if path.suffix.lower() in LINEAR_SUFFIXES else path).as_posix()


def path_endings(name: str) -> list[str]:
    """`a/B` gives `a/b` and `b`."""
    parts = unicodedata.normalize("NFC", name).casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class Folder:
    """The files under a data set's root, to be found by name in any letter case."""

    def __init__(self, root: Path, find_photos: bool = True):
        self.files = [file for _, files in walk(root) for file in files]
        self.photos: dict[str, list[Path]] = {}
        for file in self.files:
            if find_photos and file.suffix.lower() in LINEAR_SUFFIXES:
                for ending in path_endings(file.relative_to(root).with_suffix("").as_posix()):
                    self.photos.setdefault(ending, []).append(file)

    def ending_in(self, ending: str) -> list[Path]:
        return [file for file in self.files if file.name.lower().endswith(ending)]

    def photo(self, entry: str) -> Path | None:
        """Of several with this name, the one with the entry's extension, or else the one that is no JPEG."""
        found = next((self.photos[key] for key in path_endings(photo_name(entry)) if key in self.photos), [])
        found = [file for file in found if entry.lower().endswith(file.suffix.lower())] or found
        found = [file for file in found if file.suffix.lower() not in (".jpg", ".jpeg")] or found
        if len(found) > 1:
            raise FileError(found[0], f"this and {found[1]} both fit the label '{entry}'")
        return found[0] if found else None


def read_mat(path: Path, *keys: str) -> list[Any]:
    from scipy.io import loadmat

    if path.stat().st_size > MAX_MAT_BYTES:
        raise FileError(path, f"larger than the limit of {MAX_MAT_BYTES >> 20} MB")
    try:
        content = loadmat(path, variable_names=keys, squeeze_me=True)
        return [content[key] for key in keys]
    except Exception as error:  # a damaged file can raise anything
        raise FileError(path, f"not a MATLAB file with {', '.join(keys)}") from error


def gehler(folds: Path, folder: Folder) -> Iterator[Labelled]:
    """Labels follow the sorted names. `folds.mat` lists these too, for when only some photos are at hand."""
    (tests,) = read_mat(folds, "te_split")
    source = next(iter(folder.ending_in("ground_truth.mat") + folder.ending_in("real_illum_568.mat")), None)
    if source is None:
        raise FileError(folds.with_name("ground_truth.mat"), "not found")
    fold_of = {int(number) - 1: fold for fold, test in enumerate(tests) for number in np.ravel(test)}
    charts = {file.name.lower(): file for file in folder.ending_in("_macbeth.txt")}
    (colours,) = read_mat(source, "real_rgb")
    names = sorted(file.stem for file in folder.ending_in(".png") if file.name.startswith(("8D5U", "IMG")))
    if len(names) != len(colours):
        names = [photo_name(str(name)) for name in read_mat(folds, "Xfiles")[0]["name"]]
    for index, (name, rgb) in enumerate(zip(names, colours, strict=True)):
        chart = f"{name}_macbeth.txt"
        yield Labelled(
            *(name, unit_colour(rgb, source, name), source, folder.photo(name), "gehler", fold_of[index]),
            black=129 if name.startswith("IMG") else 1,
            chart=charts.get(chart.lower(), folds.with_name("coordinates") / chart),
        )


def nus(source: Path, folder: Folder) -> Iterator[Labelled]:
    keys = ("groundtruth_illuminants", "CC_coords", "darkness_level", "saturation_level")
    colours, charts, black, white = read_mat(source, *keys)
    camera = source.name[: -len("_gt.mat")]
    pairs = zip(np.reshape(colours, (-1, 3)), np.reshape(charts, (-1, 4)).astype(int), strict=True)
    for number, (rgb, chart) in enumerate(pairs, 1):
        name = f"{camera}_{number:04d}"
        yield Labelled(
            *(name, unit_colour(rgb, source, name), source, folder.photo(name), camera),
            black=float(black),
            white=float(white),
            chart=chart.tolist(),
        )


def sidecar(source: Path, folder: Folder) -> Iterator[Labelled]:
    name = source.name[: -len(SIDECAR)]
    rgb = read_json(source)["illuminant_color_raw"]
    yield Labelled(name, unit_colour(rgb, source, name), source, folder.photo(name))


def from_row(row: Row, folder: Folder | None) -> Labelled:
    def whole(column: str, limit: int) -> int | None:
        if not row.cells.get(column):
            return None
        if not (0 <= (value := row.number(column)) < limit and value.is_integer()):
            raise row.error(f"'{column}' should be a whole number from 0 to {limit - 1}")
        return int(value)

    if not (entry := row.cells["name"]):
        raise row.error("no name")
    sheet = row.cells.get("sheet")
    return Labelled(
        name=photo_name(entry),
        illuminant=unit_colour([row.number(column) for column in "rgb"], row.path, entry),
        source=row.path,
        file=folder.photo(sheet or entry) if folder else None,
        camera=row.cells.get("camera") or photo_name(sheet or "").strip("."),
        fold=whole("fold", FOLDS),
        black=whole("black", 1 << 16),
        white=whole("white", 1 << 16),
        cell=whole("cell", 1 << 20) if sheet else None,
    )


def read_table_of_labels(path: Path, folder: Folder | None = None) -> list[Labelled]:
    return [from_row(row, folder) for row in read_table(path, COLUMNS)]


def published_labels(folder: Folder) -> list[Labelled]:
    found: list[Labelled] = []
    for ending, reader in (("folds.mat", gehler), ("_gt.mat", nus), (SIDECAR, sidecar)):
        for source in folder.ending_in(ending):
            try:
                found += reader(source, folder)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise FileError(source, "does not hold labels in the published form") from error
    return found


def labels_under(root: Path, find_photos: bool) -> list[Labelled]:
    folder = Folder(root, find_photos)
    tables = [file for file in folder.ending_in(".csv") if file.parent == root]
    if named := [file for file in tables if file.name.lower() == "labels.csv"]:
        return read_table_of_labels(named[0], folder)
    found = published_labels(folder)
    if found or not tables:
        return found
    if len(tables) > 1:
        raise FileError(root, "holds several CSV files; name the one with the labels")
    return read_table_of_labels(tables[0], folder)


def read_labels(path: Path, find_photos: bool = True) -> list[Labelled]:
    """The labels in a CSV file, or in a data set's folder. Each camera goes by its first spelling."""
    if path.is_dir():
        labels = labels_under(path, find_photos)
    else:
        labels = read_table_of_labels(path, Folder(path.parent) if find_photos else None)
    if not labels:
        raise FileError(path, "holds no illuminants: a CSV with name, r, g and b, Gehler-Shi or NUS-8")
    name, count = Counter(label.name.casefold() for label in labels).most_common(1)[0]
    if count > 1:
        raise FileError(path, f"labels '{name}' more than once")
    spelling = {label.camera.casefold(): label.camera for label in reversed(labels)}
    return [replace(label, camera=spelling[label.camera.casefold()]) for label in labels]
