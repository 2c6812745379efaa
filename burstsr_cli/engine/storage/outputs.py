"""The one way that files get written: whole or not at all, and never over something of the user's."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from burstsr_cli import __version__
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.reporting import Reporter
from burstsr_cli.engine.storage.folders import user_folder


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A hidden file to write, which takes the name `path` only once it is complete."""
    partial = path.with_name(f".burstsr-{secrets.token_hex(6)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        if error.filename and Path(error.filename) not in (partial, *path.parents):
            raise  # about some other file, which the caller was reading
        raise FileError(path, f"cannot be written ({(error.strerror or str(error)).lower()})") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomic(path: Path, content: bytes) -> None:
    with atomic(path) as file:
        file.write(content)


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def stamp(path: Path) -> tuple[str, int, int] | None:
    """Changes whenever the file does."""
    with suppress(OSError):
        status = path.stat()
        return str(path.absolute()), status.st_size, status.st_mtime_ns
    return None


def identity(path: Path) -> tuple[int, int] | None:
    """The same for every name, link and letter case of one file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


class Outputs:
    """The files of one job, under `root` (its `--out`). Claim them all with `wanted`, then write.

    A journal in the cache folder remembers which sources and `settings` made each file, so a second run
    skips what is done. Any other existing file needs `overwrite`, and none of `inputs` is ever replaced.
    """

    def __init__(self, root: Path, inputs: Iterable[Path], settings: object, overwrite: bool = False):
        self.settings, self.overwrite = settings, overwrite
        self.inputs = {identity(path) for path in inputs}
        self.jobs: dict[Path, str] = {}
        self.claimed: set[str] = set()
        self.skipped = 0
        self.journal = user_folder("cache") / "outputs" / digest(root.resolve())
        self.made: set[str] = set()
        with suppress(OSError):
            self.made = set(self.journal.read_text("ascii", "replace").split())

    def wanted(self, targets: Sequence[Path], sources: Iterable[Path] = ()) -> bool:
        """Claim the files made from one item's `sources`. False if an earlier run has made them all."""
        job = digest(__version__, self.settings, [stamp(path) for path in sources])
        done = not self.overwrite
        for target in targets:
            if (name := str(target.absolute()).casefold()) in self.claimed:
                raise FileError(target, "two outputs would get this name; rename an input or an output")
            self.claimed.add(name)
            self.jobs[target] = job
            if not target.exists():
                done = False
                folder = next(parent for parent in target.absolute().parents if parent.exists())
                if not (folder.is_dir() and os.access(folder, os.W_OK)):  # said now, not after the work
                    raise FileError(target, f"cannot be written ({folder} is not a writable folder)")
            elif identity(target) in self.inputs:
                raise FileError(target, "is an input, and inputs are never overwritten; choose another name")
            elif not target.is_file():
                raise FileError(target, "exists and is not a file")
            elif not self.overwrite and digest(job, stamp(target)) not in self.made:
                raise FileError(target, "exists; pass --overwrite to replace it, or choose another name")
        self.skipped += done
        return not done

    @contextmanager
    def open(self, target: Path) -> Iterator[BinaryIO]:
        job = self.jobs[target]
        with atomic(target) as file:
            yield file
            # The journal comes before the rename, so that a kill cannot leave a file it does not know.
            file.close()
            status = Path(file.name).stat()
            entry = digest(job, (str(target.absolute()), status.st_size, status.st_mtime_ns))
            with suppress(OSError):  # without a journal, a second run asks for --overwrite
                self.journal.parent.mkdir(parents=True, exist_ok=True)
                with self.journal.open("a") as journal:
                    journal.write(entry + "\n")

    def write(self, target: Path, content: bytes) -> None:
        with self.open(target) as file:
            file.write(content)

    def note_skipped(self, reporter: Reporter) -> None:
        if self.skipped:
            reporter.note(f"{self.skipped} already done and skipped; --overwrite makes them again")
