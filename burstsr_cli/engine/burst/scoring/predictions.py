"""A folder of predictions, as `score` and `submit` take it: `<burst name>.png`, 16 bits, value x 2^14."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.formats.datasets.challenge import PNG_WHITE, read_counts
from burstsr_cli.engine.formats.images import PREVIEW_ENDING
from burstsr_cli.engine.formats.listing import entries


def find_images(path: Path) -> dict[str, Path]:
    """One file, or the PNGs directly in a folder, by name. `infer`'s previews are not among them."""
    if not path.exists():
        raise FileError(path, "no such file or folder")
    if not path.is_dir():
        return {path.stem: path}
    images: dict[str, Path] = {}
    for file in entries(path):
        wanted = file.suffix.lower() == ".png" and not f"{file.stem}.png".endswith(PREVIEW_ENDING)
        if wanted and images.setdefault(file.stem, file) != file:
            raise FileError(file, f"has the same name as {images[file.stem].name}; remove one of them")
    return images


def find_predictions(path: Path) -> dict[str, Path]:
    if not (predictions := find_images(path)):
        raise FileError(path, "holds no predictions (<burst name>.png, as `burstsr infer` writes them)")
    return predictions


def check_names(folder: Path, predictions: Collection[str], names: Collection[str]) -> list[str]:
    """Each of `names` needs a prediction. The result names the files beyond those."""
    if missing := [f"{name}.png" for name in names if name not in predictions]:
        raise FileError(folder, f"{len(missing)} of {len(names)} predictions are missing: {some_of(missing)}")
    return [f"{name}.png" for name in predictions if name not in names]


def read_prediction(path: Path, size: tuple[int, ...]) -> np.ndarray:
    """The file's integers, (3, H, W), once its depth, `size` (H, W) and range are found right."""
    counts = read_counts(path, 3)
    if (found := counts.shape[1:]) != size:
        raise FileError(path, f"is {found[1]} x {found[0]} px, and should be {size[1]} x {size[0]}")
    if (peak := counts.max()) > PNG_WHITE:
        raise FileError(path, f"has a wrong scale: its values reach {peak}, and white is 2^14 = {PNG_WHITE}")
    return counts
