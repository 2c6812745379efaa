"""What an earlier run has left in a set's folder, which would pass for part of the new set."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.storage.documents import read_json

BURST_FILE = re.compile(
    r"im_raw_\d+\.png|frame_\d+\.(dng|jpg)|im_rgb\.png|flow\.npy|meta_info\.(json|pkl)", re.IGNORECASE
)


def burst_files(out: Path) -> list[Path]:
    """All that a reader of the set would take for frames, truth and metadata."""
    found = (path for half in ("bursts", "gt") for path in (out / half).glob("[0-9]*/*"))
    return sorted(path for path in found if BURST_FILE.fullmatch(path.name))


def is_synthesised(path: Path) -> bool:
    """Whether this is a file of a burst whose metadata says that `synth` made it, in whichever version."""
    about = path.parent.parent.parent / "gt" / path.parent.name / "meta_info.json"
    with suppress(FileError, OSError):
        return bool(BURST_FILE.fullmatch(path.name)) and {"version", "kind", "seed"} <= set(read_json(about))
    return False


def remove_files(paths: Iterable[Path]) -> None:
    """And the folders that this leaves empty. Metadata goes last, so that a kill leaves known files only."""
    for path in sorted(paths, key=lambda path: path.suffix == ".json"):
        path.unlink(missing_ok=True)
        with suppress(OSError):
            path.parent.rmdir()
