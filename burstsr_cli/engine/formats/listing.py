"""Finding the files that a user means, in natural name order, without the clutter that systems leave."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from natsort import natsort_keygen, ns

from burstsr_cli.engine.errors import FileError

CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}

name_order = natsort_keygen(str, alg=ns.PATH | ns.IGNORECASE)


def entries(folder: Path) -> list[Path]:
    """A folder's files and subfolders, with `IMG_9` before `IMG_10`."""
    names = sorted(path.name for path in folder.iterdir())
    names = [name for name in names if name[0] != "." and name.lower() not in CLUTTER]
    return [folder / name for name in sorted(names, key=name_order)]


def walk(folder: Path, seen: set[Path] | None = None) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder at or under `folder`, with its files. Links are followed, to each place once."""
    seen = set() if seen is None else seen
    if (place := folder.resolve()) in seen:
        return
    seen.add(place)
    found = {path: path.is_dir() for path in entries(folder)}
    yield folder, [path for path, is_folder in found.items() if not is_folder]
    for path, is_folder in found.items():
        if is_folder:
            yield from walk(path, seen)


def find_files(inputs: Iterable[Path], suffixes: Collection[str], what: str) -> list[Path]:
    """Files as they are named, and those under folders that have one of `suffixes` in any letter case."""
    files: list[Path] = []
    for path in inputs:
        if not path.exists():
            raise FileError(path, "no such file or folder")
        if not path.is_dir():
            files.append(path)
        elif found := [file for _, here in walk(path) for file in here if file.suffix.lower() in suffixes]:
            files += found
        else:
            raise FileError(path, f"holds no {what}")
    return list({path.absolute(): path for path in files}.values())


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each path's stem. Where stems clash, the extension or the folders that tell them apart join in."""
    names = [path.stem for path in paths]
    taken = {name.casefold() for name in names}
    namesakes = defaultdict(list)
    for index, name in enumerate(names):
        namesakes[name.casefold()].append(index)
    for indices in (indices for indices in namesakes.values() if len(indices) > 1):
        mixed = len({paths[index].suffix.lower() for index in indices}) > 1
        tails = [names[index] + paths[index].suffix.lower().replace(".", "_") * mixed for index in indices]
        folders = [paths[index].absolute().parts[1:-1] for index in indices]
        longer = tails
        for depth in range(1, max(map(len, folders)) + 1):
            if len({name.casefold() for name in longer}) < len(longer):
                longer = ["_".join([*parts[-depth:], tail]) for parts, tail in zip(folders, tails)]
        for index, name in zip(indices, longer):
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            names[index] = name
    return names
