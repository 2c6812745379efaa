"""Pairs of depth maps: from a list of `<noisy> <clean>` lines, or by name from two folders."""

import re
from pathlib import Path

import numpy as np

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.depth import DEPTH_SUFFIXES, find_depth_files, in_metres, read_depth
from burstsr_cli.engine.formats.listing import distinct_names
from burstsr_cli.engine.formats.tables import MAX_TABLE_BYTES
from burstsr_cli.engine.storage.documents import read_text

Pair = tuple[Path, Path]
MAX_LINE = 2000  # characters
FILLER = " \t\N{NO-BREAK SPACE},;|\"'\u201c\u201d\u2018\u2019"  # what separates and quotes names
# A name ends with its extension, so it may hold spaces whether it is quoted or not.
NAME = f"(.+?(?:{'|'.join(map(re.escape, sorted(DEPTH_SUFFIXES)))}))"
PAIR = re.compile(f"{NAME}[{FILLER}]++{NAME}(?:[{FILLER}]++#.*)?", re.IGNORECASE)


def read_pair_list(path: Path) -> list[Pair]:
    """Relative names count from the list's folder. Comments, titles and a header are passed over."""
    pairs: list[Pair] = []
    clean_first = False
    for number, line in enumerate(read_text(path, MAX_TABLE_BYTES).splitlines(), 1):
        line = line.strip(FILLER)
        if not line or line.startswith("#"):
            continue
        if len(line) > MAX_LINE:
            raise FileError(path, f"line {number} is longer than {MAX_LINE} characters")
        if line.endswith(".t7"):
            raise FileError(path, "lists Torch7 files; convert them to .npy as docs/depth.md shows")
        if names := PAIR.fullmatch(line):
            first, second = (path.parent / name.replace("\\", "/") for name in names.groups())
            for file in first, second:
                if not file.is_file():
                    raise FileError(path, f"line {number}: there is no file {file}")
            pairs.append((second, first) if clean_first else (first, second))
        elif (words := re.findall("[a-z]+", line.lower())) in (["noisy", "clean"], ["clean", "noisy"]):
            clean_first = words[0] == "clean"
        elif pairs or re.match(NAME, line, re.IGNORECASE):
            raise FileError(path, f"line {number}: expected '<noisy> <clean>', the names of two depth maps")
    if not pairs:
        raise FileError(path, "holds no '<noisy> <clean>' lines that name depth maps")
    return pairs


def maps_by_name(root: Path) -> dict[str, Path]:
    files = find_depth_files([root])
    return dict(zip(distinct_names(files), files))


def pair_by_name(first: Path, second: Path) -> dict[str, Pair]:
    """Two files, a file and its namesake in a folder, or two folders that hold the same names."""
    ours, theirs = maps_by_name(first), maps_by_name(second)
    if first.is_file() and second.is_file():
        return {first.stem: (first, second)}
    for maps, others, root in (ours, theirs, second), (theirs, ours, first):
        if root.is_dir() and (lone := [file for name, file in maps.items() if name not in others]):
            more = f", nor have {len(lone) - 1} more" if len(lone) > 1 else ""
            raise FileError(lone[0], f"has no partner of the same name in {root}{more}")
    return {name: (file, theirs[name]) for name, file in ours.items() if name in theirs}


def read_pair(pair: Pair, units: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Both in metres, with 0 in holes, checked to be views of one scene."""
    first, second = (in_metres(read_depth(path), units) for path in pair)
    if first.shape != second.shape:
        sizes = [f"{depth.shape[1]} x {depth.shape[0]}" for depth in (first, second)]
        raise FileError(pair[0], f"is {sizes[0]} px, and {pair[1]} is {sizes[1]}")
    both = (first > 0) & (second > 0)
    if not both.any():
        raise FileError(pair[0], f"has no reading at any pixel where {pair[1]} has one")
    if not 1 / 4 < (ratio := np.median(first[both] / second[both])) < 4:
        raise FileError(pair[0], f"is {ratio:.3g} times as deep as {pair[1]}; their units must differ")
    return first, second
