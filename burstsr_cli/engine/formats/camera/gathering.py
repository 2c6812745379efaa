"""Which files of a card are to be merged: no sidecars, no results of ours, and one file of each shot."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsr_cli.engine.errors import FileError, some_of
from burstsr_cli.engine.formats.camera.raw import RAW_SUFFIXES
from burstsr_cli.engine.formats.images import PREVIEW_ENDING
from burstsr_cli.engine.formats.listing import name_order, walk
from burstsr_cli.engine.formats.pictures.reading import PHOTO_SUFFIXES
from burstsr_cli.engine.formats.video import VIDEO_SUFFIXES
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.destination import without_results

SIDECAR_SUFFIXES = frozenset({".xmp", ".pp3", ".dop", ".aae", ".thm", ".txt", ".json", ".xml", ".db", ".ini"})
UNREAD_SUFFIXES = frozenset({".avif", ".jxl", ".gif", ".mts", ".m2ts", ".mpg"})  # pictures and clips
NOT_READ = "burstsr reads RAW, JPEG, HEIC, PNG, TIFF, WebP and BMP pictures, and MP4, MOV, AVI and MKV clips"
# Of the files of one shot, the one that has lost the least is used. RAW comes before them all.
PREFERRED = ".tif .tiff .png .bmp .hif .heif .heic .webp .jpeg .jpg".split()  # noqa: SIM905
# An iPhone's edited IMG_E1.jpg, a Pixel's PXL_1.RAW-01.COVER.jpg, and an editor's IMG_1.dng.jpg.
TWIN_MARKS = re.compile(
    "|".join([r"(?<=^img_)e(?=\d)", r"\.raw-\d\d.*", *(rf"\{raw}$" for raw in RAW_SUFFIXES)])
)


@dataclass(frozen=True)
class Gathered:
    """Each lot holds the files of one folder, or those named one by one, in natural name order."""

    raws: list[list[Path]]
    pictures: list[list[Path]]
    clips: list[Path]


def shot_name(file: Path) -> str:
    """The same for the files that a camera writes of one shot."""
    return TWIN_MARKS.sub("", file.stem.casefold())


def having(suffixes: Iterable[str], files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def without_twins(files: Sequence[Path], better: Sequence[Path]) -> list[Path]:
    """Those `files` whose shot has no `better` file in its folder."""
    shots = {(file.parent, shot_name(file)) for file in better}
    return [file for file in files if (file.parent, shot_name(file)) not in shots]


def best_of_twins(pictures: Sequence[Path]) -> list[Path]:
    def rank(file: Path) -> tuple[int, int]:
        return len(file.stem), PREFERRED.index(file.suffix.lower())  # a longer name is an edited copy's

    best = {(file.parent, shot_name(file)): file for file in sorted(pictures, key=rank, reverse=True)}
    return [file for file in pictures if best[file.parent, shot_name(file)] is file]


def note_passed_over(files: Sequence[Path], why: str, reporter: Reporter) -> None:
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file.name)
    for folder, names in folders.items():
        reporter.note(f"{folder}: passed over {some_of(names, shown=1)}, as {why}")


def nothing_to_merge(path: Path, files: Sequence[Path]) -> FileError:
    if unread := having(UNREAD_SUFFIXES, files):
        return FileError(unread[0], f"not in a format that can be merged; {NOT_READ}")
    return FileError(path, "no camera RAW files, pictures, video clips or challenge bursts found")


def list_files(inputs: Sequence[Path], out: Path, reporter: Reporter) -> tuple[list[Path], list[Path]]:
    """The files under the folders among `inputs`, and the other ones that are named one by one."""
    seen: set[Path] = set()
    listed: list[Path] = []
    for folder in (path for path in inputs if path.is_dir() and path.resolve() not in seen):
        found = [file for _, files in walk(folder, seen) for file in files]
        if not having(RAW_SUFFIXES | PHOTO_SUFFIXES | VIDEO_SUFFIXES, found):
            raise nothing_to_merge(folder, found)
        listed += found
    named = [path for path in dict.fromkeys(inputs) if not path.is_dir() and not path.name.startswith(".")]
    listed = [file for file in listed if not file.name.endswith(PREVIEW_ENDING)]
    loose = [
        file for file in named if file.resolve().parent not in seen or file.suffix.lower() in VIDEO_SUFFIXES
    ]
    set_of_loose = set(loose)
    listed = without_results(out, inputs, listed, "infer", reporter, RAW_SUFFIXES | SIDECAR_SUFFIXES)
    return [file for file in listed if file not in set_of_loose], loose


def gather(
    inputs: Sequence[Path], out: Path, reporter: Reporter, raw_first: bool, clips_only: bool
) -> Gathered:
    """With `raw_first`, RAW files leave no room for anything else. All but twins is named if passed over."""
    listed, named = list_files(inputs, out, reporter)
    files = [*listed, *named]
    clips = having(VIDEO_SUFFIXES, files)
    if clips_only:
        return Gathered([], [], clips)

    known = PHOTO_SUFFIXES | VIDEO_SUFFIXES | SIDECAR_SUFFIXES | UNREAD_SUFFIXES
    raws = having(RAW_SUFFIXES, listed) + [file for file in named if file.suffix.lower() not in known]
    pictures = best_of_twins(without_twins(having(PHOTO_SUFFIXES, files), raws))
    clips = without_twins(clips, [*raws, *pictures])  # a Live Photo's
    if not (raws or pictures or clips):
        raise nothing_to_merge(inputs[0], files)
    note_passed_over(without_twins(having(UNREAD_SUFFIXES, files), [*raws, *pictures]), NOT_READ, reporter)
    if raws and raw_first:
        note_passed_over([*pictures, *clips], "this --out is for the RAW files", reporter)
        pictures, clips = [], []
    if raws or pictures:  # searching a card's long clips for their sharpest stretch would take hours
        why = "a clip among photos is merged only if it is named"
        note_passed_over([clip for clip in clips if clip not in named], why, reporter)
        clips = [clip for clip in clips if clip in named]

    def lots(kind: Sequence[Path]) -> list[list[Path]]:
        folders, loose = defaultdict(list), set(named)
        for file in kind:
            folders[None if file in loose else file.parent].append(file)
        return [sorted(lot, key=name_order) for lot in folders.values()]

    return Gathered(lots(raws), lots(pictures), clips)
