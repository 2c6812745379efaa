"""What a labelled set says of its photos: black and white levels, and the colour chart's place."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from burstsr_cli.engine.errors import FileError, describe
from burstsr_cli.engine.formats.datasets.illuminant_sets import (
    Folder,
    Labelled,
    path_endings,
    published_labels,
    read_table_of_labels,
)
from burstsr_cli.engine.formats.listing import walk
from burstsr_cli.engine.reporting import Reporter

PUBLISHED_LABELS = ("folds.mat", "_gt.mat")  # Gehler-Shi's, and NUS-8's
LEVELS_ABOVE = 2  # a set's labels are looked for this many folders above a photo, or a folder of photos


def labels_in(folder: Path, at_any_depth: bool) -> Iterator[Labelled]:
    files: list[Path] = []
    with suppress(OSError):  # a folder above the inputs need not be ours to list
        files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    for table in (file for file in files if file.suffix.lower() == ".csv"):
        with suppress(FileError, OSError):  # any other table
            yield from read_table_of_labels(table)
    if at_any_depth:
        files = [file for _, found in walk(folder) for file in found]
    if any(file.name.lower().endswith(PUBLISHED_LABELS) for file in files):
        yield from published_labels(Folder(folder, find_photos=False))


class SetLevels:
    """The labels in and just above `inputs` that have levels or a chart. Their illuminants are never used."""

    def __init__(self, inputs: Sequence[Path], reporter: Reporter):
        given = [path.absolute() for path in inputs]
        searched = {above: False for path in given for above in path.parents[:LEVELS_ABOVE]}
        searched |= {path: True for path in given if path.is_dir()}
        self.labels: dict[Path, dict[str, Labelled]] = {}
        for folder, at_any_depth in searched.items():
            try:
                for label in labels_in(folder, at_any_depth):
                    if label.black or label.white or label.chart:
                        self.labels.setdefault(folder, {})[path_endings(label.name)[0]] = label
            except FileError as error:
                reporter.note(f"no black levels taken from {describe(error)}")

    def of(self, photo: Path) -> Labelled | None:
        """A set's JPEGs are the camera's own renderings, to which its levels do not apply."""
        if photo.suffix.lower() in (".jpg", ".jpeg"):
            return None
        place = photo.absolute().with_suffix("")
        for folder in filter(self.labels.__contains__, place.parents):
            for name in path_endings(place.relative_to(folder).as_posix()):
                if name in self.labels[folder]:
                    return self.labels[folder][name]
        return None
