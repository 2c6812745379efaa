"""Telling whether two names are one file, and whether a file has changed."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from burstsr_cli.engine.storage.ledger import Ledger

Identity = tuple[int, int] | None  # device and inode; None of what does not exist
UNREADABLE = "unreadable"
SMALL_BYTES = 1 << 18  # hashing this much is as quick as looking it up
PROBE_BYTES = 1 << 13
CHUNK_BYTES = 1 << 20
CLOCK_TICK_NS = 2 * 10**9  # FAT's. Within one tick a file can change again and keep its times.


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int  # on Linux and macOS, no program can set this time back
    inode: int


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def stamp(path: Path) -> Stamp | None:
    """A cheap sign of change, for use within one run. It also changes when the file is copied."""
    with suppress(OSError):
        status = path.stat()
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return None


def identity(path: Path) -> Identity:
    """The same for every name, link and letter case of one file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def identities_under(folders: Iterable[Path]) -> set[Identity]:
    """Of all that lies in the `folders` at any depth, also through links."""
    found: set[Identity] = set()
    waiting = list(folders)
    while waiting:
        if (known := identity(path := waiting.pop())) not in found:
            found.add(known)
            with suppress(OSError):  # a file, or a folder that is closed to us
                waiting += path.iterdir()
    return found


def hash_all(file: BinaryIO) -> str:
    hashed = xxhash.xxh3_128()
    file.seek(0)
    for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
        hashed.update(chunk)
    return hashed.hexdigest()


def hash_probes(file: BinaryIO, size: int) -> str:
    """Of the start, the middle and the end. It tells photos apart on disks with no time of change."""
    hashed = xxhash.xxh3_64()
    for offset in (0, size // 2, size - PROBE_BYTES):
        file.seek(offset)
        hashed.update(file.read(PROBE_BYTES))
    return hashed.hexdigest()


def fingerprint(path: Path, ledger: Ledger | None = None) -> str:
    """A hash of the whole content. With a `ledger`, a large file is read once, and again when it changes."""
    if not (before := stamp(path)) or not path.is_file():
        return UNREADABLE
    try:
        with path.open("rb") as file:
            if ledger is None or before.size <= SMALL_BYTES:
                return hash_all(file)
            key, seen = digest(full_path(path)), digest(before, hash_probes(file, before.size))
            if known := ledger.run("SELECT content FROM contents WHERE path = ? AND seen = ?", key, seen):
                return known[0][0]
            settled = abs(time.time_ns() - before.changed) > CLOCK_TICK_NS
            content = hash_all(file)
    except OSError:
        return UNREADABLE
    if settled:
        ledger.run("REPLACE INTO contents VALUES (?, ?, ?)", key, seen, content)
    return content


def full_path(path: Path) -> str:
    """Absolute and without `..`, but with its links, which saves a look at the disk."""
    return os.path.abspath(path)  # noqa: PTH100
