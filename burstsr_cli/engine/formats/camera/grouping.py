"""Sorting camera RAW files, as they lie on a card, into bursts."""

import re
from collections import Counter, defaultdict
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
from burstsr_cli.engine.reporting import Reporter, some_of
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.destination import without_results
from burstsr_cli.engine.storage.fingerprints import full_path

CARD_FOLDER = re.compile(r"([1-9]\d\d)\w{5}")  # the DCF standard's: a number from 100, and five characters
LONG_SECONDS = 15  # of pauses in all; nobody holds the shutter down for longer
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


def note_passed_over(files: Sequence[Path], reporter: Reporter) -> None:
    """Name the pictures among `files` that are not the camera's twin of a RAW file."""
    twins = {file.stem.casefold() for file in files if file.suffix.lower() in RAW_SUFFIXES}
    folders = defaultdict(list)
    for file in files:
        if file.suffix.lower() in DEVELOPED_SUFFIXES and file.stem.casefold() not in twins:
            folders[file.parent].append(file.name)
    for folder, names in folders.items():
        reporter.note(f"{folder}: passed over {some_of(names)}, as merging needs camera RAW files")


def gather(inputs: Sequence[Path], reporter: Reporter) -> list[list[Path]]:
    """The RAW files of each folder, then those named one by one, without twins, sidecars and our results."""
    named = [path for path in inputs if not path.is_dir()]
    seen: set[Path] = set()
    listed: list[Path] = []
    for folder in (path for path in inputs if path.is_dir() and path.resolve() not in seen):
        found = [file for _, files in walk(folder, seen) for file in files]
        if not any(file.suffix.lower() in RAW_SUFFIXES for file in found):
            raise no_raw_files(folder, found)
        listed += found
    listed = without_results(None, inputs, listed, "infer")
    folders = defaultdict(list)
    for file in listed:
        if file.suffix.lower() in RAW_SUFFIXES:
            folders[file.parent].append(file)

    visible = [file for file in dict.fromkeys(named) if not file.name.startswith(".")]
    loose = [file for file in visible if file.suffix.lower() not in DEVELOPED_SUFFIXES | SIDECAR_SUFFIXES]
    if named and not loose and not folders:
        raise no_raw_files(named[0], named)
    note_passed_over([*listed, *visible], reporter)
    lots = [*folders.values(), [file for file in loose if file.resolve().parent not in seen]]
    return [sorted(lot, key=name_order) for lot in lots if lot]


def shooter(shot: Shot) -> tuple[object, ...]:
    """Equal for frames that could be of one burst."""
    return shot.camera, shot.serial, shot.size, shot.time is None


def pause(before: Shot, shot: Shot) -> float:
    """In seconds, less twice the exposure: a long one is followed by a dark frame of the same length."""
    if not (before.time and shot.time):
        return 0
    return (shot.time - before.time).total_seconds() - 2 * max(before.seconds, shot.seconds)


def by_time(shots: Sequence[Shot]) -> list[Shot]:
    return sorted(shots, key=lambda shot: shot.time or datetime.min)


def split_by_time(shots: Sequence[Shot], gap: float) -> list[list[Shot]]:
    """Runs from one camera with no pause over `gap` seconds. Frames without a time are one run."""
    cameras = defaultdict(list)
    for shot in by_time(shots):
        cameras[shooter(shot)].append(shot)
    runs: list[list[Shot]] = []
    for taken in cameras.values():
        runs.append(taken[:1])
        for before, shot in pairwise(taken):
            if pause(before, shot) > gap:
                runs.append([])
            runs[-1].append(shot)
    runs = [sorted(run, key=lambda shot: name_order(shot.path)) for run in runs]
    return sorted(runs, key=lambda run: name_order(run[0].path))


def card_folder(shot: Shot) -> tuple[Path, int] | None:
    """The parent and the number of the shot's folder, if that is named as cameras name theirs."""
    folder = Path(full_path(shot.path)).parent
    found = CARD_FOLDER.fullmatch(folder.name)
    return (folder.parent, int(found[1])) if found else None


def join_across_folders(runs: Sequence[list[Shot]], gap: float) -> list[list[Shot]]:
    """A camera starts `101CANON` as soon as `100CANON` is full, even within a burst."""
    joined: list[list[Shot]] = []
    ending_in = defaultdict(list)  # by card folder
    for run in sorted(runs, key=lambda run: card_folder(run[0]) or (Path(), 0)):
        first, place = by_time(run)[0], card_folder(run[0])
        for earlier in ending_in[place[0], place[1] - 1] if place else []:
            last = by_time(earlier)[-1]
            in_order = last.time and first.time and last.time <= first.time
            if in_order and shooter(last) == shooter(first) and pause(last, first) <= gap:
                earlier += run
                run = earlier
                break
        else:
            joined.append(run)
        ending_in[place].append(run)
    order = {run[0].path: index for index, run in enumerate(runs)}
    return sorted(joined, key=lambda run: order[run[0].path])


def burst_names(runs: Sequence[Sequence[Shot]], inputs: Sequence[Path]) -> list[str]:
    """A folder with one burst lends it its name. Otherwise a burst is named after its first frame."""
    folders = [{shot.path.parent for shot in run} for run in runs]
    bursts_in = Counter(folder for own in folders for folder in own)
    named, namesakes = set(inputs), []
    for run, own in zip(runs, folders):
        first = run[0].path
        folder = first.parent.resolve()
        whole = len(own) == bursts_in[first.parent] == 1 and first not in named and folder.name
        namesakes.append(folder.with_name(folder.name + first.suffix) if whole else first)
    return distinct_names(namesakes)


def note_long(burst: RawBurst, gap: float, reporter: Reporter) -> None:
    """A time lapse, or one shot after another, has no long pause either."""
    pauses = sum(max(0, pause(*pair)) for pair in pairwise(by_time(burst.shots)))
    if pauses > LONG_SECONDS:
        reporter.note(
            f"{burst.name}: {len(burst.shots)} frames over {pauses:.0f} s count as one burst, as no pause is "
            f"over {gap:g} s; a shorter --gap splits them"
        )


def find_raw_bursts(inputs: Sequence[Path], gap: float, counted: bool, reporter: Reporter) -> list[RawBurst]:
    """An unreadable file goes to `reporter.fail`. If the user has `counted` frames, its lot is left out."""
    lots = gather(inputs, reporter)
    shots = dict(run_batch("sorting", read_shot, [path for lot in lots for path in lot], reporter))
    merges = {path for path, shot in shots.items() if shot.software.startswith(MERGE_SOFTWARE)}
    passed_over = merges if len(merges) < len(shots) else set()  # results that the ledger does not know
    runs = []
    for lot in lots:
        if counted and not all(path in shots for path in lot):
            reporter.note(f"{lot[0].parent}: not merged, as --reference counts frames that cannot be read")
            continue
        runs += split_by_time([shots[path] for path in lot if path in shots and path not in passed_over], gap)
    runs = join_across_folders(runs, gap)
    bursts = [RawBurst(name, tuple(run)) for name, run in zip(burst_names(runs, inputs), runs)]
    for burst in bursts:
        note_long(burst, gap, reporter)
    return bursts
