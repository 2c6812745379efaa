"""Sorting RAW files and developed pictures, as they lie on a card, into bursts."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from burstsr_cli.engine.errors import some_of
from burstsr_cli.engine.formats.camera.dng import MERGE_SOFTWARE
from burstsr_cli.engine.formats.camera.exif import Shot, read_picture_shot, read_shot
from burstsr_cli.engine.formats.camera.gathering import note_passed_over, shot_name
from burstsr_cli.engine.formats.listing import distinct_names, name_order
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.runtime.parallel import run_batch
from burstsr_cli.engine.storage.fingerprints import full_path

CARD_FOLDER = re.compile(r"([1-9]\d\d)\w{5}")  # the DCF standard's: a number from 100, and five characters
LONG_SECONDS = 15  # of pauses in all; nobody holds the shutter down for longer


@dataclass(frozen=True)
class CameraBurst:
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


def shooter(shot: Shot) -> tuple[object, ...]:
    """Equal for frames that could be of one burst."""
    return shot.camera, shot.serial, shot.size, shot.developed, shot.time is None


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
    ending_in: dict[tuple[Path, int] | None, list[list[Shot]]] = defaultdict(list)  # by card folder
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


def note_long(burst: CameraBurst, gap: float, reporter: Reporter) -> None:
    """A time lapse, or one shot after another, has no long pause either."""
    pauses = sum(max(0, pause(*pair)) for pair in pairwise(by_time(burst.shots)))
    if pauses > LONG_SECONDS:
        reporter.note(
            f"{burst.name}: {len(burst.shots)} frames over {pauses:.0f} s count as one burst, as no pause is "
            f"over {gap:g} s; a shorter --gap splits them"
        )


def note_single(bursts: Sequence[CameraBurst], gap: float, reporter: Reporter) -> None:
    """A folder of unrelated photos must not pass for merged."""
    single = [burst.frames[0].name for burst in bursts if len(burst.shots) == 1 and burst.shots[0].developed]
    if single:
        reporter.note(
            f"{some_of(single, shown=1)}: not a burst, as no other picture of that camera and size lies "
            f"within {gap:g} s (--gap); a single picture is only cleaned and enlarged"
        )


def read_any_shot(path: Path) -> Shot:
    return read_picture_shot(path) if path.suffix.lower() in PHOTO_SUFFIXES else read_shot(path)


def twins_elsewhere(shots: Sequence[Shot]) -> set[Path]:
    """Pictures whose RAW file lies in another folder, as when a camera has two cards. The time tells."""

    def key(shot: Shot) -> tuple[str, datetime | None]:
        return shot_name(shot.path), shot.time and shot.time.replace(microsecond=0)

    raws = {key(shot) for shot in shots if shot.time and not shot.developed}
    return {shot.path for shot in shots if shot.developed and key(shot) in raws}


def without_lone_pictures(runs: Sequence[list[Shot]], reporter: Reporter) -> list[list[Shot]]:
    """A picture by itself among RAW files is somebody's export, and no burst."""
    with_raw = {shot.path.parent for run in runs for shot in run if not shot.developed}
    lone = [
        run[0].path for run in runs if len(run) == 1 and run[0].developed and run[0].path.parent in with_raw
    ]
    note_passed_over(lone, "a lone picture among RAW files is no burst", reporter)
    return [run for run in runs if run[0].path not in lone]


def sort_into_bursts(
    lots: Sequence[list[Path]], inputs: Sequence[Path], gap: float, counted: bool, reporter: Reporter
) -> list[CameraBurst]:
    """An unreadable file goes to `reporter.fail`. If the user has `counted` frames, its lot is left out."""
    shots = dict(run_batch("sorting", read_any_shot, [path for lot in lots for path in lot], reporter))
    merges = {path for path, shot in shots.items() if shot.software.startswith(MERGE_SOFTWARE)}
    passed_over = merges if len(merges) < len(shots) else set()  # results that the ledger does not know
    passed_over |= twins_elsewhere([shot for path, shot in shots.items() if path not in merges])
    runs = []
    for lot in lots:
        if counted and not all(path in shots for path in lot):
            reporter.note(f"{lot[0].parent}: not merged, as --reference counts frames that cannot be read")
            continue
        runs += split_by_time([shots[path] for path in lot if path in shots and path not in passed_over], gap)
    runs = without_lone_pictures(join_across_folders(runs, gap), reporter)
    bursts = [CameraBurst(name, tuple(run)) for name, run in zip(burst_names(runs, inputs), runs)]
    for burst in bursts:
        note_long(burst, gap, reporter)
    note_single(bursts, gap, reporter)
    return bursts
