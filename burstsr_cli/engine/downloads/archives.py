"""Reading ZIP and tar archives that nobody vouches for."""

import gzip
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from burstsr_cli.engine.downloads.space import size_text
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.listing import CLUTTER

# These sets are pictures, which hardly compress. An archive that grows much more is not one of them.
MAX_GROWTH, FREE_GROWTH = 20, 64 * 10**6
MAX_MEMBERS = 1_000_000
DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    ValueError,  # a name that no file can have
    RuntimeError,  # a password, or an unknown compression
)


class ArchiveError(FileError):
    """The file is no sound archive, and will not become one by trying again."""


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | Any]
    is_folder: bool = False
    is_special: bool = False  # a link or a device


def is_archive(path: Path) -> bool:
    """By its first bytes: ZIP, gzip, bzip2, xz or tar. Downloads often come without a name."""
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith((b"PK", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:] == b"ustar"


def zip_members(path: Path) -> Generator[Member, None, None]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            is_folder, is_link = info.filename.endswith(("/", "\\")), stat.S_ISLNK(info.external_attr >> 16)
            yield Member(info.filename, info.file_size, partial(archive.open, info), is_folder, is_link)


def tar_members(path: Path) -> Generator[Member, None, None]:
    with tarfile.open(path) as archive:
        for info in archive:
            is_special = not (info.isfile() or info.isdir())
            yield Member(info.name, info.size, partial(archive.extractfile, info), info.isdir(), is_special)
        # tarfile takes a cut between two files for the end, and never reaches the checksum of a .gz.
        if set(archive.fileobj.read(1 << 20)) != {0}:
            raise tarfile.ReadError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise ArchiveError(path, "the archive is damaged, cut short or locked with a password") from error


def safe_members(path: Path) -> Iterator[tuple[PurePosixPath, Member]]:
    """An archive's files, without system clutter. Read each before asking for the next, inside `reading`.

    A path that leads outside, a link, or growth past the limit refuses the whole archive.
    """
    limit, total = MAX_GROWTH * path.stat().st_size + FREE_GROWTH, 0
    with path.open("rb") as file:
        members = zip_members(path) if file.read(2) == b"PK" else tar_members(path)
    with closing(members):  # a refused download gets deleted, which Windows allows only once it is closed
        for count, member in enumerate(members, 1):
            name = PurePosixPath(member.name.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts or ":" in member.name:
                raise ArchiveError(path, f"unsafe archive: '{member.name}' could lead outside its folder")
            if member.is_special:
                raise ArchiveError(path, f"unsafe archive: '{member.name}' is a link or a device")
            if (total := total + member.size) > limit or count > MAX_MEMBERS:
                cause = f"it unpacks to more than {size_text(limit)} or {MAX_MEMBERS:,} files"
                raise ArchiveError(path, f"unsafe archive: {cause}")
            is_clutter = any(part[0] == "." or part.lower() in CLUTTER for part in name.parts)
            if not (member.is_folder or is_clutter):
                yield name, member


def join_parts(first: Path, folder: Path) -> Path:
    """One archive in `folder` from `NAME.zip.001` and the parts beside it."""
    with (folder / first.stem).open("wb") as whole:
        for path in sorted(first.parent.iterdir()):
            if path.stem == first.stem and part_number(path):
                with path.open("rb") as part:
                    shutil.copyfileobj(part, whole)
    return folder / first.stem


def part_number(path: Path) -> int:
    """N for a piece of a split archive, `NAME.zip.00N`, or else 0."""
    return int(found[1]) if (found := re.search(r"(?i)\.zip\.(\d{3})$", path.name)) else 0
