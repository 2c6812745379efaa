"""Pairs of depth maps: from a list of `<noisy> <clean>` lines, or by name from two folders."""

import csv
import re
from dataclasses import dataclass
from itertools import takewhile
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
SUFFIX = "|".join(map(re.escape, sorted(DEPTH_SUFFIXES)))
NAME_END = re.compile(f"({SUFFIX})(?:[{FILLER}]++|$)", re.IGNORECASE)
CLEAN_NAMES = ("clean", "gt", "truth")  # for a column or a folder


@dataclass(frozen=True)
class Header:
    """Which of a list's columns name the noisy and the clean map."""

    delimiter: str = " "
    noisy: int = 0
    clean: int = 1

    @classmethod
    def read(cls, line: str) -> "Header | None":
        if re.search(r"\w\.\w", line):  # files of another kind, in folders called noisy and clean
            return None
        delimiter = next((mark for mark in "\t;|," if mark in line), " ")
        columns = [set(re.findall("[a-z]+", cell.lower())) for cell in split(line, delimiter)]
        noisy = [index for index, words in enumerate(columns) if "noisy" in words]
        clean = [index for index, words in enumerate(columns) if words.intersection(CLEAN_NAMES)]
        return cls(delimiter, noisy[0], clean[0]) if noisy and clean and noisy[0] != clean[0] else None

    def pick(self, line: str, names: list[str]) -> list[str]:
        """The noisy and the clean one, of all the names of maps on a line."""
        cells = split(line, self.delimiter)
        picked = [cells[column] for column in (self.noisy, self.clean) if column < len(cells)]
        if len(cells) > 2 and len(picked) == 2 and all(map(names_on, picked)):
            return picked
        # The columns do not line up: names hold spaces, or the header was a title that names both kinds.
        return names[1::-1] if (self.clean, self.noisy) == (0, 1) else names[:2]


def names_on(line: str) -> list[str]:
    """The line up to each map's extension, less a comment at its end."""
    parts = NAME_END.split(line)
    names = [stem + suffix for stem, suffix in zip(parts[::2], parts[1::2])]
    return list(takewhile(lambda name: not name.startswith("# "), names))


def split(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip(FILLER) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]


def find_named(folder: Path, text: str) -> Path:
    """The file that `text` names. Other columns, such as a row number, may stand in front of the name."""
    text = text.replace("\\", "/")
    files = [folder / text]
    for gap in re.finditer(f"[{FILLER}]+", text):
        before, after = text[: gap.start()], text[gap.end() :]
        # A mere space may be part of the name, unless a number precedes it or the name's folders follow it.
        if gap[0].strip(" ") or before.isdigit() or ("/" in after and "/" not in before):
            files.append(folder / after)
    return next((file for file in files if file.is_file()), files[0])


def read_pair_list(path: Path) -> list[Pair]:
    """Relative names count from the list's folder. Comments, titles and further columns are passed over."""
    pairs: list[Pair] = []
    header = Header()
    for number, whole_line in enumerate(read_text(path, MAX_TABLE_BYTES).splitlines(), 1):
        line = whole_line.strip(FILLER)
        if not line or line.startswith("#"):
            continue
        if len(whole_line) > MAX_LINE:
            raise FileError(path, f"line {number} is longer than {MAX_LINE} characters")
        if line.endswith(".t7"):
            raise FileError(path, "lists Torch7 files; convert them to .npy as docs/depth.md shows")
        names = names_on(line)
        if len(names) >= 2:
            noisy, clean = (find_named(path.parent, name) for name in header.pick(whole_line, names))
            for file in noisy, clean:
                if not file.is_file():
                    raise FileError(path, f"line {number}: there is no file {file}")
            pairs.append((noisy, clean))
        elif not names and (found := Header.read(whole_line)):
            header = found
        elif pairs or names:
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
