"""Sorting camera RAW files, as they lie on a card, into bursts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE
from burstsr_cli.engine.formats.camera.exif import Shot, read_shot
from burstsr_cli.engine.formats.camera.raw import DEVELOPED_SUFFIXES, RAW_SUFFIXES
from burstsr_cli.engine.formats.listing import distinct_names, name_order, walk
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.parallel import run_batch

SIDECAR_SUFFIXES = {
    ".xmp",
    ".pp3",
    ".dop",
    ".aae",
    ".thm",
    ".txt",
    ".json",
    ".xml",
    ".db",
    ".ini",
    ".mov",
    ".mp4",
}


@dataclass(frozen=True)
class RawBurst:
    name: str
    shots: tuple[Shot, ...]  # in natural name order

    @property
    def frames(self) -> list[Path]:
        return [shot.path for shot in self.shots]

    def describe(self) -> str:
        first, last = self.shots[0], self.shots[-1]
        files = (
            first.path.name
            if first is last
            else f"{len(self.shots)} frames, {first.path.name} to {last.path.name}"
        )
        taken = f"{first.time:%Y-%m-%d %H:%M:%S}" if first.time else ""
        return ", ".join(filter(None, [f"{self.name}: {files}", first.camera, taken]))


def no_raw_files(path: Path, files: Sequence[Path]) -> FileError:
    if any(file.suffix.lower() in DEVELOPED_SUFFIXES for file in files):
        return FileError(
            path, "developed pictures (JPEG or the like) cannot be merged; that needs camera RAW files"
        )
    return FileError(path, "no camera RAW files and no challenge bursts found")


def gather(inputs: Sequence[Path]) -> list[list[Path]]:
    """The RAW files of each folder, then those named one by one, without twins and sidecars."""
    lots, named = [], [path for path in inputs if not path.is_dir()]
    seen: set[Path] = set()
    for folder in (path for path in inputs if path.is_dir() and path.resolve() not in seen):
        found = [files for _, files in walk(folder, seen)]
        raws = [[file for file in files if file.suffix.lower() in RAW_SUFFIXES] for files in found]
        if not any(raws):
            raise no_raw_files(folder, [file for files in found for file in files])
        lots += raws
    skipped = DEVELOPED_SUFFIXES | SIDECAR_SUFFIXES
    loose = [file for file in named if file.suffix.lower() not in skipped and not file.name.startswith(".")]
    if named and not loose and not lots:
        raise no_raw_files(named[0], named)
    lots.append([file for file in dict.fromkeys(loose) if file.resolve().parent not in seen])
    return [sorted(lot, key=name_order) for lot in lots if lot]


def split_by_time(shots: Sequence[Shot], gap: float) -> list[list[Shot]]:
    """Runs from one camera with no pause over `gap` seconds. Frames without a time are one run."""
    cameras = defaultdict(list)
    for shot in sorted(shots, key=lambda shot: shot.time or datetime.min):
        cameras[shot.camera, shot.serial, shot.size, shot.time is None].append(shot)
    runs: list[list[Shot]] = []
    for taken in cameras.values():
        runs.append(taken[:1])
        for before, shot in pairwise(taken):
            # Twice the exposure, as long ones are followed by a dark frame of the same length.
            allowed = gap + 2 * max(before.seconds, shot.seconds)
            if before.time and shot.time and (shot.time - before.time).total_seconds() > allowed:
                runs.append([])
            runs[-1].append(shot)
    runs = [sorted(run, key=lambda shot: name_order(shot.path)) for run in runs]
    return sorted(runs, key=lambda run: name_order(run[0].path))


def find_raw_bursts(inputs: Sequence[Path], gap: float, counted: bool, reporter: Reporter) -> list[RawBurst]:
    """A folder with one burst lends it its name. Otherwise a burst is named after its first frame.

    An unreadable file goes to `reporter.fail`. If frames are `counted` by the user, its lot is left out too.
    """
    lots = gather(inputs)
    shots = dict(run_batch("sorting", read_shot, [path for lot in lots for path in lot], reporter))
    merges = {path for path, shot in shots.items() if shot.software.startswith(MERGE_SOFTWARE)}
    passed_over = merges if len(merges) < len(shots) else set()  # the results of earlier runs
    runs, namesakes = [], []
    for lot in lots:
        if counted and not all(path in shots for path in lot):
            reporter.note(f"{lot[0].parent}: not merged, as --reference counts frames that cannot be read")
            continue
        read = [shots[path] for path in lot if path in shots and path not in passed_over]
        for run in (split := split_by_time(read, gap)):
            folder = run[0].path.parent.resolve()
            whole = len(split) == 1 and run[0].path not in inputs and folder.name
            runs.append(tuple(run))
            namesakes.append(folder.with_name(folder.name + run[0].path.suffix) if whole else run[0].path)
    return list(map(RawBurst, distinct_names(namesakes), runs))
