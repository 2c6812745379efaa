"""What `--out` means, for every command: one file or a folder, and which files there are not inputs."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsr_cli.engine.errors import UsageError, some_of
from burstsr_cli.engine.reporting import QUIET, Reporter
from burstsr_cli.engine.storage.fingerprints import full_path
from burstsr_cli.engine.storage.ledger import Ledger
from burstsr_cli.engine.storage.origins import Origin, origins_of

# Such an ending asks for a file. Any other dot, as in `my.merges`, is part of a folder's name.
FILE_ENDING = re.compile(
    r"\.(arw|avif|bmp|cr[23]|csv|dng|exr|gif|hdr|hei[cf]|jp2|jpe?g|json|jxl|mov|mp4|nef|np[yz]|orf|pdf|pef"
    r"|p[fgp]m|png|psd|raf|rw2|tiff?|txt|webp|zip)"
)


class FolderName(type(Path())):  # type: ignore[misc]
    """A path that was typed with a slash at its end, which `Path` would forget."""


def parse_out(text: str) -> Path:
    return FolderName(text) if text.endswith(("/", os.sep)) else Path(text)


@dataclass(frozen=True)
class Destination:
    path: Path
    is_file: bool

    @classmethod
    def of(cls, out: Path, suffixes: Collection[str]) -> "Destination":
        """A file if `out` ends in one of the `suffixes` that the command writes, and is no folder already."""
        suffix, exists = out.suffix.lower(), out.exists()  # first: another worker may be making the folder
        if out.is_dir() or (isinstance(out, FolderName) and not exists):
            return cls(out, is_file=False)
        if suffix in suffixes:
            return cls(out, is_file=True)
        kinds = ", ".join(sorted(suffixes))
        if exists:
            raise UsageError(f"--out {out} is a file, and not one of {kinds}; name such a file, or a folder")
        if FILE_ENDING.fullmatch(suffix):
            raise UsageError(f"--out {out}: name a folder, or a file that ends in one of {kinds}")
        return cls(out, is_file=False)

    @property
    def folder(self) -> Path:
        return self.path.parent if self.is_file else self.path

    def expect(self, count: int, what: str, advice: str = "") -> None:
        """Refuse to put several results in one file."""
        if self.is_file and count > 1:
            raise UsageError(f"found {count} {what}, so --out must be a folder, not {self.path}{advice}")

    def target(self, name: str) -> Path:
        """Where the result goes that a folder would hold as `name`."""
        return self.path if self.is_file else self.path / name


def without_results(
    out: Path | None,
    inputs: Sequence[Path],
    files: list[Path],
    kind: str = "",
    reporter: Reporter = QUIET,
    signed: Collection[str] = (),
) -> list[Path]:
    """The `files` found under `inputs`, but for the results of the command `kind`.

    A result is left out if it was made from others of the `files`, or lies in `out` and is not named. So is
    any other file in an `out` inside an input folder, with a note: an older burstsr may have written it.
    That does not go for files with a `signed` suffix, which the caller can tell by their content.
    """
    ledger, named, listed = Ledger(), set(map(full_path, inputs)), set(map(full_path, files))
    place = out.resolve() if out else None
    out_is_inside = not any(place and path.resolve().is_relative_to(place) for path in inputs)

    def made_from_listed(file: Path, origin: Origin) -> bool:
        then = {source.path for source in origin.sources}
        moved_along = {full_path(file.parent / source.relative) for source in origin.sources}
        return full_path(file) not in then and not listed.isdisjoint(then | moved_along)

    kept: list[Path] = []
    unknown: list[Path] = []
    for file in files:
        in_out = bool(place and file.resolve().is_relative_to(place)) and full_path(file) not in named
        origins = [origin for origin in origins_of(ledger, file) if origin.kind == kind] if kind else []
        if not any(in_out or made_from_listed(file, origin) for origin in origins):
            doubtful = in_out and out_is_inside and file.suffix.lower() not in signed
            (unknown if doubtful else kept).append(file)
    if kept and unknown:
        reporter.note(f"not read, as the results go to {out}: {some_of(unknown, shown=1)}")
    return kept or files
