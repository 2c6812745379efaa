"""From archives, folders and loose files to a set's own layout, checked."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from burstsr_cli.engine.downloads import archives
from burstsr_cli.engine.downloads.archives import ArchiveError, Member
from burstsr_cli.engine.downloads.catalogue import Entry, Rule, Weights
from burstsr_cli.engine.downloads.space import check_space
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.listing import walk
from burstsr_cli.engine.reporting import Reporter


class LayoutError(FileError):
    """The files are sound, but they are not this set."""


def files_of(source: Path) -> list[tuple[Path, PurePosixPath]]:
    """A file, or the files under a folder, each with its path from the source's own name on."""
    files = [file for _, here in walk(source) for file in here] if source.is_dir() else [source]
    top = source.resolve().name if source.is_dir() else source.name
    return [(file, PurePosixPath(top, *file.relative_to(source).parts)) for file in files]


def contents(
    file: Path, name: PurePosixPath, loose: bool, scratch: Path
) -> Iterator[tuple[PurePosixPath, Member]]:
    """The members of an archive. A file that may be `loose` is its own only member."""
    if part := archives.part_number(file):
        if not file.with_suffix(".001").exists():
            raise FileError(file, "is one part of an archive, and part .001 is not beside it")
        if part == 1:
            with TemporaryDirectory(dir=scratch) as folder:
                yield from archives.safe_members(archives.join_parts(file, Path(folder)))
    elif archives.is_archive(file):
        yield from archives.safe_members(file)
    elif loose and file.suffix.lower() not in (".zip", ".tar", ".gz", ".tgz"):
        yield name, Member(file.name, file.stat().st_size, partial(file.open, "rb"))
    else:
        raise ArchiveError(file, "not a ZIP or tar archive")


def unpack(entry: Entry, sources: Sequence[Path], folder: Path, reporter: Reporter) -> None:
    """Fill the empty `folder` with the files that the entry's layout keeps."""
    files = [found for source in sources for found in files_of(source)]
    size = sum(file.stat().st_size for file, _ in files)
    check_space(folder.parent, size)
    reporter.start(f"unpacking {entry.name}", size)
    counts: Counter[Rule | None] = Counter()
    for file, file_name in files:
        loose = file not in sources or entry.rule_for(file_name)[0] is not None
        with archives.reading(file):
            for name, member in contents(file, file_name, loose, folder.parent):
                rule, place = entry.rule_for(name)
                if place and member.size:
                    if (target := folder / place).exists():
                        raise LayoutError(file, f"brings a second {place}; give one copy of one set")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with member.open() as reader, target.open("xb") as writer:
                        shutil.copyfileobj(reader, writer)
                    counts[rule] += 1
                reporter.advance(member.size)
    for rule in entry.layout:
        if not counts[rule] and not rule.optional:
            cause = f"not the layout of {entry.name}: no {' or '.join(rule.keep)}. {entry.hint}"
            raise LayoutError(", ".join(source.name for source in sources), cause.strip())
    for rule in entry.layout:
        if rule.published not in (None, counts[rule]):
            found = f"{counts[rule]} files like {rule.keep[0]}"
            reporter.note(f"{entry.name} has {found}, where the published set has {rule.published}")


def copy_weights(name: str, expected: Weights, source: Path, folder: Path) -> None:
    from burstsr_cli.engine.formats.weights import read_weights  # only this kind of download needs torch

    try:
        weights = read_weights(source)
    except FileError as error:
        raise ArchiveError(source, error.cause) from error
    first = weights.get(expected.first)
    if len(weights) < expected.tensors or first is None or first.shape != expected.shape:
        raise ArchiveError(source, f"holds other weights than those of {name}")
    check_space(folder.parent, source.stat().st_size)
    suffix = ".safetensors" if source.suffix.lower() == ".safetensors" else ".pth"
    shutil.copyfile(source, folder / f"{name}{suffix}")
