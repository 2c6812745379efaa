"""What `--out` means, for every command: one file or a folder, and which files there are not inputs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from burstsr_cli.engine.errors import UsageError

# Such an ending asks for a file. Any other dot, as in `my.merges`, is part of a folder's name.
FILE_ENDING = re.compile(
    r"\.(arw|avif|bmp|cr[23]|csv|dng|exr|gif|hdr|hei[cf]|jp2|jpe?g|json|jxl|mov|mp4|nef|np[yz]|orf|pdf|pef"
    r"|p[fgp]m|png|psd|raf|rw2|tiff?|txt|webp|zip)"
)


@dataclass(frozen=True)
class Destination:
    path: Path
    is_file: bool

    @classmethod
    def of(cls, out: Path, suffixes: Collection[str]) -> "Destination":
        """A file if `out` ends in one of the `suffixes` that the command writes, and is no folder already."""
        suffix = out.suffix.lower()
        if out.is_dir():
            return cls(out, is_file=False)
        if suffix in suffixes:
            return cls(out, is_file=True)
        kinds = ", ".join(sorted(suffixes))
        if out.exists():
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


def without_results(out: Path | None, inputs: Sequence[Path], files: list[Path]) -> list[Path]:
    """The `files` found under `inputs`, but for what an earlier run has left in an `out` that lies inside."""
    if out is None or any(path.resolve().is_relative_to(out.resolve()) for path in inputs):
        return files
    place = out.resolve()
    return [file for file in files if not file.resolve().is_relative_to(place)] or files
