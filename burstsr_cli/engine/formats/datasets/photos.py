"""Photos to make bursts from: any folder of pictures, or the Zurich RAW to RGB set's `{train,test}/canon`."""

from functools import cache
from pathlib import Path

from burstsr_cli.engine.errors import FileError, UsageError
from burstsr_cli.engine.formats.datasets.challenge import TRUTH_NAME
from burstsr_cli.engine.formats.listing import walk
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES

SPLITS = ("train", "test")


def is_zurich(folder: Path) -> bool:
    return any(next((folder / split / "canon").glob("[0-9]*.jpg"), None) for split in SPLITS)


def is_photo(path: Path) -> bool:
    """The frames and truths of burst sets are not: they are mostly linear, and belong to validation sets."""
    name, root = path.name.lower(), path.parent.parent.parent
    in_set = name.startswith("frame_") and (root / "gt" / path.parent.name / TRUTH_NAME).exists()
    return (
        path.suffix.lower() in PHOTO_SUFFIXES
        and name != TRUTH_NAME
        and not name.startswith("im_raw")
        and not in_set
    )


def find_photos(source: Path, split: str | None = None) -> list[Path]:
    """The photos at or under `source`, in natural order, without the pictures in training runs.

    Of Zurich's set only one `split` counts: by default `train`, or `test` if `source` lies within that.
    """

    @cache
    def enclosing(folder: Path) -> tuple[str, Path] | None:
        if is_zurich(folder):
            return "zurich", folder
        if (folder / "recipe.yaml").is_file() and any(folder.glob("*.safetensors")):
            return "run", folder
        return enclosing(folder.parent) if folder.parent != folder else None

    def counts(folder: Path) -> bool:
        match enclosing(place := folder.resolve()):
            case "zurich", root:
                own = "test" if source.resolve().is_relative_to(root / "test") else "train"
                splits.add(split or own)
                return place == root / (split or own) / "canon"
            case "run", _:
                return False
        return True

    splits: set[str] = set()
    folders = walk(source) if source.is_dir() else [(source.parent, [source])]
    photos = [file for folder, files in folders if counts(folder) for file in files if is_photo(file)]
    if split == "test" and not splits:
        raise UsageError(
            f"--split is for Zurich's layout ({{train,test}}/canon), and {source} does not have it"
        )
    if not photos and splits:
        raise FileError(
            source, f"holds none of Zurich's {splits.pop()} photos, and no other part of that set is used"
        )
    if not photos:
        raise FileError(
            source, "holds no photos (JPEG, HEIC, PNG, TIFF, WebP or BMP; burst sets do not count)"
        )
    return photos
